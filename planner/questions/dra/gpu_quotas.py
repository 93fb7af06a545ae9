"""Today's quotas for GPUs that are claimed through DRA: the classes that share each, and the devices behind it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from planner.admission.devices.matching import device_charge
from planner.admission.info import WorkloadInfo
from planner.kube.configuration.model import DeviceClassMapping
from planner.kube.dra import DeviceClass, DeviceResult, ExactRequest, ResourceClaimTemplate, expressions
from planner.kube.meta import object_key
from planner.questions.dra.devices import MEMORY, memory_of
from planner.remedies.references import quota_owners
from planner.snapshot.caveats import Caveat
from planner.snapshot.devices.index import class_devices, device_index
from planner.snapshot.devices.pools import PublishedDevice
from planner.snapshot.nodes import node_index
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet
from planner.whatif.reach import flavor_nodes
from planner.whatif.world import World

Size = tuple[str, str]
"""A DeviceClass and a profile of it; with no profile, the class as it is."""


@dataclass
class SharedQuota:
    """GPU classes that share one quota today."""

    mapping: DeviceClassMapping
    devices: dict[str, list[PublishedDevice]]
    """By class."""
    other_counters: list[str] = field(default_factory=list)
    """Further quotas that the same classes are charged to, by other counters."""
    also_direct: bool = False
    """Its quota is also charged without DRA, so queues must go on covering it."""
    count_only: bool = False
    """Pods ask for it as an extended resource, which Kueue can only count."""

    @property
    def name(self) -> str:
        return self.mapping.name

    @property
    def all_devices(self) -> list[PublishedDevice]:
        return list(dict.fromkeys(device for own in self.devices.values() for device in own))


def requests_of(snapshot: Snapshot, info: WorkloadInfo) -> Iterator[tuple[ExactRequest, int]]:
    """Yield each request of the workload's claim templates, with the number of pods that make it."""
    templates = snapshot.all(ResourceClaimTemplate)
    for pod_set in info.demand.pod_sets:
        for entry in pod_set.spec.resource_claims:
            template = templates.get(object_key(info.namespace, entry.resource_claim_template_name))
            for request in template.spec.spec.devices.requests if template else ():
                yield request.alternatives[0], pod_set.count


