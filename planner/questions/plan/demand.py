"""The demand of a later month, in which each team has grown at its own rate."""

from __future__ import annotations

from dataclasses import replace

from planner.questions.recommend.bounds import cluster_queues
from planner.questions.recommend.replays import Seed
from planner.questions.replay.demand import Demand
from planner.snapshot.snapshot import Snapshot
from planner.sources.growth import Growth
from planner.sources.traces.trace import Trace, TraceJob


class GrowingDemand:
    """Call it with a seed and a month for the jobs. `snapshot` has the queues that they name."""

    def __init__(self, demand: Demand, snapshot: Snapshot, growth: Growth) -> None:
        self._demand, self._snapshot, self._growth = demand, snapshot, growth

    def __call__(self, seed: Seed, month: float) -> Trace:
        demand = self._demand if seed is None else self._demand.with_seed(seed)
        jobs: list[TraceJob] = []
        for rate in sorted(set(self._growth.by_team.values())):
            drawn = demand.scaled((1 + rate) ** month).trace(self._snapshot)
            teams = cluster_queues(self._snapshot, drawn)
            jobs += (job for job in drawn.jobs if self._growth.of(teams[job.kind.queue]) == rate)
        caveats = demand.trace(self._snapshot).caveats  # Those of `drawn` give one team's scale as everyone's.
        return replace(drawn, jobs=tuple(sorted(jobs, key=lambda job: job.arrival)), caveats=caveats)
