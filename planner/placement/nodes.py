"""How kube-scheduler filters, scores and preempts on nodes for one pod. Among equal nodes we take the first name."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from planner.kube.convert import fingerprint
from planner.kube.dra import AllocationResult
from planner.kube.pods import PodSpec
from planner.kube.quantity import Amounts
from planner.kube.taints import Taint, first_untolerated
from planner.placement.allocator import allocate
from planner.placement.claims import AllocationFailure, Claim, backed_resources, extended_claims, pod_claims
from planner.placement.device_plugins import failing_nodes
from planner.placement.pod import PodNeeds
from planner.placement.pod_counts import DomainPodCounts, Neighbour
from planner.placement.pod_filters import PodFilters
from planner.placement.pod_rules import NO_RULES
from planner.placement.reach import candidate_nodes, erring_nodes, explain_failure
from planner.placement.usage import DeviceUsage
from planner.placement.volume_filters import VolumeFilters
from planner.snapshot.causes import Blocker
from planner.snapshot.devices.index import device_index
from planner.snapshot.nodes import MAX_NODE_AMOUNT, Column, Mask, NodeIndex, NodeLoad, node_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import FLEET_KINDS
from planner.topology.resources import is_gpu_resource

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_NOT_READY = (Taint("node.kubernetes.io/not-ready", "NoSchedule"),)
_KEPT_SHAPES = 1024


def _hardware_token(_: Snapshot) -> object:
    return object()


def _node_filters(index: NodeIndex, spec: PodSpec, held: Sequence[AllocationResult]) -> Iterator[tuple[str, Mask]]:
    """Yield each filter that ignores free room: why it rejects a node, and the nodes that pass."""
    if spec.node_name:
        yield "not the pod's nodeName", np.array([name == spec.node_name for name in index.names], dtype=bool)
    if spec.node_selector:
        yield "didn't match the node selector", index.with_labels(spec.node_selector)
    if affinity := spec.required_node_affinity:
        yield "didn't match the node affinity", index.with_affinity(affinity)
    for allocation in held:
        yield "out of reach of an allocated claim", index.with_affinity(allocation.node_selector)
    yield from _taint_filters(index, spec)


def _taint_filters(index: NodeIndex, spec: PodSpec) -> Iterator[tuple[str, Mask]]:
    if first_untolerated((CORDON,), spec.tolerations):
        yield "cordoned", ~index.cordoned
    if first_untolerated(_NOT_READY, spec.tolerations):
        yield "not ready", index.ready
    yield "had an untolerated taint", index.tolerated_by(spec.tolerations)


def eligible_nodes(index: NodeIndex, spec: PodSpec) -> Mask:
    """Return the nodes that a pod's selectors and tolerations allow, whatever room they have."""
    return reduce(np.logical_and, (passing for _, passing in _node_filters(index, spec, ())))


def _allowed_by_shape(_: Snapshot) -> dict[PodNeeds, Mask]:
    return {}


def _allowed_nodes(snapshot: Snapshot, needs: PodNeeds) -> Mask:
    """Return the `eligible_nodes` whose device plugin would not fail the pod. Pods of one shape share the result."""
    known = snapshot.derived(_allowed_by_shape, *FLEET_KINDS)
    if needs not in known:
        if len(known) == _KEPT_SHAPES:
            known.clear()
        mask = eligible_nodes(node_index(snapshot), needs.spec)
        for failing in failing_nodes(snapshot, needs.spec).values():
            mask = mask & ~failing
        known[needs] = mask
    return known[needs]


class Binding(NamedTuple):
    node: str
    allocations: tuple[tuple[Claim, AllocationResult], ...] = ()


