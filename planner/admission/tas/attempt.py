"""One attempt to place a pod set, or a leader together with its workers."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from planner.admission.tas.capacity import FreeCapacity
from planner.admission.tas.model import PlacementRequest, Placements, PodSetPlacement, TopologyUse, with_pod_slot
from planner.admission.tas.room import DomainRoom
from planner.admission.tas.search import DomainSearch, Shortfall
from planner.admission.tas.shape import resolve_shape
from planner.snapshot.nodes import Mask


class Attempt(Struct):
    capacity: FreeCapacity
    workers: PlacementRequest
    leader: PlacementRequest | None = None
    assumed: Sequence[TopologyUse] = ()
    """What the workload's earlier pod sets took."""
    empty: bool = False
    within: Mask | None = None
    """The leaves to which a replacement is confined."""

    def room(self) -> DomainRoom | str:
        """Return the room in each domain, or why the request is invalid. The workers' filters apply to the leader."""
        tree, workers = self.capacity.tree, self.workers
        shape = resolve_shape(workers.topology_request, workers.implied, tree.flavor.levels)
        if isinstance(shape, str):
            return shape
        eligible = tree.eligible(workers)
        if isinstance(eligible, str):
            return eligible
        if self.within is not None:
            eligible = self.within if eligible is None else eligible & self.within
        worker = with_pod_slot(workers.requests)
        leader = with_pod_slot(self.leader.requests) if self.leader else None
        free = self.capacity.columns(worker | leader if leader else worker, empty=self.empty, assumed=self.assumed)
        return DomainRoom(tree, shape, free, worker, leader, eligible)

    def run(self, *, mixed_profile: bool) -> Placements | str:
        """Return the placements, or Kueue's reason why there are none."""
        tree, room = self.capacity.tree, self.room()
        if isinstance(room, str):
            return room
        if not tree.domains:
            return f"no topology domains at level: {tree.flavor.levels[room.shape.level]}"
        found = DomainSearch(room, least_free=mixed_profile and room.shape.unconstrained).run(self.workers.count)
        if isinstance(found, Shortfall):
            return _shortfall_reason(room, self.workers.count, found)
        counts = {tree.domains[leaf]: pods for leaf, pods in found.places.items()}
        placed = {self.workers.name: PodSetPlacement(tree.assigned_levels, counts)}
        if self.leader and found.leader is not None:
            placed[self.leader.name] = PodSetPlacement(tree.assigned_levels, {tree.domains[found.leader]: 1})
        return placed


def _shortfall_reason(room: DomainRoom, count: int, shortfall: Shortfall) -> str:
    tree, shape = room.tree, room.shape
    topology = f'topology "{tree.flavor.topology}"'
    if len(shape.layers) <= 1:
        wanted = f"{count // shape.slice_size} {'pod' if shape.slice_size == 1 else 'slice'}(s)"
        if shortfall.slices:
            return f"{topology} allows to fit only {shortfall.slices} out of {wanted}"
        return f"{topology} doesn't allow to fit any of {wanted}"
    level = shortfall.level
    first = int(room.alone(level).places.argmax())
    end = first + 1
    parts = [f"{topology} doesn't allow to fit"]
    for layer in shape.layers:
        while tree.flavor.levels[level] != layer.topology:
            first, end = tree.child_bounds[level][first], tree.child_bounds[level][end]
            level += 1
        fitting = room.alone(level).places[first:end].sum()
        parts.append(f"{fitting}/{count // layer.size} slice(s) fit on level {layer.topology}")
    return "; ".join(parts)
