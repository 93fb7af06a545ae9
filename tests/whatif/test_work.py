"""Speed, guarded by counting work, and the shortcuts checked against the cycles that they skip."""

import pytest

import planner
from benchmarks.fleets import Fleet, Size
from planner.admission import explain, screening
from planner.admission.pending import PendingQueue
from tests import builders as b
from tests.random_clusters import random_design, random_scenario


def without_shortcuts(patch):
    patch.setattr(screening, "FEWEST_LINES", 10**9)
    patch.setattr(explain, "could_ever_fit", lambda *_: False)


def test_screening_changes_no_answer_on_random_clusters(monkeypatch):
    skipped = []
    park_all = PendingQueue.park_all
    monkeypatch.setattr(PendingQueue, "park_all", lambda queue: (skipped.append(len(queue.heap)), park_all(queue)))
    monkeypatch.setattr(screening, "FEWEST_LINES", 0)
    monkeypatch.setattr(screening, "MOST_DOUBTFUL", 1)
    for seed in range(100, 150):
        design = random_design(seed)
        scenario = random_scenario(seed, design, 24, edits_quota=True)
        quick = b.cluster(design).what_if(scenario).to_dict()
        with monkeypatch.context() as patch:
            without_shortcuts(patch)
            assert b.cluster(design).what_if(scenario).to_dict() == quick, seed
    assert sum(skipped) > 500


SCENARIOS = {
    "submit": planner.Scenario().submit(queue="team-0000", priority="high", pods=2, gpus=4, topology="rack"),
    "quota": planner.Scenario().set_quota("team-0000", flavor="h100", nominal=48),
    "rack": planner.Scenario().fail(rack="r0"),
}


@pytest.fixture(scope="module")
def fleet():
    return planner.load(list(Fleet(Size(50))))


@pytest.mark.parametrize("name", SCENARIOS)
def test_screening_changes_no_answer_on_a_generated_fleet(name, fleet, monkeypatch):
    quick = fleet.what_if(SCENARIOS[name]).to_dict()
    without_shortcuts(monkeypatch)
    assert fleet.what_if(SCENARIOS[name]).to_dict() == quick


def work_of(cluster, scenario):
    world = cluster._baseline

    def counters():
        return (
            world.kueue.scheduler.nominations,
            world.kueue.cache.candidates_seen,
            world.pods.searches,
            world.journal.undone,
        )

    before = counters()
    assert cluster.what_if(scenario).counts() == {"preempted": 1, "admitted": 1}
    return [after - earlier for earlier, after in zip(before, counters(), strict=True)]


def test_a_job_costs_the_same_work_however_many_other_queues_and_nodes_there_are():
    def cluster(teams):
        each = [
            [
                b.node(f"n{at:03}"),
                b.team(f"t{at:03}", preemption={"withinClusterQueue": "LowerPriority"}, queueingStrategy="StrictFIFO"),
                [b.job(f"t{at:03}/{name}", 8, priority="low") for name in "ab"],
            ]
            for at in range(teams)
        ]
        return b.cluster(b.flavor(), b.priority_class("low", 1), b.priority_class("high", 9), each)

    urgent = b.submit(b.job("t000/urgent", 8, priority="high"))
    assert work_of(cluster(3), urgent) == work_of(cluster(60), urgent)


def test_a_retry_does_not_try_each_shape_that_has_no_chance(fleet):
    scheduler = fleet._baseline.kueue.scheduler
    before = scheduler.nominations
    assert fleet.what_if(planner.Scenario().wake()).counts() == {}
    assert scheduler.nominations == before
