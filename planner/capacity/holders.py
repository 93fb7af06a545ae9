"""From the engine's state to the use of GPUs, and the ledger of it."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, reduce
from itertools import compress
from operator import and_

from planner.admission.demand import PodSetDemand
from planner.admission.info import WorkloadInfo
from planner.admission.jobs.pods import POD_SET_LABEL
from planner.capacity.gpu_use import GpuUse
from planner.capacity.ledger import Activity, Ledger, build_ledger
from planner.capacity.stranded import UnplacedPodSet, port_resources
from planner.kube.quantity import Amounts
from planner.placement.pod_rules import HostPort
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.nodes import node_index
from planner.topology.fleet import fleet, name_some
from planner.topology.hami import allocations
from planner.topology.holdings import GpuHolder
from planner.topology.resources import is_gpu_resource
from planner.whatif.pod_records import PodRecord
from planner.whatif.reach import PodSetNodes, asks_for_devices, flavor_nodes, pod_nodes, tainted_nodes
from planner.whatif.recorded import WORKLOAD_ANNOTATION
from planner.whatif.world import World

_KUEUE_LABELS = (POD_SET_LABEL, "kueue.x-k8s.io/managed")


def gpu_ledger(world: World, activity: Activity | None = None) -> Ledger:
    return build_ledger(gpu_use(world), activity)


def gpu_use(world: World) -> GpuUse:
    """Return who holds and who waits for GPUs, as a copy that later changes to the world do not affect."""
    with collector_paused():
        snapshot = world.snapshot
        ports: dict[str, HostPort] = {}
        holdings = list(_holdings(world, ports))
        unknown, missing = _unknown(world)
        queues = world.queues
        usage_known = world.is_design or world.loaded.lists("Workload")
        load, assigned = _load(world)
        waiting = list(_waiting(world))
        for pod_set in {unplaced.pod_set for unplaced in waiting}:
            ports |= port_resources(pod_set.spec)
        return GpuUse(
            snapshot,
            holdings,
            load=load,
            assigned=assigned,
            waiting=waiting,
            ports_in_use={name: frozenset().union(*world.pods.counts.clashing(port)) for name, port in ports.items()},
            quota_usage={name: dict(queue.usage) for name, queue in queues.items()} if usage_known else None,
            unknown=unknown,
            missing=missing,
            tainted=frozenset(compress(node_index(snapshot).names, tainted_nodes(world))),
        )


def _load(world: World) -> tuple[dict[str, Amounts], dict[str, Amounts]]:
    """Return what is taken on each node, and the part of it that Kueue keeps for assigned pods which have no node."""
    load = {node: dict(held) for node, held in world.pods.load.by_node.items()}
    kept: dict[str, Amounts] = {}
    index = node_index(world.snapshot)
    for nodes, requests, pods in _assigned_without_node(world):
        for resource, amount in requests.items():
            # Above the level of hosts Kueue only adds up the domain's room, so any of its nodes will do.
            left = amount * pods
            for at in nodes:
                held, own = load.setdefault(index.names[at], {}), kept.setdefault(index.names[at], {})
                taken = min(left, max(int(index.allocatable(resource)[at]) - held.get(resource, 0), 0))
                held[resource], own[resource] = held.get(resource, 0) + taken, own.get(resource, 0) + taken
                left -= taken
    return load, kept


def _assigned_without_node(world: World) -> Iterator[tuple[list[int], Amounts, int]]:
    """Yield the nodes of a topology domain, one pod's requests, and how many such pods are assigned but not bound."""
    index, topology = node_index(world.snapshot), world.kueue.cache.topology
    # A flavor without a topology ignores these assignments, so its jobs can still use the room.
    closed = index.everything
    for name in world.snapshot.of_kind("ResourceFlavor"):
        if not topology.levels(name):
            closed = closed & ~flavor_nodes(world.snapshot, name)
    stuck = {pod.workload.key: pod.workload for pod in world.pods.unbound.values() if pod.workload}
    for _, info in sorted(stuck.items()):
        for pod_set in info.holding.pod_sets if info.holding else ():
            pods = [pod for pod in world.pods.of(info) if pod.pod_set == pod_set.name]
            if not pod_set.levels or all(pod.node for pod in pods):
                continue
            bound = Counter(tuple(value for _, value in pod.domain) for pod in pods if pod.node)
            nodes = reduce(and_, (flavor_nodes(world.snapshot, name) for name in pod_set.flavors.values()), closed)
            for domain, assigned in pod_set.domains.items():
                if assigned > bound[domain]:
                    within = nodes & index.ready & ~index.cordoned
                    within &= index.with_labels(dict(zip(pod_set.levels, domain, strict=False)))
                    yield within.nonzero()[0].tolist(), pods[0].requests | {"pods": 1}, assigned - bound[domain]


