"""The engine run through simulated time. Decisions are instant, and whatever falls on one instant settles once."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from planner.admission.queues import QueueNode
from planner.errors import InputError
from planner.kube.core import Node
from planner.kube.quantity import Amounts
from planner.kube.queues import LocalQueue
from planner.questions.replay.records import SERVING, Clock, JobRecord, Record, ReplayOptions, mean_levels
from planner.questions.replay.tracker import Submitter, Tracker
from planner.sizing.catalogue import default_catalogue
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.snapshots import is_serving
from planner.sources.traces.trace import NEVER, Trace, in_words
from planner.text import counted, listed
from planner.whatif.final_caveats import final_caveats
from planner.whatif.scenario import ScenarioPlan, locating
from planner.whatif.steps.jobs import RoundUp
from planner.whatif.trust import engine_caveats
from planner.whatif.verdicts import autoscaler
from planner.whatif.world import World

Observer = Callable[["Simulation", float, bool], float | None]
"""Called whenever the world is settled, with the time until which it stays so, and whether that is the end.

It may return the next time that it has to see, which the replay then does not skip.
"""

_ROUNDS_WITHOUT_PROGRESS = 3
"""Once nothing else is left to happen, how many rounds of timeout and backoff may pass without progress."""


def starting_world(snapshot: Snapshot, options: ReplayOptions) -> World:
    """Return a new world to replay once, or any number of times inside trials."""
    world = World(snapshot)
    world.kueue.checks_pass = True
    world.kueue.scheduler.ties.enabled = False
    for _, info in sorted(world.kueue.workloads.items()):
        serves = info.admitted and all(pod.node for pod in world.pods.of(info)) and is_serving(info.workload, snapshot)
        if options.existing == "clear" or (options.existing == "serving" and not serves):
            world.jobs.end(info, "deleted")
        elif info.state == "reserved":
            world.kueue.sync_checks(info)
        elif info.admitted and not world.pods_known and not options.quota_only and snapshot.all(Node):
            world.runner.start(info)
    return world


def play_now(world: World, plan: ScenarioPlan, *, more_follows: bool = False) -> Iterator[tuple[Caveat, ...]]:
    """Play the steps without advancing time, and yield each one's caveats once it has settled.

    The last step's include those about the final objects, unless `more_follows`.
    """
    before = world.snapshot
    for index, step in enumerate(plan.steps):
        expansion = plan.expand(index, world)
        with locating(plan.source, index, step.KEY):
            world.execute(expansion.actions)
            world.settle()
        if isinstance(step, RoundUp) and not step.workloads:
            rounding = step.catalogue or default_catalogue(), step.cluster_queues
            world.journal.set(world, "roundings", (*world.roundings, rounding))
        is_last = index == len(plan.steps) - 1 and not more_follows
        final = final_caveats(plan.steps, before, world.snapshot) if is_last else ()
        yield (*expansion.caveats, *final)


class Simulation:
    def __init__(self, world: World, trace: Trace, options: ReplayOptions) -> None:
        adds_nodes = any(step.KEY == "add_nodes" for _, plan in options.steps for step in plan.steps)
        if not world.snapshot.all(Node) and not adds_nodes:
            options = replace(options, quota_only=True)
        self.world, self.trace, self.options = world, trace, options
        self.clock = Clock()
        self.record = Record(
            world.now, options.until or max([trace.span, *(time for time, _ in options.steps)]), options.quota_only
        )
        self.tracker = Tracker(world, self.record, self.clock, options)
        self.submitter = Submitter(world, trace.source, with_pods=not options.quota_only)
        self.arrivals = deque(trace.jobs)
        self._steps = deque(sorted(options.steps, key=lambda timed: timed[0]))
        self._sampled = 0.0
        self._sample_every = self._sampling_interval()
        self._samples_due = 1

    def run(self, *observers: Observer) -> Record:
        clock, until = self.clock, NEVER if self.options.until is None else self.options.until
        with collector_paused():
            self._begin()
            repeats, watched = Repeats(self.tracker), NEVER
            while True:
                outside = self._next_outside()
                self._instant()
                if outside <= clock.now:
                    repeats.forget()
                elif skipped := repeats.skip(self._next_sample(), min(outside, until, watched)):
                    self._sampled += skipped
                    self.world.set_time(self.record.origin + clock.now)
                upcoming = self._upcoming()
                last = upcoming > until or upcoming == NEVER
                if last:
                    upcoming = self.record.end = max(clock.now, self.trace.span) if until == NEVER else until
                if upcoming > clock.now or last:
                    watched = min((observe(self, upcoming, last) or NEVER for observe in observers), default=NEVER)
                if last:
                    break
                clock.now = upcoming
                self.world.set_time(self.record.origin + upcoming)
            self.tracker.close()
        self.record.caveats += (*self.submitter.caveats, *self.trace.caveats, *self.world.caveats)
        self.record.caveats += (*engine_caveats(self.world), *_model_caveats(self.world, self.options))
        self.record.caveats += _job_caveats(self.trace, self.options, self.record)
        return self.record

    def submit_all(self) -> list[JobRecord]:
        """Return the snapshot's workloads and the demand's jobs as they arrive, in place of replaying them."""
        with collector_paused():
            self._begin()
            for job in self.arrivals:
                self.clock.now = max(round(job.arrival, 6), self.clock.now)
                self.tracker.arrive(job, self.submitter.submit(job.kind))
        return self.record.jobs

    def _begin(self) -> None:
        queues: dict[object, str] = {}
        for kind in dict.fromkeys(job.kind for job in self.trace.jobs):
            # Bad demand is refused before the long run, unless a step may yet create what it names.
            try:
                namespace, workload = self.submitter.prepare(kind)
                queues[kind] = f"{namespace}/{workload.spec.queue_name}"
            except InputError:
                if not self._steps:
                    raise
        if self.world.kueue.workloads or self._steps:
            self.tracker.learn_run_times(self.trace, queues)
        self.tracker.adopt_existing()
        self._settle()

    def _next_outside(self) -> float:
        """Return the time of the next arrival or step."""
        arrival = max(round(self.arrivals[0].arrival, 6), self.clock.now) if self.arrivals else NEVER
        return min(arrival, self._steps[0][0] if self._steps else NEVER)

    def _upcoming(self) -> float:
        tracker, outside = self.tracker, self._next_outside()
        upcoming = min(outside, self.clock.next())
        if upcoming == NEVER or (self.options.ends_with_demand and outside == NEVER and not tracker.unfinished):
            return NEVER
        if outside == NEVER and not tracker.ending and self.options.until is None and tracker.wait:
            one_round = float(tracker.wait.timeout_seconds) + tracker.wait.requeuing_strategy.backoff_max_seconds
            if upcoming > max(tracker.progressed, self.trace.span) + _ROUNDS_WITHOUT_PROGRESS * one_round:
                return NEVER
        self._samples_due = 1
        if self._next_sample() < upcoming and not any(queue.state.pending.heap for queue in self._usage_based()):
            # No workload waits on the order of usage, so one long sample does for all those before the next event.
            self._samples_due = max(int((upcoming - self._sampled) // self._sample_every), 1)
        return min(upcoming, self._next_sample())

    def _instant(self) -> None:
        world, clock, tracker = self.world, self.clock, self.tracker
        if clock.now >= self._next_sample():
            self._sample_usage()
        while timer := clock.pop():
            due, job = timer
            if due == "finish":
                world.jobs.end(job.info, "finished")
            elif due == "timeout":
                tracker.time_out(job)
            else:
                world.journal.set(job.info, "requeue_at", None)
                world.kueue.enqueue(job.info)
        while self._steps and self._steps[0][0] <= clock.now:
            self._play(self._steps.popleft()[1])
        arrivals = self.arrivals
        while arrivals and round(arrivals[0].arrival, 6) <= clock.now:
            if world.kueue.retries:  # or the newcomer would overtake those that wait for the quota just freed
                world.kueue.retry_parked()
            arriving = arrivals.popleft()
            tracker.arrive(arriving, self.submitter.submit(arriving.kind))
        self._settle()
        tracker.note_level()

    def _play(self, plan: ScenarioPlan) -> None:
        for caveats in play_now(self.world, plan):
            self.record.caveats += caveats
            self.tracker.read_settings()
            self.tracker.follow()
        self.submitter.forget()
        self._sample_every = self._sampling_interval()
        self.tracker.progressed = self.clock.now

    def _settle(self) -> None:
        """Settle until no start unblocks admission: the engine cannot know that a job without pods is ready."""
        kueue = self.world.kueue
        while True:
            before = len(kueue.events)
            self.world.settle()
            self.record.settles += 1
            self.tracker.follow()
            if not kueue.scheduler.blocked or len(kueue.events) == before:
                return

    def _sampling_interval(self) -> float:
        sharing = self.world.rules.admission_fair_sharing
        return float(sharing.sampling_interval_seconds) if sharing else NEVER

    def _next_sample(self) -> float:
        return self._sampled + self._samples_due * self._sample_every

    def _usage_based(self) -> list[QueueNode]:
        return [queue for queue in self.world.queues.values() if queue.usage_based]

    def _sample_usage(self) -> None:
        kueue = self.world.kueue
        sharing = self.world.rules.admission_fair_sharing
        assert sharing is not None
        seconds = min(self.clock.now - self._sampled, self._samples_due * self._sample_every)
        self._sampled, self._samples_due = self.clock.now, 1
        queues = {queue.name: queue for queue in self._usage_based()}
        usage: dict[str, Amounts] = {}
        for name, queue in queues.items():
            if queue.state.pending.heap:
                kueue.scheduler.wake(name)
            for info in queue.holders():
                held = usage.setdefault(info.local_queue, {})
                for (_, resource), amount in info.holding.usage.items() if info.holding and info.admitted else ():
                    held[resource] = held.get(resource, 0) + amount
        for key, local_queue in self.world.snapshot.all(LocalQueue).items():
            if local_queue.spec.cluster_queue in queues:
                kueue.cache.fair_use.sample(local_queue, usage.get(key, {}), seconds, sharing)


def replay(snapshot: Snapshot, trace: Trace, options: ReplayOptions, *observers: Observer) -> Record:
    return Simulation(starting_world(snapshot, options), trace, options).run(*observers)


_LARGE_SHARE = 0.1


def _model_caveats(world: World, options: ReplayOptions) -> Iterator[Caveat]:
    if options.checkpoint is None:
        kept = "starts again from the beginning"
    else:
        kept = f"resumes from its last checkpoint, taken every {in_words(options.checkpoint)}"
    message = f"Decisions and pod starts take no time. A job that is evicted or loses a pod {kept}."
    yield Caveat("not_modelled.delays", "replay", message)
    queues = world.queues
    if options.quota_only:
        message = "Only quota is replayed: a job runs once it is admitted, whether or not a node could hold it."
        yield Caveat("not_modelled.placement", "placement", message)
    elif not world.pods_known:
        message = "The snapshot lacks Pods: its workloads are placed anew, and pods outside Kueue take no room."
        yield Caveat("missing.pods", "Pod", message)
    if not options.quota_only and (scaler := autoscaler(world.snapshot)):
        message = f"The replay keeps the nodes fixed although {scaler} may add some, so waits may be overstated."
        yield Caveat("not_modelled.autoscaler", "autoscaler", message)
    if checked := sorted(name for name, queue in queues.items() if queue.checks):
        message = f"The admission checks of {listed(checked)} are taken to pass at once."
        yield Caveat("not_modelled.admission_checks", "AdmissionCheck", message)
    if remote := sorted(name for name, queue in queues.items() if queue.multikueue):
        message = f"Jobs of {listed(remote)} run on worker clusters, which are taken to have room."
        yield Caveat("not_modelled.multikueue", "MultiKueue", message)


def _job_caveats(trace: Trace, options: ReplayOptions, record: Record) -> Iterator[Caveat]:
    if options.existing != "keep":
        kept = "only those that serve and run stay" if options.existing == "serving" else "none stays"
        message = f"Of the snapshot's workloads {kept}. Pods outside Kueue all stay."
        yield Caveat("inferred.workloads", "workloads", message)
    if assumed := sum(job.origin != "demand" and job.assumption != SERVING for job in record.jobs):
        how = (
            "Each runs as long as the median known job of its queue that outlasted its present age; with none, as long "
            "again as it has run, and at least 4 h"
            if options.remaining is None
            else f"Each runs on for {in_words(options.remaining)}".replace("for for", "for")
        )
        message = (
            f"The run time left to {counted(assumed, 'workload')} of the snapshot or scenario is unknown. {how}. "
            "Serving workloads and pods outside Kueue never end."
        )
        yield Caveat("inferred.run_times", "run times", message)
        if (share := _guessed_share(record)) >= _LARGE_SHARE and trace.jobs:
            message = (
                f"Workloads whose run time is a guess make up {share:.0%} of the GPU-hours asked for while the demand "
                "arrives. If it already stands for them, set `existing` to serving; or say when they end (`remaining`)."
            )
            yield Caveat("warning.run_times", "run times", message)
    if censored := sum(job.censored for job in record.measured):
        message = f"{counted(censored, 'job')} still waited at the end. Each counts with its wait until then."
        yield Caveat("warning.still_waiting", "waits", message)
    if unknown := sum(job.gpus is None for job in record.jobs):
        message = f"GPU totals leave out {counted(unknown, 'job')}, for which no hardware says how many GPUs are meant."
        yield Caveat("missing.gpu_size", "GPUs", message)
    if late := len(trace.jobs) - sum(job.origin == "demand" for job in record.jobs):
        yield Caveat("warning.late_jobs", "until", f"The replay ends before the arrival of {counted(late, 'job')}.")
    if skipped := sum(time > record.end for time, _ in options.steps):
        message = f"The replay ends before the time of {counted(skipped, 'scenario')}."
        yield Caveat("warning.late_scenarios", "until", message)


def _guessed_share(record: Record) -> float:
    """Return the share of the GPU time within the span that the snapshot's running workloads ask for."""
    asked = {"demand": 0.0, "running": 0.0}
    for job in record.jobs:
        if job.origin in asked:
            left = job.run_time if job.origin == "demand" else job.run_time - job.age
            asked[job.origin] += (job.gpus or 0.0) * max(min(left, record.span - job.arrival), 0.0)
    return asked["running"] / (sum(asked.values()) or 1.0)


