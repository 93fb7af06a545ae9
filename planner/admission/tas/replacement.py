"""Where the pods of a failed node may go, so that the rest of their pod set can stay put."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from planner.admission.tas.attempt import Attempt
from planner.admission.tas.capacity import FreeCapacity
from planner.admission.tas.model import PlacementRequest, TopologyUse
from planner.admission.tas.shape import TopologyShape, resolve_shape
from planner.admission.tas.tree import DomainTree
from planner.kube.workloads import Domain


def replacement_attempt(
    capacity: FreeCapacity,
    request: PlacementRequest,
    kept: Mapping[Domain, int],
    lost: int,
    assumed: Sequence[TopologyUse],
) -> Attempt | str:
    """Return the attempt that places `lost` pods beside the `kept` ones, or why Kueue will not try."""
    tree = capacity.tree
    for domain in kept:
        if domain not in tree.leaf_of:
            return (
                "Cannot replace the node, because the existing topologyAssignment is invalid, "
                f"as it contains the stale domain {domain[0]}"
            )
    shape = resolve_shape(request.topology_request, request.implied, tree.flavor.levels)
    if isinstance(shape, str):
        return shape
    request = replace(request, count=lost)
    home = _home(tree, shape, kept, lost)
    if home is None:
        return Attempt(capacity, request, assumed=assumed)
    if request.topology_request and lost % shape.slice_size:
        # Part of a slice is missing: only the finest layer that the lost pods still fill is kept.
        whole = next((layer for layer in reversed(shape.layers) if lost % layer.size == 0), None)
        relaxed = replace(
            request.topology_request,
            podset_slice_required_topology_constraints=(),
            pod_set_slice_required_topology=whole.topology if whole else None,
            pod_set_slice_size=whole.size if whole else 1,
        )
        request = replace(request, topology_request=relaxed)
    return Attempt(capacity, request, assumed=assumed, within=tree.leaves_within(home))


def _home(tree: DomainTree, shape: TopologyShape, kept: Mapping[Domain, int], lost: int) -> Domain | None:
    """Return the domain that replacements must stay in: that of the finest broken slice, else the required one."""
    if not kept:
        return None
    if lost % shape.slice_size == 0:
        return tree.path_of(next(iter(kept)))[: shape.level + 1] if shape.required else None
    broken = next(layer for layer in reversed(shape.layers) if lost % layer.size)
    depth = tree.flavor.levels.index(broken.topology) + 1
    pods: Counter[Domain] = Counter()
    for domain, count in kept.items():
        pods[tree.path_of(domain)[:depth]] += count
    return next((path for path, count in pods.items() if (count + lost) % broken.size == 0), None)


def merged(tree: DomainTree, kept: Mapping[Domain, int], added: Mapping[Domain, int]) -> dict[Domain, int]:
    counts = Counter(kept) + Counter(added)
    return {domain: counts[domain] for domain in sorted(counts, key=tree.leaf_of.__getitem__)}
