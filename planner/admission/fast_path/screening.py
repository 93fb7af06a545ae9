"""Quick checks on simple workloads that save a full scheduling attempt. They must never change an answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import inf

from planner.admission import fast_path
from planner.admission.assignment import Mode
from planner.admission.cache import Cache
from planner.admission.demand import WorkloadDemand
from planner.admission.eligibility import ineligibility
from planner.admission.holdings import topology_request
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.nominate import Nomination, precheck
from planner.admission.pending import Firsts
from planner.admission.queues import FlavorOption, QueueNode, Shortage
from planner.admission.quota import QuotaNode, Usage
from planner.admission.tas.model import PlacementFailure
from planner.kube.core import Namespace
from planner.kube.quantity import MAX_AMOUNT
from planner.snapshot.releases import Rule

MIN_QUEUED_SHAPES = 40
"""With fewer waiting shapes than this, running the cycles is as quick as screening."""
MAX_UNPROVEN_SHARE = 0.25
"""Screening gives up once a larger share of the shapes needs a full attempt."""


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
        FlavorOption(flavor, position, tuple(((flavor, name), amount) for name, amount in requests.items() if amount))
        for position, flavor in enumerate(group.flavors)
        if not ineligibility(queue, pod_set, group, flavor, cache.rules.topology)
    )


def prepare_screening(cache: Cache) -> None:
    bounds = PreemptionBounds(cache)
    for queue in cache.forest.queues.values() if fast_path.USE != "never" else ():
        if not queue.inactive:
            bounds.not_short_of_quota(queue)
            for info in queue.state.pending:
                flavor_options(cache, queue, info.demand)


def could_ever_fit(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> bool:
    """Return True if the workload is sure to be admitted to an empty cluster. False means "not known"."""
    found = False
    for flavor, _, requests in flavor_options(cache, queue, info.demand) or ():
        for pair, amount in requests:
            if amount > queue.potential(pair):
                break
        else:
            found = bool(_has_domains(cache, queue, info, flavor, empty=True))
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


def _has_domains(cache: Cache, queue: QueueNode, info: WorkloadInfo, flavor: str, *, empty: bool) -> bool | None:
    """Tell whether a simple workload finds topology domains. Return None if only a full attempt can tell."""
    pod_set, topology = info.demand.pod_sets[0], cache.topology
    if not cache.rules.topology or not (pod_set.explicit_topology or queue.topology_only):
        return True
    if flavor not in queue.topology_levels or queue.checks or info.checks:
        return None
    placed = topology.known(info.demand, pod_set.name, flavor, pod_set.count, empty=empty)
    if placed is None:
        place = topology.place_when_empty if empty else topology.place_now
        placed = place([topology_request(info, pod_set, flavor, pod_set.count)], info.demand)
    return not isinstance(placed, PlacementFailure)


class PreemptionBounds:
    """Remembers each queue's free quota and the priorities that it can preempt.

    Call `forget` when a workload of the cohort tree gets or loses quota.
    """

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._lowest_in_tree: dict[QuotaNode, float] = {}
        self._priority_bounds: dict[QueueNode, float] = {}
        self._room: dict[QueueNode, Usage] = {}
        self._closed: dict[QueueNode, float] = {}
        self._short: set[QueueNode] = set()
        """The queues whose `shortage` is known to hold."""

    def close(self, queue: QueueNode) -> None:
        """Note that all of its heap is refused. Room only shrinks within one run of cycles, so this stays true."""
        self._closed[queue] = self._priority_bound(queue)

    def is_open(self, queue: QueueNode) -> bool:
        """Tell whether the queue needs checking: it is not closed, or has a new, lower priority to preempt."""
        return queue not in self._closed or self._priority_bound(queue) < self._closed[queue]

    def forget(self, root: QuotaNode) -> None:
        self._lowest_in_tree.pop(root, None)
        self._short.difference_update(self.cache.forest.members[root])
        for queue in self.cache.forest.members[root]:
            self._priority_bounds.pop(queue, None)
            self._room.pop(queue, None)

    def may_evict(self, queue: QueueNode, info: WorkloadInfo) -> bool:
        """Return False if the preemption policies are sure to leave the workload no candidate."""
        return queue.preempts and (fast_path.USE == "never" or info.priority > self._priority_bound(queue))

    def lacking_quota(self, queue: QueueNode, info: WorkloadInfo) -> tuple[FlavorOption, ...] | None:
        """Return its untried flavors if it lacks quota in all of them and can preempt nobody, else None."""
        choices = flavor_options(self.cache, queue, info.demand)
        if choices and info.cursor and info.cursor[2] == queue.state.generation:
            tried = min(info.cursor[0].values())
            choices = tuple(option for option in choices if option.position > tried)
        if choices and (self.may_evict(queue, info) or self._with_quota(queue, choices)):
            return None
        return choices

    def surely_refused(self, queue: QueueNode, info: WorkloadInfo) -> bool:
        """Return True if it can preempt nobody, and lacks quota or topology domains in every flavor."""
        choices = flavor_options(self.cache, queue, info.demand)
        if choices is None or (choices and self.may_evict(queue, info)):
            return False
        for flavor in self._with_quota(queue, choices):
            if _has_domains(self.cache, queue, info, flavor, empty=False) is not False:
                return False
        return True

    def not_short_of_quota(self, queue: QueueNode) -> Firsts:
        """Return the queue's first workloads, less those that lack quota in every flavor and can preempt nobody."""
        firsts, known = queue.state.pending.firsts(), queue.shortage
        if known is None or known.firsts is not firsts or not (queue in self._short or self._still_holds(queue, known)):
            known = queue.shortage = self._shortage(queue, firsts)
        self._short.add(queue)
        if scanning := queue.state.scanning:
            return known.others | {info: firsts[info] for info in scanning if info.cursor and info in firsts}
        return known.others

    def _still_holds(self, queue: QueueNode, shortage: Shortage) -> bool:
        for pair, amount in shortage.least.items():
            if amount <= queue.available(pair):
                return False
        return self.cache.snapshot.shares(shortage.snapshot, Namespace.KIND) and not (
            queue.preempts and shortage.highest_priority > self._priority_bound(queue)
        )

    def _shortage(self, queue: QueueNode, firsts: Firsts) -> Shortage:
        cache, room = self.cache, self._room.setdefault(queue, {})
        bound = self._priority_bound(queue) if queue.preempts else inf
        selected = {
            local_queue: cache.selects(queue.spec.namespace_selector, local_queue.partition("/")[0])
            for local_queue in {local_queue for _, local_queue in firsts.values()}
        }
        least: Usage = {}
        highest, others = -inf, {}
        cache.shapes_screened += len(firsts)
        for info, key in firsts.items():
            choices = flavor_options(cache, queue, info.demand)
            may_fail_precheck = info.checks or info.demand.invalid or not selected[key[1]]
            if choices is None or may_fail_precheck or (choices and info.priority > bound):
                others[info] = key
                continue
            for _, _, requests in choices:
                for pair, amount in requests:
                    if pair not in room:
                        room[pair] = queue.available(pair)
                    if amount > room[pair]:
                        if amount < least.get(pair, inf):
                            least[pair] = amount
                        break
                else:
                    others[info] = key
            if choices and info.priority > highest:
                highest = info.priority
        return Shortage(firsts, cache.snapshot, least, highest, others)

    def _with_quota(self, queue: QueueNode, choices: tuple[FlavorOption, ...]) -> list[str]:
        room = self._room.get(queue)
        if room is None:
            room = self._room[queue] = {}
        found = []
        for flavor, _, requests in choices:
            for pair, amount in requests:
                if pair not in room:
                    room[pair] = queue.available(pair)
                if amount > room[pair]:
                    break
            else:
                found.append(flavor)
        return found

    def _priority_bound(self, queue: QueueNode) -> float:
        """Return the priority that a workload of this queue must exceed to have preemption candidates."""
        if queue not in self._priority_bounds:
            self._priority_bounds[queue] = self._find_priority_bound(queue)
        return self._priority_bounds[queue]

    def _find_priority_bound(self, queue: QueueNode) -> float:
        policy, root = queue.spec.preemption, queue.root
        reclaim = policy.reclaim_within_cohort if queue.parent else "Never"
        if reclaim == "Any":
            return -inf
        own = _lowest_priority(queue)
        within = {"Never": inf, "LowerPriority": own, "LowerOrNewerEqualPriority": own - 1}[policy.within_cluster_queue]
        if reclaim == "Never":
            return within
        if root not in self._lowest_in_tree:
            self._lowest_in_tree[root] = min(map(_lowest_priority, self.cache.forest.members[root]))
        return min(within, self._lowest_in_tree[root])


