"""Every physical GPU of a snapshot, counted once, and the GPU equivalents of requests and devices."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace as replace_fields

from planner.kube.core import Node
from planner.kube.dra import Device, DeviceResult
from planner.kube.quantity import Quantity, amount
from planner.kube.selectors import HOSTNAME
from planner.snapshot.caveats import Caveat
from planner.snapshot.devices.index import device_index
from planner.snapshot.devices.pools import Pool, PoolId
from planner.snapshot.nodes import Mask, node_index
from planner.snapshot.snapshot import Snapshot
from planner.text import listed, plural
from planner.topology.catalog import CATALOG_KIND, catalog
from planner.topology.dialects import GpuLabels, SharingConfig, read_labels, sharing_configs
from planner.topology.gpus import ONE, ZERO, Gpu, NodeGpus, Note, Part
from planner.topology.hami import Card, registered_cards
from planner.topology.migparted import snapshot_configs
from planner.topology.plugin import Advertised, PluginReader
from planner.topology.published import DeviceFacts, device_facts, gpu_devices, published_gpus, share_of, signature
from planner.topology.resources import always_shared, is_gpu_resource, profile_in, profile_share, virtual_type

FLEET_KINDS = ("Node", "ResourceSlice", "ConfigMap", CATALOG_KIND)
ATTACHED_PREFIX = "pool:"
"""Starts the name under which GPUs that no one node owns are listed."""
_NodeFacts = tuple[GpuLabels, Advertised, tuple[Card, ...]]


class Fleet:
    def __init__(self, snapshot: Snapshot) -> None:
        self._objects, self._index = snapshot.all(Node), node_index(snapshot)
        self._catalog = catalog(snapshot)
        self._configs, unreadable = snapshot_configs(snapshot)
        self._sharing = snapshot.derived(sharing_configs, "ConfigMap")
        self._lists_slices = snapshot.lists("ResourceSlice")
        self._published = snapshot.derived(_Published, "ResourceSlice")
        self._worths: dict[tuple[str, bytes | None], Fraction | None] = {}
        self._parts: dict[NodeGpus, dict[str, Part]] = {}
        self.nodes: dict[str, NodeGpus] = {}
        """The nodes with accelerators, in name order."""
        notes: dict[Note, list[str]] = {}
        shapes: dict[tuple[int, int], NodeGpus | None] = {}
        looks = snapshot.derived(_NodeFactsCache)
        for name in sorted(self._objects.keys() | self._published.shape_of.keys()):
            node = self._objects.get(name)
            if node is None and self._objects and not name.startswith(ATTACHED_PREFIX):
                note = "ResourceSlices name a node that is not in the snapshot. Their GPUs are not counted."
                notes.setdefault(("warning.unknown_node", note), []).append(name)
                continue
            key = looks.number(name, node), self._published.shape_of.get(name, -1)
            if key not in shapes:
                shapes[key] = self._read(*looks.distinct[key[0]], key[1])
            if shape := shapes[key]:
                self.nodes[name] = shape
                for shape_note in set(shape.notes):
                    notes.setdefault(shape_note, []).append(name)
        self.shapes = Counter(self.nodes.values())
        self.installed = sum(shape.installed * nodes for shape, nodes in self.shapes.items())
        self.uncounted = [name for name, shape in self.nodes.items() if not shape.counted]
        """The nodes with GPUs that `installed` leaves out."""
        grouped = (Caveat(code, name_some(names), message) for (code, message), names in notes.items())
        self.caveats = tuple(sorted((*grouped, *unreadable, *self._published.caveats)))

    def _read(
        self, labels: GpuLabels, advertised: Advertised, cards: tuple[Card, ...], published: int
    ) -> NodeGpus | None:
        labels = labels._replace(
            configured=tuple(self._sharing.get(labels.plugin_config, SharingConfig()).replicas.items())
        )
        plugin = PluginReader(labels, advertised, cards, self._catalog, self._configs)
        serving = any(capacity or allocatable for _, capacity, allocatable in advertised)
        if published >= 0:
            devices = published_gpus(self._published.shapes[published], labels, self._catalog)
            if serving:
                return _both(devices, plugin.result(), labels)
            return _with_missing(devices, labels.physical or 0, "Labels count more GPUs than ResourceSlices publish.")
        if not serving and not labels.present and not labels.physical and not cards:
            return None
        shape = plugin.result()
        if advertised or self._lists_slices or not shape.gpus:
            return shape
        bare = replace(shape, gpus=(), worth={}, offered={}, unhealthy=ZERO, notes=(), cards=())
        return _with_missing(bare, shape.installed, "No GPU is advertised, and the snapshot has no ResourceSlices.")

    def lack(self) -> str:
        """Finish the sentence "The snapshot ..." with why `installed` is 0: no GPUs, or none that could be counted."""
        if self.uncounted:
            return f"does not settle how many GPUs are on {name_some(self.uncounted)}, so the number of GPUs is unknown"
        return "shows no GPUs"

    def card_positions(self, node: str) -> dict[str, int]:
        """Return the position on a node of each card that HAMi registers, by UUID."""
        cards = registered_cards(self._objects[node].metadata.annotations) or {}
        return {uuid: position for position, uuid in enumerate(cards)}

    def host(self, result: DeviceResult) -> str:
        """Return where a device is listed in `nodes`; empty for one that is not a GPU or is no longer published."""
        return self._published.hosts.get((result.driver, result.pool), {}).get(result.device, "")

    def part(self, result: DeviceResult) -> Part | None:
        shape = self.nodes.get(self.host(result))
        if shape is None:
            return None
        if shape not in self._parts:
            self._parts[shape] = {part.device: part for gpu in shape.gpus for part in gpu.parts}
        name = self._published.renamed.get(result.id, result.device)
        return self._parts[shape].get(shape.twins.get(name, name))

    def device_worth(self, result: DeviceResult) -> Fraction:
        part = None if result.admin_access else self.part(result)
        if part is None:
            return ZERO
        return share_of(part, {name: quantity.nanos for name, quantity in result.consumed_capacity.items()})

    def gpus_held(self, node: str, requests: Mapping[str, int], results: Iterable[DeviceResult] = ()) -> Fraction:
        """Return the GPUs that one pod holds. A request that DRA serves counts once, by its devices."""
        by_devices = sum(map(self.device_worth, results), ZERO)
        shape, held = self.nodes.get(node), by_devices
        for resource, units in requests.items():
            if units and is_gpu_resource(resource):
                worth = shape.worth.get(resource) if shape else None
                if worth and shape and shape.cards:
                    worth = shape.cards[0].requested_share(requests)
                if worth is None and not by_devices:
                    worth = gpus_by_name(resource)
                held += (worth or ZERO) * units
        return held

    def worth(self, resource: str, on: Mask | None = None) -> Fraction | None:
        """Return the mean GPUs of one unit on these nodes, or on all. None when nothing says."""
        if not is_gpu_resource(resource):
            return ZERO
        key = resource, None if on is None else on.tobytes()
        if key not in self._worths:
            gpus, units, unsettled = ZERO, 0, False
            selected = (self._index.everything if on is None else on).nonzero()[0].tolist()
            shapes = (self.nodes.get(self._index.names[at]) for at in selected)
            for shape, nodes in Counter(filter(None, shapes)).items():
                if worth := shape.worth.get(resource):
                    parts = shape.by_resource.get(resource, ())
                    per_gpu = sum(part.replicas for part in parts) or shape.offered[resource]
                    gpus, units = gpus + worth * per_gpu * nodes, units + per_gpu * nodes
                elif resource in shape.offered:
                    unsettled = True
            if unsettled:
                self._worths[key] = None
            elif units:
                self._worths[key] = gpus / units
            elif on is not None and (profile_in(resource) or always_shared(resource)):
                self._worths[key] = self.worth(resource)
            else:
                self._worths[key] = gpus_by_name(resource)
        return self._worths[key]

    def gpus_requested(self, requests: Mapping[str, int], on: Mask | None = None) -> Fraction | None:
        """Return the GPUs that requests stand for on these nodes, or on all. DRA claims are not among requests."""
        total = ZERO
        for resource, units in requests.items():
            if units and is_gpu_resource(resource):
                worth = self.worth(resource, on)
                if worth is None:
                    return None
                total += worth * units
        return total


def fleet(snapshot: Snapshot) -> Fleet:
    return snapshot.derived(Fleet, *FLEET_KINDS)


def gpus_by_name(resource: str) -> Fraction | None:
    """Return what a resource's name alone says. It does not say how many replicas share a GPU."""
    if always_shared(resource):
        return None
    if virtual := virtual_type(resource):
        return virtual.share
    return profile_share(profile) if (profile := profile_in(resource)) else ONE


