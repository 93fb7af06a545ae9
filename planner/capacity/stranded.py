"""Which unheld GPUs of a node no pod could use, and why.

The node is filled with the pod shapes that run or wait on its model, by a small integer knapsack. What is left over is
stranded. Shares of a GPU are whole numbers of ticks here, as fractions are slow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import islice, product
from math import ceil, lcm
from operator import le
from typing import NamedTuple

import numpy as np

from planner.admission.demand import PodSetDemand
from planner.capacity.knapsack import Knapsack, Vector
from planner.kube.dra import DeviceResult, ExactRequest, expressions
from planner.kube.pods import PodSpec
from planner.placement.claims import AllocationFailure, backed_resources, extended_claims, pod_claims
from planner.placement.pod_rules import ANY_ADDRESS, HostPort, host_ports
from planner.snapshot.devices.index import class_devices, device_index
from planner.snapshot.devices.pools import PublishedDevice
from planner.snapshot.nodes import Mask, node_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet
from planner.topology.gpus import ZERO, Gpu, NodeGpus, Part
from planner.topology.hami import CARD_RESOURCES
from planner.topology.holdings import Held
from planner.topology.resources import SHARED_SUFFIX, is_gpu_resource

_MEDIA_ENGINES = 1 << 128
"""Stands in a mask of slices for the engines that only one instance can have."""
_MAX_STATES = 10_000
"""Far more than any real GPU has, so only made-up ResourceSlices reach it."""
Cut = tuple[int, int, int]
"""A candidate partition: its mask, kind and ticks."""


class PartKind(NamedTuple):
    """A kind of GPU part: a plugin's resource, or with no resource a DRA device. No profile is a whole GPU."""

    resource: str
    profile: str


def kind_of(part: Part) -> PartKind:
    return PartKind("" if part.device else part.resource, part.profile)


class FreeUnits(NamedTuple):
    units: Vector
    """Free units of each kind, on GPUs whose layout is fixed."""
    dynamic: tuple[tuple[Gpu, int], ...]
    """Each dynamic GPU with the mask of its held slices."""
    uncut: int
    """Ticks that are not held on those."""
    unplaced: int
    """Ticks in no instance."""
    remainders: tuple[tuple[int, Fraction], ...]
    """The kind and unheld share of each device or replica of which a part is held."""


