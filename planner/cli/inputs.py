"""List what was read from the inputs, what was skipped, what is missing, and which answers that weakens."""

from __future__ import annotations

import argparse

from planner.cli import common, output


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_snapshots(parser)
    common.add_formats(parser)


def run(args: argparse.Namespace) -> int:
    output.emit(args, common.load_cluster(args).inputs())
    return common.ANSWERED
