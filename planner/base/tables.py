"""Tables are declared once, so that their columns, types and documentation cannot drift apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, overload

from planner.base.amounts import AMOUNT, BYTES, display_bytes_as_quantities
from planner.base.cannot_tell import NEEDS, cannot_tell
from planner.kube.quantity import NANO, unit_nanos
from planner.snapshot.caveats import Caveat, by_importance
from planner.snapshot.collector import collector_paused

if TYPE_CHECKING:
    import pandas as pd

Dtype = Literal["string", "int", "float", "bool", "time"]
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Column:
    name: str
    dtype: Dtype
    meaning: str
    unit: str = ""
    missing: str = UNKNOWN
    """What an absent value means, as it is printed."""


@dataclass(frozen=True)
class Rows:
    """A finished table as plain values, for code that must not wait for pandas to import."""

    title: str
    columns: Sequence[str]
    values: Sequence[Sequence[Any]]
    caveats: Sequence[Caveat] = ()
    missing: Mapping[str, str] = field(default_factory=dict)
    cannot_tell: str = ""
    """Why rows may be missing, if the inputs lack what they come from. It is shown in place of "none"."""
    units: Mapping[str, str] = field(default_factory=dict)

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.values]

    def select(self, columns: Sequence[str]) -> Rows:
        positions = [list(self.columns).index(name) for name in columns]
        return replace(self, columns=columns, values=[[row[at] for at in positions] for row in self.values])


class _Caveats(tuple[Caveat, ...]):
    """Caveats that are not copied, as pandas otherwise deep-copies `attrs` at every operation."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> _Caveats:
        return self


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Sequence[Column]
    description: str = ""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def with_columns(self, first: Iterable[Column] = (), last: Iterable[Column] = ()) -> Table:
        return replace(self, columns=[*first, *self.columns, *last])

    def rows(self, rows: Iterable[Any], caveats: Iterable[Caveat] = (), *, title: str | None = None) -> Rows:
        """Return the table as plain values. A row is a tuple in column order, a mapping, or an object."""
        values = list(zip(*self._by_column(rows), strict=True))
        found = _Caveats(by_importance(caveats))
        cannot_tell = self._cannot_tell(found)
        return Rows(title or self.title, self.names, values, found, self._missing(), cannot_tell, self._units())

    def frame(
        self, rows: Iterable[Any], caveats: Iterable[Caveat] = (), *, title: str | None = None, **attrs: Any
    ) -> pd.DataFrame:
        """Return the rows as a DataFrame with nullable dtypes. The title and the caveats are in its `attrs`."""
        import pandas as pd

        frame = pd.DataFrame(
            {
                column.name: pd.Series(values, dtype=PANDAS_DTYPES[column.dtype])
                for column, values in zip(self.columns, self._by_column(rows), strict=True)
            }
        )
        found = _Caveats(by_importance(caveats))
        frame.attrs = {
            "name": self.name,
            "title": title or self.title,
            "caveats": found,
            "cannot_tell": self._cannot_tell(found),
            "units": self._units(),
            "meanings": {column.name: column.meaning for column in self.columns},
            "missing": self._missing(),
        }
        frame.attrs.update(attrs)
        if any(column.unit in (AMOUNT, BYTES) for column in self.columns):
            display_bytes_as_quantities()
        return frame

    def _cannot_tell(self, caveats: Iterable[Caveat]) -> str:
        return cannot_tell(NEEDS.get(self.name, ()), caveats)

    def _units(self) -> dict[str, str]:
        return {column.name: column.unit for column in self.columns if column.unit}

    def _missing(self) -> dict[str, str]:
        return {column.name: column.missing for column in self.columns if column.missing != UNKNOWN}

    @collector_paused()
    def _by_column(self, rows: Iterable[Any]) -> list[list[Any]]:
        names = self.names
        ordered = [self._in_order(row, names) for row in rows]
        columns = zip(*ordered, strict=True) if ordered else [()] * len(names)
        return [_converted(values, column.dtype) for column, values in zip(self.columns, columns, strict=True)]

    def _in_order(self, row: Any, names: list[str]) -> Sequence[Any]:
        if isinstance(row, tuple | list):
            if len(row) != len(names):
                raise TypeError(f"table {self.name} has {len(names)} columns, but a row has {len(row)} values")
            return row
        if isinstance(row, Mapping):
            return list(map(row.__getitem__, names))
        return [getattr(row, name) for name in names]


