"""A head that is sure to be refused still reserves nodes in its cycle. The fast paths must know where, and when."""

import pytest

import planner
from planner.admission import fast_path
from tests import builders as b
from tests.random_clusters import POOL


@pytest.fixture(autouse=True, params=["never", "always"])
def _with_and_without_fast_paths(request, monkeypatch):
    monkeypatch.setattr(fast_path, "USE", request.param)


def team(name, flavors, gpus=16, **spec):
    return b.team(name, quotas={flavor: {b.GPU: gpus, "cpu": 100} for flavor in flavors}, **spec)


def half_full(*more):
    """Flavors `a` and `b` have one node of 8 GPUs each, of which 4 are in use."""
    return b.cluster(
        b.topology(),
        [b.priority_class(f"p{value}", value) for value in (1, 2, 3)],
        [[b.node(name, rack=name, labels={POOL: name}), b.flavor(name, {POOL: name}, "racks")] for name in "ab"],
        [[team(f"fills-{name}", name), b.job(f"fills-{name}/job", 4)] for name in "ab"],
        more,
    )


def small_job_after(refused):
    """Jobs for the queue `other`: some that never get quota, and then one that has room unless a head reserves it."""
    return [*(b.job(f"other/huge-{at}", 100 + at, priority="p1") for at in range(refused)), b.job("other/small")]


def admitted(cluster, scenario):
    changes = cluster.what_if(scenario).to_dict()["changes"]
    return {change["workload"].partition("/")[2] for change in changes if change["change"] == "admitted"}


@pytest.mark.parametrize("refused", range(4, 8))
def test_a_strict_head_reserves_each_of_its_flavors_in_turn(refused):
    cluster = half_full(team("waits", "ab", queueingStrategy="StrictFIFO"), team("other", "a"))
    jobs = planner.Scenario().apply([b.job("waits/large", 8, priority="p2"), *small_job_after(refused)])
    assert admitted(cluster, jobs) == ({"small"} if refused % 2 else set())


def wake_after_a_lower_priority_took_its_quota(cluster, jobs):
    scenario = planner.Scenario().apply([b.job("waits/large", 8, priority="p2"), *jobs]).wake()
    return admitted(cluster, scenario.apply(b.job("waits/low", priority="p1")).wake())


def test_a_head_that_would_not_borrow_without_its_victims_goes_before_lower_priorities():
    waits = team("waits", "a", (8, 0), cohort="all", preemption={"withinClusterQueue": "LowerPriority"})
    cluster = half_full(waits, team("other", "a"))
    assert wake_after_a_lower_priority_took_its_quota(cluster, small_job_after(0)) == {"low"}


def test_a_scan_that_stops_to_preempt_reserves_the_next_flavor_a_cycle_later():
    policies = {
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "flavorFungibility": {"whenCanPreempt": "MayStopSearch"},
    }
    cluster = half_full(team("waits", "ab", 8, **policies), team("other", "b"))
    assert wake_after_a_lower_priority_took_its_quota(cluster, small_job_after(1)) == {"low"}


def test_a_head_that_loses_its_flavor_to_a_preemptor_does_not_go_on_to_the_next():
    cluster = half_full(
        b.cohort("all", quotas={"a": {b.GPU: 12}, "b": {b.GPU: 8}}),
        team("waits", "ab", 0, cohort="all"),
        team("urgent", "a", 0, cohort="all", preemption={"withinClusterQueue": "LowerPriority"}),
        b.cohort("rest", quotas={"b": {b.GPU: 8}}),
        team("other", "b", 0, cohort="rest"),  # It borrows too, so that priority decides the order.
        b.job("urgent/victim", 4),
    )
    jobs = [b.job("urgent/first", 4, priority="p3"), b.job("waits/large", 8, priority="p2"), *small_job_after(1)]
    assert admitted(cluster, planner.Scenario().apply(jobs)) == {"first", "small"}
