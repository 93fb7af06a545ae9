"""`planner lab` on the notebooks that ship."""

import pytest

import planner
from planner.cli import lab
from planner.examples import notebook_names
from planner.report.notebook import Notebook

EARLIER = str(planner.example_path("fleet-earlier").resolve())
OPENS_FIRST = "--LabApp.default_url=/lab/tree/fleet-overview.ipynb"


@pytest.fixture
def command(monkeypatch):
    """The arguments that JupyterLab would have been started with."""
    started = []
    monkeypatch.setattr(lab.os, "execve", lambda *_: None)
    monkeypatch.setattr(lab.subprocess, "call", lambda given, env: started.__setitem__(slice(None), given) or 0)
    return started


def test_every_copy_reads_the_given_snapshot(tmp_path, run_planner, command):
    assert run_planner("lab", EARLIER, "--dir", tmp_path, "--kueue-version", "0.19.2").status == 0
    copies = [Notebook.find(path).defaults for path in tmp_path.glob("*.ipynb")]
    assert [(each["snapshot"], each["kueue_version"]) for each in copies] == [(EARLIER, "0.19.2")] * len(
        notebook_names()
    )
    assert OPENS_FIRST in command
    assert (tmp_path / lab.FIRST_NOTEBOOK).is_file()


@pytest.mark.parametrize(("first", "second"), [([], [EARLIER]), ([EARLIER], [])])
def test_a_saved_notebook_on_another_snapshot_is_named_and_not_opened(tmp_path, run_planner, command, first, second):
    run_planner("lab", *first, "--dir", tmp_path)
    with (tmp_path / lab.FIRST_NOTEBOOK).open("a") as saved:
        saved.write("\n")
    assert "another snapshot" not in run_planner("lab", *first, "--dir", tmp_path).err
    assert OPENS_FIRST in command
    assert "another snapshot: fleet-overview.ipynb\n" in run_planner("lab", *second, "--dir", tmp_path).err
    assert OPENS_FIRST not in command
