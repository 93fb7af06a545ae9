"""One scheduling cycle: orders the nominated heads, and decides between those that want the same quota or nodes."""

from __future__ import annotations

from msgspec import Struct

from planner.admission import fast_path
from planner.admission.assignment import Assignment, Mode
from planner.admission.cache import Cache
from planner.admission.info import WorkloadInfo
from planner.admission.nominate import Nomination
from planner.admission.ordering import CycleEntry, Rank, goes_first, in_order
from planner.admission.quota import QuotaNode, Usage
from planner.admission.rules import Rules
from planner.admission.ties import Tie

Pool = QuotaNode | str
"""What entries compete for: the quota of a cohort tree, or the nodes of a topology flavor."""


class Decisions(Struct):
    admit: list[CycleEntry] = []
    preempt: list[CycleEntry] = []
    refused: list[CycleEntry] = []
    """No fit, or no victims."""
    skipped: list[CycleEntry] = []
    """It lost to an earlier entry, and stays in the heap."""
    ties: list[Tie] = []
    """A winner and a loser that Kueue's criteria do not tell apart."""


def decide(cache: Cache, entries: list[CycleEntry]) -> Decisions:
    """Return which entries are admitted, preempt, are refused or are skipped. The cache is left unchanged."""
    cycle = _Cycle(cache)
    # Under fair sharing an entry that fits nowhere can still stand for its cohort, and so hold back the others.
    idle = [
        entry
        for entry in entries
        if entry.assignment.mode is Mode.NO_FIT and not (cache.rules.fair_strategies and entry.queue.root.height > 1)
    ]
    cycle.decisions.refused += idle
    pools = {entry: _pools(entry) for entry in entries}
    for entry in idle:
        del pools[entry]
    left: dict[Pool, int] = {}
    for own in pools.values():
        for pool in own:
            left[pool] = left.get(pool, 0) + 1
    for entry in in_order(list(pools), cache.rules):
        is_last = True
        for pool in pools[entry]:
            left[pool] -= 1
            is_last = is_last and not left[pool]
        cycle.handle(entry, pools[entry], is_last=is_last)
    for entry in cycle.assumed:
        cycle.count(entry, -1)
    return cycle.decisions


def may_fail_alone(assignment: Assignment) -> bool:
    """Tell whether the cycle's last check can fail even if no earlier entry took anything.

    The search for victims overlooks the `pods` charge, and the check finds no room for pods that request nothing.
    """
    return fast_path.USE == "never" or bool(assignment.victims) or assignment.places_empty_pods


def fails_alone(cache: Cache, entry: CycleEntry) -> bool:
    """Tell whether every cycle skips this entry, even one with no other entry."""
    return may_fail_alone(entry.assignment) and not all(_fits(cache, entry, {}))


def reserves_when_blocked(entry: CycleEntry, rules: Rules) -> bool:
    """Tell whether a head that finds no victims keeps its quota and domains from the entries after it."""
    return entry.queue.spec.preemption.reclaim_within_cohort != "Any" or goes_first(entry, rules)


def has_quota(entry: CycleEntry) -> bool:
    return all(amount <= max(entry.queue.available(pair), 0) for pair, amount in entry.assignment.usage.items())


def _pools(entry: CycleEntry) -> list[Pool]:
    return [entry.queue.root, *(request.flavor for request in entry.assignment.topology_requests)]


