"""What a workload asks of quota and of nodes. Workloads of one shape share one `WorkloadDemand`."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from planner.admission.adjust import adjust, violations
from planner.admission.charges import rounded_up, transformed
from planner.admission.devices.claims import CHARGE_KINDS, workload_device_charges
from planner.admission.devices.results import DeviceCharges, DeviceRefusal
from planner.kube.convert import encode_hook, fingerprint
from planner.kube.core import RuntimeClass
from planner.kube.meta import find_condition
from planner.kube.pods import PodSpec
from planner.kube.quantity import Amounts, amounts
from planner.kube.requests import exact_requests, pod_requests
from planner.kube.workloads import PodSet, TopologyRequest, Workload
from planner.snapshot.limits import NamespaceLimits, namespace_limits
from planner.snapshot.releases import Rule
from planner.snapshot.settings import SETTINGS_KINDS, kueue_settings
from planner.snapshot.snapshot import Snapshot

_NO_LIMITS = NamespaceLimits()
_canonical_bytes = msgspec.msgpack.Encoder(enc_hook=encode_hook, order="deterministic").encode


class PodSetDemand(msgspec.Struct, frozen=True, eq=False):
    name: str
    count: int
    """Without the pods that are reclaimable."""
    min_count: int | None
    spec: PodSpec
    """With Kueue's defaults applied."""
    raw: Amounts
    """One pod's request as nodes see it."""
    charge: Amounts
    """One pod's request as quota sees it, in the order in which Kueue visits resources."""
    topology_request: TopologyRequest | None
    explicit_topology: bool
    devices: DeviceCharges | None
    unplaced: frozenset[str] = frozenset()
    """The resources for which an older Kueue's topology placement looks for no room."""
    untracked: frozenset[str] = frozenset()
    """The resources that an older Kueue does not count as used on the pod's node."""

    @property
    def placed(self) -> Amounts:
        """Return one pod's request as topology placement sees it."""
        return _without(self.raw, self.unplaced) if self.unplaced else self.raw

    @property
    def tracked(self) -> Amounts:
        """Return what Kueue counts as used on the node of one pod."""
        return _without(self.raw, self.untracked) if self.untracked else self.raw

    @property
    def group(self) -> str | None:
        return self.topology_request.pod_set_group_name if self.topology_request else None


class WorkloadDemand(msgspec.Struct, frozen=True, eq=False):
    pod_sets: tuple[PodSetDemand, ...]
    groups: tuple[tuple[int, ...], ...]
    """The positions of the pod sets that get their flavors together."""
    shape: bytes
    """Equal for workloads that Kueue takes to be equivalent, priority aside."""
    invalid: str
    device_refusal: DeviceRefusal | None
    is_recorded: bool = False
    """The charges are the ones in the Workload's status, not ours."""

    @property
    def can_shrink(self) -> bool:
        """Tell whether a pod set allows partial admission."""
        return any(pod_set.min_count is not None for pod_set in self.pod_sets)

    @property
    def uses_devices(self) -> bool:
        return self.is_recorded or self.device_refusal is not None or any(pod_set.devices for pod_set in self.pod_sets)


def _without(requests: Amounts, names: frozenset[str]) -> Amounts:
    return {name: amount for name, amount in requests.items() if name not in names}


@lru_cache(maxsize=4096)
def visiting_order(resource: str) -> int:
    """Return the 64-bit FNV-1a hash of a resource name. Kueue visits resources, and so fails, in this order."""
    value = 0xCBF29CE484222325
    for byte in resource.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def in_visiting_order(requests: Amounts) -> Amounts:
    return {resource: requests[resource] for resource in sorted(requests, key=visiting_order)}


