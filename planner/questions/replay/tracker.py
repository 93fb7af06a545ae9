"""Submitting a replay's jobs and following each: when it runs, what it loses, and what is due next."""

from __future__ import annotations

import re
from collections import Counter

from msgspec.structs import replace

from planner.admission.demand import WorkloadDemand
from planner.admission.events import Event
from planner.admission.info import Eviction, WorkloadInfo
from planner.admission.jobs.plan import plan_job
from planner.errors import InputError
from planner.kube.jobs.copies import as_copy, selects_pods
from planner.kube.meta import ObjectMeta, OwnerReference
from planner.kube.queues import LocalQueue, ResourceFlavor
from planner.kube.workloads import Workload
from planner.questions.replay.factors import FactorLookup
from planner.questions.replay.records import (
    SERVING,
    Clock,
    Interruption,
    JobRecord,
    Level,
    Phase,
    Record,
    ReplayOptions,
)
from planner.sizing.workload import Shape
from planner.sizing.workload_shapes import round_up
from planner.snapshot.caveats import Caveat
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.snapshots import is_serving, local_queue_of, recorded_run_time, since
from planner.sources.traces.trace import NEVER, RunTimes, Trace, TraceJob, TraceJobKind
from planner.topology.fleet import fleet
from planner.topology.resources import profile_in
from planner.whatif.pod_records import PodRecord
from planner.whatif.reach import asks_for_devices
from planner.whatif.steps.base import find
from planner.whatif.steps.jobs import job_of, local_queue
from planner.whatif.steps.manifests import applied
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

_MOST_DOUBLINGS = 40


