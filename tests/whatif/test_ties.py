"""A result that the real Kueue would reach by chance says so."""

import pytest

from planner import Scenario
from tests import builders as b

ONE_NODE = [b.node("n1"), b.flavor()]
PRIORITIES = [b.priority_class("low", 1), b.priority_class("high", 9)]
FAIR_SHARING = b.configuration(fairSharing={"preemptionStrategies": ["LessThanOrEqualToFinalShare"]})


def ties(cluster, scenario):
    table = cluster.what_if(scenario).caveats()
    return " ".join(table[table["kind"] == "tie"]["message"])


def test_equal_heads_tie_only_if_they_arrive_together():
    cluster = b.cluster(ONE_NODE, b.team("a", 4, cohort="c"), b.team("b", 4, cohort="c"))
    jobs = [b.job("a/x", 8), b.job("b/x", 8)]
    assert "a/x and b/x" in ties(cluster, Scenario().apply(*jobs))
    assert not ties(cluster, b.submit(jobs))


def test_a_tie_outlives_its_winner():
    cluster = b.cluster(ONE_NODE, b.team("a", 4, cohort="c"), b.team("b", 4, cohort="c"))
    assert "a/x and b/x" in ties(cluster, Scenario().apply(b.job("a/x", 8), b.job("b/x", 8)).finish("Job", "a/x"))
    assert not ties(cluster, Scenario().apply(b.job("a/x", 4), b.job("b/x", 4)).finish("Job", "a/x"))


@pytest.mark.parametrize(("own_quota", "tied"), [(0, True), (4, False)])
def test_victims_tie_across_the_queues_that_borrow(own_quota, tied):
    owner = b.team("own", 8 - own_quota, cohort="c", preemption={"reclaimWithinCohort": "Any"})
    cluster = b.cluster(ONE_NODE, owner, b.team("a", own_quota, cohort="c"), b.team("b", 0, cohort="c"))
    scenario = Scenario().apply(b.job("a/x", 4), b.job("b/x", 4)).apply(b.job("own/back", 4))
    assert ("may evict either" in ties(cluster, scenario)) == tied


@pytest.mark.parametrize("fair", [True, False])
def test_priority_does_not_order_separate_trees_under_fair_sharing(fair):
    nodes = [b.node("n1", rack="r"), b.topology(), b.flavor(topology="racks")]
    teams = [b.team("a", 8, cohort="x"), b.team("b", 8, cohort="y")]
    cluster = b.cluster(nodes, PRIORITIES, teams, [FAIR_SHARING] * fair)
    scenario = Scenario().apply(b.job("a/x", 8, priority="low"), b.job("b/x", 8, priority="high"))
    assert ("separate cohort trees" in ties(cluster, scenario)) == fair


def test_heads_tie_through_their_cohorts_whatever_their_own_weights():
    cohorts = [b.cohort("root", quotas={"default": {b.GPU: 8}}), b.cohort("x", "root"), b.cohort("y", "root")]
    teams = [b.team("a", 0, cohort="x"), b.team("b", 0, cohort="y", fairSharing={"weight": "2"})]
    cluster = b.cluster(ONE_NODE, FAIR_SHARING, cohorts, teams)
    assert "a/x and b/x" in ties(cluster, Scenario().apply(b.job("a/x", 8), b.job("b/x", 8)))


def test_equal_jobs_tie_only_between_namespaces():
    cluster = b.cluster(ONE_NODE, b.team("a", 8), b.manifest("v1", "Namespace", "b"), b.local_queue("b", "a"))
    assert "a/x and b/x" in ties(cluster, Scenario().apply(b.job("a/x", 8), b.job("b/x", 8)))
    assert not ties(cluster, Scenario().apply(b.job("a/x", 8), b.job("a/y", 8)))
