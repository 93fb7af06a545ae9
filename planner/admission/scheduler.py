"""Kueue's scheduler: cycles run until another would change nothing."""

from __future__ import annotations

from collections.abc import Callable

from planner.admission.assignment import Assignment
from planner.admission.cache import Cache
from planner.admission.cycle import Decisions, decide
from planner.admission.fast_path.screening import PreemptionBounds, park_if_none_can_act, queues_to_screen
from planner.admission.fast_path.skipped_cycles import idle_cycles
from planner.admission.fast_path.skipped_heads import nominate_or_skip
from planner.admission.info import Cursor, Eviction, WorkloadInfo
from planner.admission.nominate import Nomination, precheck
from planner.admission.ordering import CycleEntry
from planner.admission.queues import QueueNode
from planner.admission.quota import QuotaNode
from planner.admission.ties import Ties
from planner.snapshot.releases import Rule

LOOP_EVICTIONS = 5
"""One workload evicting another this often, with nothing else changing, is a loop."""


class Scheduler:
    """Runs cycles on the cohort trees that are awake. A tree sleeps once its heads repeat, until it changes."""

    def __init__(
        self,
        cache: Cache,
        reserve: Callable[[WorkloadInfo, QueueNode, Assignment], None],
        evict: Callable[[WorkloadInfo, Eviction], None],
    ) -> None:
        self.cache, self.journal = cache, cache.journal
        self._reserve, self._evict = reserve, evict
        self.ties = Ties(self.journal)
        self.all_pods_ready: Callable[[], bool] = lambda: True
        """Asked before each admission under `waitForPodsReady.blockAdmission`."""
        self.loops: dict[tuple[str, str], None] = {}
        """Preemptors and victims that would evict each other for ever."""
        self.evictions: dict[tuple[str, str], int] = {}
        """How often each preemptor evicted each victim. The caller clears it after a change from outside."""
        self.nominations = 0
        """How many heads were tried, for tests that count work."""
        self.heads_taken = 0
        """How many heads the cycles took, tried or not, for the same tests."""
        self.blocked: dict[str, None] = {}
        """The queues whose heads fit, but wait for other workloads' pods to be ready."""
        self._bounds = PreemptionBounds(self.cache)
        self._awake: dict[str, None] = {}
        self._watching_nodes: dict[str, None] = {}
        """Queues whose heads stay in the heap and ask for topology, and so meet other trees on shared nodes."""

    @property
    def is_awake(self) -> bool:
        return bool(self._awake)

    def wake(self, cluster_queue: str) -> None:
        if cluster_queue not in self._awake:
            self.journal.put(self._awake, cluster_queue, None)

    def wake_for_nodes(self) -> None:
        for cluster_queue in self._watching_nodes:
            self.wake(cluster_queue)

    def run(self) -> None:
        seen: dict[QuotaNode, set[object]] = {}
        awake = self._roots(self.journal.drain(self._awake) | self.journal.drain(self.blocked))
        can_act: WorkloadInfo | bool = True
        self._bounds = PreemptionBounds(self.cache)
        while awake:
            if self._worth_screening(can_act):
                roots = awake | self._roots(self._watching_nodes)
                queues = queues_to_screen(self.cache, roots)
                can_act = park_if_none_can_act(self._bounds, queues) or False
                if len(roots) == len(awake) and seen.keys().isdisjoint(roots) and not self._is_head(can_act):
                    self._skip_idle_cycles(queues)
            heads = {root: found for root in awake if (found := self._heads(root))}
            if any(queue.topology_levels for found in heads.values() for queue, _ in found):
                heads |= {root: self._heads(root) for root in self._roots(self._watching_nodes) if root not in heads}
            for root, found in heads.items():
                seen.setdefault(root, set()).add(self._signature(found))
            progressed = self._cycle([head for found in heads.values() for head in found])
            progressed |= self._roots(self.journal.drain(self._awake))
            for root in progressed:
                seen.pop(root, None)
            if self.blocked:
                for root in (*heads, *progressed):
                    self.journal.put(self.blocked, self.cache.forest.members[root][0].name, None)
                return
            awake = progressed | {
                root: None
                for root in heads
                if root not in progressed and self._signature(self._heads(root)) not in seen[root]
            }
        # Kueue takes these heads round their flavors for ever, so where a scan stands at the next event is chance.
        for root in seen:
            for _, head in self._heads(root):
                if head.cursor:
                    self.journal.set(head, "cursor", None)

    def _worth_screening(self, can_act: WorkloadInfo | bool) -> bool:
        """Tell whether to screen: at first, and when the workload that could last act no longer can."""
        if isinstance(can_act, bool):
            return can_act
        if not can_act.queued_in or self.cache.state(can_act.queued_in).pending.is_parked(can_act):
            return True
        queue = self.cache.forest.queues[can_act.queued_in]
        return not can_act.cursor and self._bounds.surely_refused(queue, can_act)

    def _is_head(self, info: WorkloadInfo | bool) -> bool:
        return isinstance(info, WorkloadInfo) and self.head(self.cache.forest.queues[info.queued_in]) is info

    def _skip_idle_cycles(self, queues: list[QueueNode]) -> None:
        """Leave the queues as they would be after the coming cycles in which every head is refused."""
        for queue, cycles, refused, half_tried in idle_cycles(self._bounds, queues):
            self.journal.set(queue.state, "cycle", queue.state.cycle + cycles)
            self.journal.pop(self._watching_nodes, queue.name)
            for info in refused:
                queue.state.pending.park_shape(info)
            if half_tried:
                self._keep_in_heap(self._nominate(queue, half_tried))

    def _roots(self, cluster_queues: dict[str, None]) -> dict[QuotaNode, None]:
        queues = self.cache.forest.queues
        return {queues[name].root: None for name in sorted(cluster_queues) if name in queues}

    def head(self, queue: QueueNode) -> WorkloadInfo | None:
        return queue.state.pending.head(self.cache.local_queue_usage if queue.usage_based else None)

    def _heads(self, root: QuotaNode) -> list[tuple[QueueNode, WorkloadInfo]]:
        return [
            (queue, head)
            for queue in self.cache.forest.members[root]
            if queue.state.pending.heap and not queue.inactive and (head := self.head(queue))
        ]

    def _signature(self, heads: list[tuple[QueueNode, WorkloadInfo]]) -> object:
        return tuple([(info, *info.cursor[0].items()) if info.cursor else info for _, info in heads])

    def _cursor(self, queue: QueueNode, info: WorkloadInfo) -> Cursor:
        if info.cursor is None or not self.cache.rules.fungibility:
            return {}
        cursor, cycle, generation = info.cursor
        is_recent = self.cache.rules.keep_scan_progress and queue.state.cycle - cycle <= 1
        return cursor if is_recent or generation == queue.state.generation else {}

    def _cycle(self, heads: list[tuple[QueueNode, WorkloadInfo]]) -> dict[QuotaNode, None]:
        """Run one cycle, and return the trees in which something was admitted, evicted or parked."""
        progressed: dict[QuotaNode, None] = {}
        tried = []
        self.heads_taken += len(heads)
        for queue, info in heads:
            self.journal.set(queue.state, "cycle", queue.state.cycle + 1)
            self.journal.pop(self._watching_nodes, queue.name)
            if blocker := precheck(self.cache, queue, info):
                if not queue.strict or blocker.cause == "namespace_mismatch":
                    queue.state.pending.park(info)
                    progressed[queue.root] = None
                continue
            tried.append((queue, info))
        entries, skipped_heads = nominate_or_skip(self._bounds, tried, self._nominate)
        decisions = decide(self.cache, entries)
        decisions.refused += skipped_heads
        for root in {entry.queue.root for entry in (*decisions.admit, *decisions.preempt)}:
            self._bounds.forget(root)
        if decisions.admit and self.cache.rules.block_admission:
            # Pods start before each admission, and may end workloads of any tree.
            self._bounds = PreemptionBounds(self.cache)
        for tie in decisions.ties:
            self.ties.note(tie)
        progressed.update((entry.queue.root, None) for entry in self._carry_out(decisions))
        return progressed

    def _nominate(self, queue: QueueNode, info: WorkloadInfo) -> CycleEntry:
        self.nominations += 1
        self.cache.tied_cohorts = None
        may_evict = self._bounds.may_evict(queue, info)
        assignment = Nomination(self.cache, queue, info, may_evict=may_evict).attempt(self._cursor(queue, info))
        if self.cache.tied_cohorts and assignment.victims:
            self.ties.between_cohorts(info, *self.cache.tied_cohorts)
        return CycleEntry(info, queue, assignment)

    def _carry_out(self, decisions: Decisions) -> list[CycleEntry]:
        done = [entry for entry in decisions.admit if self._admit(entry)]
        done += (entry for entry in decisions.preempt if self._preempt(entry))
        for entry in decisions.skipped:
            self._keep_in_heap(entry)
            if not self.cache.rules.keep_scan_progress:
                self._set_cursor(entry, {})
        for entry in decisions.refused:
            if entry.queue.strict or entry.assignment.cursor:
                self._keep_in_heap(entry)
                continue
            self._set_cursor(entry, {})
            pending = entry.queue.state.pending
            (pending.park_shape if self.cache.rules.equivalence_hashing else pending.park)(entry.info)
            done.append(entry)
        return done

    def _admit(self, entry: CycleEntry) -> bool:
        # The API server refuses an admission that lacks a pod set. Kueue keeps trying, but the next workloads get
        # their turn.
        if len(entry.assignment.pod_sets) < len(entry.info.demand.pod_sets):
            entry.queue.state.pending.park(entry.info)
            return True
        if self.cache.rules.block_admission and not self.all_pods_ready():
            self.journal.put(self.blocked, entry.queue.name, None)
            return False
        self._reserve(entry.info, entry.queue, entry.assignment)
        self.ties.in_queue(entry.info, entry.queue)
        return True

    def _preempt(self, entry: CycleEntry) -> bool:
        info, evicted = entry.info, False
        self._keep_in_heap(entry)
        self._set_cursor(entry, {})
        pending = entry.queue.state.pending
        stays_head = not entry.queue.strict and Rule.PREEMPTOR_STAYS_HEAD in self.cache.rules.of_release
        (pending.make_sticky if stays_head else pending.note_preemptor)(info)
        fresh = [(victim, reason) for victim, reason in entry.assignment.victims if victim.eviction is None]
        for victim, _ in fresh:
            if self.evictions.get((info.key, victim.key), 0) >= LOOP_EVICTIONS:
                self.journal.put(self.loops, (info.key, victim.key), None)
                return False
        for victim, reason in fresh:
            self.evictions[info.key, victim.key] = self.evictions.get((info.key, victim.key), 0) + 1
            self._evict(victim, Eviction(reason, info.key))
            evicted = True
        for victim, _ in fresh:
            self.ties.between_victims(victim, entry.queue, self.cache)
        return evicted

    def _keep_in_heap(self, entry: CycleEntry) -> None:
        self._set_cursor(entry, entry.assignment.cursor)
        if entry.queue.topology_levels:
            self.journal.put(self._watching_nodes, entry.queue.name, None)

    def _set_cursor(self, entry: CycleEntry, cursor: Cursor) -> None:
        if cursor or entry.info.cursor:
            state = entry.queue.state
            self.journal.set(entry.info, "cursor", (cursor, state.cycle, state.generation) if cursor else None)
            if cursor:
                self.journal.put(state.scanning, entry.info, None)
            else:
                self.journal.pop(state.scanning, entry.info)
