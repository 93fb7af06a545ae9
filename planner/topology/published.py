"""Physical GPUs from ResourceSlices. Overlapping candidate partitions are one GPU, and a NIC is none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from planner.kube.dra import Device
from planner.kube.taints import BLOCKING_EFFECTS
from planner.snapshot.devices_pools import Pool, look_up
from planner.topology.catalog import Catalog, readable_name
from planner.topology.dialects import GpuLabels
from planner.topology.gpus import ONE, ZERO, Gpu, NodeGpus, Note, Part
from planner.topology.mig import GpuModel, place
from planner.topology.resources import profile_share

_GPU_DRIVER = re.compile(r"(gpu|tpu|neuron|gaudi)\..*")
_GPU_NAME = re.compile(r"gpu-(\d+)(?=-|$)")
_TELLING_NAME = re.compile(r"gpu-\d+(-mig-[\w.-]+-\d+-\d+)?")
_SLICE = re.compile(r"memory-?[sS]lice-?(\d{1,2})")
_PRODUCT_ATTRIBUTES = ("productName", "model", "product")


class DeviceFacts(NamedTuple):
    """What counts about a device, with nothing unique to its node, so that like nodes have equal facts."""

    driver: str
    name: str
    gpu: int
    product: str
    profile: str
    slices: tuple[int, ...]
    drawn: Fraction | None
    """Its share of its counter set, where no profile states one."""
    healthy: bool
    capacity: tuple[tuple[str, int], ...]


def text_attribute(device: Device, driver: str, name: str) -> str:
    found = look_up(device.attributes, driver, name)
    return found.string or "" if found else ""


@lru_cache(maxsize=4096)
def _slices(names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(sorted(int(match[1]) for match in map(_SLICE.fullmatch, names) if match))


def gpu_devices(pool: Pool) -> Iterator[tuple[str, Sequence[Device]]]:
    """The pool's accelerators by node, which is empty for those that are attached over the network."""
    all_count = _GPU_DRIVER.fullmatch(pool.driver) is not None
    for item in pool.slices:
        devices: Sequence[Device] = item.spec.devices
        if not all_count:
            devices = [each for each in devices if text_attribute(each, pool.driver, "type") in ("gpu", "mig")]
        if item.spec.per_device_node_selection:
            yield from ((device.node_name, [device]) for device in devices)
        elif devices:
            yield item.spec.node_name, devices


@lru_cache(maxsize=256)
def _telling(names: tuple[str, ...]) -> bool:
    return all(map(_TELLING_NAME.fullmatch, names))


def signature(published: Iterable[tuple[Pool, Sequence[Device]]]) -> tuple[object, ...] | None:
    """Equal for nodes with equal facts, and far quicker to read. Only NVIDIA's device names tell enough for one."""
    found: list[object] = []
    for pool, devices in published:
        names = tuple([device.name for device in devices])
        products = tuple([device.attributes.get("productName") for device in devices])
        if pool.driver != "gpu.nvidia.com" or not _telling(names) or not all(products):
            return None
        if any(device.taints or device.allow_multiple_allocations for device in devices):
            return None
        found.append((names, products, pool.usable))
    return tuple(found)


def _drawn(device: Device, pool: Pool) -> Fraction | None:
    shares = {
        name: Fraction(counter.value.nanos, total.nanos)
        for consumption in device.consumes_counters
        for name, counter in consumption.counters.items()
        if (total := pool.counter_sets.get(consumption.counter_set, {}).get(name)) and total.nanos > 0
    }
    return max(min(shares.get("memory") or max(shares.values()), ONE), ZERO) or None if shares else None


def device_facts(devices: Iterable[tuple[Pool, Device]]) -> tuple[DeviceFacts, ...]:
    """Devices lie on one GPU if they share a UUID, a counter set or, for partitions, the start of their names."""
    groups: dict[tuple[str, str, str], int] = {}
    whole: set[int] = set()
    facts: dict[tuple[str, str, str], DeviceFacts] = {}
    gpus = 0
    for pool, device in devices:
        driver = pool.driver
        kind, profile = text_attribute(device, driver, "type"), text_attribute(device, driver, "profile")
        counters = device.consumes_counters[0] if device.consumes_counters else None
        parent = text_attribute(device, driver, "parentUUID")
        named = _GPU_NAME.match(device.name) if not parent and (profile or _GPU_NAME.fullmatch(device.name)) else None
        hints = (
            parent or text_attribute(device, driver, "uuid"),
            counters and counters.counter_set,
            named and named[0],
        )
        keys = [(driver, pool.name, hint) for hint in hints if hint]
        gpu = next((groups[key] for key in keys if key in groups), gpus)
        drawn = None if profile or kind in ("gpu", "vfio") else _drawn(device, pool)
        if kind == "gpu" and not profile:
            gpu = gpus if gpu in whole else gpu
            whole.add(gpu)
        gpus = max(gpus, gpu + 1)
        for key in keys:
            groups.setdefault(key, gpu)
        shared = device.capacity if device.allow_multiple_allocations else {}
        facts[driver, pool.name, device.name] = DeviceFacts(
            driver,
            device.name,
            gpu,
            next(filter(None, (text_attribute(device, driver, name) for name in _PRODUCT_ATTRIBUTES)), ""),
            profile,
            _slices(tuple(counters.counters if counters else device.capacity)) if profile else (),
            drawn,
            pool.usable and not (device.taints and any(taint.effect in BLOCKING_EFFECTS for taint in device.taints)),
            tuple((name, capacity.value.nanos) for name, capacity in shared.items()),
        )
    return tuple(facts.values())


