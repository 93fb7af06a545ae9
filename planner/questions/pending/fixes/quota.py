"""Remedies for quota that is short, kept back, not covered, or held by workloads that could be preempted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.admission.queues import QueueNode
from planner.admission.quota import Pair, QuotaNode
from planner.kube.quantity import format_amount
from planner.kube.queues import ResourceFlavor
from planner.questions.pending.causes import Diagnosis, keepers, limiter
from planner.questions.pending.fixes.remedy import Kind, Remedy, Stage, simple
from planner.remedies.references import patch, set_quota
from planner.snapshot.causes import Blocker
from planner.snapshot.nodes import node_index
from planner.topology.resources import is_gpu_resource
from planner.whatif.reach import flavor_nodes
from planner.whatif.scenario import read_step
from planner.whatif.world import World

_MOST_DEVICES = 2000
"""Larger amounts are mostly millicores or bytes, which the search reduces by whole cores and GiB instead."""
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
        caution=f"{node.name} cannot reclaim what it then lends" if kind == "lending_limit" and _is_meek(node) else "",
    )


def _is_meek(node: QuotaNode) -> bool:
    return isinstance(node, QueueNode) and node.spec.preemption.reclaim_within_cohort == "Never"


def shortfalls(queue: QueueNode, blockers: Sequence[Blocker]) -> dict[Pair, int]:
    pairs = {(blocker.flavor, blocker.resource): blocker.requested or 0 for blocker in blockers}
    return {pair: requested - queue.available(pair) for pair, requested in pairs.items()}


class Need(NamedTuple):
    amount: int
    is_least: bool


def _needs(diagnosis: Diagnosis, info: WorkloadInfo, queue: QueueNode, blockers: Sequence[Blocker]) -> dict[Pair, Need]:
    """Estimate how much more of each quota the workload needs, given that those ahead in its queue get it first."""
    short = shortfalls(queue, blockers)
    ahead: list[dict[Pair, int]] = []
    for other in sorted(
        (workload for workload in queue.state.pending if ranked(workload)[:4] < ranked(info)[:4]), key=ranked
    ):
        own = [
            blocker for blocker in diagnosis.verdicts.refusal(other).blockers if blocker.flavor == blockers[0].flavor
        ]
        if own and all((blocker.flavor, blocker.resource) in short for blocker in own):
            ahead.append({pair: _charged(other, pair[1]) for pair in short})
    by_fitting = not _may_preempt(diagnosis.world, info, queue) and all(
        pod_set.min_count is None for pod_set in info.demand.pod_sets
    )
    found = {}
    for pair, lacking in short.items():
        taken = [earlier[pair] for earlier in ahead]
        if len(short) == 1 and lacking + sum(taken) <= _MOST_DEVICES:
            taken = [taken[at] for at in admitted_first(taken, queue.available(pair) + lacking)]
        enough = lacking + sum(taken)
        found[pair] = Need(enough, by_fitting and enough == lacking)
    return found


def _may_preempt(world: World, info: WorkloadInfo, queue: QueueNode) -> bool:
    """Return whether the workload may preempt. If not, and without partial admission, it needs the whole shortfall."""
    policy, members = queue.spec.preemption, world.forest.members[queue.root]
    if policy.within_cluster_queue == "LowerOrNewerEqualPriority" or policy.reclaim_within_cohort == "Any":
        return True
    own = [queue] if policy.within_cluster_queue != "Never" else []
    return _has_lower(members if policy.reclaim_within_cohort != "Never" else own, info)


def _has_lower(queues: Sequence[QueueNode], info: WorkloadInfo) -> bool:
    return any(other.priority < info.priority for queue in queues for other in islice(queue.holders(), 1))


def _charged(info: WorkloadInfo, resource: str) -> int:
    return sum(pod_set.charge.get(resource, 0) * pod_set.count for pod_set in info.demand.pod_sets)


def request_of(info: WorkloadInfo, resource: str) -> int:
    """Return how much of a quota the workload takes, also where the quota counts `pods`."""
    return sum(pod_set.count for pod_set in info.demand.pod_sets) if resource == "pods" else _charged(info, resource)


def admitted_first(ahead: Sequence[int], request: int) -> list[int]:
    """Return the positions of the requests ahead that fit too, in the least quota that leaves room for `request`.

    >>> admitted_first([16, 1, 4, 2], 2)
    [1, 2, 3]
    >>> admitted_first([1, 8, 4], 2)
    [0]
    """
    admitted = []
    for at in reversed(range(len(ahead))):
        if ahead[at] <= request:
            request += ahead[at]
            admitted.append(at)
    return admitted[::-1]


def more_quota(
    diagnosis: Diagnosis, info: WorkloadInfo, queue: QueueNode, blockers: Sequence[Blocker]
) -> Iterator[list[Remedy]]:
    """Yield remedies that lift limits on idle quota of the blockers' flavor, or raise its quota."""
    needs = _needs(diagnosis, info, queue, blockers)
    yield _lift_limits(queue, needs)
    yield [_raising("raise_quota", queue, pair, queue.nominal[pair], *need) for pair, need in needs.items()]


