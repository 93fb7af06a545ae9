"""The state of workloads and queues before and after a scenario, and the changes between them."""

from __future__ import annotations

from collections.abc import Iterator, Set
from fractions import Fraction
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from planner.admission.info import Holding, WorkloadInfo
from planner.admission.queueing import is_scaled_to_zero
from planner.admission.queues import Forest
from planner.kube.quantity import format_amount
from planner.kube.queues import ClusterQueue, LocalQueue
from planner.snapshot.snapshot import Snapshot
from planner.text import listed
from planner.whatif.verdicts import NOT_ADMITTED, Placement, Verdicts

ChangeKind = Literal[
    "preempted",
    "evicted",
    "blocked",
    "cannot_run",
    "outside_kueue",
    "reserved",
    "admitted",
    "placed",
    "moved",
    "recharged",
    "unblocked",
    "finished",
    "deleted",
]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)
"""The harmful ones first."""
HARMS = ("blocked", "evicted", "cannot-run")
"""What a gate can be set to fail on."""


class Standing(Struct, frozen=True):
    """One workload at one moment."""

    state: str
    """A workload's state; or `absent`, `no_workload` or `outside_kueue`."""
    cluster_queue: str = ""
    holding: Holding | None = None
    placement: Placement = NOT_ADMITTED
    never: bool = False
    gpus: Fraction | None = None
    reason: str = ""
    nodes: frozenset[str] = frozenset()
    scaled_to_zero: bool = False

    @classmethod
    def of(cls, verdicts: Verdicts, info: WorkloadInfo | None, *, explained: bool) -> Standing:
        if info is None:
            return ABSENT
        placement, pods = verdicts.placement(info), verdicts.world.pods.of(info)
        return cls(
            info.state,
            verdicts.world.kueue.cluster_queue_of(info),
            info.holding,
            placement,
            info.holding is None and verdicts.explainer.never(info),
            verdicts.gpus(info),
            placement.reason if info.admitted or not explained else verdicts.reason(info),
            frozenset([pod.node for pod in pods if pod.node]) if pods else ABSENT.nodes,
            is_scaled_to_zero(info.workload),
        )


ABSENT = Standing("absent")


class Loss(Struct, frozen=True):
    """One eviction."""

    step: int
    """Counted from 1."""
    workload: str
    cluster_queue: str
    reason: str
    by: str
    """The preemptor's id; empty for any other eviction."""
    by_queue: str
    run_seconds: float
    in_requeue: bool = False
    """Whether it lost quota that a requeue had given it in the same step."""


class Change(NamedTuple):
    workload: str
    kind: ChangeKind
    before: Standing
    after: Standing
    reason: str

    @property
    def gpus(self) -> Fraction | None:
        held_only_before = self.after.holding is None and self.before.holding is not None
        return self.before.gpus if held_only_before or self.after is ABSENT else self.after.gpus

    @property
    def harms(self) -> frozenset[str]:
        """The `HARMS` that apply. A victim that is left waiting is both evicted and blocked."""
        before, after = self.before, self.after
        blocked = self.kind == "blocked" or (after.state == "pending" != before.state and not after.scaled_to_zero)
        stuck = self.kind == "cannot_run" or after.placement.status == "cannot_run" != before.placement.status
        applying = (blocked, self.kind in ("evicted", "preempted"), stuck)
        return frozenset(harm for harm, applies in zip(HARMS, applying, strict=True) if applies)


PREEMPTION_REASONS = {
    "InClusterQueue": "for its higher priority in the ClusterQueue",
    "InCohortReclamation": "to reclaim quota lent in the cohort",
    "InCohortFairSharing": "for a fair share of the cohort",
    "InCohortReclaimWhileBorrowing": "for its higher priority among the cohort's borrowers",
}
EVICTION_REASONS = {
    "NodeFailures": "its nodes failed and could not be replaced",
    "ClusterQueueStopped": "its ClusterQueue is stopped",
    "LocalQueueStopped": "its LocalQueue is stopped",
    "Deactivated": "it is deactivated",
    "AdmissionCheck": "an admission check asked for a retry",
    "PodsReadyTimeout": "its pods were not ready in time",
    "PodPriority": "kube-scheduler preempted pods of it for a higher PriorityClass",
    "GroupPodsDeleted": "pods of its group were deleted, and no controller replaces them",
    "PodsDeleted": "its pods were deleted",
}


def describe_loss(loss: Loss) -> str:
    if loss.by:
        return f"preempted by {loss.by} {PREEMPTION_REASONS.get(loss.reason, loss.reason)}"
    return f"evicted, as {EVICTION_REASONS.get(loss.reason, loss.reason)}"


def compare(workload: str, before: Standing, after: Standing, loss: Loss | None, ended: str) -> Change | None:
    """Return the workload's change, or None. `loss` is its last eviction; `ended` says how it went, if gone."""
    kind, reason = _classify(before, after, loss, ended)
    return None if kind is None else Change(workload, kind, before, after, "; ".join(filter(None, reason)))