class _Cycle:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.decisions = Decisions()
        self.assumed: dict[CycleEntry, Usage] = {}
        self.victims: dict[str, WorkloadInfo] = {}
        self.changed: dict[Pool, dict[Rank, WorkloadInfo]] = {}
        """The pools in which earlier entries took something, with the winners by rank."""

    def handle(self, entry: CycleEntry, pools: list[Pool], *, is_last: bool) -> None:
        """Decide on one entry. With `is_last`, no later entry competes with it, so its usage is not counted."""
        fits = True
        # Nominated again with its flavors fixed, a workload may find a smaller size that it missed the first time.
        may_shrink = bool(entry.assignment.topology) and entry.info.demand.can_shrink
        is_decided = entry.assignment.mode is Mode.NO_FIT or (entry.stays_blocked and not self.victims)
        if not is_decided and (
            may_shrink or may_fail_alone(entry.assignment) or any(pool in self.changed for pool in pools)
        ):
            fits = self._recheck(entry, pools)
        assignment = entry.assignment
        if assignment.mode is Mode.NO_FIT:
            self.decisions.refused.append(entry)
        elif assignment.mode is Mode.PREEMPT and not assignment.victims:
            self.decisions.refused.append(entry)
            if reserves_when_blocked(entry, self.cache.rules) and not is_last:
                self._assume(entry, _reservation(entry), pools)
        elif not fits or any(victim.key in self.victims for victim, _ in assignment.victims):
            self.decisions.skipped.append(entry)
            self._note_tie(entry, pools)
        else:
            self.victims.update((victim.key, victim) for victim, _ in assignment.victims)
            (self.decisions.admit if assignment.mode is Mode.FIT else self.decisions.preempt).append(entry)
            if not is_last:
                self._assume(entry, assignment.usage, pools)

    def _recheck(self, entry: CycleEntry, pools: list[Pool]) -> bool:
        was_fit = entry.assignment.mode is Mode.FIT
        quota_fits, topology_fits = _fits(self.cache, entry, self.victims)
        if quota_fits and not topology_fits and self.cache.rules.recompute_topology:
            if was_fit:
                self._note_tie(entry, pools)
            again = Nomination(self.cache, entry.queue, entry.info, may_evict=entry.may_evict)
            entry.assignment = again.attempt({}, entry.assignment.pod_sets)
            quota_fits, topology_fits = _fits(self.cache, entry, self.victims)
        return quota_fits and topology_fits

    def _assume(self, entry: CycleEntry, usage: Usage, pools: list[Pool]) -> None:
        self.assumed[entry] = usage
        self.count(entry, 1)
        for pool in pools:
            self.changed.setdefault(pool, {})[entry.rank] = entry.info

    def count(self, entry: CycleEntry, times: int) -> None:
        entry.queue.add(self.assumed[entry], times)
        for use in entry.assignment.topology:
            self.cache.topology.simulate(use, times)

    def _note_tie(self, entry: CycleEntry, pools: list[Pool]) -> None:
        for pool in pools:
            if winner := self.changed.get(pool, {}).get(entry.rank):
                self.decisions.ties.append(("heads", winner, entry.info))
                return
        if rival := next((other for other in entry.level_with if other in self.assumed), None):
            self.decisions.ties.append(("heads", rival.info, entry.info))
        elif self.cache.rules.fair_strategies and (flavors := set(pools[1:])):
            for taker in self.assumed:
                if taker.queue.root is not entry.queue.root and not flavors.isdisjoint(_pools(taker)):
                    self.decisions.ties.append(("trees", taker.info, entry.info))
                    return


def _fits(cache: Cache, entry: CycleEntry, earlier_victims: dict[str, WorkloadInfo]) -> tuple[bool, bool]:
    """Return whether its quota fits and whether its domains fit, once every victim chosen so far is gone."""
    assignment, queue, with_topology = entry.assignment, entry.queue, bool(entry.assignment.topology)
    gone = earlier_victims | {victim.key: victim for victim, _ in assignment.victims}
    queues = cache.forest.queues
    near = [
        info
        for info in gone.values()
        if info.holding and (with_topology or queues[info.holding.cluster_queue].root is queue.root)
    ]
    for info in near:
        cache.simulate(info, -1, with_topology=with_topology)
    quota_fits = has_quota(entry)
    topology_fits = quota_fits and (not with_topology or cache.topology.fits(assignment.topology))
    for info in near:
        cache.simulate(info, 1, with_topology=with_topology)
    return quota_fits, topology_fits


def _reservation(entry: CycleEntry) -> Usage:
    """Return the quota that a blocked head reserves, so that later entries do not borrow what it cannot reclaim."""
    queue, reserved = entry.queue, {}
    for pair, requested in entry.assignment.usage.items():
        room = queue.nominal[pair] - queue.usage.get(pair, 0)
        if entry.assignment.borrow_height:
            room = room + queue.borrowing_limit[pair] if pair in queue.borrowing_limit else requested
        reserved[pair] = max(min(requested, room), 0)
    return reserved
