"""Decisions that the real Kueue makes by chance: by map order, by the second, or by a UID that does not exist yet."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from planner.admission.cache import Cache
from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode, holder_rank
from planner.snapshot.journal import Journal

Tie = tuple[Literal["heads", "queue", "victims", "cohorts"], WorkloadInfo, WorkloadInfo | tuple[str, str]]


class Ties:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.found: list[Tie] = []
        self.enabled = True

    def _note(self, tie: Tie) -> None:
        if self.enabled:
            self._journal.append(self.found, tie)

    def between_heads(self, winner: WorkloadInfo, loser: WorkloadInfo) -> None:
        self._note(("heads", winner, loser))

    def between_cohorts(self, preemptor: WorkloadInfo, first: str, second: str) -> None:
        self._note(("cohorts", preemptor, (first, second)))

    def in_queue(self, admitted: WorkloadInfo, queue: QueueNode) -> None:
        """Equivalent workloads are left out: which of them runs changes no figure."""
        if not self.enabled or admitted.has_real_uid:
            return
        for line in queue.state.pending.heap.values():
            other = line[0][-1]
            level = (other.priority, other.queue_time) == (admitted.priority, admitted.queue_time)
            if level and other.demand.shape != admitted.demand.shape:
                self._note(("queue", admitted, other))
                return

    def between_victims(self, victim: WorkloadInfo, cache: Cache) -> None:
        """Workloads admitted within one second are evicted by UID, which the snapshot may not hold."""
        holding = victim.holding
        if not self.enabled or holding is None or not holding.sequence:
            return
        holders = cache.state(holding.cluster_queue).holders
        level = (True, *holder_rank(victim)[1:3])
        for holder in holders[bisect_left(holders, level) :]:
            if holder[:3] != level:
                return
            if (spared := holder[-1]).holding and spared.holding.burst == holding.burst:
                self._note(("victims", victim, spared))
                return

    def decisive(self, since: int = 0) -> Iterator[Tie]:
        """The ties whose other outcome would have shown in the result."""
        for tie in self.found[since:]:
            kind, first, second = tie
            if (
                not isinstance(second, WorkloadInfo)
                or kind == "victims"
                or (
                    first.holding is not None
                    and (second.holding is None or (kind == "heads" and second.holding.topology))
                )
            ):
                yield tie
