"""The colours, fonts and building blocks that all charts share.

Colours come from the Okabe-Ito and Paul Tol palettes, which readers with colour blindness can tell apart. Blues are
capacity at work, warm colours are waste, green is free, and greys are out of play or unknown.
"""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import plotly.io as pio

from planner.base.cells import printable, readable
from planner.base.chart_toolbar import CONFIG
from planner.base.in_report import in_report
from planner.text import counted

INK, MUTED, GRID = "#1c2733", "#5b6773", "#e6e9ed"
GOOD, WARN, BAD, NEUTRAL = "#009E73", "#E69F00", "#D55E00", "#9aa5b1"
BEFORE, AFTER = NEUTRAL, "#0072B2"
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#DDCC77", "#882255", "#999933")
SEQUENTIAL = ("#f3f7fb", "#c6dbef", "#6baed6", "#2171b5", "#08306b")
DIVERGING = (BAD, "#f6f6f6", AFTER)
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Helvetica Neue', Arial, sans-serif"

BUCKET_COLORS = {
    "busy": "#0072B2",
    "unmeasured": "#56B4E9",
    "idle": "#E69F00",
    "outside_kueue": "#332288",
    "stranded": "#D55E00",
    "no_quota": "#CC79A7",
    "free": "#009E73",
    "unavailable": "#4d5560",
    "unknown": "#cfd4da",
}
BUCKETS = tuple(BUCKET_COLORS)
_RENAMED = {"unmeasured": "Held, unmeasured", "idle": "Held but idle", "outside_kueue": "Outside Kueue"}
BUCKET_LABELS = {name: _RENAMED.get(name, name.replace("_", " ").capitalize()) for name in BUCKETS}
QUOTA_COLORS = {
    "nominal": NEUTRAL,
    "reserved": "#0072B2",
    "borrowed": "#332288",
    "lent": "#56B4E9",
    "idle": "#E69F00",
    "locked": "#CC79A7",
    "overdrawn": "#882255",
    "waiting": "#DDCC77",
    "leaked": "#D55E00",
    "unbacked": "#4d5560",
}
QUOTA_LABELS = {name: name.capitalize() for name in QUOTA_COLORS}
STATE_COLORS = {
    "admitted": AFTER,
    "placed": AFTER,
    "running": AFTER,
    "pending": WARN,
    "blocked": WARN,
    "unplaced": BAD,
    "preempted": "#882255",
    "evicted": "#882255",
    "finished": NEUTRAL,
    "before": BEFORE,
    "after": AFTER,
}


# The kernel cannot know JupyterLab's theme, so the page turns white charts dark. Their hues stay.
DARK_STYLE = """
body[data-jp-theme-light="false"] .js-plotly-plot:has(.main-svg[style*="background: rgb(255, 255, 255)"]),
body[data-jp-theme-light="false"] .js-plotly-plot:has(.main-svg[style*="background: white"]) {
  filter: invert(93.3%) hue-rotate(180deg); }
"""
DARK_STYLE_OUTPUT = {"text/html": f"<style>{DARK_STYLE}</style>", "text/plain": ""}

_AXIS = {
    "gridcolor": GRID,
    "zerolinecolor": NEUTRAL,
    "automargin": True,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TITLE = {"x": 0, "xref": "container", "y": 1, "yanchor": "top", "pad": {"l": 8, "t": 14}, "font": {"size": 16}}
# Below the plot, where a legend of several lines cannot run into the title.
_LEGEND = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom", "traceorder": "normal"}
TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": FONT, "size": 13, "color": INK},
        "title": _TITLE,
        "colorway": PALETTE,
        "colorscale": {"sequential": SEQUENTIAL, "diverging": DIVERGING},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 16, "r": 24, "t": 52, "b": 48, "pad": 4},
        "legend": _LEGEND,
        "hoverlabel": {"namelength": -1, "align": "left"},
        "bargap": 0.3,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    },
    data={"bar": [{"marker": {"line": {"color": "white", "width": 0.5}}}]},
)


def keep_charts_local() -> None:
    """Take the upload button off the toolbar of the figures that this process shows in a notebook."""
    if in_report():  # The page sets its own toolbar, and plotly's renderers take a second to import.
        return
    for name in ("plotly_mimetype", "jupyterlab", "vscode", "notebook"):
        renderer = pio.renderers[name]
        renderer.config = {**(renderer.config or {}), **CONFIG}


class Figure(go.Figure):  # type: ignore[misc]
    """A plotly figure that follows JupyterLab's dark theme."""

    def _ipython_display_(self) -> None:
        from IPython.display import display

        super()._ipython_display_()
        display(DARK_STYLE_OUTPUT, raw=True)  # type: ignore[no-untyped-call]


def figure(title: str = "", *, x: str = "", y: str = "", height: int = 400, **layout: Any) -> go.Figure:
    """Return an empty figure in the theme. `x` and `y` title the axes, and should name the unit."""
    keep_charts_local()
    chart = Figure(layout={"template": TEMPLATE, "height": height, "title": {"text": escape(title)}})
    chart.update_layout(xaxis_title_text=escape(x), yaxis_title_text=escape(y))
    return chart.update_layout(**layout)


def empty(title: str, message: str = "Nothing to show.") -> go.Figure:
    """Return the figure of an empty table: it says why, rather than drawing bare axes."""
    chart = figure(title, height=130, xaxis_visible=False, yaxis_visible=False, margin={"t": 44, "b": 12})
    return chart.add_annotation(
        text=escape(message), x=0.5, y=0.5, xref="paper", yref="paper", showarrow=False, font={"color": MUTED}
    )


