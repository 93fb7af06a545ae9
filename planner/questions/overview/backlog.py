"""The waiting workloads, with causes and fixes for the largest."""

from dataclasses import dataclass, replace

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.questions.overview.service import Sizes
from planner.questions.pending.causes import QUOTA_FREES, UNKNOWN, Diagnosis, Wait
from planner.questions.pending.fixes import rebalancing
from planner.questions.pending.fixes.search import Fix
from planner.questions.pending.tables import Waiting
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.whatif.world import World

LARGE_FLEET = 400
"""In nodes. Beyond it every question to the engine is slow, so fewer are asked."""
MOST_EXPLAINED = 300
_LARGE_FLEET_EXPLAINED = 100
_WORK, _LARGE_FLEET_WORK = 600_000, 150_000
"""For the search for fixes, in the engine's undoable changes."""
LONG_BACKLOG = 100
"""In sets of identical workloads. Beyond it, fixes are computed for whole lines, and none is searched for each set."""
_LINES_WORK, _MOST_LINES, _LARGE_FLEET_LINES = 30_000, 3, 1
_UNEXPLAINED = Wait(UNKNOWN, "not_examined", "it was not examined")
_LIKE_RUNNING = Wait(QUOTA_FREES, "not_examined", "work of its shape runs")


@dataclass(frozen=True)
class Backlog:
    """Each entry is a set of identical workloads."""

    explained: list[Waiting]
    unexplained: list[Waiting]
    fixes: list[tuple[Waiting, Fix]]
    """The fixes that need no hardware and harm nobody."""
    unsearched: int
    """The sets that may have such a fix, as the search did not reach them."""

    @property
    def causes(self) -> dict[str, Wait | None]:
        """Return why each workload waits, or None if that was not examined."""
        unexamined: dict[str, Wait | None] = {name: None for entry in self.unexplained for name in entry.names}
        return unexamined | {name: entry.cause for entry in self.explained for name in entry.names}

    @property
    def caveats(self) -> list[Caveat]:
        sets = len(self.explained) + len(self.unexplained)
        explained = f", and only {len(self.explained):,} were explained" if self.unexplained else ""
        message = (
            f"The search for fixes did not reach {self.unsearched:,} of {sets:,} sets of identical waiting workloads"
            f"{explained}, so there may be better actions. `planner pending` examines any of them."
        )
        return [Caveat("warning.trial_limit", "actions", message)] if self.unsearched or self.unexplained else []


def is_large(world: World) -> bool:
    return len(world.snapshot.of_kind("Node")) > LARGE_FLEET


def backlog(world: World, sizes: Sizes) -> Backlog:
    most = _LARGE_FLEET_EXPLAINED if is_large(world) else MOST_EXPLAINED
    with collector_paused():
        diagnosis, groups = Diagnosis(world), dict[object, list[WorkloadInfo]]()
        for info in sorted(filter(diagnosis.waits, world.kueue.workloads.values()), key=lambda info: ranked(info)[:4]):
            alike = (info.local_queue, info.demand, info.priority, info.workload.spec.active)
            groups.setdefault(info.key if info.holding else alike, []).append(info)
        sized = [(members, sizes[members[0]]) for members in groups.values()]
        sized.sort(key=lambda group: -len(group[0]) * float(group[1] or 0))
        found = [
            Waiting(
                tuple(map(world.owners.id_of, members)),
                members[0].state,
                diagnosis.explain(members[0]) if position < most else _UNEXPLAINED,
                world.kueue.cluster_queue_of(members[0]),
                gpus,
                members[0],
            )
            for position, (members, gpus) in enumerate(sized)
        ]
        each = rebalancing.Rebalancing([], found)
        if len(found) <= LONG_BACKLOG:
            each = rebalancing.for_each(diagnosis, found, _LARGE_FLEET_WORK if is_large(world) else _WORK)
        most_lines = _LARGE_FLEET_LINES if is_large(world) else _MOST_LINES
        lines = rebalancing.for_lines(diagnosis, each.unsearched, _LINES_WORK, most_lines)
        return Backlog(found[:most], _by_analogy(world, found[most:]), each.fixes + lines.fixes, len(lines.unsearched))


def _by_analogy(world: World, unexplained: list[Waiting]) -> list[Waiting]:
    """Return the entries, with queued work marked as runnable if work of the same shape runs somewhere."""
    admitted = (info for info in world.kueue.workloads.values() if info.admitted) if unexplained else ()
    running = {info.demand for info in admitted if all(pod.node for pod in world.pods.of(info))}
    return [
        replace(entry, cause=_LIKE_RUNNING)
        if entry.info and entry.info.queued_in and entry.info.demand in running
        else entry
        for entry in unexplained
    ]
