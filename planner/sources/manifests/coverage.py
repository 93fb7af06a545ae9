"""Find the kinds that the inputs lack, and say which answers that affects."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain

from planner.kube.configuration.config_maps import is_kueue_configuration
from planner.kube.core import ConfigMap, Namespace
from planner.kube.meta import is_true
from planner.kube.pods import Pod, PodSpec
from planner.kube.queues import ClusterQueue, LocalQueue, ResourceFlavor
from planner.kube.storage import PersistentVolume
from planner.kube.workloads import Workload
from planner.placement.volumes import unknown_kinds
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot

_ALWAYS_THERE = frozenset({"default", "kube-public", "kube-system"})
_READ_BY_NEW_JOBS = ("LimitRange", "WorkloadPriorityClass")
EMPTY_IN_A_DESIGN = frozenset(
    {"Pod", "Workload", "Job", "ResourceClaim", "LimitRange", "RuntimeClass", "PriorityClass", "WorkloadPriorityClass"}
    | {"Cohort", "Namespace"}
)


def queues_are_empty(snapshot: Snapshot) -> bool:
    """Return whether Kueue recorded that no Workload waits or holds quota, which a List cannot show."""
    statuses = [queue.status for queue in snapshot.all(ClusterQueue).values()]
    return bool(statuses) and all(
        status and status.conditions and not (status.pending_workloads or status.reserving_workloads)
        for status in statuses
    )


def namespaces_without_pods(snapshot: Snapshot, listed_in: set[str], *, only_by_namespace: bool) -> list[str]:
    """Return the namespaces whose Pods the inputs seem to leave out.

    A dump laid out by namespace shows which it covers. For any other, the sign is a namespace in which something
    is recorded as running and which has no Pod at all.
    """
    covered = listed_in | {pod.metadata.namespace for pod in snapshot.all(Pod).values()}
    uncovered = [item for item in snapshot.all(Workload).values() if item.metadata.namespace not in covered]
    if only_by_namespace:
        expected = {item.namespace for item in chain(uncovered, snapshot.all(LocalQueue).values())}
        return sorted((expected | set(snapshot.all(Namespace)) | _ALWAYS_THERE) - covered)
    running = {workload.namespace for workload in uncovered if _must_have_pods(workload)}
    for daemons in snapshot.unstructured("DaemonSet").values():
        status = (daemons.raw or {}).get("status")
        if isinstance(status, dict) and status.get("numberReady"):
            running.add(daemons.namespace)
    return sorted(running - covered)


def _must_have_pods(workload: Workload) -> bool:
    owner, conditions = workload.owner, workload.status.conditions
    return (
        owner is not None
        and owner.kind in ("Job", "Pod")
        and any(pod_set.count for pod_set in workload.spec.pod_sets)
        and is_true(conditions, "Admitted")
        and not is_true(conditions, "Evicted")
        and not workload.finished
    )


def _pod_specs(snapshot: Snapshot) -> Iterator[PodSpec]:
    return (pod_set.template.spec for item in snapshot.all(Workload).values() for pod_set in item.spec.pod_sets)


def _has(*kinds: str) -> Callable[[Snapshot], bool]:
    return lambda snapshot: any(snapshot.of_kind(kind) for kind in kinds)


def _any_queue(test: Callable[[ClusterQueue], object]) -> Callable[[Snapshot], bool]:
    return lambda snapshot: any(map(test, snapshot.all(ClusterQueue).values()))


def _any_workload(test: Callable[[Workload], object]) -> Callable[[Snapshot], bool]:
    return lambda snapshot: any(map(test, snapshot.all(Workload).values()))


def _priority_from(kind: str) -> Callable[[Snapshot], bool]:
    return _any_workload(lambda item: item.spec.priority_class_ref and item.spec.priority_class_ref.kind == kind)


def _pods_claim(snapshot: Snapshot) -> bool:
    return any(pod.spec.resource_claims for pod in snapshot.all(Pod).values())


def _uses_dra(snapshot: Snapshot) -> bool:
    return _has("ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")(snapshot) or _pods_claim(snapshot)


def _mounts_claims(snapshot: Snapshot) -> bool:
    return any(spec.volumes and spec.has_volume_claims for spec in _pod_specs(snapshot))


def _mounts_unknown(kind: str) -> Callable[[Snapshot], bool]:
    return lambda snapshot: snapshot.derived(_mounts_claims, "Workload") and kind in unknown_kinds(snapshot)


_MOUNTS_UNKNOWN = "Where new and waiting pods that mount a claim can run is unknown."
_QUEUES = _has("ClusterQueue")
_WEAKENED: dict[str, tuple[Callable[[Snapshot], bool], str]] = {
    "Node": (lambda _: True, "GPUs cannot be counted, and no pod can be placed."),
    "Pod": (_has("Node"), "Who holds the GPUs is unknown, so none is shown as free, and placement is too hopeful."),
    "ClusterQueue": (lambda _: True, "There is no quota to show, and nothing can be admitted."),
    "LocalQueue": (_QUEUES, "No job can reach a ClusterQueue."),
    "ResourceFlavor": (_QUEUES, "ClusterQueues are inactive, and quota cannot be matched to hardware."),
    "Workload": (_QUEUES, "Quota in use and waiting work are unknown, and Kueue's pods look like any others."),
    "Configuration": (_QUEUES, "Kueue's defaults are assumed: no exclusions, transformations or fair sharing."),
    "Namespace": (_QUEUES, "Namespace selectors can see only each namespace's name."),
    "LimitRange": (_QUEUES, "If the cluster has any, new jobs lack their default requests."),
    "Cohort": (
        _any_queue(lambda queue: queue.spec.cohort_name),
        "If the cluster has any, the cohorts' own quota, limits and parents are unknown.",
    ),
    "AdmissionCheck": (
        _any_queue(lambda queue: queue.spec.admission_checks_strategy.admission_checks),
        "ClusterQueues that name a check look inactive.",
    ),
    "Topology": (
        lambda snapshot: any(flavor.spec.topology_name for flavor in snapshot.all(ResourceFlavor).values()),
        "Flavors that name a topology cannot be used, and racks and blocks are unknown.",
    ),
    "Job": (
        _any_workload(lambda item: item.owner and item.owner.kind == "Job"),
        "Running jobs are known only by their Workloads, so they cannot be resized.",
    ),
    "WorkloadPriorityClass": (_priority_from("WorkloadPriorityClass"), "New jobs cannot take a priority from one."),
    "PriorityClass": (_priority_from("PriorityClass"), "New jobs cannot take a priority from one."),
    "RuntimeClass": (
        lambda snapshot: any(spec.runtime_class_name for spec in _pod_specs(snapshot)),
        "The overhead of new pods that name one is left out.",
    ),
    "PersistentVolumeClaim": (_mounts_unknown("PersistentVolumeClaim"), _MOUNTS_UNKNOWN),
    "PersistentVolume": (_mounts_unknown("PersistentVolume"), _MOUNTS_UNKNOWN),
    "StorageClass": (_mounts_unknown("StorageClass"), "Whether a provisioner serves an unbound claim is unknown."),
    "CSINode": (
        lambda snapshot: any(volume.driver for volume in snapshot.all(PersistentVolume).values()),
        "Nodes are taken to attach any number of volumes.",
    ),
    "ResourceSlice": (_uses_dra, "Devices offered through DRA are not counted, and no claim can be served."),
    "DeviceClass": (_uses_dra, "No device claim can be matched to devices."),
    "ResourceClaim": (_uses_dra, "If any device is allocated through DRA, who holds it is unknown."),
    "ResourceClaimTemplate": (_pods_claim, "What new pods claim through a template is unknown."),
}


def _has_configuration(snapshot: Snapshot) -> bool:
    entries = (entry for config_map in snapshot.all(ConfigMap).values() for entry in config_map.data.items())
    return _has("Configuration", "Kueue")(snapshot) or any(is_kueue_configuration(*entry) for entry in entries)


def missing_kinds(snapshot: Snapshot, among: Container[str] = _WEAKENED) -> dict[str, str]:
    """Return each kind that the snapshot needs and lacks, with a sentence on the answers that this affects."""
    return {
        kind: weakened
        for kind, (needed, weakened) in _WEAKENED.items()
        if kind in among
        and not (_has_configuration(snapshot) if kind == "Configuration" else snapshot.lists(kind))
        and needed(snapshot)
    }


def about_the_present(caveats: Iterable[Caveat]) -> tuple[Caveat, ...]:
    """Return the caveats for an answer that submits no job, without the missing kinds that only new jobs read."""
    return tuple(caveat for caveat in caveats if caveat.kind != "missing" or caveat.subject not in _READ_BY_NEW_JOBS)


def some_of(names: Iterable[str], limit: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit:,} more" if len(ordered) > limit else "")
