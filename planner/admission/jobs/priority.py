"""The priority that a job's Workload gets."""

from __future__ import annotations

from msgspec import Struct

from planner.kube.core import PriorityClass
from planner.kube.meta import KubeObject
from planner.kube.queues import WorkloadPriorityClass
from planner.kube.workloads import PriorityClassRef
from planner.snapshot.settings import Settings
from planner.snapshot.snapshot import Snapshot

PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Priority(Struct, frozen=True):
    value: int | None
    """None when the class is not in the snapshot."""
    reference: PriorityClassRef | None = None


def workload_priority(job: KubeObject, pod_class: str, snapshot: Snapshot, settings: Settings) -> Priority:
    """Return the priority of the job's WorkloadPriorityClass, or else of the PriorityClass `pod_class`."""
    classes = snapshot.all(WorkloadPriorityClass)
    name = job.metadata.labels.get(PRIORITY_LABEL, "")
    if not name and "default" in classes and settings.gate("WorkloadPriorityClassDefaulting"):
        name = "default"
    if not name:
        return pod_priority(pod_class, snapshot)
    return Priority(classes[name].value if name in classes else None, PriorityClassRef(name))


def pod_priority(name: str, snapshot: Snapshot) -> Priority:
    name = name or snapshot.derived(_global_default, "PriorityClass")
    if not name:
        return Priority(0)
    found = snapshot.all(PriorityClass).get(name)
    reference = PriorityClassRef(name, "PriorityClass", "scheduling.k8s.io")
    return Priority(found.value if found else _BUILT_IN.get(name), reference)


def _global_default(snapshot: Snapshot) -> str:
    defaults = ((item.value, item.name) for item in snapshot.all(PriorityClass).values() if item.global_default)
    return min(defaults, default=(0, ""))[1]
