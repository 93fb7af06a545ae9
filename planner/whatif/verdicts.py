"""The two verdicts on a workload: does Kueue admit it, and can its pods be placed?"""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from planner.admission.demand import PodSetDemand
from planner.admission.explain import Explainer, Refusal
from planner.admission.info import WorkloadInfo
from planner.kube.core import ConfigMap, Node
from planner.kube.dra import DeviceResult
from planner.kube.pods import PodSpec
from planner.placement.claims import AllocationError, AllocationFailure, pod_claims
from planner.placement.demands import resolve
from planner.placement.device_plugins import failing_nodes
from planner.placement.pod import PodNeeds
from planner.snapshot.causes import POD_RULE_CAUSES, REFUSAL_CAUSES, Blocker
from planner.snapshot.devices.index import device_index
from planner.snapshot.nodes import Mask, node_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import FLEET_KINDS, fleet
from planner.topology.gpus import exact_sum
from planner.topology.resources import is_gpu_resource
from planner.whatif.pod_records import DomainLabels, PodRecord
from planner.whatif.reach import PodSetNodes, expected_flavors, flavor_nodes
from planner.whatif.world import World

PlacementStatus = Literal["", "placed", "starting", "cannot_run", "unknown", "no_pods"]
"""Empty until the workload is admitted. `cannot_run`: at least one pod finds no node."""


class Placement(NamedTuple):
    status: PlacementStatus = ""
    pods: int = 0
    placed: int | None = None
    blocker: Blocker | None = None
    """Why the first pod that cannot run finds no node."""
    reason: str = ""
    unplaceable: Mapping[str, int] = {}
    """Per pod set, the pods that certainly find no node."""

    @property
    def cause(self) -> str:
        return self.blocker.cause if self.blocker else ""


_DEVICE_KINDS = ("ResourceSlice", "DeviceClass")
NOT_ADMITTED = Placement()
NO_PODS = Placement("no_pods")


def autoscaler(snapshot: Snapshot) -> str:
    """Return the name of the autoscaler that adds nodes on demand, or ""."""
    return snapshot.derived(_find_autoscaler, "Node", "ConfigMap", "KarpenterNodePool", "ProvisioningRequestConfig")


def _find_autoscaler(snapshot: Snapshot) -> str:
    nodes = snapshot.all(Node).values()
    if snapshot.of_kind("KarpenterNodePool") or any("karpenter.sh/nodepool" in node.metadata.labels for node in nodes):
        return "Karpenter"
    has_status = any(config_map.name == "cluster-autoscaler-status" for config_map in snapshot.all(ConfigMap).values())
    return "the cluster autoscaler" if has_status or snapshot.of_kind("ProvisioningRequestConfig") else ""


