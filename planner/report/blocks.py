"""The HTML of the blocks that notebooks show. Every piece of text passes through `escape`."""

import html
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from planner.base.amounts import BYTES
from planner.base.cells import byte_cells, caveat_text, is_number, jsonable, printable, readable
from planner.base.chart_toolbar import CONFIG
from planner.base.tables import UNKNOWN, Rows
from planner.kube.quantity import parse_quantity
from planner.snapshot.caveats import Caveat, by_importance

Tone = Literal["info", "good", "warn", "bad", "lacks"]
TABLE_MIME = "application/vnd.planner.table"
"""`table_data` as JSON text: nbformat and papermill would walk the cells of a structure again and again."""
CAPTURE_MIME = "application/vnd.planner.capture+json"
PLOTLY_MIME = "application/vnd.plotly.v1+json"
TABLE_BYTES = 750_000
"""The most data that one table adds to a notebook, where the DataFrame has the rest. A report holds every row."""
CAVEATS_OPEN, CAVEATS_LISTED = 8, 200
_LONGEST_WORD = 40
_HOURS = "hours"
_NUMBER = int | float
_QUANTITY = re.compile(r"\d{1,18}(\.\d{1,9})?([KMGTP]i|[mkMGTP])?", re.ASCII)


@cache
def asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text(encoding="utf-8")


def escape(value: object) -> str:
    return html.escape(printable(readable(value)))


