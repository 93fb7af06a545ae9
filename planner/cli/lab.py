"""Copy the notebooks and the example data to a folder, and open JupyterLab there.

With a SNAPSHOT, the copies are set to read it. A file that you have changed or saved is never replaced.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from planner.base import options, output
from planner.errors import InputError, PlannerError
from planner.examples import bundled
from planner.files import PathLike, write_text
from planner.report.notebook import Notebook, assignments, kernel_spec, paths, tags
from planner.sources.exports import input_paths, save_all

FIRST_NOTEBOOK = "fleet-overview.ipynb"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_snapshots(parser, required=False)
    add = parser.add_argument
    add("--dir", metavar="FOLDER", default="planner-notebooks", help="where the copies go (default: %(default)s)")
    add("--copy-only", action="store_true", help="copy, but do not start JupyterLab")
    add("--no-browser", action="store_true", help="print JupyterLab's address rather than open it")
    add("--port", type=options.positive_int, help="the port for JupyterLab")
    add(
        "--jupyter",
        metavar="OPTION",
        action="append",
        default=[],
        help="pass an option on to JupyterLab, as in --jupyter=--allow-root; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    folder = Path(args.dir)
    parameters = _parameters(args)
    kept = prepare(folder, parameters)
    output.warn(f"The notebooks are in {folder.resolve()}")
    if kept:
        output.warn(f"Kept as you left them: {', '.join(kept)}")
    wanted = {"snapshot": "", "kueue_version": ""} | parameters
    if stale := [name for name in kept if name.endswith(".ipynb") and _differs(folder / name, wanted)]:
        settings = "; ".join(f"{name} = {value!r}" for name, value in wanted.items())
        output.warn(f"Still set to read another snapshot: {', '.join(stale)}")
        output.warn(f"Use --dir for fresh copies, or set in their first code cell: {settings}")
    if args.copy_only:
        return options.ANSWERED
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}", *args.jupyter]
    command += ["--no-browser"] if args.no_browser else []
    command += [f"--port={args.port}"] if args.port else []
    if FIRST_NOTEBOOK not in stale and not any("default_url" in option for option in args.jupyter):
        command.append(f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}")
    if os.name == "posix":  # become JupyterLab, so that signals reach it and nothing is left behind
        sys.stderr.flush()
        os.execve(sys.executable, command, jupyter_environment(folder))
    return subprocess.call(command, env=jupyter_environment(folder))


def _differs(notebook: Path, parameters: dict[str, Any]) -> bool:
    """Return whether a saved notebook gives any of these parameters another value."""
    try:
        values = Notebook.find(notebook).defaults
    except PlannerError:
        return False  # JupyterLab will say what is wrong with it
    return any(values.get(name, value) != value for name, value in parameters.items())


def _parameters(args: argparse.Namespace) -> dict[str, Any]:
    for path in args.snapshots:
        if path == "-" or path.startswith("/dev/"):
            raise InputError("notebooks cannot read a pipe again and again", mend="Save the snapshot to a file first.")
        if not path or not Path(path).exists():
            raise InputError("no such file or folder", file=path, mend="Check the path.")
    found = [str(Path(path).resolve()) for path in args.snapshots]
    given = {"snapshot": found[0] if len(found) == 1 else found, "kueue_version": args.kueue_version}
    return {name: value for name, value in given.items() if value}


_STATE = ".planner"


def prepare(folder: Path, parameters: Mapping[str, Any]) -> list[str]:
    """Copy the notebooks, with these parameters, and the example data. Return the edited files, which are kept."""
    record = folder / _STATE / "copied.json"
    copied = _read_record(record)
    kept = []
    changed: dict[PathLike, bytes] = {}
    for name, content in _contents(parameters):
        path = folder / name
        if path.exists() and _digest(path.read_bytes()) not in (copied.get(name), _digest(content)):
            kept.append(name)
            continue
        if not path.exists() or path.read_bytes() != content:
            changed[path] = content
        copied[name] = _digest(content)
    save_all(changed, input_paths(*paths(parameters.get("snapshot"))))
    write_text(record, json.dumps(copied, indent=1))
    write_text(folder / _STATE / "kernels" / "python3" / "kernel.json", json.dumps(kernel_spec(), indent=1))
    return kept


def jupyter_environment(folder: Path) -> dict[str, str]:
    """Return the environment in which JupyterLab's default kernel is the one that has this package."""
    search = [str((folder / _STATE).resolve()), *filter(None, [os.environ.get("JUPYTER_PATH")])]
    return {**os.environ, "JUPYTER_PATH": os.pathsep.join(search)}


def _contents(parameters: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(bundled("notebooks").glob("*.ipynb")):
        notebook = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            if "parameters" in tags(cell):
                cell["source"] = _assign("".join(cell["source"]), parameters).splitlines(keepends=True)
        yield path.name, (json.dumps(notebook, indent=1) + "\n").encode()
    data = bundled("data")
    for path in sorted(data.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            yield f"data/{path.relative_to(data).as_posix()}", path.read_bytes()


def _assign(source: str, parameters: Mapping[str, Any]) -> str:
    """Return the cell with new values in its assignments, and its comments intact."""
    for name, value in parameters.items():
        if old := assignments(source).get(name):
            lines = source.encode().splitlines(keepends=True)  # ast counts columns in bytes
            before = b"".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
            after = b"".join(lines[(old.end_lineno or old.lineno) - 1 :])[old.end_col_offset :]
            source = f"{before.decode()}{value!r}{after.decode()}"
    return source


def _read_record(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}  # with no record, whatever differs counts as edited


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
