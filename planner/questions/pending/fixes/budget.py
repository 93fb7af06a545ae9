"""Sharing a fixed amount of search among the waiting workloads."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.questions.pending.causes import EXTERNAL, NEVER, SOON, Diagnosis
from planner.questions.pending.fixes.remedy import COSTLY, Kind, Stage
from planner.questions.pending.fixes.search import Fix, Search
from planner.questions.pending.fixes.shared import cover, line_of, shrink
from planner.questions.pending.tables import Waiting
from planner.snapshot.collector import collector_paused

TOTAL_WORK = 400_000
"""In the engine's undoable changes: a few seconds."""
_LEAST_PER_ATTEMPT = TOTAL_WORK // 10
_SHARED_WORK, _MORE_PER_ROW, _MOST_SHARED_WORK = 30_000, 850, 2_200_000
"""For shared fixes: at least, for each row that needs one, and at most."""


class Found(NamedTuple):
    fixes: tuple[Fix, ...] = ()
    complete: bool = True
    """False if the work ran out before every remedy had been tried."""


def fixes_for_all(diagnosis: Diagnosis, waiting: Sequence[Waiting]) -> dict[str, Found]:
    """Return each workload's own fixes as far as the work goes, and computed ones for those that it does not reach."""
    found = find_fixes(diagnosis, waiting)
    rest = {
        row.info: row
        for row in waiting
        if row.info and not found[row.name].complete and not any(fix.smallest for fix in found[row.name].fixes)
    }
    if not rest:
        return found
    best = {info: fix for info, row in rest.items() for fix in found[row.name].fixes}
    work = min(_SHARED_WORK + _MORE_PER_ROW * (len(rest) - len(best)), _MOST_SHARED_WORK)
    sharing = [info for info, row in rest.items() if row.state == "pending" and row.cause.cause != "no_node_fits"]
    with collector_paused():
        search = Search(diagnosis, _LEAST_PER_ATTEMPT)
        # What only lacks room is mostly helped by a change to the job, which is quick to try and cannot be shared.
        crowded = [info for info, row in rest.items() if row.cause.cause == "topology" and info not in best]
        best |= _first_fixes(search, crowded, work // 4, (*COSTLY, "move_pods"))
        # A fix for every row matters more than smaller ones, so it may take longer.
        most = min(2 * work, _MOST_SHARED_WORK)
        cover(search, sharing, best, most)
        best |= _first_fixes(search, [info for info in rest if info not in best], (search.work + most) // 2)
        shrink(search, sharing, best, work)
    return found | {rest[info].name: Found((fix,), complete=False) for info, fix in best.items()}


def _first_fixes(
    search: Search, waiting: Sequence[WorkloadInfo], limit: int, without: Collection[Kind] = ()
) -> dict[WorkloadInfo, Fix]:
    """Return the first fix of each workload that has one, until the search's work reaches `limit`."""
    return {info: fix for info in waiting for fix in islice(search.fixes(info, limit, without), 1)}


def why_no_fix(group: Waiting, found: Found) -> str:
    """Return why the workloads have no fix, or "" if they have one."""
    if found.fixes:
        return ""
    if group.info is None:
        return "it has no Workload to try a change on"
    if group.cause.outlook == SOON:
        return "it needs none, as Kueue will try it without any change"
    if group.cause.outlook == EXTERNAL:
        return "another controller holds it, and no fix overrides one"
    if not found.complete:
        return "the search stopped before it confirmed one; ask about this workload by name"
    return "none of the changes that the search knows gets it both quota and nodes"


def attempt_work(work: int, rows: int) -> int:
    """Return how much of the work for so many rows one approach to one of them may take."""
    return max(_LEAST_PER_ATTEMPT, 4 * work // max(rows, 4))


def find_fixes(diagnosis: Diagnosis, waiting: Sequence[Waiting], *, thorough: bool = False) -> dict[str, Found]:
    """Return each workload's fixes, as far as the work goes.

    Everyone gets a first fix before anyone gets a second: those that can never run first, then each queue in turn.
    """
    search = Search(diagnosis, None if thorough else attempt_work(TOTAL_WORK, len(waiting)))
    turns, attempts = [], {}
    lines: dict[object, list[str]] = {}
    for waiter in waiting:
        if waiter.info is not None and waiter.cause.outlook not in (SOON, EXTERNAL):
            attempts[waiter.name] = search.attempts(waiter.info)
            if waiter.cause.outlook == NEVER:
                turns.append((0, 0, waiter.name))
            else:
                lines.setdefault(line_of(diagnosis, waiter.info), []).append(waiter.name)
    turns += [(0, place, name) for line in lines.values() for place, name in enumerate(_ends_first(line), 1)]
    heapq.heapify(turns)
    fixes: dict[str, dict[str, Fix]] = {workload.name: {} for workload in waiting}
    with collector_paused():
        while turns and (thorough or search.work < TOTAL_WORK):
            _, place, name = heapq.heappop(turns)
            for fix in islice(attempts[name], 1):
                if fix is not None:
                    fixes[name].setdefault(fix.words, fix)
                heapq.heappush(turns, (len(fixes[name]), place, name))
    unfinished = {name for _, _, name in turns}
    unfinished |= {workload.name for workload in waiting if workload.info and workload.info.key in search.given_up}
    lent = _lent(fixes, {workload.name for workload in waiting if workload.state == "pending"})
    fixes |= {name: {"": lent[name]} for name in unfinished if not fixes[name] and name in lent}
    return {
        name: Found(tuple(sorted(found.values(), key=lambda fix: fix.rank)), name not in unfinished)
        for name, found in fixes.items()
    }


def _ends_first(line: Sequence[str]) -> Iterator[str]:
    """Yield the last, the first, then ever finer halves: what admits one mostly admits all ahead of it too."""
    yield from dict.fromkeys((line[-1], line[0]))
    gaps = [(0, len(line) - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            yield line[middle]
            gaps += [(low, middle), (middle, high)]


def _lent(fixes: dict[str, dict[str, Fix]], pending: set[str]) -> dict[str, Fix]:
    """Return, by workload, the mildest fix of another that was seen to get it running too."""
    general = (
        (owner, fix)
        for owner, own in fixes.items()
        for fix in own.values()
        if owner in pending and all(remedy.stage < Stage.WORKLOAD for remedy in fix.remedies)
    )
    lent: dict[str, Fix] = {}
    for owner, fix in sorted(general, key=lambda pair: pair[1].rank):
        lent.update((name, fix.lent_to(name, owner)) for name in fix.also_runs if name not in lent)
    return lent
