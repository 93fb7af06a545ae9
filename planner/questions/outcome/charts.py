"""Charts of a what-if."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from planner.base import theme
from planner.base.tables import why_empty

__all__ = ["before_after", "ledger_before_after"]

_STATUSES = {
    "running": ("Running", theme.color("running")),
    "stuck": ("Admitted, cannot run", theme.color("unplaced")),
    "reserved": ("Awaiting checks", theme.color("lent")),
    "waiting": ("Waiting", theme.color("waiting")),
}
_MOMENTS = ("before", "after")


def _paired(
    figure: go.Figure, groups: list[str], name: str, color: str, values: list[list[float | None]], unit: str
) -> None:
    """Add a before bar and an after bar for each group."""
    figure.add_bar(
        y=[[group for group in groups for _ in _MOMENTS], [moment for _ in groups for moment in _MOMENTS]],
        x=[value for pair in zip(*values, strict=True) for value in pair],
        name=name,
        orientation="h",
        marker_color=color,
        hovertemplate=f"%{{x:,.2~f}} {unit}",
    )


def _paired_figure(title: str, unit: str, groups: int) -> go.Figure:
    figure = theme.figure(title, x=unit, height=theme.height_for(2 * groups, 26), barmode="stack", showlegend=True)
    return figure.update_yaxes(autorange="reversed", tickangle=0, dividercolor=theme.GRID)


def before_after(table: pd.DataFrame, *, n: int = 12) -> go.Figure:
    """Draw `outcome.totals()`: what runs, is stuck and waits in each affected queue, before and after."""
    title = table.attrs.get("title", "Before and after")
    if table.empty:
        return theme.empty(title, why_empty(table, "The scenario changes no queue's workloads."))
    has_gpus = table[["gpus_before", "gpus_after"]].fillna(0).to_numpy().any()
    measure, unit = ("gpus", "GPUs") if has_gpus else ("workloads", "workloads")
    columns = [f"{measure}_{moment}" for moment in _MOMENTS]
    rows = table.assign(moved=(table[columns[1]] - table[columns[0]]).abs().fillna(0))
    moved = rows.groupby("cluster_queue")["moved"].sum().sort_values(ascending=False, kind="stable")
    kept = list(moved.index[:n])
    title += f": the {n} of {len(moved):,} queues that change most" if len(moved) > n else ""
    figure = _paired_figure(title, unit, len(kept))
    if rows.loc[rows["cluster_queue"].isin(kept), columns].isna().to_numpy().any():
        figure.update_xaxes(title_text=f"{unit} (a part is not drawn if it holds a workload of unknown size)")
    for status, (label, color) in _STATUSES.items():
        of_status = rows[rows["status"] == status]
        if not of_status.empty:
            totals = of_status.groupby("cluster_queue")[columns].sum(min_count=1).reindex(kept)
            _paired(figure, theme.labels(kept), label, color, [theme.numbers(totals[name]) for name in columns], unit)
    return figure


def ledger_before_after(before: pd.DataFrame, after: pd.DataFrame) -> go.Figure:
    """Draw two results of `cluster.waste()` by model, such as those of `outcome.before` and `outcome.after`."""
    title = "Where the GPUs go, before and after"
    if before.empty and after.empty:
        return theme.empty(title, "There is no GPU count to draw.")
    models = list(pd.concat([before, after]).groupby("model")["gpus"].sum().sort_values(ascending=False).index)
    figure = _paired_figure(title, "GPUs", len(models))
    sides = [side.groupby(["model", "bucket"])["gpus"].sum().to_dict() for side in (before, after)]
    for bucket in theme.BUCKETS:
        values = [theme.numbers(side.get((model, bucket)) for model in models) for side in sides]
        if any(map(any, values)):
            _paired(figure, theme.labels(models), theme.BUCKET_LABELS[bucket], theme.color(bucket), values, "GPUs")
    return figure
