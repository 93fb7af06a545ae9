"""A pod's claims resolved against the device classes, and what one node has for each request."""

from collections.abc import Sequence

from msgspec import Struct

from planner.cel.errors import SelectorError
from planner.errors import suggest
from planner.kube.core import Node
from planner.kube.dra import DeviceClass, ExactRequest, expressions
from planner.kube.taints import first_untolerated
from planner.placement.claims import AllocationError, AllocationFailure, Claim
from planner.placement.usage import DeviceUsage
from planner.snapshot.causes import DeviceCause
from planner.snapshot.devices.capacity import consumption
from planner.snapshot.devices.index import DeviceIndex, device_index
from planner.snapshot.devices.matching import Match
from planner.snapshot.devices.pools import PublishedDevice, reaches
from planner.snapshot.snapshot import Snapshot
from planner.text import counted, plural

MAX_DEVICES_PER_CLAIM = 32


class DeviceDemand(Struct, frozen=True, eq=False):
    """One request, or one alternative of a request."""

    claim: int
    parent: str
    """The request's name."""
    name: str
    """The name in results and constraints: `request` or `request/alternative`."""
    title: str
    request: ExactRequest
    selectors: tuple[str, ...]
    """The DeviceClass's selectors, then the request's."""

    @property
    def takes_all(self) -> bool:
        return self.request.allocation_mode == "All"

    @property
    def least(self) -> int:
        return 1 if self.takes_all else self.request.wanted


def resolve(snapshot: Snapshot, claims: Sequence[Claim]) -> list[list[DeviceDemand]]:
    """Return the alternatives of each request, in the order of the search. Raises AllocationError."""
    classes = snapshot.all(DeviceClass)
    choices = []
    for position, claim in enumerate(claims):
        for request in claim.devices.requests:
            demands = []
            for option in request.alternatives:
                name = request.name if request.exactly else f"{request.name}/{option.name}"
                title = f"request {name} of claim {claim.name}"
                device_class = classes.get(option.device_class_name)
                if device_class is None:
                    problem = f"{title} names DeviceClass {option.device_class_name}, which does not exist."
                    hint = suggest(option.device_class_name, classes)
                    raise AllocationError(
                        "class_missing", f"{problem} {hint}".strip(), ("DeviceClass", option.device_class_name)
                    )
                selectors = expressions(device_class.spec.selectors + option.selectors)
                try:
                    device_index(snapshot).matching.check(selectors)
                except SelectorError as error:
                    message = f"a selector of {title} does not compile: {error.summary}"
                    raise AllocationError("selector_error", message) from None
                demands.append(DeviceDemand(position, request.name, name, title, option, selectors))
            choices.append(demands)
        requests = (options for options in choices if options[0].claim == position)
        check_size(claim, sum(min(demand.least for demand in options) for options in requests))
    return choices


def check_size(claim: Claim, devices: int) -> None:
    if devices > MAX_DEVICES_PER_CLAIM:
        message = f"claim {claim.name} asks for {devices} devices, and the limit is {MAX_DEVICES_PER_CLAIM}"
        raise AllocationError("too_many", message)


def selector_failure(demand: DeviceDemand, device: PublishedDevice, error: SelectorError) -> AllocationError:
    return AllocationError("selector_error", f"a selector of {demand.title} fails on device {device}: {error.summary}")


class DeviceSupply:
    """The devices of one node that could serve one request, ignoring the pod's other requests."""

    def __init__(self, index: DeviceIndex, usage: DeviceUsage, node: Node, demand: DeviceDemand) -> None:
        self.index, self.usage, self.node, self.demand = index, usage, node, demand
        self.matches: list[Match] = []
        """In the order of the search, with the devices on which a selector fails."""
        self.candidates: list[Match] = []
        """The matches that are not in use."""
        for pool in index.pools_on(node):
            if not pool.usable:
                continue
            taken = () if demand.request.admin_access else usage.taken(pool.id)
            for item in pool.slices:
                if not item.spec.devices or not item.reaches(node):
                    continue
                found = index.matching.in_slice(demand.selectors, item)
                if item.spec.per_device_node_selection:
                    found = [match for match in found if match.error or reaches(match.device.place, node)]
                self.matches += found
                self.candidates += [match for match in found if match.device.id[2] not in taken]

    def has_room(self, device: PublishedDevice) -> bool:
        wanted = self.demand.request.capacity_requests
        if not wanted and not device.spec.allow_multiple_allocations:
            return True
        amounts, held = consumption(device.spec, wanted), self.usage.consumed(device.id)
        return amounts is not None and all(
            held.get(name, 0) + amount.nanos <= device.spec.capacity[name].value.nanos
            for name, amount in amounts.items()
        )

    def _has_counters(self, device: PublishedDevice) -> bool:
        pool = device.id[:2]
        if not device.spec.consumes_counters or device.name in self.usage.shared(pool):
            return True
        left = self.usage.counters_left(self.index.pools[pool])
        return all(left[key] >= nanos for key, nanos in device.draw.items()) and min(left.values(), default=0) >= 0

    def usable_devices(self) -> tuple[list[PublishedDevice], AllocationFailure | None]:
        """Return the devices that pass every test, and why they are too few if they are."""
        tolerations = self.demand.request.tolerations
        matching = [device for device, error in self.matches if error is None]
        free = [device for device, error in self.candidates if error is None]
        sized = [device for device in free if self.has_room(device)]
        clean = [device for device in sized if not first_untolerated(device.spec.taints, tolerations)]
        usable = [device for device in clean if self._has_counters(device)]
        needed = self.demand.least
        if self.demand.takes_all:
            needed = max(sum(map(self.has_room, matching)), 1)
        if len(usable) >= needed:
            return usable, None
        cause: DeviceCause
        if len(matching) < needed:
            cause, detail = self._why_too_few(len(matching))
        elif len(free) < needed:
            cause, detail = "in_use", f"{_removed(matching, free, 'matching')} in use"
        elif len(sized) < needed:
            cause, detail = "capacity", f"{_removed(free, sized, 'matching')} short of the requested capacity"
        elif len(clean) < needed:
            taint = next(filter(None, (first_untolerated(device.spec.taints, tolerations) for device in sized)))
            cause, detail = "tainted", f"{_removed(sized, clean, 'free matching')} tainted ({taint})"
        else:
            blocked = "blocked by overlapping partitions in use (shared counters are exhausted)"
            cause, detail = "counters", f"{_removed(clean, usable, 'free matching')} {blocked}"
        message = f"{self.demand.title} needs {counted(needed, 'device')} on node {self.node.name}, but {detail}"
        return usable, AllocationFailure(cause, message)

    def _why_too_few(self, matching: int) -> tuple[DeviceCause, str]:
        for pool in self.index.pools_on(self.node):
            # The missing slices of an incomplete pool may hold anything; an invalid one matters only if it matches.
            if not pool.usable and (
                any(self.index.select(self.demand.selectors, [pool])) or (not pool.complete and not pool.devices)
            ):
                return "broken_pool", pool.problem
        if not matching:
            return "no_match", "no device there matches"
        return "too_few", "only 1 matches" if matching == 1 else f"only {matching} match"


def _removed(before: list[PublishedDevice], after: list[PublishedDevice], kind: str) -> str:
    """Return the subject and verb of a sentence on the devices that one test removed."""
    if not after:
        return f"the only {kind} device is" if len(before) == 1 else f"all {len(before)} {kind} devices are"
    lost = len(before) - len(after)
    return f"{lost} of the {len(before)} {kind} devices {plural(lost, 'is', 'are')}"
