"""`matchAttribute` and `distinctAttribute`, kept up as devices are picked and put back."""

from __future__ import annotations

from planner.kube.dra import DeviceAttribute, DeviceConstraint
from planner.placement.demands import Demand
from planner.snapshot.devices_pools import PublishedDevice


class Constraint:
    def __init__(self, spec: DeviceConstraint) -> None:
        self.requests = spec.requests
        self.distinct = not spec.match_attribute
        self.attribute = spec.match_attribute or spec.distinct_attribute
        self._stack: list[DeviceAttribute] = []
        # The real allocator remembers one value per request, so the third device of a request may repeat the first.
        self._latest: dict[str, DeviceAttribute] = {}

    def __str__(self) -> str:
        return f"{'distinctAttribute' if self.distinct else 'matchAttribute'} {self.attribute}"

    def covers(self, demand: Demand) -> bool:
        return not self.requests or demand.parent in self.requests or demand.name in self.requests

    def push(self, demand: Demand, device: PublishedDevice) -> bool:
        """Take the device in, unless it would break the constraint."""
        value = device.typed_attribute(self.attribute)
        if value is None:
            return False
        if self._stack and (value in self._latest.values() if self.distinct else value != self._stack[0]):
            return False
        self._stack.append(value)
        self._latest[demand.parent] = value
        return True

    def pop(self, demand: Demand) -> None:
        self._stack.pop()
        self._latest.pop(demand.parent, None)
