import pytest
import yaml

import planner
from planner import charts
from tests import builders as b
from tests.questions.replay.helpers import demand


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(b.flatten([b.node("n0"), b.flavor(), b.team("a", 8)])))
    (tmp_path / "jobs.csv").write_text("submit_time,duration,gpus\n0,2h,8\n0,2h,8\n")
    return str(tmp_path / "cluster.yaml"), "--trace", str(tmp_path / "jobs.csv")


def test_replay_prints_waits_and_keeps_its_progress_off_standard_output(run_planner, inputs):
    ran = run_planner("replay", *inputs, "--json")
    assert [(row["cluster_queue"], row["size"], row["max_hours"]) for row in ran.json()] == [("a", "gpu-8", 2)]
    assert "2/2" in ran.err
    assert "2/2" not in run_planner("replay", *inputs, "--no-progress").err


@pytest.mark.parametrize(
    ("view", "name"),
    [
        ("--table=timeline", "utilization"),
        ("--table=gpu-ledger", "bucket"),
        ("--table=quota-ledger", "lent"),
        ("--packing", "stranded_gpus"),
    ],
)
def test_replay_has_other_tables(run_planner, inputs, view, name):
    assert name in run_planner("replay", *inputs, view, "--json").json()[0]


def test_a_saved_recommendation_can_be_played_later(run_planner, inputs, tmp_path):
    plan, manifests = tmp_path / "plan.yaml", tmp_path / "apply.yaml"
    saving = ("--save-scenario", str(plan), "--save-manifests", str(manifests))
    ran = run_planner("recommend", *inputs, "--wait", "30m", "--seeds", "1", "--curve", "--growth", "100%", *saving)
    assert ran.status == 0
    assert "add 1 H100 80GB node" in ran.out
    assert "runs out in month 1" in ran.out
    assert "nominalQuota" in manifests.read_text()
    jobs = run_planner("replay", *inputs, "--at", f"1h={plan}", "--table", "jobs", "--json").json()
    assert [job["start_hour"] for job in jobs] == [0, 1]


def test_a_target_out_of_reach_fails_the_gate(run_planner, inputs):
    ran = run_planner("recommend", *inputs, "--wait", "30m", "--max-nodes", "0", "--json")
    assert (ran.status, ran.json()) == (1, [])
    assert "cannot be met" in ran.err


@pytest.mark.parametrize("command", [["recommend"], ["plan", "--growth=0%", "--months=0"]])
@pytest.mark.parametrize("in_scenario", [False, True])
def test_a_target_that_is_met_without_some_inputs_fails_the_gate(run_planner, inputs, tmp_path, command, in_scenario):
    (folder := tmp_path / "more").mkdir()
    (folder / "flavor.yaml").write_text(yaml.safe_dump(b.flavor("other")))
    (scenario := tmp_path / "scenario.yaml").write_text("steps:\n- apply: more\n")
    more = f"--scenario={scenario}" if in_scenario else str(folder)
    words = command[0], inputs[0], more, *inputs[1:], *command[1:], "--wait=3h", "--seeds=1"
    assert run_planner(*words).status == 0
    (folder / "templates").mkdir()
    (folder / "Chart.yaml").write_text("apiVersion: v2\nname: queues\nversion: 1.0.0\n")
    (folder / "templates/queue.yaml").write_text("{{- range .Values.teams }}\nkind: ClusterQueue\n{{- end }}\n")
    ran = run_planner(*words)
    assert ran.status == 1
    assert "Gate failed: it cannot be judged, as " in ran.err


def test_generated_demand_needs_no_file(run_planner, inputs):
    rows = run_planner(
        "replay", inputs[0], "--generate", "a:gpu-1:20:1", "--days", "2", "--by", "size", "--json"
    ).json()
    assert rows[0]["size"] == "gpu-1"
    assert 20 < rows[0]["jobs"] < 60


@pytest.mark.parametrize(
    "more", [("replay", "--growth", "5%"), ("replay", "--seed", "1"), ("recommend", "--wait", "1h")]
)
def test_options_without_their_demand_are_refused(run_planner, inputs, more):
    ran = run_planner(more[0], inputs[0], *more[1:])
    assert ran.status == 2
    assert "--generate" in ran.err


def test_the_charts_draw_their_tables(inputs):
    cluster, jobs = (
        planner.load(inputs[0]),
        demand(("one", "a", 0, 2, 8), ("two", "a", 0, 2, 8), ("huge", "a", 0, 1, 16)),
    )
    result = cluster.replay(jobs)

    def drawn(figure):
        return {trace.name: list(trace.y) for trace in figure.data}

    assert drawn(charts.gpus_over_time(result.timeline(1))) == {
        "Running": [8],
        "Waiting for quota": [24],
        "Installed": [8],
    }
    assert drawn(charts.gpu_ledger_over_time(result.gpu_ledger(2))) == {"Held by Kueue's pods": [8, 8]}
    assert drawn(charts.quota_over_time(result.quota_ledger(2))) == {"Reserved": [8, 8], "Waiting": [24, 16]}
    assert charts.wait_percentiles(result.waits()).data[0].text == ("at least 4.0 h", "2.0 h")
    assert charts.replay_comparison(cluster.replay.packing(jobs, 2)).data[2].text == ("≥ 4.0", "≥ 4.0")
    assert not charts.wait_percentiles(cluster.replay().waits()).data
    assert not charts.gpus_over_time(cluster.replay().timeline()).data