def height_for(bars: int, per_bar: int = 28) -> int:
    return 170 + per_bar * max(bars, 2)


def color(name: str, position: int = 0) -> str:
    """Return the colour of a bucket, quota column or state, or else the palette's colour at `position`."""
    known = BUCKET_COLORS.get(name) or QUOTA_COLORS.get(name) or STATE_COLORS.get(name.lower())
    return known or PALETTE[position % len(PALETTE)]


def escape(text: object) -> str:
    """Return text that plotly draws as it is, rather than as HTML, a hover template or LaTeX."""
    escaped = html.escape(printable(readable(text)), quote=False)
    return escaped.replace("%{", "&#37;{").replace("$", "&#36;")


def labels(names: Iterable[object], width: int = 40) -> list[str]:
    """Return escaped names, shortened in the middle. They stay distinct, or plotly would merge their bars."""
    texts = [readable(name) for name in names]
    short: dict[str, str] = {}
    taken: set[str] = set()
    for text in dict.fromkeys(texts):
        label = text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
        short[text] = text if label in taken else label
        taken.add(label)
    return [escape(short[text]) for text in texts]


def numbers(values: Iterable[Any]) -> list[float | None]:
    """Return plain floats, with None where a value is unknown, which plotly draws as a gap."""
    return [None if pd.isna(value) else float(value) for value in values]


def amount(value: float | None, unit: str = "GPU") -> str:
    """Return an amount with its unit, such as "2.5 GPUs" or "unknown GPUs"."""
    return f"unknown {unit}s" if value is None or pd.isna(value) else counted(value, unit)


def unit_of(resource: str) -> tuple[int, str]:
    """Return the divisor for a resource's amounts (in cores, bytes or devices), and the unit's name."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return 2**30, "GiB"
    if resource == "cpu":
        return 1, "cores"
    return 1, "GPUs" if resource.endswith("/gpu") else resource


def top(table: pd.DataFrame, label: str, value: str, n: int = 20, keep: Sequence[str] = ()) -> pd.DataFrame:
    """Sum `value` by `label` and `keep`, and return the `n` largest labels, then all the others as one."""
    names = table[label].astype("string").fillna("unknown")
    totals = table[value].abs().groupby(names).sum().sort_values(ascending=False, kind="stable")
    order = list(totals.index)
    if len(order) > n + 1:
        rest = f"{len(order) - n:,} others"
        names = names.where(names.isin(order[:n]), rest)
        order = [*order[:n], rest]
    grouped = table.assign(**{label: names}).groupby([label, *keep], dropna=False, sort=False)
    summed = grouped[[value]].sum(min_count=1).reset_index()
    rank = {name: position for position, name in enumerate(order)}
    return summed.sort_values(label, key=lambda column: column.map(rank), kind="stable", ignore_index=True)


def stacked_bars(
    table: pd.DataFrame, label: str, part: str, value: str, *, title: str = "", unit: str = "GPUs", n: int = 20
) -> go.Figure:
    """Return a horizontal bar for each `label`, the largest on top, divided by `part`."""
    title = title or table.attrs.get("title", "")
    if table.empty:
        return empty(title)
    shown = top(table.assign(**{part: table[part].astype("string").fillna("unknown")}), label, value, n, keep=[part])
    shown[label] = labels(shown[label])
    bars, parts = list(dict.fromkeys(shown[label])), list(dict.fromkeys(shown[part]))
    names = next((known for known in (BUCKET_LABELS, QUOTA_LABELS) if known.keys() >= set(parts)), {})
    chart = figure(title, x=unit, height=height_for(len(bars)), barmode="relative", showlegend=True)
    for position, name in enumerate([name for name in names if name in parts] or parts):
        rows = shown[shown[part] == name]
        chart.add_bar(
            y=list(rows[label]),
            x=numbers(rows[value]),
            name=names.get(name) or escape(name),
            orientation="h",
            marker_color=color(name, position),
            hovertemplate=f"%{{y}}<br>%{{x:,.2~f}} {escape(unit)}",
        )
    return chart.update_yaxes(type="category", categoryorder="array", categoryarray=bars[::-1])


def column_bars(
    table: pd.DataFrame,
    label: str,
    parts: Mapping[str, tuple[str, str]],
    *,
    title: str,
    unit: str = "GPUs",
    width: int = 40,
) -> go.Figure:
    """Return a horizontal bar for each row, in order. `parts` gives each stacked column's name and colour."""
    bars, places = labels(table[label], width), list(range(len(table)))
    chart = figure(title, x=unit, height=height_for(len(bars)), barmode="stack", showlegend=True)
    for column, (name, shade) in parts.items():
        if table[column].fillna(0).any():
            chart.add_bar(
                y=places,
                x=numbers(table[column]),
                name=name,
                orientation="h",
                marker_color=shade,
                customdata=bars,
                hovertemplate=f"%{{customdata}}<br>%{{x:,.2~f}} {escape(unit)}",
            )
    # By position, as two rows may have one name.
    chart.update_yaxes(tickvals=places, ticktext=bars, range=[len(bars) - 0.5, -0.5], showgrid=False, zeroline=False)
    return chart.update_xaxes(rangemode="tozero")
