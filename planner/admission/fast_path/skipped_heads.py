"""Decides a cycle without trying the heads that are sure to be refused, where they affect no other head.

A refused head still reserves quota and nodes, but only against the entries after it.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

from planner.admission.assignment import Assignment, Mode
from planner.admission.cycle import Decisions, decide, has_quota, reserves_when_blocked
from planner.admission.fast_path.preemption_bounds import PreemptionBounds
from planner.admission.fast_path.screening import domains_when_empty, flavor_options
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.ordering import CycleEntry, Rank, classic_rank
from planner.admission.queues import FlavorOption, QueueNode, Requests
from planner.admission.quota import QuotaNode, Usage
from planner.kube.workloads import Domain

UNTRIED = Assignment(Mode.NO_FIT)
"""The assignment of a head that was not tried."""


class RefusedHead(CycleEntry):
    """A head that is sure to be refused. Its assignment is `UNTRIED` until it is tried."""

    stays_blocked: bool = True
    options: tuple[FlavorOption, ...] = ()
    """The flavors that it has left to try."""
    cursor: Cursor | None = None
    goes_on: bool = False
    """Its scan stops at a flavor with quota, so it is the head in the next cycle too."""


class PartialCycle:
    """The nominated heads of a cycle, from which the refused heads were left out."""

    def __init__(
        self, bounds: PreemptionBounds, entries: list[CycleEntry], is_refused: Callable[[QueueNode, WorkloadInfo], bool]
    ) -> None:
        self._bounds, self._cache, self._entries = bounds, bounds.cache, entries
        self._acting: list[CycleEntry] = []
        """The heads that fit or have victims."""
        self._blocked: list[CycleEntry] = []
        """All the others."""
        self._doubtful: list[CycleEntry] = []
        """Blocked heads that may find victims or a smaller size if they are nominated again for lost domains."""
        for entry in entries:
            queue, info, assignment = entry.queue, entry.info, entry.assignment
            if assignment.mode is Mode.FIT or assignment.victims:
                self._acting.append(entry)
                continue
            self._blocked.append(entry)
            if assignment.topology:
                is_simple = flavor_options(self._cache, queue, info.demand) is not None
                entry.stays_blocked = is_simple and (not entry.may_evict or is_refused(queue, info))
                self._doubtful += [] if entry.stays_blocked else [entry]
        self.hopeful = self._acting + list(filter(has_quota, self._doubtful))
        """The heads that may be admitted or preempt."""
        self._late: set[CycleEntry] = set()
        """Blocked heads that come after every head whose result they could change."""

    def decide_without(self, refused: list[RefusedHead], *, with_ties: bool) -> Decisions | None:
        """Decide as if no head were blocked or refused. Return None if those heads may change the decisions."""
        acting = self._acting
        if len(self.hopeful) > len(acting) or (self._cache.rules.fair_strategies and len(acting) > 1):
            return None  # Under fair sharing the other heads take part in ordering them.
        if self._upset_by([entry for entry in acting if entry.assignment.victims], refused):
            return None
        if not self._is_out_of_reach(refused):
            return None
        nominated = [entry.assignment for entry in acting]
        decisions = decide(self._cache, acting)
        # A second nomination would have seen all the reservations, and a loser may have tied with a refused head.
        is_same = all(entry.assignment is was for entry, was in zip(acting, nominated, strict=True))
        if is_same and not any(with_ties or entry.assignment.victims for entry in decisions.skipped):
            decisions.refused += self._blocked
            return decisions
        for entry, assignment in zip(acting, nominated, strict=True):
            entry.assignment = assignment
        return None

    def needed_of(self, refused: list[RefusedHead]) -> list[RefusedHead]:
        """Return the refused heads that can affect a decision, or be affected by one."""
        bounds = self._bounds
        upset = self._upset_by([entry for entry in self.hopeful if entry.may_evict], refused)
        last = self._last_rank(self.hopeful + [entry for entry in self._doubtful if entry.queue.root in upset])
        self._late = {e for e in self._blocked if last and e.queue.root not in upset and self._rank(e) > last}
        return [head for head in refused if head.queue.root in upset or _may_go_before(bounds, head, last)]

    def decide_with(self, needed: list[RefusedHead]) -> Decisions:
        """Decide with the heads that `needed_of` gave, once nominated. They are not listed in the decisions."""
        decisions = decide(self._cache, [*(entry for entry in self._entries if entry not in self._late), *needed])
        decisions.refused = [entry for entry in decisions.refused if not isinstance(entry, RefusedHead)]
        decisions.refused += (entry for entry in self._blocked if entry in self._late)
        return decisions

    def _upset_by(self, preemptors: list[CycleEntry], refused: list[RefusedHead]) -> set[QuotaNode]:
        """Return the trees where the quota of victims can have a blocked head nominated again, with another result."""
        trees = {entry.queue.root for entry in preemptors}
        others = chain(
            self._doubtful,
            (entry for entry in self._blocked if entry.assignment.cursor),
            (head for head in refused if head.goes_on),
        )
        return trees and trees & {entry.queue.root for entry in others}

    def _is_out_of_reach(self, refused: list[RefusedHead]) -> bool:
        """Tell whether the acting heads keep their quota and domains, whatever the other heads reserve."""
        cache, last = self._cache, self._last_rank(self._acting)
        reserved: dict[QuotaNode, Usage] = {entry.queue.root: {} for entry in self._acting}
        wanted: dict[str, set[Domain]] = {}
        for use in (use for entry in self._acting for use in entry.assignment.topology):
            wanted.setdefault(use.flavor, set()).update(use.counts)
        for entry in self._blocked:
            if entry.assignment.mode is Mode.PREEMPT and reserves_when_blocked(entry, cache.rules):
                if any(not wanted.get(use.flavor, set()).isdisjoint(use.counts) for use in entry.assignment.topology):
                    return False
                _add_most_reserved(reserved, entry.queue, tuple(entry.assignment.usage.items()))
        for head in refused:
            if _may_go_before(self._bounds, head, last) and reserves_when_blocked(head, cache.rules):
                for flavor, _, _, requests in head.options:
                    if flavor in wanted and not wanted[flavor].isdisjoint(domains_when_empty(cache, head.info, flavor)):
                        return False
                    _add_most_reserved(reserved, head.queue, requests)
        return all(_has_spare_quota(entry, self._acting, reserved[entry.queue.root]) for entry in self._acting)

    def _last_rank(self, entries: list[CycleEntry]) -> Rank | None:
        """Return the rank of the last entry; None under fair sharing, where any head may go before it."""
        return None if self._cache.rules.fair_strategies else max(map(self._rank, entries))

    def _rank(self, entry: CycleEntry) -> Rank:
        return classic_rank(entry.assignment.borrow_height, entry, self._cache.rules)


def _add_most_reserved(reserved: dict[QuotaNode, Usage], queue: QueueNode, requests: Requests) -> None:
    """Add the most quota that a blocked head could reserve to its tree's total, if `reserved` has that tree."""
    if (total := reserved.get(queue.root)) is not None:
        for pair, amount in requests:
            if pair in queue.borrowing_limit:
                amount = max(min(amount, queue.own_room(pair)), 0)
            total[pair] = total.get(pair, 0) + amount


