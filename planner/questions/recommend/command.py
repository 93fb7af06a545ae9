"""Find the quotas, limits and nodes that meet a target wait.

It exits with 1 if the target cannot be met, or if inputs that bear on it were skipped or are missing.
"""

import argparse
from collections.abc import Iterable
from typing import Any

from planner.base import gates, output
from planner.base import options as common
from planner.base.session import Session
from planner.base.workers.choice import add_workers
from planner.errors import InputError
from planner.questions.recommend.api import Recommend, Recommendation
from planner.questions.replay.command import TEXT_ROWS, add_demand, model_options, read_demand
from planner.snapshot.caveats import Caveat
from planner.sources.exports import save_all

TABLES = ("actions", "purchases", "quotas", "waits", "checks", "curve", "runway")


def add_search(parser: argparse.ArgumentParser) -> None:
    """Add the options that `recommend` and `plan` share."""
    target = parser.add_argument_group("target")
    target.add_argument("--wait", required=True, metavar="TIME", help="the longest acceptable wait, such as 2h")
    target.add_argument("--percentile", type=float, default=95, help="the percent of jobs within it (default: 95)")
    target.add_argument("--scope", choices=("queue", "cluster"), default="queue", help="in each queue, or overall")
    target.add_argument("--rack-down", action="store_true", help="meet it with one rack down")
    add_demand(parser)
    means = parser.add_argument_group("means")
    means.add_argument("--prices", metavar="FILE", help="prices per GPU-hour: seek the cheapest nodes, not the fewest")
    means.add_argument(
        "--node-type",
        action="append",
        default=[],
        metavar="NAME",
        help="a node, flavor or GPU model to buy; repeatable",
    )
    means.add_argument(
        "--levers",
        metavar="LIST",
        help="how waste may be recovered: none, or some of quota, limits, no_limits, rebalance, cohort, packing, "
        "uncordon, flavors, overcommit (default: all; in a plan by month, all but overcommit)",
    )
    means.add_argument("--keep", action="append", default=[], metavar="QUEUE", help="leave it as it is; repeatable")
    means.add_argument("--seeds", type=common.positive_int, default=12, help="how many it is chosen on (default: 12)")
    add_workers(parser)


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("percentile", "scope", "rack_down", "prices", "keep", "seeds", "workers", "dask")
    options = {name: getattr(args, name) for name in names} | model_options(args) | {"node_types": args.node_type}
    if args.levers is not None:
        options["levers"] = [lever for lever in args.levers.replace(",", " ").split() if lever != "none"]
    return options


def exit_status(met: bool, session: Session, existing: str | None, caveats: Iterable[Caveat]) -> int:
    """Return 0 only for a target that is met on the whole cluster, and print what of the cluster is unknown."""
    kinds = (*(gates.QUEUE_KINDS if existing == "clear" else gates.ADMISSION_KINDS), *gates.PLACEMENT_KINDS)
    return gates.status_of_findings(not met, gates.unjudged_snapshot(session.as_read, caveats, kinds))


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_snapshots(parser)
    add_search(parser)
    parser.add_argument("--months-ahead", type=int, default=0, metavar="N", help="plan for that month, at --growth")
    parser.add_argument("--max-nodes", type=int, metavar="N", help="add at most so many; 0 buys nothing")
    parser.add_argument("--curve", action="store_true", help="also show the wait against fleet size")
    parser.add_argument("--table", choices=TABLES, help="show only this table (with --json or --csv: actions)")
    parser.add_argument("--save-scenario", metavar="FILE", help="write the recommendation as a scenario file")
    parser.add_argument("--save-manifests", metavar="FILE", help="write the manifests to apply")
    common.add_formats(parser)


def _shown(args: argparse.Namespace, found: Recommendation) -> list[str]:
    if args.table or args.format != "text":
        return [args.table or ("curve" if args.curve else "actions")]
    wanted = {"actions": True, "waits": found.compared, "curve": args.curve, "runway": args.growth}
    return [name for name in wanted if wanted[name]]


def run(args: argparse.Namespace) -> int:
    if args.table == "runway" and not args.growth:
        raise InputError("the runway needs a growth", field="--growth", mend="Give one such as 10%.")
    session = common.load_session(args)
    demand = read_demand(args, session)
    if demand is None:
        raise InputError("there is no demand to plan for", mend="Give --trace, --workloads or --generate.")
    options = search_options(args) | {name: getattr(args, name) for name in ("max_nodes", "growth", "months_ahead")}
    found = Recommend(session)(demand, args.wait, **options)
    texts = {args.save_scenario: found.scenario.to_yaml()} if args.save_scenario else {}
    if args.save_manifests:
        texts[args.save_manifests] = found.outcome.to_yaml()
    if found.scenario.steps or not found.interrupted:  # An earlier plan is not replaced by no plan at all.
        save_all(texts, found.scenario.plan.inputs)
    tables, interrupted = {"actions": found.actions()}, found.interrupted
    try:
        tables = tables if interrupted else {name: getattr(found, name)() for name in _shown(args, found)}
    except KeyboardInterrupt:
        output.warn("The further replays were interrupted, so only the actions are shown.")
        interrupted = True
    summary = [found.summary(), *([tables["runway"].attrs["summary"]] if "runway" in tables else [])]
    if "actions" in tables and found.scenario.steps and args.format == "text":
        summary.append(f"Applied to the snapshot, the {found.outcome.summary()}")
    views = [
        output.view(table, columns=["action"] if name == "actions" else None, limit=TEXT_ROWS, empty="None.")
        for name, table in tables.items()
    ]
    if (found.interrupted or not found.met) and args.format != "text":
        output.warn(found.summary())
    output.emit(args, *views, summary="\n".join(summary))
    if interrupted:
        return common.INTERRUPTED
    return exit_status(found.met, session, args.existing, found.actions().attrs["caveats"])
