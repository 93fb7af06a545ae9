"""Remedies for quota that is short, kept back, not covered, or held by workloads that could be preempted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.admission.quota import Pair, QuotaNode
from planner.admission.reasons import Blocker
from planner.analysis.findings_mends import patch, set_quota
from planner.analysis.pending_causes import Diagnosis
from planner.analysis.pending_holders import keepers, limiter
from planner.kube.quantity import format_amount
from planner.kube.queues import ResourceFlavor
from planner.planning.fixes.remedy import Kind, Remedy, Stage, simple
from planner.snapshot.nodes import node_index
from planner.topology.resources import is_gpu_resource
from planner.whatif.scenario import read_step
from planner.whatif.world import World

_FIELDS: dict[Kind, tuple[str, str]] = {
    "raise_quota": ("nominal", "nominal quota"),
    "borrowing_limit": ("borrowing_limit", "borrowingLimit"),
    "lending_limit": ("lending_limit", "lendingLimit"),
}


def _raising(kind: Kind, node: QuotaNode, pair: Pair, base: int, amount: int, is_least: bool) -> Remedy:
    (field, title), (flavor, resource) = _FIELDS[kind], pair

    def say(more: int) -> str:
        by, to = format_amount(resource, more), format_amount(resource, base + more)
        return f"raise the {title} of {node.name} for {resource} on {flavor} by {by}, to {to}"

    return Remedy(
        kind,
        Stage.QUOTA,
        (node.name, *pair),
        say,
        lambda more: [set_quota(node, pair, base + more, field)],
        amount,
        resource,
        flavor,
        is_least,
    )


def shortfalls(queue: QueueNode, blockers: Sequence[Blocker]) -> dict[Pair, int]:
    pairs = {(each.flavor, each.resource): each.requested or 0 for each in blockers}
    return {pair: requested - queue.available(pair) for pair, requested in pairs.items()}


def _only_by_fitting(info: WorkloadInfo, queue: QueueNode) -> bool:
    """Without preemption or partial admission, nothing less than the whole shortfall can do."""
    policy = queue.spec.preemption
    never_preempts = policy.within_cluster_queue == policy.reclaim_within_cohort == "Never"
    return never_preempts and all(each.min_count is None for each in info.demand.pod_sets)


def raise_quota(info: WorkloadInfo, queue: QueueNode, blockers: Sequence[Blocker]) -> list[Remedy]:
    """`blockers` are those of one flavor."""
    least = _only_by_fitting(info, queue)
    return [
        _raising("raise_quota", queue, pair, queue.nominal[pair], short, least)
        for pair, short in shortfalls(queue, blockers).items()
    ]


def lift_limits(info: WorkloadInfo, queue: QueueNode, blockers: Sequence[Blocker]) -> list[Remedy]:
    """Nothing unless limits are what keeps the flavor's idle quota from the workload."""
    found, least = [], _only_by_fitting(info, queue)
    for pair, short in shortfalls(queue, blockers).items():
        if node := limiter(queue, pair, short + queue.available(pair)):
            found.append(_raising("borrowing_limit", node, pair, node.borrowing_limit[pair], short, least))
            continue
        left = short
        for keeper in keepers(queue, pair):
            if more := min(left, keeper.kept_and_free(pair)):
                base = keeper.lending_limit[pair]
                found.append(_raising("lending_limit", keeper, pair, base, more, least and more == short))
                left -= more
        if left:
            return []
    return found


def cover(diagnosis: Diagnosis, info: WorkloadInfo, queue: QueueNode, blocker: Blocker) -> Iterator[Remedy]:
    resource, snapshot = blocker.resource, diagnosis.world.snapshot
    total = sum(each.charge.get(resource, 0) * each.count for each in info.demand.pod_sets)
    index, flavors = node_index(snapshot), snapshot.all(ResourceFlavor)
    usable = [
        name for rooms in diagnosis.rooms.of(info) for room in rooms if not room.hopeless for name in room.flavors
    ]
    offering = [
        name
        for name in (*queue.flavors, *sorted(flavors))
        if index.allocatable(resource)[index.with_labels(flavors[name].spec.node_labels)].any()
    ]
    for flavor in list(dict.fromkeys(usable or offering or queue.flavors))[:2]:
        yield _covering(queue, (flavor, resource), total)


