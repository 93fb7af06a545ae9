"""Measure time and peak memory on seeded synthetic fleets, each row in a fresh process, against the targets.

A fleet has 8 GPUs, 30 pods and 10 workloads for each node, a queue for every 5 nodes, and a tenth of its nodes on
dynamic MIG. The exit status is 1 if a row fails or gives a wrong answer; a missed target is only reported.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing import get_context
from pathlib import Path

from benchmarks.dumps import dump_path, write_dump
from benchmarks.fleets import NODES_PER_RACK, Size
from benchmarks.rows import LARGEST, ROWS, verdicts
from benchmarks.timing import Measurement

ROOT = Path(__file__).resolve().parents[1]
_LINE = "{:<44}{:>6}{:>9}{:>9}{:>9}  {}"


def _nodes(text: str) -> int:
    if not text.isdecimal() or not int(text) or int(text) % NODES_PER_RACK:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive multiple of {NODES_PER_RACK}")
    return int(text)


def _runs(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--sizes", nargs="+", type=_nodes, default=[50, 500, LARGEST], metavar="NODES", help="default: 50 500 5000"
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--runs", type=_runs, default=1, help="of each row; the median by wall time counts (default: 1)"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(tempfile.gettempdir(), f"planner-benchmarks-{os.getuid()}"),
        help="where fleets are kept between runs; the largest takes 3 GB (default: %(default)s)",
    )
    parser.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for one row (default: 900)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def _plan(args: argparse.Namespace) -> Iterator[tuple[str, Size | None]]:
    chosen = {name: row for name, row in ROWS.items() if name in args.rows}
    for name, row in chosen.items():
        if row.fleet or not row.form:
            yield name, Size(*row.fleet, args.seed, row.anti_affinity) if row.fleet else None
    for nodes in sorted(set(args.sizes)):
        for name, row in chosen.items():
            if row.form and not row.fleet and nodes <= row.most_nodes:
                yield name, Size(nodes, seed=args.seed)


def _fleet_file(size: Size, form: str, cache: Path) -> Path:
    path = dump_path(size, form, cache.resolve())
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        # A child inherits its parent's peak memory, so this process must stay small.
        writer = get_context("spawn").Process(target=write_dump, args=(size, path))
        writer.start()
        writer.join()
        if writer.exitcode:
            raise RuntimeError(f"could not write {path}")
    return path


def _measure(name: str, size: Size | None, args: argparse.Namespace) -> Measurement:
    command = [sys.executable, "-m", "benchmarks.rows", name]
    if size:
        command.append(str(_fleet_file(size, ROWS[name].form, args.cache)))
    # An installed package has its bytecode, whatever this shell's settings.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env.setdefault("PYTHONPYCACHEPREFIX", str(args.cache.resolve() / "bytecode"))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=pipe, stderr=pipe, text=True, process_group=0) as child:
        try:
            out, err = child.communicate(timeout=args.timeout)
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"no answer in {args.timeout:g} s") from None
        finally:
            if child.returncode is None:
                # The whole group, as a row may have started a command of its own.
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        raise RuntimeError(err.strip().rpartition("\n")[2] or f"status {child.returncode}")
    return Measurement(*json.loads(out.splitlines()[-1]))


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    machine = f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}, Python {platform.python_version()}"
    print(f"{machine}, load average {os.getloadavg()[0]:.1f}")
    print(_LINE.format("work", "nodes", "wall s", "CPU s", "peak MB", "target"))
    results: dict[tuple[str, int], Measurement] = {}
    records: list[dict[str, object]] = []
    for name, size in _plan(args):
        nodes = size.nodes if size else 0
        label = ROWS[name].title, nodes or ""
        try:
            runs = sorted(_measure(name, size, args) for _ in range(args.runs))
        except RuntimeError as error:
            records.append({"row": name, "nodes": nodes, "error": str(error)})
            print(_LINE.format(*label, "", "", "", f"FAILED: {error}"), flush=True)
        else:
            measured = results[name, nodes] = runs[len(runs) // 2]
            if len(runs) > 1:
                measured = measured.noting(f"{measured.note} [{runs[0].wall:.3f} to {runs[-1].wall:.3f} s]".lstrip())
            judged = list(verdicts(name, nodes, results))
            records.append({"row": name, "nodes": nodes, **measured._asdict(), "targets": judged})
            figures = f"{measured.wall:.3f}", f"{measured.cpu:.3f}", f"{measured.peak_mb:,.0f}"
            print(f"{_LINE.format(*label, *figures, '; '.join(judged)).rstrip()}\n    {measured.note}", flush=True)
        if args.json:
            args.json.write_text(json.dumps({"machine": machine, "results": records}, indent=2) + "\n")
    return int(len(results) < len(records))


if __name__ == "__main__":
    sys.exit(main())
