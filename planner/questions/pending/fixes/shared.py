"""Fixes that are computed for many workloads of one queue together, and confirmed for all of them by one trial."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil, fsum, inf, log
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.admission.queues import QueueNode
from planner.capacity.room import Room
from planner.questions.pending.causes import QUOTA_CAUSES, Diagnosis
from planner.questions.pending.fixes import nodes, quota
from planner.questions.pending.fixes.propose import by_flavor, follow_up
from planner.questions.pending.fixes.remedy import Remedy, Stage, merged
from planner.questions.pending.fixes.search import Fix, Search, edit_work
from planner.snapshot.causes import Blocker

_MOST_TRIALS = 6
"""For one set of workloads."""
_MOST_AMOUNTS = 100
"""The amounts of quota that are considered for one line."""
_ADMISSION_WORK = 45
"""About what one admission adds to the work of a trial."""

Best = dict[WorkloadInfo, Fix]
"""The mildest fix so far of each workload."""


@dataclass
class _Attempt:
    waiting: Sequence[WorkloadInfo]
    """Those that it is made for, in the order of their queue."""
    admitting: Container[WorkloadInfo] | None = None
    """Those that then take quota too, if not all that are ahead in line."""
    remedies: list[Remedy] = field(default_factory=list)
    trials: int = 0


class _Amount(NamedTuple):
    """The least quota that admits one workload of a line, and everyone who gets in with it."""

    resource: str
    more: int
    admitting: list[WorkloadInfo]
    work: int
    """An estimate for one trial of it."""

    def savings(self, best: Best) -> dict[WorkloadInfo, float]:
        """Return, for each workload whose fix has more of this quota, the logarithm of how many times more."""
        amounts = {
            info: sum(remedy.amount for remedy in best[info].remedies if remedy.resource == self.resource)
            for info in self.admitting
            if info in best and not best[info].smallest
        }
        return {info: log(amount / self.more) for info, amount in amounts.items() if amount > self.more}

    def cost(self, best: Best) -> int:
        """Estimate what it takes to confirm. New nodes take about three trials, each twice as long."""
        fix = best.get(self.admitting[-1])
        return self.work * (6 if fix and fix.adds_nodes else 1)


def line_of(diagnosis: Diagnosis, info: WorkloadInfo) -> tuple[str, frozenset[str]]:
    """Return a key that is equal for workloads which wait in one ClusterQueue for the same resources."""
    resources = frozenset(name for pod_set in info.demand.pod_sets for name in pod_set.charge)
    return diagnosis.world.kueue.cluster_queue_of(info), resources


def cover(search: Search, waiting: Sequence[WorkloadInfo], best: Best, limit: int) -> None:
    """Give those without a fix one for their whole line, the most promising lines first, until work reaches `limit`."""
    attempts = [_Attempt(line) for line in _lines(search.diagnosis, (info for info in waiting if info not in best))]
    turns = [(-_promise(search.diagnosis, attempt), at) for at, attempt in enumerate(attempts)]
    heapq.heapify(turns)
    pending = (info for info in search.world.kueue.workloads.values() if info.holding is None)
    pods, added = sum(quota.request_of(info, "pods") for info in pending), dict[str, int]()
    while turns and search.work < limit:
        attempt = attempts[at := heapq.heappop(turns)[1]]
        attempt.waiting = [info for info in attempt.waiting if info not in best]
        if not attempt.waiting:
            continue
        attempt.remedies = attempt.remedies or _remedies(search.diagnosis, attempt)
        if [remedy.kind for remedy in attempt.remedies] == ["add_nodes"]:
            # All lines share new nodes, so as many as were tried for any line are too few for those that still wait.
            (remedy,), like = attempt.remedies, attempt.remedies[0].say(1)
            added[like] = max(remedy.amount, min(2 * added.get(like, 0), pods))
            attempt.remedies = [remedy.sized(added[like])]
        if _try(search, attempt, waiting, best):
            heapq.heappush(turns, (-_promise(search.diagnosis, attempt), at))


def shrink(search: Search, waiting: Sequence[WorkloadInfo], best: Best, limit: int) -> None:
    """Try the least quota that each workload needs, the most worthwhile first, until work reaches `limit`."""
    if search.work >= limit:
        return
    amounts = [amount for line in _lines(search.diagnosis, waiting) for amount in _amounts(search.diagnosis, line)]
    turns = [(-inf, at) for at in range(len(amounts))]
    while turns and search.work < limit:
        expected, at = heapq.heappop(turns)
        savings = amounts[at].savings(best)
        if (saved := fsum(savings.values()) / amounts[at].cost(best)) and saved < -expected:
            heapq.heappush(turns, (-saved, at))
        elif saved:
            attempt = _Attempt(list(savings), set(amounts[at].admitting))
            # A second trial mostly adds nodes, which is no gain for a workload whose fix needs none.
            while _try(search, attempt, waiting, best) and any(best[info].adds_nodes for info in attempt.waiting):
                pass


def _lines(diagnosis: Diagnosis, waiting: Iterable[WorkloadInfo]) -> Iterable[list[WorkloadInfo]]:
    lines: dict[object, list[WorkloadInfo]] = {}
    for info in sorted(waiting, key=ranked):
        lines.setdefault(line_of(diagnosis, info), []).append(info)
    return lines.values()


def _promise(diagnosis: Diagnosis, attempt: _Attempt) -> float:
    """Estimate how many fixes a trial brings. Other queues compete for new nodes, so those take several trials."""
    lacks_nodes = diagnosis.verdicts.refusal(attempt.waiting[0]).blockers[0].cause == "topology"
    return len(attempt.waiting) / (_MOST_TRIALS if lacks_nodes else 1)


def _amounts(diagnosis: Diagnosis, line: Sequence[WorkloadInfo]) -> Iterator[_Amount]:
    """Yield what the workloads of a line need of its scarcest quota, given that those ahead of them get it first."""
    queue, short = diagnosis.queue_of(line[0]), shortages(diagnosis, line[0], QUOTA_CAUSES)
    if queue is None or not short:
        return
    flavor, ahead = by_flavor(diagnosis, line[0], short, ())[0][0], _up_to(diagnosis, queue, line[-1])
    requests = {
        pair: [quota.request_of(info, pair[1]) for info in ahead] for pair in sorted(queue.nominal) if pair[0] == flavor
    }
    pair = min(requests, key=lambda pair: queue.available(pair) / total if (total := sum(requests[pair])) else inf)
    asked, chosen = requests[pair], set(line[:: ceil(len(line) / _MOST_AMOUNTS)])
    for last in (at for at, info in enumerate(ahead) if info in chosen):
        admitted = [*(range(last) if queue.strict else quota.admitted_first(asked[:last], asked[last])), last]
        if (more := sum(asked[at] for at in admitted) - queue.available(pair)) > 0:
            work = edit_work(diagnosis.world, queue) + _ADMISSION_WORK * len(admitted)
            yield _Amount(pair[1], more, [ahead[at] for at in admitted], work)


def shortages(diagnosis: Diagnosis, info: WorkloadInfo, causes: Container[str]) -> list[Blocker]:
    """Return the pending workload's blockers that have one of these causes."""
    return [blocker for blocker in diagnosis.verdicts.refusal(info).blockers if blocker.cause in causes]


