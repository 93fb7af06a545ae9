"""The rows and their targets, which are for two cores. `python -m benchmarks.rows ROW [FILE]` measures one, as JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from benchmarks import capture, pending_fixes, recommend_week, report, review, work
from benchmarks.timing import Measurement

SMALLEST, LARGEST = 50, 5000
REPORT_COST = 1.5
CAPTURE_PEAK_MB = 2000
PLANNING_FLEET = 250, 500
"""Nodes and waiting workloads."""
YAML_MB_PER_SECOND, YAML_PEAK_MB, TENFOLD_COST, SUBMIT_GROWTH, ANTI_AFFINITY_COST = 15, 3000, 12, 3, 3

Results = Mapping[tuple[str, int], Measurement]
"""By row and nodes, which are 0 for a row without a generated fleet."""


class Row(NamedTuple):
    title: str
    measure: Callable[..., Measurement]
    seconds: float | None = None
    form: str = "json"
    """Of the fleet that it reads; empty if it reads none."""
    fleet: tuple[int, int | None] | None = None
    """Nodes and waiting workloads, where the target names its own fleet."""
    scales: bool = False
    """Whether the target for ten times the fleet applies."""
    anti_affinity: bool = False
    most_nodes: float = inf
    """It is not run on larger fleets."""


ROWS = {
    "help": Row("planner --help", work.show_help, 0.3, ""),
    "import": Row("import planner", work.import_planner, 0.3, ""),
    "recording": Row("whatif on the 1,000-node recording", work.recording, 0.85, ""),
    "selector": Row("a selector over 40,000 dynamic-MIG GPUs", work.selector, None, ""),
    "replay": Row("replay Kueue's baseline load", partial(work.replay, "baseline"), 5, ""),
    "replay-large": Row("replay Kueue's large load", partial(work.replay, "large"), 30, ""),
    "quota-usage": Row("30 days of 100 queues' quota, whole process", work.quota_usage, 10, ""),
    "one-chart": Row("a notebook of one chart, for comparison", report.one_chart, None, ""),
    "pending": Row("explain 500 waiting workloads", work.pending, 10, fleet=PLANNING_FLEET),
    "fixes": Row("fixes for 90% of the backlog", pending_fixes.measure, 10, fleet=(SMALLEST, None)),
    "fixes-large": Row("fixes for 90% of the backlog", pending_fixes.measure, 60, fleet=(500, None)),
    "fit": Row("the whole fit matrix", work.fit, 10, fleet=PLANNING_FLEET),
    "recommend": Row(
        "recommend for a week of demand, whole process",
        partial(recommend_week.recommend, existing="serving"),
        20,
        fleet=(recommend_week.NODES, None),
    ),
    "recommend-backlog": Row(
        "the same on top of the backlog",
        partial(recommend_week.recommend, existing="keep"),
        20,
        fleet=(recommend_week.NODES, None),
    ),
    "what-ifs": Row("submit, change a quota and fail a rack", work.what_ifs, fleet=(500, None)),
    "panel": Row("from a change in the panel to its drawn result", work.panel, 0.5, fleet=(500, None)),
    "anti-affinity": Row(
        "the same with anti-affinity on every job",
        partial(work.what_ifs, anti_affinity=True),
        fleet=(500, None),
        anti_affinity=True,
    ),
    "review": Row("review a change to two queues, whole process", review.two_queues, 10, fleet=(500, None)),
    "review-flavor": Row("review a change to a flavor, whole process", review.flavor, 10, fleet=(500, None)),
    "json.load": Row("Python's json.load, for comparison", work.json_load),
    "load": Row("load JSON", work.load, scales=True),
    "yaml": Row("load YAML", work.load, form="yaml", scales=True),
    "first": Row("the first answer after loading", work.first_answer, scales=True),
    "capture": Row("whatif on a capture, whole process", capture.whatif, 8, scales=True),
    "agreement": Row("agreement", work.agreement),
    "submit": Row("submit a job, with topology and preemption", work.submit, 0.05, scales=True),
    "quota": Row("change one quota", work.change_quota, 1, scales=True),
    "rack": Row("fail one rack", work.fail_rack, 0.5, scales=True),
    "replay-backlog": Row("replay the backlog to its end", work.replay_backlog, scales=True, most_nodes=500),
    "ledgers": Row("both ledgers", work.ledgers, 3, scales=True),
    "graph": Row("the graph with partitions", work.graph, 5),
    "joined": Row("the graph joined with quota and workloads", work.joined_graph, 5),
    "report": Row("the report, whole process", report.report, 20, scales=True),
}


def _in_time(measured: Measurement, seconds: float) -> str:
    return "met" if measured.wall <= seconds else "met in CPU time only" if measured.cpu <= seconds else "MISSED"


def _within(ratio: float, most: float) -> str:
    return f"{'met' if ratio <= most else 'MISSED'} ({ratio:.2f}x)"


def verdicts(name: str, nodes: int, results: Results) -> Iterator[str]:
    """Each target that these results can judge. Ratios compare CPU time, which other work disturbs least."""
    row, measured = ROWS[name], results[name, nodes]
    if row.seconds is not None:
        yield f"{row.seconds:g} s: {_in_time(measured, row.seconds)}"
    if name == "load" and (plain := results.get(("json.load", nodes))):
        yield f"json.load's time: {_within(measured.cpu / plain.cpu, 1)}"
        yield f"its memory: {_within(measured.peak_mb / plain.peak_mb, 1)}"
    if name == "anti-affinity" and (plain := results.get(("what-ifs", nodes))):
        yield f"{ANTI_AFFINITY_COST}x the time without: {_within(measured.cpu / plain.cpu, ANTI_AFFINITY_COST)}"
    if name == "report" and nodes == SMALLEST and (plain := results.get(("one-chart", 0))):
        yield f"{REPORT_COST}x a notebook of one chart: {_within(measured.cpu / plain.cpu, REPORT_COST)}"
    if name == "capture":
        yield f"{CAPTURE_PEAK_MB:,} MB: {'met' if measured.peak_mb < CAPTURE_PEAK_MB else 'MISSED'}"
    if name == "yaml":
        yield f"{YAML_MB_PER_SECOND} MB/s: {_in_time(measured, measured.file_mb / YAML_MB_PER_SECOND)}"
        yield f"{YAML_PEAK_MB:,} MB: {'met' if measured.peak_mb < YAML_PEAK_MB else 'MISSED'}"
    if row.scales and (tenth := results.get((name, nodes // 10))):
        most = SUBMIT_GROWTH if name == "submit" and nodes == LARGEST else TENFOLD_COST
        yield f"{most}x the time at {nodes // 10:,} nodes: {_within(measured.cpu / tenth.cpu, most)}"
        yield f"{TENFOLD_COST}x the memory: {_within(measured.peak_mb / tenth.peak_mb, TENFOLD_COST)}"


if __name__ == "__main__":
    print(json.dumps(ROWS[sys.argv[1]].measure(*map(Path, sys.argv[2:]))))
