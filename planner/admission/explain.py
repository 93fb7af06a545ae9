"""Why a workload waits, worked out afresh: Kueue's own message names only the last flavor that it tried."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from planner.admission import fast_path
from planner.admission.assignment import Assignment, Mode
from planner.admission.cycle import fails_alone
from planner.admission.fast_path.screening import could_ever_fit
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.kueue import Kueue
from planner.admission.nominate import Nomination, precheck
from planner.admission.ordering import CycleEntry
from planner.admission.queueing import not_queued
from planner.admission.queues import QueueNode
from planner.admission.quota import QuotaNode
from planner.snapshot.causes import Blocker


class Refusal(Struct, frozen=True):
    blockers: tuple[Blocker, ...]
    """The one that is closest to being resolved comes first."""
    never: bool
    """True if it would not be admitted even if every other workload were gone."""

    @property
    def message(self) -> str:
        return _message(self.blockers)


@lru_cache(maxsize=4096)
def _message(blockers: tuple[Blocker, ...]) -> str:
    several = len({blocker.pod_set for blocker in blockers} - {""}) > 1
    return "; ".join(
        f"pod set {part.pod_set}: {part.message}" if several and part.pod_set else part.message for part in blockers
    )


_NEAREST_FIRST = ("behind_head", "waiting_for_quota", "topology", "exceeds_max_quota", "uncovered_resource")


def _failed_recheck(queue: QueueNode, assignment: Assignment) -> Blocker:
    if assignment.places_empty_pods:
        detail = "a pod set requests nothing, so Kueue's last check finds no room for it in any topology domain"
        return Blocker("invalid_resources", detail)
    detail = (
        "Kueue chooses its victims without counting the quota for pods, finds that they free too little of it, "
        "and evicts nobody"
    )
    pair = max(assignment.usage, key=lambda pair: (pair[1] == "pods", assignment.usage[pair] - queue.available(pair)))
    return Blocker("waiting_for_quota", detail, "", *pair, requested=assignment.usage[pair])


class Explainer:
    """Explains equivalent workloads once. Valid only while nothing changes."""

    def __init__(self, kueue: Kueue, name_of: Callable[[WorkloadInfo], str]) -> None:
        self.kueue, self.cache, self.name_of = kueue, kueue.cache, name_of
        self._now: dict[object, tuple[Blocker, ...] | None] = {}
        self._once_woken: dict[QuotaNode, tuple[list[WorkloadInfo], dict[QueueNode, WorkloadInfo | None]]] = {}
        self._heads: dict[QueueNode, Assignment | None] = {}
        self._alone: dict[object, tuple[QueueNode | None, Refusal | None]] = {}
        self._ever: dict[object, tuple[Blocker, ...] | None] = {}

    def why(self, info: WorkloadInfo) -> Refusal:
        queue, refusal = self._even_if_alone(info)
        if refusal is not None and refusal.blockers:
            return refusal
        assert queue is not None
        blockers = self._attempts(queue, info, as_if_empty=False)
        head = None if queue.state.pending.is_parked(info) else self.kueue.scheduler.head(queue)
        if head is not None and head is not info:
            strategy = queue.spec.queueing_strategy
            detail = f"it waits behind {self.name_of(head)}, the head of the {strategy} ClusterQueue {queue.name}"
            return Refusal((Blocker("behind_head", detail, other=head.key), *(blockers or ())), never=False)
        return Refusal(blockers or (self._fits_yet_waits(queue, info),), never=False)

    def never(self, info: WorkloadInfo) -> bool:
        """Tell whether the workload can never be admitted: `why(info).never`, without the search for victims."""
        refusal = self._even_if_alone(info)[1]
        return refusal is not None and refusal.never

    def _even_if_alone(self, info: WorkloadInfo) -> tuple[QueueNode | None, Refusal | None]:
        """Return its ClusterQueue, and what would keep it waiting even if every other workload were gone."""
        is_usual = info.queued_in and not info.checks and fast_path.USE != "never"
        key = (info.local_queue, info.demand) if is_usual else info
        if (known := self._alone.get(key)) is None:
            queue, blocker = self._queue_or_blocker(info)
            refusal = None
            if blocker is not None:
                refusal = Refusal((blocker,), never=blocker.cause not in ("backoff", "on_hold", "gated"))
            elif queue is not None and not could_ever_fit(self.cache, queue, info):
                hopeless = self._attempts(queue, info, as_if_empty=True)
                refusal = None if hopeless is None else Refusal(hopeless, never=True)
            known = self._alone[key] = queue, refusal
        return known

    def _queue_or_blocker(self, info: WorkloadInfo) -> tuple[QueueNode | None, Blocker | None]:
        if not info.queued_in and (blocker := not_queued(info, self.cache.snapshot, self.kueue.now)):
            return None, blocker
        name = self.kueue.cluster_queue_of(info)
        queue = self.cache.forest.queues.get(name)
        if queue is None:
            return None, Blocker(
                "no_cluster_queue", f"ClusterQueue {name} doesn't exist", kind="ClusterQueue", name=name
            )
        if queue.inactive:
            detail, (kind, culprit) = f"ClusterQueue {name} is inactive: {queue.inactive}", queue.inactive_through
            return queue, Blocker("cluster_queue_inactive", detail, kind=kind, name=culprit)
        return queue, precheck(self.cache, queue, info)

    def _attempts(self, queue: QueueNode, info: WorkloadInfo, *, as_if_empty: bool) -> tuple[Blocker, ...] | None:
        """Return what blocks the workload in every flavor, tried in Kueue's order, or None if an attempt succeeds."""
        policy = queue.spec.preemption
        known = self._ever if as_if_empty else self._now
        key: tuple[object, ...] = (queue, info.demand)
        if not as_if_empty and queue.preempts:
            key += (info.priority, policy.within_cluster_queue == "LowerOrNewerEqualPriority" and info.queue_time)
        if key not in known:
            with self.kueue.journal.trial():
                known[key] = self._try_all_flavors(Nomination(self.cache, queue, info, as_if_empty=as_if_empty))
        return known[key]

    def _try_all_flavors(self, nomination: Nomination) -> tuple[Blocker, ...] | None:
        found: dict[Blocker, None] = {}
        cursors: list[Cursor] = [{}]
        queue = nomination.queue
        while True:
            assignment = nomination.attempt(cursors[-1])
            if assignment.mode is Mode.FIT and len(assignment.pod_sets) < len(nomination.info.demand.pod_sets):
                detail = "a pod set requests only ignored resources, so Kueue cannot store the admission"
                return (Blocker("incomplete_admission", detail),)
            if assignment.mode is not Mode.FIT and not assignment.victims:
                found.update((self._detailed(reason, assignment), None) for reason in assignment.blockers)
            elif not nomination.as_if_empty and fails_alone(self.cache, CycleEntry(nomination.info, queue, assignment)):
                found[_failed_recheck(queue, assignment)] = None
            else:
                return None
            if not assignment.cursor or assignment.cursor in cursors or not self.cache.rules.fungibility:
                break
            cursors.append(assignment.cursor)
        rank = {cause: position for position, cause in enumerate(_NEAREST_FIRST)}
        return tuple(sorted(found, key=lambda blocker: rank.get(blocker.cause, len(rank))))

    def _detailed(self, blocker: Blocker, assignment: Assignment) -> Blocker:
        if blocker.cause != "topology":
            return blocker
        explanation = self.cache.topology.explain(assignment.topology_requests, empty=assignment.mode is Mode.NO_FIT)
        return blocker._replace(detail=f"flavor {blocker.flavor}: {explanation or blocker.detail}")

    def _fits_yet_waits(self, queue: QueueNode, info: WorkloadInfo) -> Blocker:
        scheduler = self.kueue.scheduler
        if queue.state.pending.is_parked(info):
            return self._parked_although_it_fits(queue, info)
        victims = [victim for victim, _ in Nomination(self.cache, queue, info).attempt({}).victims]
        if victims and all(victim.eviction is not None for victim in victims):
            detail = f"it has preempted {self.name_of(victims[0])}, which keeps its quota until its job has stopped"
            return Blocker("waiting_for_quota", detail, other=victims[0].key)
        for preemptor, victim in scheduler.loops:
            if preemptor == info.key:
                other = self.name_of(self.kueue.workloads[victim]) if victim in self.kueue.workloads else victim
                return Blocker("preemption_loop", f"it and {other} would evict each other for ever", other=victim)
        if scheduler.blocked:
            return Blocker(
                "waiting_for_pods_ready", "blockAdmission holds it until every admitted workload has its pods ready"
            )
        if rival := self._reserving_head(queue):
            return self._lost_to(rival)
        return Blocker("not_yet_tried", "it fits, and Kueue had not tried it yet when the snapshot was taken")

    def _parked_although_it_fits(self, queue: QueueNode, info: WorkloadInfo) -> Blocker:
        kueue = self.kueue
        if queue.root not in self._once_woken:
            mark = len(kueue.events)
            with kueue.journal.trial():
                kueue.retry(queue.name)
                kueue.retry_parked()
                kueue.scheduler.unpark()
                woken = Explainer(kueue, self.name_of)
                rivals = {other: woken._reserving_head(other) for other in self.cache.forest.members[queue.root]}
                kueue.scheduler.run()
                winners = [
                    event.by or event.info for event in kueue.events[mark:] if event.by or event.kind == "reserved"
                ]
            self._once_woken[queue.root] = winners, rivals
        winners, rivals = self._once_woken[queue.root]
        if info in winners:
            return Blocker(
                "needs_waking",
                "it would fit now, but is parked and only needs waking: Kueue retries it when a workload of its "
                f"cohort ends, or when ClusterQueue {queue.name} is edited",
            )
        if winners:
            detail = f"it is parked and would fit, but once woken {self.name_of(winners[0])} takes it first"
            return Blocker("behind_head", detail, other=winners[0].key)
        return self._lost_to(rivals[queue])

    def _lost_to(self, rival: WorkloadInfo | None) -> Blocker:
        if rival is None:
            return Blocker("reserved_by_head", "it fits, but blocked workloads that go first reserve what it needs")
        detail = (
            f"it fits, but {self.name_of(rival)}, the blocked head of ClusterQueue {rival.queued_in}, goes first "
            "whenever both are tried and reserves what it needs"
        )
        return Blocker("reserved_by_head", detail, other=rival.key)

    def _reserving_head(self, queue: QueueNode) -> WorkloadInfo | None:
        forest = self.cache.forest
        sharing_nodes = (
            peer for peer in forest.queues.values() if peer.topology_levels.keys() & queue.topology_levels.keys()
        )
        for other in (*forest.members[queue.root], *sharing_nodes):
            if other is queue or other.inactive or other.spec.preemption.reclaim_within_cohort == "Any":
                continue
            head = self.kueue.scheduler.head(other)
            if other not in self._heads:
                tried = head and not precheck(self.cache, other, head)
                self._heads[other] = Nomination(self.cache, other, head).attempt({}) if head and tried else None
            assignment = self._heads[other]
            if (
                assignment
                and assignment.mode is Mode.PREEMPT
                and any(pair in queue.nominal for pair in assignment.usage)
            ):
                return head
        return None
