"""Why a workload does not get quota, with the numbers."""

from __future__ import annotations

from typing import Literal, NamedTuple

from planner.kube.quantity import format_amount

Cause = Literal[
    "deactivated",
    "gated",
    "on_hold",
    "backoff",
    "no_local_queue",
    "local_queue_stopped",
    "no_cluster_queue",
    "cluster_queue_inactive",
    "device_claim_refused",
    "failed_check",
    "namespace_mismatch",
    "invalid_resources",
    "uncovered_resource",
    "flavor_topology",
    "flavor_taint",
    "flavor_affinity",
    "exceeds_max_quota",
    "waiting_for_quota",
    "topology",
    "incomplete_admission",
    "behind_head",
    "reserved_by_head",
    "waiting_for_pods_ready",
    "preemption_loop",
    "needs_waking",
    "not_yet_tried",
]


class Blocker(NamedTuple):
    """Cheap to make: the scheduler discards nearly all of them, so the message is built on demand."""

    cause: Cause
    detail: str = ""
    pod_set: str = ""
    flavor: str = ""
    resource: str = ""
    requested: int | None = None
    """With what earlier pod sets put on the same flavor."""
    available: int | None = None
    maximum: int | None = None
    other: str = ""
    """The key of the workload that stands in the way."""

    @property
    def message(self) -> str:
        if self.requested is None or self.available is None or self.maximum is None:
            return self.detail
        requested, available, maximum, missing = (
            format_amount(self.resource, each)
            for each in (self.requested, self.available, self.maximum, self.requested - self.available)
        )
        where = f"{self.resource} in flavor {self.flavor}"
        if self.cause == "exceeds_max_quota":
            return f"insufficient quota for {where}: {requested} requested, above the maximum capacity of {maximum}"
        return f"insufficient unused quota for {where}, {missing} more needed ({requested} requested, {available} free)"
