"""Fixes that workloads share hold in an ordinary what-if, and cost a few trials however long the line is."""

import random

import pytest

import planner
from planner.questions.pending.fixes import budget
from planner.questions.pending.fixes.search import Search
from tests.builders import RACK, flavor, job, node, team
from tests.questions.pending.planted_waits import PRIORITIES, TAS, after, nodes


@pytest.fixture
def only_shared(monkeypatch):
    """Keep the search for smallest fixes from trying anything."""
    monkeypatch.setattr(Search, "attempts", lambda self, info, without=(): iter(self.given_up.add(info.key) or ()))


def random_backlog(seed):
    draw = random.Random(seed)
    policies = [
        {},
        {"queueingStrategy": "StrictFIFO"},
        {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}},
    ]
    teams = [
        team(name, (8, draw.choice([None, 2]), draw.choice([None, 2])), cohort="c", **draw.choice(policies))
        for name in "abc"
    ]
    hardware = [node(f"n{at}", rack=f"r{at % 2}") for at in range(draw.randint(3, 5))]
    jobs = [
        job(
            f"{draw.choice('abc')}/j{at}",
            draw.choice([1, 2, 4, 8]),
            pods=draw.choice([1, 1, 2]),
            priority=draw.choice(["low", "high"]),
        )
        for at in range(16)
    ]
    return after([hardware, TAS if seed % 2 else flavor(), teams, PRIORITIES], *jobs)


@pytest.mark.parametrize("seed", range(6))
def test_a_shared_fix_does_what_it_says_in_an_ordinary_what_if(seed, only_shared):
    busy = random_backlog(seed)
    before = busy.workloads().set_index("workload")
    shared = {name: found.fixes[0] for name, found in busy.pending._answer("").found.items() if found.fixes}
    assert shared
    outcomes = {}
    for name, fix in shared.items():
        if fix.words not in outcomes:
            outcomes[fix.words] = busy.what_if(planner.Scenario.of(fix.plan)).after.workloads().set_index("workload")
        now = outcomes[fix.words].loc[before.index]
        held, holds, placed = before["state"] == "admitted", now["state"] == "admitted", now["placement"] == "placed"
        assert not fix.smallest
        assert set(now.index[~held & holds & placed]) == {name, *fix.effects.admitted}
        assert set(now.index[held & ~holds]) == set(fix.effects.preempted)
        assert set(now.index[~held & holds & ~placed]) <= set(fix.effects.stuck)


@pytest.mark.parametrize("seed", range(2))
def test_sharing_changes_no_fix_that_the_plain_search_finds(seed, monkeypatch):
    monkeypatch.setattr(budget, "TOTAL_WORK", 4_000)
    table = random_backlog(seed).pending.fixes()
    monkeypatch.setattr(budget, "_MOST_SHARED_WORK", 0)
    plain = random_backlog(seed).pending.fixes()
    assert len(plain) < len(table)
    assert plain["smallest"].any()
    searched = plain[plain["smallest"]]
    assert table[table["workload"].isin(searched["workload"])].values.tolist() == searched.values.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_no_row_ranks_worse_for_the_computed_fixes(seed, monkeypatch):
    monkeypatch.setattr(budget, "TOTAL_WORK", 5_000)
    answer = random_backlog(seed).pending._answer("")
    searched = budget.find_fixes(answer._diagnosis, answer.waiting)
    final = budget.fixes_for_all(answer._diagnosis, answer.waiting)
    own = {name: found.fixes[0] for name, found in searched.items() if found.fixes}
    assert 0 < len(own) < sum(bool(found.fixes) for found in final.values())
    for name, fix in own.items():
        assert final[name].fixes[0].rank <= fix.rank
        assert not fix.smallest or final[name].fixes[0].words == fix.words


def long_line(length, node_count):
    waiting = [job(f"a/j{at}", 1, cpu=f"{100 + at}m") for at in range(length)]
    return after([nodes(node_count), flavor(), team("a")], job("a/old", 8), *waiting)


