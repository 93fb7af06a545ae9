"""The ExtendedResourceToleration admission plugin: whether a cluster runs it, and what it adds to a new pod."""

from collections.abc import Iterator

from planner.kube.core import Job, Node, RuntimeClass
from planner.kube.meta import object_key
from planner.kube.pods import Pod, PodSpec
from planner.kube.queues import ResourceFlavor
from planner.kube.taints import Toleration
from planner.kube.validation.basics import is_extended_resource
from planner.kube.workloads import Workload
from planner.snapshot.snapshot import Snapshot

_MANAGED_LABELS = ("cloud.google.com/gke-", "eks.amazonaws.com/", "kubernetes.azure.com/")
_MANAGED_VERSIONS = ("-gke.", "-eks-")


def resource_tolerations(spec: PodSpec) -> tuple[Toleration, ...]:
    """Return what the plugin makes sure of: a toleration for each extended resource that the pod requests."""
    blocks = (container.resources for container in (*spec.init_containers, *spec.containers))
    requested = {name for block in blocks for name in (*block.requests, *block.limits)}
    return tuple(
        Toleration(name, "Exists", effect="NoSchedule") for name in sorted(requested) if is_extended_resource(name)
    )


def adds_tolerations(snapshot: Snapshot) -> bool:
    """Return whether the cluster runs the plugin. Its pods are the evidence, else that it is GKE, EKS or AKS."""
    shown = snapshot.derived(_shown_by_pods, "Pod")
    return snapshot.derived(_is_managed, "Node") if shown is None else shown


def _is_managed(snapshot: Snapshot) -> bool:
    labels = set().union(*(node.metadata.labels for node in snapshot.all(Node).values()))
    version = snapshot.provenance.server_version
    return any(key.startswith(_MANAGED_LABELS) for key in labels) or any(mark in version for mark in _MANAGED_VERSIONS)


def _shown_by_pods(snapshot: Snapshot) -> bool | None:
    """Return True if a pod has a toleration that nothing else gave it, False if one lacks it, else None."""
    shown: bool | None = None
    given = {
        flavor_toleration
        for flavor in snapshot.all(ResourceFlavor).values()
        for flavor_toleration in flavor.spec.tolerations
    }
    for runtime in snapshot.all(RuntimeClass).values():
        given.update(runtime.scheduling.tolerations if runtime.scheduling else ())
    asked: dict[tuple[int, int], tuple[Toleration, ...]] = {}
    for pod in snapshot.all(Pod).values():
        # Pods that were read from JSON share their containers.
        if (containers := (id(pod.spec.containers), id(pod.spec.init_containers))) not in asked:
            asked[containers] = resource_tolerations(pod.spec)
        for toleration in asked[containers]:
            if not pod.metadata.uid:
                break
            if toleration not in pod.spec.tolerations:
                shown = False
            elif toleration not in given:
                templates = list(_template_tolerations(snapshot, pod))
                if templates and not any(toleration in template for template in templates):
                    return True
    return shown


def _workloads_by_owner(snapshot: Snapshot) -> dict[str, list[Workload]]:
    owned: dict[str, list[Workload]] = {}
    for workload in snapshot.all(Workload).values():
        if (owner := workload.owner) and owner.kind != "Pod":
            owned.setdefault(object_key(workload.namespace, owner.name), []).append(workload)
    return owned


def _template_tolerations(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[Toleration, ...]]:
    """Yield the tolerations of the templates from which the pod may have been made."""
    key = object_key(pod.namespace, pod.owner.name if pod.owner else "")
    if pod.owner and pod.owner.kind == "Job" and (job := snapshot.all(Job).get(key)):
        yield job.spec.template.spec.tolerations  # It has what Kueue added on admission.
        return
    for workload in snapshot.derived(_workloads_by_owner, "Workload").get(key, ()):
        yield from (pod_set.template.spec.tolerations for pod_set in workload.spec.pod_sets)
        for check in workload.status.admission_checks:
            yield from (update.tolerations for update in check.pod_set_updates)
