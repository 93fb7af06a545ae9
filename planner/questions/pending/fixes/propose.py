"""From what stops a workload now to the remedies worth trying. Only the engine can say whether they work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.capacity.room import Room
from planner.questions.pending.causes import QUOTA_CAUSES, Diagnosis
from planner.questions.pending.fixes import (
    claims,
    clearing,
    devices,
    nodes,
    pod_rules,
    queues,
    quota,
    refusals,
    volumes,
    workload,
)
from planner.questions.pending.fixes.remedy import Remedy
from planner.snapshot.causes import Blocker

Start = list[Remedy]
"""Remedies to apply together."""
Ladder = list[Start]
"""Starts, the mildest first, of which only the first that works is offered."""

_MOST_FLAVORS = 3
_BY_CAUSE: dict[str, Callable[[Diagnosis, WorkloadInfo], Iterator[Remedy]]] = {
    "deactivated": queues.reactivate,
    "no_local_queue": queues.find_local_queue,
    "local_queue_stopped": queues.resume_local_queue,
    "no_cluster_queue": queues.find_cluster_queue,
    "cluster_queue_inactive": queues.activate,
    "device_claim_refused": devices.accept_claims,
    "namespace_mismatch": queues.select_namespace,
    "waiting_for_pods_ready": queues.unblock_admission,
    "needs_waking": queues.wake,
    "invalid_resources": refusals.relax_limit_ranges,
}


def ladders(diagnosis: Diagnosis, info: WorkloadInfo, *, clearing_room: bool = True) -> Iterator[Ladder]:
    """Yield the lists of remedies to try, the most promising first, as the search may not get to the end."""
    queue = diagnosis.queue_of(info)
    yield from ([start] for start in _changes(diagnosis, info, ()) if start)
    refusal = diagnosis.verdicts.refusal(info) if info.holding is None else None
    if queue and refusal and not refusal.never and refusal.blockers[0].cause in ("waiting_for_quota", "topology"):
        for rungs in quota.preemption_policies(diagnosis.world, info, queue):
            yield [[rung] for rung in rungs]
    if clearing_room:
        yield from ([start] for start in _clearings(diagnosis, info, with_moves=True) if start)


def follow_up(diagnosis: Diagnosis, info: WorkloadInfo, so_far: Sequence[Remedy]) -> Start:
    """Return what to add to remedies that were not enough. `diagnosis` describes the world after them."""
    if any(remedy.alone or remedy.kind == "move_pods" for remedy in so_far):
        return []
    done = {remedy.identity for remedy in so_far if not remedy.amount}
    if any(remedy.kind == "finish" for remedy in so_far):
        starts = _changes(diagnosis, info, ()) if _is_parked(diagnosis, info) else _clearings(diagnosis, info)
    else:
        starts = _changes(diagnosis, info, [remedy.flavor for remedy in so_far if remedy.flavor])
    for start in starts:
        unasked = any(
            remedy.kind in ("relax_topology", "relax_pod_rules", "choose_flavor", "queueing_policy") for remedy in start
        )
        again = all(remedy.identity in done for remedy in start)
        if start and not (unasked or again or any(remedy.alone for remedy in start)):
            return start
    return []


def _is_parked(diagnosis: Diagnosis, info: WorkloadInfo) -> bool:
    return info.holding is None and diagnosis.verdicts.refusal(info).blockers[0].cause == "needs_waking"


def _changes(diagnosis: Diagnosis, info: WorkloadInfo, favoured: Sequence[str]) -> Iterator[Start]:
    world, queue = diagnosis.world, diagnosis.queue_of(info)
    if info.holding is not None:
        if starts := list(refusals.for_refused_pods(diagnosis, info)):
            yield from starts
        elif info.admitted and (room := diagnosis.rooms.on(info)):
            yield from nodes.reassign(world, info, room)
            again = [nodes.requeue(world, info)] if room.domain else []
            yield again
            for start in _for_nodes(diagnosis, info, room):
                stale = start[0].kind == "correct_label" and not start[0].amount
                yield [*start, *([nodes.requeue(world, info)] if stale else again)]
        return
    refusal = diagnosis.verdicts.refusal(info)
    first = refusal.blockers[0]
    if first.cause in _BY_CAUSE:
        yield from ([remedy] for remedy in _BY_CAUSE[first.cause](diagnosis, info))
    if queue is None or first.cause in _BY_CAUSE:
        return
    if first.cause in ("behind_head", "reserved_by_head"):
        if not first.other:  # Several heads reserve it together.
            return
        yield from ([remedy] for remedy in quota.pass_head(world, first))
        head = world.kueue.workloads[first.other]
        if head.demand is info.demand or not diagnosis.verdicts.explainer.never(head):
            yield from _for_head(diagnosis, head, favoured)
        return
    for flavor, blockers in by_flavor(diagnosis, info, refusal.blockers, favoured)[:_MOST_FLAVORS]:
        yield from _for_flavor(diagnosis, info, queue, flavor, blockers, refusal.never)


def _for_head(diagnosis: Diagnosis, head: WorkloadInfo, favoured: Sequence[str]) -> Iterator[Start]:
    """Yield remedies that get the head of the queue admitted, which clears the way too."""
    if not diagnosis.verdicts.refusal(head).blockers[0].other:
        for start in _changes(diagnosis, head, favoured):
            if start and all(remedy.amount for remedy in start):
                yield [remedy.sized(remedy.amount) for remedy in start]


def by_flavor(
    diagnosis: Diagnosis, info: WorkloadInfo, blockers: Sequence[Blocker], favoured: Sequence[str]
) -> list[tuple[str, list[Blocker]]]:
    """Return the blockers of each flavor, the most promising flavor first."""
    found: dict[str, list[Blocker]] = {}
    for blocker in blockers:
        found.setdefault(blocker.flavor, []).append(blocker)

    def rank(flavor: str) -> tuple[bool, bool, bool]:
        room = diagnosis.rooms.on(info, flavor) if flavor else None
        barred = found[flavor][0].cause.startswith("flavor_")
        return flavor not in favoured, barred, room is not None and room.fitting_now < room.wanted

    return [(flavor, found[flavor]) for flavor in sorted(found, key=rank)]


def _for_flavor(
    diagnosis: Diagnosis, info: WorkloadInfo, queue: QueueNode, flavor: str, blockers: list[Blocker], never: bool
) -> Iterator[Start]:
    first = blockers[0]
    if first.cause == "uncovered_resource":
        yield from ([remedy] for remedy in quota.stop_charging(info, first))
        yield from ([remedy] for remedy in quota.cover(diagnosis, info, queue, first))
    elif short := [blocker for blocker in blockers if blocker.cause in QUOTA_CAUSES]:
        yield from quota.more_quota(diagnosis, info, queue, short)
        yield from (
            [remedy]
            for shortfall in short
            for remedy in devices.charge_by_size(diagnosis.world, queue, shortfall.resource)
        )
    elif first.cause == "topology":
        if room := diagnosis.rooms.on(info, flavor):
            yield from _for_nodes(diagnosis, info, room)
    elif never or first.cause == "flavor_taint":
        yield from ([remedy] for remedy in workload.for_flavor(diagnosis.world, info, queue, first))


def _for_nodes(diagnosis: Diagnosis, info: WorkloadInfo, room: Room) -> Iterator[Start]:
    world = diagnosis.world
    yield from volumes.volume_remedies(diagnosis.verdicts, info, room)
    yield from ([remedy] for remedy in nodes.correct_labels(world, info, room))
    yield from ([remedy] for remedy in nodes.open_nodes(world, info, room))
    if room.uses_devices:
        yield from ([remedy] for remedy in devices.republish(world, room))
        if room.hopeless:
            yield from ([remedy, nodes.requeue(world, info)] for remedy in claims.correct_selectors(world, info))
    if room.level and info.holding is None and int(room.slots.sum()) >= room.wanted > room.fitting_now:
        yield [workload.relax_topology(world, info, room.level)]
    if info.holding is not None or room.hopeless:
        yield from ([remedy] for remedy in pod_rules.relax_pod_rules(world, info, room))
    yield from ([remedy] for remedy in nodes.add_nodes(room))


def _clearings(diagnosis: Diagnosis, info: WorkloadInfo, with_moves: bool = False) -> Iterator[Start]:
    world, queue = diagnosis.world, diagnosis.queue_of(info)
    flavors: list[tuple[str, list[Blocker]]] = [("", [])]
    if queue is None or (info.holding is not None and not info.admitted):
        return
    if info.admitted and (ending := refusals.quota_holders(world, info)):
        yield [clearing.finish(world, holder) for holder in ending]
        return
    if info.holding is None:
        blockers = diagnosis.verdicts.refusal(info).blockers
        if blockers[0].cause in ("behind_head", "reserved_by_head") and blockers[0].other:
            yield [clearing.finish(world, world.kueue.workloads[blockers[0].other])]
            return
        open_to_it = [blocker for blocker in blockers if blocker.cause in ("waiting_for_quota", "topology")]
        flavors = by_flavor(diagnosis, info, open_to_it, ())[:1]
    for flavor, own in flavors:
        shortfalls = quota.shortfalls(queue, [blocker for blocker in own if blocker.cause == "waiting_for_quota"])
        room = diagnosis.rooms.on(info, flavor)
        crowded = room is not None and (room.fitting_now < room.wanted or not shortfalls)
        plans = list(clearing.free_nodes(room, info)) if room and crowded else []
        if with_moves and plans and not shortfalls:
            yield clearing.move(world, plans[0])
        for pods in plans:
            yield [
                clearing.finish(world, holder)
                for holder in clearing.free_quota(world, queue, shortfalls, clearing.occupants(pods))
            ]
        if (shortfalls and with_moves) or not plans:
            yield [clearing.finish(world, holder) for holder in clearing.free_quota(world, queue, shortfalls)]