def _lift_limits(queue: QueueNode, needs: dict[Pair, Need]) -> list[Remedy]:
    found = []
    for pair, (short, least) in needs.items():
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


def for_all(queue: QueueNode, flavor: str, waiting: Sequence[WorkloadInfo], *, borrowing: bool = True) -> list[Remedy]:
    """Return the quota that lets all of them in at once: borrowed where the cohort has it, and otherwise nominal.

    Without `borrowing`, return the nominal quota with which the queue borrows nothing.
    """
    found = []
    for pair in sorted(pair for pair in queue.nominal if pair[0] == flavor):
        total = sum(request_of(info, pair[1]) for info in waiting)
        free = queue.available(pair) if borrowing else queue.nominal[pair] - queue.usage.get(pair, 0)
        if not total or (short := total - free) <= 0:
            continue
        lent = borrowing and queue.parent and queue.parent.available(pair) >= total
        if lent and limiter(queue, pair, total) is queue:
            found.append(_raising("borrowing_limit", queue, pair, queue.borrowing_limit[pair], short, False))
        else:
            found.append(_raising("raise_quota", queue, pair, queue.nominal[pair], short, False))
    return found


def cover(diagnosis: Diagnosis, info: WorkloadInfo, queue: QueueNode, blocker: Blocker) -> Iterator[Remedy]:
    resource, snapshot = blocker.resource, diagnosis.world.snapshot
    index, flavors = node_index(snapshot), snapshot.all(ResourceFlavor)
    usable = [
        name for rooms in diagnosis.rooms.of(info) for room in rooms if not room.hopeless for name in room.flavors
    ]
    offering = [
        name
        for name in (*queue.flavors, *sorted(flavors))
        if index.allocatable(resource)[flavor_nodes(snapshot, name)].any()
    ]
    for flavor in list(dict.fromkeys(usable or offering or queue.flavors))[:2]:
        yield _covering(queue, (flavor, resource), _charged(info, resource))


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
    """Yield a remedy that stops charging the resource, unless it is GPUs, CPU or memory, whose quotas would all end."""
    resource = blocker.resource
    if is_gpu_resource(resource) or not any(resource in pod_set.raw for pod_set in info.demand.pod_sets):
        return
    if resource not in ("cpu", "memory"):
        step = read_step("exclude", {"prefixes": [resource]})
        yield simple("exclude_resource", Stage.SETTINGS, f"exclude {resource} from quota, in every queue", step)
    step = read_step("quota_check_strategy", "IgnoreUndeclared")
    words = "set quotaCheckStrategy to IgnoreUndeclared"
    caution = "a queue then has no limit on what it does not cover, GPUs included"
    yield simple("ignore_undeclared", Stage.SETTINGS, words, step, caution=caution)


def _preempting(queue: QueueNode, words: str, **policy: Any) -> Remedy:
    step = patch(queue.object, {"preemption": policy})
    return simple("preemption_policy", Stage.QUEUES, f"set {words} on ClusterQueue {queue.name}", step, alone=True)


def preemption_policies(world: World, info: WorkloadInfo, queue: QueueNode) -> Iterator[list[Remedy]]:
    """Yield lists of preemption policies, the mildest first; the first of a list that works is offered."""
    policy = queue.spec.preemption
    others = [member for member in world.forest.members[queue.root] if member is not queue]
    borrowing = [other for other in others if any(map(other.borrows, queue.nominal))]
    within = {"withinClusterQueue": "LowerPriority"} if policy.within_cluster_queue == "Never" else {}
    reclaim = {"reclaimWithinCohort": "LowerPriority"} if policy.reclaim_within_cohort == "Never" else {}
    borrow: dict[str, Any] = {}
    if others and policy.borrow_within_cohort.policy == "Never":
        borrow = {"borrowWithinCohort": {"policy": "LowerPriority"}}
    own: list[dict[str, Any]] = [within, borrow and within | reclaim | borrow] if _has_lower([queue], info) else []
    cohort: list[dict[str, Any]] = [reclaim, borrow and reclaim | borrow] if _has_lower(borrowing, info) else []
    if borrowing and policy.reclaim_within_cohort != "Any":
        cohort.insert(1, {"reclaimWithinCohort": "Any"})
    for ladder in (own, cohort):
        if rungs := [_preempting(queue, _policy_words(rung), **rung) for rung in ladder if rung]:
            yield rungs


def _policy_words(policy: dict[str, Any]) -> str:
    return " and ".join(
        f"{name}: {value if isinstance(value, str) else value['policy']}" for name, value in policy.items()
    )


def pass_head(world: World, blocker: Blocker) -> Iterator[Remedy]:
    """Yield remedies for a workload behind the head of its queue, or kept from idle quota by the head of another."""
    head = world.kueue.workloads[blocker.other]
    queue = world.queues[world.kueue.cluster_queue_of(head)]
    if blocker.cause == "reserved_by_head":
        yield _preempting(queue, "reclaimWithinCohort: Any", reclaimWithinCohort="Any")
    if queue.strict:
        words = f"set queueingStrategy: BestEffortFIFO on ClusterQueue {queue.name}"
        yield simple(
            "queueing_policy", Stage.QUEUES, words, patch(queue.object, {"queueingStrategy": "BestEffortFIFO"})
        )
