"""Claims against the whole cluster: which nodes are worth trying, and why none of them will do."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import countOf
from typing import NamedTuple

import numpy as np

from planner.kube.core import Node
from planner.kube.dra import Device, ResourceSliceSpec
from planner.placement.allocator import allocate
from planner.placement.claims import AllocationError, AllocationFailure, Claim
from planner.placement.demands import DeviceDemand, DeviceSupply, resolve
from planner.placement.usage import DeviceUsage
from planner.snapshot.devices.index import DeviceIndex, device_index
from planner.snapshot.nodes import Column, Mask, node_index
from planner.snapshot.snapshot import Snapshot


class _Tally(NamedTuple):
    """How many devices match a selector in each place, and the places where it fails on one."""

    on_node: Counter[str]
    failing_nodes: set[str]
    attached: list[tuple[Device | ResourceSliceSpec, int, bool]]
    """The same for the devices that are not in one node."""


class _Reach(NamedTuple):
    matches: Column
    errors: Mask


def _new_cache(_: Snapshot) -> dict[tuple[str, ...], _Reach]:
    return {}


def _new_tallies(_: Snapshot) -> dict[tuple[str, ...], _Tally]:
    return {}


def _tally(snapshot: Snapshot, selectors: tuple[str, ...]) -> _Tally:
    """Count the matching devices by place. The cache survives a change of nodes."""
    cache = snapshot.derived(_new_tallies, "ResourceSlice")
    if selectors not in cache:
        tally = _Tally(Counter(), set(), [])
        for place, matching, any_fails in _places(device_index(snapshot), selectors):
            if not place.node_name:
                tally.attached.append((place, matching, any_fails))
                continue
            tally.on_node[place.node_name] += matching
            if any_fails:
                tally.failing_nodes.add(place.node_name)
        cache[selectors] = tally
    return cache[selectors]


def _places(index: DeviceIndex, selectors: tuple[str, ...]) -> Iterator[tuple[Device | ResourceSliceSpec, int, bool]]:
    index.matching.check(selectors)
    for item in (item for pool in index.pools.values() if pool.usable for item in pool.slices if item.spec.devices):
        errors = index.matching.positions(selectors, item)
        if item.spec.per_device_node_selection:
            yield from ((item.spec.devices[at], int(error is None), error is not None) for at, error in errors.items())
        else:
            yield item.spec, (matching := countOf(errors.values(), None)), matching < len(errors)


def _reach(snapshot: Snapshot, selectors: tuple[str, ...]) -> _Reach:
    """Return how many devices match on each node, in use or not, and where a selector fails."""
    cache = snapshot.derived(_new_cache, "Node", "ResourceSlice")
    if selectors not in cache:
        nodes, tally = node_index(snapshot), _tally(snapshot, selectors)
        matches = np.fromiter(map(tally.on_node.get, nodes.names, repeat(0)), np.int64, len(nodes))
        errors = ~nodes.everything
        errors[[nodes.position[name] for name in tally.failing_nodes if name in nodes.position]] = True
        for place, matching, any_fails in tally.attached:
            if place.node_selector or place.all_nodes:
                where = nodes.with_affinity(place.node_selector)
                matches[where] += matching
                errors[where] |= any_fails
        cache[selectors] = _Reach(matches, errors)
    return cache[selectors]


def candidate_nodes(snapshot: Snapshot, claims: Sequence[Claim]) -> Mask:
    """Return the nodes of `node_index` with enough matching devices for every request, were all of them free."""
    mask = node_index(snapshot).everything
    try:
        choices = resolve(snapshot, claims)
    except AllocationError:
        return ~mask
    for options in choices:
        mask = mask & np.logical_or.reduce(
            [_reach(snapshot, option.selectors).matches >= option.least for option in options]
        )
    return mask


def erring_nodes(snapshot: Snapshot, claims: Sequence[Claim]) -> Mask:
    """Return the nodes with a device on which a selector fails. Reaching one fails the pod on all nodes."""
    mask = ~node_index(snapshot).everything
    with suppress(AllocationError):
        for demand in chain.from_iterable(resolve(snapshot, claims)):
            mask |= _reach(snapshot, demand.selectors).errors
    return mask


def explain_failure(
    snapshot: Snapshot, usage: DeviceUsage, nodes: Iterable[Node], claims: Sequence[Claim]
) -> AllocationFailure | None:
    """Return the best reason why none of `nodes` serves the claims; None if one does, or there are none."""
    try:
        choices = resolve(snapshot, claims)
    except AllocationError as error:
        return error.failure
    nodes = list(nodes)
    failures = []
    for node in nodes:
        answer = allocate(snapshot, usage, node, claims)
        if isinstance(answer, AllocationFailure):
            if answer.fatal or answer.gave_up:
                return answer
            failures.append(answer)
    if len(failures) < len(nodes) or not nodes:
        return None
    nearest = max(failures, key=lambda failure: failure.weight)
    if len(nodes) == 1:
        return nearest
    if nearest.cause in ("no_match", "too_few", "in_use") and _enough_in_all(snapshot, usage, nodes, choices):
        message = f"enough matching devices are free, but on different nodes: {nearest.message}"
        return AllocationFailure("scattered", message)
    return AllocationFailure(nearest.cause, f"{nearest.message}; of {len(nodes):,} eligible nodes, none comes closer")


def _enough_in_all(
    snapshot: Snapshot, usage: DeviceUsage, nodes: list[Node], choices: list[list[DeviceDemand]]
) -> bool:
    index = device_index(snapshot)
    usable = {
        demand: {device for node in nodes for device in DeviceSupply(index, usage, node, demand).usable_devices()[0]}
        for options in choices
        for demand in options
    }
    needed = sum(min(demand.least for demand in options) for options in choices)
    return needed <= len(set().union(*usable.values())) and all(
        any(len(usable[demand]) >= demand.least for demand in options) for options in choices
    )
