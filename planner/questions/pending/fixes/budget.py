"""Sharing a fixed amount of search among the waiting workloads."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from planner.admission.pending import ranked
from planner.questions.pending.causes import EXTERNAL, NEVER, SOON, Diagnosis
from planner.questions.pending.fixes.remedy import Stage
from planner.questions.pending.fixes.search import Fix, Search
from planner.questions.pending.fixes.shared import line_of, shared_fixes
from planner.questions.pending.tables import Waiting
from planner.snapshot.collector import collector_paused

TOTAL_WORK = 400_000
"""In the engine's undoable changes: a few seconds."""
_LEAST_PER_ATTEMPT = TOTAL_WORK // 10
LONG_BACKLOG = 100
"""In rows. Beyond it most rows are out of the search's reach, so shared fixes come first and get most of the work."""
_SHARED_WORK, _MORE_PER_ROW, _MOST_SHARED_WORK = 30_000, 670, 1_800_000
"""For shared fixes: at least, for each row that needs one, and at most."""


class Found(NamedTuple):
    fixes: tuple[Fix, ...] = ()
    complete: bool = True
    """False if the work ran out before every remedy had been tried."""


def fixes_for_all(diagnosis: Diagnosis, waiting: Sequence[Waiting]) -> dict[str, Found]:
    """Return each workload's own fixes as far as the work goes, and a shared fix for those that it does not reach."""
    if len(waiting) > LONG_BACKLOG:
        shared = _shared(diagnosis, waiting)
        for_the_rest = TOTAL_WORK * (len(waiting) - len(shared)) // len(waiting)
        found = find_fixes(diagnosis, waiting, work=max(for_the_rest, TOTAL_WORK // 4), served=shared)
    else:
        found = find_fixes(diagnosis, waiting)
        shared = _shared(diagnosis, [workload for workload in waiting if found[workload.name] == Found(complete=False)])
    for name, fix in shared.items():
        own = found[name].fixes
        if not own or (not own[0].smallest and fix.rank < own[0].rank):
            found[name] = Found((fix,), complete=False)
    return found


def _shared(diagnosis: Diagnosis, waiting: Sequence[Waiting]) -> dict[str, Fix]:
    names = {
        workload.info: workload.name
        for workload in waiting
        if workload.info and workload.state == "pending" and workload.cause.outlook not in (SOON, EXTERNAL)
        if workload.cause.cause != "no_node_fits"
    }
    if not names:
        return {}
    with collector_paused():
        work = min(_SHARED_WORK + _MORE_PER_ROW * len(names), _MOST_SHARED_WORK)
        return {names[info]: fix for info, fix in shared_fixes(Search(diagnosis), list(names), work).items()}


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


def find_fixes(
    diagnosis: Diagnosis,
    waiting: Sequence[Waiting],
    *,
    thorough: bool = False,
    work: int | None = None,
    served: Collection[str] = (),
) -> dict[str, Found]:
    """Return each workload's fixes, as far as `work` goes.

    Everyone gets a first fix before anyone gets a second: those that can never run first, then each queue in turn.
    If some are already `served` by a shared fix, each queue is searched from its front, where fixes take least work,
    after those that hold quota, which get no shared fix.
    """
    work = work or TOTAL_WORK
    search = Search(diagnosis, None if thorough else attempt_work(work, len(waiting)))
    position = {workload.name: at for at, workload in enumerate(waiting)}
    ranks = {workload.name: ranked(workload.info)[:4] for workload in waiting if workload.info}
    turns, attempts = [], {}
    lines: dict[object, list[str]] = {}
    for waiter in waiting:
        if waiter.info is not None and waiter.cause.outlook not in (SOON, EXTERNAL):
            attempts[waiter.name] = search.attempts(waiter.info)
            if waiter.name not in served and (waiter.cause.outlook == NEVER or (served and waiter.info.holding)):
                turns.append((0, 0, position[waiter.name]))
            else:
                lines.setdefault(line_of(diagnosis, waiter.info), []).append(waiter.name)
    for line in lines.values():
        ordered = sorted(line, key=ranks.__getitem__) if served else _ends_first(line)
        turns += [(0, place, position[name]) for place, name in enumerate(ordered, 1)]
    heapq.heapify(turns)
    fixes: dict[str, dict[str, Fix]] = {workload.name: {} for workload in waiting}
    with collector_paused():
        while turns and (thorough or search.work < work):
            _, place, at = heapq.heappop(turns)
            name = waiting[at].name
            for fix in islice(attempts[name], 1):
                if fix is not None:
                    fixes[name].setdefault(fix.words, fix)
                heapq.heappush(turns, (len(fixes[name]), place, at))
    unfinished = {waiting[at].name for _, _, at in turns}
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
