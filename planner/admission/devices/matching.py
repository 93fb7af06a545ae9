"""The steps of Kueue's charging that read devices: the selector pre-check, counters and capacity.

None of them knows of nodes, taints, allocations or the pod count, which is how quota leaks.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from planner.admission.devices.results import DeviceRefusal, RefusedError
from planner.cel.errors import SelectorError
from planner.errors import suggest
from planner.kube.configuration.model import DeviceClassMapping, DeviceSource
from planner.kube.dra import Device, DeviceClass, ExactRequest, expressions
from planner.kube.quantity import Quantity
from planner.snapshot.devices.capacity import consumed
from planner.snapshot.devices.index import device_index
from planner.snapshot.devices.pools import PublishedDevice, PublishedSlice
from planner.snapshot.snapshot import Snapshot

SourceBasis = Literal["counter", "capacity"]


class Price(NamedTuple):
    """The largest and smallest charge for one matching device, in whole units."""

    largest: int
    device: str
    smallest: int
    matching: int


def unlisted(snapshot: Snapshot, kind: str) -> str:
    return "" if snapshot.lists(kind) else kind


def check_compiles(snapshot: Snapshot, selectors: Iterable[str], owner: str) -> None:
    try:
        device_index(snapshot).matching.check(selectors)
    except SelectorError as error:
        message = f"CEL compilation failed for {owner}: {error.summary}"
        raise RefusedError(DeviceRefusal("selector_invalid", message)) from None


def _selectors(snapshot: Snapshot, request: ExactRequest) -> tuple[str, ...]:
    """Return the selectors of the DeviceClass, followed by those of the request."""
    classes, name = snapshot.all(DeviceClass), request.device_class_name
    if name not in classes:
        message = f"DeviceClass {name} not found. {suggest(name, classes)}".strip()
        raise RefusedError(
            DeviceRefusal("class_missing", message, True, unlisted(snapshot, "DeviceClass"), ("DeviceClass", name))
        )
    of_class = expressions(classes[name].spec.selectors)
    check_compiles(snapshot, of_class, f"DeviceClass {name}")
    return of_class + expressions(request.selectors)


def pre_check(snapshot: Snapshot, requests: Sequence[ExactRequest], drivers: Sequence[str] | None) -> None:
    """Let each request in turn take its first matches, from the slices of `drivers` or, with None, from all."""
    slices = device_index(snapshot).slices
    if drivers is not None:
        slices = [item for driver in drivers for item in slices if item.spec.driver == driver]
    taken: set[PublishedDevice] = set()
    refusals = []
    for request in requests:
        try:
            _take_first(snapshot, request, slices, taken)
        except RefusedError as error:
            refusals.append(error.refusal)
    if refusals:
        message = "; ".join(dict.fromkeys(refusal.message for refusal in refusals))
        raise RefusedError(replace(refusals[0], message=message, retried=any(other.retried for other in refusals)))


def _take_first(
    snapshot: Snapshot, request: ExactRequest, slices: list[PublishedSlice], taken: set[PublishedDevice]
) -> None:
    found = gone = 0
    name = request.device_class_name
    for device, error in device_index(snapshot).matching.scan(_selectors(snapshot, request), slices, hide_sharing=True):
        if device in taken:
            gone += error is None
            continue
        if error:
            message = f"CEL evaluation failed for DeviceClass {name} on device {device}: {error.summary}"
            raise RefusedError(_selector_error(message, error, retried=False))
        taken.add(device)
        found += 1
        if found == request.wanted:
            return
    message = (
        f"insufficient matching devices for CEL selector in DeviceClass {name}: "
        f"{found} device(s) match in the cluster but {request.wanted} requested"
    )
    if gone:
        message += f" (earlier requests of the template took {gone} more)"
    raise RefusedError(DeviceRefusal("too_few_devices", message, True, unlisted(snapshot, "ResourceSlice")))


def price(snapshot: Snapshot, request: ExactRequest, basis: SourceBasis, source: DeviceSource) -> Price:
    """Return the charge for one device. Kueue cannot know which match the pod will get, so it takes the largest."""
    matching = _matching(snapshot, request, basis, source)
    devices = [item.spec.devices[position] for item, positions in matching for position in positions]
    if basis == "counter":
        amounts = _counter_amounts(devices, source.name)
    else:
        amounts = _capacity_amounts(devices, source.name, request.capacity_requests.get(source.name))
    largest, spec = max(amounts, key=lambda pair: pair[0].nanos)
    smallest, _ = min(amounts, key=lambda pair: pair[0].nanos)
    device = next(item.device(at) for item, positions in matching for at in positions if item.spec.devices[at] is spec)
    return Price(max(largest.value, 0), str(device), max(smallest.value, 0), len(devices))


def device_charge(mapping: DeviceClassMapping, device: PublishedDevice) -> int:
    """Return what a mapping charges for all of one device, in whole units; 0 if it reads nothing of the device."""
    total = 0 if mapping.sources else 1
    for source in mapping.sources:
        if source.counter and source.counter.driver == device.driver:
            total += max((amount.value for amount in _counters(device.spec, source.counter.name)), default=0)
        elif source.capacity and source.capacity.driver == device.driver:
            capacity = device.capacity(source.capacity.name)
            total += capacity.value if capacity else 0
    return total


def _counters(device: Device, name: str) -> list[Quantity]:
    return [draw.counters[name].value for draw in device.consumes_counters if name in draw.counters]


def _matching(
    snapshot: Snapshot, request: ExactRequest, basis: SourceBasis, source: DeviceSource
) -> list[tuple[PublishedSlice, Collection[int]]]:
    """Return each slice of the source's driver with the positions of the devices that match."""
    own = _selectors(snapshot, request)
    of_source = (source.expression,) if source.expression else ()
    check_compiles(snapshot, of_source, f"the deviceSelector of {basis} {source.name}")
    index = device_index(snapshot)
    pools = [pool for pool in index.pools.values() if pool.driver == source.driver]
    slices = (item for pool in pools if pool.complete for item in pool.slices)
    matching: list[tuple[PublishedSlice, Collection[int]]] = []
    for item in slices:
        positions = index.matching.positions(of_source + own, item, hide_sharing=True)
        for position, error in positions.items():
            if error:
                message = f"CEL evaluation error for device {item.device(position)}: {error.summary}"
                raise RefusedError(_selector_error(message, error, retried=True))
        matching.append((item, positions))
    if (found := sum(len(positions) for _, positions in matching)) < request.wanted:
        message = (
            f"insufficient matching devices for {basis} driver {source.driver}: "
            f"{found} device(s) match but {request.wanted} requested"
        )
        if incomplete := next((pool for pool in pools if not pool.complete), None):
            message += f" ({incomplete.problem})"
        raise RefusedError(DeviceRefusal("too_few_devices", message, True, unlisted(snapshot, "ResourceSlice")))
    return matching


