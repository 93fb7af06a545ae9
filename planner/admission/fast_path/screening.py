"""Quick checks on simple workloads that save a full scheduling attempt. They must never change an answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from planner.admission import fast_path
from planner.admission.cache import Cache
from planner.admission.demand import WorkloadDemand
from planner.admission.eligibility import ineligibility
from planner.admission.holdings import topology_request
from planner.admission.info import WorkloadInfo
from planner.admission.nominate import precheck
from planner.admission.queues import FlavorMemo, FlavorOption, QueueNode
from planner.admission.quota import pair_of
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
    for option in flavor_options(cache, queue, info.demand) or ():
        if _has_quota_when_empty(queue, option):
            found = bool(has_domains(cache, queue, info, option.flavor, empty=True))
            # A scan that stops at each flavor with quota needs one with domains. One that passes over flavors may
            # settle on any, so it needs them all.
            if found != (queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"):
                break
    return found


def _has_quota_when_empty(queue: QueueNode, option: FlavorOption) -> bool:
    for pair, amount in option.requests:  # noqa: SIM110 (run for every waiting workload; a generator is slower)
        if amount > queue.potential(pair):
            return False
    return True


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
        has_quota = any(_has_quota_when_empty(queue, option) for option in options)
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
