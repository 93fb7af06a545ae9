"""Each shorthand through `what_if`, on a cluster small enough to work out by hand."""

import pytest

import planner
from planner import Scenario
from tests.builders import GPU, H100, cluster, configuration, flavor, job, node, priority_class, states, team, topology
from tests.forms import LIST_JSON
from tests.recordings import MIXED_FLEET
from tests.whatif.steps_support import DATA

RDMA = {"rdma/ib": "1"}
RUNS, STUCK, WAITS = "placed", "cannot_run", "pending"


def verdicts(some_cluster):
    table = some_cluster.workloads()
    return {row.workload: row.placement or row.state for row in table.itertuples()}


def two_nodes(*more, quota=8, **queue):
    return cluster(node("n1", rack="r1"), node("n2", rack="r2"), flavor(), team("a", quota, **queue), *more)


def after(some_cluster, scenario):
    return verdicts(some_cluster.what_if(scenario).after)


@pytest.mark.parametrize(
    "fix",
    [
        Scenario().exclude("rdma/"),
        Scenario().exclude("rdma/", cluster_queues="a"),
        Scenario().quota_check_strategy("IgnoreUndeclared"),
        Scenario().transform("rdma/ib", {"cpu": 1}, strategy="Replace"),
        Scenario().configure({"resources": {"excludeResourcePrefixes": ["rdma"]}}),
        Scenario().apply(configuration(resources={"excludeResourcePrefixes": ["rdma"]})),
        Scenario().set_quota("a", "rdma/ib", 1),
    ],
    ids=lambda scenario: scenario.steps[0],
)
def test_a_fix_admits_the_job_and_so_do_its_exported_manifests(fix):
    before = cluster(node("n1", resources=RDMA), flavor(), team("a"), configuration(), job("a/j", resources=RDMA))
    assert after(before, Scenario()) == {"a/j": WAITS}
    assert after(before, fix) == {"a/j": RUNS}
    assert after(before, Scenario().apply(before.what_if(fix).manifests())) == {"a/j": RUNS}


@pytest.mark.parametrize(
    ("resources", "undo"),
    [
        ({"excludeResourcePrefixes": ["rdma/"]}, Scenario().unexclude("rdma/")),
        (
            {"transformations": [{"input": "rdma/ib", "strategy": "Replace"}]},
            Scenario().remove_transformation("rdma/ib"),
        ),
    ],
)
def test_a_running_job_feels_a_new_rule_only_when_it_is_requeued(resources, undo):
    rules = configuration(resources=resources)
    before = cluster(node("n1", resources=RDMA), flavor(), team("a"), rules, job("a/j", resources=RDMA))
    assert (after(before, undo), after(before, undo.requeue())) == ({"a/j": RUNS}, {"a/j": WAITS})


def test_quota_is_raised_lent_and_held():
    before = two_nodes(team("b", 8, cohort="c"), job("a/j", 8, pods=2), cohort="c")
    locked = Scenario().set_quota("b", lending_limit=0).requeue()
    assert after(before, locked) == {"a/j": WAITS}
    for fix in (
        Scenario().set_quota("b", lending_limit="unlimited"),
        Scenario().set_quota("a", nominal=16),
        Scenario().set_quota(cohort="c", flavor="default", nominal=8),
    ):
        assert after(before, locked.then(fix)) == {"a/j": RUNS}
    assert after(before, Scenario().set_quota("a", borrowing_limit=7).requeue()) == {"a/j": WAITS}
    drained = Scenario().patch("ClusterQueue", "a", {"spec": {"stopPolicy": "HoldAndDrain"}})
    assert after(before, drained) == {"a/j": WAITS}


