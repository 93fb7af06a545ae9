"""Candidate plans: the steps that each stands for, and its scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from planner.capacity.backing import backing
from planner.kube.core import Node
from planner.kube.strict import require
from planner.questions.recommend import recovery
from planner.questions.recommend.node_types import NodeType
from planner.questions.recommend.recovery import QueueNeed, QuotaPlan, backlog_of, long_backlog, needs_of
from planner.questions.recommend.replays import Replays, Seed, Setup, Steps
from planner.questions.recommend.scores import Score
from planner.questions.replay.records import JobRecord
from planner.remedies.side_effects import newly_unbacked
from planner.snapshot.caveats import Caveat
from planner.snapshot.nodes import Mask, node_index
from planner.topology.fleet import fleet
from planner.topology.levels import levels
from planner.whatif.final_caveats import final_caveats
from planner.whatif.reach import usable_nodes
from planner.whatif.scenario import read_step
from planner.whatif.steps.base import Step
from planner.whatif.world import World

LEVERS = ("quota", "limits", "no_limits", "rebalance", "cohort", "packing", "uncordon", "flavors", "overcommit")
"""The ways to recover waste, the least intrusive first."""


class Candidate(NamedTuple):
    levers: frozenset[str] = frozenset()
    nodes: tuple[int, ...] = ()
    """How many of each type are added; empty for none."""
    left_out: tuple[int, ...] = ()
    """Nodes that are not added, although the other changes are those that would come with them."""

    def adding(self, nodes: Sequence[int]) -> Candidate:
        """Return the plan with these nodes, and with the quota that they need to be of use."""
        return Candidate(self.levers | {"quota"}, tuple(nodes)) if any(nodes) else self._replace(nodes=())

    def without_nodes(self) -> Candidate:
        return Candidate(self.levers, left_out=self.nodes) if self.nodes else self


class Trials:
    """The candidates for one demand, which is that of `replays` at `load`. Each comes on top of the steps `done`."""

    def __init__(
        self, replays: Replays, keep: Collection[str], rack_down: bool, done: Steps = (), load: float = 1.0
    ) -> None:
        self.replays, self.keep, self.rack_down, self.done, self.load = replays, keep, rack_down, done, load
        self.target, self.first = replays.replayer.target, replays.replayer.first
        self.needs: list[QueueNeed] = []
        self.backlog: list[JobRecord] = []
        self.long_backlog: list[JobRecord] = []
        self.types: list[NodeType] = []
        self.racks: dict[Candidate, list[str]] = {}
        self._backing, self._policy = backing(self.world()), self.world().pods.policy
        self._uncordon: list[Step] = []
        self._hardware = {pair: backed.hardware or 0 for pair, backed in self._backing.items()}
        self._steps: dict[Candidate, Steps] = {Candidate(): ()}
        self._setups: dict[Candidate, Setup] = {}

    def world(self, plan: Candidate | None = None) -> World:
        """Return the world with the plan applied, or with none. It stays so only until another is asked for."""
        return self.replays.replayer.world_after((*self.done, *(() if plan is None else self.steps(plan))))

    def measure_needs(self, seeds: Sequence[Seed]) -> None:
        """Learn what the queues need, from the cluster as it is."""
        jobs = [self.replays.jobs(self.done, seed, self.load) for seed in seeds]
        self.backlog = backlog_of(self.world(), jobs[0])
        self.long_backlog = long_backlog(self.world(), jobs[0], self.backlog)
        # Quota for a short backlog would let in work that the demand is better off without.
        self.needs = needs_of(self.world(), jobs, self.long_backlog)
        self._uncordon = recovery.uncordon(self.world(), self.needs)

    def scores(self, plan: Candidate, seeds: Sequence[Seed], scale: float = 1.0) -> list[Score]:
        """Return a score for each seed, with the demand scaled by `scale`."""
        return self.replays.scores([(self.setup(plan), seed, self.load * scale) for seed in seeds])

    def scores_within(self, plan: Candidate, seeds: Sequence[Seed], excess: int) -> list[Score]:
        """Return the scores of the seeds before the first on which more than `excess` jobs too many wait too long."""
        return self.replays.scores_within([(self.setup(plan), seed, self.load) for seed in seeds], excess)

    def try_each(self, plans: Sequence[Candidate], seed: Seed) -> None:
        """Replay the plans side by side, each until it misses the target, so that `scores_within` need not."""
        self.replays.try_each([(self.setup(plan), seed, self.load) for plan in plans])

    def varies(self, seeds: Sequence[Seed]) -> bool:
        """Return whether the seeds give different jobs. If not, they check nothing."""
        traces = (self.replays.replayer.trace(seed, self.load) for seed in seeds)
        first, *others = ([(job.arrival, job.run_time, job.kind) for job in trace.jobs] for trace in traces)
        return any(other != first for other in others)

    def steps(self, plan: Candidate) -> Steps:
        if plan not in self._steps:
            self._steps[plan] = self._make_steps(plan)
        return self._steps[plan]

    def setup(self, plan: Candidate) -> Setup:
        if plan not in self._setups:
            racks = self._largest_racks(self.world(plan)) if self.rack_down else {}
            self.racks[plan] = list(racks)
            failures = tuple(read_step("fail", {"nodes": nodes}) for nodes in racks.values())
            self._setups[plan] = Setup((*self.done, *self.steps(plan)), failures)
        return self._setups[plan]

    def caveats(self, plan: Candidate) -> Iterator[Caveat]:
        """Yield the caveats of the plan's steps, and of all those before them."""
        before, world = self.world().snapshot, self.world(plan)
        found = [*self.replays.replayer.caveats(), *final_caveats(self.steps(plan), before, world.snapshot)]
        if plan.left_out or "overcommit" in plan.levers:
            for words in newly_unbacked(self._backing, backing(world)):
                found.append(Caveat("warning.unbacked_quota", "quota", f"The recommendation {words}."))
        yield from found

    def usable(self, world: World) -> Mask:
        """Return the nodes in service that some of the demand could be admitted to."""
        return recovery.useful_nodes(world, self.needs) & usable_nodes(world, [need.example for need in self.needs])

    def _make_steps(self, plan: Candidate) -> Steps:
        levers, steps = plan.levers, list[Step]()
        if plan.left_out:
            return tuple(step for step in self.steps(Candidate(levers, plan.left_out)) if step.KEY != "add_nodes")

        def world() -> World:
            """Return the world after the steps so far, on which the next ones depend."""
            return self.replays.replayer.world_after((*self.done, *steps))

        if "packing" in levers and self._policy != "pack":
            steps.append(read_step("packing", "pack"))
        if "uncordon" in levers:
            steps += self._uncordon
        steps += [kind.step(count) for kind, count in zip(self.types, plan.nodes, strict=False) if count]
        if "flavors" in levers:
            steps += recovery.add_flavors(world(), self.needs, self.keep)
        if "cohort" in levers:
            steps += recovery.join_cohort(world(), self.needs, self.keep)
        if levers - {"packing", "cohort", "overcommit"}:
            quotas = QuotaPlan(world(), self.needs, self.keep, self._hardware)
            if levers & {"quota", "rebalance", "flavors", "uncordon"}:
                quotas.share_out(rebalance="rebalance" in levers)
            if levers & {"limits", "no_limits"}:
                quotas.open_limits(lift="no_limits" in levers)
            steps += quotas.steps()
        if "overcommit" in levers:
            steps += recovery.overcommit(world(), self.needs, self.keep)
        return tuple(steps)

    def _largest_racks(self, world: World) -> dict[str, list[str]]:
        """Return the nodes by rack, for the largest rack of each kind of GPU that the demand can use."""
        snapshot = world.snapshot
        index, places, hardware = node_index(snapshot), levels(snapshot), fleet(snapshot).nodes
        sizes: dict[tuple[str, str], Counter[str]] = {}
        for at in self.usable(world).nonzero()[0].tolist():
            node = index.nodes[at]
            if places.rack(node):
                gpus = hardware.get(node.name)
                kind = (gpus.model, gpus.mode) if gpus else ("", "")
                size = max(int(gpus.installed), 1) if gpus else 1
                sizes.setdefault(kind, Counter())[places.domain(node, "rack")] += size
        hint = "Label the nodes with their racks, or plan without a rack down."
        require(sizes, "rack_down", "no node that the demand can use is in a known rack", hint)
        largest = sorted({max(sorted(counts), key=counts.__getitem__) for counts in sizes.values()})
        nodes = sorted(snapshot.all(Node).items())
        return {
            rack: [name for name, node in nodes if places.rack(node) and places.domain(node, "rack") == rack]
            for rack in largest
        }
