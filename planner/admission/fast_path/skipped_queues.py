"""Leaves a queue out of the cycles for as long as its heads are sure to be refused.

Its waiting list is brought up to date when it comes back. Until then only the number of the cycle is followed, because
a refused head still reserves quota and nodes against the heads of other queues.
"""

from __future__ import annotations

from collections.abc import Iterable

from planner.admission import fast_path
from planner.admission.fast_path.preemption_bounds import PreemptionBounds
from planner.admission.fast_path.refusals import Refusals
from planner.admission.fast_path.screening import flavor_options
from planner.admission.fast_path.skipped_heads import UNTRIED, RefusedHead
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.queues import FlavorOption, QueueNode

_FROM_START = -1
"""The position after which a new scan of the flavors begins."""


class _Progress:
    """How far a queue that is left out would have got through its refused heads."""

    __slots__ = ("at", "cycle", "heads", "is_all", "is_retried", "may_stop", "queue", "scanned", "stop")

    def __init__(self, refusals: Refusals, heads: list[WorkloadInfo], is_all: bool, is_retried: bool, cycle: int):
        self.queue, self.heads, self.is_all, self.is_retried = refusals.queue, heads, is_all, is_retried
        """`is_all`: no other head follows `heads`. `is_retried`: its parked workloads are yet to be put in the heap."""
        self.may_stop = bool(refusals.without_domains)
        """A scan stops at a flavor that has quota but no topology domains, and goes on in the next cycle."""
        self.cycle, self.at, self.scanned = cycle, 0, _FROM_START
        """In that cycle, `heads[at]` is the head, and has tried the flavors up to the position `scanned`."""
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
        return RefusedHead(self.heads[self.at], self.queue, UNTRIED, options=options, cursor=cursor, goes_on=goes_on)

    def cursor(self) -> Cursor:
        return {(0, resource): self.scanned for resource in self.queue.group_of}

    def _options(self, bounds: PreemptionBounds) -> tuple[FlavorOption, ...]:
        options = flavor_options(bounds.cache, self.queue, self.heads[self.at].demand) or ()
        if self.scanned == _FROM_START:
            return options
        return tuple([option for option in options if option.position > self.scanned])

    def _find_stop(self, bounds: PreemptionBounds) -> int:
        for option in self._options(bounds):
            if not bounds.first_lacking(self.queue, option.requests):
                return _FROM_START if option.is_last else option.position
        return _FROM_START


