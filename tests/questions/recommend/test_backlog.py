"""Recommendations for a cluster whose waiting workloads ask for more GPUs than it has."""

from random import Random

import pytest

from planner.questions.recommend import api
from planner.questions.recommend.replays import Replayer
from tests import builders as b
from tests.questions.replay.helpers import demand, generated, stream

SECOND_HOUR = ("late", "a", 1, 5, 8)


def nodes(count, **options):
    return [b.node(f"n{number}", **options) for number in range(count)]


def backlog(queue, count, gpus=8, **pod):
    return [b.job(f"{queue}/old-{number}", gpus, priority="high", **pod) for number in range(count)]


def cluster_of(*manifests, flavor=None):
    return b.cluster(flavor or b.flavor(), b.priority_class("high", 100), *manifests)


def bought(found):
    return int(found.purchases()["nodes"].sum())


def recommend(cluster, *jobs, **options):
    return cluster.recommend(demand(*jobs), "1h", seeds=1, remaining="10h", **options)


@pytest.mark.parametrize("cpu", [1, 32])
def test_the_nodes_and_quota_hold_the_workloads_that_go_ahead_of_the_demand(cpu):
    team = b.team("a", quotas={"default": {b.GPU: 8, "cpu": 32}})
    found = recommend(cluster_of(nodes(1), team, backlog("a", 20, cpu=cpu)), SECOND_HOUR)
    assert (found.met, bought(found)) == (True, 20)
    assert "19 workloads ahead of the demand ask for 152 GPUs, and 8 are installed" in found.summary()
    assert "warning.uncordon" not in set(found.caveats()["code"])
    assert found.waits()[["before_hours", "after_hours"]].values.tolist() == [[199, 0]]


def test_a_limit_that_holds_back_another_teams_backlog_stays():
    teams = b.team("a", 8, cohort="all"), b.team("b", (8, 0), cohort="all")
    waiting = [b.job("a/old", 8), *backlog("b", 12)]
    found = recommend(cluster_of(nodes(2), teams, waiting), SECOND_HOUR)
    assert (found.met, bought(found)) == (True, 1)
    assert list(found.quotas()["name"]) == ["a"]


def test_a_backlog_that_the_demand_outranks_gets_no_share_of_the_nodes():
    teams = b.team("a", 8), b.team("b", 8, preemption={"withinClusterQueue": "LowerPriority"})
    cluster = cluster_of(nodes(2), teams, backlog("b", 12))
    found = recommend(cluster, *[SECOND_HOUR] * 3, ("urgent", "b", 1, 5, 8, 1000), levers=["quota"])
    assert found.met
    assert found.quotas().set_index("name")["nominal"].to_dict() == {"a": 24, "b": 16}  # Each queue's own peak.


def test_a_lever_is_taken_if_it_saves_nodes():
    spare = [b.node(f"old{number}", labels={f"{b.GPU}.product": "NVIDIA-A100-SXM4-80GB"}) for number in range(2)]
    h100 = b.flavor(labels={f"{b.GPU}.product": b.H100})
    cluster = cluster_of(nodes(1), spare, b.team("a", 8), backlog("a", 8), flavor=h100)
    assert bought(recommend(cluster, SECOND_HOUR)) == 6
    assert bought(recommend(cluster, SECOND_HOUR, levers=["quota"])) == 8


def test_nothing_is_bought_where_waste_is_enough_or_the_nodes_are_too_many():
    teams = b.team("a", 0), b.team("b", 8)
    cluster = cluster_of(nodes(2), teams, backlog("b", 8))
    enough = recommend(cluster, SECOND_HOUR)
    assert (enough.met, enough.scenario.steps) == (True, ("set a's nvidia.com/gpu on default to nominalQuota 8",))
    short = recommend(cluster, *[SECOND_HOUR] * 4, max_nodes=1, levers=["quota"])
    assert (short.met, short.scenario.steps) == (False, enough.scenario.steps)
    assert "It takes 3 more nodes" in short.obstacle


@pytest.mark.parametrize("seed", range(3))
def test_it_buys_no_more_than_the_plain_search_and_replays_no_overloaded_cluster_to_the_end(seed, monkeypatch):
    random = Random(seed)
    teams = [b.team(name, (8, random.choice([None, 0, 8])), cohort="all") for name in "ab"]
    cluster = cluster_of(nodes(2), teams, backlog("a", random.randint(8, 14), 4), backlog("b", random.randint(0, 4)))
    jobs = generated(stream("a", 10, 3, "gpu-4"), stream("b", 6, 3, "gpu-4"), days=1, seed=seed)
    whole, record = [], Replayer.record

    def counted(replayer, steps, *more):
        if (found := record(replayer, steps, *more)) is not None:
            whole.append(any(step.KEY == "add_nodes" for step in steps))
        return found

    monkeypatch.setattr(Replayer, "record", counted)
    quick = cluster.recommend(jobs, "1h", seeds=2, remaining="6h")
    assert "backlog" in quick.summary()
    assert all(whole)
    monkeypatch.setattr(api, "BacklogSearch", api.PlanSearch)
    plain = cluster.recommend(jobs, "1h", seeds=2, remaining="6h")
    assert not all(whole)
    assert quick.met
    assert bought(quick) <= bought(plain)
