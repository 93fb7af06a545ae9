"""Kueue's scheduler: cycles run until another would change nothing."""

from __future__ import annotations

from collections.abc import Callable

from planner.admission import fast_path
from planner.admission.assignment import Assignment
from planner.admission.cache import Cache
from planner.admission.cycle import Decisions, decide
from planner.admission.fast_path.preemption_bounds import PreemptionBounds
from planner.admission.fast_path.refusals import Refusals
from planner.admission.fast_path.skipped_heads import UNTRIED, PartialCycle, RefusedHead
from planner.admission.fast_path.skipped_queues import SkippedQueues
from planner.admission.info import Cursor, Eviction, WorkloadInfo
from planner.admission.nominate import Nomination, precheck
from planner.admission.ordering import CycleEntry
from planner.admission.queues import QueueNode
from planner.admission.quota import QuotaNode
from planner.admission.ties import Ties
from planner.snapshot.releases import Rule

LOOP_EVICTIONS = 5
"""One workload evicting another this often, with nothing else changing, is a loop."""
MIN_HEADS = 3
"""With fewer heads than this, trying them all is as quick as any fast path."""

Heads = list[tuple[QueueNode, WorkloadInfo]]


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
        self._refusals: dict[str, Refusals] = {}
        self._skipped = SkippedQueues(self._bounds, self._refusals)
        self._awake: dict[str, None] = {}
        self._to_retry: dict[QuotaNode, list[QueueNode]] = {}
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

    def retry(self, tree: list[QueueNode]) -> None:
        """Give the parked workloads of a tree's queues another turn in the next run."""
        self.journal.put(self._to_retry, tree[0].root, tree)
        self.wake(tree[0].name)

    def unpark(self) -> None:
        """Put the workloads that `retry` named back in their heaps now, for a caller that looks at the heads."""
        for tree in self.journal.drain(self._to_retry).values():
            for queue in tree:
                queue.state.pending.retry()

    def prepare(self) -> None:
        """Work out now which waiting workloads are sure to be refused, so that every later trial shares the answer."""
        self._begin_run()
        for queue in self.cache.forest.queues.values() if fast_path.USE != "never" else ():
            if not queue.inactive and queue.state.pending.has_parked:
                self._skipped.refusals(queue).cover_all(self._bounds)

    def run(self) -> None:
        seen: dict[QuotaNode, set[object]] = {}
        awake = self._roots(self.journal.drain(self._awake) | self.journal.drain(self.blocked))
        skipped = self._begin_run()
        if any(root not in self.cache.forest.members for root in self._to_retry):
            self.unpark()  # The trees were rebuilt since the retry.
        for tree in self.journal.drain(self._to_retry).values():
            skipped.retry(tree)
        while (heads := self._next_heads(awake)) or skipped:
            signatures = tuple(map(self._signature, heads.values()))
            if skipped and skipped.jump(signatures):
                for root in awake:
                    seen.pop(root, None)
                continue
            for root, signature in zip(heads, signatures, strict=True):
                seen.setdefault(root, set()).add(signature)
            refusing = {queue.root: None for queue in skipped.with_heads()}
            progressed, could_act = self._cycle([head for found in heads.values() for head in found])
            progressed |= self._roots(self.journal.drain(self._awake))
            skipped.end_cycle(signatures, was_idle=not (could_act or progressed))
            progressed |= refusing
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

    def _begin_run(self) -> SkippedQueues:
        self._bounds.forget()
        self._skipped = SkippedQueues(self._bounds, self._refusals)
        return self._skipped

    def _next_heads(self, awake: dict[QuotaNode, None]) -> dict[QuotaNode, Heads]:
        """Return the heads of the next cycle by tree, without those of the queues that are left out."""
        skipped, watching = self._skipped, self._watching_nodes
        skipped.bring_back_due()
        heads = {root: found for root in awake if (found := self._heads(root, may_skip=True))}
        if self.cache.rules.block_admission and skipped and (heads or watching):
            # An admission can end this run, or end workloads, so no queue stays out of a cycle that is run.
            for queue, info, cursor in skipped.bring_back_all():
                self._keep_in_heap(CycleEntry(info, queue, Assignment(cursor=cursor)))
            skipped.is_paused = True
            return self._next_heads(awake)
        if watching:
            for name in [name for name in watching if self.cache.forest.queues.get(name) in skipped]:
                self.journal.pop(watching, name)
            queues = [*(queue for found in heads.values() for queue, _ in found), *skipped.with_heads()]
            if any(queue.topology_levels for queue in queues):
                heads |= {root: self._heads(root) for root in self._roots(watching) if root not in heads}
        return heads

    def _roots(self, cluster_queues: dict[str, None]) -> dict[QuotaNode, None]:
        queues = self.cache.forest.queues
        return {queues[name].root: None for name in sorted(cluster_queues) if name in queues}

    def head(self, queue: QueueNode) -> WorkloadInfo | None:
        return queue.state.pending.head(self.cache.local_queue_usage if queue.usage_based else None)

    def _heads(self, root: QuotaNode, *, may_skip: bool = False) -> Heads:
        skipped = self._skipped
        return [
            (queue, head)
            for queue in self.cache.forest.members[root]
            if queue.state.pending.heap
            and not (queue.inactive or queue in skipped)
            and (head := self.head(queue))
            and not (may_skip and skipped.skip(queue, head))
        ]

    def _signature(self, heads: Heads) -> object:
        return tuple([(info, *info.cursor[0].items()) if info.cursor else info for _, info in heads])

    def _cursor(self, queue: QueueNode, info: WorkloadInfo) -> Cursor:
        if info.cursor is None or not self.cache.rules.fungibility:
            return {}
        cursor, cycle, generation = info.cursor
        is_recent = self.cache.rules.keep_scan_progress and queue.state.cycle - cycle <= 1
        return cursor if is_recent or generation == queue.state.generation else {}

    def _cycle(self, heads: Heads) -> tuple[dict[QuotaNode, None], bool]:
        """Run one cycle, and return the trees in which a head was admitted or parked, or evicted others.

        Also return False if every head was sure to be refused.
        """
        progressed: dict[QuotaNode, None] = {}
        entries: list[CycleEntry] = []
        untried: list[RefusedHead] = []
        is_few = fast_path.USE == "when_faster" and len(heads) < MIN_HEADS and not self._skipped
        is_plain = is_few or fast_path.USE == "never"
        self.heads_taken += len(heads)
        for queue, info in heads:
            self.journal.set(queue.state, "cycle", queue.state.cycle + 1)
            self.journal.pop(self._watching_nodes, queue.name)
            if blocker := precheck(self.cache, queue, info):
                if not queue.strict or blocker.cause == "namespace_mismatch":
                    queue.state.pending.park(info)
                    progressed[queue.root] = None
                continue
            cursor = self._cursor(queue, info)
            if not is_plain and (options := self._bounds.lacking_quota(queue, info, cursor)) is not None:
                untried.append(RefusedHead(info, queue, UNTRIED, options=options, cursor=cursor))
            else:
                entries.append(self._nominate(CycleEntry(info, queue, UNTRIED), cursor))
        decisions = decide(self.cache, entries) if is_plain else self._decide_skipping(entries, untried)
        could_act, decisions = decisions is not None, decisions or Decisions(refused=entries)
        decisions.refused += untried
        for tie in decisions.ties:
            self.ties.note(tie)
        progressed.update((entry.queue.root, None) for entry in self._carry_out(decisions))
        if decisions.admit or decisions.preempt:
            self._bounds.forget()
            self._skipped.is_paused = False
        return progressed, could_act

    def _decide_skipping(self, entries: list[CycleEntry], untried: list[RefusedHead]) -> Decisions | None:
        """Return what `decide` would, but for the untried heads; or None if every head is sure to be refused."""
        cycle = PartialCycle(self._bounds, entries, self._skipped.is_refused)
        if not cycle.hopeful:
            return None
        refused = untried + self._skipped.heads()
        if decisions := cycle.decide_without(refused, with_ties=self.ties.enabled):
            return decisions
        needed = cycle.needed_of(refused)
        for head in needed:
            if head.options:
                self._nominate(head, head.cursor or {})
        decisions = cycle.decide_with(needed)
        for head in needed:
            self._skipped.note_attempt(head)
        return decisions

    def _nominate(self, entry: CycleEntry, cursor: Cursor) -> CycleEntry:
        """Give the entry its assignment, and return it."""
        self.nominations += 1
        self.cache.tied_cohorts = None
        entry.may_evict = self._bounds.may_evict(entry.queue, entry.info)
        entry.assignment = Nomination(self.cache, entry.queue, entry.info, may_evict=entry.may_evict).attempt(cursor)
        if self.cache.tied_cohorts and entry.assignment.victims:
            self.ties.between_cohorts(entry.info, *self.cache.tied_cohorts)
        return entry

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