def queues_to_screen(cache: Cache, roots: Iterable[QuotaNode]) -> list[QueueNode]:
    """Return the active queues that have a heap, or none where screening is impossible or cycles are faster."""
    if fast_path.USE == "never" or not (cache.rules.equivalence_hashing and cache.rules.fungibility):
        return []
    members = cache.forest.members
    queues = [queue for root in roots for queue in members[root] if queue.state.pending.heap and not queue.inactive]
    is_few = sum(len(queue.state.pending.heap) for queue in queues) < MIN_QUEUED_SHAPES
    return [] if is_few and fast_path.USE == "when_faster" else queues


def park_if_none_can_act(bounds: PreemptionBounds, queues: list[QueueNode]) -> WorkloadInfo | None:
    """Park all waiting workloads at once if each would fail in turn, which saves those cycles.

    If a workload can get quota or preempt, park nothing and return it. Give up where cycles would be faster.
    """
    cache = bounds.cache
    shapes = sum(len(queue.state.pending.heap) for queue in queues)
    attempts = 0
    for queue in filter(bounds.is_open, queues):
        attempts_before = attempts
        for info in _not_surely_refused(bounds, queue):
            attempts += 1
            if fast_path.USE == "when_faster" and attempts > shapes * MAX_UNPROVEN_SHARE:
                return None
            blocker = precheck(cache, queue, info)
            if blocker and (not queue.strict or blocker.cause == "namespace_mismatch"):
                # It would be parked alone, and the next of its shape tried in its place.
                return info
            if not blocker and _can_act(bounds, queue, info):
                return info
        if not (attempts > attempts_before or queue.strict or queue.usage_based):
            bounds.close(queue)
    for queue in queues:
        if not queue.strict:
            # The head of a closed queue may be part of the way through its flavors.
            if not bounds.is_open(queue) and (head := queue.state.pending.head()) and head.cursor:
                cache.journal.set(head, "cursor", None)
            queue.state.pending.park_all()
    return None


