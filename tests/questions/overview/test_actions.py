"""The decision and the actions, on clusters small enough to work out by hand."""

import pytest

import planner
from planner.errors import InputError
from planner.questions.overview import actions, backlog
from planner.questions.overview.candidates import from_idle
from planner.questions.pending.fixes.search import Search
from tests import recordings
from tests.builders import (
    GPU,
    H100,
    cluster,
    cluster_queue,
    flavor,
    job,
    local_queue,
    manifest,
    node,
    pod_spec,
    states,
    team,
)

A100 = {f"{GPU}.product": "NVIDIA-A100-SXM4-80GB"}
ON_H100 = flavor(labels={f"{GPU}.product": H100})


def jobs(namespace, count, gpus=8):
    return [job(f"{namespace}/job-{number}", gpus) for number in range(count)]


def nodes(count):
    return [node(f"n{number}") for number in range(count)]


def limited(name, nominal, borrowing=None, lending=None):
    return team(name, cohort="all", quotas={"default": {GPU: (nominal, borrowing, lending), "cpu": 100}})


def figures(table):
    return table[["gpus_recovered", "gpus_started", "gpus_freed"]].to_numpy().tolist()


@pytest.fixture(scope="module")
def example():
    measured = planner.load(planner.example_path()).with_metrics(planner.example_path("metrics"))
    return measured, measured.overview


def test_nothing_waits_and_nothing_is_wasted():
    overview = cluster(nodes(2), flavor(), team("a", 16), jobs("a", 1)).overview
    assert overview.decision().verdict == "do nothing"
    assert overview().empty
    with pytest.raises(InputError, match="no action"):
        overview.scenario()


def test_a_borrowing_limit_beside_free_gpus_is_rebalanced():
    small = cluster(nodes(2), flavor(), limited("a", 8, borrowing=0), limited("b", 8), jobs("a", 2))
    overview = small.overview
    assert overview.decision().verdict == "rebalance"
    assert overview()[["action", "owner", "risk"]].to_numpy().tolist() == [["Let a borrow more", "platform", "low"]]
    assert figures(overview()) == [[0, 8, -8]]
    assert overview.decision().headline == "Rebalance: one action starts 8 GPUs of waiting work."
    assert set(states(small.what_if(overview.scenario(1)).after).values()) == {"admitted"}


def test_a_full_cluster_with_a_backlog_needs_a_purchase():
    decision = cluster(nodes(2), flavor(), team("a", 16), jobs("a", 5)).overview.decision()
    assert (decision.verdict, decision.short_gpus) == ("buy", 24)


def test_a_backlog_smaller_than_a_node_buys_nothing():
    decision = cluster(nodes(1), flavor(), team("a", 8), jobs("a", 9, gpus=1)).overview.decision()
    assert (decision.verdict, decision.short_gpus) == ("do nothing", 1)


def test_free_gpus_of_a_model_that_the_work_cannot_use_do_not_stop_a_purchase():
    others = [node("other", labels=A100), flavor("a100", A100), team("b", 8, flavor="a100")]
    decision = cluster(nodes(1), ON_H100, team("a", 8), jobs("a", 2), others).overview.decision()
    assert (decision.verdict, decision.short_gpus) == ("buy", 8)
    assert "H100" in decision.reasons[0]


def test_work_that_can_never_run_is_no_reason_to_buy():
    decision = cluster(nodes(1), flavor(), team("a", 8), job("a/huge", 8, pods=50)).overview.decision()
    assert decision.verdict == "do nothing"
    assert "a/huge (400 GPUs)" in str(decision)


def test_an_autoscaler_leaves_the_purchase_open():
    scaler = manifest("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system")
    decision = cluster(nodes(2), flavor(), team("a", 16), jobs("a", 5), scaler).overview.decision()
    assert decision.verdict == "cannot tell"


def test_unexplained_work_counts_only_if_its_shape_runs(monkeypatch):
    monkeypatch.setattr(backlog, "MOST_EXPLAINED", 0)
    assert cluster(nodes(2), flavor(), team("a", 16), jobs("a", 5)).overview.decision().verdict == "buy"
    overview = cluster(nodes(2), flavor(), team("a", 16), jobs("a", 2), job("a/other", 8, pods=2)).overview
    assert overview.decision().verdict == "cannot tell"
    assert any("0 were explained" in caveat.message for caveat in overview().attrs["caveats"])


def unlike_jobs(count):
    return [job(f"a/j{number}", 1, cpu=f"{100 + number}m") for number in range(count)]


