"""Plan month by month: the waste to recover, what to order and when, and the quota to change.

It exits with 1 if the target is missed in any month, or if inputs that bear on it were skipped or are missing.
"""

import argparse

from planner.base import options as common
from planner.base import output
from planner.errors import InputError
from planner.kube.validation.basics import check_count
from planner.questions.plan.api import Plan
from planner.questions.recommend.command import add_search, exit_status, search_options
from planner.questions.replay.command import TEXT_ROWS, read_demand
from planner.sources.exports import save_all

TABLES = ("months", "actions", "orders", "quotas", "waits", "checks")
_SHOWN = {
    "actions": ["month", "action", "gpus", "cost_per_month"],
    "months": ["month", "demand_gpus", "peak_gpus", "usable_gpus", "cost_per_month", "wait_hours", "seeds_met", "met"],
}


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_snapshots(parser)
    add_search(parser)
    add = parser.add_argument_group("plan").add_argument
    add("--team-growth", metavar="FILE", help="a CSV file of team and monthly growth, in place of one --growth")
    add("--months", type=int, default=12, metavar="N", help="the last month to plan; now is month 0 (default: 12)")
    add("--lead-months", type=int, default=3, metavar="N", help="from an order until its nodes serve (default: 3)")
    add("--monthly-budget", type=float, metavar="AMOUNT", help="the most that all new nodes may cost in a month")
    parser.add_argument("--table", choices=TABLES, help="show only this table (with --json or --csv: months)")
    parser.add_argument("--save-scenario", metavar="FILE", help="write the changes up to --save-month as a scenario")
    parser.add_argument("--save-month", type=int, default=0, metavar="N", help="the month to save (default: 0)")
    common.add_formats(parser)


def run(args: argparse.Namespace) -> int:
    if (args.growth is None) == (args.team_growth is None):
        raise InputError("a plan needs one source of growth", mend="Give either --growth RATE or --team-growth FILE.")
    check_count(args.save_month, "--save-month", 0, max(args.months, 0))
    session = common.load_session(args)
    # The plan grows the demand by month, so generated jobs must not also grow while they arrive.
    demand = read_demand(argparse.Namespace(**vars(args) | {"growth": None}), session)
    if demand is None:
        raise InputError("there is no demand to plan for", mend="Give --trace, --workloads or --generate.")
    options = search_options(args) | {name: getattr(args, name) for name in ("months", "lead_months", "monthly_budget")}
    plan = Plan(session)(demand, args.wait, growth=args.team_growth or args.growth, **options)
    if args.save_scenario:
        scenario = plan.scenario(args.save_month)
        save_all({args.save_scenario: scenario.to_yaml()}, scenario.plan.inputs)
    whole = args.table or args.format != "text"
    shown = {args.table or "months": None} if whole else _SHOWN
    views = []
    for name, columns in shown.items():
        kept = columns and [column for column in columns if args.prices or "cost" not in column]
        views.append(output.view(getattr(plan, name)(), columns=kept, limit=TEXT_ROWS, empty="None."))
    if not plan.met and args.format != "text":
        output.warn(plan.summary())
    output.emit(args, *views, summary=plan.summary())
    return exit_status(plan.met, session, args.existing, plan.months().attrs["caveats"])