_FIRST_MARK = 16
"""How many instants must pass without progress before a repeat is looked for."""


@dataclass(frozen=True)
class _Job:
    timer: int
    since: float
    waited: float
    evictions: int
    timeouts: int
    state: tuple[object, ...]
    """All that decides what it does next, with times counted from now."""


@dataclass(frozen=True)
class _Mark:
    """The replay at one instant, to compare later ones with."""

    time: float
    due_in: tuple[float, float]
    jobs: dict[JobRecord, _Job]
    usage: list[float]
    levels: int
    interruptions: int


class Repeats:
    """Finds two instants with the same state, by Brent's method, and records further periods without playing them."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._clock, self._record = tracker, tracker.clock, tracker.record
        self._mark: _Mark | None = None
        self._instants = 0

    def forget(self) -> None:
        self._mark, self._instants = None, 0

    def skip(self, next_sample: float, limit: float) -> float:
        """Move the clock on by whole periods, to before `limit`, and return the seconds that were skipped."""
        now = self._clock.now
        if self._tracker.progressed == now:
            self.forget()
        self._instants += 1
        if self._instants < _FIRST_MARK:
            return 0.0
        due_in = (round(self._clock.next() - now, 3), round(next_sample - now, 3))
        if self._mark and (skipped := self._skip_from(self._mark, due_in, limit)):
            self.forget()
            return skipped
        if self._instants.bit_count() == 1:
            record = self._record
            self._mark = _Mark(now, due_in, self._jobs(), self._usage(), len(record.levels), len(record.interruptions))
        return 0.0

    def _skip_from(self, mark: _Mark, due_in: tuple[float, float], limit: float) -> float:
        now = self._clock.now
        same_next_timer = due_in[0] == mark.due_in[0] or len(self._record.interruptions) == mark.interruptions
        if not same_next_timer or due_in[1] != mark.due_in[1] or limit - now <= now - mark.time:
            return 0.0
        jobs, timers, usage = self._jobs(), self._clock.timers(), self._usage()
        if jobs.keys() != mark.jobs.keys():
            return 0.0
        moving = {job: old for job, old in mark.jobs.items() if (old.timer, old.since) != (job.timer, job.since)}
        if any(jobs[job].state != old.state for job, old in moving.items()):
            return 0.0
        if not all(math.isclose(old, new, abs_tol=1e-9) for old, new in zip(mark.usage, usage, strict=True)):
            return 0.0
        resting = [timer for job, timer in timers.items() if job not in moving]
        if limit == math.inf and not any(due == "finish" for _, due in resting):
            limit = self._record.span  # Nothing is left to wait for, so the replay is about to end.
        period = round(now - mark.time, 6)
        periods = math.ceil((min([limit, *(time for time, _ in resting)]) - now) / period) - 1
        if periods < 1:
            return 0.0
        self._record_periods(mark, period, periods)
        for job, old in moving.items():
            self._move(job, old, periods * period, periods)
            if job in timers:
                self._clock.set(job, timers[job][0] + periods * period, timers[job][1])
        self._clock.now = round(now + periods * period, 6)
        return periods * period

    def _record_periods(self, mark: _Mark, period: float, periods: int) -> None:
        """Record the skipped periods' interruptions, and their levels as one mean."""
        record, now = self._record, self._clock.now
        record.interruptions += [
            interruption._replace(time=interruption.time + period, times=periods, every=period)
            for interruption in record.interruptions[mark.interruptions :]
        ]
        last_period = [level._replace(time=level.time - mark.time) for level in record.levels[mark.levels - 1 :]]
        mean = mean_levels(last_period, 1, period)[0]
        record.levels[-1:] = [mean._replace(time=now), record.levels[-1]._replace(time=now + periods * period)]

    def _move(self, job: JobRecord, old: _Job, seconds: float, periods: int) -> None:
        job.since += seconds
        job.waited += periods * (job.waited - old.waited)
        job.evictions += periods * (job.evictions - old.evictions)
        job.timeouts += periods * (job.timeouts - old.timeouts)
        if job.info.requeue_at is not None:
            self._tracker.world.journal.set(job.info, "requeue_at", job.info.requeue_at + seconds)

    def _jobs(self) -> dict[JobRecord, _Job]:
        tracker, now, timers = self._tracker, self._clock.now, self._clock.timers()
        jobs = {}
        for info, job in tracker.live.items():
            time, due = timers.get(job, (math.inf, ""))
            held = info.holding and (info.holding.usage, [pod.node for pod in tracker.world.pods.of(info)])
            times = round(time - now, 3), round(now - job.since, 3), job.saved, job.head_start
            state = job.phase, due, times, tracker.backoff(job), held
            jobs[job] = _Job(job.timer, job.since, job.waited, job.evictions, job.timeouts, state)
        return jobs

    def _usage(self) -> list[float]:
        """Return each LocalQueue's usage under admission fair sharing."""
        world = self._tracker.world
        sharing, queues = world.rules.admission_fair_sharing, world.snapshot.all(LocalQueue).values()
        return [world.kueue.cache.fair_use.usage(queue, sharing) for queue in queues] if sharing else []
