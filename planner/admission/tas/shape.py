"""A topology request, resolved against the levels of one Topology."""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from planner.kube.workloads import SliceConstraint, TopologyRequest


class TopologyShape(Struct, frozen=True):
    """A request in level numbers, where 0 is the widest. Without slices, each pod is a slice at the lowest level."""

    level: int
    required: bool
    unconstrained: bool
    slice_level: int
    slice_size: int
    units: tuple[int, ...]
    """Per level below the slices: a domain there takes pods in multiples of this."""
    layers: tuple[SliceConstraint, ...]


def slice_layers(request: TopologyRequest | None) -> tuple[SliceConstraint, ...]:
    """Return the request's slice constraints, coarsest first, whichever fields they were written in."""
    if request is None:
        return ()
    if request.podset_slice_required_topology_constraints or request.pod_set_slice_required_topology is None:
        return request.podset_slice_required_topology_constraints
    return (SliceConstraint(request.pod_set_slice_required_topology, request.pod_set_slice_size or 0),)


def _starting_level(request: TopologyRequest | None, levels: tuple[str, ...]) -> str | None:
    if request is None:
        return None
    for named in (request.required, request.preferred):
        if named is not None:
            return named
    if slice_layers(request):
        return levels[0]
    return levels[-1] if request.unconstrained else None


@lru_cache(maxsize=4096)
def resolve_shape(request: TopologyRequest | None, implied: bool, levels: tuple[str, ...]) -> TopologyShape | str:
    """Return the request in level numbers, or Kueue's reason why no cluster could hold it."""
    layers = slice_layers(request)
    outer = layers[0] if layers else SliceConstraint(levels[-1], 1)
    if any(layer.size <= 0 for layer in layers):
        return "slice topology requested, but slice size not provided"
    start = _starting_level(request, levels)
    if start is None and implied:
        start = levels[-1]
    if start is None:
        return "topology level not specified"
    if start not in levels:
        return f"no requested topology level: {start}"
    if outer.topology not in levels:
        return f"no requested topology level for slices: {outer.topology}"
    if levels.index(start) > levels.index(outer.topology):
        return f"podset slice topology {outer.topology} is above the podset topology {start}"
    units = _inner_units(layers, levels)
    if isinstance(units, str):
        return units
    asked = request or TopologyRequest()
    return TopologyShape(
        level=levels.index(start),
        required=asked.required is not None,
        unconstrained=implied or bool(asked.unconstrained) or (asked.required is None and asked.preferred is None),
        slice_level=levels.index(outer.topology),
        slice_size=outer.size,
        units=units,
        layers=layers,
    )


def _inner_units(layers: tuple[SliceConstraint, ...], levels: tuple[str, ...]) -> tuple[int, ...] | str:
    units = [1] * len(levels)
    for outer, inner in pairwise(layers):
        if inner.topology not in levels:
            return f"no requested topology level for additional slice layer: {inner.topology}"
        above, last = levels.index(outer.topology), levels.index(inner.topology)
        if last <= above:
            return f"additional slice layer topology {inner.topology} must be at a lower level than {outer.topology}"
        if outer.size % inner.size:
            return f"additional slice layer size {inner.size} must evenly divide parent layer size {outer.size}"
        units[above + 1 : last + 1] = [inner.size] * (last - above)
    return tuple(units)