class NodeChoice:
    """The search for one pod's node. `domain` has its topology labels, and `allocated` the shared claims in use."""

    def __init__(
        self,
        snapshot: Snapshot,
        load: NodeLoad,
        devices: DeviceUsage,
        needs: PodNeeds,
        domain: Mapping[str, str],
        allocated: Mapping[str, AllocationResult],
        counts: DomainPodCounts | None = None,
        volumes: VolumeFilters | None = None,
    ) -> None:
        self.snapshot, self.load, self.devices, self.needs, self.domain = snapshot, load, devices, needs, domain
        self.index = node_index(snapshot)
        self.volumes = volumes
        self.backed = backed_resources(snapshot, needs.requests)
        claims = pod_claims(snapshot, needs.namespace, needs.spec) if needs.spec.resource_claims else ()
        self.failure = claims if isinstance(claims, AllocationFailure) else None
        named = () if isinstance(claims, AllocationFailure) else claims
        self.claims = tuple(claim for claim in named if claim.shared_key not in allocated)
        self.held = [allocated[claim.shared_key] for claim in named if claim.shared_key in allocated]
        self._counts = counts if counts and (counts.has_terms or needs.rules is not NO_RULES) else None

    @cached_property
    def pod_filters(self) -> PodFilters | None:
        """The rules between this pod and others; None if there are none."""
        if self._counts is None:
            return None
        index, needs, spec = self.index, self.needs, self.needs.spec
        selector = spec.node_selector | dict(self.domain)
        return PodFilters(
            self.snapshot,
            self._counts,
            needs.namespace,
            needs.rules,
            selected=lambda: index.with_labels(selector) & index.with_affinity(spec.required_node_affinity),
            tolerated=lambda: reduce(np.logical_and, (passing for _, passing in _taint_filters(index, spec))),
        )

    def choose(self, policy: str) -> Binding | None:
        if self.needs.refused or self.failure:
            return None
        feasible = self.feasible()
        if not (self.claims or self.backed):
            best = self._best_first(feasible, policy, only_best=True)
            return Binding(self.index.names[best[0]]) if best else None
        erring = feasible & erring_nodes(self.snapshot, self.claims + extended_claims(self.snapshot, None, self.backed))
        for position in np.flatnonzero(erring).tolist():
            if isinstance(found := self._allocate(position), AllocationFailure) and found.fatal:
                return None
        feasible &= candidate_nodes(self.snapshot, self.claims)
        hardware = self.snapshot.derived(_hardware_token, "Node", "ResourceSlice", "DeviceClass")
        request = (hardware, fingerprint(([claim.devices for claim in self.claims], self.backed)))
        for position in self._best_first(feasible, policy):
            if self.devices.has_refused(self.index.names[position], request):
                continue
            found = self._allocate(position)
            if isinstance(found, Binding):
                return found
            if found.fatal or found.gave_up:
                break
            node = self.index.nodes[position]
            pools = (pool.id for pool in device_index(self.snapshot).pools_on(node))
            self.devices.remember_refusal(node.name, pools, request)
        return None

    def feasible(self) -> Mask:
        """Return the nodes that pass every filter but the allocator."""
        mask = self.eligible()
        for _, pods in self._room():
            mask &= pods > 0
        for _, _, passing in self.pod_filters.filters() if self.pod_filters else ():
            mask &= passing
        for _, passing in self.volumes.conflicts() if self.volumes else ():
            mask &= passing
        return mask

    def eligible(self) -> Mask:
        """Return the nodes that the pod could use, were they empty of other pods and large enough."""
        mask = _allowed_nodes(self.snapshot, self.needs) & self.index.with_labels(self.domain)
        for allocation in self.held:
            mask &= self.index.with_affinity(allocation.node_selector)
        return mask & self.volumes.eligible() if self.volumes else mask

    def has_devices(self, position: int) -> bool:
        """Tell whether the DRA devices that the pod needs, if any, are free on the node."""
        return not (self.claims or self.backed) or isinstance(self._allocate(position), Binding)

    def pods_that_fit(self) -> Column:
        """Return how many such pods each node has room for, eligible or not. Devices are left to the allocator."""
        pods: Column = reduce(np.minimum, (pods for _, pods in self._room()))
        if self.volumes:
            pods = np.minimum(pods, self.volumes.pods_per_node())
        return np.minimum(pods, self.pod_filters.pods_per_node()) if self.pod_filters else pods

    def explain(self) -> Blocker:
        """Return why `choose` finds no node."""
        if self.needs.refused:
            return self.needs.refusal
        if self.failure:
            return self.failure.blocker
        if failure_on_node := self.plugin_failure():
            return failure_on_node
        if self.volumes and self.volumes.failure:
            return self.volumes.failure
        left, removed, short = self.index.everything, [], []
        filters = [("", reason, passing) for reason, passing in self._constraints()]
        filters += [(resource, f"with insufficient {resource}", fits) for resource, fits in self._resource_filters()]
        for resource, reason, passing in filters:
            if count := int(np.count_nonzero(left & ~passing)):
                removed.append(f"{count} {reason}")
                short.append(resource)
            left = left & passing
        last = Blocker("no_node")
        for blocker, passing in (*self.volumes.constraints, *self.volumes.conflicts()) if self.volumes else ():
            if count := int(np.count_nonzero(left & ~passing)):
                removed.append(f"{count} {blocker.detail}")
                last, left = blocker, left & passing
        for rule, reason, passing in self.pod_filters.filters() if self.pod_filters else ():
            if count := int(np.count_nonzero(left & ~passing)):
                removed.append(f"{count} {reason}")
                last, left = Blocker(rule), left & passing
        claims = self.claims + extended_claims(self.snapshot, None, self.backed)
        nodes = [self.index.nodes[position] for position in np.flatnonzero(left).tolist()]
        if claims and (failure := explain_failure(self.snapshot, self.devices, nodes, claims)):
            return failure.blocker
        detail = f"0/{len(self.index)} nodes are available: {', '.join(removed) or 'there are none'}"
        return last._replace(detail=detail, resource=", ".join(filter(None, short)))

    def plugin_failure(self) -> Blocker | None:
        """Return how the pod fails on a node that kube-scheduler may choose for it; None if there is no such node."""
        for resource, failing in self._failing.items():
            for _, passing in (*self._scheduler_constraints(), *self._resource_filters()):
                failing = failing & passing
            if failing.any():
                node = self.index.names[int(failing.argmax())]
                detail = f"the device plugin of {node} fails a container that asks for more than one shared {resource}"
                return Blocker("device_plugin", detail, resource=resource, kind="Node", name=node)
        return None

    @cached_property
    def _failing(self) -> dict[str, Mask]:
        return failing_nodes(self.snapshot, self.needs.spec)

    def selected(self) -> Mask:
        """Return the nodes that the pod selects, whatever their health and taints."""
        mask = self.index.everything.copy()
        for _, passing in self._selectors():
            mask &= passing
        return mask

    def _selectors(self) -> Iterator[tuple[str, Mask]]:
        index, spec = self.index, self.needs.spec
        if self.domain:
            yield "outside the assigned topology domain", index.with_labels(self.domain)
        if spec.node_name:
            yield "not the pod's nodeName", np.array([name == spec.node_name for name in index.names], dtype=bool)
        if spec.node_selector:
            yield "didn't match the node selector", index.with_labels(spec.node_selector)
        if affinity := spec.required_node_affinity:
            yield "didn't match the node affinity", index.with_affinity(affinity)
        for allocation in self.held:
            yield "out of reach of an allocated claim", index.with_affinity(allocation.node_selector)

    def _constraints(self) -> Iterator[tuple[str, Mask]]:
        yield from self._scheduler_constraints()
        for resource, failing in self._failing.items():
            yield f"whose device plugin gives a container only one shared {resource}", ~failing

    def _scheduler_constraints(self) -> Iterator[tuple[str, Mask]]:
        if self.domain:
            yield "outside the assigned topology domain", self.index.with_labels(self.domain)
        yield from _node_filters(self.index, self.needs.spec, self.held)

    def _resource_filters(self) -> Iterator[tuple[str, Mask]]:
        """Yield each resource that the pod asks for, with the nodes that have enough of it free."""
        yield from ((reason, pods > 0) for reason, pods in self._room())

    def _room(self) -> Iterator[tuple[str, Column]]:
        """Yield each limit on the number of such pods, with the pods that it allows on each node."""
        extended_first = sorted(self.needs.requests.items(), key=lambda item: ("/" not in item[0], item[0]))
        for resource, requested in (*extended_first, ("pods", 1)):
            if requested:
                allocatable = self.index.allocatable(resource)
                free = np.maximum(allocatable - self.load.column(self.index, resource), 0)
                pods = free // min(requested, MAX_NODE_AMOUNT + 1)
                if resource in self.backed:
                    pods[allocatable == 0] = MAX_NODE_AMOUNT
                yield resource, pods

    def _best_first(self, feasible: Mask, policy: str, *, only_best: bool = False) -> list[int]:
        positions = np.flatnonzero(feasible)
        if len(positions) <= 1:
            return [int(position) for position in positions]
        score = _pack if policy == "pack" else _spread
        scores = score(self.index, self.load, self.needs, positions) + _preferences(self.index, self.needs, positions)
        if self.pod_filters:
            scores += self.pod_filters.scores(positions)
        if only_best:
            return [int(positions[np.argmax(scores)])]
        ranked: list[int] = positions[np.argsort(-scores, kind="stable")].tolist()
        return ranked

    def _allocate(self, position: int) -> Binding | AllocationFailure:
        node = self.index.nodes[position]
        claims: Sequence[Claim] = self.claims + extended_claims(self.snapshot, node, self.backed)
        found = allocate(self.snapshot, self.devices, node, claims) if claims else ()
        if isinstance(found, AllocationFailure):
            return found
        return Binding(node.name, tuple(zip(claims, found, strict=True)))