def _up_to(diagnosis: Diagnosis, queue: QueueNode, last: WorkloadInfo) -> list[WorkloadInfo]:
    """Return the workload's line from the front to itself, without those whose pods would fit no nodes."""
    line, rank = line_of(diagnosis, last), ranked(last)
    ahead = (info for info in queue.state.pending if ranked(info) <= rank and line_of(diagnosis, info) == line)
    return sorted((info for info in ahead if not diagnosis.hopeless(info)), key=ranked)


def _try(search: Search, attempt: _Attempt, everyone: Sequence[WorkloadInfo], best: Best) -> bool:
    """Run the attempt's next trial and note who ran in `best`. Return whether another trial is worth making."""
    remedies = attempt.remedies or _remedies(search.diagnosis, attempt)
    if not remedies:
        return False
    attempt.trials, attempt.remedies = attempt.trials + 1, remedies
    # A change to one queue is no advice for the workloads of another, even if they happen to start.
    for_one_queue = any(remedy.stage in (Stage.QUEUES, Stage.QUOTA) for remedy in remedies)
    queue_of, more = search.world.kueue.cluster_queue_of, []
    queue = queue_of(attempt.waiting[0])
    candidates = [info for info in everyone if not for_one_queue or queue_of(info) == queue]
    with search.trial(remedies) as tried:
        if tried is None:
            return False
        fixes = search.confirmed_for(candidates, remedies, *tried)
        attempt.waiting = [info for info in attempt.waiting if info not in fixes]
        if attempt.waiting and attempt.trials < _MOST_TRIALS:
            more = _remedies(Diagnosis(search.world, search.diagnosis.rooms.residents), attempt)
    undone = search.world.journal.undone
    for info, unchecked in fixes.items():
        fix = search.with_blocked(unchecked)
        if info not in best or (not best[info].smallest and _size(fix) < _size(best[info])):
            best[info] = fix
    search.work += search.world.journal.undone - undone
    # Workloads of other queues may be taking what is added, so later trials add more than is missing.
    attempt.remedies = _simplified(merged(remedies, more, boost=2 ** max(attempt.trials - 2, 0)))
    return bool(more)


