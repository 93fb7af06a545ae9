"""A namespace's LimitRanges, combined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from planner.kube.core import LimitRange
from planner.kube.quantity import Quantity
from planner.snapshot.snapshot import Snapshot

Quantities = dict[str, Quantity]


class Limits(Struct):
    """The limits for containers or for whole pods: the first default seen, the lowest `max` and the highest `min`."""

    default: Quantities = {}
    default_request: Quantities = {}
    min: Quantities = {}
    max: Quantities = {}

    def violations(self, given: Mapping[str, Quantity]) -> Iterator[str]:
        for resource, quantity in given.items():
            if resource in self.max and self.max[resource] < quantity:
                yield f"{resource} {quantity} is above the LimitRange's max of {self.max[resource]}"
            if resource in self.min and quantity < self.min[resource]:
                yield f"{resource} {quantity} is below the LimitRange's min of {self.min[resource]}"


class NamespaceLimits(Struct):
    container: Limits = field(default_factory=Limits)
    pod: Limits = field(default_factory=Limits)
    ranges: list[LimitRange] = []


def namespace_limits(snapshot: Snapshot) -> dict[str, NamespaceLimits]:
    return snapshot.derived(_combine, "LimitRange")


def _combine(snapshot: Snapshot) -> dict[str, NamespaceLimits]:
    combined: dict[str, NamespaceLimits] = {}
    for _, limit_range in sorted(snapshot.all(LimitRange).items()):
        namespace = combined.setdefault(limit_range.namespace, NamespaceLimits())
        namespace.ranges.append(limit_range)
        for item in limit_range.spec.limits:
            if item.type == "Container":
                # The API server fills these in when it stores the range; a hand-written one lacks them.
                limits, default = namespace.container, item.max | item.default
                default_request = item.min | default | item.default_request
            elif item.type == "Pod":
                limits, default, default_request = namespace.pod, item.default, item.default_request
            else:
                continue
            limits.default = default | limits.default
            limits.default_request = default_request | limits.default_request
            for resource, quantity in item.max.items():
                limits.max[resource] = min(quantity, limits.max.get(resource, quantity))
            for resource, quantity in item.min.items():
                limits.min[resource] = max(quantity, limits.min.get(resource, quantity))
    return combined
