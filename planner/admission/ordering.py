"""The order in which one cycle handles the heads of the queues."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from planner.admission.assignment import Assignment
from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.admission.quota import QuotaNode
from planner.admission.rules import Rules
from planner.admission.shares import share_of

Rank = tuple[Any, ...]


class CycleEntry(Struct, eq=False):
    info: WorkloadInfo
    queue: QueueNode
    assignment: Assignment
    may_evict: bool = True
    """False if the preemption policies are known to leave it no candidate."""
    stays_blocked: bool = False
    """A fast path has proven that it can neither get quota nor preempt."""
    rank: Rank = ()
    """Kueue's criteria. Between entries of equal rank it takes either; we take the smaller UID."""
    level_with: tuple[CycleEntry, ...] = ()
    """The entries that went first although they stood for cohorts of the same rank as its own."""


def in_order(entries: list[CycleEntry], rules: Rules) -> Iterator[CycleEntry]:
    """Yield the entries in Kueue's order. With fair sharing, each pick depends on what earlier entries took."""
    if len(entries) <= 1:
        yield from entries
    elif rules.fair_strategies:
        trees: dict[QuotaNode, list[CycleEntry]] = {}
        for entry in sorted(entries, key=lambda entry: (*_seniority(entry, rules), entry.info.uid)):
            trees.setdefault(entry.queue.root, []).append(entry)
        for root, members in trees.items():
            yield from _tournament(root, members, rules)
    else:
        for entry in entries:
            entry.rank = classic_rank(entry.assignment.borrow_height, entry, rules)
        yield from sorted(entries, key=lambda entry: (entry.rank, entry.info.uid))


def goes_first(entry: CycleEntry, rules: Rules) -> bool:
    """Tell whether PrioritizePreemptorWorkloads puts the entry before the others."""
    return rules.preemptors_first and entry.queue.state.pending.preemptor is entry.info


def classic_rank(borrow_height: int, entry: CycleEntry, rules: Rules) -> Rank:
    return (not goes_first(entry, rules), borrow_height, *_seniority(entry, rules))


def _seniority(entry: CycleEntry, rules: Rules) -> Rank:
    return (-entry.info.priority if rules.priority_sorting else 0, entry.info.queue_time)


def _fair_rank(entry: CycleEntry, node: QuotaNode, rules: Rules) -> Rank:
    """Return the entry's rank when it competes on behalf of `node`, with its own usage added."""
    usage = entry.assignment.usage
    entry.queue.add(usage)
    borrows = rules.prefer_non_borrowing and any(amount > 0 and node.borrows(pair) for pair, amount in usage.items())
    share = share_of(node)
    entry.queue.add(usage, -1)
    return (not goes_first(entry, rules), borrows, share, *_seniority(entry, rules))


def _tournament(root: QuotaNode, entries: list[CycleEntry], rules: Rules) -> Iterator[CycleEntry]:
    if root.is_queue:
        yield from entries
        return
    # A queue's own share does not depend on the other entries, so the queues of each cohort are ranked once.
    lines: dict[QuotaNode | None, list[CycleEntry]] = {}
    for entry in entries:
        entry.rank = _fair_rank(entry, entry.queue, rules)
    for entry in sorted(entries, key=lambda entry: (entry.rank, entry.info.uid), reverse=True):
        lines.setdefault(entry.queue.parent, []).append(entry)
    subcohorts = {
        cohort: [child for child in cohort.children if not child.is_queue]
        for cohort in root.walk()
        if not cohort.is_queue
    }

    def winner(cohort: QuotaNode) -> CycleEntry | None:
        contenders = [(_fair_rank(best, child, rules), best) for child in subcohorts[cohort] if (best := winner(child))]
        if line := lines.get(cohort):
            contenders.append((line[-1].rank, line[-1]))
        if not contenders:
            return None
        best_rank, first = min(contenders, key=lambda contender: (contender[0], contender[1].info.uid))
        for rank, other in contenders:
            if other is not first and rank == best_rank and first not in other.level_with:
                other.level_with += (first,)
        return first

    while chosen := winner(root):
        lines[chosen.queue.parent].pop()
        yield chosen
