"""Finding the hosted clusters and their control planes among a snapshot's objects."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from msgspec import structs

from planner.errors import InputError, suggest
from planner.kube.allow_list import GO_SETTINGS
from planner.kube.convert import convert
from planner.kube.meta import KubeObject, Model, ObjectMeta
from planner.kube.pods import Pod, PodTemplate
from planner.kube.quantity import Quantity, parse_quantity
from planner.kube.strict import require
from planner.sizing import hosted
from planner.sizing.hosted import COMPUTE, Component, HostedCluster, HostedContainer, Role, Target
from planner.sizing.hypershift import KIND, MAX_NODES, OPERATOR_DEFAULT, PREFIX, SIZE_LABEL, Sizing, read_sizing
from planner.sizing.policy import GO_MAX_PROCS, GO_MEMORY_LIMIT, ContainerResourcePolicy, ContainerSettings
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot

Part = TypeVar("Part")

COMPONENT_LABEL = f"{PREFIX}control-plane-component"
_CONTROL_PLANE_LABEL = f"{PREFIX}hosted-control-plane"
_MANAGED_BY = f"{PREFIX}managed-by"
_POLICY_HASH = f"{PREFIX}container-resource-policy-hash"
_OVERRIDE = "resource-request-override.hypershift.openshift.io/"


class _Variable(Model, frozen=True):
    name: str = ""
    value: str | int = "(from a reference)"


class _Environment(Model, frozen=True):
    env: tuple[_Variable, ...] = ()


class _Environments(Model, frozen=True):
    init_containers: tuple[_Environment, ...] = ()
    containers: tuple[_Environment, ...] = ()


@dataclass(frozen=True)
class Hosting:
    """What a management cluster hosts, and by which rules."""

    sizing: Sizing
    clusters: tuple[HostedCluster, ...]
    caveats: tuple[Caveat, ...] = ()

    def named(self, name: str) -> HostedCluster:
        """Find a cluster by `namespace/name`, by its name alone, or by the namespace of its control plane."""
        found = [
            cluster
            for cluster in self.clusters
            if name in (cluster.name, cluster.namespace, cluster.name.partition("/")[2])
        ]
        if len(found) > 1:
            raise InputError(f"several hosted clusters are named {name!r}", mend=f"Write it as in {found[0].name}.")
        if not found:
            hint = suggest(
                name, (cluster.name if "/" in name else cluster.name.split("/")[-1] for cluster in self.clusters)
            )
            raise InputError(f"there is no hosted cluster {name!r}", mend=hint or "Add its manifests to the inputs.")
        return found[0]

    def pattern(self, like: str | None = None) -> HostedCluster | None:
        """Return the model for new control planes: by default the largest of those with the best known defaults."""
        chosen = self.named(like) if like else _best_pattern(self.clusters)
        return hosted.as_new(chosen) if chosen and chosen.components else None


def _best_pattern(clusters: Iterable[HostedCluster]) -> HostedCluster | None:
    def rank(cluster: HostedCluster) -> tuple[object, ...]:
        hidden = sum(len(container.hidden) for _, _, container in cluster.targets())
        return cluster.exists, hidden, -cluster.pods, cluster.name

    return min((cluster for cluster in clusters if cluster.components), key=rank, default=None)


def uses_hypershift(snapshot: Snapshot) -> bool:
    kinds = (KIND, "HostedCluster", "HostedControlPlane")
    return any(map(snapshot.of_kind, kinds)) or any(map(_is_marked, _workloads(snapshot)))


def read_hosting(snapshot: Snapshot) -> Hosting:
    """Return the hosted clusters.

    A dumped control plane is kept as it is; a hand-written one gets the effects of its class.
    """
    caveats: list[Caveat] = []
    stated = [read_sizing(item) for _, item in sorted(snapshot.of_kind(KIND).items())]
    if not stated:
        message = f"The inputs hold no {KIND}, so the classes are the operator's own, which have no effects."
        caveats.append(Caveat("missing.size_classes", KIND, message))
    sizing = stated[0] if stated else OPERATOR_DEFAULT
    owners = {item.namespace: item for item in snapshot.of_kind("HostedControlPlane").values()}
    owners |= {
        f"{item.namespace}-{item.name.replace('.', '-')}": item for item in snapshot.of_kind("HostedCluster").values()
    }
    workloads = _control_planes(snapshot, owners, caveats)
    with_pods = {pod.namespace for pod in snapshot.all(Pod).values()}
    clusters = []
    for namespace in sorted({*owners, *workloads}):
        items = workloads.get(namespace, [])
        if namespace in owners:
            cluster = _cluster(snapshot, namespace, owners[namespace])
        else:
            exists = namespace in with_pods or any(item.metadata.uid for item in items)
            cluster = HostedCluster(namespace, namespace, exists=exists)
            if exists:
                message = (
                    f"The inputs hold no HostedCluster for {namespace}, so its class is unknown, and what overrides "
                    "have set is taken for the defaults."
                )
                caveats.append(Caveat("missing.hosted_cluster", namespace, message))
        size = sizing.find(cluster.size_class)
        parts = tuple(_component(item, cluster, size.policy if size else None) for item in items)
        clusters.append(replace(cluster, components=parts))
    clusters = _with_shared_defaults(clusters)
    pattern = _best_pattern(clusters)
    settled = [
        _settled(hosted, sizing, pattern, caveats) if hosted.namespace in owners else hosted for hosted in clusters
    ]
    if pattern is None:
        message = "The inputs hold no Deployments of a hosted control plane, so what a class requests is unknown."
        caveats.append(Caveat("missing.control_plane", "control plane", message))
    return Hosting(sizing, tuple(sorted(settled, key=lambda hosted: hosted.name)), tuple(caveats))


def _settled(
    cluster: HostedCluster, sizing: Sizing, pattern: HostedCluster | None, caveats: list[Caveat]
) -> HostedCluster:
    if any(part.object.metadata.uid for part in cluster.components):
        size = sizing.find(cluster.size_class)
        if size and size.effects.resource_requests and not cluster.overrides:
            message = (
                f"{cluster.name} is {size.name} but has none of that class's effects. Only HyperShift's AWS dedicated "
                "and ARO schedulers apply them; what-ifs assume that one does."
            )
            caveats.append(Caveat("warning.no_effects", cluster.name, message))
        return cluster
    if not cluster.components and pattern:
        cluster = replace(cluster, components=hosted.as_new(pattern).components)
        message = f"Hosted clusters whose workloads are not in the inputs are taken to be made like {pattern.name}."
        caveats.append(Caveat("inferred.control_plane", "control plane", message))
    size = sizing.find(cluster.size_class) or sizing.choose(cluster.nodes, cluster.annotations)[0]
    return hosted.resized(cluster, size) if size else hosted.reconciled(cluster, None)


def _field(item: KubeObject, path: str, target: type[Part]) -> Part | None:
    value: object = item.raw
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    try:
        return None if value is None else convert(value, target, field=path)
    except InputError as error:
        raise error.within(file=item.source, object=item.title) from None


def _workloads(snapshot: Snapshot) -> list[KubeObject]:
    found = [*snapshot.of_kind("Deployment").values(), *snapshot.of_kind("StatefulSet").values()]
    return sorted(found, key=lambda item: (item.key, item.kind))


def _is_marked(item: KubeObject) -> bool:
    template = _field(item, "spec.template.metadata", ObjectMeta) or ObjectMeta()
    return (
        item.name == "kube-apiserver"
        or item.metadata.labels.get(_MANAGED_BY) == "control-plane-operator"
        or _CONTROL_PLANE_LABEL in template.labels
        or (item.owner is not None and item.owner.kind == "HostedControlPlane")
    )


def _control_planes(
    snapshot: Snapshot, owners: Mapping[str, KubeObject], caveats: list[Caveat]
) -> dict[str, list[KubeObject]]:
    items = _workloads(snapshot)
    namespaces = {item.namespace for item in items if item.namespace in owners or _is_marked(item)}
    if not namespaces and snapshot.of_kind(KIND):
        namespaces = {item.namespace for item in items if not item.metadata.uid and "kueue" not in item.name}
        for namespace in sorted(namespaces):
            message = f"The workloads in {namespace} lack HyperShift's labels, but are taken for a control plane."
            caveats.append(Caveat("inferred.labels", namespace, message))
    found: dict[str, list[KubeObject]] = {}
    for item in items:
        if item.namespace in namespaces:
            found.setdefault(item.namespace, []).append(item)
    return found


def _cluster(snapshot: Snapshot, namespace: str, owner: KubeObject) -> HostedCluster:
    metadata, paused = owner.metadata, "it is paused" if _is_paused(snapshot, owner) else ""
    return HostedCluster(
        owner.key if owner.kind == "HostedCluster" else namespace,
        namespace,
        size_class=metadata.labels.get(SIZE_LABEL, ""),
        nodes=_node_count(snapshot, namespace, owner),
        annotations=metadata.annotations,
        overrides=dict(_overrides(owner)),
        frozen="it is being deleted" if metadata.deletion_timestamp else paused,
    )


def _is_paused(snapshot: Snapshot, owner: KubeObject) -> bool:
    until, now = _field(owner, "spec.pausedUntil", str), snapshot.provenance.captured_at
    if until and now:
        with suppress(ValueError, TypeError):
            return datetime.fromisoformat(until) > now
    return bool(until) and until != "false"


def _node_count(snapshot: Snapshot, namespace: str, owner: KubeObject) -> int | None:
    def count(item: KubeObject, path: str) -> int | None:
        nodes = _field(item, path, int)
        if nodes is not None and not 0 <= nodes <= MAX_NODES:
            problem, hint = f"{nodes} is not a node count", f"Give 0 to {MAX_NODES}."
            raise InputError(problem, file=item.source, object=item.title, field=path, mend=hint)
        return nodes

    for plane in snapshot.of_kind("HostedControlPlane").values():
        if plane.namespace == namespace and (nodes := count(plane, "status.nodeCount")) is not None:
            return nodes
    if owner.kind != "HostedCluster" or not snapshot.lists("NodePool"):
        return None
    return sum(
        count(pool, "spec.replicas" if _field(pool, "spec.autoScaling", dict) is None else "status.replicas") or 0
        for pool in snapshot.of_kind("NodePool").values()
        if pool.namespace == owner.namespace and _field(pool, "spec.clusterName", str) == owner.name
    )


def _overrides(owner: KubeObject) -> Iterator[tuple[Target, dict[str, Quantity]]]:
    for key, text in sorted(owner.metadata.annotations.items()):
        if not key.startswith(_OVERRIDE):
            continue
        workload, dot, container = key.removeprefix(_OVERRIDE).partition(".")
        items = [item.partition("=") for item in text.split(",")]
        if not (dot and all(equals for _, equals, _ in items)):
            raise InputError(
                "HyperShift cannot parse this override",
                file=owner.source,
                object=owner.title,
                field=f"metadata.annotations[{key}]",
                mend=f"Write it as in `{_OVERRIDE}etcd.etcd: memory=3Gi,cpu=2`.",
            )
        requests = {}
        for resource, _, amount in items:
            with suppress(InputError):  # HyperShift skips it too, and applies the rest.
                requests[resource] = parse_quantity(amount)
        yield (workload, container), requests


def _component(item: KubeObject, cluster: HostedCluster, policy: ContainerResourcePolicy | None) -> Component:
    template = _field(item, "spec.template", PodTemplate) or PodTemplate()
    variables = _field(item, "spec.template.spec", _Environments) or _Environments()
    spec, under_policy = template.spec, _POLICY_HASH in template.metadata.annotations
    listed = (*spec.init_containers, *spec.containers)
    try:
        field = "spec.template.spec.containers"
        require(spec.containers, field, "it has no containers", "Add one.")
        require(len({container.name for container in listed}) == len(listed), field, "two have one name", "Rename one.")
    except InputError as error:
        raise error.within(file=item.source, object=item.title) from None
    roles: list[Role] = [
        "sidecar" if container.restart_policy == "Always" else "init" for container in spec.init_containers
    ]
    roles.extend("regular" for _ in spec.containers)
    containers = []
    for listed_container, role, own in zip(
        listed, roles, (*variables.init_containers, *variables.containers), strict=True
    ):
        env = {variable.name: str(variable.value) for variable in own.env if variable.name in GO_SETTINGS}
        target = (item.name, listed_container.name)
        default_env = dict(env)
        annotated = target == hosted.API_SERVER and hosted.GO_LIMIT_ANNOTATION in cluster.annotations
        if under_policy or (annotated and item.metadata.uid):
            default_env.pop(GO_MEMORY_LIMIT, None)
        if under_policy and policy and (entry := policy.entry(*target)) and entry.go_max_procs:
            default_env.pop(GO_MAX_PROCS, None)
        overridden = cluster.overrides.get(target, ()) if item.metadata.uid else ()
        hidden = frozenset(COMPUTE if under_policy else overridden).intersection(COMPUTE)
        settings = ContainerSettings(listed_container.resources.requests, listed_container.resources.limits, env)
        containers.append(
            HostedContainer(listed_container.name, role, settings, structs.replace(settings, env=default_env), hidden)
        )
    replicas, priority = _field(item, "spec.replicas", int), spec.priority_class_name
    replaced = priority in (cluster.annotations.get(key) for key in hosted.PRIORITY_ANNOTATIONS.values())
    maker = item.metadata.labels.get(_MANAGED_BY, "control-plane-operator")
    return Component(
        item,
        1 if replicas is None else replicas,
        template,
        tuple(containers),
        priority,
        hosted.usual_priority_class(item.name) if replaced else priority,
        covered=under_policy
        or (maker == "control-plane-operator" and not item.name.startswith(("ovnkube-", "multus-"))),
        stamp=(hosted.policy_stamp(policy) or b"of a policy that the class no longer has") if under_policy else b"",
    )


def _with_shared_defaults(clusters: list[HostedCluster]) -> list[HostedCluster]:
    """Return the clusters with each hidden default filled in from a control plane that shows it."""
    shown: dict[tuple[Target, str], ContainerSettings] = {}
    for cluster in sorted(clusters, key=lambda candidate: candidate.exists):
        for target, _, container in cluster.targets():
            for resource in set(COMPUTE) - container.hidden:
                shown.setdefault((target, resource), container.default)

    def completed(part: Component, given: HostedContainer) -> HostedContainer:
        requests, limits, env, hidden = (
            dict(given.default.requests),
            dict(given.default.limits),
            given.default.env,
            set(),
        )
        for resource in sorted(given.hidden):
            if (other := shown.get(((part.name, given.name), resource))) is None:
                hidden.add(resource)
                continue
            requests = hosted.with_compute(requests, other.requests, [resource])
            if part.stamp:
                limits = hosted.with_compute(limits, other.limits, [resource])
                env = other.env
        return replace(given, default=ContainerSettings(requests, limits, env), hidden=frozenset(hidden))

    def complete(part: Component) -> Component:
        return replace(part, containers=tuple(completed(part, given) for given in part.containers))

    return [replace(cluster, components=tuple(map(complete, cluster.components))) for cluster in clusters]