class Kinds:
    """The kinds of part on the nodes of one shape."""

    def __init__(self, shape: NodeGpus) -> None:
        self._gpus = [gpu for gpu in shape.gpus if gpu.known and gpu.unhealthy < 1]
        parts = [part for gpu in shape.gpus for part in gpu.parts if part.device or part.resource]
        self.scale = lcm(*(part.unit.denominator for part in parts))
        """Ticks in one GPU."""
        self._units = {part: 1 if part.device else part.replicas for part in parts}
        self._ticks = {part: int(part.share * self.scale) for part in parts}
        keys = {part: (kind_of(part), self._ticks[part] // self._units[part]) for part in parts}
        first = {key: part for part, key in reversed(keys.items())}
        self.examples = list(first.values())
        self.values = [ticks for _, ticks in first]
        self._kind = {part: self.examples.index(first[key]) for part, key in keys.items()}
        self._masks = {part: part.mask | (_MEDIA_ENGINES if "+me" in part.profile else 0) for part in parts}
        self._cuts: dict[tuple[Gpu, frozenset[int]], tuple[Cut, ...]] = {}

    def free(self, held: Iterable[Held]) -> FreeUnits:
        taken: dict[Part, Fraction] = {}
        for holder in held:
            if holder.part in self._kind:
                taken[holder.part] = taken[holder.part] + holder.gpus if holder.part in taken else holder.gpus
        units = [0] * len(self.values)
        dynamic, remainders = [], []
        uncut = unplaced = 0
        for gpu in self._gpus:
            mask, rest = 0, self.scale
            for part in gpu.parts:
                used = taken.get(part)
                if used is None and gpu.dynamic:
                    continue
                mask, rest = mask | self._masks[part], rest - self._ticks[part]
                if not part.healthy:
                    continue
                if used is None:
                    units[self._kind[part]] += self._units[part]
                elif used != part.share and part.device:
                    remainders.append((self._kind[part], part.share - used))
                elif part.replicas > 1:
                    replicas, remainder = divmod(part.share - used, part.unit)
                    units[self._kind[part]] += replicas
                    if remainder:
                        remainders.append((self._kind[part], remainder))
            if gpu.dynamic:
                dynamic.append((gpu, mask))
                uncut += max(rest, 0)
            else:
                unplaced += max(rest, 0)
        return FreeUnits(tuple(units), tuple(dynamic), uncut, unplaced, tuple(remainders))

    def cut(self, free: FreeUnits, asked: frozenset[int], *, many: bool) -> Vector:
        """Return the free units once each dynamic GPU is cut into the kinds asked for: few large or many small."""
        units = list(free.units)
        for gpu, mask in free.dynamic:
            if (gpu, asked) not in self._cuts:
                parts = (part for part in gpu.parts if part.healthy and self._kind[part] in asked)
                self._cuts[gpu, asked] = tuple((self._masks[p], self._kind[p], self._ticks[p]) for p in parts)
            for kind in _best_cut(self._cuts[gpu, asked], mask, self.scale, many)[1]:
                units[kind] += 1
        return tuple(units)


@lru_cache(maxsize=65536)
def _best_cut(cuts: tuple[Cut, ...], held: int, scale: int, many: bool) -> tuple[int, tuple[int, ...]]:
    """Return the ticks and kinds of the partitions that use the most of a GPU around its held slices."""
    best: dict[tuple[int, int], tuple[int, ...]] = {(held, 0): ()}
    sign = 1 if many else -1
    for mask, kind, ticks in cuts:
        for (used, total), kinds in list(islice(best.items(), _MAX_STATES)):
            if not used & mask and total + ticks <= scale:
                key, more = (used | mask, total + ticks), (*kinds, kind)
                if key not in best or sign * len(more) > sign * len(best[key]):
                    best[key] = more
    return max(((total, kinds) for (_, total), kinds in best.items()), key=lambda cut: (cut[0], sign * len(cut[1])))


SMALLEST_REQUEST = (("cpu", 1), ("memory", 1))
_EXHAUSTED = {"cpu": "cpu_exhausted", "memory": "memory_exhausted", "pods": "pod_slots_exhausted"}


class GpuPod(NamedTuple):
    gpus: tuple[tuple[PartKind, int], ...]
    others: tuple[tuple[str, int], ...]


def port_resources(spec: PodSpec) -> dict[str, HostPort]:
    """Return the host ports that a pod takes on all addresses, each named as a resource of which a node has one."""
    return {f"host port {port.port}/{port.protocol}": port for port in host_ports(spec) if port.address == ANY_ADDRESS}


class Leftover(NamedTuple):
    usable: tuple[tuple[Part, Fraction], ...]
    """One part of each kind, with the GPUs of that kind that pods could use."""
    stranded: tuple[tuple[str, Fraction], ...]
    """By reason."""
    total: Fraction
    cut_short: bool
    """A search stopped at its limit, so less may be stranded."""


class Filler:
    """Fills the nodes of one shape with pods. `allocatable` is that of any of them, and only guides the search."""

    def __init__(self, shape: NodeGpus, pods: Collection[GpuPod], allocatable: Mapping[str, int]) -> None:
        self.kinds = Kinds(shape)
        if not pods:
            pods = [GpuPod(((kind_of(part), 1),), SMALLEST_REQUEST) for part in self.kinds.examples]
        parts = {part_kind for pod in pods for part_kind, _ in pod.gpus}
        self._kind_of = {part_kind: kind for part_kind in parts if (kind := self._find(part_kind)) is not None}
        pods = [pod for pod in pods if all(part_kind in self._kind_of for part_kind, _ in pod.gpus)]
        self.others = [*_EXHAUSTED, *sorted({name for pod in pods for name, _ in pod.others} - _EXHAUSTED.keys())]
        size = (*[0] * len(self.kinds.values), *(allocatable.get(name, 0) for name in self.others))
        self.knapsack = Knapsack(map(self._vector, pods), self.kinds.values, size)
        self._answers: dict[object, Leftover] = {}

    def _find(self, part_kind: PartKind) -> int | None:
        """Return the kind with the same resource, or else with the same profile offered another way."""
        examples = list(enumerate(self.kinds.examples))
        found = [kind for kind, part in examples if part_kind.resource and part.resource == part_kind.resource]
        if not part_kind.resource.endswith(SHARED_SUFFIX):
            found += [kind for kind, part in examples if part.profile == part_kind.profile and part.replicas == 1]
        return found[0] if found else None

    def _vector(self, pod: GpuPod) -> Vector:
        units = [0] * len(self.kinds.values)
        for part_kind, count in pod.gpus:
            units[self._kind_of[part_kind]] += count
        others = dict(pod.others, pods=1)
        return (*units, *(others.get(name, 0) for name in self.others))

    def leftover(self, held: Iterable[Held], room: Iterable[int]) -> Leftover:
        """Return the healthy, unheld GPUs as usable or stranded. `room` is what is free of each of `others`."""
        free, others = self.kinds.free(held), tuple(max(have, 0) for have in room)
        kinds, value, needs = len(free.units), self.knapsack.value, self.knapsack.needs
        tries = [free.units]
        if free.dynamic:
            fitting = [need for need in needs if all(map(le, need[kinds:], others))] or needs
            asked = frozenset(kind for need in fitting for kind in range(kinds) if need[kind])
            tries = [self.kinds.cut(free, asked, many=many) for many in (False, True)]
        fillings = [(units, *self.knapsack.fill((*units, *others))) for units in tries]
        units, left, _ = max(fillings, key=lambda filling: value(filling[0]) - value(filling[1]))
        reasons = tuple(self._reason(kind, left) if left[kind] else "" for kind in range(kinds))
        uncut = free.uncut - value(units) + value(free.units)
        unplaced = ("mig_no_instance", free.unplaced), ("mig_position" if needs else "not_requested", uncut)
        key = units, left[:kinds], reasons, unplaced, free.remainders, any(cut_short for *_, cut_short in fillings)
        if key not in self._answers:
            self._answers[key] = self._answer(*key)
        return self._answers[key]

    def _reason(self, kind: int, left: Vector) -> str:
        kinds = len(self.kinds.values)
        asking = [need for need in self.knapsack.needs if need[kind]]
        for need in asking:
            if all(map(le, need[:kinds], left)):
                amounts = zip(self.others, need[kinds:], left[kinds:], strict=True)
                short = next((name for name, amount, have in amounts if amount > have), "")
                return _EXHAUSTED.get(short, "other_resource_exhausted")
        return "too_few_together" if asking else "not_requested"

    def _answer(
        self,
        units: Vector,
        left: Vector,
        reasons: tuple[str, ...],
        unplaced: Iterable[tuple[str, int]],
        remainders: Iterable[tuple[int, Fraction]],
        cut_short: bool,
    ) -> Leftover:
        scale, usable, stranded = self.kinds.scale, [], dict(unplaced)
        for value, had, rest, reason in zip(self.kinds.values, units, left, reasons, strict=True):
            usable.append(Fraction((had - rest) * value, scale))
            stranded[reason] = stranded.get(reason, 0) + rest * value
        for kind, share in remainders:
            usable[kind] += share
        lost = tuple((reason, Fraction(ticks, scale)) for reason, ticks in stranded.items() if ticks > 0)
        kept = tuple((part, gpus) for part, gpus in zip(self.kinds.examples, usable, strict=True) if gpus)
        return Leftover(kept, lost, sum((gpus for _, gpus in (*kept, *lost)), ZERO), cut_short)


MAX_ALTERNATIVES = 32


class UnplacedPodSet(NamedTuple):
    """A pod set whose pods are on no node yet."""

    pod_set: PodSetDemand
    namespace: str
    nodes: Mask
    """The nodes that its pods could use."""


class DeviceFinder:
    """Finds the devices that selectors match, on one node of each shape."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._fleet, self._index = snapshot, fleet(snapshot), device_index(snapshot)
        self._hosts = {shape: name for name, shape in reversed(self._fleet.nodes.items())}
        self._nodes = node_index(snapshot)
        self._found: dict[tuple[NodeGpus, str, tuple[str, ...]], dict[Part | None, PublishedDevice]] = {}

    def select(self, shape: NodeGpus, name: str, selectors: tuple[str, ...] = ()) -> dict[Part | None, PublishedDevice]:
        """Return the GPU parts that pass a DeviceClass and selectors, and under None any other such device."""
        if (shape, name, selectors) not in self._found:
            found = self._found[shape, name, selectors] = {}
            host = self._hosts[shape]
            position = self._nodes.position.get(host)
            pools = None if position is None else self._index.pools_on(self._nodes.nodes[position])
            for device in class_devices(self._snapshot, name, selectors, pools):
                result = DeviceResult("", *device.id)
                found[self._fleet.part(result) if self._fleet.host(result) == host else None] = device
        return self._found[shape, name, selectors]


class Shapes:
    def __init__(self, snapshot: Snapshot, finder: DeviceFinder) -> None:
        self.by_model: dict[str, set[GpuPod]] = {}
        self._snapshot, self._finder = snapshot, finder
        self._index = node_index(snapshot)
        gpus = fleet(snapshot)
        self._shapes = list(gpus.shapes)
        codes = {shape: code for code, shape in enumerate(self._shapes)}
        self._codes = np.array([codes[gpus.nodes[name]] if name in gpus.nodes else -1 for name in self._index.names])
        self._others: dict[tuple[tuple[str, int], ...], tuple[tuple[str, int], ...]] = {}

    def _other_requests(self, requests: Mapping[str, int], ports: Iterable[str]) -> tuple[tuple[str, int], ...]:
        key = (*requests.items(), *((name, 1) for name in ports))
        if key not in self._others:
            backed = {*backed_resources(self._snapshot, requests), *CARD_RESOURCES}
            kept = (item for item in key if item[1] and not is_gpu_resource(item[0]) and item[0] not in backed)
            self._others[key] = tuple(sorted(kept))
        return self._others[key]

    def running(self, shape: NodeGpus, held: Sequence[Held]) -> Iterator[GpuPod]:
        """Yield the shape of each pod that holds GPUs on a node."""
        by_pod: dict[str, list[Held]] = {}
        for holder in held:
            by_pod.setdefault(holder.holding.pod, []).append(holder)
        for own in by_pod.values():
            requests, ports = own[0].holding.requests, own[0].holding.ports
            parts: dict[PartKind, int] = {}
            for _, part, gpus, inferred in own:
                if part and shape.cards:
                    parts[kind_of(part)] = parts.get(kind_of(part), 0) + (ceil(gpus / part.unit) or 1)
                elif part and inferred:
                    parts[PartKind(part.resource, part.profile)] = requests[part.resource]
                elif part:
                    parts[kind_of(part)] = parts.get(kind_of(part), 0) + 1
            if parts:
                yield GpuPod(tuple(sorted(parts.items())), self._other_requests(requests, ports))

    def add_waiting(self, waiting: Iterable[UnplacedPodSet]) -> None:
        seen: set[tuple[PodSetDemand, int]] = set()
        codes: dict[bytes, set[int]] = {}  # Most pod sets reach the same nodes.
        for pod_set, namespace, nodes in waiting:
            if (key := nodes.tobytes()) not in codes:
                codes[key] = set(self._codes[nodes].tolist()) - {-1}
            for code in codes[key]:
                if (pod_set, code) not in seen:
                    seen.add((pod_set, code))
                    shape = self._shapes[code]
                    for parts in self._ways(pod_set, namespace, shape):
                        pod = GpuPod(parts, self._other_requests(pod_set.raw, port_resources(pod_set.spec)))
                        self.by_model.setdefault(shape.model, set()).add(pod)

    def _ways(
        self, pod_set: PodSetDemand, namespace: str, shape: NodeGpus
    ) -> Iterator[tuple[tuple[PartKind, int], ...]]:
        """Yield each way in which a node of this shape could supply the pod's GPUs."""
        offered = {name: units for name, units in pod_set.raw.items() if units and name in shape.by_resource}
        rest = {name: units for name, units in pod_set.raw.items() if units and name not in offered}
        claims = pod_claims(self._snapshot, namespace, pod_set.spec)
        backed = backed_resources(self._snapshot, rest)
        if isinstance(claims, AllocationFailure) or any(is_gpu_resource(name) and name not in backed for name in rest):
            return
        for card in shape.cards[:1]:  # Under HAMi a pod takes up as many replicas as cover its share of a card.
            replicas = ceil(card.requested_share(pod_set.raw) * card.replicas)
            offered = {name: units * replicas for name, units in offered.items()}
        options = [[(PartKind(name, shape.by_resource[name][0].profile), units)] for name, units in offered.items()]
        for claim in (*claims, *extended_claims(self._snapshot, None, backed)):
            for request in claim.devices.requests:
                served = [
                    (part, alternative)
                    for alternative in request.alternatives
                    for part in self._parts(alternative, shape)
                ]
                if not served:
                    return
                if parts := {
                    (kind_of(part), allocation.wanted)
                    for part, allocation in served
                    if part and not allocation.admin_access
                }:
                    options.append(sorted(parts))
        for choice in islice(product(*options), MAX_ALTERNATIVES if options else 0):
            total: Counter[PartKind] = Counter()
            for part_kind, units in choice:
                total[part_kind] += units
            yield tuple(sorted(total.items()))

    def _parts(self, request: ExactRequest, shape: NodeGpus) -> Iterable[Part | None]:
        return self._finder.select(shape, request.device_class_name, expressions(request.selectors))
