"""Fixes that start waiting work on the hardware that is there, and harm nobody."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.questions.pending.causes import EXTERNAL, QUOTA_CAUSES, SOON, Diagnosis
from planner.questions.pending.fixes import quota
from planner.questions.pending.fixes.budget import attempt_work
from planner.questions.pending.fixes.propose import by_flavor
from planner.questions.pending.fixes.remedy import COSTLY
from planner.questions.pending.fixes.search import Fix, Search
from planner.questions.pending.fixes.shared import line_of
from planner.questions.pending.tables import Waiting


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
    search = Search(diagnosis, work)
    fixes: list[tuple[Waiting, Fix]] = []
    for line in _lines(diagnosis, waiting):
        if len(fixes) == most or search.work >= work:
            break
        first = min(line, key=ranked)
        if started := _quota_for_free_nodes(search, first, line):
            first = min(started, key=ranked)
        if fix := started.get(first) or _own_fix(search, first, work):
            fixes.append((line[first], fix))
    fixed = {entry.name for entry, _ in fixes}.union(*(fix.effects.admitted for _, fix in fixes))
    return Rebalancing(fixes, [entry for entry in waiting if entry.name not in fixed])


def _own_fix(search: Search, info: WorkloadInfo, work: int) -> Fix | None:
    return next((fix for fix in search.fixes(info, work, COSTLY) if not fix.effects.harmed), None)


def _lines(diagnosis: Diagnosis, waiting: Sequence[Waiting]) -> list[dict[WorkloadInfo, Waiting]]:
    """Return the lines, those with most GPUs first, and one for each set of resources before a second for any."""
    lines: dict[tuple[str, frozenset[str]], dict[WorkloadInfo, Waiting]] = {}
    gpus: Counter[object] = Counter()
    for entry in waiting:
        if entry.info is not None and entry.cause.outlook not in (SOON, EXTERNAL):
            lines.setdefault(line := line_of(diagnosis, entry.info), {})[entry.info] = entry
            gpus[line] += len(entry.names) * round(float(entry.gpus or 0) * 1000)
    turns, earlier = {}, Counter[frozenset[str]]()
    for queue, resources in sorted(lines, key=lambda line: -gpus[line]):
        turns[queue, resources] = earlier[resources]
        earlier[resources] += 1
    return [lines[line] for line in sorted(turns, key=turns.__getitem__)]


def _quota_for_free_nodes(
    search: Search, first: WorkloadInfo, line: dict[WorkloadInfo, Waiting]
) -> dict[WorkloadInfo, Fix]:
    """Return who starts with the quota for as much of the line as nodes have room for. Halve it while it does harm."""
    diagnosis, queue = search.diagnosis, search.diagnosis.queue_of(first)
    if queue is None or first.holding is not None:
        return {}
    short = [blocker for blocker in diagnosis.verdicts.refusal(first).blockers if blocker.cause in QUOTA_CAUSES]
    if not short:
        return {}
    flavor = by_flavor(diagnosis, first, short, ())[0][0]
    fitting = list(_fitting(diagnosis, first, flavor))
    while fitting and (remedies := quota.for_all(queue, flavor, fitting)):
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