class SkippedQueues:
    """The queues that are left out during one run of cycles. `known` keeps the refusals from run to run."""

    def __init__(self, bounds: PreemptionBounds, known: dict[str, Refusals]) -> None:
        self._bounds, self._known = bounds, known
        self._cycle = 0
        self._unchanged: dict[QueueNode, list[WorkloadInfo]] = {}
        """The heads of the retried queues that refuse one in each cycle, and so end as they are."""
        self._followed: dict[QueueNode, _Progress] = {}
        """All the others."""
        self._coming_back: dict[QueueNode, _Progress] = {}
        """Those of them whose refused heads are followed by one that may get quota or preempt."""
        self._idle: set[object] = set()
        """The heads of the other queues, in each cycle since the last in which anything could happen."""
        self._previous: tuple[object, ...] = ()
        """Those heads in the cycle before this one."""
        self.is_paused = False
        """Set while `skip` may leave out no queue."""

    def __bool__(self) -> bool:
        return bool(self._unchanged or self._followed)

    def __contains__(self, queue: object) -> bool:
        return queue in self._followed or queue in self._unchanged

    def refusals(self, queue: QueueNode) -> Refusals:
        """Return the queue's refusals, without those that no longer hold."""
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
        bounds, rules = self._bounds, self._bounds.cache.rules
        for queue in queues:
            pending = queue.state.pending
            if not pending.has_parked:
                continue
            refusals = self.refusals(queue) if _can_be_skipped(queue) else None
            heads, is_all = refusals.next_heads(bounds, after_retry=True) if refusals else ([], False)
            if not (refusals and heads):
                pending.retry()
            elif (
                is_all
                and not (refusals.without_domains or queue.state.scanning or rules.block_admission)
                and pending.parks_only(len(heads), rules.equivalence_hashing)
            ):
                self._unchanged[queue] = heads
            else:
                self._follow(_Progress(refusals, heads, is_all, True, self._cycle))

    def skip(self, queue: QueueNode, head: WorkloadInfo) -> bool:
        """Leave the queue out from this cycle on if its head is sure to be refused, and tell whether it is."""
        is_worth_it = len(queue.state.pending.heap) > 1 or fast_path.USE == "always"
        if self.is_paused or not (is_worth_it and _can_be_skipped(queue)):
            return False
        refusals = self.refusals(queue)
        if refusals.can_skip(self._bounds, head):
            heads, is_all = refusals.next_heads(self._bounds, after_retry=False)
            if heads:
                self._follow(_Progress(refusals, heads, is_all, False, self._cycle))
        return queue in self._followed

    def bring_back_due(self) -> None:
        """Bring back the queues whose head in this cycle may get quota or preempt."""
        for progress in [each for each in self._coming_back.values() if not each.advance(self._bounds, self._cycle)]:
            self._bring_back(progress)

    def bring_back_all(self) -> list[tuple[QueueNode, WorkloadInfo, Cursor]]:
        """Bring back every queue as it stands in this cycle, and return the heads that are in the middle of a scan."""
        assert not self._unchanged
        scanning = []
        for progress in list(self._followed.values()):
            if progress.advance(self._bounds, self._cycle) and progress.scanned != _FROM_START:
                scanning.append((progress.queue, progress.heads[progress.at], progress.cursor()))
            self._bring_back(progress)
        return scanning

    def jump(self, others: tuple[object, ...]) -> bool:
        """Pass over the cycles in which nothing can happen, and tell whether this is one.

        `others` stands for the heads of the other queues. If they are the same as in an earlier cycle that refused
        them all, cycles repeat until a queue comes back.
        """
        if others and others not in self._idle:
            return False
        if not self._coming_back:
            for progress in list(self._followed.values()):
                progress.at = len(progress.heads)
                self._bring_back(progress)
            self._unchanged.clear()
            return True
        if others and others != self._previous:
            return False  # A head goes round its flavors, and the cycle decides in which of them it reserves nodes.
        while all(each.advance(self._bounds, self._cycle) for each in self._coming_back.values()):
            self._cycle += 1
        return True

    def with_heads(self) -> list[QueueNode]:
        """Return the queues that have a head in this cycle. Call it before the cycle admits anything."""
        for progress in [each for each in self._followed.values() if not each.advance(self._bounds, self._cycle)]:
            self._bring_back(progress)
        return [*self._followed, *(queue for queue, heads in self._unchanged.items() if len(heads) > self._cycle)]

    def heads(self) -> list[RefusedHead]:
        """Return the heads of those queues."""
        bounds, cycle = self._bounds, self._cycle
        found = [progress.head(bounds) for progress in self._followed.values()]
        for queue, heads in self._unchanged.items():
            if len(heads) > cycle:
                options = flavor_options(bounds.cache, queue, heads[cycle].demand) or ()
                found.append(RefusedHead(heads[cycle], queue, UNTRIED, options=options))
        return found

    def note_attempt(self, head: RefusedHead) -> None:
        """Take the end of a scan from a full attempt: after a preemptor, a head can lose the flavor that had quota."""
        if head.goes_on and not head.assignment.cursor:
            self._followed[head.queue].stop = _FROM_START

    def end_cycle(self, others: tuple[object, ...], *, was_idle: bool) -> None:
        """Move on to the next cycle. With `was_idle`, no head of this one could get quota or preempt."""
        self._cycle, self._previous = self._cycle + 1, others
        if was_idle:
            self._idle.add(others)
        else:
            self._idle.clear()

    def _follow(self, progress: _Progress) -> None:
        self._followed[progress.queue] = progress
        if not progress.is_all:
            self._coming_back[progress.queue] = progress

    def _bring_back(self, progress: _Progress) -> None:
        """Leave the queue's waiting list as the cycles that it was left out of would have."""
        queue, cache = progress.queue, self._bounds.cache
        pending, refused, by_shape = queue.state.pending, progress.heads[: progress.at], cache.rules.equivalence_hashing
        del self._followed[queue]
        self._coming_back.pop(queue, None)
        if queue.state.scanning:  # The count of cycles only tells how old a cursor is.
            cache.journal.set(queue.state, "cycle", queue.state.cycle + len(refused))
        if progress.is_retried:
            if progress.is_all and progress.at >= len(progress.heads) and pending.parks_only(len(refused), by_shape):
                return
            pending.retry()
        for info in refused:
            (pending.park_shape if by_shape else pending.park)(info)


def _can_be_skipped(queue: QueueNode) -> bool:
    """Tell whether the queue parks its refused heads, after a number of cycles that is known without trying them."""
    return fast_path.USE != "never" and not (queue.strict or queue.inactive or queue.stops_to_preempt)
