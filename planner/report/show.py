"""What notebooks display. Each function shows its block at once, and treats what it is given as text, not markup."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from planner.api.cluster import Cluster
from planner.api.cluster import load as load_cluster
from planner.base.in_report import in_report
from planner.base.tables import Rows, as_rows, caveats_of
from planner.examples import example_path
from planner.report import blocks
from planner.report.blocks import Tone
from planner.report.notebook import Paths, paths
from planner.snapshot.caveats import Caveat
from planner.snapshot.clock import capture_text
from planner.sources.manifests.coverage import missing_kinds

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

    from planner.questions.usage.quota.api import QuotaUsage


__all__ = [
    "actions",
    "caveats",
    "chart",
    "code",
    "conclusion",
    "figures",
    "heading",
    "lacks",
    "load",
    "missing",
    "note",
    "paths",
    "quota_usage",
    "table",
    "text",
]


def load(snapshot: Paths = "", kueue_version: str = "") -> Cluster:
    """Return the cluster that a notebook's `snapshot` parameter names; if it is empty, the bundled example."""
    if not (given := paths(snapshot)):
        how = "Run `planner report SNAPSHOT`" if in_report() else "Set `snapshot`"
        text(f"This is the bundled example, a synthetic fleet. {how} to see your own cluster.")
    cluster = load_cluster(*(given or [str(example_path())]), kueue_version=str(kueue_version or ""))
    if in_report():
        untimed = "a design" if cluster.snapshot.provenance.is_design else "capture time unknown"
        captured = f"captured {when}" if (when := capture_text(cluster.snapshot)) else untimed
        _publish({blocks.CAPTURE_MIME: {"text": captured}, "text/plain": captured})
    return cluster


def conclusion(headline: str, *details: str, tone: Tone = "info") -> None:
    """Show the answer, in a box. `tone` is `info`, `good`, `warn` or `bad`."""
    _display(blocks.callout(headline, details, tone), "\n".join([headline, *details]))


def lacks(what: str, consequence: str = "", *, mend: str = "") -> None:
    """Say that the snapshot lacks something, what follows from that, and how to get it."""
    joint = ", " if consequence[:1].islower() else ". "
    sentence = f"The snapshot lacks {what}{joint}{consequence}".rstrip(". ") + "."
    _display(blocks.callout(sentence, [mend], "lacks"), f"{sentence} {mend}".strip())


def missing(cluster: Cluster, *kinds: str) -> None:
    """Say which of these kinds, such as `Pod`, the snapshot lacks, and what that weakens. Nothing if it has them."""
    if absent := [kind for kind in kinds if not cluster.snapshot.lists(kind)]:
        weakened = missing_kinds(cluster.snapshot)
        headline = f"The snapshot lacks {', '.join(f'{kind}s' for kind in absent)}."
        details = [
            " ".join(weakened[kind] for kind in absent if kind in weakened),
            "`planner capture` takes every kind.",
        ]
        _display(blocks.callout(headline, details, "lacks"), " ".join((headline, *details)))


def figures(values: Mapping[str, Any]) -> None:
    """Show headline figures by label. Each is a value, or a value and a note; None is unknown."""
    _display(blocks.figures(values), "\n".join(f"{label}: {value}" for label, value in values.items()))


def actions(steps: Iterable[tuple[str, str, str] | blocks.ActionItem]) -> None:
    """Show a numbered list of things to do, each a title, a detail and what it gains."""
    if items := [blocks.ActionItem(*step) for step in steps]:
        _display(blocks.actions(items), "\n".join(f"{step.title} ({step.gain}): {step.detail}" for step in items))


def table(
    frame: pd.DataFrame | Rows,
    title: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    limit: int = 15,
    empty: str = "None.",
) -> None:
    """Show the first `limit` rows, and the others on a click. In a report the table sorts, filters and downloads."""
    rows = as_rows(frame)
    empty = rows.cannot_tell or empty
    attrs = getattr(frame, "attrs", {})
    data = blocks.table_data(rows, attrs, title=title, columns=columns, limit=limit, empty=empty, whole=in_report())
    summary = f"{data['title']}: {len(rows.values):,} rows"
    _display(blocks.table(data, with_rest=not in_report()), summary, {blocks.TABLE_MIME: json.dumps(data)})


def chart(figure: go.Figure) -> None:
    """Show a plotly figure, without the button that uploads it."""
    from planner.base.theme import DARK_STYLE_OUTPUT

    _publish(blocks.chart(figure))
    if not in_report():
        _publish(DARK_STYLE_OUTPUT)


def caveats(*sources: pd.DataFrame | Rows | Iterable[Caveat], title: str = "How far to trust this") -> None:
    """Show what the given tables, or lists of caveats, say was missing, inferred or not modelled."""
    found = caveats_of(*sources)
    _display(blocks.caveats(found, title), "\n".join(caveat.message for caveat in found))


def text(paragraph: str) -> None:
    """Show a paragraph. Words in backticks are set as code."""
    _display(f"<p>{blocks.inline(paragraph)}</p>", paragraph)


def note(remark: str) -> None:
    """Show a remark in small print."""
    _display(f'<p class="pl-note">{blocks.inline(remark)}</p>', remark)


def heading(title: str, level: int = 3) -> None:
    """Show a heading computed from data. Levels 2 and 3 appear in a report's table of contents."""
    _display(f"<h{level:d}>{blocks.escape(title)}</h{level:d}>", title)


def code(source: str, title: str = "") -> None:
    """Show preformatted text, such as manifests to apply. With a title it is folded under that title."""
    _display(blocks.code(source, title), source)


def quota_usage(usage: QuotaUsage) -> None:
    """Show which team left its quota unused, what that is worth, the quotas to change, and each team's hours."""
    from planner.questions.usage.quota.charts import unused_quota

    teams, showback, suggestions = usage.teams(), usage.showback(), usage.suggestions()
    headline, *details = usage.summary().splitlines()
    if len(suggestions):
        details.append(suggestions.attrs["summary"])
    conclusion(headline, *details, tone="warn" if teams["unused_hours"].any() else "info")
    if teams.empty:
        return
    tiles = {}
    for label, part in (("Reserved", "reserved"), ("Idle: others could borrow it", "idle"), ("Locked", "locked")):
        hours, cost = (showback[f"{part}_{unit}"].astype(float).sum(skipna=False) for unit in ("hours", "cost"))
        worth = "" if math.isnan(cost) else f", worth {cost:,.0f} {showback.attrs['currency']}"
        tiles[label] = None if math.isnan(hours) else (round(hours, 0 if hours > 100 else 2), f"GPU-hours{worth}")
    figures(tiles)
    chart(unused_quota(teams))


def _display(markup: str, plain: str, more: Mapping[str, Any] | None = None) -> None:
    # The classes keep JupyterLab from reading text between dollar signs as mathematics.
    page = f'<style>{blocks.asset("blocks.css")}</style><div class="pl tex2jax_ignore mathjax_ignore">{markup}</div>'
    _publish({"text/html": page, "text/plain": plain, **(more or {})})


def _publish(bundle: Mapping[str, Any]) -> None:
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    if get_ipython() is None:
        print(bundle["text/plain"])
    else:
        display(bundle, raw=True)  # type: ignore[no-untyped-call]