_WHEN_UNREQUESTED = {"cpu": 100, "memory": 200 * 2**20}
_TAINT_WEIGHT, _AFFINITY_WEIGHT = 3, 2

Scores = NDArray[np.float64]


def _used(index: NodeIndex, load: NodeLoad, resource: str, extra: int, positions: Column) -> Scores:
    """Return the part of each node's resource that would be requested with this pod on it."""
    allocatable = np.maximum(index.allocatable(resource)[positions], 1)
    used: Scores = np.minimum((load.column(index, resource)[positions] + float(extra)) / allocatable, 1.0)
    return used


def _spread(index: NodeIndex, load: NodeLoad, needs: PodNeeds, positions: Column) -> Scores:
    """Score nodes as kube-scheduler does by default: by free CPU and memory, and their balance."""
    cpu, memory = (
        _used(index, load, resource, needs.requests.get(resource) or default, positions)
        for resource, default in _WHEN_UNREQUESTED.items()
    )
    least_allocated: Scores = np.floor((np.floor((1 - cpu) * 100) + np.floor((1 - memory) * 100)) / 2)
    balance: Scores = np.floor((1 - np.abs(cpu - memory) / 2) * 100)
    return balance + least_allocated


def _pack(index: NodeIndex, load: NodeLoad, needs: PodNeeds, positions: Column) -> Scores:
    """Score nodes by how full their requested GPUs are, with CPU to break ties."""
    scores = _used(index, load, "cpu", needs.requests.get("cpu", 0), positions)
    for resource, requested in needs.requests.items():
        if requested and is_gpu_resource(resource):
            scores = scores + 100 * _used(index, load, resource, requested, positions)
    return scores