@pytest.mark.parametrize("length", [20, 120])
def test_a_long_backlog_gets_the_quota_that_the_free_nodes_hold_from_one_trial(length, monkeypatch):
    monkeypatch.setattr(backlog, "LONG_BACKLOG", 10)
    trials, trial = [], Search.trial
    monkeypatch.setattr(Search, "trial", lambda self, remedies: trials.append(remedies) or trial(self, remedies))
    overview = cluster(nodes(3), flavor(), team("a", 8), job("a/first", 8), unlike_jobs(length)).overview
    assert figures(overview()) == [[16, 16, 0]]
    assert overview.decision().verdict == ("buy" if length > 40 else "rebalance")
    assert len(trials) == 1


@pytest.mark.parametrize(("waiting", "verdict"), [(5, "cannot tell"), (3, "cannot tell"), (8, "buy")])
def test_a_search_that_was_cut_says_buy_only_if_no_fix_could_change_that(waiting, verdict, monkeypatch):
    parts = nodes(4), flavor(), team("a", 8), jobs("a", 1 + waiting)
    in_full = cluster(*parts).overview.decision().verdict
    monkeypatch.setattr(backlog, "_WORK", 0)
    monkeypatch.setattr(backlog, "_LINES_WORK", 0)
    assert cluster(*parts).overview.decision().verdict == verdict
    assert verdict in ("cannot tell", in_full)


def test_nodes_that_were_not_tried_leave_the_purchase_open(monkeypatch):
    parts = nodes(1), node("off", unschedulable=True), flavor(), team("a", 16), jobs("a", 2)
    assert cluster(*parts).overview.decision().verdict == "rebalance"
    monkeypatch.setattr(actions, "MOST_TRIALS", 0)
    assert cluster(*parts).overview.decision().verdict == "cannot tell"


def test_nodes_alone_decide_nothing():
    overview = planner.load(planner.example_path() / "nodes.json.gz").overview
    assert overview.decision().verdict == "cannot tell"
    assert "Pods, Workloads" in overview.decision().headline
    assert overview.totals() == dict.fromkeys(("held", "idle", "unusable", "free", "waiting")) | {"installed": 300}
    assert overview.options().loc[0, ["running_gpus", "waiting_gpus", "free_gpus"]].isna().all()
    lost = overview.options(overview.suggestion()).loc[1]
    assert lost[["gained_gpus", "started", "interrupted", "gpu_hours_lost"]].isna().all()
    assert overview().attrs["top_gpus"] is None


def test_two_actions_that_start_the_same_job_are_not_added_up():
    broken = [node("cordoned", unschedulable=True), node("down", ready=False)]
    taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    broken[1]["spec"]["taints"] = taints
    table = cluster(nodes(1), broken, flavor(), team("a", 16), jobs("a", 2)).overview()
    assert table["gpus_recovered"].tolist() == [8]
    assert table.attrs["all_gpus"] == 8


def test_two_actions_that_free_gpus_for_one_quota_are_measured_together():
    broken = [node("cordoned", unschedulable=True), node("down", ready=False)]
    table = cluster(broken, flavor(), team("a", 12)).overview()
    assert figures(table) == [[8, 0, 8], [8, 0, 8]]
    assert table.attrs["top_gpus"] == 12


def test_an_action_that_adds_nothing_is_not_among_the_top():
    broken = [node("cordoned", unschedulable=True), node("down", ready=False)]
    overview = cluster(broken, flavor(), team("a", 8)).overview
    assert (len(overview()), overview().attrs["top"], overview().attrs["top_gpus"]) == (2, 1, 8)
    assert "one action recovers 8 GPUs" in overview.decision().headline


def test_gpus_that_no_flavor_selects_get_one():
    small = cluster(nodes(1), node("new", 4, labels=A100), ON_H100, team("a", 8))
    overview = small.overview
    assert figures(overview()) == [[4, 0, 4]]
    outcome = small.what_if(overview.scenario(1))
    assert [each["kind"] for each in outcome.manifests()] == ["ResourceFlavor", "ClusterQueue"]
    assert outcome.after.waste.totals()["free"] == 12


def test_a_slip_in_a_job_is_its_teams_to_mend():
    parts = nodes(1), flavor(), cluster_queue("a"), local_queue("a"), job("a/x", 2, queue="mian")
    row = cluster(*parts).overview().iloc[0]
    assert (row["owner"], row["gpus_started"], row["starts"]) == ("team a", 2, "a/x")


def test_gains_are_net_on_a_large_fleet_too(monkeypatch):
    monkeypatch.setattr(backlog, "LARGE_FLEET", 1)
    overview = cluster(nodes(2), flavor(), limited("a", 8, borrowing=0), limited("b", 8), jobs("a", 2)).overview
    assert figures(overview()) == [[0, 8, -8]]
    assert overview.options()["free_gpus"].tolist() == [8, 0]


