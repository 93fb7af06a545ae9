"""The replays that score candidates: each runs once, no further than its answer needs, and beside others."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle

from planner.base.workers.choice import check_workers, open_pool
from planner.base.workers.pool import Failure, WorkerPool
from planner.errors import PlannerError
from planner.kube.quantity import Amounts
from planner.questions.recommend.bounds import AlreadyMissed, LateJobs, exceeds_quota, least_charges
from planner.questions.recommend.scores import Score, WaitTarget, score
from planner.questions.replay.api import progress_bar
from planner.questions.replay.records import JobRecord, Record, ReplayOptions
from planner.questions.replay.simulation import Observer, Simulation, play_now, starting_world
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.trace import Trace, TraceJobKind
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.steps.base import Step
from planner.whatif.world import World

Seed = int | None
"""None is the demand as it was given."""
Draw = Callable[[Seed, float], Trace]
"""Returns the jobs for a seed and a load, which is a multiple of the demand or, in a plan by month, the month."""
Steps = tuple[Step, ...]

_KEPT_TRACES = 48
_JOBS_WORTH_WORKERS = 300
"""With fewer jobs in a replay, starting processes takes longer than they save."""


class Setup(NamedTuple):
    """The cluster that is replayed."""

    steps: Steps = ()
    failures: Steps = ()
    """Each is replayed apart, and the worst result counts."""


Trial = tuple[Setup, Seed, float]


class Replayer:
    """One world, on which any steps can be played and replayed. A worker gets a copy, which builds its own."""

    def __init__(
        self, snapshot: Snapshot, draw: Draw, options: ReplayOptions, target: WaitTarget, first: ScenarioPlan
    ) -> None:
        self._snapshot, self._draw, self.target, self.first = snapshot, draw, target, first
        self.options = replace(options, ends_with_demand=True)
        self._traces: dict[tuple[Seed, float], Trace] = {}
        self._world: World | None = None
        self._first_caveats: list[Caveat] = []
        self._played: list[tuple[Step, tuple[Caveat, ...], ExitStack]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self._snapshot, self._draw, self.options, self.target, self.first)

    def discard_world(self) -> None:
        """Start from a new world next time, as an interrupt may have left this one half changed."""
        self._world, self._played = None, []

    def trace(self, seed: Seed, load: float) -> Trace:
        if (seed, load) not in self._traces:
            if len(self._traces) == _KEPT_TRACES:
                del self._traces[next(iter(self._traces))]
            self._traces[seed, load] = self._draw(seed, load)
        return self._traces[seed, load]

    def world_after(self, steps: Steps) -> World:
        """Return the world after these steps. Those that it shares with the last call are not played again."""
        if self._world is not None and self._world.journal.interrupted:
            self.discard_world()
        if self._world is None:
            world = starting_world(self._snapshot, self.options)
            world.settle()
            self._first_caveats = [caveat for caveats in play_now(world, self.first) for caveat in caveats]
            self._world = world
        while tuple(step for step, _, _ in self._played) != steps[: len(self._played)]:
            self._played.pop()[2].close()
        for step in steps[len(self._played) :]:
            with collector_paused(), ExitStack() as undo:
                undo.enter_context(self._world.trial())
                [caveats] = play_now(self._world, ScenarioPlan(steps=(step,)), more_follows=True)
                self._played.append((step, caveats, undo.pop_all()))
        return self._world

    def caveats(self) -> list[Caveat]:
        """Return the caveats of the steps that are played now."""
        return [*self._first_caveats, *(caveat for _, caveats, _ in self._played for caveat in caveats)]

    def record(self, steps: Steps, seed: Seed, load: float, *observers: Observer) -> Record | None:
        """Return a replay's record, or None if an observer found that it has missed."""
        world = self.world_after(steps)
        with collector_paused(), world.trial():  # Undoing frees most of what the collector would walk.
            try:
                return Simulation(world, self.trace(seed, load), self.options).run(*observers)
            except AlreadyMissed:
                return None

    def __call__(self, task: tuple[Trial, int | None]) -> Score | None:
        """Return a trial's score, or None as soon as its excess is sure to be above the number beside it."""
        (setup, seed, load), excess = task
        found = []
        for steps in [(*setup.steps, failure) for failure in setup.failures] or [setup.steps]:
            world, trace = self.world_after(steps), self.trace(seed, load)
            watch = () if excess is None else (LateJobs(world, trace, self.target, excess),)
            if (record := self.record(steps, seed, load, *watch)) is None:
                return None
            found.append(score(record, self.target))
        return max(found, key=lambda result: (result.excess, result.wait))