class Tracker:
    def __init__(self, world: World, record: Record, clock: Clock, options: ReplayOptions) -> None:
        self.world, self.record, self.clock, self.options = world, record, clock, options
        self.live: dict[WorkloadInfo, JobRecord] = {}
        self.ending = 0
        """How many running jobs will finish."""
        self.unfinished = 0
        """How many of the demand's jobs have arrived and not ended."""
        self.progressed = 0.0
        """When a job was last admitted for the first time, started or ended."""
        self.run_times = RunTimes(())
        self._events, self._pods = len(world.kueue.events), len(world.pods.touched)
        self._jobs: Counter[Phase] = Counter()
        self._gpus = dict.fromkeys(("waiting", "stuck", "running", "finished", "deleted"), 0.0)
        self._sizes: dict[tuple[WorkloadDemand, str], tuple[float | None, str]] = {}
        self._held: dict[object, float] = {}
        """The GPUs of a pod without claims, by its node's GPUs and its requests."""
        self._factors = options.run_time_factors and FactorLookup(options.run_time_factors)
        self.read_settings()

    def read_settings(self) -> None:
        self.wait = kueue_settings(self.world.snapshot).wait_for_pods_ready
        self.hardware = fleet(self.world.snapshot)
        self._installed = float(self.hardware.installed)
        self._sizes.clear()

    def learn_run_times(self, trace: Trace, queues: dict[object, str]) -> None:
        """Collect the known run times by LocalQueue. `queues` gives that of each kind of job."""
        finished = (
            (local_queue_of(workload), recorded_run_time(workload))
            for workload in self.world.loaded.all(Workload).values()
        )
        known = [(queue, seconds) for queue, seconds in finished if seconds is not None]
        self.run_times = RunTimes([*known, *((queues.get(job.kind, ""), job.run_time) for job in trace.jobs)])

    def arrive(self, job: TraceJob, info: WorkloadInfo) -> None:
        self.unfinished += 1
        self._add(JobRecord(job.name, info, "demand", "", job.kind.size, None, 0.0, job.run_time, job.kind))

    def adopt_existing(self) -> None:
        for _, info in sorted(self.world.kueue.workloads.items()):
            admitted = self._admitted_at(info)
            running = info.eviction is None and self._runs(info)
            job = self._adopt(info, -admitted if running else 0.0)
            job.origin = "running" if running else "pending"
            if state := info.workload.status.requeue_state:
                job.timeouts = state.count
            if info.admitted:
                job.admitted = 0.0
                self._await_pods(job, admitted, recovering=False)
            elif info.requeue_at is not None:
                self.clock.set(job, info.requeue_at - self.record.origin, "backoff")
            self._reconcile(job)

    def follow(self) -> None:
        """Take in what the engine did since the last call."""
        events, pods = self.world.kueue.events, self.world.pods
        changed: dict[JobRecord, None] = {}
        for event in events[self._events :]:
            job = self.live.get(event.info) or (self._adopt(event.info, 0.0) if event.kind == "submitted" else None)
            if job is not None and event.kind != "submitted":
                changed[job] = None
                self._take(event, job)
        for pod in pods.touched[self._pods :]:
            if pod.workload is not None and (job := self.live.get(pod.workload)):
                changed[job] = None
                if job.phase == "running" and pods.by_key.get(pod.key) is pod:
                    self._interrupt(job, "PodsLost", "", "stuck")
                    self._await_pods(job, self.clock.now, recovering=True)
        self._events, self._pods = len(events), len(pods.touched)
        for job in changed:
            if job.ended is None:
                self._reconcile(job)

    def time_out(self, job: JobRecord) -> None:
        if self.wait is None:
            return
        strategy, kueue = self.wait.requeuing_strategy, self.world.kueue
        job.stuck_because = job.stuck_because or Verdicts(self.world).reason(job.info)
        if strategy.backoff_limit_count is not None:
            self.progressed = self.clock.now
            if job.timeouts >= strategy.backoff_limit_count:
                kueue.evict(job.info, Eviction("Deactivated"))
                return
        self.world.journal.set(job.info, "requeue_at", kueue.now + self.backoff(job))
        job.timeouts += 1
        kueue.evict(job.info, Eviction("PodsReadyTimeout"))

    def backoff(self, job: JobRecord) -> float:
        """Return the seconds for which the job stays out of its queue after its next timeout."""
        if self.wait is None:
            return 0.0
        strategy = self.wait.requeuing_strategy
        return min(strategy.backoff_base_seconds << min(job.timeouts, _MOST_DOUBLINGS), strategy.backoff_max_seconds)

    def note_level(self) -> None:
        gpus, jobs, levels, now = self._gpus, self._jobs, self.record.levels, self.clock.now
        if levels and levels[-1].time == now:
            levels.pop()
        waiting = jobs["waiting"] + jobs["stuck"]
        levels.append(
            Level(now, self._installed, gpus["running"], gpus["stuck"], gpus["waiting"], jobs["running"], waiting)
        )

    def close(self) -> None:
        verdicts = Verdicts(self.world)
        self.record.caveats += self._factors.caveats() if self._factors else ()
        for info, job in self.live.items():
            if job.phase != "running":
                job.waited += self.record.end - job.since
                reason = verdicts.reason(info)
                timed_out = job.stuck_because and job.phase == "waiting"
                job.reason = f"{reason}; it timed out earlier, as {job.stuck_because}" if timed_out else reason

    def _add(self, job: JobRecord) -> JobRecord:
        info = job.info
        job.arrival = job.since = self.clock.now
        job.cluster_queue = self.world.kueue.cluster_queue_of(info)
        key = (info.demand, job.cluster_queue)
        if key not in self._sizes:
            exact = Verdicts(self.world).gpus(info) if any(map(asks_for_devices, info.demand.pod_sets)) else 0
            gpus = None if exact is None else float(exact)
            self._sizes[key] = gpus, _size(info.demand, gpus)
        job.gpus, job.size = self._sizes[key][0], job.size or self._sizes[key][1]
        self.live[info] = job
        self.record.jobs.append(job)
        self._jobs["waiting"] += 1
        self._gpus["waiting"] += job.gpus or 0.0
        return job

    def _adopt(self, info: WorkloadInfo, age: float) -> JobRecord:
        if is_serving(info.workload, self.world.loaded):
            left, assumption = NEVER, SERVING
        elif self.options.remaining is not None:
            left, assumption = self.options.remaining, "as stated"
        else:
            left, assumption = self.run_times.remaining(info.local_queue, age)
        if (limit := info.workload.spec.maximum_execution_time_seconds) is not None:
            allowed = max(limit - info.workload.status.accumulated_past_execution_time_seconds - age, 0.0)
            if allowed < left:
                left, assumption = allowed, "its maximumExecutionTimeSeconds"
        job = JobRecord(self.world.owners.id_of(info), info, "scenario", "", "", None, 0.0, age + left)
        job.assumption, job.age, job.head_start = assumption, age, age
        return self._add(job)

    def _admitted_at(self, info: WorkloadInfo) -> float:
        if info.holding is None or info.holding.sequence:
            return 0.0
        return min((since(info.workload, "Admitted") or info.holding.reserved_at) - self.record.origin, 0.0)

    def _runs(self, info: WorkloadInfo) -> bool:
        return info.admitted and (self.options.quota_only or all(pod.node for pod in self.world.pods.of(info)))

    def _take(self, event: Event, job: JobRecord) -> None:
        now = self.clock.now
        if event.kind == "admitted":
            if job.admitted is None:
                job.admitted = self.progressed = now
            if not self._runs(job.info):
                self._await_pods(job, now, recovering=False)
        elif event.kind == "evicted":
            by = self.live.get(event.by) if event.by else None
            self._interrupt(job, event.reason, by.name if by else "", "waiting")
            if event.reason == "PodsReadyTimeout" and job.info.requeue_at is not None:
                self.clock.set(job, job.info.requeue_at - self.record.origin, "backoff")
        elif event.kind == "pods_preempted" and job.phase == "running":
            self._interrupt(job, event.reason, "", "stuck")
            self._await_pods(job, now, recovering=True)
        elif event.kind in ("finished", "deleted"):
            self._enter(job, "finished" if event.kind == "finished" else "deleted")
            job.ended = self.progressed = now
            job.timer = 0
            self.unfinished -= job.origin == "demand"
            del self.live[job.info]

    def _await_pods(self, job: JobRecord, start: float, recovering: bool) -> None:
        if self.wait and (seconds := self.wait.recovery_timeout_seconds if recovering else self.wait.timeout_seconds):
            self.clock.set(job, start + float(seconds), "timeout")

    def _interrupt(self, job: JobRecord, reason: str, by: str, phase: Phase) -> None:
        """Stop a job and record its lost work. A `requeue` step asks about the steady state, so it loses none."""
        now, every = self.clock.now, self.options.checkpoint
        unsaved = job.head_start + now - job.since if job.phase == "running" else 0.0
        lost = 0.0 if reason == "Requeued" or every == 0 else unsaved % every if every else unsaved
        if job.run_time == NEVER:
            lost = 0.0
        job.saved += (unsaved - lost) / job.factor
        job.head_start, job.timer = 0.0, 0
        if reason != "Requeued":
            job.evictions += 1
            self.record.interruptions.append(Interruption(now, job, reason, by, lost))
        self._enter(job, phase)

    def _reconcile(self, job: JobRecord) -> None:
        info, now = job.info, self.clock.now
        phase: Phase = "running" if self._runs(info) else "waiting" if info.holding is None else "stuck"
        if phase == job.phase:
            return
        if phase != "running":
            self._enter(job, phase)
            return
        pods = self.world.pods.of(info)
        if self.options.quota_only:
            self.world.runner.stop(info)
        held = job.gpus
        if pods and job.gpus != 0 and not self.options.quota_only:
            held = sum(map(self._gpus_held, pods))
            if self._factors and job.origin == "demand":
                job.factor = self._factors.slowest(self._models_of(info))
        self._enter(job, phase, held)
        job.cluster_queue = self.world.kueue.cluster_queue_of(info)
        job.stuck_because = ""
        if job.started is None:
            job.started = self.progressed = now
        self.world.journal.set(info, "pods_ready", True)
        self.clock.set(job, now + (job.run_time - job.saved - job.head_start) * job.factor, "finish")

    def _models_of(self, info: WorkloadInfo) -> set[str]:
        """Return the models of the GPUs that its pods hold."""
        nodes = self.hardware.nodes
        return {nodes[pod.node].model for pod in self.world.pods.of(info) if pod.node in nodes and self._gpus_held(pod)}

    def _gpus_held(self, pod: PodRecord) -> float:
        if pod.claims:
            return float(self.hardware.gpus_held(pod.node, pod.requests, pod.results))
        if (key := (self.hardware.nodes.get(pod.node), *pod.requests.items())) not in self._held:
            self._held[key] = float(self.hardware.gpus_held(pod.node, pod.requests))
        return self._held[key]

    def _enter(self, job: JobRecord, phase: Phase, gpus: float | None = None) -> None:
        now, old = self.clock.now, job.phase
        if old != "running":
            job.waited += now - job.since
        if job.run_time != NEVER:
            self.ending += (phase == "running") - (old == "running")
        self._jobs[old] -= 1
        # Reset when empty, so that rounding errors cannot leave a sliver of a GPU behind.
        self._gpus[old] = self._gpus[old] - (job.gpus or 0.0) if self._jobs[old] else 0.0
        job.phase, job.since, job.gpus = phase, now, job.gpus if gpus is None else gpus
        self._jobs[phase] += 1
        self._gpus[phase] += job.gpus or 0.0


