"""Bounds, stopped replays and workers must give the answers of plain replays, with less work."""

from random import Random

import pytest
import yaml

from planner import Scenario
from planner.cli.main import main
from planner.questions.recommend import replays as module
from planner.questions.recommend.replays import Replayer, Replays, Setup
from planner.questions.recommend.scores import WaitTarget, score
from planner.questions.recommend.search import PlanSearch
from planner.questions.replay.records import ReplayOptions
from planner.questions.replay.simulation import replay
from planner.sources.run_time_factors import RunTimeFactors
from planner.sources.traces.trace import HOUR
from tests import builders as b
from tests.questions.replay.helpers import demand, generated, said, stream


def manifests():
    return [*(b.node(f"n{n}") for n in range(2)), b.flavor(), *(b.team(name, 8, cohort="all") for name in "ab")]


def busy():
    return b.cluster(manifests()), generated(stream("a", 12, 4), stream("b", 6, 4), days=2)


def answer(found):
    return found.scenario.steps, found.summary(), found.checks().to_dict()


def test_a_bound_or_a_stop_is_only_ever_a_miss_of_the_plain_replay():
    ruled_out = stopped = met = 0
    for seed in range(24):
        random = Random(seed)
        policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"} if seed % 2 else {}
        quotas = [(random.choice([4, 8, 16]), random.choice([None, 0, 4]), random.choice([None, 0])) for _ in "ab"]
        teams = [b.team(name, quota, cohort="all", preemption=policy) for name, quota in zip("ab", quotas, strict=True)]
        snapshot = b.cluster([b.node(f"n{n}") for n in range(3)], b.flavor(), teams).snapshot
        streams = [
            stream(name, random.uniform(2, 14), random.uniform(1, 8), random.choice(["gpu-2", "gpu-4"]), priority=level)
            for name in "ab"
            for level in "01"
        ]
        trace = generated(*streams, days=1.5, seed=seed).trace(snapshot)
        target = WaitTarget(
            random.choice([0, 1, 4]) * HOUR, random.choice([50, 90, 100]), ("queue", "cluster")[seed % 3 == 0]
        )
        factors = RunTimeFactors({"*": 0.3}) if seed % 5 == 0 else None
        options = ReplayOptions(ends_with_demand=True, run_time_factors=factors)
        plain = score(replay(snapshot, trace, options), target)
        for excess in {0, plain.excess, max(plain.excess - 1, 0)}:
            replays = Replays(Replayer(snapshot, lambda *_, trace=trace: trace, options, target, Scenario().plan))
            replays.jobs((), 1, 1.0)  # The bound learns the jobs' charges from them.
            assert replays.scores_within([(Setup(), 2, 1.0)], excess) == ([plain] if plain.excess <= excess else [])
            ruled_out, stopped = ruled_out + replays.ruled_out, stopped + replays.stopped
        met += plain.met
    assert min(ruled_out, stopped, met) >= 3


def test_the_search_gives_the_plain_answer_with_fewer_whole_replays(monkeypatch):
    cluster, jobs = busy()
    quick = cluster.recommend(jobs, "1h", seeds=4)
    work = quick._trials.replays
    counts = work.finished, work.stopped, work.ruled_out
    monkeypatch.setattr(module, "exceeds_quota", lambda *_: False)
    monkeypatch.setattr(module, "LateJobs", lambda *_: lambda *_: None)
    plain = cluster.recommend(jobs, "1h", seeds=4)
    assert counts[0] < plain._trials.replays.finished
    assert counts[0] <= 72
    assert min(counts[1:]) > 0
    assert answer(quick) == answer(plain)


def test_workers_give_the_same_answer(monkeypatch):
    cluster, jobs = busy()
    here, in_this_process = cluster.recommend(jobs, "1h", seeds=4, workers=0), []
    record = Replayer.record
    monkeypatch.setattr(Replayer, "record", lambda *given: in_this_process.append(1) or record(*given))
    there = cluster.recommend(jobs, "1h", seeds=4, workers=2)
    assert len(in_this_process) < there._trials.replays.finished / 2
    assert answer(there) == answer(here)


