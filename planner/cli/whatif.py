"""Predict what Kueue and the scheduler would do under a change: who is admitted, blocked, preempted or stuck, and why.

The steps of --scenario run first, then each -f as a step of its own.
"""

from __future__ import annotations

import argparse
from functools import reduce
from typing import TYPE_CHECKING

from planner.cli import common, output

if TYPE_CHECKING:
    from planner.api.outcome import Outcome
    from planner.api.scenario import Scenario

GATES = {"blocked": ("blocked",), "evicted": ("evicted", "preempted"), "cannot-run": ("cannot_run",)}


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_snapshots(parser)
    parser.add_argument(
        "-f", "--filename", action="append", default=[], metavar="MANIFEST", help="a file or folder to apply"
    )
    parser.add_argument(
        "--scenario", action="append", default=[], metavar="FILE", help="a scenario file; several run in order"
    )
    parser.add_argument("--requeue", action="store_true", help="end by readmitting all workloads under the new rules")
    parser.add_argument("--export", metavar="FILE", help="write the manifests that make the scenario true")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=[*GATES, "any"],
        help="exit with status 1 if work is blocked, evicted (or preempted), admitted but unable to run, or any of "
        "these; a scenario that never settles, or has a job of a kind that is not modelled, fails every gate",
    )
    common.add_formats(parser)


def run(args: argparse.Namespace) -> int:
    from planner.api.outcome import Outcome

    scenario = _scenario(args)
    outcome = Outcome(common.load_cluster(args), scenario, with_states=args.format == "json")
    if args.export:
        outcome.save_manifests(args.export)
    if args.format == "json":
        output.print_json(outcome.to_dict())
        output.print_caveats(outcome._caveats)
    else:
        _print_tables(args, outcome)
    return _gate(args.fail_on, outcome)


def _scenario(args: argparse.Namespace) -> Scenario:
    from planner.api.scenario import Scenario

    scenario = reduce(Scenario.then, [*map(Scenario.load, args.scenario)] or [Scenario("what-if")])
    for path in args.filename:
        scenario = scenario.apply(path)
    return scenario.requeue() if args.requeue else scenario


def _print_tables(args: argparse.Namespace, outcome: Outcome) -> None:
    from planner.analysis.outcome_totals import TOTALS
    from planner.analysis.outcomes import CHANGES, EVICTIONS, change_rows, eviction_rows

    result, agreement = outcome._result, outcome._cluster._agreement
    shown = ["workload", "change", "before", "after", "gpus", "reason"]
    tables = [output.view(CHANGES.rows(change_rows(result)), columns=shown, limit=60, empty="Nothing changes.")]
    if result.losses:
        shown = ["step", "workload", "preempted_by", "cause", "gpus", "run_hours", "gpu_hours_lost"]
        tables.append(output.view(EVICTIONS.rows(eviction_rows(result)), columns=shown, limit=30))
    if outcome._total_rows:
        tables.append(output.view(TOTALS.rows(outcome._total_rows), limit=60))
    output.emit(args, *tables, summary=outcome.summary(), caveats=(*outcome._caveats, *agreement.caveats))
    if args.format == "text":
        output.say("\n".join(["", *outcome.instructions(), agreement.sentence]))


def _gate(gates: list[str], outcome: Outcome) -> int:
    kinds = {kind for gate, named in GATES.items() if gate in gates or "any" in gates for kind in named}
    # A preemption that leaves its victim waiting has blocked it as well.
    failing = [
        change
        for change in outcome._result.changes
        if change.kind in kinds
        or ("blocked" in kinds and change.after.state == "pending" and change.before.state != "pending")
        or ("cannot_run" in kinds and change.after.placement.status == "cannot_run" != change.before.placement.status)
    ]
    if failing or (gates and not outcome.settled):
        names = ", ".join(f"{change.workload} ({change.kind})" for change in failing[:10])
        more = f" and {len(failing) - 10} more" if len(failing) > 10 else ""
        output.warn(f"Gate failed: {names or 'the scenario never settles'}{more}.")
        return common.GATE_FAILED
    if gates and outcome._left_out:
        output.warn(f"Gate failed: it cannot judge {', '.join(outcome._left_out)}.")
        return common.GATE_FAILED
    return common.ANSWERED