def _size(demand: WorkloadDemand, gpus: float | None) -> str:
    profiles = {profile_in(name) for pod_set in demand.pod_sets for name, amount in pod_set.raw.items() if amount}
    if named := sorted(filter(None, profiles)):
        return f"mig-{'+'.join(named)}"
    return "unknown" if gpus is None else f"gpu-{round(gpus, 2):g}" if gpus else "no-gpu"


_NUMBER = re.compile(r"-?\d{1,10}")


def queue_named(snapshot: Snapshot, name: str) -> tuple[LocalQueue, tuple[Caveat, ...]]:
    """Return the LocalQueue that a job of the demand means by its `queue`, and what was inferred to choose it."""
    if exact := snapshot.all(LocalQueue).get(name):
        return exact, ()
    namespace, _, name = name.rpartition("/")
    return local_queue(snapshot, name, namespace)


class Submitter:
    """Plans each kind of job once."""

    def __init__(self, world: World, source: str, with_pods: bool) -> None:
        self.world, self.source, self.with_pods = world, source, with_pods
        self.caveats: dict[Caveat, None] = {}
        self._templates: dict[TraceJobKind, tuple[str, Workload]] = {}
        self._shapes: dict[tuple[int, str, str, str], Workload] = {}
        self._serial = 0

    def forget(self) -> None:
        """Drop the planned jobs, since queues, classes or flavors may have changed."""
        self._templates.clear()
        self._shapes.clear()

    def submit(self, kind: TraceJobKind) -> WorkloadInfo:
        namespace, template = self._templates.get(kind) or self.prepare(kind)
        name = self._new_name(namespace)
        owner, spec = OwnerReference("Job", name, controller=True), template.spec
        if self.with_pods and selects_pods(template):
            owner, spec = as_copy(template, name)
        metadata = ObjectMeta(name, namespace, owner_references=(owner,) if self.with_pods else ())
        return self.world.jobs.submit(Workload(metadata=metadata, spec=spec))

    def prepare(self, kind: TraceJobKind) -> tuple[str, Workload]:
        """Return the namespace and the Workload for a kind of job."""
        try:
            queue = self._queue(kind.queue)
            workload = (
                kind.template if isinstance(kind.template, Workload) else self._planned(kind, kind.template, queue)
            )
        except InputError as error:
            raise InputError(error.problem, file=self.source, field=error.field, mend=error.mend) from None
        number = _NUMBER.fullmatch(kind.priority)
        spec = replace(
            workload.spec, queue_name=queue.name, priority=int(number[0]) if number else workload.spec.priority
        )
        self._templates[kind] = queue.namespace, self._rounded(replace(workload, spec=spec), queue)
        return self._templates[kind]

    def _rounded(self, workload: Workload, queue: LocalQueue) -> Workload:
        """Return the Workload as the `round_up` steps so far would have it submitted."""
        workload = replace(workload, metadata=replace(workload.metadata, namespace=queue.namespace))
        for catalogue, cluster_queues in self.world.roundings:
            if not cluster_queues or queue.spec.cluster_queue in cluster_queues:
                rounding = round_up(self.world.snapshot, [(queue.key, workload)], catalogue)
                workload = rounding.changed.get(queue.key, workload)
                if rounding.unheld:
                    message = "No size class holds some of the jobs that arrive, so they keep their own size."
                    self.caveats[Caveat("warning.no_size_class", "arriving jobs", message)] = None
        return workload

    def _new_name(self, namespace: str) -> str:
        while True:
            self._serial += 1
            name = f"replayed-{self._serial:07d}"
            if f"{namespace}/{name}" not in self.world.kueue.workloads:
                return name

    def _queue(self, name: str) -> LocalQueue:
        queue, caveats = queue_named(self.world.snapshot, name)
        self.caveats.update(dict.fromkeys(caveats))
        return queue

    def _planned(self, kind: TraceJobKind, shape: Shape, queue: LocalQueue) -> Workload:
        snapshot = self.world.snapshot
        key = (id(shape), queue.key, kind.priority, kind.flavor)
        if key in self._shapes:
            return self._shapes[key]
        if kind.flavor:
            labels = find(snapshot, ResourceFlavor, kind.flavor, "flavor").spec.node_labels
            for label, value in labels.items():
                if shape.node_selector.get(label, value) != value:
                    problem = f"{kind.flavor} needs {label}={value}, and the job selects {shape.node_selector[label]}"
                    raise InputError(problem, field="flavor", mend="Leave out the flavor or the node selector.")
            shape = replace(shape, node_selector=labels | shape.node_selector)
        priority = "" if _NUMBER.fullmatch(kind.priority) else kind.priority
        (*claims, job), caveats = job_of(self.world, shape, queue, self._new_name(queue.namespace), priority)
        self.caveats.update(dict.fromkeys(caveats))
        self.world.execute(map(applied, claims))
        plan = plan_job(applied(job).object, self.world.snapshot)
        if not plan.workloads:
            problem = f"Kueue would create no Workload for a Job in {queue.key}: {plan.reason}"
            raise InputError(problem, field="queue", mend="Send the jobs to another queue.")
        self._shapes[key] = plan.workloads[0]
        return plan.workloads[0]
