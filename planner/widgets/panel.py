"""The what-if panel for JupyterLab."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd

from planner.api.cluster import Cluster
from planner.base.scenario import Scenario
from planner.base.size_classes import SizeClasses, Sizes, catalogue_of
from planner.base.tables import as_rows, caveats_of, why_empty
from planner.base.theme import DARK_STYLE, keep_charts_local
from planner.capacity.gpu_use import GpuUse
from planner.capacity.ledger import build_ledger
from planner.errors import InputError, PlannerError
from planner.questions.outcome.api import Outcome
from planner.questions.outcome.charts import before_after, ledger_before_after
from planner.questions.waste.tables import waste_table
from planner.report import blocks
from planner.snapshot.collector import collector_paused
from planner.sources.exports import check_export
from planner.text import counted
from planner.whatif.steps.jobs import Submit
from planner.widgets import controls
from planner.widgets.controls import Callback, button, markup, row
from planner.widgets.draft import Draft
from planner.widgets.forms import ExclusionForm, FailureForm, JobsForm, MigForm, QuotaForm

_STYLE = """
.pl-panel .pl-field { flex-direction: column; align-items: stretch; height: auto; }
.pl-panel .pl-field > .widget-label { width: auto; height: 20px; line-height: 20px; margin: 0; text-align: left;
  color: var(--jp-content-font-color2); }