def _preferences(index: NodeIndex, needs: PodNeeds, positions: Column) -> Scores | float:
    scores: Scores | float = 0.0
    affinity = needs.spec.affinity.node_affinity if needs.spec.affinity else None
    if affinity and affinity.preferred:
        weights = np.sum(
            [term.weight * index.in_term(term.preference)[positions] for term in affinity.preferred], axis=0
        )
        scores = _AFFINITY_WEIGHT * np.floor(100 * weights / max(weights.max(), 1))
    if (disliked := index.disliked_by(needs.spec.tolerations)) is not None:
        counts = disliked[positions]
        scores = scores - _TAINT_WEIGHT * np.floor(100 * counts / max(counts.max(), 1))
    return scores


Handle = TypeVar("Handle")

_PRIORITY_OFFSET = 2**31
"""Added to each victim's priority, so that more victims always weigh more."""


class Resident(NamedTuple, Generic[Handle]):
    priority: int
    started: float
    key: str
    requests: Amounts
    pod: Handle


def pods_to_preempt(
    choice: NodeChoice,
    residents: Callable[[str], Iterable[Resident[Handle]]],
    neighbour: Callable[[Handle], Neighbour],
    volume_claims: Callable[[Handle], Iterable[str]],
    violating_budgets: Callable[[list[Handle]], set[str]],
) -> list[Handle]:
    """Return the pods to preempt, on the node where that costs least. Preemption never frees DRA devices.

    `violating_budgets` gives the keys of the pods whose loss would break a PodDisruptionBudget. They are spared first.
    """

    def volumes_fit(position: int, gone: Iterable[Resident[Handle]]) -> bool:
        mounts = (key for pod in gone for key in volume_claims(pod.pod))
        return choice.volumes is None or choice.volumes.fits_without(position, mounts)

    needs, index = choice.needs, choice.index
    if not needs.may_preempt or needs.refused or choice.failure:
        return []
    wanted = {resource: amount for resource, amount in needs.requests.items() if amount} | {"pods": 1}
    mask = choice.eligible()
    for resource, quantity in wanted.items():
        allocatable = index.allocatable(resource)
        mask &= (allocatable >= min(quantity, 2**62)) | ((allocatable == 0) & (resource in choice.backed))
    best: tuple[tuple[float, ...], list[Resident[Handle]]] | None = None
    for position in mask.nonzero()[0].tolist():
        lower = sorted(
            (pod for pod in residents(index.names[position]) if pod.priority < needs.priority),
            key=lambda pod: (-pod.priority, pod.started, pod.key),
        )
        room = {
            name: int(index.allocatable(name)[position] - choice.load.column(index, name)[position]) - amount
            for name, amount in wanted.items()
            if index.allocatable(name)[position]  # Otherwise DRA devices provide it.
        }
        if not lower or not choice.has_devices(position):
            continue
        if filters := choice.pod_filters:
            if not filters.keeps_affinity(position, (neighbour(pod.pod) for pod in lower)):
                continue
            # A rule that other pods break by being there works like one more resource that they use up.
            room |= {f"rule {number}": int(limit.room[position]) for number, limit in enumerate(filters.limits)}
            lower = [pod._replace(requests=pod.requests | _rules_broken(filters, neighbour(pod.pod))) for pod in lower]
        violating = violating_budgets([pod.pod for pod in lower])
        lower.sort(key=lambda pod: pod.key not in violating)
        if victims := _victims(lower, room, partial(volumes_fit, position)):
            victims.sort(key=lambda pod: (-pod.priority, pod.started))
            violations = sum(pod.key in violating for pod in victims)
            weight = sum(pod.priority + _PRIORITY_OFFSET for pod in victims)
            cost = (violations, victims[0].priority, weight, len(victims), -victims[0].started)
            if best is None or cost < best[0]:
                best = cost, victims
    return [victim.pod for victim in best[1]] if best else []


def _rules_broken(filters: PodFilters, pod: Neighbour) -> Amounts:
    return {f"rule {number}": limit.counts(pod) for number, limit in enumerate(filters.limits)}


def _victims(
    lower: Sequence[Resident[Handle]], room: Amounts, fits_without: Callable[[Iterable[Resident[Handle]]], bool]
) -> list[Resident[Handle]]:
    """Return the pods that must go: remove all, then put back in order those that fit."""

    def taken(pod: Resident[Handle], resource: str) -> int:
        return 1 if resource == "pods" else pod.requests.get(resource, 0)

    room = {resource: left + sum(taken(pod, resource) for pod in lower) for resource, left in room.items()}
    if min(room.values()) < 0 or not fits_without(lower):
        return []
    victims: list[Resident[Handle]] = []
    for number, pod in enumerate(lower, 1):
        has_room = all(taken(pod, resource) <= left for resource, left in room.items())
        if has_room and fits_without((*victims, *lower[number:])):
            room = {resource: left - taken(pod, resource) for resource, left in room.items()}
        else:
            victims.append(pod)
    return victims