def _counter_amounts(devices: list[Device], name: str) -> list[tuple[Quantity, Device]]:
    amounts = [(amount, device) for device in devices for amount in _counters(device, name)]
    if not amounts:
        known = {other for device in devices for draw in device.consumes_counters for other in draw.counters}
        message = f'matched devices have no consumesCounters entry for counter "{name}". {suggest(name, known)}'
        raise RefusedError(DeviceRefusal("counter_missing", message.strip(), retried=True))
    return amounts


def _capacity_amounts(devices: list[Device], name: str, requested: Quantity | None) -> list[tuple[Quantity, Device]]:
    offering = [device for device in devices if name in device.capacity]
    if not offering:
        known = {other for device in devices for other in device.capacity}
        message = f'matched devices have no capacity dimension "{name}". {suggest(name, known)}'
        raise RefusedError(DeviceRefusal("capacity_missing", message.strip(), retried=True))
    amounts = [(amount, device) for device in offering if (amount := consumed(device.capacity[name], requested))]
    if not amounts:
        message = (
            f"capacity request of {requested or 'the default'} cannot be satisfied by any matched device's "
            f'RequestPolicy for dimension "{name}"'
        )
        raise RefusedError(DeviceRefusal("capacity_policy", message))
    return amounts


def _selector_error(message: str, error: SelectorError, *, retried: bool) -> DeviceRefusal:
    return DeviceRefusal(
        "selector_error", message, retried, missing_key=error.missing_key, similar_key=error.similar_key
    )
