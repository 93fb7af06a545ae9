"""Nodes as arrays: their capacity, what is held on them, and which of them a selector picks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from planner.kube.core import Node
from planner.kube.quantity import Amounts, amount
from planner.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from planner.kube.taints import Taint, Toleration, first_untolerated
from planner.snapshot.snapshot import Snapshot

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]

# Far above any real node, and low enough that a sum over a fleet stays within 64 bits.
MAX_NODE_AMOUNT = 2**49


class NodeIndex:
    """The nodes in name order. The masks and columns that it hands out are shared: never write to them."""

    def __init__(self, nodes: Iterable[Node], earlier: NodeIndex | None = None) -> None:
        """Index the nodes. Given an `earlier` index of the same names, read only the nodes that differ from it."""
        self.nodes = sorted(nodes, key=lambda node: node.metadata.name)
        self.names = [node.metadata.name for node in self.nodes]
        self._earlier = earlier if earlier is not None and earlier.names == self.names else None
        self._changed = list(range(len(self.nodes)))
        if self._earlier is None:
            self.position: dict[str, int] = {name: position for position, name in enumerate(self.names)}
        else:
            self.position = self._earlier.position
            self._changed = [at for at, node in enumerate(self._earlier.nodes) if node is not self.nodes[at]]
        self.everything: Mask = np.ones(len(self.nodes), dtype=bool)
        self.ready: Mask = self.everything.copy() if self._earlier is None else self._earlier.ready.copy()
        self.ready[self._changed] = [self.nodes[at].ready for at in self._changed]
        self.cordoned: Mask = np.array([node.spec.unschedulable for node in self.nodes], dtype=bool)
        self._columns: dict[str, Column] = {}
        self._labels: dict[str, tuple[dict[str | None, int], Column]] = {}
        self._affinities: dict[NodeSelector, Mask] = {}
        self._tolerations: dict[tuple[Toleration, ...], Mask] = {}
        self._taint_sets: dict[tuple[Taint, ...], list[int]] = {}
        for position, node in enumerate(self.nodes):
            if node.spec.taints:
                self._taint_sets.setdefault(node.spec.taints, []).append(position)

    def __len__(self) -> int:
        return len(self.nodes)

    def allocatable(self, resource: str) -> Column:
        if resource not in self._columns:
            earlier = self._earlier
            column = np.zeros(len(self), dtype=np.int64) if earlier is None else earlier.allocatable(resource).copy()
            quantities = (self.nodes[at].allocatable.get(resource) for at in self._changed)
            column[self._changed] = [
                min(amount(resource, quantity), MAX_NODE_AMOUNT) if quantity else 0 for quantity in quantities
            ]
            self._columns[resource] = column
        return self._columns[resource]

    def label_codes(self, key: str) -> tuple[dict[str | None, int], Column]:
        """Return a code for each distinct value of a label (None for a missing label), and each node's code."""
        if key not in self._labels and (earlier := self._earlier) is not None:
            changed = ((earlier.nodes[at].metadata.labels, self.nodes[at].metadata.labels) for at in self._changed)
            if all(before.get(key) == after.get(key) for before, after in changed):
                self._labels[key] = earlier.label_codes(key)
        if key not in self._labels:
            codes: dict[str | None, int] = {}
            column = [codes.setdefault(node.metadata.labels.get(key), len(codes)) for node in self.nodes]
            self._labels[key] = codes, np.array(column, dtype=np.int64)
        return self._labels[key]

    def with_labels(self, wanted: Mapping[str, str]) -> Mask:
        mask = self.everything
        for key, value in wanted.items():
            codes, column = self.label_codes(key)
            mask = mask & (column == codes.get(value, -1))
        return mask

    def meeting(self, requirement: Requirement) -> Mask:
        codes, column = self.label_codes(requirement.key)
        return np.array([requirement.accepts(value) for value in codes], dtype=bool)[column]

    def in_term(self, term: NodeSelectorTerm) -> Mask:
        mask = self.everything & bool(term.match_expressions or term.match_fields)
        for requirement in term.match_expressions:
            mask &= self.meeting(requirement)
        for requirement in term.match_fields:
            mask &= np.array([requirement.accepts(name) for name in self.names], dtype=bool)
        return mask

    def with_affinity(self, affinity: NodeSelector | None) -> Mask:
        if affinity is None:
            return self.everything
        if affinity not in self._affinities:
            mask = ~self.everything
            for term in affinity.node_selector_terms:
                mask |= self.in_term(term)
            self._affinities[affinity] = mask
        return self._affinities[affinity]

    def tolerated_by(self, tolerations: tuple[Toleration, ...]) -> Mask:
        if tolerations not in self._tolerations:
            mask = self.everything.copy()
            for taints, positions in self._taint_sets.items():
                if first_untolerated(taints, tolerations):
                    mask[positions] = False
            self._tolerations[tolerations] = mask
        return self._tolerations[tolerations]

    def disliked_by(self, tolerations: tuple[Toleration, ...]) -> Column | None:
        """Count each node's `PreferNoSchedule` taints that are not tolerated. Return None if no node has any."""
        counts = None
        for taints, positions in self._taint_sets.items():
            soft = [taint for taint in taints if taint.effect == "PreferNoSchedule"]
            if count := sum(not any(toleration.tolerates(taint) for toleration in tolerations) for taint in soft):
                counts = np.zeros(len(self), dtype=np.int64) if counts is None else counts
                counts[positions] = count
        return counts


def node_index(snapshot: Snapshot) -> NodeIndex:
    return snapshot.derived(_build_index, "Node")


def _build_index(snapshot: Snapshot) -> NodeIndex:
    first = snapshot.derived(_first_index)
    index = NodeIndex(snapshot.all(Node).values(), first[0] if first else None)
    if not first:
        first.append(index)
    return index


def _first_index(_: Snapshot) -> list[NodeIndex]:
    """Return a holder for the first index, which all changed copies of a snapshot share."""
    return []


class NodeLoad:
    """Amounts held per node name. They outlive any one index, so nodes can come and go."""

    def __init__(self) -> None:
        self.by_node: dict[str, Amounts] = {}
        self._index: NodeIndex | None = None
        self._columns: dict[str, Column] = {}

    def add(self, node: str, requests: Amounts, times: int = 1) -> None:
        """Add the requests of `times` pods to the node. A negative `times` takes them off again."""
        held = self.by_node.setdefault(node, {})
        position = self._index.position.get(node) if self._index else None
        for resource, request in requests.items():
            total = held[resource] = held.get(resource, 0) + request * times
            if position is not None and resource in self._columns:
                self._columns[resource][position] = min(total, MAX_NODE_AMOUNT)

    def column(self, index: NodeIndex, resource: str) -> Column:
        if self._index is None or index.position is not self._index.position:
            self._index, self._columns = index, {}
        if resource not in self._columns:
            nothing: Amounts = {}
            totals = (self.by_node.get(name, nothing).get(resource, 0) for name in index.names)
            self._columns[resource] = np.array([min(total, MAX_NODE_AMOUNT) for total in totals], dtype=np.int64)
        return self._columns[resource]
