"""Predict what Kueue and the scheduler would do under a change: who is admitted, blocked, preempted or stuck, and why.

The steps of --scenario run first, then each -f as a step of its own.
"""

import argparse
from functools import reduce

from planner.base import gates, options, output
from planner.base.agreement import Agreement
from planner.base.scenario import Scenario
from planner.questions.outcome.api import Outcome
from planner.whatif.changes import HARMS


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_snapshots(parser)
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        default=[],
        metavar="MANIFEST",
        help="a file or folder to apply, or - for standard input",
    )
    options.add_namespace(parser)
    parser.add_argument(
        "--scenario", action="append", default=[], metavar="FILE", help="a scenario file; several run in order"
    )
    parser.add_argument("--requeue", action="store_true", help="end by readmitting all workloads under the new rules")
    parser.add_argument("--export", metavar="FILE", help="write the manifests that make the scenario true")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=(*HARMS, "any"),
        help="exit with status 1 if work is blocked, evicted (or preempted), admitted but unable to run, or any of "
        "these; every gate also fails if a queue becomes inactive, or if the change is not read whole, cannot be "
        "judged or never settles",
    )
    options.add_formats(parser)


def run(args: argparse.Namespace) -> int:
    options.check_manifests(args, args.filename)
    scenario = _scenario(args)
    session = options.load_session(args)
    outcome = Outcome(session, scenario, with_states=args.format == "json")
    if args.export:
        outcome.save_manifests(args.export)
    if args.format == "json":
        output.print_json(outcome.to_dict(), plain=True)
        output.print_caveats(outcome.printable_caveats())
    else:
        _print_tables(args, outcome, session.agreement)
    return gates.status(outcome.gate_failures(args.fail_on) if args.fail_on else [])


def _scenario(args: argparse.Namespace) -> Scenario:
    scenario = reduce(Scenario.then, [*map(Scenario.load, args.scenario)] or [Scenario("what-if")])
    for path in args.filename:
        scenario = scenario.apply(path, namespace=args.namespace)
    return scenario.requeue() if args.requeue else scenario


def _print_tables(args: argparse.Namespace, outcome: Outcome, agreement: Agreement) -> None:
    changes, evictions, totals = outcome.printable()
    shown = ["workload", "change", "before", "after", "gpus", "reason"]
    partial = "None to list. The first line says why that is not the whole answer."
    tables = [output.view(changes, columns=shown, limit=60, empty="Nothing changes." if outcome.is_whole else partial)]
    if evictions.values:
        shown = ["step", "workload", "preempted_by", "cause", "gpus", "run_hours", "gpu_hours_lost"]
        tables.append(output.view(evictions, columns=shown, limit=30))
    if totals.values:
        tables.append(output.view(totals, limit=60))
    output.emit(args, *tables, summary=outcome.summary(), caveats=agreement.caveats)
    if args.format == "text":
        output.say("\n".join(["", *outcome.instructions(), agreement.sentence]))