def _classify(
    before: Standing, after: Standing, loss: Loss | None, ended: str
) -> tuple[ChangeKind | None, tuple[str, ...]]:
    if loss is not None:
        then = {"pending": f"now waits: {after.reason}", "absent": ""}.get(after.state, f"{after.state} again")
        if after.holding is not None:
            then = "it keeps its quota" if loss.reason in ("PodPriority", "GroupPodsDeleted") else then
            then = f"{then} on {_flavors(after.holding)}" + (f", but {after.reason}" if after.reason else "")
        return "preempted" if loss.by else "evicted", (describe_loss(loss), then)
    if after is ABSENT:
        return "finished" if ended == "finished" else "deleted", ()
    if after.scaled_to_zero:
        return None if before.scaled_to_zero else "deleted", ("its pods are gone", after.reason)
    if after.state == "outside_kueue":
        worse = after.placement.status == "cannot_run"
        return "cannot_run" if worse else "outside_kueue", (after.reason,)
    if after.holding is None:
        if before.state != after.state or before.scaled_to_zero or (after.never and not before.never):
            return "blocked", (after.reason,)
        if before.never and not after.never:
            return "unblocked", ("it could never run, and now only has to wait", after.reason)
        return None, ()
    if after.state == "reserved":
        return ("reserved", (after.reason,)) if before.state != "reserved" else (None, ())
    was_stuck, is_stuck = before.placement.status == "cannot_run", after.placement.status == "cannot_run"
    placed_before, placed_after = before.placement.placed or 0, after.placement.placed or 0
    if is_stuck and (not was_stuck or placed_after < placed_before):
        return "cannot_run", (f"admitted on {_flavors(after.holding)}, but {after.reason}",)
    if before.holding is None or before.state != "admitted":
        return "admitted", (f"on {_flavors(after.holding)}", after.reason)
    if after.placement.status == "unknown" and placed_after < placed_before:
        return "cannot_run", (after.reason,)
    if was_stuck and placed_after > placed_before:
        return "placed", (f"{placed_after} of {after.placement.pods} pods have a node, up from {placed_before}",)
    kind, details = _difference(before.holding, after.holding)
    if kind is None and after.nodes - before.nodes and before.nodes - after.nodes:
        return "moved", (_from_to(before.nodes, after.nodes), after.reason)
    return kind, details


def _difference(before: Holding, after: Holding) -> tuple[ChangeKind | None, tuple[str, ...]]:
    old_flavors, new_flavors = _flavors(before), _flavors(after)
    if old_flavors != new_flavors or before.cluster_queue != after.cluster_queue:
        return "moved", (f"from {old_flavors} to {new_flavors}",)
    if before.usage != after.usage:
        pairs = sorted(
            pair for pair in before.usage | after.usage if before.usage.get(pair, 0) != after.usage.get(pair, 0)
        )
        return "recharged", tuple(
            f"{name} " + " to ".join(format_amount(name, held.usage.get((flavor, name), 0)) for held in (before, after))
            for flavor, name in pairs
        )
    old, new = ({"/".join(name) for part in held.pod_sets for name in part.domains} for held in (before, after))
    return ("moved", (_from_to(old, new),)) if old != new else (None, ())


def _from_to(old: Set[str], new: Set[str]) -> str:
    left, entered = (listed(sorted(difference)) or "fewer places" for difference in (old - new, new - old))
    return f"from {left} to {entered}"


def _flavors(holding: Holding) -> str:
    return ", ".join(sorted({flavor for flavor, _ in holding.usage})) or "no flavor"


class InactiveQueue(NamedTuple):
    kind: str
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name} becomes inactive: {self.reason}"


class Queues(NamedTuple):
    """The queues at one moment."""

    snapshot: Snapshot
    inactive: dict[str, str]
    """For every ClusterQueue, why it is inactive; empty while it is active."""

    @classmethod
    def of(cls, snapshot: Snapshot, forest: Forest) -> Queues:
        return cls(snapshot, {name: queue.inactive for name, queue in forest.queues.items()})


def newly_inactive(before: Queues, after: Queues) -> Iterator[InactiveQueue]:
    """Yield the queues that were active or are new, and are now inactive or gone.

    A LocalQueue that only follows its ClusterQueue is not named again.
    """
    stopped = set()
    for name in sorted(before.inactive.keys() | after.inactive.keys()):
        if not before.inactive.get(name) and (reason := after.inactive.get(name, "it is deleted")):
            stopped.add(name)
            yield InactiveQueue(ClusterQueue.KIND, name, reason)
    if after.snapshot.shares(before.snapshot, LocalQueue.KIND, "Namespace"):
        return
    old, new = before.snapshot.all(LocalQueue), after.snapshot.all(LocalQueue)
    deleted = before.snapshot.of_kind("Namespace").keys() - after.snapshot.of_kind("Namespace").keys()
    for key in sorted(old.keys() | new.keys()):
        if key in old and _why_inactive(old[key], before):
            continue
        if key not in new or new[key].namespace in deleted:
            yield InactiveQueue(LocalQueue.KIND, key, "it is deleted")
        elif new[key].spec.cluster_queue not in stopped and (reason := _why_inactive(new[key], after)):
            yield InactiveQueue(LocalQueue.KIND, key, reason)


def _why_inactive(local: LocalQueue, queues: Queues) -> str:
    name = local.spec.cluster_queue
    if local.spec.stop_policy != "None":
        return f"its stopPolicy is {local.spec.stop_policy}"
    if name not in queues.inactive:
        return f"ClusterQueue {name} is missing"
    return f"ClusterQueue {name} is inactive" if queues.inactive[name] else ""
