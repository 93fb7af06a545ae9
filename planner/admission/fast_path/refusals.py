"""Remembers which of a queue's waiting workloads can neither get quota nor preempt, and why.

Such a workload stays refused until some quota or node is given back. It may come to outrank workloads that are admitted
later, but evicting those would only restore the room that was too little.
"""

from __future__ import annotations

from math import inf

from planner.admission.demand import WorkloadDemand
from planner.admission.fast_path.preemption_bounds import PreemptionBounds
from planner.admission.fast_path.screening import flavor_options, has_domains
from planner.admission.info import WorkloadInfo
from planner.admission.queues import FlavorOption, QueueNode
from planner.admission.quota import Pair, Usage
from planner.snapshot.journal import Journal
from planner.snapshot.snapshot import Snapshot

_PRECHECK_KINDS = ("Namespace", "LimitRange", "RuntimeClass")


class Refusals:
    """The shapes that one queue is sure to refuse. Call `check` before asking, unless nothing was given back since."""

    def __init__(self, queue: QueueNode, journal: Journal) -> None:
        self.queue, self._journal = queue, journal
        self._saved_in = self._freed = -1
        self._forget()

    def _forget(self) -> None:
        self._generation = self.queue.state.generation
        self._shapes: set[tuple[int, WorkloadDemand]] = set()
        self._all_heads: list[WorkloadInfo] = []
        self._all_heads_of: tuple[int, Snapshot] | None = None
        """The version of the waiting list, and the objects, for which `_all_heads` holds."""
        # The rest is what other queues can change. A shape over the queue's own borrowing limit needs none of it.
        self._least_lacking: Usage = {}
        """The smallest requests that lacked quota. While these still do, so do the larger ones."""
        self._least_from_root: Usage = {}
        """The smallest requests that no cohort below the root can cover, so that they reclaim nothing."""
        self.without_domains: dict[tuple[WorkloadDemand, str], WorkloadInfo] = {}
        """A workload for each demand and flavor that had quota but no topology domains."""
        self._highest_priority: dict[str, int] = {}
        """By flavor. None of the shapes had candidates for preemption in its own queue."""
        self._highest_reclaiming: dict[str, int] = {}
        """The same, of the shapes that would reclaim from other queues if they had candidates there."""

    def check(self, bounds: PreemptionBounds) -> None:
        """Forget the shapes if what was given back may help one of them."""
        freed = bounds.cache.freed
        if self._generation == self.queue.state.generation:
            if self._freed == freed or not self._highest_priority:
                return
            if self._still_hold(bounds):
                self._save()
                self._freed = freed
                return
        self._save()
        self._forget()

    def covers(self, bounds: PreemptionBounds, info: WorkloadInfo) -> bool:
        """Return True if the workload is sure to be refused in every flavor. False means "not known"."""
        if info.checks:
            return False
        shape = info.priority, info.demand
        if shape in self._shapes:
            return True
        bounds.cache.shapes_screened += 1
        options = flavor_options(bounds.cache, self.queue, info.demand)
        if options is None:
            return False
        self._save()
        for option in options:
            if not self._rules_out(bounds, info, option):
                return False
        self._shapes.add(shape)
        return True

    def cover_all(self, bounds: PreemptionBounds) -> None:
        """Look at every waiting shape now, while it may still be easy to prove that it is refused."""
        if not self.next_heads(bounds, after_retry=True)[1]:
            for info in self.queue.state.pending.in_order(None, one_per_shape=True, with_parked=True):
                self.covers(bounds, info)

    def next_heads(self, bounds: PreemptionBounds, *, after_retry: bool) -> tuple[list[WorkloadInfo], bool]:
        """Return the coming heads that are sure to be refused and parked, in order, and whether that is all of them."""
        cache, queue = bounds.cache, self.queue
        pending, seen = queue.state.pending, self._all_heads_of
        if pending.sticky and (after_retry or not pending.is_parked(pending.sticky)):
            return [], False
        is_plain = after_retry and not (queue.usage_based or queue.state.scanning or pending.preemptor)
        if is_plain and seen and seen[0] == pending.version:  # noqa: SIM102
            if seen[1] is cache.snapshot or cache.snapshot.shares(seen[1], *_PRECHECK_KINDS):
                return self._all_heads, True
        usage = cache.local_queue_usage if queue.usage_based else None
        heads = pending.in_order(usage, one_per_shape=cache.rules.equivalence_hashing, with_parked=after_retry)
        for position, info in enumerate(heads):
            if not self.can_skip(bounds, info):
                return heads[:position], False
        if is_plain:
            self._save()
            self._all_heads, self._all_heads_of = heads, (pending.version, cache.snapshot)
        return heads, True

    def can_skip(self, bounds: PreemptionBounds, info: WorkloadInfo) -> bool:
        """Tell whether a head is sure to be refused, after a scan of the flavors from the first."""
        queue = self.queue
        return (
            not (info.cursor or info.is_slice or info.demand.invalid or info is queue.state.pending.preemptor)
            and bounds.cache.selects(queue.spec.namespace_selector, info.namespace)
            and self.covers(bounds, info)
            and (queue.stops_at_quota or not self.without_domains)
        )

    def _rules_out(self, bounds: PreemptionBounds, info: WorkloadInfo, option: FlavorOption) -> bool:
        """Tell whether a workload is sure to be refused in this flavor, and note why."""
        queue, requests = self.queue, option.requests
        if bounds.may_evict_own(queue, info.priority, option.flavor):
            return False
        if queue.preempts and "pods" in queue.group_of:
            # A search for victims overlooks the `pods` charge.
            requests = tuple(asked for asked in requests if asked[0][1] != "pods")
        for pair, amount in requests:
            if amount > queue.own_room(pair):
                return True
        if lacking := bounds.first_lacking(queue, requests):
            _keep_least(self._least_lacking, *lacking)
        elif has_domains(bounds.cache, queue, info, option.flavor, empty=False) is False:
            self.without_domains[info.demand, option.flavor] = info
        else:
            return False
        self._freed = bounds.cache.freed
        _keep_highest(self._highest_priority, option.flavor, info.priority)
        if not bounds.may_reclaim(queue, info.priority, option.flavor):
            _keep_highest(self._highest_reclaiming, option.flavor, info.priority)
            return True
        # Classic preemption takes nothing from other queues for a request that no cohort below the root can cover.
        if not bounds.cache.rules.fair_strategies and queue.spec.preemption.borrow_within_cohort.policy == "Never":
            for pair, amount in requests:
                if not queue.borrow_height(pair, amount)[1]:
                    _keep_least(self._least_from_root, pair, amount)
                    return True
        return False

    def _still_hold(self, bounds: PreemptionBounds) -> bool:
        """Tell whether every reason that `_rules_out` noted is still true."""
        queue = self.queue
        for pair, amount in self._least_lacking.items():
            if amount <= queue.available(pair):
                return False
        for pair, amount in self._least_from_root.items():
            if queue.borrow_height(pair, amount)[1]:
                return False
        for flavor, priority in self._highest_priority.items():
            if bounds.may_evict_own(queue, priority, flavor):
                return False
        for flavor, priority in self._highest_reclaiming.items():
            if bounds.may_reclaim(queue, priority, flavor):
                return False
        for (demand, flavor), info in self.without_domains.items():
            if info.demand is not demand or has_domains(bounds.cache, queue, info, flavor, empty=False) is not False:
                return False
        return True

    def _save(self) -> None:
        """Have the journal restore this object when the current trial ends."""
        journal = self._journal
        if self._saved_in != journal.epoch and journal.recording:
            self._saved_in = journal.epoch
            state = {name: held.copy() if isinstance(held, dict | set) else held for name, held in vars(self).items()}
            journal.on_undo(vars(self).update, state)


def _keep_highest(highest: dict[str, int], flavor: str, priority: int) -> None:
    highest[flavor] = max(priority, highest.get(flavor, priority))


def _keep_least(least: Usage, pair: Pair, amount: int) -> None:
    if amount < least.get(pair, inf):
        least[pair] = amount