class Replays:
    """Scores by trial. They do not depend on the workers, or on the order in which those finish."""

    def __init__(self, replayer: Replayer, workers: int | None = 0, dask: Any = None, progress: bool = False) -> None:
        check_workers(workers, dask)
        self.replayer, self._workers, self._dask, self._progress = replayer, workers, dask, progress
        self.finished = self.stopped = self.ruled_out = 0
        """How many trials were replayed to the end, stopped on the way, and not replayed: measures of work."""
        self._setups: list[Setup] = []
        self._scores: dict[tuple[int, Seed, float], Score] = {}
        self._above: dict[tuple[int, Seed, float], int] = {}
        """For a trial without a score, an excess that it is known to be above."""
        self._charges: dict[TraceJobKind, Amounts] = {}
        self._jobs = 0
        self._tick: Callable[[], object] = lambda: None
        self._may_use_workers = False
        self._pool: WorkerPool | None = None

    @contextmanager
    def running(self, label: str, expected: int) -> Iterator[None]:
        """Show progress towards about so many replays, and allow workers, which end with the block."""
        with progress_bar(label, " replays", expected, self._progress, estimated=True) as self._tick:
            self._may_use_workers = True
            try:
                yield
            except KeyboardInterrupt:
                self.replayer.discard_world()
                raise
            finally:
                pool, self._pool, self._may_use_workers, self._tick = self._pool, None, False, lambda: None
                if pool is not None:
                    pool.close()

    def jobs(self, steps: Steps, seed: Seed, load: float) -> list[JobRecord]:
        """Return the jobs of a replay without running it, and learn their charges for ruling out candidates."""
        replayer = self.replayer
        world = replayer.world_after(steps)
        with world.trial():
            jobs = Simulation(world, replayer.trace(seed, load), replayer.options).submit_all()
        self._charges |= least_charges(world, jobs)
        self._jobs = len(jobs)
        return jobs

    def scores(self, trials: Sequence[Trial]) -> list[Score]:
        """Return the score of each trial."""
        for _ in self._run(trials, None):
            pass
        return [self._scores[self._key(trial)] for trial in trials]

    def scores_within(self, trials: Sequence[Trial], excess: int) -> list[Score]:
        """Return the scores of the trials before the first whose excess is above `excess`."""
        # Callers put the likeliest miss first. To replay others beside it would mostly be wasted.
        found: list[Score] = []
        for batch in (trials[:1], trials):
            open_trials = []
            for trial in batch:
                if self._is_above(trial, excess) or self._rule_out(trial, excess):
                    break
                open_trials.append(trial)
            with closing(self._run(open_trials, excess)) as running:
                for _ in running:
                    if self._decided(batch, excess) is not None:
                        break
            decided = self._decided(batch, excess)
            assert decided is not None
            found = decided
            if len(found) < len(batch):
                break
        return found

    def try_each(self, trials: Sequence[Trial]) -> None:
        """Replay each trial until it misses the target."""
        for _ in self._run(
            [trial for trial in trials if not (self._is_above(trial, 0) or self._rule_out(trial, 0))], 0
        ):
            pass

    def _decided(self, trials: Sequence[Trial], excess: int) -> list[Score] | None:
        """Return the answer of `scores_within`, or None if a trial that it depends on is still open."""
        found: list[Score] = []
        for trial in trials:
            if self._is_above(trial, excess):
                break
            if (key := self._key(trial)) not in self._scores:
                return None
            found.append(self._scores[key])
        return found

    def _is_above(self, trial: Trial, excess: int) -> bool:
        key = self._key(trial)
        return self._scores[key].excess > excess if key in self._scores else self._above.get(key, -1) >= excess

    def _rule_out(self, trial: Trial, excess: int) -> bool:
        """Return whether the quota alone shows that a trial misses the target."""
        (setup, seed, load), replayer, key = trial, self.replayer, self._key(trial)
        if excess or key in self._scores:
            return False
        factors = replayer.options.run_time_factors
        least_factor = min([1.0, *(factors.by_model.values() if factors else ())])
        world, trace = replayer.world_after(setup.steps), replayer.trace(seed, load)
        if exceeds := exceeds_quota(world, trace, replayer.target, self._charges, least_factor):
            self._above[key] = 0
            self.ruled_out += 1
        return exceeds

    def _run(self, trials: Sequence[Trial], excess: int | None) -> Generator[None, None, None]:
        """Replay the trials that have no score, and yield after each."""
        new = list({key: trial for trial in trials if (key := self._key(trial)) not in self._scores}.values())
        tasks = dict(enumerate((trial, excess) for trial in new))
        if len(tasks) > 1 and (pool := self._open_pool()):
            results = pool.run(tasks)
        else:
            results = ((index, self.replayer(task)) for index, task in tasks.items())
        with closing(results):
            for index, result in results:
                if isinstance(result, Failure):
                    raise PlannerError(f"A replay failed: {result.message}. With workers=0 it runs in this process.")
                self._keep(new[index], result, excess)
                yield

    def _keep(self, trial: Trial, result: Score | None, excess: int | None) -> None:
        if result is not None:
            self._scores[self._key(trial)] = result
            self.finished += 1
        elif excess is not None:
            self._above[self._key(trial)] = excess
            self.stopped += 1
        self._tick()

    def _key(self, trial: Trial) -> tuple[int, Seed, float]:
        """Return the same key for candidates that come to the same steps. Steps cannot be hashed."""
        setup, seed, load = trial
        if setup not in self._setups:
            self._setups.append(setup)
        return self._setups.index(setup), seed, load

    def _open_pool(self) -> WorkerPool | None:
        by_default = self._workers is None and self._jobs >= _JOBS_WORTH_WORKERS
        if self._pool is None and self._may_use_workers and (self._workers or self._dask is not None or by_default):
            self._pool = open_pool(cloudpickle.dumps(self.replayer), self._workers, self._dask)
        return self._pool
