"""Kueue's cache: the quota and the topology domains that workloads hold."""

from __future__ import annotations

from bisect import bisect_left, insort

from planner.admission.fair_use import FairUse
from planner.admission.info import Eviction, Holding, WorkloadInfo
from planner.admission.queues import QUEUE_KINDS, Forest, QueueState, holder_rank
from planner.admission.rules import Rules
from planner.admission.tas.cache import TopologyCache
from planner.kube.core import Namespace
from planner.kube.queues import LocalQueue
from planner.kube.selectors import NAME_LABEL, LabelSelector
from planner.snapshot.journal import Journal
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot


class Cache:
    def __init__(self, snapshot: Snapshot, journal: Journal) -> None:
        self.snapshot, self.journal = snapshot, journal
        self.rules = Rules.of(kueue_settings(snapshot))
        self.states: dict[str, QueueState] = {}
        self.forest = Forest(snapshot, self.rules, self.state)
        self.topology = TopologyCache(snapshot)
        self.fair_use = FairUse(journal)
        self.freed = 0
        """Grows whenever quota or room on a node may have become free."""
        self.tied_cohorts: tuple[str, str] | None = None
        """Set by a search for victims that had to choose between cohorts of equal share."""
        self.candidates_seen = 0
        """How many preemption candidates were looked at, for tests that count work."""
        self.shapes_screened = 0
        """How many waiting shapes were compared with the free quota, for the same tests."""

    def state(self, cluster_queue: str) -> QueueState:
        """Return the state of a ClusterQueue. Workloads can wait, and hold quota, in one that does not exist."""
        if cluster_queue not in self.states:
            self.states[cluster_queue] = QueueState(self.journal)
        return self.states[cluster_queue]

    def follow(self, snapshot: Snapshot) -> None:
        journal, before = self.journal, self.snapshot
        rules = Rules.of(kueue_settings(snapshot))
        if rules != self.rules or not snapshot.shares(before, *QUEUE_KINDS):
            journal.set(self, "rules", rules)
            journal.set(self, "forest", Forest(snapshot, rules, self.state))
        journal.set(self, "snapshot", snapshot)
        journal.on_undo(self.topology.follow(snapshot))
        if not snapshot.shares(before, "Node") or kueue_settings(snapshot) != kueue_settings(before):
            self.note_freed()

    def note_freed(self) -> None:
        self.journal.set(self, "freed", self.freed + 1)

    def hold(self, info: WorkloadInfo, holding: Holding) -> None:
        self.journal.set(info, "holding", holding)
        self._count(info, 1)
        self.journal.on_undo(self._count, info, -1)

    def release(self, info: WorkloadInfo) -> None:
        self._count(info, -1)
        self.journal.on_undo(self._count, info, 1)
        self.journal.set(info, "holding", None)
        self.note_freed()

    def rerank(self, info: WorkloadInfo, priority: int, eviction: Eviction | None) -> None:
        """Set a workload's priority and eviction, and move it to its new place among the preemption candidates."""
        self._rank(info, -1)
        self.journal.on_undo(self._rank, info, 1)
        self.journal.set(info, "priority", priority)
        self.journal.set(info, "eviction", eviction)
        self._rank(info, 1)
        self.journal.on_undo(self._rank, info, -1)

    def simulate(self, info: WorkloadInfo, times: int, *, with_topology: bool) -> None:
        """Take a workload's usage out (-1) or put it back (1). The journal does not see it, so always do both."""
        holding = info.holding
        assert holding is not None
        self.forest.queues[holding.cluster_queue].add(holding.usage, times)
        if with_topology:
            for use in holding.topology:
                self.topology.simulate(use, times)

    def local_queue_usage(self, key: str) -> float:
        queue, configuration = self.snapshot.all(LocalQueue).get(key), self.rules.admission_fair_sharing
        return self.fair_use.usage(queue, configuration) if queue and configuration else 0.0

    def selects(self, selector: LabelSelector | None, namespace: str) -> bool:
        """Tell whether a namespaceSelector matches. No selector matches nothing; unknown labels count as a match."""
        if selector is None:
            return False
        if not selector.match_labels and not selector.match_expressions:
            return True
        if known := self.snapshot.all(Namespace).get(namespace):
            return selector.matches(known.labels)
        unknowable = selector.needs_more_than_name and not self.snapshot.lists("Namespace")
        return unknowable or selector.matches({NAME_LABEL: namespace})

    def _count(self, info: WorkloadInfo, times: int) -> None:
        holding = info.holding
        assert holding is not None
        if queue := self.forest.queues.get(holding.cluster_queue):
            queue.add(holding.usage, times)
        else:
            usage = self.state(holding.cluster_queue).usage
            for pair, amount in holding.usage.items():
                usage[pair] = usage.get(pair, 0) + amount * times
        for use in holding.topology:
            self.topology.book(use, times)
        self._rank(info, times)

    def _rank(self, info: WorkloadInfo, times: int) -> None:
        assert info.holding is not None
        holders = self.state(info.holding.cluster_queue).holders
        if times > 0:
            insort(holders, holder_rank(info))
        else:
            del holders[bisect_left(holders, holder_rank(info)[:-1])]