def _has_spare_quota(entry: CycleEntry, acting: list[CycleEntry], reserved: Usage) -> bool:
    """Tell whether the entry's cohort has room for it, whatever the other heads of the tree take."""
    queue = entry.queue
    for pair, amount in entry.assignment.usage.items():
        if amount and queue.parent is not None and reserved.get(pair):
            taken = sum(other.assignment.usage.get(pair, 0) for other in acting if other.queue.root is queue.root)
            if taken + reserved[pair] > queue.parent.available(pair) + queue.kept_and_free(pair):
                return False
    return True


def _may_go_before(bounds: PreemptionBounds, head: RefusedHead, last: Rank | None) -> bool:
    """Return False if the head is sure to reserve nothing before the entry of rank `last`."""
    if last is None:
        return True
    return bool(head.options) and classic_rank(_least_height(bounds, head), head, bounds.cache.rules) <= last


def _least_height(bounds: PreemptionBounds, head: RefusedHead) -> int:
    """Return 1 if the head borrows in each of its flavors, and has no victims in its own queue to end that; else 0."""
    queue = head.queue
    for option in head.options:
        for pair, amount in option.requests:
            if queue.borrows(pair, amount):
                break
        else:
            return 0
    return int(queue.parent is not None and head.info.priority <= bounds.own_bound(queue))
