"""Physical GPUs from what device plugins advertise. Eight GPUs advertised as 56 or 80 are eight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

from planner.kube.decode import MAX_DEVICES
from planner.topology.catalog import Catalog, readable_name
from planner.topology.dialects import MAX_UNITS, GpuLabels
from planner.topology.gpus import ONE, ZERO, Gpu, NodeGpus, Note, Part, parts_of
from planner.topology.mig import Counts, place
from planner.topology.migparted import Configs, GpuCounts, resolve, standard_configs
from planner.topology.resources import (
    NEURON_CORE,
    NVIDIA_GPU,
    SHARED_SUFFIX,
    instance_profile,
    profile_in,
    profile_share,
    vendor_of,
)
from planner.topology.spread import spread, totals_of

Advertised = tuple[tuple[str, int, int], ...]
"""Each accelerator resource with its capacity and allocatable."""

_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_NEURON_DEVICES = ("aws.amazon.com/neuron", "aws.amazon.com/neurondevice")
_CORES_PER_NEURON = 2


def plugin_gpus(labels: GpuLabels, advertised: Advertised, catalog: Catalog, configs: Configs) -> NodeGpus:
    return _Reading(labels, advertised, catalog, configs).result()


class _Reading:
    def __init__(self, labels: GpuLabels, advertised: Advertised, catalog: Catalog, configs: Configs) -> None:
        self.labels = labels
        self.geometry = catalog.find(labels.product, labels.memory_mib)
        self.pci_ids = catalog.pci_ids(labels.product, self.geometry) if self.geometry else ()
        self.configs = (standard_configs(self.geometry) if self.geometry else {}) | configs
        self.vendors = sorted({vendor_of(name) for name, _, _ in advertised})
        most = min(MAX_UNITS * (labels.replicas or 1), MAX_DEVICES)
        self.capacity = {name: min(max(both), most) for name, *both in advertised if max(both)}
        self.offered = {name: min(allocatable, most) for name, _, allocatable in advertised}
        self.worth: dict[str, Fraction] = {}
        self.gpus: list[Gpu] = []
        self.notes: list[Note] = []
        self.mode = "whole"
        self.counted = all(max(both) <= most for _, *both in advertised)
        if not self.counted:
            self.notes.append(("warning", f"More than {most:,} units of one GPU resource are not counted."))
        emptied = labels.physical and [*self._configured(labels.physical).values()] == [{}] * labels.physical
        if not self.capacity and not emptied and (stated := labels.instances or labels.physical):
            # A plugin that is down leaves its resources at 0; the labels still say what is installed.
            names = [name for name, _, _ in advertised if not profile_in(name)]
            name = names[-1] if names else NVIDIA_GPU
            self.capacity[name] = stated * (labels.replicas or 1)
            self.notes.append(("warning", "Labels count GPUs, but none is advertised. They count as unavailable."))

    def result(self) -> NodeGpus:
        aliases = self._neuron_aliases()
        self._forget_withdrawn()
        if self.labels.config and self.labels.config_state not in ("", "success"):
            state = f"The MIG config {self.labels.config} is in state {self.labels.config_state}"
            self.notes.append(("warning", f"{state}, so what is advertised may be about to change."))
        if self.labels.single_profile == "INVALID":
            self.mode = "mig-single"
            why = "The MIG layout breaks the `single` strategy, so nothing is offered"
            self.notes.append(("warning", f"{why}. Use the `mixed` strategy, or one profile on every GPU."))
        if self.labels.single_profile not in ("", "INVALID") and self.capacity:
            self._single()
        else:
            self._whole()
            self._mixed()
        self._add_unadvertised()
        for alias, (primary, units) in aliases.items():
            self.worth[alias] = self.worth[primary] * self.capacity[primary] / units
        if not self.gpus:
            self.counted = False
            self.notes.append(("missing", "Labels show GPUs, but nothing says how many. They are not in the totals."))
        gpus, unhealthy = self._with_health()
        model = readable_name(self.labels.product, self.geometry) or " + ".join(self.vendors) or "GPU"
        offered = {name: self.offered.get(name, 0) for name in self.worth}
        identity = self.geometry, self.labels.product
        return NodeGpus(model, self.mode, gpus, *identity, self.worth, offered, unhealthy, self.counted, (*self.notes,))

    def _forget_withdrawn(self) -> None:
        """After a change of layout the kubelet keeps the old resources' capacity for a while, none allocatable."""
        offered = {name: units for name, units in self.capacity.items() if self.offered.get(name)}
        replicas = self.labels.replicas or 1
        shares = (
            (profile_share(profile_in(name)) or ONE) * units if profile_in(name) else Fraction(units, replicas)
            for name, units in self.capacity.items()
        )
        if offered and self.labels.physical and sum(shares) > self.labels.physical:
            self.capacity = offered

    def _neuron_aliases(self) -> dict[str, tuple[str, int]]:
        """Neuron advertises the same chips under several names, which must not add up."""
        names = [name for name in (*_NEURON_DEVICES, NEURON_CORE) if name in self.capacity]
        return {name: (names[0], self.capacity.pop(name)) for name in names[1:]}

    def _add(self, parts: list[Part], *, mig: bool = False) -> None:
        self.gpus.append(Gpu(len(self.gpus), tuple(parts), mig=mig, inferred=mig))

    def _replicas(self, resource: str) -> int:
        """How many units of a resource one whole GPU makes."""
        labels, units = self.labels, self.capacity[resource]
        if resource.startswith("amd.com/"):
            mode = labels.partition_mode if resource == "amd.com/gpu" else resource.removeprefix("amd.com/")[:3]
            stated = 6 if mode == "cpx" and "MI300A" in labels.product.upper() else _AMD_PARTITIONS.get(mode)
        elif resource + SHARED_SUFFIX in self.capacity:
            return 1
        else:
            stated = labels.replicas
        alone = len(self.capacity) == 1
        if (
            alone
            and labels.physical
            and units % labels.physical == 0
            and (units // labels.physical > (stated or 1) or units == labels.physical)
        ):
            return units // labels.physical
        if stated:
            return stated
        if resource == NEURON_CORE:
            self.notes.append(("inferred", f"Only NeuronCores are advertised; {_CORES_PER_NEURON} count as one chip."))
            return _CORES_PER_NEURON
        if not labels.physical and (not labels.product or resource.endswith(SHARED_SUFFIX) or "intel" in resource):
            why = f"No label gives the physical count, so each {resource} counts as one whole device"
            self.notes.append(("inferred", f"{why}. Sharing or partitioning would make that too high."))
        return 1

    def _whole(self) -> None:
        for resource, units in self.capacity.items():
            if not profile_in(resource):
                replicas = self._replicas(resource)
                self.worth[resource] = Fraction(1, replicas)
                if replicas > 1:
                    self.mode = "partitioned" if resource.startswith("amd.com/") else "shared"
                for _ in range(ceil(units / replicas)):
                    self._add([Part(len(self.gpus), ONE, resource=resource, replicas=replicas)])

    def _share(self, name: str) -> Fraction:
        profile = self.geometry.find(name) if self.geometry else None
        if profile:
            return profile.share
        slices = self.geometry.compute_slices if self.geometry else 7
        if not self.geometry or instance_profile(name) == name:
            what = f"The MIG profile {name} of {self.labels.product or 'an unnamed model'} is not in the catalog"
            self.notes.append(("inferred", f"{what}; it counts as its share of {slices} compute slices."))
        return profile_share(name, slices) or ONE

    def _configured(self, gpus: int) -> dict[int, GpuCounts]:
        entries = self.configs.get(self.labels.config, ()) if self.labels.config_state == "success" else ()
        return resolve(entries, gpus, self.pci_ids)

    def _add_split(self, counts: Counts, offers: Mapping[str, tuple[str, int]]) -> None:
        """One MIG GPU. `offers` gives each profile's resource and replicas."""
        index, model = len(self.gpus), self.geometry
        layout = place(model, counts) if model and all(map(model.find, counts)) else None
        if layout is None:
            parts = [Part(index, self._share(name), name) for name, count in counts.items() for _ in range(count)]
        else:
            parts = parts_of(index, layout)
        for position, part in enumerate(parts):
            resource, replicas = offers[part.profile.replace("+", ".")]
            parts[position] = replace(part, resource=resource, replicas=replicas)
            self.worth[resource] = part.share / replicas
        self._add(parts, mig=True)

    def _single(self) -> None:
        labels, name = self.labels, self.labels.single_profile
        self.mode = "mig-single"
        resource, units = max(self.capacity.items(), key=lambda item: item[1])
        replicas = labels.replicas or 1
        instances = max(labels.instances or 0, ceil(units / replicas))
        offers = {name.replace("+", "."): (resource, replicas)}
        for gpus in [labels.physical] if labels.physical else range(1, min(instances, 64) + 1):
            layouts = self._configured(gpus)
            if (
                len(layouts) == gpus
                and all(layouts.values())
                and totals_of(layouts) == dict.fromkeys(offers, instances)
            ):
                for index in range(gpus):
                    self._add_split(layouts[index] or {}, offers)
                return
        profile = self.geometry.find(name) if self.geometry else None
        each = profile.max_instances if profile else int(1 / self._share(name))
        if labels.physical and labels.physical * each >= instances:
            each = ceil(instances / labels.physical)
        else:
            self.notes.append(("inferred", f"The physical count assumes that each GPU is full, with {each} x {name}."))
        for first in range(0, instances, each):
            self._add_split({name: min(each, instances - first)}, offers)

    def _mixed(self) -> None:
        offers: dict[str, tuple[str, int]] = {}
        totals: Counter[str] = Counter()
        for resource, units in self.capacity.items():
            if name := profile_in(resource):
                replicas = dict(self.labels.mig_replicas).get(resource.removesuffix(SHARED_SUFFIX), 1)
                offers[name] = resource, replicas
                totals[name] += ceil(units / replicas)
        count, whole = self.labels.physical or 0, self.gpus
        layouts = self._configured(count)
        split = {index: counts for index, counts in layouts.items() if counts is not None}
        if split and totals_of(split) == totals and len(split) + len(whole) == count:
            self.mode, self.gpus, rest = "mig-mixed", [], iter(whole)
            for index in range(count):
                if index in split:
                    self._add_split(split[index], offers)
                else:
                    self._add([replace(part, gpu=index) for part in next(rest).parts])
        elif totals:
            self.mode = "mig-mixed"
            for counts in self._reconstruct(totals, count - len(whole)):
                self._add_split(counts, offers)

    def _reconstruct(self, totals: Counter[str], room: int) -> list[dict[str, int]]:
        why = "No applied mig-parted config in the snapshot matches what is advertised"
        self.notes.append(("inferred", f"{why}, so the MIG layout of each GPU is reconstructed from the totals."))
        if not self.labels.physical:
            self.notes.append(("inferred", "No label gives the physical count; it is the fewest GPUs that would do."))
        model, shares = self.geometry, {name: self._share(name) for name in totals}
        fewest = max(room, ceil(sum(shares[name] * count for name, count in totals.items())))
        if model and all(map(model.find, totals)):
            for gpus in range(fewest, min(2 * fewest, 32) + 2):
                if layouts := spread(model, totals, gpus):
                    return layouts
        bins: list[Counter[str]] = [Counter() for _ in range(fewest)]
        left = [ONE] * fewest
        for name in sorted(totals.elements(), key=lambda name: -shares[name]):
            position = next((position for position, free in enumerate(left) if free >= shares[name]), len(left))
            if position == len(left):
                bins.append(Counter())
                left.append(ONE)
            bins[position][name] += 1
            left[position] -= shares[name]
        return [dict(counts) for counts in bins]

    def _add_unadvertised(self) -> None:
        count = self.labels.physical or 0
        if count and len(self.gpus) > count:
            self.notes.append(("warning", f"Labels count {count} GPUs, but what is advertised takes {len(self.gpus)}."))
            if self.mode == "mig-mixed":
                self.notes.append(
                    ("inferred", "Whole GPUs and MIG instances that cannot all exist count by the label.")
                )
                del self.gpus[count:]
        while len(self.gpus) < count:
            self._add([Part(len(self.gpus), ONE, healthy=False)])

    def _with_health(self) -> tuple[tuple[Gpu, ...], Fraction]:
        """Nodes do not say which GPU is unhealthy, so the last ones are taken to be."""
        left = dict(self.offered)
        gpus, unhealthy = [], ZERO
        for gpu in self.gpus:
            parts, lost = [], ZERO
            for part in gpu.parts:
                units = min(left.get(part.resource, 0), part.replicas)
                left[part.resource] = left.get(part.resource, 0) - units
                lost += part.unit * (part.replicas - units)
                parts.append(part if units else replace(part, healthy=False))
            gpus.append(replace(gpu, parts=tuple(parts), inferred=gpu.inferred or bool(lost)))
            unhealthy += max(lost, gpus[-1].unhealthy)
        return tuple(gpus), unhealthy
