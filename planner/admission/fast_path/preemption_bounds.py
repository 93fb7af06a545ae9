"""Tells, without a search for victims, that a workload lacks quota or has no candidate for preemption."""

from __future__ import annotations

from math import inf

from planner.admission import fast_path
from planner.admission.cache import Cache
from planner.admission.fast_path.screening import flavor_options, has_domains
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.queues import FlavorOption, QueueNode, Requests
from planner.admission.quota import Pair, QuotaNode, Usage


class PreemptionBounds:
    """Remembers each queue's free quota and the priorities that it can preempt.

    Call `forget` when a workload gets or loses quota.
    """

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._lowest_in_tree: dict[QuotaNode, float] = {}
        self._held_below: dict[tuple[QuotaNode, float, frozenset[Pair]], bool] = {}
        self._room: dict[QueueNode, Usage] = {}

    def forget(self) -> None:
        self._lowest_in_tree.clear()
        self._held_below.clear()
        self._room.clear()

    def own_bound(self, queue: QueueNode) -> float:
        """Return the priority that a workload must exceed to have preemption candidates in its own queue."""
        policy = queue.spec.preemption.within_cluster_queue
        return inf if policy == "Never" else _lowest_priority(queue) - (policy == "LowerOrNewerEqualPriority")

    def reclaim_bound(self, queue: QueueNode) -> float:
        """Return the same for candidates in the other queues of its tree."""
        policy = queue.spec.preemption.reclaim_within_cohort
        if policy == "Never" or queue.parent is None:
            return inf
        if policy == "Any":
            return -inf
        if queue.root not in self._lowest_in_tree:
            self._lowest_in_tree[queue.root] = min(map(_lowest_priority, self.cache.forest.members[queue.root]))
        return self._lowest_in_tree[queue.root]

    def may_evict_own(self, queue: QueueNode, priority: float, flavor: str) -> bool:
        """Tell whether a workload of this priority has candidates in its own queue that hold the flavor."""
        policy = queue.spec.preemption.within_cluster_queue
        below = priority + 1 if policy == "LowerOrNewerEqualPriority" else priority
        return policy != "Never" and _is_held_below(queue, below, queue.pairs_of[flavor])

    def may_reclaim(self, queue: QueueNode, priority: float, flavor: str) -> bool:
        """Return False if it is sure to have no such candidates in the other queues of its tree."""
        bound = self.reclaim_bound(queue)
        if bound == -inf:
            return True
        if priority <= bound:
            return False
        key = root, _, pairs = queue.root, priority, queue.pairs_of[flavor]
        if key not in self._held_below:
            members = self.cache.forest.members[root]
            self._held_below[key] = any(_is_held_below(member, priority, pairs) for member in members)
        return self._held_below[key]

    def may_evict(self, queue: QueueNode, info: WorkloadInfo) -> bool:
        """Return False if the preemption policies are sure to leave the workload no candidate."""
        return queue.preempts and (
            fast_path.USE == "never"
            or info.priority > self.own_bound(queue)
            or info.priority > self.reclaim_bound(queue)
        )

    def first_lacking(self, queue: QueueNode, requests: Requests) -> tuple[Pair, int] | None:
        """Return the first of the requests for which the queue lacks quota now."""
        room = self._room.get(queue)
        if room is None:
            room = self._room[queue] = {}
        for pair, amount in requests:
            if pair not in room:
                room[pair] = queue.available(pair)
            if amount > room[pair]:
                return pair, amount
        return None

    def lacking_quota(self, queue: QueueNode, info: WorkloadInfo, cursor: Cursor) -> tuple[FlavorOption, ...] | None:
        """Return its untried flavors if it lacks quota in all of them and can preempt nobody, else None."""
        options = None if info.checks else flavor_options(self.cache, queue, info.demand)
        if options and cursor:
            tried = min(cursor.values())
            options = tuple(option for option in options if option.position > tried)
        for option in options or ():
            if not self.first_lacking(queue, option.requests):
                return None
        return None if options and self.may_evict(queue, info) else options

    def surely_refused(self, queue: QueueNode, info: WorkloadInfo) -> bool:
        """Return True if it can preempt nobody, and lacks quota or topology domains in every flavor."""
        options = flavor_options(self.cache, queue, info.demand)
        if options is None or (options and self.may_evict(queue, info)):
            return False
        return all(
            self.first_lacking(queue, option.requests)
            or has_domains(self.cache, queue, info, option.flavor, empty=False) is False
            for option in options
        )


def _is_held_below(queue: QueueNode, priority: float, pairs: frozenset[Pair]) -> bool:
    """Tell whether a workload of lower priority holds quota for one of the pairs."""
    for holder in queue.state.holders:
        if holder[1] < priority:
            if (holding := holder[-1].holding) and not pairs.isdisjoint(holding.usage):
                return True
        elif holder[0]:
            break
    return False


def _lowest_priority(queue: QueueNode) -> float:
    """Return the lowest priority that holds quota. Evicted workloads sort first, so read on past them."""
    lowest = inf
    for holder in queue.state.holders:
        if holder[1] < lowest:
            lowest = holder[1]
        if holder[0]:
            break
    return lowest
