"""Trying remedies in the engine: adding to them until the workload runs, then taking away what is not needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.capacity.backing import backing
from planner.errors import InputError
from planner.questions.pending.causes import Diagnosis
from planner.questions.pending.fixes.clearing import MOST_CLEARED
from planner.questions.pending.fixes.propose import follow_up, ladders
from planner.questions.pending.fixes.remedy import KINDS, Kind, Remedy, Stage, describe, merged, steps_of, unit_of
from planner.remedies.side_effects import Effects, effects_of, newly_blocked, newly_unbacked
from planner.whatif.run import Played, play, run
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.updates import side_effects
from planner.whatif.verdicts import Verdicts, autoscaler
from planner.whatif.world import World

MOST_ROUNDS = 10
_PLAIN_ROUNDS = 3
"""After these, amounts grow faster than the shortfall, so that a long line ahead takes few trials."""
_TRIAL_WORK, _NODE_WORK, _QUEUE_WORK = 400, 8, 25
"""What a trial costs beyond the changes that it makes, counted in such changes: itself, each node and each queue."""
_LOOK_WORK, _NODES_PER_WORK = 20, 20
"""What a look at the room for one workload costs: itself, and one more for so many nodes."""
_SMALL_TREE = 10
"""The queues that `_TRIAL_WORK` pays for."""
_PROMISING = ("raise_quota", "cover_resource", "create_queue")


@dataclass(frozen=True)
class Fix:
    remedies: tuple[Remedy, ...]
    plan: ScenarioPlan
    played: Played
    placement: str
    """`placed`; or why placement cannot be confirmed: `unknown`, `no_pods` or `after_checks`."""
    effects: Effects
    also_runs: tuple[str, ...] = ()
    """The others that the same trial showed to get quota and nodes."""
    smallest: bool = True

    def lent_to(self, name: str, owner: str) -> Fix:
        """Return this fix of `owner` as a fix for `name`, which is among `also_runs`."""
        admitted = tuple(sorted({*self.effects.admitted, owner} - {name}))
        return replace(self, effects=self.effects._replace(admitted=admitted), placement="placed", smallest=False)

    @property
    def words(self) -> str:
        return describe(self.remedies)

    @property
    def adds_nodes(self) -> bool:
        return any(remedy.kind == "add_nodes" for remedy in self.remedies)

    @property
    def rank(self) -> tuple[object, ...]:
        """Harmless before harmful; then by the most intrusive of its changes, their number and their size."""
        worst = max(self.remedies, key=lambda remedy: KINDS.index(remedy.kind))
        harm = self.effects.harmed + len(self.effects.restarted) if worst.kind != "finish" else len(self.remedies)
        return self.adds_nodes, harm > 0, KINDS.index(worst.kind), harm, len(self.remedies), worst.amount


class _OutOfPatienceError(Exception):
    """Raised between trials. A fix that is not yet known to be the smallest is dropped with it."""


class Search:
    """Leaves the world as it found it."""

    def __init__(self, diagnosis: Diagnosis, patience: int | None = None) -> None:
        """Set up a search in which one approach may take at most `patience` work."""
        self.given_up: set[str] = set()
        """The keys of the workloads for which it ran out."""
        self._patience = patience
        self._limit: int | None = None
        self.diagnosis, self.world = diagnosis, diagnosis.world
        self.work = 0
        """Counted, not timed, so that answers do not depend on the machine."""
        self._pods_before = len(self.world.pods.touched)
        self._backing, self._before = backing(self.world), self.world.snapshot
        self._admitted_by: dict[object, frozenset[str]] = {}
        """Who gets quota under each set of remedies that has been tried, for any workload."""
        self._blocked_by: dict[object, tuple[str, ...]] = {}

    def fixes(self, info: WorkloadInfo, limit: int, without: Collection[Kind] = ()) -> Iterator[Fix]:
        """Yield the workload's fixes that do `without` some kinds of remedy, until `work` reaches `limit`."""
        if self.work >= limit:
            return
        self.count_looks(1)
        for fix in self.attempts(info, without):
            if fix:
                yield fix
            if self.work >= limit:
                return

    def count_looks(self, workloads: int) -> None:
        """Count the work of finding out what room so many workloads have, which may lead to no trial."""
        self.work += workloads * (_LOOK_WORK + len(self.world.snapshot.of_kind("Node")) // _NODES_PER_WORK)

    def attempts(self, info: WorkloadInfo, without: Collection[Kind] = ()) -> Iterator[Fix | None]:
        """Yield a fix, or None, for each approach. Between them the world is as it was."""
        for ladder in ladders(self.diagnosis, info, clearing_room=not {"finish", "move_pods"} <= set(without)):
            self._limit = self.work + self._patience if self._patience else None
            try:
                fix = next(filter(None, (self._pursue(info, start, without) for start in ladder)), None)
            except _OutOfPatienceError:
                self.given_up.add(info.key)
                fix = None
            self._limit = None
            yield fix

    def _pursue(self, info: WorkloadInfo, remedies: list[Remedy], without: Collection[Kind]) -> Fix | None:
        if any(remedy.alone for remedy in remedies) and self._known_to_fail(info, remedies):
            return None
        for round in range(MOST_ROUNDS):
            if any(remedy.kind in without for remedy in remedies):
                return None
            with self.trial(remedies) as tried:
                if tried is None or info.key not in self.world.kueue.workloads:
                    return None
                fix = self._confirmed(info, remedies, *tried)
                more = [] if fix else follow_up(Diagnosis(self.world, self.diagnosis.rooms.residents), info, remedies)
            if fix:
                return self.with_blocked(self._smallest(info, fix))
            remedies = merged(remedies, more, boost=2 ** max(round + 1 - _PLAIN_ROUNDS, 0))
            if not more or sum(remedy.kind == "finish" for remedy in remedies) > MOST_CLEARED:
                return None
        return None

    def _smallest(self, info: WorkloadInfo, fix: Fix) -> Fix:
        """Return the fix reduced until no remedy can be left out or made one unit smaller."""
        while True:
            before = fix
            for identity in [remedy.identity for remedy in fix.remedies]:
                fix = self._least_of(info, fix, next(remedy for remedy in fix.remedies if remedy.identity == identity))
            if fix is before or len(fix.remedies) == 1:
                return fix

    def _least_of(self, info: WorkloadInfo, fix: Fix, remedy: Remedy) -> Fix:
        if remedy.is_least and all(part.is_least for part in fix.remedies):
            return fix
        remedies, unit = fix.remedies, unit_of(remedy.resource, remedy.amount)

        def less(units: int) -> Fix | None:
            left = remedy.amount - units * unit
            chosen = [
                remedy.sized(left) if part is remedy else part for part in remedies if left > 0 or part is not remedy
            ]
            return self._try(info, chosen) if chosen else None

        works, fails, probe = 0, max(-(-remedy.amount // unit), 1) + 1, 1
        while fails - works > 1:
            if smaller := less(probe):
                works, fix = probe, smaller
            else:
                fails = probe
            probe = (works + fails) // 2
        return fix

    def _try(self, info: WorkloadInfo, remedies: Sequence[Remedy]) -> Fix | None:
        if self._known_to_fail(info, remedies):
            return None
        with self.trial(remedies) as tried:
            return self._confirmed(info, remedies, *tried) if tried else None

    def _known_to_fail(self, info: WorkloadInfo, remedies: Sequence[Remedy]) -> bool:
        return info.holding is None and info.key not in self._admitted_by.get(_key(remedies), (info.key,))

    @contextmanager
    def trial(self, remedies: Sequence[Remedy]) -> Iterator[tuple[ScenarioPlan, Played] | None]:
        """Apply the remedies for the length of the block. Yield None if the API server or Kueue would refuse them."""
        if self._limit is not None and self.work > self._limit:
            raise _OutOfPatienceError
        world = self.world
        undone, nominations = world.journal.undone, world.kueue.scheduler.nominations
        with world.trial():
            try:
                plan = ScenarioPlan(steps=steps_of(remedies, world.snapshot))
                tried = plan, play(world, plan)
            except InputError:
                tried = None
            events = (event for step in tried[1].events for event in step) if tried else ()
            self._admitted_by[_key(remedies)] = frozenset(step.info.key for step in events if step.kind == "reserved")
            yield tried
        self.work += world.journal.undone - undone + 10 * (world.kueue.scheduler.nominations - nominations)
        self.work += _uncounted_work(world, remedies)

    def _confirmed(
        self, info: WorkloadInfo, remedies: Sequence[Remedy], plan: ScenarioPlan, played: Played
    ) -> Fix | None:
        world = self.world
        if info.holding is None or world.kueue.scheduler.loops or world.kueue.workloads.get(info.key) is not info:
            return None
        effects = effects_of(world, (event for step in played.events for event in step), self._pods_before, info)
        if any(remedy.kind == "move_pods" for remedy in remedies) and effects.harmed:
            return None
        if not (placement := _running(world, info)):
            return None
        others = {event.info for step in played.events for event in step if event.kind == "admitted"} - {info}
        running = {
            world.owners.id_of(other) for other in others if other.admitted and _running(world, other) == "placed"
        }
        also_runs = tuple(name for name in effects.admitted if name in running)
        return self._with_cautions(Fix(tuple(remedies), plan, played, placement, effects, also_runs))

    def confirmed_for(
        self, waiting: Iterable[WorkloadInfo], remedies: Sequence[Remedy], plan: ScenarioPlan, played: Played
    ) -> dict[WorkloadInfo, Fix]:
        """Return the remedies as a fix for each of these workloads that now runs. Call it inside their `trial`."""
        world = self.world
        holding = (info for info in waiting if info.holding and world.kueue.workloads.get(info.key) is info)
        running = {info: placement for info in holding if (placement := _running(world, info))}
        if not running or world.kueue.scheduler.loops:
            return {}
        effects = effects_of(world, (event for step in played.events for event in step), self._pods_before)
        fix = self._with_cautions(Fix(tuple(remedies), plan, played, "", effects, smallest=False))
        return {
            info: replace(fix, placement=placement, effects=_without(fix.effects, world.owners.id_of(info)))
            for info, placement in running.items()
        }

    def _with_cautions(self, fix: Fix) -> Fix:
        """Return the fix with its remedies in order, and with what it costs beyond today's workloads."""
        world, remedies, played = self.world, fix.remedies, fix.played
        ordered = sorted(remedies, key=lambda remedy: (KINDS.index(remedy.kind), remedy.subject))
        cautions = dict.fromkeys(remedy.caution for remedy in ordered if remedy.caution)
        cautions |= dict.fromkeys(side_effects(played.actions, self._before))
        if any(remedy.kind in _PROMISING for remedy in remedies):
            cautions |= dict.fromkeys(newly_unbacked(self._backing, backing(world)))
        return replace(fix, remedies=tuple(ordered), effects=fix.effects._replace(cautions=tuple(cautions)))

    def with_blocked(self, fix: Fix) -> Fix:
        """Return the fix with the workloads that it blocks. More quota or room blocks nobody; new rules may."""
        if not any(remedy.stage is Stage.SETTINGS or remedy.kind == "correct_label" for remedy in fix.remedies):
            return fix
        key = _key(fix.remedies)
        if key not in self._blocked_by:
            self._blocked_by[key] = newly_blocked(run(self.world, fix.plan))
        return replace(fix, effects=fix.effects._replace(blocked=self._blocked_by[key]))


def _uncounted_work(world: World, remedies: Sequence[Remedy]) -> int:
    """Estimate what a trial costs beyond its changes and nominations: indexing nodes, and looking at other queues."""
    nodes = len(world.snapshot.of_kind("Node")) if any(remedy.stage is Stage.NODES for remedy in remedies) else 0
    edited = (world.queues.get(remedy.subject[0]) for remedy in remedies if remedy.stage is Stage.QUOTA)
    return _NODE_WORK * nodes + max((edit_work(world, queue) for queue in edited if queue), default=_TRIAL_WORK)


def edit_work(world: World, queue: QueueNode) -> int:
    """Estimate what a trial that edits the queue's quota costs even if it admits nothing."""
    return _TRIAL_WORK + _QUEUE_WORK * max(len(world.forest.members[queue.root]) - _SMALL_TREE, 0)


def _running(world: World, info: WorkloadInfo) -> str:
    """Return how sure it is that the workload runs; empty if it does not."""
    if not info.admitted:
        with world.trial():
            world.journal.set(world.kueue, "checks_pass", True)
            world.kueue.sync_checks(info)
            world.settle()
            return "after_checks" if info.admitted and _running(world, info) else ""
    placement = Verdicts(world).placement(info)
    if placement.status == "unknown":
        unseen_nodes = not world.snapshot.lists("Node") or autoscaler(world.snapshot)
        return "unknown" if unseen_nodes or placement.pods == (placement.placed or 0) else ""
    return placement.status if placement.status in ("placed", "no_pods") else ""


def _without(effects: Effects, name: str) -> Effects:
    return Effects(*(tuple(other for other in names if other != name) for names in effects))


def _key(remedies: Sequence[Remedy]) -> object:
    return tuple((remedy.kind, remedy.say(remedy.amount)) for remedy in remedies)
