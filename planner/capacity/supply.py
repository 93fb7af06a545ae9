"""What the hardware offers of each resource as quota counts it: after transformations and device class mappings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from planner.errors import InputError
from planner.kube.configuration.model import DeviceClassMapping
from planner.kube.dra import DeviceClass, DeviceResult, expressions
from planner.kube.quantity import unit_nanos
from planner.snapshot.devices.index import device_index, extended_resource_classes
from planner.snapshot.devices.pools import PublishedDevice
from planner.snapshot.nodes import MAX_NODE_AMOUNT, Column, Mask, node_index
from planner.snapshot.settings import SETTINGS_KINDS, kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import FLEET_KINDS, fleet
from planner.topology.resources import is_gpu_resource


@dataclass
class Offer:
    by_node: Column
    floating: list[tuple[Mask, int]] = field(default_factory=list)
    """Devices that several nodes can reach, with those nodes."""
    gpus: dict[int, Fraction] = field(default_factory=dict)
    """For a derived resource, the physical GPUs behind each node's amount."""


class Supply:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._index = snapshot, node_index(snapshot)
        self._resources = kueue_settings(snapshot).configuration.resources
        self._advertised = {name for node in self._index.nodes for name in node.allocatable}
        self._offers: dict[str, Offer | None] = {}

    @classmethod
    def of(cls, snapshot: Snapshot) -> Supply:
        return snapshot.derived(cls, *SETTINGS_KINDS, *FLEET_KINDS, "DeviceClass")

    def offer(self, resource: str) -> Offer | None:
        """Return what the nodes offer of a resource, or None if no hardware supplies it, as with licence credits."""
        if resource not in self._offers:
            self._offers[resource] = self._build(resource)
        return self._offers[resource]

    def is_derived(self, resource: str) -> bool:
        """Return whether it is charged by a transformation or a mapping, rather than requested from nodes."""
        return any(self._mappings(resource)) or any(
            resource in rule.outputs for rule in self._resources.transformations
        )

    def _build(self, resource: str) -> Offer | None:
        offer = Offer(np.zeros(len(self._index), dtype=np.int64))
        sources = list(self._sources(resource))
        mappings = list(self._mappings(resource))
        if not mappings and not any(name in self._advertised or is_gpu_resource(name) for name, _ in sources):
            return None
        if mappings and not (self._snapshot.lists("ResourceSlice") and self._snapshot.lists("DeviceClass")):
            return None
        for name, factor in sources:
            values, position = np.unique(self._index.allocatable(name), return_inverse=True)
            scale = factor * unit_nanos(name) / unit_nanos(resource)
            scaled = [max(min(int(value * scale), MAX_NODE_AMOUNT), -MAX_NODE_AMOUNT) for value in values.tolist()]
            offer.by_node += np.array(scaled, dtype=np.int64)[position]
            if is_gpu_resource(name) and factor > 0 and self.is_derived(resource):
                self._add_gpus(offer, name)
        np.maximum(offer.by_node, 0, out=offer.by_node)
        try:
            for mapping in mappings:
                self._add_devices(offer, mapping)
        except InputError:
            return None
        return offer

    def _add_gpus(self, offer: Offer, resource: str) -> None:
        for name, gpus in fleet(self._snapshot).nodes.items():
            if (per_unit := gpus.worth.get(resource)) and (at := self._index.position.get(name)) is not None:
                offer.gpus[at] = offer.gpus.get(at, 0) + per_unit * int(self._index.allocatable(resource)[at])

    def _sources(self, resource: str) -> Iterator[tuple[str, Fraction]]:
        """Yield the node resources that are charged under this name, with their factors.

        `multiplyBy` turns an amount per device into a total, which is what a node advertises already.
        """
        rules = [
            rule
            for rule in self._resources.transformations
            if not rule.input.startswith(self._resources.exclude_resource_prefixes)
        ]
        if not any(rule.input == resource and rule.strategy == "Replace" for rule in rules):
            yield resource, Fraction(1)
        yield from ((rule.input, rule.outputs[resource].exact) for rule in rules if resource in rule.outputs)

    def _mappings(self, resource: str) -> Iterator[DeviceClassMapping]:
        mappings = self._resources.device_class_mappings
        yield from (mapping for mapping in mappings if mapping.name == resource)
        backing = extended_resource_classes(self._snapshot).get(resource)
        if backing is not None and not any(backing.name in mapping.device_class_names for mapping in mappings):
            yield DeviceClassMapping(resource, (backing.name,))

    def _add_devices(self, offer: Offer, mapping: DeviceClassMapping) -> None:
        if not mapping.sources:
            self._add_counts(offer, self._matching(mapping))
        pools = device_index(self._snapshot).pools
        for origin in mapping.sources:
            source = origin.counter or origin.capacity
            assert source is not None
            counted = set()
            for device in self._matching(mapping, source.expression):
                if device.driver != source.driver:
                    continue
                if origin.capacity is not None:
                    capacity = device.capacity(source.name)
                    self._add(offer, device, capacity.value if capacity else 0, whole_gpu=False)
                    continue
                # Overlapping partitions draw on one counter, which backs them once.
                for use in device.spec.consumes_counters:
                    if source.name in use.counters and (device.pool, use.counter_set) not in counted:
                        counted.add((device.pool, use.counter_set))
                        counter = pools[device.id[:2]].counter_sets[use.counter_set][source.name]
                        self._add(offer, device, counter.value, whole_gpu=True)

    def _add_counts(self, offer: Offer, devices: list[PublishedDevice]) -> None:
        """Add one unit per device. A GPU with overlapping partitions counts as many as fit of its smallest."""
        hardware = fleet(self._snapshot)
        candidates: Counter[tuple[str, int]] = Counter()
        smallest: dict[tuple[str, int], tuple[Fraction, PublishedDevice]] = {}
        for device in devices:
            part = hardware.part(DeviceResult("", *device.id)) if device.spec.consumes_counters else None
            if part is None:
                self._add(offer, device, 1, whole_gpu=False)
                continue
            gpu = (device.pool, part.gpu)
            candidates[gpu] += 1
            if gpu not in smallest or part.share < smallest[gpu][0]:
                smallest[gpu] = part.share, device
        for gpu, (share, device) in smallest.items():
            self._add(offer, device, min(candidates[gpu], int(1 / share)) if share else candidates[gpu], whole_gpu=True)

    def _matching(self, mapping: DeviceClassMapping, expression: str = "") -> list[PublishedDevice]:
        found: dict[PublishedDevice, None] = {}
        for device_class in filter(None, map(self._snapshot.all(DeviceClass).get, mapping.device_class_names)):
            chain = (*expressions(device_class.spec.selectors), *([expression] if expression else ()))
            found.update(
                (device, None) for device, error in device_index(self._snapshot).select(chain) if error is None
            )
        return list(found)

    def _add(self, offer: Offer, device: PublishedDevice, amount: int, *, whole_gpu: bool) -> None:
        place = device.place
        if not place.node_name:
            offer.floating.append((self._index.with_affinity(place.node_selector), amount))
        elif (position := self._index.position.get(place.node_name)) is not None:
            offer.by_node[position] = min(int(offer.by_node[position]) + amount, MAX_NODE_AMOUNT)
            if amount and (part := fleet(self._snapshot).part(DeviceResult("", *device.id))):
                offer.gpus[position] = offer.gpus.get(position, 0) + (Fraction(1) if whole_gpu else part.share)
