import math
from datetime import UTC, datetime

import pytest

from planner.errors import InputError
from planner.sources.csv_files import CsvTable
from planner.sources.manifests.files import read_text

COLUMNS = {"name": ["job"], "amount": [], "at": []}
NOON = datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp()


def table(text):
    return CsvTable(text, "t.csv", COLUMNS, ["name"])


def column(heading, values, delimiter=","):
    return table(f"name{delimiter}{heading}\n" + "".join(f'x{delimiter}"{value}"\n' for value in values))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "name,amount\né,1.5\nNA,2\n",
        "name;amount\r\né;1,5\r\nNA;2",
        "name\tamount\ré\t1.5\rNA\t2\r",
        'Name\n"Report, of\nMarch",,\n\n Job , AMOUNT ,\né , 1.5,\n,,\n\n# a note\nNA,2,\n\n',
        "sep=;\namount;other;name\n1.5;x;é\namount;other;name\n2;;NA\nTotal;;3.5\n",
    ],
)
def test_the_same_rows_however_they_are_saved(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    read = table(read_text(tmp_path / "t.csv"))
    assert (read.texts("name"), list(read.numbers("amount")), read.texts("at")) == (["é", "NA"], [1.5, 2], ["", ""])


def test_a_file_longer_than_one_block_of_the_parser_keeps_its_rows_and_line_numbers():
    read = table("name,amount\n" + "a,1\n" * 300_000 + "\n b ,x\n")
    assert (len(read), read.coded("name")[1]) == (300_001, ["a", "b"])
    with pytest.raises(InputError, match="line 300003: amount: 'x'"):
        read.numbers("amount")


def test_a_header_alone_has_no_rows():
    assert table("name,amount\n").texts("name") == list(table("name,amount").numbers("amount")) == []


@pytest.mark.parametrize(
    ("values", "delimiter", "expected"),
    [
        (["1.234"], ",", [1.234]),
        (["1,234", "0.5"], ",", [1234, 0.5]),
        (["1,234", "0,5"], ",", [1.234, 0.5]),
        (["1.234", "0,5"], ";", [1234, 0.5]),
        (["1 234,5", "\u22122", "1e3"], ";", [1234.5, -2, 1000]),
        (["45 %", "n/a", ""], ",", [0.45, math.nan, math.nan]),
    ],
)
def test_a_column_settles_its_decimal_mark(values, delimiter, expected):
    read = column("amount", values, delimiter).numbers("amount", units={"%": 0.01})
    assert list(read) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T12:00:00Z",
        "2026-03-14 14:00+02:00",
        "2026-03-14 14:00:00 GMT+2",
        "2026-03-14 13:00:00 +0100 CET",
        "14/03/2026 12:00",
        "3/14/26 12:00 PM",
        "14.03.2026 12:00:00",
        "14 Mar 2026 12:00 UTC",
        f"{NOON:.0f}",
        f"{NOON * 1000:.0f}",
    ],
)
def test_times(text):
    assert list(column("at", [text]).times("at")) == [NOON]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('title\n\nname,amount\n"a\nb",1\n\nc,"1,234"\n', "line 7: amount: '1,234' may have .* Write 1234 or 1.2340"),
        ("name;amount\na;1.234\n", "line 2: amount: '1.234' may have"),
        ("name;amount\na;1.5\nb;2,5\n", "line 3: amount: '2,5' has a decimal comma"),
        ("name,amount\na,inf\n", "'inf' is not a number"),
        ("name,amount\na,5%\n", "'5%' is not a number"),
        ("name,amount\na,1\nb\n", "line 3: amount: the cell has no value"),
        ("name,amount\na,1,5\n", "line 2: it has 3 cells"),
        ("name,amount\n" + "a,1\n" * 60 + "a,1,5\n", "line 62: it has 3 cells"),
        ('name,amount\na,1\n"b,2\nc,3\n', "line 3: a quote is never closed"),
        ("name,amount,at\na,1,01/02/2026\n", "may have the day or the month first"),
        ("name,amount,at\na,1,12:00\n", "is not a date and time"),
        ("name,amount,at\na,1,2026-03-14 12:00 CST\n", "time zone CST"),
        ("name,amount,at\na,1,1.77E+09\n", "rounded"),
        ("name,job\na,\n,b\nc,d\n", "line 4: job: .d. disagrees .* both give name"),
        ("amount\n1\n", "no column name"),
        ("a,1\n", "no row is a header"),
        ("", "it is empty"),
    ],
)
def test_errors_name_the_line_the_value_and_the_mend(text, message):
    def read():
        rows = table(text)
        rows.numbers("amount", required=True)
        rows.times("at")

    with pytest.raises(InputError, match=message) as raised:
        read()
    assert raised.value.mend


def test_a_file_with_a_column_for_each_of_many_series_is_read_cell_for_cell():
    rows = [[f" {row * 300 + column}" for column in range(300)] for row in range(4)]
    text = "\n".join(map(",".join, [["time", *(f"s{column}" for column in range(299))], *rows]))
    table = CsvTable(text, "wide.csv", {"time": ()})
    assert [table.numbers(column).tolist() for column in (0, 299)] == [[0, 300, 600, 900], [299, 599, 899, 1199]]
