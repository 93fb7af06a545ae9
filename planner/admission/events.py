"""What happened to a workload, in the order in which it happened."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from planner.admission.info import Holding, WorkloadInfo

EventKind = Literal[
    "submitted", "reserved", "admitted", "evicted", "released", "pods_preempted", "updated", "finished", "deleted"
]


class Event(Struct, frozen=True):
    """`evicted` is the decision and `released` the moment that its quota is free.

    `pods_preempted` is kube-scheduler's doing: the workload keeps its quota.
    """

    kind: EventKind
    info: WorkloadInfo
    time: float
    holding: Holding | None = None
    reason: str = ""
    by: WorkloadInfo | None = None
    """The preemptor."""
