"""Each way of charging GPUs as a scenario, with quotas that stand for the same GPU memory as today's."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, count
from math import ceil
from typing import Any, Literal, get_args

from planner.kube.dra import DeviceClass, ResourceClaimTemplate
from planner.kube.meta import Manifest
from planner.kube.quantity import to_quantity
from planner.kube.queues import ClusterQueue, Cohort
from planner.kube.strict import plain
from planner.questions.dra.devices import MEMORY, counter_of, memory_of
from planner.questions.dra.gpu_quotas import GpuQuotas, SharedQuota, Size
from planner.snapshot.caveats import Caveat
from planner.snapshot.devices.pools import PublishedDevice
from planner.snapshot.settings import kueue_settings
from planner.text import listed
from planner.whatif.export import cleaned
from planner.whatif.scenario import read_step
from planner.whatif.steps.base import Step
from planner.whatif.steps.manifests import editable

SchemeName = Literal["current", "count", "class", "counter"]
SCHEMES: tuple[SchemeName, ...] = get_args(SchemeName)
DESCRIPTIONS: dict[SchemeName, str] = {
    "current": "Today's mappings and quotas, with every workload admitted afresh.",
    "count": "Every device costs 1, whatever its size.",
    "class": "Each MIG profile has its own DeviceClass and quota.",
    "counter": "Every device costs its memory.",
}
MOST_MAPPINGS = 16
_MIB = 2**20
_AMOUNTS = ("nominalQuota", "borrowingLimit", "lendingLimit")
_GATES = {"counter": "KueueDRAIntegrationPartitionableDevices", "capacity": "KueueDRAIntegrationConsumableCapacity"}


@dataclass
class NewQuota:
    """A quota name that takes over all or part of one of today's quotas."""

    name: str
    classes: tuple[str, ...]
    devices: list[PublishedDevice]
    size: Size | None = None
    sources: list[dict[str, Any]] = field(default_factory=list)


def apportion(budget: Fraction, costs: Mapping[str, int], wanted: Mapping[str, int]) -> dict[str, int]:
    """Return device counts within the budget, in the proportions wanted; the rest goes to the least served.

    A budget too small for any device still buys the cheapest, so that no quota is rounded away.

    >>> apportion(Fraction(80), {"small": 10, "large": 40}, {"small": 4, "large": 1})
    {'small': 4, 'large': 1}
    """
    total = sum(costs[name] * wanted[name] for name in wanted)
    counts = {name: int(budget * wanted[name] / total) for name in wanted}
    left = budget - sum(costs[name] * devices for name, devices in counts.items())
    while affordable := [name for name in counts if costs[name] <= left]:
        name = min(affordable, key=lambda name: (Fraction(counts[name], wanted[name]), -costs[name], name))
        counts[name] += 1
        left -= costs[name]
    if budget and not any(counts.values()):
        counts[min(counts, key=lambda name: (costs[name], name))] = 1
    return counts


