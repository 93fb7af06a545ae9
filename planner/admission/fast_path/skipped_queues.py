"""Leaves a queue out of the cycles for as long as its heads are sure to be refused.

Its waiting list is brought up to date when it comes back. Until then only the number of the cycle is followed, because
a refused head still reserves quota and nodes against the heads of other queues.
"""

from __future__ import annotations

from collections.abc import Iterable

from planner.admission import fast_path
from planner.admission.fast_path.refusals import Refusals
from planner.admission.fast_path.screening import PreemptionBounds, flavor_options
from planner.admission.fast_path.skipped_heads import REFUSED, RefusedHead
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.queues import FlavorOption, QueueNode

_FROM_START = -1
"""The position after which a new scan of the flavors begins."""


class _Skipped:
    """A queue that is left out, and the head that it would have in a cycle."""

    __slots__ = ("at", "cycle", "heads", "is_all", "is_retried", "may_stop", "queue", "scanned", "stop")

    def __init__(self, refusals: Refusals, heads: list[WorkloadInfo], is_all: bool, is_retried: bool, cycle: int):
        self.queue, self.heads, self.is_all, self.is_retried = refusals.queue, heads, is_all, is_retried
        self.may_stop = bool(refusals.without_domains)
        """A scan stops at a flavor that has quota but no topology domains, and goes on in the next cycle."""
        self.cycle, self.at, self.scanned = cycle, 0, _FROM_START
        self.stop: int | None = None
        """Where this cycle's scan stops, once that is worked out: `_FROM_START` if it gets to the end."""

    def advance(self, bounds: PreemptionBounds, cycle: int) -> bool:
        """Move on to a cycle, and tell whether a refused head is left. Nothing may be admitted in those between."""
        if not self.may_stop:
            self.at, self.cycle = self.at + cycle - self.cycle, cycle
        while self.may_stop and self.at < len(self.heads):
            if self.stop is None:
                self.stop = self._find_stop(bounds)
            if self.cycle == cycle:
                break
            self.at += self.stop == _FROM_START
            self.cycle, self.scanned, self.stop = self.cycle + 1, self.stop, None
        return self.at < len(self.heads)

    def head(self, bounds: PreemptionBounds) -> RefusedHead:
        options = self._options(bounds)
        cursor = self.cursor() if options and self.scanned != _FROM_START else None
        goes_on = self.stop is not None and self.stop != _FROM_START
        return RefusedHead(self.heads[self.at], self.queue, REFUSED, (), (), options, cursor, goes_on)

    def cursor(self) -> Cursor:
        return {(0, resource): self.scanned for resource in self.queue.group_of}

    def _options(self, bounds: PreemptionBounds) -> tuple[FlavorOption, ...]:
        options = flavor_options(bounds.cache, self.queue, self.heads[self.at].demand) or ()
        return options if self.scanned == _FROM_START else tuple(o for o in options if o.position > self.scanned)

    def _find_stop(self, bounds: PreemptionBounds) -> int:
        for option in self._options(bounds):
            if not bounds.first_lacking(self.queue, option.requests):
                return _FROM_START if option.is_last else option.position
        return _FROM_START


