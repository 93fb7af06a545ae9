"""A table's values as text for people, JSON and spreadsheets. Cluster text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction
from numbers import Real
from typing import Any

from planner.base.amounts import AMOUNT, BYTES, bytes_text, is_large
from planner.base.tables import UNKNOWN, Rows, is_absent
from planner.kube.quantity import is_bytes
from planner.snapshot.caveats import Caveat

# Control characters, line separators, the marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def printable(text: str) -> str:
    """Return the text with control characters escaped, except newlines and tabs."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def caveat_text(caveat: Caveat) -> str:
    """Return a caveat's message, after its subject unless the message names that already."""
    return caveat.message if caveat.subject in caveat.message else f"{caveat.subject}: {caveat.message}"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def readable(value: Any, missing: str = UNKNOWN) -> str:
    """Return a value as text for people.

    >>> [readable(value) for value in (1234.5, 2.0, 0.0004, True, None)]
    ['1,234.5', '2', '0.0004', 'yes', 'unknown']
    """
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float) or is_number(value):
        number = float(value)
        if math.isnan(number):
            return missing
        if math.isinf(number):
            return "unlimited" if number > 0 else "-unlimited"
        if 1e-9 < abs(number) < 0.01:  # a small amount must not read as none
            return f"{number:.2g}"
        return f"{number:z,.2f}".rstrip("0").rstrip(".")
    value = jsonable(value)
    return missing if value is None else str(value)


def jsonable(value: Any) -> Any:
    """Return the value in JSON's types. JSON has no NaN or infinity, so both are null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Fraction):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, set | frozenset):
        return [jsonable(item) for item in sorted(value)]
    if is_absent(value):
        return None
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if fields := getattr(value, "__dataclass_fields__", None) or getattr(value, "__struct_fields__", None):
        return {name: jsonable(getattr(value, name)) for name in fields}
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    return str(value)


def spreadsheet_cell(value: Any) -> Any:
    """Return a value for CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, float) and math.isinf(value):
        return value
    value = jsonable(value)
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or is_number(value):
        return value
    text = printable(str(value))
    return f"'{text}" if _FORMULA.match(text) else text


def to_csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(spreadsheet_cell, row) for row in (rows.columns, *rows.values))
    return text.getvalue()


def byte_cells(rows: Rows) -> list[dict[int, str]]:
    """Return each row's amounts of bytes as text, by the position of their column."""
    units = [rows.units.get(name) for name in rows.columns]
    always = [at for at, unit in enumerate(units) if unit == BYTES]
    of_resource = [at for at, unit in enumerate(units) if unit == AMOUNT] if "resource" in rows.columns else []
    named = list(rows.columns).index("resource") if of_resource else 0
    return [
        {
            at: bytes_text(row[at])
            for at in (always + of_resource if of_resource and is_bytes(str(row[named])) else always)
            if is_large(row[at])
        }
        for row in rows.values
    ]


def with_byte_texts(rows: Rows) -> Rows:
    """Return the table with text in place of its amounts of bytes, to print."""
    values = zip(rows.values, byte_cells(rows), strict=True)
    return replace(rows, values=[[texts.get(at, cell) for at, cell in enumerate(row)] for row, texts in values])