class Scheme:
    """`steps` turn the snapshot's accounting into this one; there are none where it is this one already."""

    def __init__(self, today: GpuQuotas, name: SchemeName) -> None:
        self.name, self._today, self._snapshot = name, today, today.snapshot
        self.caveats: list[Caveat] = []
        self.unit_bytes: dict[tuple[str, str], Fraction] = {}
        """The bytes of GPU memory that one unit of quota stands for, by flavor and resource."""
        self.origin: dict[str, str] = {}
        """For each of its GPU quota names, today's."""
        self._settings = kueue_settings(self._snapshot)
        self._mappings = self._settings.configuration.resources.device_class_mappings
        self._taken = {mapping.name for mapping in self._mappings} | {resource for _, resource in today.promised}
        self._total = sum(today.demand.values(), Counter[Size]())
        self._new_classes: dict[Size, Manifest] = {}
        self._gates: dict[str, bool] = {}
        self._mappings_left = MOST_MAPPINGS - len(self._mappings)
        self._mappings_left -= sum(len(family.devices) - 1 for family in today.families if not family.count_only)
        self._targets = {family.name: found for family in today.families if (found := self._targets_of(family))}
        self._unit: dict[tuple[str, str], Fraction] = {}
        for family in today.families:
            self._set_unit_sizes(family)
        self.steps = tuple(self._steps()) if self._targets else ()

    def _targets_of(self, family: SharedQuota) -> list[NewQuota]:
        by_sources, classes = bool(family.mapping.sources), family.mapping.device_class_names
        if family.count_only or (self.name, by_sources) in (("count", False), ("counter", True)):
            return []
        if self.name == "count":
            return [NewQuota(self._unused_name(family, "devices"), classes, family.all_devices)]
        if self.name == "counter" and not self._count_is_exact(family):
            return [
                NewQuota(self._unused_name(family, MEMORY), classes, family.all_devices, sources=self._sources(family))
            ]
        return self._by_class(family) if self.name == "class" else []

    def _count_is_exact(self, family: SharedQuota) -> bool:
        """Return whether to keep counting devices: some lack counters, and each flavor's are of one size."""
        devices, today = family.all_devices, self._today
        if all(counter_of(device, MEMORY) is not None for device in devices):
            return False
        flavors = (flavor for (flavor, name), quota in today.promised.items() if name == family.name and quota)
        if any(len({memory_of(device) for device in today.on_flavor(flavor, devices)}) > 1 for flavor in flavors):
            return False
        message = (
            f"{family.name} is still counted in the scheme `counter`: not all of its devices have counters, and "
            "those of each flavor are of one size."
        )
        self.caveats.append(Caveat("inferred.counted_devices", family.name, message))
        return True

    def _unused_name(self, family: SharedQuota, suffix: str) -> str:
        domain, slash, stem = family.name.rpartition("/")
        stem = re.sub(rf"[-._]?{MEMORY}$", "", stem) or "gpu"
        serials = chain([""], map(str, count(2)))
        names = (f"{domain}{slash}{stem[:30]}{serial}-{_as_name(suffix)[:28].strip('-.')}" for serial in serials)
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def _sources(self, family: SharedQuota) -> list[dict[str, Any]]:
        """Return the mapping's sources: counters, or capacity if a device has none, as Kueue would refuse it."""
        devices = family.all_devices
        basis = "counter" if all(counter_of(device, MEMORY) is not None for device in devices) else "capacity"
        if not self._settings.gate(_GATES[basis]):
            self._gates[_GATES[basis]] = True
        for backing in filter(None, map(self._snapshot.all(DeviceClass).get, family.devices)):
            if resource := backing.spec.extended_resource_name:
                message = f"In the scheme `counter`, Kueue refuses pods that ask for {backing.name} as {resource}."
                self.caveats.append(Caveat("warning.pods_refused", backing.title, message))
        if basis == "capacity":
            message = (
                f"Some devices of {family.name} publish no memory counter, so the scheme `counter` charges their "
                f"memory capacity. That needs the alpha gate {_GATES[basis]}."
            )
            self.caveats.append(Caveat("warning.no_counter", family.name, message))
        drivers = sorted({device.driver for device in devices})
        selectors = {driver: _cel(f"device.driver == {json.dumps(driver)}") for driver in drivers}
        return [{basis: {"name": MEMORY, "driver": driver, "deviceSelector": selectors[driver]}} for driver in drivers]

    def _by_class(self, family: SharedQuota) -> list[NewQuota]:
        sizes = sorted((s for s in self._total if s[0] in family.devices and s[1]), key=lambda s: (-self._total[s], s))
        room = max(self._mappings_left, 0)
        if sizes[room:]:
            message = (
                f"Kueue takes {MOST_MAPPINGS} mappings, so in the scheme `class` the least wanted profiles "
                f"({listed(profile for _, profile in sizes[room:])}) cost as much as the largest device of their class."
            )
            self.caveats.append(Caveat("warning.mapping_limit", family.name, message))
        self._mappings_left -= len(sizes := sizes[:room])
        if not sizes and len(family.devices) == 1 and not family.mapping.sources:
            return []
        targets = [
            NewQuota(self._unused_name(family, name.partition(".")[0]), (name,), devices, (name, ""))
            for name, devices in family.devices.items()
        ]
        if sizes:
            message = (
                "The scheme `class` divides each quota among profiles to suit today's demand, and will fit another "
                "mix less well."
            )
            self.caveats.append(Caveat("inferred.quota_split", "class", message))
        for name, profile in sorted(sizes):
            devices = [device for device in family.devices[name] if device.attribute("profile") == profile]
            made = self._new_classes[name, profile] = self._class_for_profile(name, profile, devices[0].driver)
            targets.append(
                NewQuota(self._unused_name(family, profile), (made["metadata"]["name"],), devices, (name, profile))
            )
        return targets

    def _class_for_profile(self, name: str, profile: str, driver: str) -> Manifest:
        classes = self._snapshot.all(DeviceClass)
        manifest, new_name = cleaned(editable(classes[name])), f"{_as_name(profile)}.{name}"[:60].strip("-.")
        while new_name in classes or any(new_name == made["metadata"]["name"] for made in self._new_classes.values()):
            new_name = f"x{new_name}"
        manifest["metadata"] = {"name": new_name}
        spec = manifest["spec"] = manifest.get("spec") or {}
        spec.pop("extendedResourceName", None)
        attribute = f"device.attributes[{json.dumps(driver)}].profile"
        test = _cel(f"has({attribute}) && {attribute} == {json.dumps(profile)}")
        spec["selectors"] = [*(spec.get("selectors") or ()), test]
        return manifest

    def _set_unit_sizes(self, family: SharedQuota) -> None:
        today, targets = self._today, self._targets.get(family.name)
        self.origin |= dict.fromkeys([target.name for target in targets] if targets else [family.name], family.name)
        everywhere = family.all_devices
        for flavor in sorted(flavor for flavor, resource in today.promised if resource == family.name):
            devices = today.on_flavor(flavor, everywhere)
            if not devices and family.also_direct:
                continue
            if not devices and today.promised[flavor, family.name]:
                message = f"Flavor {flavor} has no devices for {family.name}; its quota is valued by the cluster's."
                self.caveats.append(Caveat("inferred.device_value", flavor, message))
            unit = self._unit[flavor, family.name] = today.unit_bytes(family, flavor, devices or everywhere)
            if not targets:
                self.unit_bytes[flavor, family.name] = unit
            for target in targets or ():
                own = today.on_flavor(flavor, target.devices) if devices else target.devices
                if largest := max((memory_of(device) or 0 for device in own), default=0):
                    self.unit_bytes[flavor, target.name] = Fraction(1 if target.sources else largest)

    def _steps(self) -> Iterator[Step]:
        changed = [family for family in self._today.families if family.name in self._targets]
        gone = {name for family in changed for name in (family.name, *family.other_counters)}
        mappings = [plain(mapping) for mapping in self._mappings if mapping.name not in gone]
        for target in (target for own in self._targets.values() for target in own):
            entry = {"name": target.name, "deviceClassNames": list(target.classes)}
            mappings.append(entry | ({"sources": target.sources} if target.sources else {}))
        if self._gates:
            yield read_step("feature_gates", self._gates)
        yield read_step("configure", {"resources": {"deviceClassMappings": mappings}})
        holders: list[Cohort | ClusterQueue] = [*self._snapshot.all(Cohort).values()]
        holders += self._snapshot.all(ClusterQueue).values()
        queues = (self._converted(holder, changed) for holder in sorted(holders, key=lambda owner: owner.title))
        if manifests := [*self._new_classes.values(), *self._templates(), *filter(None, queues)]:
            yield read_step("apply", manifests)

    def _templates(self) -> Iterator[Manifest]:
        for _, template in sorted(self._snapshot.all(ResourceClaimTemplate).items()) if self._new_classes else ():
            moves = {
                position: self._new_classes[size]["metadata"]["name"]
                for position, request in enumerate(template.spec.spec.devices.requests)
                if request.exactly and (size := self._today.size_of(request.exactly)) in self._new_classes
            }
            if moves:
                manifest = cleaned(editable(template))
                requests = manifest["spec"]["spec"]["devices"]["requests"]
                for position, name in moves.items():
                    # v1beta1 has no `exactly`.
                    (requests[position].get("exactly") or requests[position])["deviceClassName"] = name
                yield manifest

    def _converted(self, holder: ClusterQueue | Cohort, families: list[SharedQuota]) -> Manifest | None:
        covered = {name for group in holder.spec.resource_groups for name in group.covered_resources}
        if not any(name in covered for family in families for name in (family.name, *family.other_counters)):
            return None
        manifest = cleaned(editable(holder))
        demand = self._today.demand.get(holder.name, Counter()) if isinstance(holder, ClusterQueue) else self._total
        groups = manifest["spec"]["resourceGroups"]
        for group in groups:
            for flavor in group["flavors"]:
                for family in families:
                    gone = {*family.other_counters, *([] if family.also_direct else [family.name])}
                    old = [quota for quota in flavor["resources"] if quota["name"] == family.name]
                    new = self._quotas(family, flavor["name"], old[0], demand) if old else []
                    flavor["resources"] = [quota for quota in flavor["resources"] if quota["name"] not in gone] + new
                group["coveredResources"] = [quota["name"] for quota in flavor["resources"]]
        manifest["spec"]["resourceGroups"] = [group for group in groups if group["coveredResources"]]
        return manifest

    def _quotas(
        self, family: SharedQuota, flavor: str, old: dict[str, Any], demand: Counter[Size]
    ) -> list[dict[str, Any]]:
        targets, unit = self._targets[family.name], self._unit.get((flavor, family.name), Fraction(0))
        quotas: list[dict[str, Any]] = [{"name": target.name} for target in targets]
        for key in (key for key in _AMOUNTS if old.get(key) is not None):
            amounts = self._divide(to_quantity(old[key]).exact * unit, targets, flavor, demand)
            for quota, target in zip(quotas, targets, strict=True):
                amount = amounts.get(target.name, 0)
                if key == "lendingLimit":
                    amount = min(amount, to_quantity(quota["nominalQuota"]).value)
                quota[key] = f"{ceil(Fraction(amount, _MIB))}Mi" if target.sources and amount else str(amount)
        return quotas

    def _divide(self, budget: Fraction, targets: list[NewQuota], flavor: str, demand: Counter[Size]) -> dict[str, int]:
        costs = {
            quota.name: int(self.unit_bytes[flavor, quota.name])
            for quota in targets
            if (flavor, quota.name) in self.unit_bytes
        }
        if not budget or not costs:
            return {}
        if self.name != "class":
            # To the nearest device, so that 80Gi is one GPU of 81152Mi; and no quota is rounded away.
            return {name: max(int(budget / cost + Fraction(1, 2)), 1) for name, cost in costs.items()}
        names = {quota.size: quota.name for quota in targets if quota.name in costs}
        for asked in (demand, self._total):
            wanted = Counter[str]()
            for size, devices in asked.items():
                if devices and (name := names.get(size if size in self._new_classes else (size[0], ""))):
                    wanted[name] += devices
            if wanted:
                return apportion(budget, costs, wanted)
        return apportion(budget, costs, dict.fromkeys(costs, 1))


def _cel(expression: str) -> dict[str, Any]:
    return {"cel": {"expression": expression}}


def _as_name(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")