class Pricing:
    """Charges workloads under one configuration, once per distinct shape."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._settings = settings = kueue_settings(snapshot)
        self._resources = settings.configuration.resources
        self._reclaimable = settings.gate("ReclaimablePods")
        self._limits = namespace_limits(snapshot)
        self._demands: dict[tuple[bytes, str, tuple[str, ...]], WorkloadDemand] = {}
        self._alike: dict[tuple[bytes, bytes, tuple[str, ...]], WorkloadDemand] = {}

    def __len__(self) -> int:
        return len(self._demands)

    def demand(self, workload: Workload, queue_prefixes: tuple[str, ...] = ()) -> WorkloadDemand:
        pod_sets = workload.spec.pod_sets
        reclaimable = workload.status.reclaimable_pods if self._reclaimable else ()
        namespace = workload.metadata.namespace
        local = namespace in self._limits or any(pod_set.template.spec.resource_claims for pod_set in pod_sets)
        content = [(p.name, p.count, p.min_count, p.topology_request, p.template.spec) for p in pod_sets]
        key = (fingerprint((content, reclaimable)), namespace if local else "", queue_prefixes)
        if (demand := self._demands.get(key)) is None:
            limits = self._limits.get(namespace, _NO_LIMITS)
            specs = [pod_set.template.spec for pod_set in pod_sets]
            adjusted = [adjust(spec, limits, self._snapshot.all(RuntimeClass)) for spec in specs]
            devices = workload_device_charges(self._snapshot, namespace, specs, adjusted)
            # Namespaces often have the same LimitRanges and claim templates.
            alike = (key[0], fingerprint((limits.container, limits.pod, devices)), queue_prefixes)
            if known := self._alike.get(alike):
                # A copy, as callers remember by demand what depends on the namespace's own claims.
                demand = replace(known, pod_sets=tuple(map(replace, known.pod_sets)))
            else:
                released = {entry.name: entry.count for entry in reclaimable}
                demand = self._alike[alike] = self._price(pod_sets, adjusted, limits, devices, released, queue_prefixes)
            self._demands[key] = demand
        return demand

    def _price(
        self,
        pod_sets: tuple[PodSet, ...],
        adjusted: list[PodSpec],
        limits: NamespaceLimits,
        devices: tuple[DeviceCharges, ...] | DeviceRefusal,
        released: dict[str, int],
        queue_prefixes: tuple[str, ...],
    ) -> WorkloadDemand:
        refusal = devices if isinstance(devices, DeviceRefusal) else None
        prefixes = self._resources.exclude_resource_prefixes + queue_prefixes
        priced = []
        groups: dict[object, list[int]] = {}
        for position, (pod_set, spec) in enumerate(zip(pod_sets, adjusted, strict=True)):
            exact = transformed(exact_requests(spec), prefixes, self._resources.transformations, self._settings.release)
            claimed = None if isinstance(devices, DeviceRefusal) else devices[position]
            if claimed is not None:
                exact = {name: value for name, value in exact.items() if name not in claimed.replaced}
                for name, units in claimed.charges.items():
                    exact[name] = exact.get(name, Fraction(0)) + units
            request, raw = pod_set.topology_request, pod_requests(spec)
            uncharged, has = frozenset(raw.keys() - exact.keys()), self._settings.has
            demand = PodSetDemand(
                name=pod_set.name,
                count=max(pod_set.count - released.get(pod_set.name, 0), 0),
                min_count=pod_set.min_count,
                spec=spec,
                raw=raw,
                charge=in_visiting_order(rounded_up(exact)),
                topology_request=request,
                explicit_topology=request is not None and request.explicit,
                devices=claimed if claimed is not None and (claimed.charges or claimed.replaced) else None,
                unplaced=frozenset() if has(Rule.TOPOLOGY_PLACES_EXCLUDED) else uncharged,
                untracked=frozenset() if has(Rule.TOPOLOGY_TRACKS_EXCLUDED) else uncharged,
            )
            priced.append(demand)
            groups.setdefault(demand.group or position, []).append(position)
        problems = [f"pod set {part.name}, {problem}" for part in priced for problem in violations(part.spec, limits)]
        return WorkloadDemand(
            pod_sets=tuple(priced),
            groups=tuple(map(tuple, groups.values())),
            shape=_canonical_bytes([_shape(part) for part in priced]),
            invalid="; ".join(problems),
            device_refusal=refusal,
        )


def as_queued(demand: WorkloadDemand, workload: Workload) -> WorkloadDemand:
    """Return the demand with the charge that the Workload's status records, if it records one.

    Kueue prices device claims when it queues a workload, and keeps that charge even if the devices go.
    """
    recorded = {pod_set.name: amounts(pod_set.resources) for pod_set in workload.status.resource_requests}
    reserved = find_condition(workload.status.conditions, "QuotaReserved")
    if (
        reserved is None
        or reserved.reason != "Pending"
        or recorded.keys() != {pod_set.name for pod_set in demand.pod_sets}
    ):
        return demand
    pod_sets = tuple(
        replace(
            pod_set,
            charge=in_visiting_order(
                {name: total // (pod_set.count or 1) for name, total in recorded[pod_set.name].items()}
            ),
        )
        for pod_set in demand.pod_sets
    )
    shape = _canonical_bytes([_shape(pod_set) for pod_set in pod_sets])
    return replace(demand, pod_sets=pod_sets, shape=shape, device_refusal=None, is_recorded=True)


def _shape(pod_set: PodSetDemand) -> object:
    spec = pod_set.spec
    return (
        (pod_set.name, pod_set.count, pod_set.min_count, pod_set.charge, pod_set.topology_request),
        [
            [(container.resources.requests, container.ports) for container in kind]
            for kind in (spec.init_containers, spec.containers)
        ],
        (spec.resources.requests if spec.resources else None, spec.overhead, spec.resource_claims),
        (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
        (spec.runtime_class_name, spec.priority),
    )


def pricing(snapshot: Snapshot) -> Pricing:
    return snapshot.derived(Pricing, *SETTINGS_KINDS, *CHARGE_KINDS, "LimitRange", "RuntimeClass")
