"""The `recommend` rows: a week of synthetic demand on a benchmark fleet."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.fleets import NODES_PER_QUEUE, team
from benchmarks.timing import Measurement, timed_python
from benchmarks.work import _PLANNER, _require

NODES = 50
SIZES = (("gpu-1", 4, 8), ("gpu-4", 2, 16), ("gpu-8", 1.5, 24))
"""Each team's size classes, with jobs a day and mean hours. Together they ask for about half of the GPUs."""
WAIT_HOURS = 4
UNSEEN_SEEDS, MUST_HOLD = 5, 3


def recommend(path: Path, existing: str) -> Measurement:
    """Time the whole command, with its workers, and then replay its answer on seeds that it never saw."""
    streams = [(team(index), *size) for index in range(NODES // NODES_PER_QUEUE) for size in SIZES]
    options = [f"--generate={':'.join(map(str, stream))}" for stream in streams]
    options += [f"--wait={WAIT_HOURS}h", f"--existing={existing}", "--no-progress"]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "plan.yaml")
        measured, _ = timed_python(*_PLANNER, "recommend", path, *options, "--save-scenario", saved, "--json")
        import planner

        scenario = planner.Scenario.load(saved)
    fields = "queue", "size_class", "per_day", "hours"
    demand = planner.Demand.generate([dict(zip(fields, stream, strict=True)) for stream in streams])
    cluster, held = planner.load(path), 0
    for seed in range(1, UNSEEN_SEEDS + 1):
        waits = cluster.replay(demand.with_seed(seed), scenario=scenario, existing=existing).waits("queue")
        held += waits["p95_hours"].max() <= WAIT_HOURS and not waits["still_waiting"].any()
    _require(scenario.steps, "it recommends no change")
    # The demand alone fits the fleet. A backlog goes ahead of it, so that it takes new nodes, but not without limit.
    added = cluster.what_if(scenario).after.waste()["gpus"].sum() - (installed := cluster.waste()["gpus"].sum())
    waiting = cluster.workloads().query("state == 'pending'")["gpus"].sum()
    fits = 0 < added <= waiting + installed if existing == "keep" else round(added) == 0
    _require(fits, f"it adds {added:,.0f} GPUs to {installed:,.0f}, with {waiting:,.0f} asked for by waiting workloads")
    _require(held >= MUST_HOLD, f"it meets its target on only {held} of {UNSEEN_SEEDS} other seeds")
    plan = f"{len(scenario.steps)} steps with {added:,.0f} new GPUs"
    return measured.noting(f"{len(demand)} jobs; {plan} hold on {held} of {UNSEEN_SEEDS} other seeds")