@pytest.mark.parametrize(("length", "node_count", "most"), [(16, 3, 1), (64, 9, 1), (64, 3, 2)])
def test_a_line_takes_a_few_trials(length, node_count, most, only_shared, monkeypatch):
    trials, trial = [], Search.trial
    monkeypatch.setattr(Search, "trial", lambda self, remedies: trials.append(remedies) or trial(self, remedies))
    monkeypatch.setattr(budget, "shrink", lambda *_: None)
    table = long_line(length, node_count).pending()
    assert len(table) == length
    assert (table["why_no_fix"] == "").all()
    assert len(trials) <= most


def test_each_in_a_line_gets_what_it_and_those_ahead_need_and_only_the_back_gets_nodes(only_shared):
    fixes = long_line(16, 2).pending.fixes()
    assert fixes["amount"].tolist() == list(range(1, 17))
    assert fixes["kind"].tolist() == ["raise_quota"] * 8 + ["raise_quota, add_nodes"] * 8


def test_a_quota_of_pods_is_raised_for_the_line(only_shared):
    queue = team("a", quotas={"default": {"cpu": 100, "nvidia.com/gpu": 8, "pods": 1}})
    fixes = after([nodes(1), flavor(), queue], job("a/old"), job("a/x", 1), job("a/y", 2, pods=2)).pending.fixes()
    assert fixes[["workload", "resource", "amount"]].values.tolist() == [["a/y", "pods", 3], ["a/x", "pods", 1]]


@pytest.mark.parametrize("seed", range(4))
def test_a_computed_fix_is_the_one_that_the_full_search_finds(seed, monkeypatch):
    draw = random.Random(seed)
    waiting = [job(f"a/j{at}", draw.choice([1, 2, 4, 8]), cpu=f"{100 + at}m") for at in range(10)]
    queues = team("a", (8, 0, None), cohort="c"), team("b", 80, cohort="c")
    parts = [nodes(12), flavor(), queues], job("a/old", 8), *waiting
    searched = after(*parts).pending(thorough=True)
    monkeypatch.setattr(budget, "TOTAL_WORK", 0)
    computed = after(*parts).pending()
    assert searched["smallest"].all()
    assert not computed["smallest"].any()
    assert computed["fix"].tolist() == searched["fix"].tolist()


def test_the_lines_of_a_full_cluster_share_their_trials_of_new_nodes(only_shared, monkeypatch):
    trials, trial = [], Search.trial
    monkeypatch.setattr(Search, "trial", lambda self, remedies: trials.append(remedies) or trial(self, remedies))
    waiting = [job(f"{name}/j{at}", 8, cpu=f"{100 + at}m") for at in range(3) for name in "abcdefgh"]
    queues = [team(name, 64) for name in "abcdefgh"]
    table = after([node("n0", rack="r0"), TAS, queues], job("a/old", 8), *waiting).pending()
    assert (table["why_no_fix"] == "").all()
    assert [remedy.amount for (remedy,) in trials] == [3, 6, 12, 24]


def test_jobs_that_only_lack_room_get_their_own_fix_when_the_search_does_not_reach_them(monkeypatch):
    monkeypatch.setattr(budget, "TOTAL_WORK", 0)
    hardware = [node(f"n{at}", rack=f"r{at}") for at in range(3)]
    gangs = [job(f"a/j{at}", 8, pods=2, cpu=f"{100 + at}m", required=RACK) for at in range(3)]
    fixes = after([hardware, TAS, team("a", 64)], *gangs).pending.fixes()
    assert fixes["kind"].tolist() == ["relax_topology"] * 3


def test_a_row_without_a_fix_says_why():
    queue = team("a", quotas={"default": {"cpu": 100, "nvidia.com/gpu": 8, "example.com/fpga": 1}})
    table = after([nodes(1), flavor(), queue], job("a/x", 4, resources={"example.com/fpga": "1"})).pending()
    assert table["fix"].tolist() == [""]
    assert table["why_no_fix"][0].startswith("none of the changes")
