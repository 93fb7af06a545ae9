"""Fixes that start waiting work on the hardware that is there, and harm nobody."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.questions.pending.causes import EXTERNAL, QUOTA_CAUSES, SOON, Diagnosis
from planner.questions.pending.fixes import quota
from planner.questions.pending.fixes.budget import attempt_work
from planner.questions.pending.fixes.propose import by_flavor
from planner.questions.pending.fixes.remedy import COSTLY
from planner.questions.pending.fixes.search import Fix, Search
from planner.questions.pending.fixes.shared import line_of, shortages
from planner.questions.pending.tables import Waiting
from planner.snapshot.causes import Blocker

Line = dict[WorkloadInfo, Waiting]
"""The entries that wait in one ClusterQueue for the same resources, by their first workloads."""


class Rebalancing(NamedTuple):
    fixes: list[tuple[Waiting, Fix]]
    unsearched: list[Waiting]
    """Those that may have a fix, as the work ran out first."""


def for_each(diagnosis: Diagnosis, waiting: Sequence[Waiting], work: int) -> Rebalancing:
    """Return the first harmless fix of each entry in turn, as far as `work` goes."""
    search = Search(diagnosis, attempt_work(work, len(waiting)))
    found = Rebalancing([], [])
    for entry in waiting:
        if entry.info is None or entry.cause.outlook in (SOON, EXTERNAL):
            continue
        if fix := _own_fix(search, entry.info, work):
            found.fixes.append((entry, fix))
        elif search.work >= work or entry.info.key in search.given_up:
            found.unsearched.append(entry)
    return found


def for_lines(diagnosis: Diagnosis, waiting: Sequence[Waiting], work: int, most: int) -> Rebalancing:
    """Return at `most` so many harmless fixes, each for the entries of one line together, as far as `work` goes."""
    search = Search(diagnosis, work // 3)
    fixes: list[tuple[Waiting, Fix]] = []
    for line in _lines(diagnosis, waiting):
        if len(fixes) == most or search.work >= work:
            break
        first = min(line, key=ranked)
        if short := _short_of_quota(diagnosis, first):
            started = _quota_for_free_nodes(search, first, by_flavor(diagnosis, first, short, ())[0][0], line)
            fixes += [(line[info], started[info]) for info in sorted(started, key=ranked)[:1]]
        elif fix := _own_fix(search, first, work):
            fixes.append((line[first], fix))
    fixed = {entry.name for entry, _ in fixes}.union(*(fix.effects.admitted for _, fix in fixes))
    return Rebalancing(fixes, [entry for entry in waiting if entry.name not in fixed])


def _own_fix(search: Search, info: WorkloadInfo, work: int) -> Fix | None:
    return next((fix for fix in search.fixes(info, work, COSTLY) if not fix.effects.harmed), None)


def _lines(diagnosis: Diagnosis, waiting: Sequence[Waiting]) -> Iterator[Line]:
    """Yield the lines, those with most GPUs first, and one for each set of resources before a second for any."""
    lines: dict[tuple[str, frozenset[str]], Line] = {}
    gpus: Counter[object] = Counter()
    for entry in waiting:
        if entry.info is not None and entry.cause.outlook not in (SOON, EXTERNAL):
            lines.setdefault(key := line_of(diagnosis, entry.info), {})[entry.info] = entry
            gpus[key] += len(entry.names) * round(float(entry.gpus or 0) * 1000)
    by_resources: dict[frozenset[str], list[Line]] = {}
    for key in sorted(lines, key=lambda key: -gpus[key]):
        by_resources.setdefault(key[1], []).append(lines[key])
    for turn in zip_longest(*by_resources.values()):
        # Quota is computed rather than searched for, which takes less work.
        yield from sorted(filter(None, turn), key=lambda line: not _short_of_quota(diagnosis, min(line, key=ranked)))


def _short_of_quota(diagnosis: Diagnosis, info: WorkloadInfo) -> list[Blocker]:
    return [] if info.holding else shortages(diagnosis, info, QUOTA_CAUSES)


def _quota_for_free_nodes(search: Search, first: WorkloadInfo, flavor: str, line: Line) -> dict[WorkloadInfo, Fix]:
    """Return who starts with the quota for as much of the line as nodes have room for. Halve it while it does harm."""
    diagnosis, queue = search.diagnosis, search.diagnosis.queue_of(first)
    fitting = list(_fitting(diagnosis, first, flavor))
    search.count_looks(len(line))
    while queue and fitting and (remedies := quota.for_all(queue, flavor, fitting)):
        with search.trial(remedies) as tried:
            started = search.confirmed_for(line, remedies, *tried) if tried else {}
        if started and not any(fix.effects.harmed for fix in started.values()):
            return started
        fitting = fitting[: len(fitting) // 2]
    return {}


def _fitting(diagnosis: Diagnosis, first: WorkloadInfo, flavor: str) -> Iterator[WorkloadInfo]:
    """Yield the workloads of the line, in order, that the flavor's nodes are estimated to have room for together."""
    queue, line, filled = diagnosis.queue_of(first), line_of(diagnosis, first), Fraction(0)
    for info in sorted(queue.state.pending if queue else (), key=ranked):
        room = diagnosis.rooms.on(info, flavor) if line_of(diagnosis, info) == line else None
        if room is not None and room.fitting_now >= room.wanted:
            share = Fraction(room.wanted, int(room.slots.sum()))
            if filled + share <= 1:
                filled += share
                yield info
