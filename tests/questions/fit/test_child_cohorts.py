"""Under a child Cohort each job retries the whole tree. That must cost `fit` little, and change no count."""

import random

import pandas as pd
import pytest

import planner
from planner.admission import fast_path
from tests import builders as b

SIZES = planner.SizeClasses(classes=[{"name": f"gpu-{gpus}", "gpus": gpus, "cpu": 1} for gpus in (1, 4)])
PREEMPTS = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


def cluster_of(seed):
    rng = random.Random(seed)
    teams = [b.team(name, rng.choice([4, 8, 12]), cohort=rng.choice("xy"), preemption=PREEMPTS) for name in "abc"]
    jobs = [b.job(f"{rng.choice('abc')}/j{n}", rng.choice([2, 4, 8]), pods=rng.choice([1, 2])) for n in range(7)]
    nodes = [b.node(f"n{n}", rack=f"r{n % 2}") for n in range(3)]
    cohorts = [b.cohort("root"), b.cohort("x", "root"), b.cohort("y", "root")]
    return b.cluster(nodes, b.topology(), b.flavor(topology="racks"), cohorts, *teams, jobs)


@pytest.mark.parametrize("seed", range(12))
def test_the_table_is_that_of_the_plain_cycle(seed, monkeypatch):
    quick = cluster_of(seed).fit(sizes=SIZES)
    monkeypatch.setattr(fast_path, "USE", "never")
    pd.testing.assert_frame_equal(quick, cluster_of(seed).fit(sizes=SIZES))


def test_a_backlog_that_outranks_the_counted_jobs_is_not_tried_again_for_each():
    def nominations(waiting):
        preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"}
        teams = [b.team(name, 8, cohort=name, preemption=preemption) for name in "ab"]
        cohorts = [b.cohort("root"), b.cohort("a", "root"), b.cohort("b", "root")]
        jobs = [b.job("a/runs", 8, priority="high")]
        jobs += [b.job(f"a/waits-{cpu}", 5, pods=2, cpu=cpu, priority="high") for cpu in range(1, waiting + 1)]
        cluster = b.cluster(b.node("n0"), b.node("n1"), b.flavor(), b.priority_class("high", 9), cohorts, teams, jobs)
        scheduler = cluster.session.settled.kueue.scheduler
        before = scheduler.nominations
        assert cluster.fit(sizes=SIZES)["runs"].sum() > 8
        return scheduler.nominations - before

    assert nominations(1) == nominations(20)
