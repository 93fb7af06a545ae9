"""Reports: one, or a batch with an index page."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from planner.errors import Advice, InputError, PlannerError
from planner.examples import bundled
from planner.files import PathLike, check_writable, write_text
from planner.report.blocks import callout, escape
from planner.report.notebook import Notebook, Paths, paths
from planner.sources.exports import MetricsPath, check_export, input_paths, save

_REPORT_MARK = b".pl-table"
"""Every page has this selector in its styles."""
_SUFFIXES = re.compile(r"(\.(json|ya?ml|gz|tgz|tar|zip))+$")


@dataclass(frozen=True)
class ReportRun:
    """One report of a batch. If `error` is not empty the run failed, and `path` is as it was before."""

    name: str
    path: Path
    headline: str = ""
    error: str = ""


def write_report(
    snapshot: Paths = None,
    output: PathLike = "report.html",
    *,
    notebook: PathLike = "report",
    scenarios: Paths = None,
    parameters: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Path:
    """Run a notebook on a snapshot and write it as one self-contained HTML file.

    `snapshot` is a path or a list of paths; without one the bundled example is used. `notebook` is a bundled
    notebook's name or the path of your own, and `parameters` sets its other parameters. If the run fails, a file
    already at `output` is kept.
    """
    found = Notebook.find(notebook)
    with _spooling() as spool:
        given = _parameters(found, spool(paths(snapshot)), spool(paths(scenarios)), parameters or {})
        _write(found, given, Path(output), progress)
    return Path(output)


def write_reports(
    snapshots: Sequence[Paths],
    folder: PathLike = "reports",
    *,
    notebooks: Sequence[PathLike] = ("report",),
    scenarios: Paths = None,
    each_scenario: bool = False,
    parameters: Mapping[str, Any] | None = None,
    on_run: Callable[[ReportRun], None] | None = None,
) -> list[ReportRun]:
    """Write a report for each snapshot and notebook into a folder, with an `index.html`.

    Scenarios appear side by side in each report; with `each_scenario`, or in a notebook that takes only one, each gets
    a report of its own. A parameter goes to the notebooks that have it. A failed run is recorded in the result and on
    the index page, and the others go on. `on_run` is called after each run.
    """
    found = [Notebook.find(name) for name in notebooks]
    parameters = parameters or {}
    for notebook in found[:1]:
        notebook.check({name: None for name in parameters if not any(name in other.defaults for other in found)})
    runs: list[ReportRun] = []
    folder = Path(folder).expanduser()
    _check_is_report(folder / "index.html")
    with _spooling() as spool:
        changes = spool(paths(scenarios))
        clusters = [spool(paths(snapshot)) for snapshot in ([snapshots] if isinstance(snapshots, str) else snapshots)]
        stems = _distinct_stems(clusters)
        anyone_takes_scenarios = any({"scenario", "scenarios"} & notebook.defaults.keys() for notebook in found)
        planned = [
            (stem, cluster, notebook, *scenario_set)
            for (stem, cluster), notebook in product(zip(stems, clusters, strict=True), found)
            for scenario_set in _scenario_sets(notebook, changes, each_scenario, anyone_takes_scenarios)
        ]
        for stem, cluster, notebook, chosen, alone in planned:
            parts = [stem, *([notebook.path.stem] if len(found) > 1 else []), *map(_stem, chosen if alone else [])]
            own = {name: value for name, value in parameters.items() if name in notebook.defaults}
            name, path = " / ".join(parts), _unused_path(folder, parts, runs)
            try:
                _check_is_report(path)
                run = ReportRun(name, path, _write(notebook, _parameters(notebook, cluster, chosen, own), path))
            except (PlannerError, OSError) as error:
                run = ReportRun(name, path, error=str(error))
            runs.append(run)
            write_text(folder / "index.html", _index(runs, len(planned)))  # now, in case the batch is interrupted
            if on_run:
                on_run(run)
    return runs


def _scenario_sets(
    notebook: Notebook, scenarios: list[str], separately: bool, anyone_takes_them: bool
) -> list[tuple[list[str], bool]]:
    """Return the scenarios of each run of this notebook, and whether the run is named after its scenario."""
    if anyone_takes_them and not {"scenario", "scenarios"} & notebook.defaults.keys():
        return [([], False)]
    if scenarios and (separately or "scenarios" not in notebook.defaults):
        return [([scenario], True) for scenario in scenarios]
    return [(scenarios, False)]


def _parameters(
    notebook: Notebook, snapshot: list[str], scenarios: list[str], others: Mapping[str, Any]
) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if snapshot:
        given["snapshot"] = snapshot[0] if len(snapshot) == 1 else snapshot
    if scenarios and "scenarios" not in notebook.defaults and "scenario" in notebook.defaults:
        if len(scenarios) > 1:
            hint = Advice("For a report on each, use {}.", "write_reports", "--each-scenario")
            raise InputError("takes one scenario", file=notebook.path.name, mend=hint)
        given["scenario"] = scenarios[0]
    elif scenarios:
        given["scenarios"] = scenarios
    if twice := sorted(given.keys() & others.keys()):
        raise InputError(f"the parameter {twice[0]!r} is given twice", mend="Give it one way only.")
    return given | dict(others)


def _write(notebook: Notebook, parameters: Mapping[str, Any], output: Path, progress: bool = False) -> str:
    """Write one report and return its headline."""
    from planner.report.export import export, headline

    notebook.check(parameters)
    inputs = _inputs(notebook, parameters)
    check_export(output, inputs)
    about = ", ".join(Path(path).resolve().name for path in paths(parameters.get("snapshot")))
    check_writable(output)
    executed = notebook.run(parameters, progress=progress)
    page = export(executed, name=notebook.path.stem, about=about, parameters=notebook.defaults)
    save(output, page, inputs)
    return headline(page)


def _inputs(notebook: Notebook, parameters: Mapping[str, Any]) -> list[str | MetricsPath]:
    """Return every path that the notebook may read: its own, its parameters' and those that its scenarios include."""
    values = {**notebook.defaults, **parameters}
    named = {
        name: paths(value) for name, value in values.items() if isinstance(value, str | os.PathLike | list | tuple)
    }
    metrics = input_paths(*named.pop("metrics", ()))
    found = [*input_paths(notebook.path, *(path for group in named.values() for path in group))]
    found += () if named.get("snapshot") else input_paths(bundled("data"))
    for path in (*named.get("scenario", ()), *named.get("scenarios", ())):
        from planner.sources.scenario_files import read_scenario  # It imports the engine.

        with suppress(InputError):  # The notebook reports it, and nothing is written.
            found += read_scenario(path).inputs
    return [*filter(os.path.exists, found), *map(MetricsPath, metrics)]