def name_some(nodes: Sequence[str]) -> str:
    return f"{plural(len(nodes), 'Node')} {listed(nodes, 3)}"


def _advertised(node: Node) -> Advertised:
    def units(quantities: Mapping[str, Quantity], name: str) -> int:
        return amount(name, quantities[name]) if name in quantities else 0

    capacity, allocatable = node.status.capacity, node.allocatable
    names = sorted(filter(is_gpu_resource, capacity.keys() | allocatable.keys()))
    return tuple((name, units(capacity, name), units(allocatable, name)) for name in names)


@lru_cache(maxsize=256)
def _read_shared_labels(labels: tuple[tuple[str, str], ...]) -> GpuLabels:
    return read_labels(dict(labels))


def _node_facts(node: Node | None) -> _NodeFacts:
    if node is None:
        return read_labels({}), (), ()
    # The nodes of a rack often differ only in this label, which says nothing of their GPUs.
    labels = _read_shared_labels(tuple((node.metadata.labels | {HOSTNAME: ""}).items()))
    cards = registered_cards(node.metadata.annotations)
    labels = labels._replace(dumped=bool(node.metadata.uid), shared=labels.shared or cards is None)
    if labels.workload.startswith("vm-"):
        offered = (name for name, units in node.allocatable.items() if name.startswith("nvidia.com/") and units.nanos)
        labels = labels._replace(unread=tuple(sorted(name for name in offered if not is_gpu_resource(name))))
    return labels, _advertised(node), tuple(cards.values()) if cards else ()


