"""Who sits on which GPU. DRA records it; with a device plugin it is reconstructed, lowest GPU first."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import cycle, islice
from typing import NamedTuple

from planner.kube.dra import DeviceResult
from planner.topology.fleet import Fleet, gpus_by_name
from planner.topology.gpus import ONE, ZERO, NodeGpus, Part, exact_sum
from planner.topology.hami import Allocation
from planner.topology.resources import is_gpu_resource


class GpuHolder(NamedTuple):
    """One pod on a node, or an allocated claim that no pod uses."""

    node: str
    pod: str
    workload: str | None
    """None outside Kueue."""
    queue: str
    requests: Mapping[str, int]
    results: tuple[DeviceResult, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    """What HAMi recorded on the pod."""
    ports: tuple[str, ...] = ()
    """Its host ports, named as resources."""


class Held(NamedTuple):
    holding: GpuHolder
    part: Part | None
    """None for what is held beyond the parts that the node offers."""
    gpus: Fraction
    inferred: bool


def by_host(fleet: Fleet, holdings: Iterable[GpuHolder]) -> dict[str, list[GpuHolder]]:
    """Return the holders of GPUs under each name of `fleet.nodes`.

    One with network-attached GPUs is under their pool too.
    """
    found: dict[str, list[GpuHolder]] = {}
    for holding in holdings:
        if holding.results:
            for host in dict.fromkeys((holding.node, *map(fleet.host, holding.results))):
                found.setdefault(host, []).append(holding)
        elif any(map(is_gpu_resource, holding.requests)):
            found.setdefault(holding.node, []).append(holding)
    return found


def occupy(fleet: Fleet, node: str, holdings: Sequence[GpuHolder]) -> list[Held]:
    """Return what each pod holds on a node. Pods that share a claim, or a device without limits, split it."""
    shape = fleet.nodes.get(node)
    if shape is None or not shape.gpus:
        return []
    holdings = sorted(holdings, key=lambda holding: holding.pod)
    if shape.cards:
        return _shared_cards(shape, fleet.card_positions(node), holdings)
    held = _devices(fleet, node, holdings) if shape.has_devices else []
    masks: dict[int, int] = {}
    for other in held:
        if other.part:
            masks[other.part.gpu] = masks.get(other.part.gpu, 0) | other.part.mask
    taken = {sharer.part for sharer in held}
    room: dict[str, list[tuple[Part, int]]] = {}
    for holding in holdings:
        for resource, units in holding.requests.items():
            if holding.node != node or not units or not is_gpu_resource(resource):
                continue
            worth = shape.worth.get(resource)
            if worth is None and any(map(fleet.part, holding.results)):
                continue
            if resource not in room:
                parts = shape.by_resource.get(resource, [])
                free = (part for part in parts if part not in taken and not masks.get(part.gpu, 0) & part.mask)
                room[resource] = [(part, part.replicas) for part in free][::-1]
            stack = room[resource]
            while units and stack:
                part, left = stack.pop()
                given = min(units, left)
                held.append(Held(holding, part, part.unit if given == 1 else part.unit * given, True))
                units -= given
                if left > given:
                    stack.append((part, left - given))
            if units:
                held.append(Held(holding, None, (worth or gpus_by_name(resource) or ONE) * units, True))
    return held


def _devices(fleet: Fleet, node: str, holdings: Sequence[GpuHolder]) -> list[Held]:
    claims = [
        (holding, result, part)
        for holding in holdings
        for result in holding.results
        if not result.admin_access and fleet.host(result) == node and (part := fleet.part(result))
    ]
    users = Counter((part, result.share_id) for _, result, part in claims)
    held = []
    for holding, result, part in claims:
        gpus, sharers = fleet.device_worth(result), users[part, result.share_id]
        held.append(Held(holding, part, gpus / sharers if sharers > 1 else gpus, False))
    for part, shares in Counter(part for part, _ in users).items():
        if shares > 1 and (total := exact_sum(other.gpus for other in held if other.part is part)) > part.share:
            held = _scaled(held, part, total)
    return held


def _scaled(held: list[Held], part: Part, total: Fraction) -> list[Held]:
    """Shrink what is held of a part, `total` in all, to the part's size."""
    return [other._replace(gpus=other.gpus * part.share / total) if other.part is part else other for other in held]


def _shared_cards(shape: NodeGpus, positions: Mapping[str, int], holdings: Sequence[GpuHolder]) -> list[Held]:
    """Put pods on the cards that HAMi recorded for them, and the others on the first cards with room."""
    cards, parts = shape.cards, [gpu.parts[0] for gpu in shape.gpus[: len(shape.cards)]]
    used, held, unrecorded = [ZERO] * len(cards), [], []
    for holding in holdings:
        if not holding.allocations or not all(allocation.card in positions for allocation in holding.allocations):
            unrecorded.append(holding)
            continue
        for allocated in holding.allocations:
            at = positions[allocated.card]
            share = cards[at].share(allocated.memory_mib, allocated.cores)
            used[at] += share
            held.append(Held(holding, parts[at], share, False))
    for holding in unrecorded:
        shares = [card.requested_share(holding.requests) for card in cards]
        order = sorted(range(len(cards)), key=lambda at: (not parts[at].healthy, max(used[at] + shares[at], ONE)))
        for at in islice(cycle(order), holding.requests.get(parts[0].resource, 0)):
            used[at] += shares[at]
            held.append(Held(holding, parts[at], shares[at], True))
    for part, total in zip(parts, used, strict=True):
        if total > 1:
            held = _scaled(held, part, total)
    return held