def caveats_of(*sources: pd.DataFrame | Rows | Iterable[Caveat]) -> tuple[Caveat, ...]:
    """Return the distinct caveats of several tables or lists, the most important first."""
    found: list[Caveat] = []
    for source in sources:
        if isinstance(source, Rows):
            found += source.caveats
        elif (attrs := getattr(source, "attrs", None)) is not None:
            found += attrs.get("caveats", ())
        else:
            found += (item for item in source if isinstance(item, Caveat))
    return _Caveats(by_importance(found))


def as_rows(table: pd.DataFrame | Rows) -> Rows:
    """Return a DataFrame as plain Python values, with None for NA. A named index becomes columns."""
    if isinstance(table, Rows):
        return table
    flat = table.reset_index(allow_duplicates=True) if any(name is not None for name in table.index.names) else table
    columns = [
        [None if absent else value for value, absent in zip(series.tolist(), series.isna().tolist(), strict=True)]
        for _, series in flat.items()
    ]
    return Rows(
        table.attrs.get("title", ""),
        [str(name) for name in flat.columns],
        list(zip(*columns, strict=True)),
        table.attrs.get("caveats", ()),
        table.attrs.get("missing", {}),
        why_empty(table, ""),
        table.attrs.get("units", {}),
    )


def why_empty(table: pd.DataFrame, none: str) -> str:
    """Return `none`, the words for a table without rows, unless the inputs cannot tell that there are none."""
    return str(table.attrs.get("cannot_tell") or none)


def is_absent(value: Any) -> bool:
    """Return whether a value is None, NaN or one of pandas' missing markers, without importing pandas."""
    return type(value).__name__ in ("NoneType", "NAType", "NaTType") or (isinstance(value, float) and math.isnan(value))


def _converted(values: Sequence[Any], dtype: Dtype) -> list[Any]:
    if dtype == "string" and set(map(type, values)) <= {str}:
        return list(values)
    convert = _CONVERTERS[dtype]
    return [None if value is None else convert(value) for value in values]


def _string(value: Any) -> str | None:
    if type(value) is str:
        return value
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return None if is_absent(value) else str(value)


def _integer(value: Any) -> int | None:
    if type(value) is int:
        return value
    if is_absent(value):
        return None
    if value != int(value):
        raise TypeError(f"{value!r} does not belong in a column of whole numbers")
    return int(value)


def _time(value: Any) -> datetime | None:
    if is_absent(value):
        return None
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    moment: datetime = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_CONVERTERS: dict[Dtype, Callable[[Any], Any]] = {
    "string": _string,
    "int": _integer,
    "float": lambda value: None if is_absent(value) else float(value),
    "bool": lambda value: None if is_absent(value) else bool(value),
    "time": _time,
}
PANDAS_DTYPES: dict[Dtype, str] = {
    "string": "string",
    "int": "Int64",
    "float": "Float64",
    "bool": "boolean",
    "time": "datetime64[us, UTC]",
}


@overload
def in_user_units(resource: str, amount: int | Fraction) -> Fraction: ...
@overload
def in_user_units(resource: str, amount: None) -> None: ...
def in_user_units(resource: str, amount: int | Fraction | None) -> Fraction | None:
    """Return an exact amount, such as millicores, in the unit that users write: cores, bytes or devices."""
    return None if amount is None else Fraction(amount * unit_nanos(resource), NANO)
