"""A device as a selector sees it, and the parts of it that a selector reads."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from planner.cel.semver import Semver
from planner.kube.quantity import Quantity

AttributeValue = bool | int | str | Semver
Section = Literal["driver", "allowMultipleAllocations", "attributes", "capacity"]
_Value = TypeVar("_Value")


class DeviceView(Struct, frozen=True):
    """The variable `device`. Attributes and capacity are by domain, then by name."""

    driver: str
    attributes: dict[str, dict[str, AttributeValue]] = {}
    capacity: dict[str, dict[str, Quantity]] = {}
    allow_multiple_allocations: bool = False


def by_domain(driver: str, values: Mapping[str, _Value]) -> dict[str, dict[str, _Value]]:
    """Group `domain/name` keys by domain. A bare name belongs to the driver's domain."""
    domains: dict[str, dict[str, _Value]] = {}
    for qualified, value in values.items():
        domain, name = qualified.split("/", 1) if "/" in qualified else (driver, qualified)
        domains.setdefault(domain, {})[name] = value
    return domains


class Read(NamedTuple):
    """A part of a device. Without a name it is a whole domain; without a domain, a whole section."""

    section: Section
    domain: str | None = None
    name: str | None = None

    def value(self, view: DeviceView) -> object:
        """Return what the device holds at this place, or None if it has no such name."""
        if self.section == "driver":
            return view.driver
        if self.section == "allowMultipleAllocations":
            return view.allow_multiple_allocations
        domains = view.attributes if self.section == "attributes" else view.capacity
        if self.domain is None:
            return domains
        names: Mapping[str, object] = domains.get(self.domain, {})
        return names if self.name is None else names.get(self.name)

    def __str__(self) -> str:
        domain = "" if self.domain is None else f"[{self.domain!r}]"
        return f"device.{self.section}{domain}{'' if self.name is None else '.' + self.name}"


class Reads(Struct, frozen=True):
    """At least everything that a selector can read of a device."""

    parts: tuple[Read, ...] = ()

    def key(self, view: DeviceView) -> Hashable:
        """Return a key that is equal for devices on which the selector gives the same answer or the same failure."""
        return tuple([_frozen(part.value(view)) for part in self.parts])


def _frozen(value: object) -> Hashable:
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, Quantity):
        return value.nanos, value.format  # `isInteger` can tell 1.5Gi from 1610612736
    return type(value), value  # Python holds True equal to 1


class StringComparison(NamedTuple):
    """A test of part of a device against a string literal."""

    read: Read
    literal: str
