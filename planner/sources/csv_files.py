"""Read users' CSV files, as programs write them and as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planner.errors import InputError, placeholder_hint
from planner.snapshot.caveats import Caveat
from planner.sources.csv_values import BadValue, decimal_mark, read_numbers, read_times

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_WIDE = 100
"""From so many columns on, pandas' chunks have so few rows that joining them takes longer than reading them."""
_TOTALS = ("total", "totals", "grand total", "sum")


def plain_name(heading: str) -> str:
    """Return a heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading).casefold()


class CsvTable:
    """The data rows of a CSV file, counted from 0.

    `columns` maps each known column to its other spellings. The header is the first row that names the most of them.
    Methods take a column's known name, or its position in `header`.
    """

    def __init__(self, text: str, file: str, columns: Mapping[str, Sequence[str]], required: Sequence[str] = ()):
        self.file = file
        self.caveats: list[Caveat] = []
        if "\0" in text:
            raise InputError("it is not text", file=file, mend="Save it as CSV in UTF-8.")
        # StringIO would hold four bytes for each character.
        self._stream = io.TextIOWrapper(io.BytesIO(unicodedata.normalize("NFC", text).encode()), "utf-8")
        known = {plain_name(spelling): name for name, others in columns.items() for spelling in (*others, name)}
        if not self._find_header(known):
            hint = f"Start with a row that names the columns: {', '.join(columns)}."
            raise InputError("no row is a header" if text.strip() else "it is empty", file=file, mend=hint)
        names = [known.get(plain_name(heading)) for heading in self.header]
        self._positions = {name: names.index(name) for name in names if name}
        if absent := [name for name in required if name not in names]:
            hint = f"The header must name {', '.join(required)}; it has {', '.join(self.header)[:200]}."
            raise InputError(f"there is no column {' or '.join(absent)}", file=file, mend=hint)
        self._rows = self._data_rows(self._read_rows())
        for position, name in enumerate(names):
            if name and position != self._positions[name]:
                self._merge_duplicate(name, position)

    def __len__(self) -> int:
        return len(self._rows)

    def has(self, column: str) -> bool:
        return column in self._positions

    def position(self, column: str | int) -> int:
        return column if isinstance(column, int) else self._positions[column]

    def coded(self, column: str | int) -> tuple[NDArray[np.integer], list[str]]:
        """Return each row's index into the column's distinct texts, and those texts. An absent column is blank."""
        if isinstance(column, str) and not self.has(column):
            return np.zeros(len(self), np.int8), [""]
        codes, texts = pd.factorize(self._rows[self.position(column)])
        return codes, list(texts)

    def texts(self, column: str | int) -> list[str]:
        codes, texts = self.coded(column)
        return [texts[code] for code in codes.tolist()]

    def numbers(
        self, column: str | int, *, required: bool = False, units: Mapping[str, float] | None = None
    ) -> NDArray[np.float64]:
        """Return a column's numbers, NaN where blank. `units` maps each allowed unit to its multiplier."""
        return self._parsed(column, required, lambda texts: read_numbers(texts, units or {}, self._decimal_mark))

    def times(self, column: str | int, *, required: bool = False, may_be_serial: bool = True) -> NDArray[np.float64]:
        """Return a column's times in seconds since 1970, NaN where blank."""

        def parse(texts: list[str]) -> NDArray[np.float64]:
            seconds, lacks_zone = read_times(texts, self._decimal_mark, may_be_serial=may_be_serial)
            if lacks_zone:
                self.caveats.append(
                    Caveat("inferred.time_zone", self.file, "Times that name no time zone are read as UTC.")
                )
            return seconds

        return self._parsed(column, required, parse)

    def error(self, row: int, column: str | int, problem: str, hint: str) -> InputError:
        """Return an error about one cell. `problem` follows the cell's value, as in "is negative"."""
        text = self.texts(column)[row]
        heading = column if isinstance(column, str) and not self.has(column) else self.header[self.position(column)]
        problem = f"{text!r:.80} {problem}" if text else f"the cell {problem}"
        hint = placeholder_hint(text) or hint
        return InputError(problem, file=self.file, object=f"line {self.line(row)}", field=heading[:80], mend=hint)

    def line(self, row: int) -> int:
        """Return a row's line number. This reads the file again, so use it only for messages."""
        return next(islice(self._records(self._delimiter), self._header_row + int(self._rows.index[row]), None))[0]

    def _parsed(
        self, column: str | int, required: bool, parse: Callable[[list[str]], NDArray[np.float64]]
    ) -> NDArray[np.float64]:
        codes, texts = self.coded(column)
        try:
            values: NDArray[np.float64] = parse(texts)[codes]
        except BadValue as bad:
            raise self.error(self.texts(column).index(bad.text), column, bad.problem, bad.mend) from None
        if required and (blank := np.isnan(values)).any():
            raise self.error(int(np.argmax(blank)), column, "has no value", "Fill it in, or remove the row.")
        return values

    @cached_property
    def _decimal_mark(self) -> str:
        """Return the decimal mark that the file's numbers show: "" if none, "?" if it is in doubt."""
        marks = {decimal_mark(text) for _, cells in self._rows.items() for text in cells.unique()[:200]} - {""}
        return marks.pop() if len(marks) == 1 else "?" if marks or self._delimiter == ";" else ""

    def _records(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells; pandas does not report line numbers."""
        self._stream.seek(0)
        reader, line = csv.reader(self._stream, delimiter=delimiter, skipinitialspace=True), 1
        with suppress(csv.Error):  # A cell is too long: a quote is left open, or this is not the file's delimiter.
            for cells in reader:
                yield line, [cell.strip() for cell in cells]
                line = reader.line_num + 1

    def _find_header(self, known: Mapping[str, str]) -> bool:
        """Choose the row and delimiter that give the most known headings, and return whether any row has one."""
        best = (0, False, 0)
        for delimiter in _DELIMITERS:
            head = list(islice(self._records(delimiter), _HEADER_WITHIN_ROWS))
            for row, (line, cells) in enumerate(head):
                named = len({known.get(plain_name(cell)) for cell in cells} - {None})
                if named and (score := (named, sum(map(bool, cells)) > 1, -row)) > best:
                    best, self._delimiter, self._header_row, self._header_line = score, delimiter, row, line
                    self.header = cells[: max(at for at, cell in enumerate(cells) if cell) + 1]
                    self._width = max(len(cells) for _, cells in head[row:]) + 1
        return best[0] > 0

    def _read_rows(self) -> pd.DataFrame:
        """Return the header and every row below it, as categories, so that a repeated label is stored once."""
        self._stream.seek(0)
        for _ in range(self._header_line - 1):
            self._stream.readline()
        try:
            rows = pd.read_csv(
                self._stream,
                sep=self._delimiter,
                names=range(self._width),
                dtype="category",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=self._width < _WIDE,
            )
        except pd.errors.ParserError:
            raise self._malformed() from None
        rows = pd.DataFrame({position: cells.map(str.strip).astype("category") for position, cells in rows.items()})
        if (rows.iloc[:, len(self.header) :] != "").any(axis=None):
            raise self._malformed()
        return rows.iloc[:, : len(self.header)]

    def _data_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows without blank rows, comments, headers (joined files have several) and final totals."""
        filled = (rows != "").sum(axis=1)
        is_comment = rows[0].str.startswith("#") & (filled < max(2, len(self.header)))
        is_header = rows.isin({at: [heading, f"\ufeff{heading}"] for at, heading in enumerate(self.header)}).all(axis=1)
        rows = rows[(filled > 0) & ~is_comment & ~is_header]
        if len(rows) and rows[0].iloc[-1].casefold().rstrip(":") in _TOTALS:
            self.caveats.append(
                Caveat("inferred.totals_row", self.file, "The last row is taken for totals and left out.")
            )
            return rows.iloc[:-1]
        return rows

    def _merge_duplicate(self, name: str, position: int) -> None:
        """Fill a column's blanks from a second column of the same meaning, and refuse a row where they differ."""
        first, second = self._rows[self.position(name)].astype(object), self._rows[position].astype(object)
        if (differ := (first != "") & (second != "") & (first != second)).any():
            problem = f"disagrees with the column {self.header[self.position(name)]!r}, and both give {name}"
            raise self.error(int(differ.argmax()), position, problem, "Remove or rename one of the two columns.")
        self._rows = self._rows.copy()
        self._rows[self.position(name)] = first.where(first != "", second).astype("category")

    def _malformed(self) -> InputError:
        line = self._header_line
        for line, cells in islice(self._records(self._delimiter), self._header_row, None):
            if len(cells) > self._width or any(cells[len(self.header) :]):
                problem = f"it has {len(cells)} cells and the header has {len(self.header)}"
                hint = f"Name every column, and put quotes around a value that holds {self._delimiter!r}."
                return InputError(problem, file=self.file, object=f"line {line}", mend=hint)
        return InputError("a quote is never closed", file=self.file, object=f"line {line}", mend="Close or remove it.")
