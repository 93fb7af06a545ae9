"""Why a placement failed: the best domain of each level, and the nodes that each filter removed."""

from __future__ import annotations

from copy import deepcopy
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from planner.admission.tas.attempt import Attempt
from planner.admission.tas.capacity import MAX_AMOUNT
from planner.admission.tas.room import DomainRoom
from planner.admission.tas.tree import DomainTree
from planner.kube.taints import first_untolerated
from planner.kube.workloads import Domain
from planner.snapshot.nodes import Mask
from planner.text import counted

NodeFilter = Literal[
    "flavor labels", "missing level label", "not ready", "cordoned", "taint", "selector", "affinity", "resource"
]
_KUEUE_WORDS = {
    "taint": 'taint "{}"',
    "selector": "nodeSelector",
    "affinity": "affinity",
    "resource": 'resource "{}"',
}
_OUR_WORDS = {
    "missing level label": "without the label {}",
    "not ready": "not ready",
    "cordoned": "cordoned",
    "taint": "with the taint {}",
    "selector": "outside the node selector",
    "affinity": "outside the node affinity",
    "resource": "with insufficient {}",
}


class Removal(NamedTuple):
    """The nodes that one filter removed. A node counts once, under the first filter that removes it."""

    filter: NodeFilter
    detail: str
    """The level label, taint or resource; empty for the other filters."""
    nodes: int


class BestDomain(NamedTuple):
    level: str
    domain: Domain
    """Its full path."""
    pods: int
    """The workers that fit there, in whole slices and beside their leader."""


class Explanation(Struct, frozen=True):
    pod_set: str
    flavor: str
    count: int
    reason: str
    """The start of Kueue's message."""
    best: tuple[BestDomain, ...] = ()
    """Widest level first."""
    nodes: int = 0
    """In the whole cluster."""
    removed: tuple[Removal, ...] = ()
    counted_by_kueue: str = ""
    """The end of Kueue's message, which blames a full node on the first resource by alphabet."""

    @property
    def message(self) -> str:
        """Return the whole message, as Kueue words it."""
        return self.reason + self.counted_by_kueue

    def __str__(self) -> str:
        """Return the reason, with each of the flavor's nodes that cannot take a pod under one cause."""
        parts = [self.reason]
        if removed := [removal for removal in self.removed if removal.filter != "flavor labels"]:
            of_flavor = self.nodes - sum(removal.nodes for removal in self.removed if removal not in removed)
            causes = (f"{nodes} {_OUR_WORDS[name].format(detail)}" for name, detail, nodes in removed)
            parts.append(f"Of the flavor's {counted(of_flavor, 'node')}: {', '.join(causes)}")
        if roomy := [best for best in self.best if best.pods >= self.count]:
            parts.append(f"There is room for {roomy[-1].pods} in {roomy[-1].level} {'/'.join(roomy[-1].domain)}")
        return ". ".join(parts)


def pods_per_domain(room: DomainRoom, level: int) -> dict[Domain, int]:
    """Return how many workers each domain of the level has room for, by full path."""
    places = room.alone(level).places
    if room.has_leader:
        can_lead, led = room.led(level)
        places = led.places * can_lead
    return dict(zip(room.tree.paths[level], (places * room.place_size(level)).tolist(), strict=True))


def diagnose(attempt: Attempt, reason: str) -> Explanation:
    request, tree, room = attempt.workers, attempt.capacity.tree, attempt.room()
    if isinstance(room, str):
        return Explanation(request.name, request.flavor, request.count, reason)
    best = [
        BestDomain(name, *max(pods_per_domain(room, level).items(), key=lambda fitting: fitting[1]))
        for level, name in enumerate(tree.flavor.levels)
        if tree.domains
    ]
    filtered = _filtered_leaves(attempt, room.tree)
    dropped = _dropped_leaves(filtered, room, sorted(room.worker))
    by_kueue = ""
    if dropped:
        # Kueue says "nodes" but counts leaves, which are racks where the lowest level is a rack.
        counts = (f"{_KUEUE_WORDS[name].format(detail)}: {mask.sum()}" for name, detail, mask in dropped)
        by_kueue = f". Total nodes: {len(tree.domains)}; excluded: {', '.join(sorted(counts))}"
    # A full node lacks CPU too, and Kueue names the first resource by alphabet; the accelerator is what is scarce.
    dropped = _dropped_leaves(filtered, room, sorted(room.worker, key=lambda name: ("/" not in name, name)))
    sizes = tree.per_leaf(tree.index.everything.astype(np.int64))
    removed = (*_outside(tree), *(Removal(name, detail, int(sizes[mask].sum())) for name, detail, mask in dropped))
    return Explanation(
        request.name, request.flavor, request.count, reason, tuple(best), len(tree.index), removed, by_kueue
    )


class _Sieve:
    def __init__(self, size: int) -> None:
        self.left: Mask = np.ones(size, dtype=bool)
        self.dropped: list[tuple[NodeFilter, str, Mask]] = []

    def keep(self, passing: Mask, name: NodeFilter, detail: str = "") -> None:
        failing = self.left & ~passing
        if failing.any():
            self.dropped.append((name, detail, failing))
            self.left &= passing


def _outside(tree: DomainTree) -> list[Removal]:
    """Return the counts of nodes that are not part of the flavor. Kueue's message leaves them out."""
    index = tree.index
    sieve = _Sieve(len(index))
    sieve.keep(index.with_labels(tree.flavor.node_labels), "flavor labels")
    for level in tree.flavor.levels:
        codes, column = index.label_codes(level)
        sieve.keep(column != codes.get(None, -1), "missing level label", level)
    sieve.keep(index.ready, "not ready")
    sieve.keep(~index.cordoned, "cordoned")
    return [Removal(name, detail, int(mask.sum())) for name, detail, mask in sieve.dropped]


def _filtered_leaves(attempt: Attempt, tree: DomainTree) -> _Sieve:
    sieve = _Sieve(len(tree.domains))
    tolerated, selected, affine = tree.filters(attempt.workers)
    tolerations = attempt.workers.tolerations + tree.flavor.tolerations
    tainted: dict[str, list[int]] = {}
    for leaf in np.flatnonzero(~tolerated).tolist():
        taint = first_untolerated(tree.index.nodes[tree.leaf_nodes[leaf]].spec.taints, tolerations)
        tainted.setdefault(str(taint), []).append(leaf)
    for name, leaves in sorted(tainted.items()):
        sieve.keep(~np.isin(tree.numbers, leaves), "taint", name)
    sieve.keep(selected, "selector")
    sieve.keep(affine, "affinity")
    return sieve


def _dropped_leaves(filtered: _Sieve, room: DomainRoom, resources: list[str]) -> list[tuple[NodeFilter, str, Mask]]:
    sieve = deepcopy(filtered)
    for resource in resources:
        sieve.keep(room.free[resource] >= min(room.worker[resource], MAX_AMOUNT), "resource", resource)
    return sieve.dropped
