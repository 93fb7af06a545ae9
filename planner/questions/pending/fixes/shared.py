"""Fixes that are computed for many workloads of one queue together, and confirmed for all of them by one trial."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.capacity.room import Room
from planner.questions.pending.causes import QUOTA_CAUSES, Diagnosis
from planner.questions.pending.fixes import nodes, quota
from planner.questions.pending.fixes.propose import by_flavor, follow_up
from planner.questions.pending.fixes.remedy import Remedy, Stage, merged
from planner.questions.pending.fixes.search import Fix, Search

_MOST_TRIALS = 6
"""For one set of workloads."""
_SHORTER = 4
"""A line is tried again with its first quarter, which needs less."""
_FRONTS_WORK = 40_000


@dataclass
class _Attempt:
    waiting: Sequence[WorkloadInfo]
    """In the order of their queue."""
    remedies: list[Remedy] = field(default_factory=list)
    trials: int = 0


def line_of(diagnosis: Diagnosis, info: WorkloadInfo) -> tuple[str, frozenset[str]]:
    """Return a key that is equal for workloads which wait in one ClusterQueue for the same resources."""
    resources = frozenset(name for pod_set in info.demand.pod_sets for name in pod_set.charge)
    return diagnosis.world.kueue.cluster_queue_of(info), resources


def shared_fixes(search: Search, waiting: Sequence[WorkloadInfo], work: int) -> dict[WorkloadInfo, Fix]:
    """Return the mildest shared fix under which each workload ran, as far as `work` goes.

    Whole lines come first, the most promising before the others. Work that is left goes to the fronts of the lines,
    for smaller fixes.
    """
    lines: dict[object, list[WorkloadInfo]] = {}
    for info in sorted(waiting, key=ranked):
        lines.setdefault(line_of(search.diagnosis, info), []).append(info)
    found: dict[WorkloadInfo, Fix] = {}
    limit = search.work + work
    attempts = [_Attempt(line) for line in lines.values()]
    turns = [(-_promise(search.diagnosis, attempt), at) for at, attempt in enumerate(attempts)]
    heapq.heapify(turns)
    while turns and search.work < limit:
        attempt = attempts[at := heapq.heappop(turns)[1]]
        attempt.waiting = [info for info in attempt.waiting if info not in found]
        if attempt.waiting and _try(search, attempt, waiting, found):
            heapq.heappush(turns, (-_promise(search.diagnosis, attempt), at))
    limit = min(limit, search.work + _FRONTS_WORK)
    for front in sorted((front for line in lines.values() for front in _fronts(line)), key=len):
        if search.work < limit:
            _try(search, _Attempt(front, trials=_MOST_TRIALS - 1), waiting, found)
    return found


def _promise(diagnosis: Diagnosis, attempt: _Attempt) -> float:
    """Estimate how many fixes a trial brings. Other queues compete for new nodes, so those take several trials."""
    lacks_nodes = diagnosis.verdicts.refusal(attempt.waiting[0]).blockers[0].cause == "topology"
    return len(attempt.waiting) / (_MOST_TRIALS if lacks_nodes else 1)


def _fronts(line: Sequence[WorkloadInfo]) -> Iterator[Sequence[WorkloadInfo]]:
    while len(line) > 1:
        yield (line := line[: ceil(len(line) / _SHORTER)])


def _try(search: Search, attempt: _Attempt, everyone: Sequence[WorkloadInfo], found: dict[WorkloadInfo, Fix]) -> bool:
    """Run the attempt's next trial and note who ran in `found`. Return whether another trial is worth making."""
    remedies = attempt.remedies or _remedies(search.diagnosis, attempt.waiting, ())
    if not remedies:
        return False
    attempt.trials += 1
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
            more = _remedies(Diagnosis(search.world, search.diagnosis.rooms.residents), attempt.waiting, remedies)
    undone = search.world.journal.undone
    for info, unchecked in fixes.items():
        fix = search.with_blocked(unchecked)
        if info not in found or fix.rank < found[info].rank:
            found[info] = fix
    search.work += search.world.journal.undone - undone
    # Workloads of other queues may be taking what is added, so later trials add more than is missing.
    attempt.remedies = merged(remedies, more, boost=2 ** max(attempt.trials - 2, 0))
    return bool(more)


def _remedies(diagnosis: Diagnosis, waiting: Sequence[WorkloadInfo], so_far: Sequence[Remedy]) -> list[Remedy]:
    """Return what these workloads, and those ahead of them in line, lack in the world of `diagnosis`."""
    waiting = [info for info in waiting if diagnosis.world.kueue.workloads.get(info.key) is info]
    rooms = [diagnosis.rooms.on(info) for info in waiting if info.admitted]
    more_quota: list[Remedy] = []
    if pending := [info for info in waiting if info.holding is None]:
        first, queue = pending[0], diagnosis.queue_of(pending[0])
        short = [
            blocker
            for blocker in diagnosis.verdicts.refusal(first).blockers
            if blocker.cause in (*QUOTA_CAUSES, "topology")
        ]
        if queue is None or not short:
            others, name = follow_up(diagnosis, first, so_far), queue.name if queue else ""
            return others if all(_suits_line(remedy, name) for remedy in others) else []
        flavor = by_flavor(diagnosis, first, short, [remedy.flavor for remedy in so_far])[0][0]
        line, last = line_of(diagnosis, first), ranked(pending[-1])
        ahead = [
            workload
            for workload in queue.state.pending
            if ranked(workload) <= last and line_of(diagnosis, workload) == line
        ]
        ahead = sorted((workload for workload in ahead if not diagnosis.hopeless(workload)), key=ranked)
        more_quota = quota.for_all(queue, flavor, ahead)
        # Quota is tried without hardware first, as the nodes may have room for many.
        if so_far or not more_quota or short[0].cause == "topology":
            needed = [room for workload in ahead if (room := diagnosis.rooms.on(workload, flavor))]
            rooms += needed if not more_quota or any(room.fitting_now < room.wanted for room in needed) else ()
    return [*more_quota, *_nodes_for([room for room in rooms if room and not room.hopeless], so_far)]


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
