"""Kueue rechecks every entry of a cycle, even one without a rival."""

import pytest

from tests import builders as b


def urgent_job_arrives(pods_quota):
    quotas = {"default": {b.GPU: 8, "cpu": 100, "pods": pods_quota}}
    team = b.team("t", quotas=quotas, preemption={"withinClusterQueue": "LowerPriority"})
    cluster = b.cluster(b.node("n", 16), b.flavor(), b.priority_class("low", 1), b.priority_class("high", 9), team)
    running = [b.job("t/old", 1, pods=3, priority="low"), b.job("t/new", 4, priority="low")]
    return cluster.what_if(b.submit(running, b.job("t/urgent", 1, pods=3, priority="high")))


@pytest.mark.parametrize(("pods_quota", "evicted", "state"), [(4, [], "pending"), (6, ["t/new"], "admitted")])
def test_victims_that_free_too_few_pods_are_spared(pods_quota, evicted, state):
    outcome = urgent_job_arrives(pods_quota)
    assert [each["workload"] for each in outcome.to_dict()["evictions"]] == evicted
    assert outcome.after.workloads().set_index("workload")["state"]["t/urgent"] == state


def test_the_pods_quota_is_named_as_the_cause():
    after = urgent_job_arrives(4).after
    assert "quota for pods" in after.workloads().set_index("workload")["reason"]["t/urgent"]
    first = after.pending().iloc[0]
    assert first["workload"] == "t/urgent"
    assert first["cause"] == "cannot_preempt"
    assert "pods on default by 2, to 6" in first["fix"]


def test_pods_that_request_nothing_find_no_domain():
    job = b.job("t/x", 0, required=b.RACK)
    del job["spec"]["template"]["spec"]["containers"][0]["resources"]
    team = b.team("t", quotas={"default": {b.GPU: 8, "pods": 4}})
    cluster = b.cluster(b.node("n", rack="r"), b.topology(), b.flavor(topology="racks"), team)
    (row,) = cluster.what_if(b.submit(job)).after.workloads().itertuples()
    assert row.state == "pending"
    assert "requests nothing" in row.reason