.pl-panel .pl-field > input, .pl-panel .pl-field > select { flex: none; width: 100%; }
.pl-panel .pl-field.widget-dropdown > select { height: var(--jp-widgets-inline-height); }
.pl-panel .widget-html-content { min-width: 0; }
.pl-panel pre.pl-code { max-height: 26em; line-height: 1.5; }
.pl-panel .pl-stale { opacity: .4; }
"""


def panel(cluster: Cluster, scenario: Scenario | str | os.PathLike[str] | None = None, *, sizes: Sizes = None) -> Panel:
    """Return a live what-if panel for quotas, exclusions, size class counts, MIG layouts and failures.

    Leave it as the last value of a cell in JupyterLab. `scenario` is one to start from, or the path of its file, and
    `sizes` are the size classes on offer, by default those of the scenario or else those that suit the cluster.

    >>> what_if = planner.panel(planner.load(planner.example_path()), planner.example_path("scenarios/lend-quota"))
    >>> what_if.outcome.counts()
    {'admitted': 2}
    """
    if not isinstance(cluster, Cluster):
        raise InputError(f"a {type(cluster).__name__} is not a cluster", mend="Pass what `planner.load` returns.")
    if not isinstance(scenario, Scenario):
        scenario = Scenario.load(scenario) if scenario else Scenario()
    if sizes is None:
        sized = [step for step in scenario.plan.steps if isinstance(step, Submit) and step.size_class]
        catalogues = (step.catalogue for step in sized if step.catalogue)
        sizes = next(catalogues, None) if sized else SizeClasses.for_cluster(cluster)
    with collector_paused():
        opened = Panel(Draft(cluster, scenario), sizes, scenario.plan.source)
        gc.collect()  # So much is new that a pass over the whole fleet would otherwise hold up the first edit.
    return opened


class Panel:
    """What `planner.panel` returns. Other cells can read its `scenario` and `outcome` at any time."""

    def __init__(self, draft: Draft, sizes: Sizes, file: str) -> None:
        self._draft = draft
        self._quotas, self._exclusions = QuotaForm(draft, self._attempt), ExclusionForm(draft, self._attempt)
        self._jobs = JobsForm(draft, self._attempt, catalogue_of(sizes))
        self._mig, self._failures = MigForm(draft, self._attempt), FailureForm(draft, self._attempt)
        self._forms = (self._quotas, self._exclusions, self._jobs, self._mig, self._failures)
        tabs = widgets.Tab([form.widget for form in self._forms], titles=[form.TITLE for form in self._forms])
        self._message, self._steps = widgets.HTML(), widgets.VBox()
        self._requeue = widgets.Checkbox(
            value=draft.requeues,
            description="Then requeue: admit every workload afresh under the new rules",
            indent=False,
            layout=widgets.Layout(width="auto"),
        )
        controls.on_change(self._toggle_requeue, self._requeue)
        self._clear = button("Start over", partial(self._attempt, draft.clear))
        self._results = Results(draft)
        self._files = [
            FileSaver("scenario", self._save_scenario, file),
            FileSaver("manifests", lambda path: self.outcome.save_manifests(path)),
        ]
        self._saving = row(*(saver.widget for saver in self._files))
        self._saving.layout.align_items = "flex-start"
        style = widgets.HTML(
            f"<style>{blocks.asset('blocks.css')}{_STYLE}{DARK_STYLE}</style>", layout={"display": "none"}
        )
        parts = [style, tabs, self._message, self._steps, row(self._requeue, self._clear), self._saving]
        self._widget = widgets.VBox([*parts, self._results.widget]).add_class("pl-panel")
        self._refresh()

    @property
    def scenario(self) -> Scenario:
        """The changes that the panel lists."""
        return self._draft.outcome.scenario

    @property
    def outcome(self) -> Outcome:
        """The result of `scenario`. An edit that was refused changes neither."""
        return self._draft.outcome

    @property
    def widget(self) -> Any:
        """The panel as an ipywidgets box, to put in a layout of your own."""
        return self._widget

    def _attempt(self, edit: Callback) -> None:
        self._message.value = controls.note("Working it out...")
        self._results.widget.add_class("pl-stale")
        last = self.outcome
        try:
            with collector_paused():
                edit()
                self._refresh()
            self._message.value = ""
        except PlannerError as error:
            self._show_error(str(error), made=self.outcome is not last)
        except BaseException as error:
            self._show_error(f"It stopped with {error!r}", made=self.outcome is not last)
            raise  # to JupyterLab's log console, for the traceback
        finally:
            self._results.widget.remove_class("pl-stale")
            self._requeue.value = self._draft.requeues

    def _show_error(self, problem: str, *, made: bool) -> None:
        kept = "That edit was not made. The steps and the result below are as they were."
        state = "The edit was made, but its result is drawn only in part." if made else kept
        self._message.value = markup(blocks.callout(problem[:1].upper() + problem[1:], [state], "bad"))

    def _toggle_requeue(self) -> None:
        if self._requeue.value != self._draft.requeues:
            self._attempt(lambda: self._draft.set_requeue(self._requeue.value))

    def _refresh(self) -> None:
        old, self._steps.children = self._steps.children, self._step_rows()
        for line in old:  # ipywidgets keeps every widget alive until it is closed
            for part in (*line.children, line):
                part.close()
        self._clear.disabled = not self.scenario.steps
        self._saving.layout.display = None if self.scenario.steps else "none"
        for saver in self._files:
            saver.reset()
        try:
            self._results.refresh()
        finally:
            for form in self._forms:
                form.refresh()

    def _step_rows(self) -> list[Any]:
        rows = []
        for at, step in enumerate(self._draft.steps):
            remove = button("Remove", partial(self._attempt, partial(self._draft.remove, at)))
            remove.layout.flex = "none"
            words = widgets.HTML(markup(f"<b>{at + 1}.</b> {blocks.escape(step.describe())}"))
            rows.append(widgets.HBox([remove, words], layout={"align_items": "baseline"}))
        return rows

    def _save_scenario(self, path: Path) -> None:
        check_export(path, self._draft.cluster.session.input_paths, self.scenario.to_yaml().encode())
        self.scenario.save(path)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self._widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<What-if panel, live in JupyterLab. {self.outcome.summary()}>"


class FileSaver:
    """Saves to a new file at once, and over an old one only after a second button."""

    def __init__(self, what: str, write: Callable[[Path], object], file: str = "") -> None:
        self._write = write
        self._confirming: Path | None = None
        self.path = controls.text(f"File for the {what}", 200, value=file or f"{what}.yaml")
        self.save = button(f"Save {what}", self._save)
        self.replace = button("Replace it", lambda: self._save(over=self._confirming), "danger")
        self.message = widgets.HTML(layout={"max_width": "420px"})
        self.widget = widgets.VBox([row(self.path, self.save, self.replace), self.message])
        controls.on_change(self.reset, self.path)

    def reset(self) -> None:
        self._confirming, self.replace.layout.display, self.message.value = None, "none", ""

    def _save(self, over: Path | None = None) -> None:
        self.reset()
        try:
            if not self.path.value.strip():
                raise InputError("The file has no name", mend="Write one, such as plan.yaml.")
            path = Path(os.path.expanduser(self.path.value.strip())).absolute()
            if path.is_file() and path != over:
                self._confirming, self.replace.layout.display = path, None
                raise InputError(f"{path} exists", mend="Replace it, or choose another name.")
            self._write(path)
        except (OSError, ValueError) as error:
            self.message.value = markup(f"<b>Not saved.</b> {blocks.escape(str(error))}")
        else:
            self.message.value = controls.note(f"Saved {path}")


ROWS_SHOWN = 20
MANIFEST_LINES_SHOWN = 1000


class Results:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.headline, self.changes, self.caveats, self.manifests = (widgets.HTML() for _ in range(4))
        self.charts = widgets.Output()
        keep_charts_local()  # It imports plotly's renderers, which would otherwise delay the first edit by seconds.
        self.widget = widgets.VBox([self.headline, self.changes, self.charts, self.caveats, self.manifests])

    @cached_property
    def _ledger_before(self) -> pd.DataFrame:
        return self._ledger(self._draft.gpus_before)

    def _ledger(self, use: GpuUse) -> pd.DataFrame:
        return waste_table(use.snapshot, build_ledger(use, self._draft.cluster.session.activity))

    def refresh(self) -> None:
        # Clear the last result first, as the ledger of a large fleet takes a while.
        self.charts.outputs, self.caveats.value = (), ""
        outcome = self._draft.outcome
        changes, has_steps = outcome.changes(), bool(outcome.scenario.steps)
        self.headline.value = markup(self._headline(outcome))
        self.changes.value = "" if changes.empty else _table(changes)
        self.manifests.value = _manifests(outcome) if has_steps else ""
        ledger = self._ledger(self._draft.gpus) if has_steps else self._ledger_before
        session = self._draft.cluster.session
        caveats = caveats_of(changes, ledger, session.agreement.caveats, getattr(session.measured, "caveats", ()))
        self.caveats.value = markup(blocks.caveats(caveats, "How far to trust this"))
        figures = [] if changes.empty else [before_after(outcome.totals())]
        figures += [ledger_before_after(self._ledger_before, ledger)] if has_steps else []
        charts = map(blocks.chart, figures)
        self.charts.outputs = tuple({"output_type": "display_data", "data": data, "metadata": {}} for data in charts)

    def _headline(self, outcome: Outcome) -> str:
        cluster = self._draft.cluster
        if not outcome.scenario.steps:
            return blocks.callout("Nothing is changed yet.", [f"{cluster.description()}."], "lacks")
        kinds = outcome.counts().keys()
        if not kinds and (unknown := why_empty(outcome.changes(), "")):
            return blocks.callout(unknown, [], "lacks")
        warnings = [caveat.message for caveat in outcome.result.caveats if caveat.code.startswith("warning.unknown_")]
        tone: blocks.Tone = "warn" if outcome.is_harmful or warnings else "good" if kinds else "info"
        summary = outcome.summary().removeprefix(f"{outcome.name}: ")
        return blocks.callout(summary[:1].upper() + summary[1:], [*warnings, cluster.session.agreement.sentence], tone)


def _table(changes: pd.DataFrame) -> str:
    columns = ["workload", "cluster_queue", "change", "gpus", "reason"]
    attrs = {str(name): value for name, value in changes.attrs.items()}
    title = counted(len(changes), "change")
    data = blocks.table_data(as_rows(changes), attrs, title=title, columns=columns, limit=ROWS_SHOWN, empty="")
    return markup(blocks.table(data, with_rest=True))


def _manifests(outcome: Outcome) -> str:
    lines = outcome.to_yaml().splitlines()
    if (hidden := len(lines) - MANIFEST_LINES_SHOWN) > 0:
        lines[MANIFEST_LINES_SHOWN:] = [f"... {hidden:,} more lines: save the manifests to have them all."]
    return markup(blocks.code("\n".join(lines), "Manifests and instructions"))