def inline(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def callout(headline: str, details: Iterable[str], tone: Tone) -> str:
    paragraphs = "".join(f"<p>{inline(detail)}</p>" for detail in details if detail)
    return f'<div class="pl-callout pl-{escape(tone)}"><p class="pl-headline">{inline(headline)}</p>{paragraphs}</div>'


def chart(figure: Any) -> dict[str, Any]:
    """Return a plotly figure as a notebook's output, without the button that uploads it."""
    return {PLOTLY_MIME: {**json.loads(figure.to_json()), "config": CONFIG}, "text/plain": "A chart."}


def figures(values: Mapping[str, Any]) -> str:
    tiles = []
    for label, given in values.items():
        value, note = given if isinstance(given, tuple) else (given, "")
        tiles.append(
            f'<div class="pl-figure"><div class="pl-label">{escape(label)}</div>'
            f'<div class="pl-value">{escape(value)}</div><div class="pl-note">{escape(note)}</div></div>'
        )
    return f'<div class="pl-figures">{"".join(tiles)}</div>'


class ActionItem(NamedTuple):
    title: str
    detail: str
    gain: str
    gain_note: str = ""
    tags: tuple[str, ...] = ()
    """Short facts beside the title, such as its owner."""


def actions(steps: Iterable[ActionItem]) -> str:
    items = []
    for step in steps:
        tags = "".join(f' <span class="pl-kind">{escape(tag)}</span>' for tag in step.tags)
        items.append(
            f'<li><div class="pl-step"><strong>{inline(step.title)}</strong>{tags}'
            f'<div class="pl-note">{inline(step.detail)}</div></div>'
            f'<div class="pl-gain">{escape(step.gain)}<div class="pl-note">{escape(step.gain_note)}</div></div></li>'
        )
    return f'<ol class="pl-actions">{"".join(items)}</ol>'


def code(source: str, title: str) -> str:
    block = f'<pre class="pl-code">{escape(source)}</pre>'
    return f"<details><summary>{escape(title)}</summary>{block}</details>" if title else block


def caveats(found: Sequence[Caveat], title: str) -> str:
    if not found:
        return f'<p class="pl-note">{escape(title)}: these results carry no caveats.</p>'
    items = [
        f'<li><span class="pl-kind">{escape(caveat.kind.replace("_", " "))}</span> {inline(caveat_text(caveat))}</li>'
        for caveat in by_importance(found)[:CAVEATS_LISTED]
    ]
    body = f"<ul>{''.join(items[:CAVEATS_OPEN])}</ul>"
    if len(found) > CAVEATS_OPEN:
        unlisted = f"<li>and {len(found) - len(items):,} more.</li>" if len(found) > len(items) else ""
        body += (
            f"<details><summary>{len(found) - CAVEATS_OPEN:,} more</summary>"
            f"<ul>{''.join(items[CAVEATS_OPEN:])}{unlisted}</ul></details>"
        )
    return f'<div class="pl-caveats"><div class="pl-title">{escape(title)}</div>{body}</div>'


def table_data(
    rows: Rows,
    attrs: Mapping[str, Any],
    *,
    title: str | None,
    columns: Sequence[str] | None,
    limit: int,
    empty: str,
    whole: bool = False,
) -> dict[str, Any]:
    """Return a table as JSON, from which both the notebook's HTML and the report's sortable table are drawn.

    Unless it is `whole`, it is cut at `TABLE_BYTES`. In `attrs`, `orders` lists a column's words from least to most,
    `signed` names the columns of changes, and `ends_with_total` keeps the last row last.
    """
    kept: list[list[Any]] = []
    size = 0
    for row in rows.values:
        if size > TABLE_BYTES and len(kept) >= limit:
            break
        kept.append([_cell(value) for value in row])
        size += 0 if whole else len(json.dumps(kept[-1]))
    units, signed = attrs.get("units", {}), attrs.get("signed", ())
    shown = [list(rows.columns).index(name) for name in columns] if columns else list(range(len(rows.columns)))
    once = lru_cache(maxsize=None, typed=True)
    formats = {at: once(_format(units.get(rows.columns[at]), rows.columns[at] in signed)) for at in shown}
    texts = [
        {str(at): sizes.get(at) or text(row[at]) for at, text in formats.items() if isinstance(row[at], _NUMBER)}
        for row, sizes in zip(kept, byte_cells(replace(rows, values=kept)), strict=True)
    ]
    described = [
        {
            "name": name,
            "label": _label(name, units.get(name, "")),
            "meaning": attrs.get("meanings", {}).get(name, ""),
            "missing": rows.missing.get(name, UNKNOWN),
            "style": _style([row[at] for row in kept]),
            "order": list(attrs.get("orders", {}).get(name) or _by_quantity(row[at] for row in kept)),
        }
        for at, name in enumerate(rows.columns)
    ]
    return {
        "name": attrs.get("name", "table"),
        "title": rows.title if title is None else title,
        "columns": described,
        "shown": shown,
        "rows": kept,
        "texts": texts,
        "ends_with_total": bool(attrs.get("ends_with_total")),
        "total": len(rows.values),
        "limit": limit,
        "empty": empty,
    }


def _format(unit: str | None, signed: bool) -> Callable[[float], str]:
    if signed:
        return lambda change: f"{'+' if change > 1e-9 else ''}{readable(change)}"
    return hours_text if unit == _HOURS else readable


def hours_text(hours: float) -> str:
    """Return a length of time in the unit that suits it.

    >>> [hours_text(hours) for hours in (0, 1 / 3600, 0.2, 0.9999, 1940.25)]
    ['0 s', '1 s', '12 min', '1 h', '1,940.25 h']
    """
    if abs(seconds := round(hours * 3600)) < 60:
        return f"{seconds} s"
    return f"{minutes} min" if abs(minutes := round(hours * 60)) < 60 else f"{readable(hours)} h"


def _by_quantity(values: Iterable[Any]) -> list[str]:
    """Return the texts that are quantities, such as 512Mi and 2Gi, from the least to the most."""
    texts = [value for value in set(values) if isinstance(value, str) and _QUANTITY.fullmatch(value)]
    return sorted(texts, key=lambda text: (parse_quantity(text).nanos, text))


def table(data: Mapping[str, Any], *, with_rest: bool = False) -> str:
    """Return the first rows as HTML. `with_rest` folds the others under them, for a page that runs no script."""
    title = f'<div class="pl-title">{escape(data["title"])}</div>' if data["title"] else ""
    if not data["total"]:
        return f'<div class="pl-table">{title}<p class="pl-note">{inline(data["empty"])}</p></div>'
    columns = [(at, data["columns"][at]) for at in data["shown"]]
    head = "".join(
        f'<th class="{escape(column["style"])}" title="{escape(column["meaning"])}">{escape(column["label"])}</th>'
        for _, column in columns
    )
    first = data["rows"][: data["limit"]]
    lines = [
        f"<tr>{''.join(_td(texts.get(str(at), row[at]), column) for at, column in columns)}</tr>"
        for row, texts in zip(data["rows"] if with_rest else first, data["texts"], strict=False)
    ]
    body = "".join(lines[: len(first)])
    count = f"The first {len(first):,} of {data['total']:,} rows." if len(first) < data["total"] else ""
    if rest := lines[len(first) :]:
        body += f'</tbody><tbody class="pl-rest">{"".join(rest)}'
        count = _unfold(len(first), len(lines), data["total"])
    return (
        f'<div class="pl-table">{title}<div class="pl-scroll"><table><thead><tr>{head}</tr></thead>'
        f'<tbody>{body}</tbody></table></div><div class="pl-foot pl-note">{count}</div></div>'
    )


def _unfold(first: int, held: int, total: int) -> str:
    if held == total:
        return f"<details><summary>Show all {total:,} rows, not only the first {first:,}</summary></details>"
    others = f"For the others, show <code>table.iloc[{held}:]</code> or write <code>table.to_csv(path)</code>."
    summary = f"Show {held:,} of {total:,} rows, not only the first {first:,}"
    return f"<details><summary>{summary}</summary>{others}</details>"


def _td(value: Any, column: Mapping[str, str]) -> str:
    if value is None:
        return f'<td class="{escape(column["style"])} pl-absent">{escape(column["missing"])}</td>'
    return f'<td class="{escape(column["style"])}">{escape(value)}</td>'


def _cell(value: Any) -> Any:
    if type(value) is str:
        return printable(value)
    plain = jsonable(value)
    if plain is None:
        return readable(value, "") or None  # infinity is known, though JSON cannot hold it
    return plain if isinstance(plain, _NUMBER) else printable(str(plain))


def _style(values: Sequence[Any]) -> str:
    if any(type(value) is not str and is_number(value) for value in values):
        return "pl-number"
    return "pl-prose" if any(isinstance(value, str) and len(value) > _LONGEST_WORD for value in values) else "pl-word"


def _label(name: str, unit: str) -> str:
    if unit == _HOURS:  # each cell names its own unit
        name, unit = "time" if name == _HOURS else name.removesuffix("_hours"), ""
    words = name.replace("_", " ")
    label = re.sub(r"\b(gpu|cpu|mig|dra|uuid)(?=s?\b)", lambda found: found[0].upper(), words)
    label = re.sub(r"\b([gm])ib\b", lambda found: f"{found[1].upper()}iB", label)
    label = re.sub(r"\bkueue\b", "Kueue", label)
    label = label[:1].upper() + label[1:]
    redundant = len(unit) > 12 or unit == BYTES or unit.lower().replace("-", " ").rstrip("s") in words
    return label if redundant else f"{label} ({unit})"
