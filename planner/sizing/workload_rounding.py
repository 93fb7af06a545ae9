"""Round workloads up to the smallest size classes that hold them, and count the padding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from planner.kube.pods import Container, ResourceRequirements
from planner.kube.quantity import Amounts, format_amount, quantity_of
from planner.kube.selectors import has_labels
from planner.kube.workloads import PodSet, Workload
from planner.sizing.catalogue import Catalogue
from planner.sizing.workload import SizeClass
from planner.sizing.workload_shapes import PodShape, PodShapes, conjunction
from planner.snapshot.snapshot import Snapshot

PADDING_COLUMNS = ("workload", "pod_set", "size_class", "resource", "requested", "rounded", "padding")
"""Amounts are for the whole pod set: millicores for `cpu`, else whole units. A DRA claim goes by its DeviceClass."""


@dataclass
class Rounding:
    changed: dict[str, Workload] = field(default_factory=dict)
    """By id, with their new pod sets."""
    unheld: list[str] = field(default_factory=list)
    """The ids of those that no class holds. They stay as they are."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """With `PADDING_COLUMNS`. Where no class holds a pod set, its class, rounded amount and padding are None."""

    def summary(self) -> str:
        totals: Counter[str] = Counter()
        for row in self.rows:
            totals[row["resource"]] += row["padding"] or 0
        parts = [f"{format_amount(name, amount)} {name}" for name, amount in sorted(totals.items()) if amount]
        return ", ".join(parts) or "nothing"


def holds(size: SizeClass, requests: Amounts, shape: PodShape, pod_set: PodSet) -> bool:
    """`requests` are the class's. It must have the same kind of GPU; a resource that it does not name is left alone."""
    if not shape.expressible or size.device_resource != shape.resource or size.pods < pod_set.count:
        return False
    if _claimed(size.claim) != _claimed(shape.claim) or (shape.claim and size.devices != shape.devices):
        return False
    topology = pod_set.topology_request
    in_slices = topology and (topology.pod_set_slice_size or topology.podset_slice_required_topology_constraints)
    return (
        not (in_slices and size.pods != pod_set.count)
        and has_labels(pod_set.template.spec.node_selector, size.node_selector)
        and all(shape.requests.get(resource, 0) <= amount for resource, amount in requests.items())
    )


def _claimed(claim: tuple[str, tuple[str, ...]] | None) -> tuple[str, str] | None:
    return (claim[0], "".join(conjunction(claim[1]).replace('"', "'").split())) if claim else None


def round_up(snapshot: Snapshot, workloads: Iterable[tuple[str, Workload]], catalogue: Catalogue) -> Rounding:
    """Each pod set goes to the class with the fewest GPUs in all, then cores, then memory, that holds it.

    A workload keeps its own topology request, node selector and tolerations. A pod set without GPUs that no class
    holds, such as a launcher, stays as it is without stopping the others.
    """
    sizes = sorted(((size, size.requests) for size in catalogue.classes), key=_bulk)
    shapes, result = PodShapes(snapshot), Rounding()
    for id, workload in sorted(workloads, key=lambda pair: pair[0]):
        parts = []
        for pod_set in workload.spec.pod_sets:
            shape = shapes.of(workload, pod_set)
            fitting = (pair for pair in sizes if pod_set.count and holds(*pair, shape, pod_set))
            parts.append((pod_set, shape, next(fitting, None)))
        stuck = any(one.count and not fit and (shape.devices or not shape.expressible) for one, shape, fit in parts)
        if stuck or not any(fit for _, _, fit in parts):
            result.unheld.append(id)
            parts = [(pod_set, shape, None) for pod_set, shape, _ in parts]
        pod_sets = []
        for pod_set, shape, fit in parts:
            size, requests = (fit[0], shape.requests | fit[1]) if fit else (None, shape.requests)
            result.rows += _rows(id, pod_set, shape, size, requests)
            grows = size and (size.pods, requests) != (pod_set.count, shape.requests)
            pod_sets.append(_resized(pod_set, size.pods, requests) if size and grows else pod_set)
        if tuple(pod_sets) != workload.spec.pod_sets:
            result.changed[id] = replace(workload, spec=replace(workload.spec, pod_sets=tuple(pod_sets)))
    return result


def _bulk(pair: tuple[SizeClass, Amounts]) -> tuple[int, int, int, int, int, str]:
    size, requests = pair
    cpu, memory = (size.pods * requests.get(resource, 0) for resource in ("cpu", "memory"))
    return size.pods * size.devices, cpu, memory, size.pods, len(requests), size.name


def _rows(id: str, pod_set: PodSet, shape: PodShape, size: SizeClass | None, requests: Amounts) -> list[dict[str, Any]]:
    alike = {"pods": 1} | ({shape.claim[0]: shape.devices} if shape.claim else {})
    rows = []
    for resource, each in sorted((requests | alike).items()):
        requested = (shape.requests | alike).get(resource, 0) * pod_set.count
        outcome = (each * size.pods, each * size.pods - requested) if size else (None, None)
        values = (id, pod_set.name, size.name if size else None, resource, requested, *outcome)
        rows.append(dict(zip(PADDING_COLUMNS, values, strict=True)))
    return rows


def _resized(pod_set: PodSet, pods: int, requests: Amounts) -> PodSet:
    """One container stands for them all, as only the pod's total counts."""
    spec = pod_set.template.spec
    quantities = {resource: quantity_of(resource, amount) for resource, amount in requests.items()}
    container = Container(
        name=spec.containers[0].name if spec.containers else "main",
        resources=ResourceRequirements(quantities, quantities),
        ports=tuple(port for one in spec.containers for port in one.ports),
    )
    spec = replace(spec, containers=(container,), init_containers=(), resources=None)
    return replace(pod_set, count=pods, template=replace(pod_set.template, spec=spec))
