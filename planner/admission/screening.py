"""Quick proofs about simple workloads, which spare a full attempt. None of them may ever change an answer."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from planner.admission.assignment import Mode
from planner.admission.cache import Cache
from planner.admission.demand import Demand
from planner.admission.eligibility import ineligibility
from planner.admission.holdings import topology_request
from planner.admission.info import Cursor, WorkloadInfo
from planner.admission.nominate import Nomination, precheck
from planner.admission.queues import QueueNode
from planner.admission.quota import Pair, QuotaNode, Usage
from planner.admission.tas.model import PlacementFailure
from planner.kube.quantity import MAX_AMOUNT

FEWEST_LINES = 40
"""With fewer waiting shapes than this, the cycles are as quick as the proof."""
MOST_DOUBTFUL = 0.25
"""With a larger part of them needing a full attempt, likewise."""


class Option(NamedTuple):
    flavor: str
    requests: tuple[tuple[Pair, int], ...]


def options(cache: Cache, queue: QueueNode, demand: Demand) -> tuple[Option, ...] | None:
    """The eligible flavors of a workload with one pod set of fixed size in one resource group; None for any other."""
    if demand not in queue.memo.options:
        queue.memo.options[demand] = _options(cache, queue, demand)
    return queue.memo.options[demand]


def _options(cache: Cache, queue: QueueNode, demand: Demand) -> tuple[Option, ...] | None:
    pod_set = demand.pod_sets[0]
    if len(demand.pod_sets) > 1 or pod_set.min_count is not None or not pod_set.count or not cache.rules.fungibility:
        return None
    requests = {name: each * pod_set.count for name, each in pod_set.charge.items()}
    if not cache.rules.ignore_undeclared and any(
        each and name not in queue.group_of for name, each in requests.items()
    ):
        return ()
    requests = {name: each for name, each in (requests | {"pods": pod_set.count}).items() if name in queue.group_of}
    groups = {queue.group_of[name] for name in requests}
    if len(groups) != 1 or any(each > MAX_AMOUNT for each in requests.values()):
        return None
    (group,) = groups
    return tuple(
        Option(flavor, tuple(((flavor, name), each) for name, each in requests.items() if each))
        for flavor in group.flavors
        if not ineligibility(queue, pod_set, group, flavor, cache.rules.topology)
    )


def prepare_screening(cache: Cache) -> None:
    for queue in cache.forest.queues.values():
        for info in () if queue.inactive else queue.state.pending:
            options(cache, queue, info.demand)


def could_ever_fit(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> bool:
    """True proves that it would be admitted to an empty cluster. False proves nothing."""
    pod_set = info.demand.pod_sets[0]
    for flavor, requests in options(cache, queue, info.demand) or ():
        for pair, each in requests:
            if each > queue.potential(pair):
                break
        else:
            if not cache.rules.topology or not (pod_set.explicit_topology or queue.topology_only):
                return True
            if flavor in queue.topology_levels and not (queue.checks or info.checks):
                request = topology_request(info, pod_set, flavor, pod_set.count)
                if not isinstance(cache.topology.place_when_empty([request], info.demand), PlacementFailure):
                    return True
    return False


def park_if_none_can_act(cache: Cache, roots: list[QuotaNode]) -> WorkloadInfo | None:
    """Skip the cycles in which every waiting shape would fail in turn, as nothing changes during them.

    Returns a workload that can get quota or evict, if it finds one. It does nothing where a proof is not worth it.
    """
    queues = [
        queue
        for root in roots
        for queue in cache.forest.members[root]
        if queue.state.pending.heap and not queue.inactive
    ]
    lines = sum(len(queue.state.pending.heap) for queue in queues)
    if lines < FEWEST_LINES or not (cache.rules.equivalence_hashing and cache.rules.fungibility):
        return None
    lowest = {root: min(map(_lowest_priority, cache.forest.members[root]), default=inf) for root in roots}
    doubtful = []
    for queue in queues:
        doubtful += ((queue, info) for info in _not_surely_refused(cache, queue, lowest[queue.root]))
        if len(doubtful) > lines * MOST_DOUBTFUL:
            return None
    for queue, info in doubtful:
        blocker = precheck(cache, queue, info)
        if blocker and (not queue.strict or blocker.cause == "namespace_mismatch"):
            # It would be parked alone, and the next of its shape tried in its place.
            return info
        if not blocker and _can_act(cache, queue, info):
            return info
    for queue in queues:
        if not queue.strict:
            queue.state.pending.park_all()
    return None


def _lowest_priority(queue: QueueNode) -> float:
    """Evicted holders stand first, whatever their priority."""
    holders = queue.state.holders
    return inf if not holders else holders[0][1] if holders[0][0] else -inf


def _not_surely_refused(cache: Cache, queue: QueueNode, lowest_in_tree: float) -> list[WorkloadInfo]:
    """A workload that can evict nobody, and lacks quota in every flavor, is refused with no flavor left to try."""
    pending, policy = queue.state.pending, queue.spec.preemption
    if queue.strict:
        return list(filter(None, [pending.head(cache.local_queue_usage if queue.usage_based else None)]))
    own = _lowest_priority(queue)
    evicts_above = min(
        {"Never": inf, "LowerPriority": own, "LowerOrNewerEqualPriority": own - 1}[policy.within_cluster_queue],
        {"Never": inf, "LowerPriority": lowest_in_tree, "Any": -inf}[
            policy.reclaim_within_cohort if queue.parent else "Never"
        ],
    )
    room: Usage = {pair: queue.available(pair) for pair in queue.nominal}
    firsts = [line[0][-1] for line in pending.heap.values()]
    if pending.sticky is not None and not pending.is_parked(pending.sticky):
        firsts.append(pending.sticky)
    selected = {
        name: cache.selects(queue.spec.namespace_selector, name) for name in {info.namespace for info in firsts}
    }
    known, doubtful = queue.memo.options, []
    for info in firsts:
        demand = info.demand
        choices = known[demand] if demand in known else options(cache, queue, demand)
        plain = not (info.cursor or info.checks or demand.invalid) and selected[info.namespace]
        if choices is None or not plain or (choices and info.priority > evicts_above) or _any_has_room(choices, room):
            doubtful.append(info)
    return doubtful


def _any_has_room(choices: tuple[Option, ...], room: Usage) -> bool:
    for _, requests in choices:
        for pair, each in requests:
            if each > room[pair]:
                break
        else:
            return True
    return False


def _can_act(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> bool:
    """Also true of a workload with a cursor, or one that would go round its flavors for ever: neither gets parked."""
    if info.cursor and not queue.strict:
        return True
    nomination = Nomination(cache, queue, info)
    cursors: list[Cursor] = [{}]
    while True:
        assignment = nomination.attempt(cursors[-1])
        if assignment.mode is Mode.FIT or assignment.victims or (assignment.cursor and assignment.cursor in cursors):
            return True
        if not assignment.cursor:
            return False
        cursors.append(assignment.cursor)
