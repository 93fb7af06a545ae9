"""Two ways to know for sure that a candidate misses its target, without replaying it to the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from planner.admission.quota import QuotaNode
from planner.kube.quantity import Amounts
from planner.questions.recommend.recovery import is_gpu_charge
from planner.questions.recommend.scores import WaitTarget
from planner.questions.replay.records import JobRecord
from planner.questions.replay.simulation import Simulation
from planner.questions.replay.tracker import queue_named
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.trace import HOUR, Trace, TraceJob, TraceJobKind
from planner.whatif.world import World

_MOST_WINDOWS = 64


def cluster_queues(snapshot: Snapshot, trace: Trace) -> dict[str, str]:
    """Return the ClusterQueue behind each `queue` that the jobs name."""
    names = dict.fromkeys(job.kind.queue for job in trace.jobs)
    return {name: queue_named(snapshot, name)[0].spec.cluster_queue for name in names}


class _Allowance:
    """How many jobs may wait too long: in each ClusterQueue, or for a target over the cluster, in all together."""

    def __init__(self, world: World, trace: Trace, target: WaitTarget) -> None:
        self.queues = cluster_queues(world.snapshot, trace)
        self._by_queue = target.scope == "queue"
        jobs = Counter(self.scope(job.kind) for job in trace.jobs)
        self.jobs = {scope: target.may_miss(count) for scope, count in jobs.items()}

    def scope(self, kind: TraceJobKind) -> str:
        return self.queues[kind.queue] if self._by_queue else ""


class AlreadyMissed(Exception):
    """Ends a replay whose result can only be a miss."""


class LateJobs:
    """An observer that stops a replay once more than `excess` jobs too many have waited too long. Waits only grow."""

    def __init__(self, world: World, trace: Trace, target: WaitTarget, excess: int) -> None:
        self._allowance, self._longest, self._excess = _Allowance(world, trace, target), target.longest, excess
        self._looked_at = 0

    def __call__(self, simulation: Simulation, _until: float, _last: bool) -> None:
        jobs, may_miss = simulation.record.jobs, self._allowance.jobs
        now = simulation.clock.now
        # Each job is looked at once, when it could first be late, so that an instant does not cost the whole backlog.
        while self._looked_at < len(jobs) and (job := jobs[self._looked_at]).arrival + self._longest < now:
            self._looked_at += 1
            waited = job.waited + (now - job.since if job.phase in ("waiting", "stuck") else 0.0)
            if job.kind is not None and waited > self._longest:
                may_miss[scope := self._allowance.scope(job.kind)] -= 1
                self._excess -= may_miss[scope] < 0
        if self._excess < 0:
            raise AlreadyMissed


def least_charges(world: World, jobs: Iterable[JobRecord]) -> dict[TraceJobKind, Amounts]:
    """Return the least GPU quota that each kind of job holds while it runs."""
    charges: dict[TraceJobKind, Amounts] = {}
    for kind, demand in {job.kind: job.info.demand for job in jobs if job.kind is not None}.items():
        amounts = Counter[str]()
        for pod_set in demand.pod_sets:
            pods = min(pod_set.count, pod_set.count if pod_set.min_count is None else pod_set.min_count)
            amounts.update(
                {name: amount * pods for name, amount in pod_set.charge.items() if is_gpu_charge(world, name)}
            )
        charges[kind] = dict(+amounts)
    return charges


def exceeds_quota(
    world: World, trace: Trace, target: WaitTarget, charges: Mapping[TraceJobKind, Amounts], least_factor: float
) -> bool:
    """Return whether jobs that met the target would at some time need more GPU quota than a queue or cohort tree has.

    `least_factor` is the smallest by which a run time may be multiplied.
    """
    allowance, queues = _Allowance(world, trace, target), world.queues
    groups: dict[tuple[QuotaNode, str], list[TraceJob]] = {}
    for job in trace.jobs:
        queue = queues.get(allowance.queues[job.kind.queue])
        for resource in charges.get(job.kind, ()):
            if queue is not None and resource in queue.group_of:
                for holder in {queue, queue.root}:
                    groups.setdefault((holder, resource), []).append(job)
    for (holder, resource), jobs in groups.items():
        may_miss = sum(allowance.jobs[scope] for scope in {allowance.scope(job.kind) for job in jobs})
        rows = [(job.arrival, job.arrival + job.run_time * least_factor, charges[job.kind][resource]) for job in jobs]
        if _least_held(rows, target.longest, may_miss) > _most_quota(holder, resource) * (1 + 1e-6):
            return True
    return False


def _most_quota(holder: QuotaNode, resource: str) -> int:
    if holder.is_queue:
        return sum(holder.potential(pair) for pair in holder.nominal if pair[1] == resource)
    return sum(own for member in holder.walk() for pair, own in member.nominal.items() if pair[1] == resource)


def _least_held(jobs: list[tuple[float, float, int]], wait: float, may_miss: int) -> float:
    """Return an amount that the jobs must hold at some time, if all but `may_miss` wait at most `wait`.

    Each is its arrival, its earliest end and its amount. Of any window between those times, it runs all but `wait`.
    """
    arrival, end, amount = np.array(jobs, dtype=float).T
    length = max(4 * wait, HOUR)
    starts = arrival[:: max(len(jobs) // _MOST_WINDOWS, 1), None]
    running = np.minimum(end, starts + length) - np.maximum(arrival, starts) - wait
    held = np.sort(np.maximum(running, 0) * amount, axis=1)[:, : max(len(jobs) - may_miss, 0)]
    return float(held.sum(axis=1).max()) / length
