"""Sharing a fixed amount of search among the waiting workloads."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from planner.analysis.pending import Waiting
from planner.analysis.pending_causes import EXTERNAL, NEVER, SOON, Diagnosis
from planner.planning.fixes.search import Fix, Search
from planner.snapshot.collector import collector_paused

TOTAL_WORK = 400_000
"""In the engine's undoable changes: a few seconds."""
PATIENCE = TOTAL_WORK // 10
"""What one line of attack may take when much is waiting."""


class Found(NamedTuple):
    fixes: tuple[Fix, ...] = ()
    complete: bool = True
    """False if the work ran out before every remedy had been tried."""


def find_fixes(diagnosis: Diagnosis, waiting: Sequence[Waiting], *, thorough: bool) -> dict[str, Found]:
    """A first fix for everyone before a second for anyone; those that can never run first, then by place in line."""
    patience = max(PATIENCE, 4 * TOTAL_WORK // max(len(waiting), 4))
    search = Search(diagnosis, None if thorough else patience)
    places, turns, attempts = Counter[str](), [], {}
    for each in waiting:
        if each.info is not None and each.cause.outlook not in (SOON, EXTERNAL):
            hopeless = each.cause.outlook == NEVER
            places[each.cluster_queue] += not hopeless
            turns.append((0, 0 if hopeless else places[each.cluster_queue], each.name))
            attempts[each.name] = search.attempts(each.info)
    heapq.heapify(turns)
    fixes: dict[str, dict[str, Fix]] = {each.name: {} for each in waiting}
    with collector_paused():
        while turns and (thorough or search.work < TOTAL_WORK):
            _, place, name = heapq.heappop(turns)
            for fix in attempts[name]:
                if fix is not None:
                    fixes[name].setdefault(fix.words, fix)
                heapq.heappush(turns, (len(fixes[name]), place, name))
                break
    unfinished = {name for _, _, name in turns}
    unfinished |= {each.name for each in waiting if each.info and each.info.key in search.given_up}
    return {
        name: Found(tuple(sorted(found.values(), key=lambda fix: fix.rank)), name not in unfinished)
        for name, found in fixes.items()
    }
