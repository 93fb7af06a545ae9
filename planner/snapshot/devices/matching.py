"""Selectors applied to published devices, evaluated once per distinct value that they read."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

from msgspec import Struct

from planner.cel.device import AttributeValue, DeviceView, Read, by_domain
from planner.cel.errors import EvaluationError, SelectorError
from planner.cel.semver import parse_semver
from planner.errors import InputError
from planner.kube.dra import Device
from planner.snapshot.devices.pools import PublishedDevice, PublishedSlice

Verdict = bool | SelectorError
Chain = tuple[tuple[str, ...], bool]
"""Expressions, and whether sharing is hidden from them."""


class Match(NamedTuple):
    """A device that the selectors accept or, with `error`, on which one of them fails."""

    device: PublishedDevice
    error: SelectorError | None = None


def device_view(device: PublishedDevice, *, hide_sharing: bool = False) -> DeviceView:
    """Return the variable `device` of a selector. Raises InputError for a malformed version."""
    attributes: dict[str, AttributeValue] = {}
    for name, attribute in device.spec.attributes.items():
        if attribute.version is not None:
            attributes[name] = parse_semver(attribute.version)
        elif (value := attribute.value) is not None:
            attributes[name] = value
    capacity = {name: dimension.value for name, dimension in device.spec.capacity.items()}
    shared = device.spec.allow_multiple_allocations and not hide_sharing
    return DeviceView(device.driver, by_domain(device.driver, attributes), by_domain(device.driver, capacity), shared)


@lru_cache(maxsize=4096)
def _is_version(text: str) -> bool:
    try:
        parse_semver(text)
    except InputError:
        return False
    return True


def _column(read: Read, driver: str, devices: Sequence[Device]) -> list[Hashable]:
    """Return each device's value at one place, read from the decoded object because a view is slow to build."""
    if read.section == "driver":
        return [driver] * len(devices)
    if read.section == "allowMultipleAllocations":
        return [device.allow_multiple_allocations for device in devices]
    if read.name is None:
        if read.section == "attributes":
            return [(driver, *device.attributes.items()) for device in devices]
        return [(driver, *[(name, str(held.value)) for name, held in device.capacity.items()]) for device in devices]
    qualified, bare = f"{read.domain}/{read.name}", read.name if read.domain == driver else ""
    if read.section == "attributes":
        return [device.attributes.get(qualified) or device.attributes.get(bare) for device in devices]
    found = (device.capacity.get(qualified) or device.capacity.get(bare) for device in devices)
    return [(held.value.nanos, held.value.format) if held else None for held in found]


class _Expression:
    """One selector with the answers that it has given."""

    def __init__(self, expression: str, hide_sharing: bool) -> None:
        # The parser is slow to import, and a cluster without selectors never needs it.
        from planner.cel.selector import compile_selector

        self.selector = compile_selector(expression)
        self.hide_sharing = hide_sharing
        self.answers: dict[Hashable, Verdict] = {}

    def verdicts(self, item: PublishedSlice, positions: Sequence[int], bad_versions: bool) -> list[Verdict]:
        specs = list(map(item.spec.devices.__getitem__, positions))
        columns = [_column(read, item.spec.driver, specs) for read in self.selector.reads.parts]
        columns.append([_bad_version(spec) for spec in specs] if bad_versions else [None] * len(specs))
        keys = list(zip(*columns, strict=True))
        found = list(map(self.answers.get, keys))
        if None in found:
            for key, position in zip(keys, positions, strict=True):
                if key not in self.answers:
                    self.answers[key] = self._evaluate(item.device(position))
            return list(map(self.answers.__getitem__, keys))
        return cast("list[Verdict]", found)

    def _evaluate(self, device: PublishedDevice) -> Verdict:
        try:
            return self.selector.matches(device_view(device, hide_sharing=self.hide_sharing))
        except SelectorError as error:
            return error.with_traceback(None)
        except InputError as error:
            return EvaluationError(error.problem, self.selector.expression, mend=error.mend)


def _bad_version(device: Device) -> str | None:
    """Return the first malformed version, if any. It fails every selector, whatever it reads."""
    versions = (attribute.version for attribute in device.attributes.values())
    return next((version for version in versions if version is not None and not _is_version(version)), None)


class _Known(Struct):
    """What has been learnt about one slice."""

    bad_versions: bool
    columns: dict[Read, int] = {}
    """A number for what its devices hold at each place that was read, equal where other slices hold the same."""
    matches: dict[Chain, list[Match]] = {}


