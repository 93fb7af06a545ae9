"""Assign the jobs of a trace to this cluster's queues."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle

from planner.errors import InputError, suggest
from planner.kube.queues import ClusterQueue, LocalQueue
from planner.sizing.workload import GPU
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.trace import Trace
from planner.text import listed

Routes = str | Sequence[str] | Mapping[str, str]
"""One queue for every job, a list to assign the trace's queues to in turn, or a dict that renames queues."""


def routed(trace: Trace, routes: Routes, recorded: Trace | None = None) -> Trace:
    """Return the trace with its jobs in their new queues. If it was drawn from `recorded`, that ranks the teams."""
    jobs = Counter(job.kind.queue for job in (recorded or trace).jobs)
    if isinstance(routes, Mapping):
        for name in routes.keys() - jobs.keys() - {"*"}:
            raise InputError(f"no job is in {name!r}", file=trace.source, field="queues", mend=suggest(name, jobs))
        new = {name: routes.get(name, routes.get("*", name)) for name in jobs}
        caveats = []
    else:
        queues = [routes] if isinstance(routes, str) else list(routes)
        new = dict(zip(sorted(jobs, key=lambda name: (-jobs[name], name)), cycle(queues), strict=False))
        message = f"The trace's {len(jobs):,} teams are assigned in turn, largest first, to {listed(queues, 8)}."
        caveats = [Caveat("inferred.trace_queues", "queues", message)] if len(queues) > 1 else []
    kinds = {kind: replace(kind, queue=new[kind.queue]) for kind in {job.kind for job in trace.jobs}}
    moved = tuple(job._replace(kind=kinds[job.kind]) for job in trace.jobs)
    return replace(trace, jobs=moved, caveats=(*trace.caveats, *caveats), has_tenants=False)


def gpu_queues(snapshot: Snapshot) -> list[str]:
    """Return a LocalQueue for each ClusterQueue that covers whole GPUs, or for every ClusterQueue if none does."""
    feeding = {queue.spec.cluster_queue: key for key, queue in sorted(snapshot.all(LocalQueue).items(), reverse=True)}
    covering = [
        feeding[name]
        for name, queue in snapshot.all(ClusterQueue).items()
        if name in feeding and any(GPU in group.covered_resources for group in queue.spec.resource_groups)
    ]
    return sorted(covering or feeding.values()) or [""]