class SkippedQueues:
    """The queues that are left out during one run of cycles. `known` keeps the refusals from run to run."""

    def __init__(self, bounds: PreemptionBounds, known: dict[str, Refusals]) -> None:
        self._bounds, self._known = bounds, known
        self.cycle = 0
        self.queues: dict[QueueNode, _Skipped] = {}
        self._coming_back: dict[QueueNode, _Skipped] = {}

    def refusals(self, queue: QueueNode) -> Refusals:
        found = self._known.get(queue.name)
        if found is None or found.queue is not queue:
            journal = self._bounds.cache.journal
            journal.put(self._known, queue.name, found := Refusals(queue, journal))
        found.check(self._bounds)
        return found

    def is_refused(self, queue: QueueNode, info: WorkloadInfo) -> bool:
        return self.refusals(queue).covers(self._bounds, info)

    def retry(self, queues: Iterable[QueueNode]) -> None:
        """Put the parked workloads back in their heaps, except in the queues that can be left out."""
        for queue in queues:
            if queue.state.pending.has_parked and not (_can_be_skipped(queue) and self._skip(queue, is_retried=True)):
                queue.state.pending.retry()

    def skip(self, queue: QueueNode, head: WorkloadInfo) -> bool:
        """Leave the queue out from this cycle on if its head is sure to be refused, and tell whether it is."""
        is_worth_it = len(queue.state.pending.heap) > 1 or fast_path.USE == "always"
        if not (is_worth_it and _can_be_skipped(queue) and self.refusals(queue).can_skip(self._bounds, head)):
            return False
        return self._skip(queue, is_retried=False)

    def bring_back_due(self) -> None:
        """Bring back the queues whose head in this cycle may get quota or preempt."""
        for skipped in [each for each in self._coming_back.values() if not each.advance(self._bounds, self.cycle)]:
            self._bring_back(skipped)

    def jump(self) -> bool:
        """Move on to the cycle in which the first queue comes back. Return False if none will."""
        while self._coming_back and all(each.advance(self._bounds, self.cycle) for each in self._coming_back.values()):
            self.cycle += 1
        return bool(self._coming_back)

    @property
    def any_comes_back(self) -> bool:
        return bool(self._coming_back)

    def heads(self) -> list[RefusedHead]:
        """Return this cycle's heads. Call it in each cycle that may admit, before it does."""
        bounds, found = self._bounds, []
        for skipped in list(self.queues.values()):
            if skipped.advance(bounds, self.cycle):
                found.append(skipped.head(bounds))
            else:
                self._bring_back(skipped)
        return found

    def note_attempts(self, heads: list[RefusedHead]) -> None:
        """Take the end of a scan from a full attempt: after a preemptor, a head can lose the flavor that had quota."""
        for head in heads:
            if head.goes_on and head.assignment is not REFUSED and not head.assignment.cursor:
                self.queues[head.queue].stop = _FROM_START

    def bring_back_all(self) -> list[tuple[QueueNode, WorkloadInfo, Cursor]]:
        """Bring back every queue as it stands in this cycle, and return the heads that are in the middle of a scan."""
        scanning = []
        for skipped in list(self.queues.values()):
            if skipped.advance(self._bounds, self.cycle) and skipped.scanned != _FROM_START:
                scanning.append((skipped.queue, skipped.heads[skipped.at], skipped.cursor()))
            self._bring_back(skipped)
        return scanning

    def finish(self) -> None:
        """Park the heads of the queues that are still left out."""
        for skipped in list(self.queues.values()):
            skipped.at = len(skipped.heads)
            self._bring_back(skipped)

    def _skip(self, queue: QueueNode, *, is_retried: bool) -> bool:
        refusals = self.refusals(queue)
        heads, is_all = refusals.next_heads(self._bounds, after_retry=is_retried)
        if not heads:
            return False
        self.queues[queue] = skipped = _Skipped(refusals, heads, is_all, is_retried, self.cycle)
        if not is_all:
            self._coming_back[queue] = skipped
        return True

    def _bring_back(self, skipped: _Skipped) -> None:
        queue, cache = skipped.queue, self._bounds.cache
        pending, refused, by_shape = queue.state.pending, skipped.heads[: skipped.at], cache.rules.equivalence_hashing
        del self.queues[queue]
        self._coming_back.pop(queue, None)
        if queue.state.scanning:  # The count of cycles only tells how old a cursor is.
            cache.journal.set(queue.state, "cycle", queue.state.cycle + len(refused))
        if skipped.is_retried:
            if skipped.is_all and skipped.at >= len(skipped.heads) and pending.parks_only(len(refused), by_shape):
                return
            pending.retry()
        for info in refused:
            (pending.park_shape if by_shape else pending.park)(info)


def _can_be_skipped(queue: QueueNode) -> bool:
    return fast_path.USE != "never" and not (queue.strict or queue.inactive or queue.stops_to_preempt)