def _is_report(path: Path) -> bool:
    return path.is_file() and _REPORT_MARK in path.read_bytes()


def _check_is_report(path: Path) -> None:
    """Raise an InputError if a page that is no report has a name that a batch has chosen."""
    if path.is_file() and not _is_report(path):
        raise InputError("is not an earlier report", file=str(path), mend="Choose another folder, or move it away.")


@contextmanager
def _spooling() -> Iterator[Callable[[list[str]], list[str]]]:
    """Yield a function that copies pipes to files, which the notebook's kernel, another process, can read."""
    with tempfile.TemporaryDirectory(prefix="planner-") as folder:
        copies: dict[str, str] = {}

        def spool(path: str) -> str:
            is_pipe = path == "-" or path.startswith(("/dev/fd/", "/dev/stdin")) or Path(path).is_fifo()
            if is_pipe and path not in copies:
                copies[path] = str(Path(folder, "stdin" if path == "-" else f"pipe-{len(copies) + 1}"))
                Path(copies[path]).write_bytes(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
            return copies.get(path, path)

        try:
            yield lambda given: [spool(path) for path in given]
        except InputError as error:
            for path, copy in copies.items():
                error.problem = error.problem.replace(copy, "standard input" if path == "-" else path)
            raise


def _stem(path: str) -> str:
    return _SUFFIXES.sub("", Path(path).resolve().name)


def _distinct_stems(clusters: Sequence[list[str]]) -> list[str]:
    """Return a name for each snapshot. Snapshots with the same name get their folder's name in front."""
    stems = [_stem(cluster[0]) if cluster else "example" for cluster in clusters]
    return [
        f"{Path(cluster[0]).resolve().parent.name}-{stem}" if cluster and stems.count(stem) > 1 else stem
        for stem, cluster in zip(stems, clusters, strict=True)
    ]


def _unused_path(folder: Path, parts: Sequence[str], runs: Sequence[ReportRun]) -> Path:
    stem = "--".join(re.sub(r"[^\w.]+", "-", part).strip("-.")[:60] or "report" for part in parts)
    taken = {"index", *(run.path.stem.lower() for run in runs)}
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem}-{number}"
    return folder / f"{name}.html"


def _index(runs: Sequence[ReportRun], planned: int) -> str:
    from planner.report.export import page

    rows = []
    for run in runs:
        name, link = escape(run.name), f'<a href="{escape(run.path.name)}">'
        if run.error:
            kept = f" {link}The report of an earlier run</a> was kept." if _is_report(run.path) else ""
            rows.append(f"<tr><td>{name}</td><td><strong>Failed.</strong> {escape(run.error)}{kept}</td></tr>")
        else:
            rows.append(f"<tr><td>{link}{name}</a></td><td>{escape(run.headline)}</td></tr>")
    built = sum(not run.error for run in runs)
    left = [f"The batch is still running or was stopped: {planned - len(runs)} to go."] if len(runs) < planned else []
    summary = callout(f"Built {built} of {planned}.", left, "bad" if built < len(runs) else "warn" if left else "good")
    table = f"<table><thead><tr><th>Report</th><th>Conclusion</th></tr></thead><tbody>{''.join(rows)}</tbody></table>"
    return page("Reports", f'<h1>Reports</h1>{summary}<div class="pl-table">{table}</div>')
