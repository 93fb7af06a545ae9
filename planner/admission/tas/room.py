"""How many of a pod set's pods and slices each domain has room for."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from planner.admission.tas.capacity import MAX_AMOUNT, Columns, pods_that_fit
from planner.admission.tas.shape import TopologyShape
from planner.admission.tas.tree import DomainTree
from planner.kube.quantity import Amounts
from planner.snapshot.nodes import Column, Mask


class Counts(Struct, frozen=True):
    """The room in each domain of one level."""

    pods: Column
    places: Column
    """What the level hands out: slices down to the slice level, and that level's units below it."""


class DomainRoom:
    """The room for one pod set in each domain. Levels are summed from the leaves up, on demand."""

    def __init__(
        self,
        tree: DomainTree,
        shape: TopologyShape,
        free: Columns,
        worker: Amounts,
        leader: Amounts | None,
        eligible: Mask | None,
    ) -> None:
        self.tree, self.shape = tree, shape
        self.free, self.worker = free, worker
        self.has_leader = leader is not None
        pods = pods_that_fit(free, worker)
        if eligible is not None:
            pods *= eligible
        self._alone = {tree.lowest: self._counts(tree.lowest, pods)}
        self._led: dict[int, tuple[Mask, Counts]] = {}
        if leader is not None:
            can_lead = pods_that_fit(free, leader) > 0
            if eligible is not None:
                can_lead &= eligible
            left = {resource: free[resource] - min(leader.get(resource, 0), MAX_AMOUNT) for resource in worker}
            beside = np.where(can_lead, pods_that_fit(left, worker), pods)
            self._led[tree.lowest] = can_lead, self._counts(tree.lowest, beside)

    def place_size(self, level: int) -> int:
        shape = self.shape
        return shape.slice_size if level <= shape.slice_level else shape.units[level]

    def alone(self, level: int) -> Counts:
        """Return the room for workers in each domain of the level, without a leader."""
        if level not in self._alone:
            below, firsts = self.alone(level + 1), self.tree.first_children[level]
            pods = np.add.reduceat(self._usable(level + 1, below), firsts)
            if level < self.shape.slice_level and self.shape.slice_size > 1:
                self._alone[level] = Counts(pods, np.add.reduceat(below.places, firsts))
            else:
                self._alone[level] = self._counts(level, pods)
        return self._alone[level]

    def led(self, level: int) -> tuple[Mask, Counts]:
        """Return which domains can take the leader, and their room for workers once it is placed best."""
        if level not in self._led:
            child_leads, child_led = self.led(level + 1)
            child, firsts = self.alone(level + 1), self.tree.first_children[level]
            can_lead = np.logical_or.reduceat(child_leads, firsts)

            def less_least_loss(total: Column, loss: Column) -> Column:
                least = np.minimum.reduceat(np.where(child_leads, loss, MAX_AMOUNT), firsts)
                return np.where(can_lead, total - least, 0)

            alone = self.alone(level)
            pods = less_least_loss(alone.pods, self._usable(level + 1, child) - self._usable(level + 1, child_led))
            if level < self.shape.slice_level:
                counts = Counts(pods, less_least_loss(alone.places, child.places - child_led.places))
            else:
                counts = self._counts(level, pods)
            self._led[level] = can_lead, counts
        return self._led[level]

    def _counts(self, level: int, pods: Column) -> Counts:
        size = self.place_size(level)
        return Counts(pods, pods if size == 1 else pods // size)

    def _usable(self, level: int, counts: Counts) -> Column:
        unit = self.shape.units[level]
        return counts.pods if unit == 1 else counts.places * unit
