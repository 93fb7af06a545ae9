"""Which nodes a flavor or a pod reaches, and which flavors a waiting workload may get and expects."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice, permutations, product
from operator import or_

from msgspec.structs import replace

from planner.admission.assignment import Mode
from planner.admission.demand import PodSetDemand, WorkloadDemand
from planner.admission.eligibility import awaited_flavor, eligible_flavors
from planner.admission.flavors import FlavorAssigner
from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.kube.convert import fingerprint
from planner.kube.pods import ResourceRequirements
from planner.kube.queues import ClusterQueue, KueueTopology, ResourceFlavor
from planner.kube.taints import Toleration
from planner.kube.workloads import Workload
from planner.placement.device_plugins import failing_nodes
from planner.placement.nodes import NodeChoice
from planner.placement.pod import PodNeeds
from planner.snapshot.nodes import Mask, node_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.resources import is_gpu_resource
from planner.whatif.world import World

_MOST_COMBINATIONS = 64
HEALTH_TAINTS = {f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")}
_NO_RESOURCES = ResourceRequirements()
_KINDS = ("Node", "ResourceFlavor", "Topology", "ClusterQueue", "Workload")


def in_topology(snapshot: Snapshot, flavors: Iterable[str]) -> Mask:
    """Return the nodes that carry the label of every level of these flavors' Topologies."""
    index = node_index(snapshot)
    mask = index.everything
    for flavor in filter(None, map(snapshot.all(ResourceFlavor).get, flavors)):
        topology = snapshot.all(KueueTopology).get(flavor.spec.topology_name)
        for level in topology.levels if topology else ():
            codes, column = index.label_codes(level)
            mask = mask & (column != codes.get(None, -1))
    return mask


class _FlavorReach:
    """Kueue never compares a flavor with real taints, and a job may bring tolerations of its own.

    So a taint keeps a flavor off a node only if it sets the node aside for another flavor, which tolerates it.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        index, flavors = node_index(snapshot), snapshot.all(ResourceFlavor)
        self.nodes = {
            name: index.with_labels(flavor.spec.node_labels) & in_topology(snapshot, [name])
            for name, flavor in flavors.items()
        }
        # GPU pods tolerate the taint that is named after their resource, and a node's health is judged apart.
        keys = {taint.key for node in index.nodes for taint in node.spec.taints}
        usual = {Toleration(key, "Exists") for key in keys if is_gpu_resource(key) or key in HEALTH_TAINTS}
        self.tolerations = {name: usual | _tolerations_of(flavor) for name, flavor in flavors.items()}
        if index.tolerated_by(tuple(usual)).all():
            return
        set_aside = ~index.everything
        for name, nodes in self.nodes.items():
            set_aside |= nodes & index.tolerated_by(tuple(self.tolerations[name]))
        for name, tolerations in _other_tolerations(snapshot):
            self.tolerations.get(name, set()).update(tolerations)
        for name, nodes in self.nodes.items():
            self.nodes[name] = nodes & (~set_aside | index.tolerated_by(tuple(self.tolerations[name])))


def _tolerations_of(flavor: ResourceFlavor) -> set[Toleration]:
    """Return the tolerations that a flavor adds to its pods, and those that its `nodeTaints` demand of them."""
    demanded = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in flavor.spec.node_taints)
    return {*flavor.spec.tolerations, *demanded}


def _other_tolerations(snapshot: Snapshot) -> Iterator[tuple[str, Iterable[Toleration]]]:
    """Yield flavors with what their pods also tolerate: by a flavor of another resource group, or by themselves."""
    flavors = snapshot.all(ResourceFlavor)
    for queue in snapshot.all(ClusterQueue).values():
        for group, other_group in permutations(queue.spec.resource_groups, 2):
            for flavor, other in product(group.flavors, other_group.flavors):
                if other.name in flavors:
                    yield flavor.name, _tolerations_of(flavors[other.name])
    for workload in snapshot.all(Workload).values():
        if admission := workload.status.admission:
            own = {pod_set.name: pod_set.template.spec.tolerations for pod_set in workload.spec.pod_sets}
            for given in admission.pod_set_assignments:
                yield from ((name, own.get(given.name, ())) for name in set(given.flavors.values()))


def flavor_nodes(snapshot: Snapshot, name: str) -> Mask:
    """Return the nodes, healthy or not, that a flavor stands for by its labels, topology levels and tolerations."""
    nodes = snapshot.derived(_FlavorReach, *_KINDS).nodes
    return nodes[name] if name in nodes else ~node_index(snapshot).everything


def flavors_by_node(snapshot: Snapshot) -> dict[str, frozenset[str]]:
    """Return the flavors that stand for each node, and all flavors under the empty name."""
    index, flavors = node_index(snapshot), snapshot.all(ResourceFlavor)
    names: list[list[str]] = [[] for _ in index.names]
    for name in flavors:
        for position in flavor_nodes(snapshot, name).nonzero()[0].tolist():
            names[position].append(name)
    return dict(zip(index.names, map(frozenset, names), strict=True)) | {"": frozenset(flavors)}


def tainted_nodes(world: World, planned: Iterable[PodSetDemand] = ()) -> Mask:
    """Return the flavors' nodes with a taint that no flavor of theirs, no workload and nothing `planned` tolerates."""
    index, reach = node_index(world.snapshot), world.snapshot.derived(_FlavorReach, *_KINDS)

    def closed_to(own: set[Toleration]) -> Mask:
        selected, tolerated = ~index.everything, ~index.everything
        for name, nodes in reach.nodes.items():
            selected |= nodes
            tolerated |= nodes & index.tolerated_by(tuple(reach.tolerations[name] | own))
        return selected & ~tolerated

    if not (world.is_design or world.loaded.lists("Workload")) or not closed_to(set()).any():
        return ~index.everything
    pod_sets = {*planned, *(pod_set for info in world.kueue.workloads.values() for pod_set in info.demand.pod_sets)}
    return closed_to({toleration for pod_set in pod_sets for toleration in pod_set.spec.tolerations})


