"""Decisions that the real Kueue makes by chance: by map order, by the second, or by a UID that does not exist yet."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from planner.admission.cache import Cache
from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.admission.queues import QueueNode, holder_rank
from planner.snapshot.journal import Journal

Tie = tuple[Literal["heads", "trees", "queue", "victims", "cohorts"], WorkloadInfo, WorkloadInfo | tuple[str, str]]


class Ties:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.found: list[Tie] = []
        self.enabled = True
        self._judged = 0
        self._shown: dict[int, None] = {}

    def note(self, tie: Tie) -> None:
        if self.enabled:
            self._journal.append(self.found, tie)

    def between_cohorts(self, preemptor: WorkloadInfo, first: str, second: str) -> None:
        self.note(("cohorts", preemptor, (first, second)))

    def in_queue(self, admitted: WorkloadInfo, queue: QueueNode) -> None:
        """Note a tie between the admitted workload and a waiting one, unless they are equivalent."""
        if not self.enabled or admitted.has_real_uid:
            return
        level, own = ranked(admitted)[:2], (admitted.demand.shape, admitted.namespace)
        rivals = [line[0] for line in queue.state.pending.heap.values() if line[0][:2] == level]
        for *_, other in sorted(rivals):
            if (other.demand.shape, other.namespace) != own:
                self.note(("queue", admitted, other))
                return

    def between_victims(self, victim: WorkloadInfo, preempting: QueueNode, cache: Cache) -> None:
        """Note a tie if another workload was admitted in the same second as the victim: Kueue then goes by UID."""
        holding = victim.holding
        if not self.enabled or holding is None or not holding.sequence:
            return
        home = cache.forest.queues[holding.cluster_queue]
        queues = [home]
        if home is not preempting:
            queues += (
                queue
                for queue in cache.forest.members[home.root]
                if queue not in (home, preempting) and any(queue.borrows(pair) for pair in holding.usage)
            )
        level = (True, *holder_rank(victim)[1:3])
        for queue in queues:
            holders = queue.state.holders
            for holder in holders[bisect_left(holders, level) :]:
                if holder[:3] != level:
                    break
                if (spared := holder[-1]).holding and spared.holding.burst == holding.burst:
                    self.note(("victims", victim, spared))
                    return

    def end_step(self) -> None:
        """Remember the ties that affected this step's result, whatever later steps do to their workloads."""
        for position in range(self._judged, len(self.found)):
            if _shows(self.found[position]):
                self._journal.put(self._shown, position, None)
        self._journal.set(self, "_judged", len(self.found))

    def decisive(self, since: int = 0) -> Iterator[Tie]:
        """Yield the ties whose other outcome would have changed the result."""
        for position, tie in enumerate(self.found[since:], since):
            if position in self._shown or _shows(tie):
                yield tie


def _shows(tie: Tie) -> bool:
    kind, first, second = tie
    if not isinstance(second, WorkloadInfo) or kind == "victims":
        return True
    return first.holding is not None and (second.holding is None or (kind != "queue" and bool(second.holding.topology)))
