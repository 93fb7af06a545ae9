"""Decides a cycle without trying the heads that are sure to be refused, where they affect no other head.

A refused head still reserves quota and nodes, but only against the entries after it.
"""

from __future__ import annotations

from collections.abc import Callable

from planner.admission.assignment import Assignment, Mode
from planner.admission.cycle import Decisions, decide, has_quota, reserves_when_blocked
from planner.admission.fast_path.screening import PreemptionBounds, domains_when_empty, flavor_options
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.ordering import CycleEntry, Rank, classic_rank
from planner.admission.queues import FlavorOption, QueueNode, Requests
from planner.admission.quota import QuotaNode, Usage
from planner.kube.workloads import Domain

REFUSED = Assignment(Mode.NO_FIT)
"""The assignment of a head that was not tried."""


class RefusedHead(CycleEntry):
    """A head that is sure to be refused. Its assignment is `REFUSED` until it is tried."""

    options: tuple[FlavorOption, ...] = ()
    """The flavors that it has left to try."""
    cursor: Cursor | None = None
    goes_on: bool = False
    """Its scan stops at a flavor with quota, so it is the head in the next cycle too."""


def decide_skipping(
    bounds: PreemptionBounds,
    entries: list[CycleEntry],
    untried: list[RefusedHead],
    nominate: Callable[[RefusedHead], None],
    is_refused: Callable[[QueueNode, WorkloadInfo], bool],
) -> tuple[Decisions, bool]:
    """Return the decisions, and whether some head might have been admitted or preempt.

    Only those of `untried` that can matter are nominated. None of them is listed in the decisions.
    """
    acting = [entry for entry in entries if entry.assignment.mode is Mode.FIT or entry.assignment.victims]
    blocked = [entry for entry in entries if entry.assignment.mode is not Mode.FIT and not entry.assignment.victims]
    # If its domains are taken, a blocked head is nominated again, and may then find victims or a smaller size.
    doubtful = [
        entry for entry in blocked if entry.assignment.topology and not _stays_blocked(bounds, entry, is_refused)
    ]
    hopeful = acting + [entry for entry in doubtful if entry.assignment.mode is Mode.PREEMPT and has_quota(entry)]
    if not hopeful:
        return Decisions(refused=blocked), False
    # Victims leave quota to the later heads of their tree, so these too may be nominated again.
    unsettled = {entry.queue.root for entry in doubtful}
    unsettled.update(entry.queue.root for entry in blocked if entry.assignment.cursor)
    unsettled.update(head.queue.root for head in untried if head.goes_on)
    is_simple = len(hopeful) == len(acting) and not any(
        e.assignment.victims and e.queue.root in unsettled for e in acting
    )
    if is_simple and (decisions := _decide_alone(bounds, acting, blocked, untried)):
        decisions.refused += blocked
        return decisions, True
    unsettled &= {entry.queue.root for entry in hopeful if bounds.may_evict(entry.queue, entry.info)}
    last = _last_rank(bounds, hopeful + [entry for entry in doubtful if entry.queue.root in unsettled])
    needed = [head for head in untried if head.queue.root in unsettled or _may_go_before(bounds, head, last)]
    for head in needed:
        if head.options:
            nominate(head)
    late = {e: None for e in blocked if last and e.queue.root not in unsettled and _rank(bounds, e) > last}
    decisions = decide(bounds.cache, [*(entry for entry in entries if entry not in late), *needed])
    decisions.refused = [*late, *(entry for entry in decisions.refused if not isinstance(entry, RefusedHead))]
    return decisions, True


def _stays_blocked(
    bounds: PreemptionBounds, entry: CycleEntry, is_refused: Callable[[QueueNode, WorkloadInfo], bool]
) -> bool:
    queue, info = entry.queue, entry.info
    is_simple = flavor_options(bounds.cache, queue, info.demand) is not None
    return is_simple and (not bounds.may_evict(queue, info) or is_refused(queue, info))


def _decide_alone(
    bounds: PreemptionBounds, acting: list[CycleEntry], blocked: list[CycleEntry], untried: list[RefusedHead]
) -> Decisions | None:
    """Decide on the acting heads as if there were no others. Return None if the others may change the decisions."""
    cache = bounds.cache
    if cache.rules.fair_strategies and len(acting) > 1:
        return None  # The other heads take part in ordering them.
    last = _last_rank(bounds, acting)
    reserved: dict[QuotaNode, Usage] = {entry.queue.root: {} for entry in acting}
    wanted: dict[str, set[Domain]] = {}
    for use in (use for entry in acting for use in entry.assignment.topology):
        wanted.setdefault(use.flavor, set()).update(use.counts)
    for entry in blocked:
        if entry.assignment.mode is Mode.PREEMPT and reserves_when_blocked(entry, cache.rules):
            if any(not wanted.get(use.flavor, set()).isdisjoint(use.counts) for use in entry.assignment.topology):
                return None
            _add_most_reserved(reserved, entry.queue, tuple(entry.assignment.usage.items()))
    for head in untried:
        if head.options and _may_go_before(bounds, head, last) and reserves_when_blocked(head, cache.rules):
            for flavor, _, _, requests in head.options:
                if flavor in wanted and not wanted[flavor].isdisjoint(domains_when_empty(cache, head.info, flavor)):
                    return None
                _add_most_reserved(reserved, head.queue, requests)
    if not all(_has_spare_quota(entry, acting, reserved[entry.queue.root]) for entry in acting):
        return None
    nominated = [entry.assignment for entry in acting]
    decisions = decide(cache, acting)
    if not decisions.skipped and all(entry.assignment is was for entry, was in zip(acting, nominated, strict=True)):
        return decisions
    # A second nomination would have seen all the reservations, and a loser may have tied with a refused head.
    for entry, assignment in zip(acting, nominated, strict=True):
        entry.assignment = assignment
    return None


def _add_most_reserved(reserved: dict[QuotaNode, Usage], queue: QueueNode, requests: Requests) -> None:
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


def _last_rank(bounds: PreemptionBounds, entries: list[CycleEntry]) -> Rank | None:
    """Return the rank of the last entry; None under fair sharing, where any head may go before it."""
    return None if bounds.cache.rules.fair_strategies else max(_rank(bounds, entry) for entry in entries)


def _rank(bounds: PreemptionBounds, entry: CycleEntry) -> Rank:
    return classic_rank(entry.assignment.borrow_height, entry, bounds.cache.rules)


def _may_go_before(bounds: PreemptionBounds, head: RefusedHead, last: Rank | None) -> bool:
    if last is None:
        return True
    return bool(head.options) and classic_rank(_least_height(bounds, head), head, bounds.cache.rules) <= last


def _least_height(bounds: PreemptionBounds, head: RefusedHead) -> int:
    """Return 1 if the head borrows in each of its flavors, else 0."""
    queue = head.queue
    for option in head.options:
        for pair, amount in option.requests:
            if queue.borrows(pair, amount):
                break
        else:
            return 0
    return int(queue.parent is not None and head.info.priority <= bounds.own_bound(queue))