def _in_order(facts: Iterable[DeviceFacts]) -> list[list[DeviceFacts]]:
    """By the number in their names, so that `gpu-3` is GPU 3 however the slice lists them."""
    grouped: dict[int, list[DeviceFacts]] = {}
    for device in facts:
        grouped.setdefault(device.gpu, []).append(device)

    def rank(devices: list[DeviceFacts]) -> tuple[int, int]:
        named = _GPU_NAME.match(devices[0].name)
        return int(named[1]) if named else 0, devices[0].gpu

    return sorted(grouped.values(), key=rank)


def _part(index: int, device: DeviceFacts, model: GpuModel | None, notes: list[Note]) -> Part:
    profile = model.find(device.profile) if model and device.profile else None
    share = profile.share if profile else device.drawn or ONE
    if device.profile and not profile:
        slices = model.compute_slices if model else 7
        share = profile_share(device.profile, slices) or ONE
        what = f"The MIG profile {device.profile} of {device.product or 'an unnamed model'} is not in the catalog"
        notes.append(("inferred", f"{what}; it counts as its share of {slices} compute slices."))
    start, size = (device.slices[0], len(device.slices)) if device.slices else (None, 0)
    if start is None and profile and (named := re.search(rf"-{profile.id}-(\d\d?)$", device.name)):
        start, size = int(named[1]), profile.size
    return Part(index, share, device.profile, start, size, "", 1, device.name, device.healthy, device.capacity)


def _gpu(index: int, parts: list[Part], model: GpuModel | None) -> Gpu:
    mig = any(part.profile for part in parts)
    dynamic = sum(part.share for part in parts) > 1 or any(
        one.mask & other.mask for one, other in combinations(parts, 2)
    )
    gpu = Gpu(index, tuple(parts), mig, dynamic)
    unplaced = mig and not dynamic and any(part.start is None for part in parts)
    if unplaced and model and all(model.find(part.profile) for part in parts):
        layout = sorted(place(model, gpu.counts or {}) or (), key=lambda instance: instance.profile.name)
        for part, (start, profile) in zip(sorted(parts, key=lambda part: part.profile), layout, strict=False):
            parts[parts.index(part)] = replace(part, start=start, size=profile.size)
    return Gpu(index, tuple(parts), mig, dynamic, inferred=unplaced)


def published_gpus(facts: tuple[DeviceFacts, ...], labels: GpuLabels, catalog: Catalog) -> NodeGpus:
    notes: list[Note] = []
    gpus: list[Gpu] = []
    models: dict[str, tuple[str, GpuModel | None]] = {}
    for index, devices in enumerate(_in_order(facts)):
        product = devices[0].product or labels.product
        model = catalog.find(product, labels.memory_mib)
        models.setdefault(readable_name(product, model) or f"GPU ({devices[0].driver})", (product, model))
        parts = [_part(index, device, model, notes) for device in devices]
        gpus.append(_gpu(index, parts, model))
    product, geometry = next(iter(models.values())) if len(models) == 1 else ("", None)
    mode = "dra"
    if split := [gpu for gpu in gpus if gpu.mig]:
        mode = "dra-dynamic-mig" if any(gpu.dynamic for gpu in split) else "dra-static-mig"
    unhealthy = sum((gpu.unhealthy for gpu in gpus), ZERO)
    return NodeGpus(" + ".join(sorted(models)), mode, (*gpus,), geometry, product, unhealthy=unhealthy, notes=(*notes,))


def share_of(part: Part, consumed: Mapping[str, int]) -> Fraction:
    """What a claim takes of a device: all of it, or of a shared one its share of the memory, else its largest share."""
    shares = {name: Fraction(consumed[name], total) for name, total in part.capacity if total > 0 and name in consumed}
    return part.share * max(min(shares.get("memory", max(shares.values())), ONE), ZERO) if shares else part.share
