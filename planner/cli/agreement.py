"""Check the model against the decisions that Kueue recorded in the snapshot, and list every disagreement."""

from __future__ import annotations

import argparse

from planner.cli import common, output


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_snapshots(parser)
    parser.add_argument("--strict", action="store_true", help="exit with status 1 on any disagreement")
    common.add_formats(parser)


def run(args: argparse.Namespace) -> int:
    table = common.load_cluster(args).agreement()
    output.emit(args, output.view(table, empty="No disagreements."), summary=table.attrs["summary"])
    return common.GATE_FAILED if args.strict and len(table) else common.ANSWERED
