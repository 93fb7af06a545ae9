"""What is free in each leaf of a flavor, kept up to date as usage changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat

import numpy as np

from planner.admission.tas.model import TopologyUse, with_pod_slot
from planner.admission.tas.tree import DomainTree
from planner.kube.quantity import Amounts
from planner.kube.workloads import Domain
from planner.snapshot.nodes import Column, NodeLoad

# Beyond any real domain; it keeps an absurd request from overflowing the arrays.
MAX_AMOUNT = 2**56

Columns = dict[str, Column]
"""Per resource, an amount for each leaf."""


class DomainUsage:
    """The amounts held, by resource and domain name. They are kept when nodes come and go."""

    def __init__(self) -> None:
        self._held: defaultdict[str, dict[Domain, int]] = defaultdict(dict)
        self._not_summed: dict[int, tuple[TopologyUse, int]] = {}
        """By identity. Most uses are taken back before anyone reads the sums."""

    def add(self, use: TopologyUse, times: int) -> None:
        if earlier := self._not_summed.pop(id(use), None):
            times += earlier[1]
        if times:
            self._not_summed[id(use)] = use, times

    @property
    def held(self) -> Mapping[str, Mapping[Domain, int]]:
        while self._not_summed:
            _, (use, times) = self._not_summed.popitem()
            for resource, per_pod in with_pod_slot(use.requests).items():
                held = self._held[resource]
                for domain, count in use.counts.items():
                    held[domain] = held.get(domain, 0) + min(per_pod * count, MAX_AMOUNT) * times
        return self._held


class FreeCapacity:
    """The free amounts in each leaf. They are built on first use; the owner must then report every change."""

    def __init__(self, tree: DomainTree, foreign: NodeLoad, usages: Sequence[DomainUsage]) -> None:
        self.tree, self._foreign, self._usages = tree, foreign, usages
        self._when_empty: Columns = {}
        self._now: Columns = {}

    def columns(self, resources: Iterable[str], *, empty: bool = False, assumed: Sequence[TopologyUse] = ()) -> Columns:
        """Return the free amounts of at least these resources, less the `assumed` usage. Do not modify them."""
        kept = self._when_empty if empty else self._now
        for resource in resources:
            if resource not in kept:
                self._build(resource)
        if not assumed:
            return kept
        free = {resource: kept[resource].copy() for resource in resources}
        for use in assumed:
            self._subtract(free, with_pod_slot(use.requests), use.counts, 1)
        return free

    def add_usage(self, use: TopologyUse, times: int) -> None:
        self._subtract(self._now, with_pod_slot(use.requests), use.counts, times)

    def add_foreign(self, node: str, taken: Amounts, times: int) -> None:
        for columns in (self._when_empty, self._now):
            self._subtract(columns, taken, {self.tree.domains[self.tree.leaf_of_node[node]]: 1}, times)

    def _subtract(self, columns: Columns, taken: Amounts, counts: Mapping[Domain, int], times: int) -> None:
        leaf_of = self.tree.leaf_of
        for domain, count in counts.items():
            leaf = leaf_of.get(domain)
            if leaf is not None:
                for resource, per_pod in taken.items():
                    if resource in columns:
                        column, amount = columns[resource], per_pod * count
                        column[leaf] = column.item(leaf) - (amount if amount < MAX_AMOUNT else MAX_AMOUNT) * times

    def _build(self, resource: str) -> None:
        tree = self.tree
        free = tree.per_leaf(tree.index.allocatable(resource) - self._foreign.column(tree.index, resource))
        self._when_empty[resource], self._now[resource] = free, free.copy()
        for usage in self._usages:
            if held := usage.held.get(resource):
                self._now[resource] -= np.fromiter(map(held.get, tree.domains, repeat(0)), np.int64, len(free))


def pods_that_fit(free: Columns, taken: Amounts) -> Column:
    """Return how many pods fit in each leaf. `taken` is one pod's request, including its `pods` slot."""
    pods: Column | None = None
    for resource, per_pod in taken.items():
        fitting = free[resource] if per_pod == 1 else free[resource] // _scalar(per_pod)
        pods = fitting if pods is None else np.minimum(pods, fitting)
    assert pods is not None
    return np.maximum(pods, _scalar(0))


@lru_cache(maxsize=4096)
def _scalar(amount: int) -> Column:
    """Return the amount as an array of no dimensions. Converting an int takes numpy as long as the division."""
    return np.array(min(amount, MAX_AMOUNT), dtype=np.int64)