def test_a_feature_gate_changes_admission():
    partial = job("a/j", 8, pods=2)
    partial["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "1"}
    before = two_nodes(configuration())
    assert after(before, Scenario().apply(partial)) == {"a/j": RUNS}
    assert after(before, Scenario().feature_gates(PartialAdmission=False).apply(partial)) == {"a/j": WAITS}


@pytest.mark.parametrize("what", [{"gpus": 4}, {"size_class": "gpu-4"}, {"manifest": job("a/j", 4)}])
def test_submitted_jobs_run_until_the_quota_is_used(what):
    found = after(two_nodes(), Scenario().submit(3, queue="a", name="j", **what))
    assert sorted(found) == ["a/j-1", "a/j-2", "a/j-3"]
    assert sorted(found.values()) == [WAITS, RUNS, RUNS]


@pytest.mark.parametrize("priority", ["high", 100, 50])
def test_a_submitted_job_preempts_by_its_priority(priority):
    before = two_nodes(priority_class("high", 100), job("a/old", 8), preemption={"withinClusterQueue": "LowerPriority"})
    assert after(before, Scenario().submit(gpus=8, priority=priority)) == {"a/old": WAITS, "a/job-1": RUNS}


@pytest.mark.parametrize(
    ("nodes", "verdict"),
    [
        ({"like": "n1"}, WAITS),
        ({"like": "n1", "rack": "r2"}, RUNS),
        ({"like": "n1", "count": 2, "nodes_per_rack": 2}, RUNS),
        ({"gpus": 8, "gpu_model": H100, "cpu": 64, "memory": "1Ti", "rack": "r1"}, RUNS),
    ],
)
def test_new_nodes_help_a_gang_only_within_one_rack(nodes, verdict):
    before = cluster(node("n1", rack="r1"), node("n2", rack="r2"), topology(), flavor(topology="racks"), team("a", 64))
    gang = Scenario().submit(pods=2, gpus=8, topology="rack")
    assert after(before, gang.add_nodes(**nodes)) == {"a/job-1": verdict}


@pytest.mark.parametrize(
    ("loss", "verdict"),
    [
        (Scenario().cordon("n1"), RUNS),
        (Scenario().taint_nodes("n1", taints="a=b:NoSchedule"), RUNS),
        (Scenario().taint_nodes("n1", taints="a=b:NoSchedule").requeue(), STUCK),
        (Scenario().taint_nodes("n1", taints="a=b:NoSchedule").requeue().taint_nodes("n1", remove="a"), RUNS),
        (Scenario().drain("n1"), STUCK),
        (Scenario().drain("n1").uncordon("n1"), RUNS),
        (Scenario().fail(rack="r1"), STUCK),
        (Scenario().remove_nodes("n1"), STUCK),
        (Scenario().remove_nodes("n1").add_nodes(like="n2"), RUNS),
    ],
    ids=lambda value: ", ".join(value.steps) if isinstance(value, Scenario) else value,
)
def test_losing_a_node_strands_the_pod_that_was_on_it(loss, verdict):
    assert after(two_nodes(job("a/j", 8, pods=2), quota=16), loss) == {"a/j": verdict}


def test_a_label_lets_a_pod_onto_a_node():
    asks = Scenario().submit(gpus=1, node_selector={"pool": "x"})
    assert after(two_nodes(), asks) == {"a/job-1": STUCK}
    assert after(two_nodes(), asks.label_nodes("n2", labels={"pool": "x"})) == {"a/job-1": RUNS}


@pytest.mark.parametrize(("policy", "verdict"), [("spread", STUCK), ("pack", RUNS)])
def test_packing_keeps_a_node_whole(policy, verdict):
    scenario = Scenario().packing(policy).submit(2, gpus=1, cpu=8).submit(gpus=8, name="big")
    assert after(two_nodes(quota=16), scenario)["a/big-1"] == verdict


def test_rounding_up_costs_quota():
    before = two_nodes(job("a/three", 3), job("a/five", 5))
    assert set(after(before, Scenario()).values()) == {RUNS}
    outcome = before.what_if(Scenario().round_up())
    table = outcome.after.workloads()
    assert dict(zip(table["workload"], table["gpus"], strict=True)) == {"a/three": 4, "a/five": 8}
    assert sorted(table["state"]) == ["admitted", "pending"]
    assert f"4 {GPU} in all" in outcome.to_yaml()


def test_finishing_or_deleting_a_job_lets_the_next_one_in():
    queued = Scenario().apply(job("a/first", 8)).apply(job("a/next", 8))
    for end in (queued.finish("Job", "a/first"), queued.delete("Job", "a/first")):
        assert after(two_nodes(), end) == {"a/next": RUNS}


def test_repartitioning_names_the_work_displaced_and_offers_the_new_profiles():
    scenario = (
        Scenario()
        .repartition("a100-mixed", profiles={"3g.40gb": 2})
        .set_quota("vision", "nvidia.com/mig-3g.40gb", 16, flavor="a100-80gb-mig")
        .submit(queue="vision", pods=16, mig_profile="3g.40gb")
    )
    outcome = planner.load(LIST_JSON).what_if(scenario)
    assert (
        "Repartitioning a100-mixed displaces vision/detect, vision/evaluate, vision/segment." in outcome.instructions()
    )
    found = verdicts(outcome.after)
    assert (found["vision/job-1"], found["vision/segment"]) == (RUNS, STUCK)


def test_the_dra_shorthands():
    before = planner.load(MIXED_FLEET)
    mistyped = Scenario().submit(queue="speech", selector="device.attributes['gpu.nvidia.com'].architecture == 'Hoper'")
    assert after(before, mistyped)["speech/job-1"] == WAITS
    unchecked = Scenario().selector_precheck(False).map_device_classes("example.com/cards", "gpu.nvidia.com")
    quota = Scenario().quota_check_strategy("IgnoreUndeclared")
    assert after(before, unchecked.then(quota).then(mistyped))["speech/job-1"] == STUCK
    assert verdicts(before)["vision/depth-train"] == STUCK
    assert after(before, Scenario().add_nodes(2, like="a100-1"))["vision/depth-train"] == RUNS
    assert after(before, Scenario().repartition("a100-1", config="all-1g.10gb"))["vision/augment-sweep"] == STUCK


def test_the_version_1_sample_runs_and_leaves_its_cluster_as_it_was():
    before = planner.load(LIST_JSON)
    was = states(before)
    found = states(before.what_if(Scenario.load(DATA / "scenario-v1.yaml")).after)
    assert {"vision/train-2", "vision/job-2", "vision/notebook-1"} <= found.keys()
    assert not {"vision/finetune", "research/too-wide"} & found.keys()
    assert states(before) == was