class Verdicts:
    """Judges equivalent workloads and pods once. Valid only while the world does not change."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.explainer = Explainer(world.kueue, world.owners.id_of)
        self._nodes = PodSetNodes(world)
        self._gpus: dict[object, Fraction | None] = {}
        self._pod_set_gpus: dict[object, Fraction | None] = {}
        self._unplaced: dict[tuple[PodNeeds, DomainLabels], tuple[Blocker | None, str]] = {}

    def refusal(self, info: WorkloadInfo) -> Refusal:
        """Return why Kueue does not admit a pending workload."""
        return self.explainer.why(info)

    def reason(self, info: WorkloadInfo) -> str:
        """Return why it does not run; empty if it does."""
        if info.holding is None:
            return self.refusal(info).message
        if info.admitted:
            return self.placement(info).reason
        checks = [f"{name} is {state}" for name, state in info.checks.items() if state != "Ready"]
        if checks:
            return f"it holds quota, and admission check {', '.join(checks)}{info.check_messages}"
        return "it holds quota, and awaits its topology"

    def placement(self, info: WorkloadInfo) -> Placement:
        world, holding = self.world, info.holding
        if holding is None or not info.admitted:
            return NOT_ADMITTED
        if not info.workload.metadata.owner_references and not world.pods.of(info):
            return NO_PODS
        pods = sorted(world.pods.of(info), key=lambda pod: pod.key)
        queue = world.queues.get(holding.cluster_queue)
        if queue is not None and queue.multikueue:
            return Placement("unknown", reason="MultiKueue runs it on a worker cluster")
        if not pods:
            if not any(pod_set.count for pod_set in holding.pod_sets):
                return Placement("no_pods", 0, 0)
            if not world.pods_known:
                return Placement("unknown", reason="the snapshot lacks its Pods")
            return Placement("no_pods" if info.pods_ready else "starting", 0, 0)
        return self.placement_of(pods)

    def placement_of(self, pods: list[PodRecord]) -> Placement:
        world, placed = self.world, sum(1 for pod in pods if pod.node)
        if placed < len(pods):
            return self._with_unbound(pods, placed)
        shapes = dict.fromkeys(world.pods.needs_of(pod) for pod in pods if pod.predicted)
        if doubt := next(filter(None, map(world.pods.doubt, shapes)), ""):
            return Placement("unknown", len(pods), placed, reason=f"nodes have room, but {doubt}")
        if not world.pods_known and any(pod.predicted for pod in pods):
            reason = "the snapshot lacks Pods, so the room on nodes is unknown"
            return Placement("unknown", len(pods), placed, reason=reason)
        for shape in dict.fromkeys((pod.needs, pod.domain) for pod in pods if pod.needs and pod.predicted):
            if failing_nodes(world.snapshot, shape[0].spec) and (failure := world.pods.choice(*shape).plugin_failure()):
                reason = f"it runs only if kube-scheduler happens to avoid some nodes: {failure.message}"
                return Placement("unknown", len(pods), placed, reason=reason)
        return Placement("placed", len(pods), placed)

    def unplaced(self, pod: PodRecord) -> tuple[Blocker | None, str]:
        """Return why an unbound pod finds no node (None if it finds one), and any reason to doubt that."""
        if refusal := self.world.pods.creation.refusal(pod):
            return refusal, ""
        needs = self.world.pods.needs_of(pod)
        if (needs, pod.domain) not in self._unplaced:
            choice = self.world.pods.choice(needs, pod.domain)
            if choice.choose(self.world.pods.policy):
                self._unplaced[needs, pod.domain] = None, self.world.pods.doubt(needs)
            else:
                why = choice.explain()
                self._unplaced[needs, pod.domain] = why, self._doubt(pod, why)
        return self._unplaced[needs, pod.domain]

    def gpus(self, info: WorkloadInfo) -> Fraction | None:
        """Return the GPU equivalents that the workload holds if all its pods are placed, else those it asks for."""
        pods = self.world.pods.of(info)
        if pods and all(pod.node for pod in pods):
            hardware = fleet(self.world.snapshot)
            return exact_sum(hardware.gpus_held(pod.node, pod.requests, pod.results) for pod in pods)
        holding = info.holding
        granted = (
            tuple((pod_set.count, *pod_set.flavors.values()) for pod_set in holding.pod_sets)
            if holding
            else info.local_queue
        )
        if (info.demand, granted) not in self._gpus:
            self._gpus[info.demand, granted] = self._gpus_asked(info)
        return self._gpus[info.demand, granted]

    def _gpus_asked(self, info: WorkloadInfo) -> Fraction | None:
        world, parts = self.world, []
        held = {pod_set.name: pod_set for pod_set in info.holding.pod_sets} if info.holding else {}
        queue = None if held else world.queue_of(info)
        expected = expected_flavors(world, queue, info.demand) if queue else None
        for at, pod_set in enumerate(info.demand.pod_sets):
            holding = held.get(pod_set.name)
            flavors = frozenset((holding.flavors if holding else expected[at] if expected else {}).values())
            if (gpus := self._gpus_of(info, pod_set, flavors, holding.count if holding else pod_set.count)) is None:
                return None
            parts.append(gpus)
        return parts[0] if len(parts) == 1 else exact_sum(parts)

    def _gpus_of(
        self, info: WorkloadInfo, pod_set: PodSetDemand, flavors: frozenset[str], pods: int
    ) -> Fraction | None:
        """Return the GPUs that so many pods of a pod set ask for under these flavors."""
        namespace = info.namespace if pod_set.spec.resource_claims else ""
        if (key := (pod_set, flavors, pods, namespace, self._nodes.key(info, pod_set))) not in self._pod_set_gpus:
            snapshot = self.world.snapshot
            requested = fleet(snapshot).gpus_requested(pod_set.raw, self._likely_nodes(info, pod_set, flavors))
            claimed = claimed_gpus(snapshot, namespace, pod_set.spec)
            self._pod_set_gpus[key] = None if requested is None or claimed is None else (requested + claimed) * pods
        return self._pod_set_gpus[key]

    def _likely_nodes(self, info: WorkloadInfo, pod_set: PodSetDemand, flavors: frozenset[str]) -> Mask | None:
        """Return the nodes that could hold a pod of this set or, if there are none, those of its flavors."""
        world, index = self.world, node_index(self.world.snapshot)
        gpus = {name: amount for name, amount in pod_set.raw.items() if amount and is_gpu_resource(name)}
        if not gpus:
            return None
        nodes = self._nodes.on(info, pod_set, flavors)
        large: Mask = np.all([nodes, *(index.allocatable(name) >= amount for name, amount in gpus.items())], axis=0)
        if nodes.any():
            return large if large.any() else nodes
        return reduce(np.logical_and, (flavor_nodes(world.snapshot, name) for name in flavors), index.everything)

    def _with_unbound(self, pods: list[PodRecord], placed: int) -> Placement:
        unbound = [(pod, *self.unplaced(pod)) for pod in pods if not pod.node]
        certain = [(pod, why) for pod, why, doubt in unbound if why and not doubt]
        lead = f"{len(unbound)} of {len(pods)} pods find no node"
        if certain:
            why = certain[0][1]
            if why.cause in REFUSAL_CAUSES:
                lead = f"{len(unbound)} of {len(pods)} pods cannot start"
            counts = dict(Counter(pod.pod_set for pod, _ in certain))
            return Placement("cannot_run", len(pods), placed, why, f"{lead}: {why.message}", counts)
        for _, maybe, doubt in unbound:
            if doubt:
                reason = f"{lead} now ({maybe.message}), but {doubt}" if maybe else f"its pods are pending, and {doubt}"
                return Placement("unknown", len(pods), placed, reason=reason)
        return Placement("starting", len(pods), placed)

    def _doubt(self, pod: PodRecord, why: Blocker) -> str:
        snapshot, needs = self.world.snapshot, self.world.pods.needs_of(pod)
        if why.cause == "gave_up":
            return "the search for devices gave up"
        if why.cause in REFUSAL_CAUSES:
            return ""
        if (volumes := self.world.pods.volume_filters(needs)) and (volumes.failure or why.cause == "volume_in_use"):
            return ""
        if not snapshot.lists("Node"):
            return "the snapshot lacks Nodes"
        if needs.spec.resource_claims and (unlisted := [kind for kind in _DEVICE_KINDS if not snapshot.lists(kind)]):
            return f"the snapshot lacks {unlisted[0]} objects"
        if needs.spec.scheduler_name != "default-scheduler":
            return f"the scheduler {needs.spec.scheduler_name} is not modelled"
        if not pod.domain and (scaler := autoscaler(snapshot)):
            return f"{scaler} may add nodes"
        if why.cause in POD_RULE_CAUSES and self.world.pods.lacks_namespaces(needs):
            return "the snapshot lacks Namespace objects"
        if why.cause in ("pod_affinity", "topology_spread") and not self.world.pods_known:
            return "the snapshot lacks Pods"
        if why.cause in ("no_node", *POD_RULE_CAUSES) and pod.is_real and self.world.pods.victims_for(pod):
            return "kube-scheduler may yet preempt pods of lower priority for it"
        return ""


def claimed_gpus(snapshot: Snapshot, namespace: str, spec: PodSpec) -> Fraction | None:
    """Return the fewest GPU equivalents that would serve a pod's claims; None if no device matches."""
    if not spec.resource_claims:
        return Fraction(0)
    claims = pod_claims(snapshot, namespace, spec)
    if isinstance(claims, AllocationFailure):
        return None
    try:
        wanted = [alternatives[0] for alternatives in resolve(snapshot, claims)]
    except AllocationError:
        return None
    total = Fraction(0)
    for demand in wanted:
        share = _smallest_share(snapshot, demand.selectors)
        if share is None:
            return None
        total += share * demand.least
    return total


def _share_cache(_: Snapshot) -> dict[tuple[str, ...], Fraction | None]:
    return {}


def _smallest_share(snapshot: Snapshot, selectors: tuple[str, ...]) -> Fraction | None:
    known = snapshot.derived(_share_cache, *FLEET_KINDS)
    if selectors not in known:
        hardware, index = fleet(snapshot), device_index(snapshot)
        index.matching.check(selectors)
        parts = {
            hardware.part(DeviceResult("", pool.driver, pool.name, item.spec.devices[position].name))
            for pool in index.pools.values()
            for item in (pool.slices if pool.usable else ())
            for position, error in index.matching.positions(selectors, item).items()
            if error is None
        }
        known[selectors] = min((part.share if part else Fraction(0) for part in parts), default=None)
    return known[selectors]