def _covering(queue: QueueNode, pair: Pair, total: int) -> Remedy:
    flavor, resource = pair
    return Remedy(
        "cover_resource",
        Stage.QUOTA,
        (queue.name, *pair),
        lambda quota: f"cover {resource} in {queue.name}, with a quota of {format_amount(resource, quota)} on {flavor}",
        lambda quota: [set_quota(queue, pair, quota)],
        total,
        resource,
        flavor,
    )


def stop_charging(info: WorkloadInfo, blocker: Blocker) -> Iterator[Remedy]:
    """Never for GPUs, CPU or memory: that would end their quotas in every queue."""
    resource = blocker.resource
    if is_gpu_resource(resource) or not any(resource in each.raw for each in info.demand.pod_sets):
        return
    if resource not in ("cpu", "memory"):
        step = read_step("exclude", {"prefixes": [resource]})
        yield simple("exclude_resource", Stage.SETTINGS, f"exclude {resource} from quota, in every queue", step)
    step = read_step("quota_check_strategy", "IgnoreUndeclared")
    yield simple("ignore_undeclared", Stage.SETTINGS, "set quotaCheckStrategy to IgnoreUndeclared", step)


def _preempting(queue: QueueNode, words: str, **policy: Any) -> Remedy:
    step = patch(queue.object, {"preemption": policy})
    return simple("preemption_policy", Stage.QUEUES, f"set {words} on ClusterQueue {queue.name}", step, alone=True)


def preemption_policies(world: World, info: WorkloadInfo, queue: QueueNode) -> Iterator[list[Remedy]]:
    """Ladders of policies, the mildest first, of which the first that works is offered."""
    policy = queue.spec.preemption
    others = [each for each in world.kueue.cache.forest.members[queue.root] if each is not queue]
    borrowing = [each for each in others if any(map(each.borrows, queue.nominal))]

    def has_lower(queues: Sequence[QueueNode]) -> bool:
        return any(each.state.holders and each.state.holders[0][1] < info.priority for each in queues)

    within = {"withinClusterQueue": "LowerPriority"} if policy.within_cluster_queue == "Never" else {}
    reclaim = {"reclaimWithinCohort": "LowerPriority"} if policy.reclaim_within_cohort == "Never" else {}
    borrow: dict[str, Any] = {}
    if others and policy.borrow_within_cohort.policy == "Never":
        borrow = {"borrowWithinCohort": {"policy": "LowerPriority"}}
    own: list[dict[str, Any]] = [within, borrow and within | reclaim | borrow] if has_lower([queue]) else []
    cohort: list[dict[str, Any]] = [reclaim, borrow and reclaim | borrow] if has_lower(borrowing) else []
    if borrowing and policy.reclaim_within_cohort != "Any":
        cohort.insert(1, {"reclaimWithinCohort": "Any"})
    for ladder in (own, cohort):
        if rungs := [_preempting(queue, _policy_words(each), **each) for each in ladder if each]:
            yield rungs


def _policy_words(policy: dict[str, Any]) -> str:
    return " and ".join(
        f"{name}: {value if isinstance(value, str) else value['policy']}" for name, value in policy.items()
    )


def pass_head(world: World, blocker: Blocker) -> Iterator[Remedy]:
    """For a workload behind the head of its own queue, or kept from idle quota by the head of another."""
    head = world.kueue.workloads[blocker.other]
    queue = world.kueue.cache.forest.queues[world.kueue.cluster_queue_of(head)]
    if blocker.cause == "reserved_by_head":
        yield _preempting(queue, "reclaimWithinCohort: Any", reclaimWithinCohort="Any")
    if queue.strict:
        words = f"set queueingStrategy: BestEffortFIFO on ClusterQueue {queue.name}"
        yield simple(
            "queueing_policy", Stage.QUEUES, words, patch(queue.object, {"queueingStrategy": "BestEffortFIFO"})
        )