class GpuQuotas:
    """Today's GPU quotas, with the devices and the demand behind each."""

    def __init__(self, world: World) -> None:
        self.snapshot = snapshot = world.snapshot
        self.caveats: list[Caveat] = []
        self.families = list(self._families(world))
        self.classes = {name for family in self.families for name in family.devices}
        self._sizes: dict[tuple[str, tuple[str, ...]], Size] = {}
        self._nodes: dict[str, set[str]] = {}
        self.demand: dict[str, Counter[Size]] = {}
        """Devices asked for, running or not, by ClusterQueue."""
        for info in world.kueue.workloads.values():
            for request, pods in requests_of(snapshot, info):
                if request.device_class_name in self.classes:
                    asked = self.demand.setdefault(world.kueue.cluster_queue_of(info), Counter())
                    asked[self.size_of(request)] += request.wanted * pods
        self.promised: Counter[tuple[str, str]] = Counter()
        for holder in quota_owners(world):
            self.promised.update(holder.nominal)

    def size_of(self, request: ExactRequest) -> Size:
        """Return the request's class, and its profile if every matching device has the same one."""
        key = request.device_class_name, expressions(request.selectors)
        if key not in self._sizes:
            profiles = {(device.driver, device.attribute("profile")) for device in class_devices(self.snapshot, *key)}
            profile = next(iter(profiles))[1] if len(profiles) == 1 else ""
            self._sizes[key] = key[0], profile if isinstance(profile, str) else ""
        return self._sizes[key]

    def on_flavor(self, flavor: str, devices: Iterable[PublishedDevice]) -> list[PublishedDevice]:
        if flavor not in self._nodes:
            names, mask = node_index(self.snapshot).names, flavor_nodes(self.snapshot, flavor)
            self._nodes[flavor] = {"", *(names[position] for position in mask.nonzero()[0].tolist())}
        nodes = self._nodes[flavor]
        return [device for device in devices if device.node_name in nodes]

    def unit_bytes(self, family: SharedQuota, flavor: str, devices: list[PublishedDevice]) -> Fraction:
        """Return the memory that one unit of today's quota stands for, on a flavor with these devices."""
        largest = max(devices, key=lambda device: memory_of(device) or 0)
        memory = Fraction(memory_of(largest) or 0)
        if family.mapping.sources:
            charge = device_charge(family.mapping, largest)
            return Fraction(1) if _source_names(family.mapping) == {MEMORY} or not charge else memory / charge
        total, at_once = self._hardware(devices)
        return min(memory, Fraction(total, max(min(self.promised[flavor, family.name], at_once), 1)))

    def _hardware(self, devices: list[PublishedDevice]) -> tuple[int, int]:
        """Return the devices' memory, and how many can be held at once. Overlapping partitions count once."""
        pools, hardware = device_index(self.snapshot).pools, fleet(self.snapshot)
        cards: dict[tuple[str, str, str], list[PublishedDevice]] = {}
        total = at_once = 0
        for device in devices:
            if use := next((use for use in device.spec.consumes_counters if MEMORY in use.counters), None):
                cards.setdefault((device.driver, device.pool, use.counter_set), []).append(device)
            else:
                total, at_once = total + (memory_of(device) or 0), at_once + 1
        for (driver, pool, counter_set), own in cards.items():
            memory = pools[driver, pool].counter_sets[counter_set][MEMORY].value
            smallest = min(own, key=lambda device: memory_of(device) or memory)
            part = hardware.part(DeviceResult("", *smallest.id))
            fitting = int(1 / part.share) if part and part.share else memory // (memory_of(smallest) or memory or 1)
            total, at_once = total + memory, at_once + min(len(own), fitting)
        return total, at_once

    def _families(self, world: World) -> Iterator[SharedQuota]:
        resources, hardware = kueue_settings(self.snapshot).configuration.resources, fleet(self.snapshot)
        demands = {info.demand for info in world.kueue.workloads.values()}
        pod_sets = [pod_set for demand in demands for pod_set in demand.pod_sets]
        direct = {name for pod_set in pod_sets for name in pod_set.raw}.union(
            *(r.outputs for r in resources.transformations)
        )
        direct.update(name for shape in hardware.shapes for name in shape.offered)
        owners: dict[str, SharedQuota] = {}
        # Of several counters of one class, memory is the one converted.
        for mapping in sorted(
            resources.device_class_mappings, key=lambda candidate: MEMORY not in _source_names(candidate)
        ):
            if owner := next((owners[name] for name in mapping.device_class_names if name in owners), None):
                owner.other_counters.append(mapping.name)
                owner.count_only |= not owner.devices.keys() >= set(mapping.device_class_names)
                continue
            family = SharedQuota(
                mapping, {name: class_devices(self.snapshot, name) for name in mapping.device_class_names}
            )
            if not any(
                memory_of(device) and hardware.host(DeviceResult("", *device.id)) for device in family.all_devices
            ):
                continue
            classes = filter(None, map(self.snapshot.all(DeviceClass).get, mapping.device_class_names))
            extended = sorted({device_class.spec.extended_resource_name for device_class in classes} & direct)
            family.count_only, family.also_direct = bool(extended), mapping.name in direct
            if extended:
                message = (
                    f"{mapping.name} is left as it is in every scheme: its devices are also asked for or offered as "
                    f"{extended[0]}, which Kueue can only charge by count."
                )
                self.caveats.append(Caveat("not_modelled.mapping", mapping.name, message))
            elif family.also_direct:
                message = f"{mapping.name} is also charged without DRA, so queues keep it beside the new quotas."
                self.caveats.append(Caveat("warning.charged_twice", mapping.name, message))
            owners.update(dict.fromkeys(mapping.device_class_names, family))
            yield family


def _source_names(mapping: DeviceClassMapping) -> set[str]:
    return {basis.name for source in mapping.sources if (basis := source.counter or source.capacity)}