def _holdings(world: World, ports: dict[str, HostPort]) -> Iterator[GpuHolder]:
    """Yield the holders of GPUs, and add their host ports to `ports`."""
    gpus, workloads_listed = fleet(world.snapshot), world.loaded.lists("Workload")
    names: dict[str, tuple[str | None, str]] = {}
    gpu_resources = set(filter(is_gpu_resource, set[str]().union(*world.pods.load.by_node.values())))
    for node, pods in world.pods.by_node.items():
        on_cards = node in gpus.nodes and gpus.nodes[node].cards
        for pod in pods.values():
            if not pod.claims and gpu_resources.isdisjoint(pod.requests):
                continue
            if not world.pods_known and pod.predicted:
                continue
            if (info := pod.workload) is None:
                workload, queue = None if workloads_listed else _unlisted_workload(pod), ""
            else:
                if info.key not in names:
                    names[info.key] = world.owners.id_of(info), world.kueue.cluster_queue_of(info) or ""
                workload, queue = names[info.key]
            given = allocations(pod.recorded.metadata.annotations) if on_cards and pod.recorded else ()
            ports |= (own := port_resources(pod.spec))
            results = pod.results if pod.claims else ()
            yield GpuHolder(node, pod.key, workload, queue, pod.requests, results, given, tuple(own))
    for key, claim in world.pods.claims.items() if world.pods_known else ():
        if not any(world.pods.by_key[user].node for user in claim.users):
            host = next(filter(None, map(gpus.host, claim.results)), "")
            yield GpuHolder(host, key, None, "", {}, claim.results)


def _unlisted_workload(pod: PodRecord) -> str | None:
    """Return the workload that Kueue's labels on a pod name, for snapshots that lack Workloads."""
    if pod.recorded is None:
        return None
    metadata = pod.recorded.metadata
    if name := metadata.annotations.get(WORKLOAD_ANNOTATION):
        return f"{metadata.namespace}/{name}"
    return pod.key if any(label in metadata.labels for label in _KUEUE_LABELS) else None


def _unknown(world: World) -> tuple[frozenset[str], list[Caveat]]:
    nodes = fleet(world.snapshot).nodes
    if not world.pods_known:
        message = "The snapshot lacks some or all Pods, so it does not say who holds every GPU. None is shown as free."
        return frozenset(nodes), [Caveat("missing.pods", "Pod", message)] if nodes else []
    unknown = [
        name for name, shape in nodes.items() if shape.has_devices and any(map(_lacks_claims, world.pods.on(name)))
    ]
    message = "Pods there have ResourceClaims that the snapshot lacks, so the GPUs not known to be held are unknown."
    return frozenset(unknown), [Caveat("missing.claims", name_some(unknown), message)] if unknown else []


def _lacks_claims(pod: PodRecord) -> bool:
    if pod.recorded is None or pod.claims or pod.predicted:
        return False
    return bool(pod.recorded.spec.resource_claims or pod.recorded.status.extended_resource_claim_status)


def _waiting(world: World) -> Iterator[UnplacedPodSet]:
    """Yield each distinct pod that asks for GPUs or devices and has no node, with the nodes that it could use."""
    unplaced = {pod.workload.key for pod in world.pods.unbound.values() if pod.workload}
    alike: dict[object, WorkloadInfo] = {}
    for info in world.kueue.workloads.values():
        if info.key in unplaced or not info.admitted if info.holding else info.workload.spec.active:
            alike.setdefault(info if info.holding else (info.demand, info.local_queue), info)
    nodes, asks, seen = PodSetNodes(world), cache(asks_for_devices), set()
    for info in alike.values():
        for pod_set in filter(asks, info.demand.pod_sets):
            mask = nodes.of(info, pod_set)
            if (pod_set, id(mask)) not in seen:  # `nodes` gives pods that are alike the very same mask.
                seen.add((pod_set, id(mask)))
                yield UnplacedPodSet(pod_set, info.namespace, mask)
    for needs in dict.fromkeys(world.pods.needs_of(pod) for pod in world.pods.unbound.values() if not pod.workload):
        if needs.spec.resource_claims or any(map(is_gpu_resource, needs.requests)):
            pod_set = PodSetDemand("", 1, None, needs.spec, needs.requests, {}, None, False, None)
            yield UnplacedPodSet(pod_set, needs.namespace, pod_nodes(world, needs))
