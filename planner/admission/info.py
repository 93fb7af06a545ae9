"""What Kueue knows of one unfinished workload."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from planner.admission.demand import WorkloadDemand
from planner.admission.quota import Usage
from planner.admission.tas.model import TopologyUse
from planner.kube.quantity import Amounts
from planner.kube.workloads import Domain, Workload

State = Literal["pending", "reserved", "admitted"]
Cursor = dict[tuple[int, str], int]
"""Per pod set and resource, the flavor at which an unfinished scan stopped."""


class PodSetHolding(Struct, gc=False):
    name: str
    count: int
    flavors: dict[str, str]
    usage: Amounts
    levels: tuple[str, ...] = ()
    domains: dict[Domain, int] = {}
    awaits_topology: bool = False


class Holding(Struct, gc=False):
    """A quota reservation. It is never recomputed, and never changed in place."""

    cluster_queue: str
    pod_sets: tuple[PodSetHolding, ...]
    usage: Usage
    """What counts against quota: the pod sets' usage less that of reclaimable pods."""
    topology: tuple[TopologyUse, ...]
    reserved_at: float
    sequence: int = 0
    """The order of the reservations that were predicted; 0 for one read from the snapshot."""
    burst: int = 0
    """Equal for predicted reservations that a real cluster would make within the same second."""


class Eviction(Struct, frozen=True):
    reason: str
    """Kueue's reason: of the preemption if `by` is set, else of the eviction."""
    by: str = ""
    """The key of the preemptor."""


class WorkloadInfo:
    """The state of one unfinished workload. Change it only through the journal, so that changes can be undone."""

    __slots__ = (
        "admitted",
        "checks",
        "cursor",
        "demand",
        "eviction",
        "holding",
        "is_slice",
        "key",
        "local_queue",
        "namespace",
        "pods_ready",
        "priority",
        "queue_time",
        "queued_in",
        "requeue_at",
        "uid",
        "workload",
    )

    def __init__(self, workload: Workload, demand: WorkloadDemand, uid: str, priority: int, queue_time: float) -> None:
        self.key = workload.key
        self.workload = workload
        """As last applied. Its status is as read, and is not kept current."""
        self.demand = demand
        self.uid = uid
        self.priority = priority
        self.queue_time = queue_time
        self.namespace = workload.metadata.namespace
        self.local_queue = f"{self.namespace}/{workload.spec.queue_name}"
        self.holding: Holding | None = None
        self.admitted = False
        self.pods_ready = False
        self.checks: dict[str, str] = {}
        self.is_slice = False
        """It adds pods to an elastic job that runs, so it may use only the flavors that the job has."""
        self.eviction: Eviction | None = None
        """Set while an evicted workload still holds its quota."""
        self.queued_in = ""
        """The ClusterQueue in which it waits, in the heap or parked."""
        self.cursor: tuple[Cursor, int, int] | None = None
        """With the queue's cycle and generation when it was set."""
        self.requeue_at: float | None = None

    @property
    def state(self) -> State:
        return "pending" if self.holding is None else "admitted" if self.admitted else "reserved"

    @property
    def check_messages(self) -> str:
        """Return what its unpassed admission checks say in the snapshot, to follow a reason; "" if nothing."""
        return "".join(
            f"; {check.name} says: {check.message}"
            for check in self.workload.status.admission_checks
            if check.message and check.state != "Ready" and self.checks.get(check.name) == check.state
        )

    @property
    def has_real_uid(self) -> bool:
        return not self.uid.startswith(INVENTED_UID)

    def __repr__(self) -> str:
        return f"<{self.key} {self.state}>"


INVENTED_UID = "~"
"""Sorts after every real UID, so that workloads not yet created keep their order of arrival."""