def _size(fix: Fix) -> tuple[tuple[object, ...], list[int]]:
    """Return a key that orders fixes by rank, and those that add as many nodes by their quota."""
    return fix.rank, [remedy.amount for remedy in fix.remedies]


def _simplified(remedies: Sequence[Remedy]) -> list[Remedy]:
    """Return the remedies with nominal quota in place of a higher borrowingLimit, where they raise both."""
    raised = {remedy.subject for remedy in remedies if remedy.kind == "raise_quota"}
    both = [remedy for remedy in remedies if remedy.kind == "borrowing_limit" and remedy.subject in raised]
    others = [remedy for remedy in remedies if remedy not in both]
    return merged(others, (replace(remedy, kind="raise_quota") for remedy in both))


def _remedies(diagnosis: Diagnosis, attempt: _Attempt) -> list[Remedy]:
    """Return what the attempt's workloads, and those that get in before them, lack in the world of `diagnosis`."""
    workloads, so_far = diagnosis.world.kueue.workloads, attempt.remedies
    waiting = [info for info in attempt.waiting if workloads.get(info.key) is info]
    rooms = [diagnosis.rooms.on(info) for info in waiting if info.admitted]
    more_quota: list[Remedy] = []
    if pending := [info for info in waiting if info.holding is None]:
        first, queue = pending[0], diagnosis.queue_of(pending[0])
        short = shortages(diagnosis, first, (*QUOTA_CAUSES, "topology"))
        if queue and shortages(diagnosis, first, ["reserved_by_head"]) and (room := diagnosis.rooms.on(first)):
            # Blocked heads of other queues go before a workload that borrows, and after one that does not.
            ahead = _ahead(diagnosis, attempt, queue, pending[-1])
            return [one for name in room.flavors for one in quota.for_all(queue, name, ahead, borrowing=False)]
        if queue is None or not short:
            others, name = follow_up(diagnosis, first, so_far), queue.name if queue else ""
            return others if all(_suits_line(remedy, name) for remedy in others) else []
        flavor = by_flavor(diagnosis, first, short, [remedy.flavor for remedy in so_far])[0][0]
        ahead = _ahead(diagnosis, attempt, queue, pending[-1])
        more_quota = quota.for_all(queue, flavor, ahead)
        # Quota is tried without hardware first, as the nodes may have room for many.
        if so_far or not more_quota or short[0].cause == "topology":
            needed = [room for workload in ahead if (room := diagnosis.rooms.on(workload, flavor))]
            rooms += needed if not more_quota or any(room.fitting_now < room.wanted for room in needed) else ()
    return [*more_quota, *_nodes_for([room for room in rooms if room and not room.hopeless], so_far)]


def _ahead(diagnosis: Diagnosis, attempt: _Attempt, queue: QueueNode, last: WorkloadInfo) -> list[WorkloadInfo]:
    """Return the workloads that still need quota if `last` is to get it, itself included."""
    admitting = attempt.admitting
    return [info for info in _up_to(diagnosis, queue, last) if admitting is None or info in admitting]


def _suits_line(remedy: Remedy, cluster_queue: str) -> bool:
    """Return whether the remedy is neither for one job alone, nor quota for the head of another queue."""
    return remedy.subject[0] == cluster_queue if remedy.stage is Stage.QUOTA else remedy.stage < Stage.WORKLOAD


def _nodes_for(rooms: Sequence[Room], so_far: Sequence[Remedy]) -> list[Remedy]:
    """Return remedies that add the nodes that these rooms' pods would fill, in the domain the largest gang needs."""
    if not rooms:
        return []
    filled = sum(Fraction(room.wanted, max(int(room.capacity[room.selected].max(initial=0)), 1)) for room in rooms)
    largest = max(rooms, key=lambda room: (bool(room.level), room.wanted))
    added = [remedy for remedy in so_far if remedy.kind == "add_nodes"] or list(nodes.add_nodes(largest))
    return [remedy.sized(ceil(filled)) for remedy in added]
