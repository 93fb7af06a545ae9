"""Charts of measured use."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from planner.charts import theme

__all__ = ["idle_gpus", "mig_candidates", "usage_over_time"]


def idle_gpus(table: pd.DataFrame, n: int = 15) -> go.Figure:
    """The held GPU-hours of the first `n` rows of `cluster.usage()`: idle, busy and unmeasured."""
    title = "Who holds idle GPUs"
    if table.empty:
        return theme.empty(title, "No pod holds a GPU.")
    rows, unit = table.head(n), "GPU-hours"
    held, idle, busy = rows["held_gpu_hours"], rows["idle_gpu_hours"], rows["busy_gpu_hours"]
    if table["held_gpu_hours"].isna().all():
        held, idle, unit = rows["gpus"], rows["idle_gpus"], "GPUs"
        busy = held - idle
    parts = {"idle": idle, "busy": busy, "unmeasured": (held - idle.fillna(0) - busy.fillna(0)).clip(lower=0)}
    names = theme.labels(rows.iloc[:, 0].fillna("unknown"))
    title += f": the top {n} of {len(table):,}" if len(table) > n else ""
    figure = theme.figure(title, x=f"{unit} held", height=theme.height_for(len(rows)), barmode="stack", showlegend=True)
    for bucket, values in parts.items():
        figure.add_bar(
            y=names,
            x=theme.numbers(values),
            name=theme.BUCKET_LABELS[bucket],
            orientation="h",
            marker_color=theme.BUCKET_COLORS[bucket],
            hovertemplate=f"%{{y}}<br>%{{x:,.1~f}} {unit}",
        )
    return figure.update_yaxes(type="category", autorange="reversed")


def usage_over_time(table: pd.DataFrame) -> go.Figure:
    """`cluster.usage.timeline()`: the held GPUs that were busy and idle. A gap has no measured holder."""
    title = "Held GPUs over time"
    if table.empty:
        return theme.empty(title, "The samples are of one moment.")
    figure = theme.figure(title, x="UTC", y="Measured GPUs", barmode="stack", bargap=0, hovermode="x unified")
    times = [moment.strftime("%Y-%m-%d %H:%M:%S") for moment in table["time"]]
    for bucket in ("busy", "idle"):
        figure.add_bar(
            x=times,
            y=theme.numbers(table[bucket]),
            offset=0,
            name=theme.BUCKET_LABELS[bucket],
            marker={"color": theme.BUCKET_COLORS[bucket], "line": {"color": theme.BUCKET_COLORS[bucket], "width": 0.6}},
            hovertemplate="%{y:,.1~f} GPUs",
        )
    return figure


def mig_candidates(table: pd.DataFrame, n: int = 15) -> go.Figure:
    """The first `n` rows of `cluster.usage.mig_candidates()`: each job's peak memory within its profile's."""
    title = "Peak memory within the smallest MIG profile"
    if table.empty:
        return theme.empty(title, "No whole-GPU job was seen to fit a MIG profile.")
    rows = table.head(n)
    figure = theme.figure(title, x="GiB", height=theme.height_for(len(rows)), barmode="overlay")
    names = theme.labels(rows["workload"] + (" on " + rows["model"]).where(rows["workload"].duplicated(False), ""))
    for column, name, color, text in (
        ("profile_memory_mib", "The profile's memory", theme.BUCKET_COLORS["unknown"], theme.labels(rows["profile"])),
        ("peak_memory_mib", "Observed peak", theme.AFTER, None),
    ):
        figure.add_bar(
            y=names,
            x=theme.numbers(rows[column] / 1024),
            name=name,
            orientation="h",
            marker_color=color,
            text=text,
            textposition="outside",
            cliponaxis=False,
            hovertemplate="%{y}<br>%{x:,.1f} GiB",
        )
    return figure.update_yaxes(type="category", autorange="reversed")
