"""Inputs without Pods, Workloads or queues say "cannot tell", and a capture that shows none says "none"."""

import json
import re
from pathlib import Path

import pytest

import planner
from planner import charts
from planner.base.cannot_tell import NEEDS
from planner.cli.main import main
from planner.report import blocks, show
from tests import forms
from tests.builders import cluster, flavor, node, team

ROOT = Path(__file__).parents[2]
CLAIMS_NONE = re.compile(
    r"proven optimum|no work waits|nobody is|nobody gains|nothing is pending|none is pending|nothing changes"
    r"|no workload is (affected|waiting|admitted)|there are none|no queue is affected|keeps no workload"
    r"|changes no queue|no quota leaks|there is no (queue|workload|unfinished)|^None\.$",
    re.IGNORECASE | re.MULTILINE,
)


def nodes_alone():
    return forms.path("per-kind/nodes.yaml")


def without(kind):
    return planner.load([item for item in forms.items() if item["kind"] != kind])


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_no_notebook_claims_that_there_is_no_work(path, monkeypatch):
    said = []

    def publish(bundle):
        if table := json.loads(bundle.get(blocks.TABLE_MIME, "null")):
            said.append("" if table["total"] else table["empty"])
        elif chart := bundle.get(blocks.PLOTLY_MIME):
            said.extend(each.get("text", "") for each in chart["layout"].get("annotations", ()))
        else:
            said.append(bundle["text/plain"])

    monkeypatch.setattr(show, "_publish", publish)
    names = {}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code" and "live" not in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), names)
            names["snapshot"] = str(nodes_alone())
    assert [each for each in said if CLAIMS_NONE.search(each)] == []
    assert re.search("Cannot tell|lacks", " ".join(said))


@pytest.mark.parametrize(
    "command",
    [
        *(["quota"], ["leaks"], ["mig"], ["fit"], ["fit", "--padding"], ["replay"], ["accounting"], ["agreement"]),
        ["pending", "--fixes"],
        ["whatif", "--scenario", str(ROOT / "data/scenarios/exclude-storage.yaml")],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_a_command_cannot_tell_from_nodes_alone(command, capsys):
    assert main([command[0], str(nodes_alone()), *command[1:]]) == 0
    printed = capsys.readouterr().out
    assert "cannot tell" in printed.lower()
    assert not CLAIMS_NONE.search(printed)


@pytest.mark.parametrize("kind", ["Pod", "Workload", "ClusterQueue"])
def test_one_missing_kind_is_named(kind):
    partial = without(kind)
    outcome = partial.what_if(planner.Scenario().exclude("example.com/"))
    assert outcome.evictions().attrs["cannot_tell"] == f"Cannot tell: the snapshot lacks {kind}s."
    assert "no workload is affected" not in outcome.summary()
    assert "proven optimum" not in partial.mig().summary


@pytest.mark.parametrize(
    ("kind", "draw"),
    [
        ("ClusterQueue", lambda c: charts.quota_bars(c.quota())),
        ("ClusterQueue", lambda c: charts.cohort_tree(c.quota.tree())),
        ("ClusterQueue", lambda c: charts.upgrade_reach(c.upgrade("0.19.2"))),
        ("ClusterQueue", lambda c: charts.class_waste(c.classes().waste())),
        ("ClusterQueue", lambda c: charts.quota_over_time(c.replay().quota_ledger())),
        ("ClusterQueue", lambda c: charts.gpus_over_time(c.replay().timeline())),
        ("ClusterQueue", lambda c: charts.wait_percentiles(c.replay().waits())),
        ("ClusterQueue", lambda c: charts.accounting_outcomes(c.dra.accounting())),
        ("Node", lambda c: charts.waste_reasons(c.waste.reasons())),
        ("Node", lambda c: charts.waste_reasons(c.waste.stranded())),
        ("Node", lambda c: charts.mig_layouts(c.mig().layouts())),
    ],
)
def test_an_empty_chart_names_the_missing_kind(kind, draw):
    kept = "ClusterQueue" if kind == "Node" else "Node"
    partial = planner.load([item for item in forms.items() if item["kind"] == kept], kueue_version="0.18.0")
    assert re.match(f"Cannot tell: the snapshot lacks .*{kind}s", draw(partial).layout.annotations[0].text)


def test_rounding_up_unseen_workloads_is_not_called_harmless():
    outcome = planner.load(nodes_alone()).what_if(planner.Scenario().round_up())
    assert "cannot tell who is affected" in outcome.summary()
    assert outcome.gate_failures()


def test_an_empty_scenario_makes_no_claim_about_unseen_workloads():
    assert planner.load(nodes_alone()).what_if(planner.Scenario("x")).summary() == "x: the scenario has no steps."


def test_a_mig_plan_for_unseen_work_has_unknown_figures():
    plan = planner.load(nodes_alone()).mig()
    assert plan.demand()[["running", "wanted", "planned", "confirmed"]].isna().all(axis=None)
    assert plan.goals()["gap"].isna().all()
    assert not plan.optimal


def test_a_replay_without_queues_does_not_say_that_jobs_never_start():
    assert without("ClusterQueue").replay().summary().startswith("Cannot tell how long jobs wait")


def test_a_sweep_of_nodes_alone_counts_no_zeros():
    row = planner.load(nodes_alone()).sweep([planner.Scenario("x").fail("h100-1")], workers=0).iloc[0]
    assert row[["evicted", "preempted", "admitted", "gpus_free", "quota_nominal"]].isna().all()
    assert row["gpus_installed"] == 74


def test_a_cluster_that_is_known_to_be_empty_says_so():
    empty = cluster(node("n"), flavor(), team("a", 8))
    outcome = empty.what_if(planner.Scenario("x").fail("n"))
    assert (outcome.summary(), outcome.evictions().attrs["cannot_tell"]) == ("x: no workload is affected.", "")
    assert empty.replay().summary() == "No job arrives, and none is pending."
    assert empty.mig().summary.endswith("no work waits for these GPUs. This is a proven optimum.")


def test_every_table_with_needs_exists():
    documented = re.findall(r"^\| \[`(\w+)`\]", (ROOT / "docs/tables.md").read_text(), re.MULTILINE)
    assert NEEDS.keys() <= set(documented)
