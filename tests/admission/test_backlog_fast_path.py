"""With a backlog, the fast paths leave every workload and queue as the plain scheduling cycle does, after each step.

Set PLANNER_FAST_PATH_SEEDS to compare more clusters than the quick set, for example 1000.
"""

import os
import random
from collections import Counter

import pytest

import planner
from planner.admission import fast_path
from planner.admission.fast_path.refusals import Refusals
from planner.admission.fast_path.skipped_heads import PartialCycle
from planner.admission.fast_path.skipped_queues import SkippedQueues
from planner.whatif.run import play
from tests import builders as b
from tests.random_clusters import POOL

SEEDS = range(int(os.environ.get("PLANNER_FAST_PATH_SEEDS", "16")))
GATES = (
    "SchedulingEquivalenceHashing",
    "FlavorFungibilityPreserveScanProgress",
    "TASRecomputeAssignmentWithinSchedulingCycle",
    "PrioritizePreemptorWorkloads",
    "PrioritySortingWithinCohort",
)


class Backlog:
    """A seeded cluster with far more work than room. Each seed leans on other policies, so that rare ones meet."""

    def __init__(self, seed):
        self.rng = rng = random.Random(f"backlog {seed}")
        self.with_topology = rng.random() < 0.7
        self.priorities = rng.choice([[10], [10, 10, 10, 50], [10, 50, 100]])
        self.reclaims = rng.choice([["Never", "LowerPriority"], ["LowerPriority"], ["Any", "LowerPriority", "Never"]])
        self.cohorts = rng.choice([["left", "right"], ["left", "right", "root", "other", None], ["root"]])
        self.flavors = rng.choice([["a"], ["ab"], ["a", "ab", "ba"]])
        self.odd = rng.choice([0, 0, 0.1, 0.3])
        self.by_usage = rng.random() < 0.1
        self.teams = [f"t{at}" for at in range(rng.randint(3, 8))]
        self.nodes = [f"n{rack}{at}" for rack in range(rng.randint(2, 4)) for at in range(rng.randint(1, 3))]
        self.jobs, self.made = [], 0
        self.outside = rng.sample(self.nodes, 2)
        self.design = [
            [b.node(name, rng.choice([4, 8]), rack=name[:2], labels={POOL: rng.choice("aab")}) for name in self.nodes],
            [b.flavor(name, {POOL: name}, "racks" if self.with_topology else None) for name in "ab"],
            b.topology(),
            b.cohort("root", quotas={"a": {b.GPU: rng.choice([0, 8, 200])}}),
            b.cohort("left", "root", {"a": {b.GPU: (0, rng.choice([None, 4]), rng.choice([None, 2]))}}),
            b.cohort("right", "root"),
            [self._team(name) for name in self.teams],
            [b.priority_class(f"p{value}", value) for value in (1, 10, 50, 100)],
            self._configuration(),
            [self._pod(name) for name in self.outside],
            [self._job() for _ in range(5 * len(self.teams))],
        ]

    def _is_odd(self):
        return self.rng.random() < self.odd

    def _configuration(self):
        rng = self.rng
        settings = {"featureGates": {gate: rng.random() < 0.5 for gate in GATES if rng.random() < 0.25}}
        if rng.random() < 0.2:
            settings["fairSharing"] = {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
        if rng.random() < 0.1:
            settings["waitForPodsReady"] = {"timeout": "5m", "blockAdmission": True}
        if self.by_usage:
            settings["admissionFairSharing"] = {"usageHalfLifeTime": "1h", "usageSamplingInterval": "30m"}
        return b.configuration(**settings)

    def _team(self, name):
        rng = self.rng
        cohort, reclaim = rng.choice(self.cohorts), rng.choice(self.reclaims)
        pods = {"pods": rng.choice([2, 6])} if self._is_odd() else {}

        def quota():
            nominal = rng.choice([0, 2, 4, 8, 16])
            limits = rng.choice([None, 0, 4]), rng.choice([None, None, nominal // 2])
            return {b.GPU: (nominal, *limits) if cohort else nominal, "cpu": rng.choice([24, 1000]), **pods}

        spec = {
            "queueingStrategy": "StrictFIFO" if self._is_odd() else "BestEffortFIFO",
            "preemption": {
                "withinClusterQueue": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {"policy": "LowerPriority" if reclaim != "Never" and self._is_odd() else "Never"},
            },
            "flavorFungibility": {
                "whenCanBorrow": "TryNextFlavor" if self._is_odd() else "MayStopSearch",
                "whenCanPreempt": "MayStopSearch" if self._is_odd() else "TryNextFlavor",
            },
        }
        if self.by_usage:
            spec["admissionScope"] = {"admissionMode": "UsageBasedAdmissionFairSharing"}
        if self._is_odd():
            spec["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": name}}
        quotas = {flavor: quota() for flavor in rng.choice(self.flavors)}
        guests = [b.manifest("v1", "Namespace", f"{name}-guests"), b.local_queue(f"{name}-guests", name)]
        return [b.team(name, cohort=cohort, quotas=quotas, **spec), guests]

    def _pod(self, node):
        """A pod outside Kueue, which takes room that Kueue's topology sees."""
        return b.manifest("v1", "Pod", node, "default", spec=b.pod_spec(4, nodeName=node))

    def _job(self, priority=None):
        rng = self.rng
        self.made += 1
        self.jobs.append(f"{rng.choice(self.teams)}{rng.choice(['', '', '', '-guests'])}/j{self.made}")
        pods = rng.randint(1, 3)
        job = b.job(
            self.jobs[-1],
            rng.choice([1, 2, 4, 8]),
            pods=pods,
            cpu=rng.choice([1, 8]),
            priority=f"p{priority or rng.choice(self.priorities)}",
            required=rng.choice([None, b.RACK]) if self.with_topology else None,
        )
        if pods > 1 and self._is_odd():
            job["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "1"}
        return job

    def scenario(self):
        rng, before, scenario = self.rng, list(self.jobs), planner.Scenario()
        for step in range(16):
            roll = rng.random()
            if step in (5, 11):
                scenario = scenario.delete("Pod", f"default/{self.outside[step > 5]}")
            elif roll < 0.5 and self.jobs:
                scenario = scenario.finish("Job", self.jobs.pop(rng.randrange(len(self.jobs))))
            elif roll < 0.85:
                scenario = scenario.apply(
                    [self._job(rng.choice([None, None, 1, 100])) for _ in range(rng.choice([1, 4]))]
                )
            elif roll < 0.92:
                scenario = rng.choice([scenario.cordon, scenario.uncordon])(rng.choice(self.nodes))
            elif roll < 0.96:
                scenario = scenario.apply(b.cohort("root", quotas={"a": {b.GPU: rng.choice([0, 16])}}))
            else:
                scenario = scenario.wake()
        self.jobs = before
        return scenario


def history(seed):
    """Return all that the scheduler decides and leaves behind, step by step, in two trials on one cluster."""
    backlog = Backlog(seed)
    world, found = b.cluster(backlog.design).session.settled, []
    kueue = world.kueue
    kueue.scheduler.ties.enabled = seed % 4 > 0  # A replay turns them off.

    def note(events):
        found.append([(e.kind, e.info.key, e.holding and e.holding.pod_sets, e.by and e.by.key) for e in events])
        found.append([(kind, str(first), str(second)) for kind, first, second in kueue.scheduler.ties.found])
        for queue in world.queues.values():
            pending = queue.state.pending
            found.append(sorted((info.key, pending.is_parked(info), bool(info.cursor)) for info in pending))
            found.append(set(pending._failed_shapes))

    note(kueue.events)
    for _ in range(2):
        with world.trial():
            play(world, backlog.scenario().plan, note)
    return found, kueue.scheduler.nominations


@pytest.fixture
def reached(monkeypatch):
    """Counts the calls of each shortcut that saved work."""
    counts = Counter()

    def count(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **more: counts.update([name] * bool(got := call(*args, **more))) or got
        )

    count(PartialCycle, "decide_without")
    count(PartialCycle, "needed_of")
    count(Refusals, "_still_hold")
    for name in ("jump", "heads", "bring_back_all"):
        count(SkippedQueues, name)
    return counts


def test_fast_paths_leave_a_backlog_as_the_plain_cycle_does(monkeypatch, reached):
    tried = Counter()
    for seed in SEEDS:
        histories = {}
        for use in ("never", "always" if seed % 2 else "when_faster"):
            monkeypatch.setattr(fast_path, "USE", use)
            histories[use == "never"], nominations = history(seed)
            tried[use == "never"] += nominations
        assert histories[False] == histories[True], seed
    assert tried[False] < 0.8 * tried[True]
    assert reached.keys() >= {"decide_without", "needed_of", "_still_hold", "jump", "heads"}


@pytest.mark.parametrize("seed", [104, 217, 270, 455, 558])
def test_clusters_in_which_a_rare_condition_of_a_refusal_matters(seed, monkeypatch):
    quick = history(seed)[0]
    monkeypatch.setattr(fast_path, "USE", "never")
    assert quick == history(seed)[0]


def test_a_refused_workload_reclaims_once_its_own_cohort_can_cover_it():
    cohorts = [b.cohort("root"), b.cohort("ours", "root"), b.cohort("theirs", "root")]
    teams = [
        b.team("waits", 0, cohort="ours", preemption={"reclaimWithinCohort": "Any"}),
        b.team("sibling", 8, cohort="ours"),
        b.team("borrows", 0, cohort="theirs"),
    ]
    running = b.cluster(b.node("n"), b.flavor(), cohorts, teams, b.job("sibling/a", 6), b.job("borrows/a", 2))
    cluster = running.what_if(b.submit(b.job("waits/a", 7))).after
    outcome = cluster.what_if(planner.Scenario().finish("Job", "sibling/a"))
    assert outcome.counts() == {"finished": 1, "preempted": 1, "admitted": 1}


def test_a_change_of_nodes_leaves_the_same_workloads_unable_ever_to_run(monkeypatch):
    changes = Counter()
    for seed in SEEDS[: len(SEEDS) // 2]:
        backlog = Backlog(seed)
        cluster = b.cluster(backlog.design)
        larger = b.node("large", 16, rack="n0", labels={POOL: "a"})
        for scenario in (planner.Scenario().cordon(backlog.nodes[1:]), planner.Scenario().apply(larger)):
            answers = []
            for use in ("when_faster", "never"):
                monkeypatch.setattr(fast_path, "USE", use)
                answers.append(cluster.what_if(scenario).to_dict())
            assert answers[0] == answers[1], seed
            changes.update(change["change"] for change in answers[0]["changes"])
    assert changes.keys() >= {"blocked", "unblocked"}
