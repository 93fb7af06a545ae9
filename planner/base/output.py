"""Showing answers: as text, JSON or CSV on standard output, or as HTML in a notebook. Warnings go to stderr."""

from __future__ import annotations

import argparse
import html
import json
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from planner.base.cells import caveat_text, is_number, jsonable, printable, readable, to_csv, with_byte_texts
from planner.base.tables import UNKNOWN, Rows, as_rows, caveats_of
from planner.snapshot.caveats import Caveat

if TYPE_CHECKING:
    import pandas as pd

CAVEATS_PER_KIND = 10
_MOST_CAVEATS = 8
_GAP = "  "
_NARROWEST_WRAPPED = 28


@dataclass(frozen=True)
class View:
    """A table, and how much of it a person wants to read."""

    rows: Rows
    columns: Sequence[str] | None = None
    limit: int | None = None
    empty: str = "None."
    title: str | None = None


def view(
    table: pd.DataFrame | Rows,
    *,
    columns: Sequence[str] | None = None,
    limit: int | None = None,
    empty: str = "None.",
    title: str | None = None,
) -> View:
    """Narrow the text form of a table. JSON and CSV always hold every row and column."""
    return View(as_rows(table), columns, limit, empty, title)


def emit(
    args: argparse.Namespace, *tables: pd.DataFrame | Rows | View, summary: str = "", caveats: Iterable[Caveat] = ()
) -> None:
    """Print the summary and every table as text, or the first table alone as JSON or CSV."""
    views = [table if isinstance(table, View) else view(table) for table in tables]
    form = getattr(args, "format", "text")
    if form == "json":
        print_json(views[0].rows.records())
    elif form == "csv":
        sys.stdout.write(to_csv(views[0].rows))
    else:
        # Piped text keeps one line per row, for grep.
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        say("\n\n".join(filter(None, [summary, *(render(shown, width) for shown in views)])))
    print_caveats(caveats_of(*(shown.rows for shown in views), caveats))


def say(text: str = "") -> None:
    sys.stdout.write(printable(text) + "\n")


def warn(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def paragraph(text: str, lead: str = "    ") -> str:
    """Wrap text, indented under its `lead`. Names are never broken, so that they can be copied."""
    under = " " * len(lead)
    return textwrap.fill(
        text, 110, initial_indent=lead, subsequent_indent=under, break_long_words=False, break_on_hyphens=False
    )


def print_json(value: Any, *, plain: bool = False) -> None:
    """Print JSON with a line per item or key, which is readable and far quicker than indenting.

    `plain` says that the value holds only JSON's own types, which can be written faster.
    """
    encode = _plain_json if plain else _json
    if isinstance(value, list) and value:
        parts = ["[\n  ", ",\n  ".join(map(encode, value)), "\n]"]
    elif isinstance(value, dict) and value:
        parts = ["{\n  ", ",\n  ".join(f"{_json(str(key))}: {encode(item)}" for key, item in value.items()), "\n}"]
    else:
        parts = [encode(value)]
    sys.stdout.writelines([*parts, "\n"])


_encode = json.JSONEncoder(allow_nan=False, check_circular=False, default=jsonable).encode


def _json(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):  # a NaN, or a key that is no string
        return _encode(jsonable(value))


def _plain_json(value: Any) -> str:
    import msgspec

    with suppress(UnicodeError):  # msgspec cannot escape what is not ASCII
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode("ascii")
    return _json(value)


def print_caveats(caveats: Iterable[Caveat]) -> None:
    sys.stdout.flush()  # so that they follow the answer when both streams go to one place
    seen: Counter[str] = Counter()
    for caveat in dict.fromkeys(caveats):
        seen[caveat.kind] += 1
        if seen[caveat.kind] <= CAVEATS_PER_KIND:
            warn(_one_line(f"[{caveat.kind.replace('_', ' ')}] {caveat_text(caveat.for_command)}"))
    for kind, count in seen.items():
        if count > CAVEATS_PER_KIND:
            warn(f"[{kind.replace('_', ' ')}] and {count - CAVEATS_PER_KIND:,} more of this kind.")


def render(shown: View, width: int | None = None) -> str:
    """Return the table in aligned columns. Given a width, long text wraps to stay within it where it can."""
    numbers = replace(shown.rows, values=shown.rows.values[: shown.limit])
    rows = with_byte_texts(numbers)
    if shown.columns:
        numbers, rows = numbers.select(shown.columns), rows.select(shown.columns)
    title = rows.title if shown.title is None else shown.title
    lines = [title] if title else []
    if not shown.rows.values:
        return "\n".join([*lines, rows.cannot_tell or shown.empty])
    values = rows.values
    absent = [rows.missing.get(name, UNKNOWN) for name in rows.columns]
    cells = [[_one_line(name).upper() for name in rows.columns]]
    cells += [[_one_line(readable(value, word)) for value, word in zip(row, absent, strict=True)] for row in values]
    numeric = [any(map(is_number, column)) for column in zip(*numbers.values, strict=True)]
    widths = _widths(cells, width)
    for row in cells:
        lines += _lines(row, widths, numeric)
    if hidden := len(shown.rows.values) - len(values):
        lines.append(f"... and {hidden:,} more; --json and --csv print every row.")
    return "\n".join(lines)


def _widths(cells: list[list[str]], available: int | None) -> list[int]:
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    if available is None:
        return widths
    # Names are never broken, so that they can be copied.
    floors = [max(_NARROWEST_WRAPPED, *map(len, " ".join(column).split()), 0) for column in columns]
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - available
    while excess > 0 and (wrappable := [at for at, floor in enumerate(floors) if widths[at] > floor]):
        widths[max(wrappable, key=widths.__getitem__)] -= 1
        excess -= 1
    return widths


def _lines(row: list[str], widths: list[int], numeric: list[bool]) -> Iterator[str]:
    wrapped = [
        [cell] if len(cell) <= width else textwrap.wrap(cell, width, break_on_hyphens=False)
        for cell, width in zip(row, widths, strict=True)
    ]
    for parts in zip_longest(*wrapped, fillvalue=""):
        aligned = zip(parts, widths, numeric, strict=True)
        yield _GAP.join(part.rjust(width) if right else part.ljust(width) for part, width, right in aligned).rstrip()


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", " ").replace("\t", " ")


def summary_html(headline: str, table: str, caveats: Sequence[Caveat], *, align: str) -> str:
    """Return a headline, an HTML table and caveats as HTML, in which MathJax leaves dollar signs alone."""
    notes = [caveat.message for caveat in caveats[:_MOST_CAVEATS]]
    if len(caveats) > _MOST_CAVEATS:
        notes.append(f"And {len(caveats) - _MOST_CAVEATS} more: see .caveats().")
    items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
    style = f"<style>.planner-{align} td, .planner-{align} th {{ text-align: {align} !important; }}</style>"
    body = f"<p><b>{html.escape(headline)}</b></p>{table}<ul>{items}</ul>"
    return f'{style}<div class="mathjax_ignore planner-{align}">{body}</div>'
