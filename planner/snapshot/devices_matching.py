"""Selectors applied to published devices, evaluated once per distinct value that they read."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from planner.cel.device import AttributeValue, DeviceView, Read, by_domain
from planner.cel.errors import EvaluationError, SelectorError
from planner.cel.semver import parse_semver
from planner.errors import InputError
from planner.kube.dra import Device
from planner.snapshot.devices_pools import PublishedDevice, PublishedSlice

Verdict = bool | SelectorError


class Match(NamedTuple):
    """A device that the selectors accept or, with `error`, on which one of them fails."""

    device: PublishedDevice
    error: SelectorError | None = None


def device_view(device: PublishedDevice, *, hide_sharing: bool = False) -> DeviceView:
    """The variable `device` of a selector. Raises InputError for a malformed version."""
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


def _column(read: Read, driver: str, devices: list[Device]) -> list[Hashable]:
    """What each device holds at one place, taken from the decoded object because a view is slow to build."""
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

    def verdicts(self, devices: list[PublishedDevice], driver: str, bad_versions: bool) -> list[Verdict]:
        specs = [device.spec for device in devices]
        columns = [_column(read, driver, specs) for read in self.selector.reads.parts]
        columns.append([_bad_version(spec) for spec in specs] if bad_versions else [None] * len(specs))
        keys = list(zip(*columns, strict=True))
        for key, device in dict(zip(keys, devices, strict=True)).items():
            if key not in self.answers:
                self.answers[key] = self._evaluate(device)
        return list(map(self.answers.__getitem__, keys))

    def _evaluate(self, device: PublishedDevice) -> Verdict:
        try:
            return self.selector.matches(device_view(device, hide_sharing=self.hide_sharing))
        except SelectorError as error:
            return error.with_traceback(None)
        except InputError as error:
            return EvaluationError(error.problem, self.selector.expression, mend=error.mend)


def _bad_version(device: Device) -> str | None:
    """A malformed version fails every selector, whatever it reads."""
    versions = (attribute.version for attribute in device.attributes.values())
    return next((version for version in versions if version is not None and not _is_version(version)), None)


class Matching:
    """Remembers every answer for one set of slices."""

    def __init__(self) -> None:
        self._expressions: dict[tuple[str, bool], _Expression] = {}
        self._matches: dict[tuple[tuple[str, ...], bool, PublishedSlice], list[Match]] = {}
        self._bad_versions: dict[PublishedSlice, bool] = {}

    @property
    def evaluations(self) -> int:
        """How many times a selector has been run."""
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
        """The devices that pass all expressions or fail on one, in order. Each sees only what the earlier let through.

        With `hide_sharing`, `device.allowMultipleAllocations` is false, as it is for Kueue. Raises CompileError.
        """
        hide_sharing = hide_sharing and any("allowMultipleAllocations" in text for text in expressions)
        key = expressions, hide_sharing, item
        matches = self._matches.get(key)
        if matches is None:
            if expressions:
                earlier = self.in_slice(expressions[:-1], item, hide_sharing=hide_sharing)
                matches = self._narrow(earlier, self._compiled(expressions[-1], hide_sharing), item)
            else:
                matches = [Match(device) for device in item.devices]
            self._matches[key] = matches
        return matches

    def _narrow(self, matches: list[Match], expression: _Expression, item: PublishedSlice) -> list[Match]:
        passed = [match.device for match in matches if match.error is None]
        verdicts = expression.verdicts(passed, item.spec.driver, self._has_bad_versions(item))
        if len(passed) < len(matches):
            pending = iter(verdicts)
            verdicts = [match.error or next(pending) for match in matches]
        return [
            match if verdict is True else Match(match.device, verdict)
            for match, verdict in zip(matches, verdicts, strict=True)
            if verdict is not False
        ]

    def _compiled(self, expression: str, hide_sharing: bool) -> _Expression:
        if (expression, hide_sharing) not in self._expressions:
            self._expressions[expression, hide_sharing] = _Expression(expression, hide_sharing)
        return self._expressions[expression, hide_sharing]

    def _has_bad_versions(self, item: PublishedSlice) -> bool:
        if item not in self._bad_versions:
            versions = {attribute.version for device in item.spec.devices for attribute in device.attributes.values()}
            self._bad_versions[item] = not all(version is None or _is_version(version) for version in versions)
        return self._bad_versions[item]