def interrupt_replay(monkeypatch, number):
    """Press Ctrl-C in the middle of that replay."""
    calls, run = [], module.Simulation.run

    def interrupted(simulation, *observers):
        calls.append(1)

        def press(*_):
            if len(calls) == number and simulation.clock.now > 5 * HOUR:
                raise KeyboardInterrupt

        return run(simulation, press, *observers)

    monkeypatch.setattr(module.Simulation, "run", interrupted)
    return calls


def test_an_interrupt_gives_the_best_plan_so_far(monkeypatch):
    cluster, jobs = busy()
    whole = cluster.recommend(jobs, "1h", seeds=4)
    work = whole._trials.replays
    calls = interrupt_replay(monkeypatch, number := work.finished + work.stopped - 22)
    found = cluster.recommend(jobs, "1h", seeds=4)
    assert (found.interrupted, found.met) == (True, False)
    assert found.purchases()["nodes"].sum() > 0
    assert "not confirmed" in found.summary()
    assert "interrupted" in said(found.actions())
    assert len(calls) == number
    assert cluster.replay(jobs, scenario=found.scenario).waits("queue")["p95_hours"].max() <= 1
    row = found.checks().query("plan == 'after'").iloc[0]
    again = cluster.replay(jobs.with_seed(int(row["seed"])), scenario=found.scenario)
    assert again.waits("queue")["p95_hours"].max() == pytest.approx(row["wait_hours"])


def test_an_interrupt_keeps_a_plan_that_is_already_confirmed(monkeypatch):
    cluster, jobs = busy()
    calls = interrupt_replay(monkeypatch, 0)
    whole = cluster.recommend(jobs, "4h", seeds=2, levers=[])
    interrupt_replay(monkeypatch, len(calls) - 1)
    found = cluster.recommend(jobs, "4h", seeds=2, levers=[])
    assert (found.interrupted, found.met, found.scenario.steps) == (True, True, whole.scenario.steps)
    assert found.summary().endswith("The comparison with today's waits was interrupted.")
    assert found.waits().equals(whole.waits())


def test_the_best_plan_so_far_keeps_to_max_nodes(monkeypatch):
    def press(*_):
        raise KeyboardInterrupt

    cluster, jobs = busy()
    monkeypatch.setattr(PlanSearch, "_trimmed", press)
    assert cluster.recommend(jobs, "1h", seeds=4).purchases()["nodes"].sum() > 1
    assert cluster.recommend(jobs, "1h", seeds=4, max_nodes=1).purchases().empty


def test_the_command_shows_a_total_and_exits_130_when_interrupted(monkeypatch, tmp_path, capsys):
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(b.flatten(manifests())))
    interrupt_replay(monkeypatch, 8)
    words = ["recommend", str(tmp_path / "cluster.yaml"), "--generate", "a:gpu-8:14:4", "--days", "2", "--wait", "1h"]
    assert main(words) == 130
    out, err = capsys.readouterr()
    assert "The search was interrupted" in out
    assert " 0/77 " in err


def test_an_interrupt_before_any_plan_leaves_an_earlier_one_saved(monkeypatch, tmp_path, capsys):
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(b.flatten(manifests())))
    (saved := tmp_path / "plan.yaml").write_text("earlier")
    interrupt_replay(monkeypatch, 1)
    words = ["recommend", str(tmp_path / "cluster.yaml"), "--generate=a:gpu-8:14:4", "--days=2", "--wait=1h"]
    assert main([*words, f"--save-scenario={saved}"]) == 130
    assert "It recommends no change" in capsys.readouterr().out
    assert saved.read_text() == "earlier"


def test_an_interrupt_says_on_how_many_seeds_recovered_waste_was_enough(monkeypatch):
    cluster = b.cluster([b.node(f"n{n}") for n in range(2)], b.flavor(), b.team("a", 8))
    interrupt_replay(monkeypatch, 7)  # After three seeds as it is, and three with more quota.
    found = cluster.recommend(demand(("x", "a", 0, 9, 8), ("y", "a", 0, 9, 8)), "1h", seeds=4)
    assert found.scenario.steps == ("set a's nvidia.com/gpu on default to nominalQuota 16",)
    assert "meets the target on 3 of the 4 seeds" in found.summary()