class _NodeFactsCache:
    """What nodes say of their GPUs. All changed copies of a snapshot share it, so only changed nodes are read again."""

    def __init__(self, _: Snapshot) -> None:
        self.distinct: list[_NodeFacts] = []
        self._numbers: dict[_NodeFacts, int] = {}
        self._last_read: dict[str, tuple[Node | None, int]] = {}

    def number(self, name: str, node: Node | None) -> int:
        known = self._last_read.get(name)
        if known is None or known[0] is not node:
            look = _node_facts(node)
            known = self._last_read[name] = node, self._numbers.setdefault(look, len(self.distinct))
            if known[1] == len(self.distinct):
                self.distinct.append(look)
        return known[1]


class _Published:
    """The GPUs of the ResourceSlices by host, with like hosts sharing one tuple of facts."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.hosts: dict[PoolId, dict[str, str]] = {}
        self.caveats: list[Caveat] = []
        self.renamed: dict[tuple[str, str, str], str] = {}
        """Devices whose name another pool on their node has too."""
        devices: dict[str, list[tuple[Pool, Sequence[Device]]]] = {}
        taken: dict[str, set[str]] = {}
        for pool in device_index(snapshot).pools.values():
            for node, found in gpu_devices(pool):
                host, names = node or ATTACHED_PREFIX + pool.name, [device.name for device in found]
                own = self.hosts.setdefault(pool.id, {})
                clashes = taken.setdefault(host, set()).intersection(names).difference(own)
                for name in clashes:
                    self.renamed[pool.driver, pool.name, name] = f"{pool}/{name}"
                if clashes:
                    found = [replace_fields(d, name=f"{pool}/{d.name}") if d.name in clashes else d for d in found]
                own.update(dict.fromkeys(names, host))
                taken[host].update(names)
                devices.setdefault(host, []).append((pool, found))
            if pool.id in self.hosts and not pool.usable:
                effect = "Its GPUs count as unavailable, and it may have more than are listed."
                self.caveats.append(Caveat("warning.device_pool", f"Pool {pool}", f"The {pool.problem}. {effect}"))
        distinct: dict[tuple[DeviceFacts, ...], int] = {}
        by_signature: dict[object, int] = {}
        self.shape_of: dict[str, int] = {}
        for host, published in devices.items():
            key = signature(published) or host
            if key not in by_signature:
                facts = device_facts((pool, device) for pool, found in published for device in found)
                by_signature[key] = distinct.setdefault(facts, len(distinct))
            self.shape_of[host] = by_signature[key]
        self.shapes = list(distinct)


def _with_missing(shape: NodeGpus, count: int, why: str) -> NodeGpus:
    if count <= shape.installed:
        return shape
    missing = (Gpu(index, (), inferred=True, known=False) for index in range(shape.installed, count))
    note: Note = ("missing.gpu_state", f"{why} The state of those GPUs is unknown.")
    return replace(shape, gpus=(*shape.gpus, *missing), notes=(*shape.notes, note))


def _both(devices: NodeGpus, plugin: NodeGpus, labels: GpuLabels) -> NodeGpus:
    """Merge a device plugin's GPUs with a DRA driver's. They are the same, unless labels leave room for both."""
    served = [gpu for gpu in plugin.gpus if any(part.resource for part in gpu.parts)]
    if len(served) + devices.installed <= (labels.physical or 0):
        moved = (
            replace(gpu, index=index, parts=tuple(replace(part, gpu=index) for part in gpu.parts))
            for index, gpu in enumerate(served, devices.installed)
        )
        unhealthy = devices.unhealthy + plugin.unhealthy - (plugin.installed - len(served))
        joined = replace(devices, gpus=(*devices.gpus, *moved), worth=plugin.worth, offered=plugin.offered)
        return _with_missing(replace(joined, unhealthy=unhealthy), labels.physical or 0, "Some GPUs are not offered.")
    offers = {part.profile: part for gpu in served for part in gpu.parts}

    def offered(part: Part) -> Part:
        twin = offers.get(part.profile)
        return replace(part, resource=twin.resource, replicas=twin.replicas) if twin else part

    gpus = [replace(gpu, parts=tuple(map(offered, gpu.parts))) for gpu in devices.gpus]
    gpus += plugin.gpus[len(gpus) :]
    note: Note = (
        "warning.offered_twice",
        "A device plugin and a DRA driver both offer GPUs here. They are taken to be the same GPUs and counted once; "
        "the scheduler can give each out twice.",
    )
    unhealthy = max(sum((gpu.unhealthy for gpu in gpus), ZERO), plugin.unhealthy)
    shape = replace(devices, gpus=tuple(gpus), worth=plugin.worth, offered=plugin.offered, unhealthy=unhealthy)
    return replace(shape, notes=(*devices.notes, note))