class Matching:
    """Remembers every answer, and a slice's matches for as long as it is in use."""

    def __init__(self) -> None:
        self._expressions: dict[tuple[str, bool], _Expression] = {}
        self._reads: dict[tuple[str, ...], list[Read]] = {}
        self._columns: dict[tuple[Hashable, ...], int] = {}
        self._passed: dict[Hashable, dict[int, SelectorError | None]] = {}
        """By position, the devices that pass a chain or fail on it. Slices that look alike to it share an entry."""
        self._known: WeakKeyDictionary[PublishedSlice, _Known] = WeakKeyDictionary()

    @property
    def evaluations(self) -> int:
        """Return how many times a selector has been run."""
        return sum(len(expression.answers) for expression in self._expressions.values())

    def check(self, expressions: Iterable[str]) -> None:
        """Raise the CompileError of the first expression that has one."""
        for expression in expressions:
            self._compiled(expression, False)

    def scan(
        self, expressions: tuple[str, ...], slices: Iterable[PublishedSlice], *, hide_sharing: bool = False
    ) -> Iterator[Match]:
        for item in slices:
            yield from self.in_slice(expressions, item, hide_sharing=hide_sharing)

    def in_slice(
        self, expressions: tuple[str, ...], item: PublishedSlice, *, hide_sharing: bool = False
    ) -> list[Match]:
        """Return the devices that pass all expressions or fail on one, in order. Each sees what the earlier passed.

        With `hide_sharing`, `device.allowMultipleAllocations` is false, as it is for Kueue. Raises CompileError.
        """
        known = self._known_of(item)
        matches = known.matches.get((expressions, hide_sharing))
        if matches is None:
            passing = self.positions(expressions, item, hide_sharing=hide_sharing)
            matches = [Match(item.device(position), error) for position, error in passing.items()]
            known.matches[expressions, hide_sharing] = matches
        return matches

    def positions(
        self, expressions: tuple[str, ...], item: PublishedSlice, *, hide_sharing: bool = False
    ) -> Mapping[int, SelectorError | None]:
        """Return where the matches of `in_slice` stand in the slice, with their errors. It wraps no device."""
        hide_sharing = hide_sharing and any("allowMultipleAllocations" in text for text in expressions)
        return self._passing(expressions, hide_sharing, item, self._known_of(item))

    def _known_of(self, item: PublishedSlice) -> _Known:
        known = self._known.get(item)
        if known is None:
            known = self._known[item] = _Known(_has_bad_versions(item))
        return known

    def _passing(
        self, expressions: tuple[str, ...], hide_sharing: bool, item: PublishedSlice, known: _Known
    ) -> dict[int, SelectorError | None]:
        if not expressions:
            return dict.fromkeys(range(len(item.spec.devices)))
        if (reads := self._reads.get(expressions)) is None:
            compiled = [self._compiled(text, hide_sharing) for text in expressions]
            reads = self._reads[expressions] = list({read for each in compiled for read in each.selector.reads.parts})
        for read in reads:
            if read not in known.columns:
                column = tuple(_column(read, item.spec.driver, item.spec.devices))
                known.columns[read] = self._columns.setdefault(column, len(self._columns))
        versions = tuple(map(_bad_version, item.spec.devices)) if known.bad_versions else len(item.spec.devices)
        key = (expressions, hide_sharing, versions, *map(known.columns.__getitem__, reads))
        if key not in self._passed:
            passing = dict(self._passing(expressions[:-1], hide_sharing, item, known))
            positions = [position for position, error in passing.items() if error is None]
            verdicts = self._compiled(expressions[-1], hide_sharing).verdicts(item, positions, known.bad_versions)
            for position, verdict in zip(positions, verdicts, strict=True):
                if verdict is False:
                    del passing[position]
                elif verdict is not True:
                    passing[position] = verdict
            self._passed[key] = passing
        return self._passed[key]

    def _compiled(self, expression: str, hide_sharing: bool) -> _Expression:
        if (expression, hide_sharing) not in self._expressions:
            self._expressions[expression, hide_sharing] = _Expression(expression, hide_sharing)
        return self._expressions[expression, hide_sharing]


def _has_bad_versions(item: PublishedSlice) -> bool:
    # Devices that were read from JSON share equal attributes.
    distinct = {id(device.attributes): device.attributes for device in item.spec.devices}
    versions = set(map(attrgetter("version"), chain.from_iterable(map(dict.values, distinct.values()))))
    return not all(version is None or _is_version(version) for version in versions)