def _lowest_priority(queue: QueueNode) -> float:
    """Return the lowest priority that holds quota. Evicted workloads sort first, so read on past them."""
    lowest = inf
    for holder in queue.state.holders:
        if holder[1] < lowest:
            lowest = holder[1]
        if holder[0]:
            break
    return lowest


def _not_surely_refused(bounds: PreemptionBounds, queue: QueueNode) -> Iterator[WorkloadInfo]:
    cache, pending = bounds.cache, queue.state.pending
    if queue.strict:
        yield from filter(None, [pending.head(cache.local_queue_usage if queue.usage_based else None)])
        return
    # After an admission the next head can often act too, and then the others need not be sorted and screened anew.
    head = pending.head() if pending.sticky or not pending.is_sorted else None
    if head and not _is_refused(bounds, queue, head):
        yield head
    for info, key in bounds.not_short_of_quota(queue).items():
        if key in pending.heap and info is not head and not _is_refused(bounds, queue, info):
            yield info


def _is_refused(bounds: PreemptionBounds, queue: QueueNode, info: WorkloadInfo) -> bool:
    return is_ordinary(bounds.cache, queue, info) and bounds.surely_refused(queue, info)


def is_ordinary(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> bool:
    """Tell whether a waiting workload's next attempt is a scan of the flavors from the first."""
    return not (info.cursor or info.checks or info.demand.invalid) and cache.selects(
        queue.spec.namespace_selector, info.namespace
    )


def _can_act(bounds: PreemptionBounds, queue: QueueNode, info: WorkloadInfo) -> bool:
    """Tell whether it fits, finds victims, or stays in the heap because it has more flavors to try."""
    if info.cursor and not queue.strict:
        return True
    may_evict = bounds.may_evict(queue, info)
    nomination = Nomination(bounds.cache, queue, info, may_evict=may_evict)
    cursors: list[Cursor] = [{}]
    while True:
        assignment = nomination.attempt(cursors[-1])
        if assignment.mode is Mode.FIT or assignment.victims or (assignment.cursor and assignment.cursor in cursors):
            return True
        # If its domains are taken, it is nominated again, and may then find victims or a smaller size.
        if (may_evict or info.demand.can_shrink) and assignment.mode is Mode.PREEMPT and assignment.topology:
            return True
        if not assignment.cursor:
            return False
        cursors.append(assignment.cursor)
