"""Quick checks on simple workloads that save a full scheduling attempt. They must never change an answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import inf

from planner.admission import fast_path
from planner.admission.cache import Cache
from planner.admission.demand import WorkloadDemand
from planner.admission.eligibility import ineligibility
from planner.admission.holdings import topology_request
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.nominate import precheck
from planner.admission.queues import FlavorMemo, FlavorOption, QueueNode, Requests
from planner.admission.quota import Pair, QuotaNode, Usage, pair_of
from planner.admission.tas.model import PlacementFailure, Placements
from planner.kube.quantity import MAX_AMOUNT
from planner.kube.workloads import Domain
from planner.snapshot.releases import Rule


def flavor_options(cache: Cache, queue: QueueNode, demand: WorkloadDemand) -> tuple[FlavorOption, ...] | None:
    """Return the flavors that a workload may use, or None unless it is simple.

    A simple workload has one pod set, of a fixed size, in one resource group.
    """
    if fast_path.USE == "never":
        return None
    if demand not in queue.memo.options:
        queue.memo.options[demand] = _flavor_options(cache, queue, demand)
    return queue.memo.options[demand]


def _flavor_options(cache: Cache, queue: QueueNode, demand: WorkloadDemand) -> tuple[FlavorOption, ...] | None:
    pod_set = demand.pod_sets[0]
    if len(demand.pod_sets) > 1 or pod_set.min_count is not None or not pod_set.count or not cache.rules.fungibility:
        return None
    requests = {name: amount * pod_set.count for name, amount in pod_set.charge.items()}
    zero_blocks = Rule.ZERO_REQUEST_NEEDS_NO_QUOTA not in cache.rules.of_release
    if not cache.rules.ignore_undeclared and any(
        (amount or zero_blocks) and name not in queue.group_of for name, amount in requests.items()
    ):
        return ()
    requests = {name: amount for name, amount in (requests | {"pods": pod_set.count}).items() if name in queue.group_of}
    groups = {queue.group_of[name] for name in requests}
    if len(groups) != 1 or any(amount > MAX_AMOUNT for amount in requests.values()):
        return None
    (group,) = groups
    return tuple(
        FlavorOption(
            flavor,
            position,
            flavor == group.flavors[-1],
            tuple((pair_of(flavor, name), amount) for name, amount in requests.items() if amount),
        )
        for position, flavor in enumerate(group.flavors)
        if not ineligibility(queue, pod_set, group, flavor, cache.rules.topology)
    )


def could_ever_fit(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> bool:
    """Return True if the workload is sure to be admitted to an empty cluster. False means "not known"."""
    if info.is_slice:
        return False
    found = False
    for flavor, _, _, requests in flavor_options(cache, queue, info.demand) or ():
        for pair, amount in requests:
            if amount > queue.potential(pair):
                break
        else:
            found = bool(has_domains(cache, queue, info, flavor, empty=True))
            # A scan that stops at each flavor with quota needs one with domains. One that passes over flavors may
            # settle on any, so it needs them all.
            if found != (queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"):
                break
    return found


def maybe_hopeless(cache: Cache, waiting: Iterable[WorkloadInfo]) -> Iterator[WorkloadInfo]:
    """Yield the workloads that may never run: all but those sure to be admitted to an empty cluster."""
    open_to: dict[str, QueueNode | None] = {}
    for info in waiting:
        if info.queued_in and not (info.checks or info.demand.invalid):
            if info.local_queue not in open_to:
                queue = cache.forest.queues.get(info.queued_in)
                is_open = queue and not queue.inactive and cache.selects(queue.spec.namespace_selector, info.namespace)
                open_to[info.local_queue] = queue if is_open else None
            if (queue := open_to[info.local_queue]) and could_ever_fit(cache, queue, info):
                continue
        yield info


def maybe_short_of_nodes(cache: Cache, waiting: Iterable[WorkloadInfo]) -> Iterator[WorkloadInfo]:
    """Yield the workloads that the nodes may keep from ever running. For the others, nodes decide nothing."""
    queues = cache.forest.queues
    has_room: dict[tuple[FlavorMemo, WorkloadDemand], bool] = {}
    for info in waiting:
        if (queue := queues.get(info.queued_in)) is None or not queue.topology_levels or queue.inactive:
            continue
        key, is_usual = (queue.memo, info.demand), not (queue.checks or info.checks or info.is_slice)
        if is_usual and has_room.get(key):
            continue
        options = flavor_options(cache, queue, info.demand)
        if options is None or not is_usual:
            yield info
            continue
        has_room[key] = all(has_domains(cache, queue, info, option.flavor, empty=True) for option in options)
        has_quota = any(all(amount <= queue.potential(pair) for pair, amount in each.requests) for each in options)
        if has_quota and not has_room[key] and not precheck(cache, queue, info):
            yield info


def has_domains(cache: Cache, queue: QueueNode, info: WorkloadInfo, flavor: str, *, empty: bool) -> bool | None:
    """Tell whether a simple workload finds topology domains. Return None if only a full attempt can tell."""
    if not cache.rules.topology or not (info.demand.pod_sets[0].explicit_topology or queue.topology_only):
        return True
    if flavor not in queue.topology_levels or queue.checks or info.checks:
        return None
    return not isinstance(_placement(cache, info, flavor, empty=empty), PlacementFailure)


def domains_when_empty(cache: Cache, info: WorkloadInfo, flavor: str) -> Iterable[Domain]:
    """Return the domains that a simple workload would get on an empty cluster, and reserves while it is blocked."""
    placed = _placement(cache, info, flavor, empty=True)
    return () if isinstance(placed, PlacementFailure) else placed[info.demand.pod_sets[0].name].counts


def _placement(cache: Cache, info: WorkloadInfo, flavor: str, *, empty: bool) -> Placements | PlacementFailure:
    pod_set, topology = info.demand.pod_sets[0], cache.topology
    placed = topology.known(info.demand, pod_set.name, flavor, pod_set.count, empty=empty)
    if placed is None:
        place = topology.place_when_empty if empty else topology.place_now
        placed = place([topology_request(info, pod_set, flavor, pod_set.count)], info.demand)
    return placed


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
        if priority <= (bound := self.reclaim_bound(queue)) or bound == -inf:
            return bound == -inf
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
