"""Sharing a fixed amount of search among the waiting workloads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from planner.analysis.pending import Waiting
from planner.analysis.pending_causes import EXTERNAL, NEVER, SOON, Diagnosis
from planner.planning.fixes.search import Found, Search

TOTAL_WORK = 1_000_000
"""In the engine's undoable changes: a few seconds."""
_LEAST_SHARE = 25
"""No workload that is searched at all gets less than this part of the total."""


def find_fixes(diagnosis: Diagnosis, waiting: Sequence[Waiting], total: int = TOTAL_WORK) -> dict[str, Found]:
    """Those that can never run go first, then the first in line of every queue, then the second, and so on."""
    found = {each.name: Found((), complete=True) for each in waiting}
    places: Counter[str] = Counter()
    turns = []
    for each in waiting:
        if each.info is not None and each.cause.outlook not in (SOON, EXTERNAL):
            hopeless = each.cause.outlook == NEVER
            places[each.cluster_queue] += not hopeless
            turns.append((0 if hopeless else places[each.cluster_queue], each.name, each.info))
    search = Search(diagnosis)
    for done, (_, name, info) in enumerate(sorted(turns)):
        left = total - search.work
        share = max(left // (len(turns) - done), total // _LEAST_SHARE)
        found[name] = search.fixes(info, share) if left > 0 else Found((), complete=False)
    return found
