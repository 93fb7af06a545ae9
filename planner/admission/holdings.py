"""Reads quota reservations from a Workload's status, and turns pod sets into requests for topology domains."""

from __future__ import annotations

from collections.abc import Iterable

from planner.admission.demand import PodSetDemand, WorkloadDemand
from planner.admission.info import Holding, PodSetHolding, WorkloadInfo
from planner.admission.quota import Usage, pair_of
from planner.admission.tas.model import PlacementRequest, TopologyUse
from planner.kube.meta import find_condition
from planner.kube.quantity import amounts
from planner.kube.queues import ResourceFlavor
from planner.kube.taints import Toleration
from planner.kube.workloads import Admission, Workload
from planner.snapshot.snapshot import Snapshot


def recorded_holding(
    workload: Workload, admission: Admission, demand: WorkloadDemand, snapshot: Snapshot, now: float
) -> Holding:
    """Return the reservation that the status records. Its charge stays as recorded, whatever the rules are now."""
    pod_sets = []
    for assigned in admission.pod_set_assignments:
        if (count := assigned.count) is None:
            count = {pod_set.name: pod_set.count for pod_set in workload.spec.pod_sets}.get(assigned.name, 0)
        pod_set = PodSetHolding(assigned.name, count, assigned.flavors, amounts(assigned.resource_usage))
        if assigned.topology_assignment is not None:
            pod_set.levels, pod_set.domains = assigned.topology_assignment.levels, assigned.topology_assignment.counts()
        pod_set.awaits_topology = assigned.delayed_topology_request == "Pending" and not pod_set.domains
        pod_sets.append(pod_set)
    condition = find_condition(workload.status.conditions, "QuotaReserved")
    since = condition.last_transition_time if condition else None
    return Holding(
        admission.cluster_queue,
        tuple(pod_sets),
        quota_usage(pod_sets, demand),
        topology_uses(pod_sets, demand, snapshot),
        since.timestamp() if since else now,
    )


def quota_usage(pod_sets: Iterable[PodSetHolding], demand: WorkloadDemand) -> Usage:
    """Return what the pod sets count against quota, leaving out reclaimable pods."""
    needed = {pod_set.name: pod_set.count for pod_set in demand.pod_sets}
    usage: Usage = {}
    for pod_set in pod_sets:
        left = needed.get(pod_set.name, pod_set.count)
        for resource, flavor in pod_set.flavors.items():
            used = pod_set.usage.get(resource, 0)
            if left < pod_set.count:
                used = used // pod_set.count * left
            pair = pair_of(flavor, resource)
            usage[pair] = usage.get(pair, 0) + used
    return usage


def topology_flavor(pod_set: PodSetHolding, snapshot: Snapshot) -> str:
    flavors = snapshot.all(ResourceFlavor)
    for name in pod_set.flavors.values():
        if name in flavors and flavors[name].spec.topology_name:
            return name
    return ""


def topology_uses(
    pod_sets: Iterable[PodSetHolding], demand: WorkloadDemand, snapshot: Snapshot
) -> tuple[TopologyUse, ...]:
    return tuple(
        TopologyUse(flavor, asked.tracked, pod_set.domains)
        for pod_set in pod_sets
        if pod_set.domains and (flavor := topology_flavor(pod_set, snapshot))
        for asked in demand.pod_sets
        if asked.name == pod_set.name
    )


def check_updates(info: WorkloadInfo, pod_set: str) -> tuple[dict[str, str], tuple[Toleration, ...]]:
    """Return the node selector and tolerations that Ready admission checks add to a pod set."""
    selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    for check in info.workload.status.admission_checks:
        for update in check.pod_set_updates:
            if update.name == pod_set and info.checks.get(check.name) == "Ready":
                selector |= update.node_selector
                tolerations += update.tolerations
    return selector, tolerations


def topology_request(info: WorkloadInfo, pod_set: PodSetDemand, flavor: str, count: int) -> PlacementRequest:
    spec = pod_set.spec
    selector, tolerations = spec.node_selector, spec.tolerations
    if info.checks:
        added_selector, added_tolerations = check_updates(info, pod_set.name)
        selector, tolerations = selector | added_selector, tolerations + added_tolerations
    return PlacementRequest(
        pod_set.name,
        flavor,
        count,
        pod_set.placed,
        pod_set.topology_request,
        not pod_set.explicit_topology,
        selector,
        spec.required_node_affinity,
        tolerations,
    )
