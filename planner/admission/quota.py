"""Quota arithmetic on a tree of cohorts and ClusterQueues."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache

from planner.kube.quantity import MAX_AMOUNT, NANO, amount
from planner.kube.queues import ClusterQueueSpec, CohortSpec

Pair = tuple[str, str]
"""A flavor and a resource."""
Usage = dict[Pair, int]


@lru_cache(maxsize=4096)
def pair_of(flavor: str, resource: str) -> Pair:
    """Return the same tuple for equal pairs. A dict finds a key several times faster if it is the very same object."""
    return flavor, resource


class QuotaNode:
    """A cohort or a ClusterQueue. Only `usage` changes once the tree is sealed."""

    is_queue = False

    def __init__(self, name: str, spec: ClusterQueueSpec | CohortSpec) -> None:
        self.name = name
        self.weight = spec.fair_sharing.weight.nanos / NANO
        self.parent: QuotaNode | None = None
        self.root = self
        self.children: list[QuotaNode] = []
        self.height = 0
        self.nominal: Usage = {}
        self.borrowing_limit: Usage = {}
        self.lending_limit: Usage = {}
        for group in spec.resource_groups:
            for flavor in group.flavors:
                for quota in flavor.resources:
                    pair = pair_of(flavor.name, quota.name)
                    self.nominal[pair] = amount(quota.name, quota.nominal_quota)
                    if quota.borrowing_limit is not None:
                        self.borrowing_limit[pair] = amount(quota.name, quota.borrowing_limit)
                    if quota.lending_limit is not None:
                        self.lending_limit[pair] = amount(quota.name, quota.lending_limit)
        self.subtree: Usage = dict(self.nominal)
        """Its nominal quota plus what its children lend."""
        self.kept: Usage = {}
        """The part of `subtree` that a lending limit keeps from the parent."""
        self.usage: Usage = {}
        """For a cohort, what its children use beyond the quota that they keep."""
        self._potential: Usage = {}

    def seal(self, root: QuotaNode) -> None:
        """Sum quota and usage up from the leaves."""
        self.root = root
        for child in self.children:
            child.seal(root)
            self.height = max(self.height, child.height + 1)
            for pair, quota in child.subtree.items():
                self.subtree[pair] = self.subtree.get(pair, 0) + quota - child.kept.get(pair, 0)
            for pair, used in child.usage.items():
                self.usage[pair] = self.usage.get(pair, 0) + max(used - child.kept.get(pair, 0), 0)
        self.kept = {pair: max(self.subtree[pair] - limit, 0) for pair, limit in self.lending_limit.items()}

    def ancestors(self) -> Iterator[QuotaNode]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def walk(self) -> Iterator[QuotaNode]:
        """Yield this node and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def add(self, usage: Mapping[Pair, int], times: int = 1) -> None:
        """Use more quota, or with `times` of -1 give it back."""
        for pair, quantity in usage.items():
            change = quantity * times
            node: QuotaNode | None = self
            while node is not None and change:
                before = node.usage.get(pair, 0)
                node.usage[pair] = before + change
                if node.kept and (kept := node.kept.get(pair)):
                    change = max(before + change - kept, 0) - max(before - kept, 0)
                node = node.parent

    def kept_and_free(self, pair: Pair) -> int:
        return max(self.kept.get(pair, 0) - self.usage.get(pair, 0), 0)

    def available(self, pair: Pair) -> int:
        """Return how much more it could use now, borrowing included. The result is negative when overdrawn."""
        used = self.usage.get(pair, 0)
        if self.parent is None:
            return self.subtree.get(pair, 0) - used
        from_parent = self.parent.available(pair)
        kept = self.kept.get(pair, 0)
        if (limit := self.borrowing_limit.get(pair)) is not None:
            within_limit = self.subtree[pair] - (used if used > kept else kept) + limit
            if within_limit < from_parent:
                from_parent = within_limit
        return from_parent + kept - used if kept > used else from_parent

    def own_room(self, pair: Pair) -> int:
        """Return the most that it could add to its usage, however much the other queues give back."""
        limit = self.borrowing_limit.get(pair) if self.parent else 0
        return MAX_AMOUNT if limit is None else self.subtree.get(pair, 0) - self.usage.get(pair, 0) + limit

    def potential(self, pair: Pair) -> int:
        """Return the most that it could use if the whole cohort tree were empty."""
        if pair not in self._potential:
            most = self.subtree.get(pair, 0)
            if self.parent is not None:
                reachable = self.kept.get(pair, 0) + self.parent.potential(pair)
                limit = self.borrowing_limit.get(pair)
                most = reachable if limit is None else min(reachable, most + limit)
            self._potential[pair] = most
        return self._potential[pair]

    def borrows(self, pair: Pair, extra: int = 0) -> bool:
        return self.usage.get(pair, 0) + extra > self.subtree.get(pair, 0)

    def borrows_any(self, pairs: frozenset[Pair]) -> bool:
        for pair in pairs:  # noqa: SIM110 (the innermost loop of preemption; a generator costs twice as much)
            if self.usage.get(pair, 0) > self.subtree.get(pair, 0):
                return True
        return False

    def borrow_height(self, pair: Pair, extra: int) -> tuple[int, bool]:
        """Return the height of the lowest subtree with room for `extra`, and whether that subtree has a parent."""
        node = self
        while node.parent is not None and node.borrows(pair, extra):
            extra -= node.kept_and_free(pair)
            node = node.parent
        return node.height, node.parent is not None

    @cached_property
    def lendable(self) -> dict[str, int]:
        """Return, for each resource summed over flavors, the most that this node could lend to a child."""
        total: dict[str, int] = {}
        for pair in self.root.subtree:
            total[pair[1]] = total.get(pair[1], 0) + self.potential(pair)
        return total
