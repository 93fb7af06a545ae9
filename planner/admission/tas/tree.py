"""The domains of one topology flavor. Nothing here depends on usage."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from planner.admission.tas.model import PlacementRequest
from planner.errors import InputError
from planner.kube.pods import Affinity, NodeAffinity, PodSpec
from planner.kube.queues import KueueTopology, ResourceFlavor
from planner.kube.selectors import HOSTNAME, NodeSelector, has_labels
from planner.kube.taints import Toleration
from planner.kube.validation.basics import check_template_spec
from planner.kube.workloads import Domain
from planner.snapshot.nodes import Column, Mask, NodeIndex, node_index
from planner.snapshot.snapshot import Snapshot


class TopologyFlavor(Struct, frozen=True):
    name: str
    topology: str
    levels: tuple[str, ...]
    node_labels: Mapping[str, str]
    tolerations: tuple[Toleration, ...]

    @property
    def by_host(self) -> bool:
        """Tell whether the lowest level is the host. Only then does Kueue filter nodes and share usage."""
        return self.levels[-1] == HOSTNAME

    def selects(self, labels: Mapping[str, str]) -> bool:
        return has_labels(labels, self.node_labels) and all(level in labels for level in self.levels)


class DomainTree:
    """A flavor's domains, numbered in path order on each level, so that a domain's children are consecutive."""

    def __init__(self, index: NodeIndex, flavor: TopologyFlavor) -> None:
        self.index, self.flavor = index, flavor
        self.lowest = len(flavor.levels) - 1
        self.assigned_levels = flavor.levels[-1:] if flavor.by_host else flavor.levels
        leaves = _leaves(index, flavor)
        self.paths: list[list[Domain]] = [[path for path, _ in leaves]]
        self.child_bounds: list[list[int]] = []
        """Per level but the lowest: domain `d` has the children `bounds[d]` up to `bounds[d + 1]`."""
        for _ in range(self.lowest):
            first_child: dict[Domain, int] = {}
            for child, path in enumerate(self.paths[0]):
                first_child.setdefault(path[:-1], child)
            self.child_bounds.insert(0, [*first_child.values(), len(self.paths[0])])
            self.paths.insert(0, list(first_child))
        self.first_children = [np.array(bounds[:-1], dtype=np.int64) for bounds in self.child_bounds]
        self.numbers = np.arange(len(leaves), dtype=np.int64)
        self.domains = [path[-len(self.assigned_levels) :] for path, _ in leaves]
        """Each leaf as an assignment names it."""
        self.leaf_of = {domain: leaf for leaf, domain in enumerate(self.domains)}
        self.leaf_of_node = {index.names[node]: leaf for leaf, (_, nodes) in enumerate(leaves) for node in nodes}
        self._nodes = np.array([node for _, nodes in leaves for node in nodes], dtype=np.int64)
        sizes = np.array([len(nodes) for _, nodes in leaves], dtype=np.int64)
        self._first_nodes = np.cumsum(sizes) - sizes
        self.leaf_nodes: Column = self._nodes[self._first_nodes]
        """The node whose labels and taints stand for each leaf."""
        self._eligible: dict[tuple[Any, ...], Mask | str | None] = {}

    def per_leaf(self, per_node: Column) -> Column:
        return np.add.reduceat(per_node[self._nodes], self._first_nodes)

    def children(self, level: int, parents: list[int]) -> Column:
        bounds = self.child_bounds[level]
        runs = [self.numbers[bounds[parent] : bounds[parent + 1]] for parent in sorted(parents)]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def path_of(self, domain: Domain) -> Domain:
        return self.paths[-1][self.leaf_of[domain]]

    def leaves_within(self, path: Domain) -> Mask:
        return np.array([leaf[: len(path)] == path for leaf in self.paths[-1]], dtype=bool)

    def filters(self, request: PlacementRequest) -> tuple[Mask, Mask, Mask]:
        """Return three masks: the leaves that pass the taints, the node selector and the affinity."""
        index, nodes = self.index, self.leaf_nodes
        if not self.flavor.by_host:
            return (index.everything[nodes],) * 3
        return (
            index.tolerated_by(request.tolerations + self.flavor.tolerations)[nodes],
            index.with_labels(request.node_selector)[nodes],
            index.with_affinity(request.affinity)[nodes],
        )

    def eligible(self, request: PlacementRequest) -> Mask | str | None:
        """Return the leaves that pass every filter (None if all do), or why the selectors are invalid."""
        key = (request.tolerations, request.affinity, *request.node_selector.items())
        try:
            return self._eligible[key]
        except KeyError:
            tolerated, selected, affine = self.filters(request)
            mask = tolerated & selected & affine
            problem = _selector_problem(request.node_selector if self.flavor.by_host else {}, request.affinity)
            return self._eligible.setdefault(key, problem or (None if mask.all() else mask))


def _selector_problem(node_selector: Mapping[str, str], affinity: NodeSelector | None) -> str:
    spec = PodSpec(node_selector=dict(node_selector), affinity=Affinity(NodeAffinity(affinity)))
    try:
        check_template_spec(spec, "spec")
    except InputError as error:
        return f"invalid node selectors: {error}"
    return ""


def _leaves(index: NodeIndex, flavor: TopologyFlavor) -> list[tuple[Domain, list[int]]]:
    """Return each leaf's path and node positions. Nodes with the same hostname label are one leaf."""
    members = index.ready & ~index.cordoned & index.with_labels(flavor.node_labels)
    naming = -1 if flavor.by_host else 0
    leaves: dict[Domain, tuple[Domain, list[int]]] = {}
    for position in np.flatnonzero(members).tolist():
        labels = index.nodes[position].metadata.labels
        path = tuple([labels[level] for level in flavor.levels if level in labels])
        if len(path) == len(flavor.levels):
            leaves.setdefault(path[naming:], (path, []))[1].append(position)
    return sorted(leaves.values())


class Layout:
    """A snapshot's topology flavors, with trees built on first use."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._trees: dict[str, DomainTree] = {}
        topologies = snapshot.all(KueueTopology)
        self.flavors = {
            name: TopologyFlavor(name, topology.name, topology.levels, flavor.spec.node_labels, flavor.spec.tolerations)
            for name, flavor in sorted(snapshot.all(ResourceFlavor).items())
            if (topology := topologies.get(flavor.spec.topology_name)) and topology.levels
        }

    def tree(self, flavor: str) -> DomainTree:
        if flavor not in self._trees:
            self._trees[flavor] = DomainTree(node_index(self._snapshot), self.flavors[flavor])
        return self._trees[flavor]


def topology_layout(snapshot: Snapshot) -> Layout:
    return snapshot.derived(Layout, "Node", "ResourceFlavor", "Topology")