def test_gpus_that_were_free_already_are_not_recovered(example):
    _, overview = example
    assert figures(overview().query("action == 'Return 1 cordoned node to service'")) == [[8, 16, -8]]


def test_each_figure_of_the_example_is_what_a_what_if_shows(example):
    measured, overview = example

    def running_and_free(some):
        return some.workloads().query("placement == 'placed'")["gpus"].sum() + some.waste.totals()["free"]

    today = running_and_free(measured)
    for row in overview().itertuples():
        after = measured.what_if(overview.scenario(row.rank)).after
        assert row.gpus_recovered == pytest.approx(running_and_free(after) - today)
        assert row.gpus_recovered == pytest.approx(row.gpus_started + row.gpus_freed - row.gpus_stopped)
    together = running_and_free(measured.what_if(overview.scenario()).after) - today
    assert overview().attrs["top_gpus"] == pytest.approx(together)


def test_idle_gpus_are_one_figure_with_those_outside_kueue(example):
    measured, overview = example
    idle = measured.usage.totals()["idle_gpus"]
    cost = overview.cost(planner.example_path("prices"))
    assert idle > measured.waste.totals()["idle"] + 5
    assert overview.totals()["idle"] == pytest.approx(idle, abs=1e-3)
    assert cost["idle_gpus"].sum() == pytest.approx(idle, abs=1e-3)
    assert cost["idle_cost"].sum() == pytest.approx((cost["idle_gpus"] * cost["price_per_gpu_hour"]).sum() * 730, abs=5)


def test_idle_work_is_stopped_only_with_metrics(example):
    _, overview = example
    idle = overview().query("action.str.startswith('Stop idle')")
    assert idle[["owner", "starts", "overlaps"]].to_numpy().tolist() == [["team recsys", "vision/ablation", "2"]]
    assert idle[["gpus_recovered", "gpus_stopped"]].to_numpy().tolist() == [[0, 8]]
    assert not planner.load(planner.example_path()).overview()["action"].str.startswith("Stop idle").any()


@pytest.mark.parametrize(("idle", "stopped"), [(["x/p0", "x/p1"], "Job x/j"), (["x/p0"], "Pod x/p0")])
def test_a_controller_is_stopped_only_if_all_its_pods_are_idle(idle, stopped):
    pods = [manifest("v1", "Pod", f"p{number}", "x", spec=pod_spec(nodeName="n0")) for number in range(2)]
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": True}
        ]
    world = cluster(nodes(1), pods).session.settled
    (lever,) = from_idle(world, dict.fromkeys(idle, 1), 24)
    assert [step.describe() for step in lever.steps(world.snapshot)] == [f"delete {stopped}"]


def test_only_long_waits_count(example):
    _, overview = example
    assert "no other runnable work has waited over 1,000 h" in str(overview.decision(1000))
    with pytest.raises(InputError, match="acceptable_wait_hours"):
        overview.decision(-1)


def test_options_start_from_today_and_price_new_hardware():
    overview = cluster(nodes(2), flavor(), team("a", 16), jobs("a", 3)).overview
    more = planner.Scenario("more").add_nodes(1, like="n0").set_quota("a", nominal=24)
    table = overview.options(more, planner.Scenario("less").fail("n0"), prices={"H100": 2})
    columns = ["installed_gpus", "running_gpus", "stuck_gpus", "waiting_gpus", "extra_monthly_cost"]
    assert table["option"].tolist() == ["today", "more", "less"]
    assert table[columns].to_numpy().tolist() == [[16, 16, 0, 8, 0], [24, 24, 0, 0, 8 * 730 * 2], [16, 8, 8, 8, 0]]
    assert table["gained_gpus"].tolist() == [0, 8, -8]
    assert overview.options(more)["extra_monthly_cost"].isna().all()


def test_money_comes_only_from_the_price_table():
    parts = nodes(1), node("off", unschedulable=True), node("new", labels=A100), ON_H100, team("a", 8), jobs("a", 1)
    table = cluster(*parts).overview.cost({"H100": 2}).set_index("model")
    assert table.loc["H100 80GB", ["monthly_cost", "unusable_cost"]].tolist() == [16 * 730 * 2, 8 * 730 * 2]
    assert table.loc["H100 80GB", ["idle_gpu_hours", "idle_cost"]].isna().all()
    assert table.loc["A100 80GB", ["monthly_cost", "unusable_cost"]].isna().all()


def test_a_hopeless_workload_is_left_out_unless_the_actions_taken_together_help_it():
    assert "Left out of this: 3 workloads" in str(planner.load(recordings.MIXED_FLEET).overview.decision())