def usable_nodes(world: World, planned: Iterable[PodSetDemand] = ()) -> Mask:
    """Return the nodes that are Ready, not cordoned and not among `tainted_nodes`."""
    index = node_index(world.snapshot)
    return index.ready & ~index.cordoned & ~tainted_nodes(world, planned)


def pod_nodes(world: World, needs: PodNeeds, flavors: Iterable[str] = (), snapshot: Snapshot | None = None) -> Mask:
    """Return the nodes that a pod on these flavors could use if they had room. `snapshot` replaces the world's."""
    snapshot, pods = snapshot or world.snapshot, world.pods
    volumes = pods.volume_filters(needs, snapshot, empty=True)
    choice = NodeChoice(snapshot, pods.load, pods.devices, needs, {}, pods.allocated_shared, volumes=volumes)
    return choice.eligible() & in_topology(snapshot, flavors)


def asks_for_devices(pod_set: PodSetDemand) -> bool:
    """Return whether its pods ask for GPUs, or claim any device."""
    return bool(pod_set.spec.resource_claims or pod_set.devices) or any(map(is_gpu_resource, pod_set.raw))


class PodSetNodes:
    """Finds the nodes that pod sets could use if they had room. Valid only while the world does not change."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._traits: dict[PodSetDemand, tuple[object, bool]] = {}
        self._on_flavors: dict[object, Mask] = {}
        self._on_any_flavor: dict[object, Mask] = {}

    def key(self, info: WorkloadInfo, pod_set: PodSetDemand) -> object:
        """Return a value that is equal for pods that may use the same nodes under the same flavors."""
        if pod_set not in self._traits:
            spec = pod_set.spec
            containers = tuple(replace(container, resources=_NO_RESOURCES) for container in spec.containers)
            # Requests matter only for the tolerations that their names bring, and for a device plugin's limit.
            asked = list(pod_set.raw), list(failing_nodes(self._world.snapshot, spec))
            names_claims = spec.has_volume_claims or any(entry.resource_claim_name for entry in spec.resource_claims)
            self._traits[pod_set] = fingerprint((replace(spec, containers=containers), asked)), names_claims
        traits, names_claims = self._traits[pod_set]
        if info.checks:  # Admission checks can add selectors and tolerations.
            return info, pod_set
        return (traits, info.namespace) if names_claims else traits

    def on(self, info: WorkloadInfo, pod_set: PodSetDemand, flavors: Iterable[str]) -> Mask:
        """Return the nodes under these flavors."""
        names = frozenset(flavors)
        if (key := (self.key(info, pod_set), names)) not in self._on_flavors:
            self._on_flavors[key] = pod_nodes(self._world, self._world.runner.needs(info, pod_set.name, names), names)
        return self._on_flavors[key]

    def of(self, info: WorkloadInfo, pod_set: PodSetDemand) -> Mask:
        """Return the nodes under any of its `flavor_choices`, or under no flavor if it reaches no ClusterQueue."""
        world = self._world
        if (queue := world.queue_of(info)) is None:
            return self.on(info, pod_set, ())
        by_quota = _sole_flavors(world, queue, pod_set) is None
        key = pod_set, self.key(info, pod_set), info if info.holding else queue if by_quota else queue.memo
        if key not in self._on_any_flavor:
            masks = [self.on(info, pod_set, flavors.values()) for flavors in flavor_choices(world, info, pod_set)]
            self._on_any_flavor[key] = reduce(or_, masks) if masks else ~node_index(world.snapshot).everything
        return self._on_any_flavor[key]


def flavor_choices(world: World, info: WorkloadInfo, pod_set: PodSetDemand) -> list[dict[str, str]]:
    """Return each way to give a pod set's resources flavors: the one that it holds, else those that it may get.

    Flavors with too little quota ever to hold it are left out, unless that leaves none.
    """
    if info.holding is not None:
        return [one_pod_set.flavors for one_pod_set in info.holding.pod_sets if one_pod_set.name == pod_set.name]
    if (queue := world.queue_of(info)) is None:
        return []
    requests = pod_set.charge | {"pods": 1}
    groups = list(dict.fromkeys(queue.group_of[name] for name in requests if name in queue.group_of))
    count = min(pod_set.min_count or pod_set.count, pod_set.count)
    choices = []
    for group in groups:
        allowed = eligible_flavors(queue, pod_set, group, world.rules.topology)
        asked = [(name, amount * count) for name, amount in requests.items() if name in group.covered]
        enough = allowed[1:] and [
            on for on in allowed if all(total <= queue.potential((on, name)) for name, total in asked)
        ]
        choices.append(enough or allowed)
    return [
        {name: on for group, on in zip(groups, chosen, strict=True) for name in requests if name in group.covered}
        for chosen in islice(product(*choices), _MOST_COMBINATIONS)
    ]


def expected_flavors(world: World, queue: QueueNode, demand: WorkloadDemand) -> list[dict[str, str]]:
    """Return each waiting pod set's flavor by resource: what Kueue would assign now, else the first that could fit."""
    sole = [flavors for pod_set in demand.pod_sets if (flavors := _sole_flavors(world, queue, pod_set)) is not None]
    if len(sole) == len(demand.pod_sets):
        return sole
    if len(queue.flavors) == len(queue.flavor_names):
        assignment = FlavorAssigner(queue, demand, world.rules, None).assign()
        if assignment.mode is Mode.FIT:
            return [assigned.flavors for _, assigned in sorted(assignment.pod_sets.items())]
    return [_awaited_flavors(world, queue, pod_set) for pod_set in demand.pod_sets]


def _sole_flavors(world: World, queue: QueueNode, pod_set: PodSetDemand) -> dict[str, str] | None:
    """Return the flavor that each resource waits for whatever the quota; None if the pod set has a choice."""
    known = queue.memo.sole_flavors
    if pod_set not in known:
        groups = set(queue.group_of.values())
        has_choice = any(eligible_flavors(queue, pod_set, group, world.rules.topology)[1:] for group in groups)
        known[pod_set] = None if has_choice else _awaited_flavors(world, queue, pod_set)
    return known[pod_set]


def _awaited_flavors(world: World, queue: QueueNode, pod_set: PodSetDemand) -> dict[str, str]:
    """Return the flavor that each resource waits for. Resources of one group share it, so it is found once."""
    groups = {name: queue.group_of[name] for name in (*pod_set.charge, "pods") if name in queue.group_of}
    examples = {group: name for name, group in groups.items()}
    flavors = {group: awaited_flavor(queue, pod_set, name, world.rules.topology) for group, name in examples.items()}
    return {name: flavors[group] for name, group in groups.items() if flavors[group]}
