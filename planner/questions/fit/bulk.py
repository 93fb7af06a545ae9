"""Counts admissions in bulk, for a queue in which nothing happens but more copies of one job getting quota."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from planner.admission.assignment import Mode
from planner.admission.info import WorkloadInfo
from planner.admission.nominate import Nomination
from planner.admission.queues import QueueNode
from planner.kube.convert import fingerprint
from planner.kube.jobs.copies import selects_pods
from planner.kube.jobs.pod_labels import pod_labels
from planner.kube.workloads import Workload
from planner.placement.pod_rules import NO_RULES
from planner.placement.resource_quotas import namespace_quotas
from planner.questions.fit.jobs import (
    borrows,
    has_full_quota,
    submit,
    why_no_quota,
)
from planner.snapshot.causes import Blocker
from planner.whatif.world import World


@dataclass
class PlacedSeries:
    """What became of the pods of a series of jobs that evicted nobody."""

    pods: list[object]
    held: list[Fraction | None] = field(default_factory=lambda: [Fraction(0)])
    """The GPUs that they hold after none, one and more of them have started."""
    stop: Blocker | None = None

    def settles(self, pods: list[object]) -> bool:
        """Return whether this series answers for `pods` too. Pods are placed by their shape and order alone."""
        tried = len(self.held) - (self.stop is None)
        shared = min(tried, len(pods))
        return (self.stop is not None or tried >= len(pods)) and self.pods[:shared] == pods[:shared]


class Admissions(NamedTuple):
    borrowing: list[bool]
    pods: list[object]
    """For each job, all that nodes see of it."""
    stop: Blocker | None
    """None at the limit."""


def quiet_admissions(
    world: World, workloads: Sequence[Workload], cluster_queue: str, limit: int
) -> tuple[Admissions, WorkloadInfo] | None:
    """Return the admissions and the last job, or None if anything happens besides these jobs getting quota."""
    queue = world.queues.get(cluster_queue)
    if queue is None or len(workloads) > 1 or len(workloads[0].spec.pod_sets) > 1 or not _is_quiet(world, queue):
        return None
    events, found = world.kueue.events, Admissions([], [], None)
    with world.trial():
        while True:
            mark = len(events)
            (info,) = submit(world, workloads, len(found.pods) + 1, pods=False)
            if any(event.info is not info or event.kind == "evicted" for event in events[mark:]):
                return None
            if not has_full_quota(info):
                return found._replace(stop=why_no_quota(world, info)), info
            borrowing = borrows(world, info)
            jobs = 1 + _repeat(world, queue, info, limit - len(found.pods) - 1)
            found.borrowing.extend([borrowing] * jobs)
            found.pods.extend([_as_nodes_see(world, info, workloads[0])] * jobs)
            if len(found.pods) == limit:
                return found, info


def _is_quiet(world: World, queue: QueueNode) -> bool:
    """Return whether no other workload is about to be tried, and flavors depend on neither pods nor fair shares."""
    cache = world.kueue.cache
    if cache.rules.block_admission or queue.topology_levels or queue.checks or queue.usage_based:
        return False
    if cache.rules.fair_strategies and any(len(group.flavors) > 1 for group in queue.group_of.values()):
        return False
    return not any(member.state.pending.heap for member in cache.forest.members[queue.root])


def _repeat(world: World, queue: QueueNode, info: WorkloadInfo, most: int) -> int:
    """Charge the queue for the further jobs that would be admitted just as `info` was, and count them.

    They use more of the same flavors and change nothing else, so each grade of those flavors can only worsen: if the
    first and the last fit alike, so do all between. They need not be holders, as a job never preempts its elders.
    """
    assert info.holding is not None
    usage = info.holding.usage
    borrowing = borrows(world, info)

    def differs(earlier: int) -> bool:
        queue.add(usage, earlier)
        assignment = Nomination(world.kueue.cache, queue, info).attempt({})
        queue.add(usage)
        alike = assignment.mode is Mode.FIT and assignment.usage == usage and borrows(world, info) == borrowing
        queue.add(usage, -earlier - 1)
        return not alike

    room = min((queue.available(pair) // amount for pair, amount in usage.items() if amount), default=most)
    bound = max(min(room, most), 0)
    if not bound or differs(0):
        return 0
    count = bisect_left(range(bound), True, key=differs) if differs(bound - 1) else bound
    queue.add(usage, count)
    world.journal.on_undo(queue.add, usage, -count)
    return count


def _as_pods_see(world: World, info: WorkloadInfo, original: Workload) -> object:
    """Return what ties the job's pods to other pods: its queue if it has rules, else the others' terms about it."""
    (pod_set,) = original.spec.pod_sets
    if selects_pods(original):
        return info.local_queue
    labels = {**world.runner.labels(info, pod_set.name), **pod_labels(info.namespace, original.owner, pod_set, 0)}
    return {term for term, _ in world.pods.counts.terms_about(world.snapshot, info.namespace, labels)}


def _as_nodes_see(world: World, info: WorkloadInfo, original: Workload) -> object:
    assert info.holding is not None
    (pod_set,) = info.holding.pod_sets
    needs = world.runner.needs(info, pod_set.name, pod_set.flavors.values())
    # Claim templates and claims belong to a namespace, and so do the messages about them.
    namespace = info.namespace if needs.spec.resource_claims or needs.spec.has_volume_claims else ""
    return (
        fingerprint(needs.spec),
        _as_pods_see(world, info, original) if needs.rules is not NO_RULES or world.pods.counts.has_terms else None,
        needs.refused,
        namespace_quotas(world.snapshot).get(info.namespace),
        namespace,
        pod_set.count,
        tuple(sorted(set(pod_set.flavors.values()))),
    )
