"""The benchmarks run and judge rightly. No test here asserts a time."""

import json

import pytest

from benchmarks import work
from benchmarks.__main__ import main
from benchmarks.dumps import dump_path, write_dump
from benchmarks.fleets import Size
from benchmarks.rows import ROWS, verdicts
from benchmarks.timing import Measurement


@pytest.fixture(scope="module")
def fleet_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "fleet.json"
    write_dump(Size(20, waiting=12), path)
    return path


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("load", "600 Pods"),
        ("first", "once"),
        ("agreement", "decisions hold"),
        ("submit", "preempted"),
        ("quota", "admitted"),
        ("rack", "evicted"),
        ("ledgers", "160 GPUs"),
        ("graph", "vertices"),
    ],
)
def test_a_row_does_the_work_that_it_names(fleet_file, row, says):
    assert says in ROWS[row].measure(fleet_file).note


def test_a_selector_is_evaluated_as_often_on_a_fleet_as_on_one_node():
    one, many = (work.selector(nodes).note for nodes in (1, 20))
    assert many.endswith("4,160 devices")
    assert one.split()[0] == many.split()[0]


def test_a_failing_row_does_not_lose_the_others(tmp_path, capsys):
    dump_path(Size(10), "json", tmp_path).write_text("{")
    results = tmp_path / "results.json"
    status = main(["--sizes", "10", "--rows", "json.load", "yaml", "--cache", str(tmp_path), "--json", str(results)])
    broken, loaded = json.loads(results.read_text())["results"]
    assert status == 1
    assert "JSONDecodeError" in broken["error"]
    assert "300 Pods" in loaded["note"]
    assert "FAILED" in capsys.readouterr().out


def test_a_size_must_be_whole_racks(capsys):
    with pytest.raises(SystemExit):
        main(["--sizes", "55"])
    assert "multiple of 10" in capsys.readouterr().err


def test_targets_are_judged_against_their_comparisons():
    results = {
        ("submit", 500): Measurement(0.01, 0.01, 100),
        ("submit", 5000): Measurement(0.08, 0.04, 900),
        ("json.load", 50): Measurement(1, 1, 100),
        ("load", 50): Measurement(0.5, 0.5, 150),
        ("yaml", 50): Measurement(10, 10, 3100, file_mb=160),
    }
    assert list(verdicts("submit", 5000, results)) == [
        "0.05 s: met in CPU time only",
        "3x the time at 500 nodes: MISSED (4.00x)",
        "12x the memory: met (9.00x)",
    ]
    assert list(verdicts("load", 50, results)) == ["json.load's time: met (0.50x)", "its memory: MISSED (1.50x)"]
    assert list(verdicts("yaml", 50, results)) == ["15 MB/s: met", "3,000 MB: MISSED"]


def test_a_row_that_takes_too_long_is_stopped(capsys):
    assert main(["--rows", "selector", "--timeout", "0"]) == 1
    assert "no answer in 0 s" in capsys.readouterr().out
