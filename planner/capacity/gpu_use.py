"""Who holds which GPUs at one moment: what the GPU ledger, the hardware tables and the graph all start from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar, cast

from planner.admission.quota import Usage
from planner.capacity.stranded import UnplacedPodSet
from planner.kube.quantity import Amounts
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import FLEET_KINDS, Fleet, fleet, name_some
from planner.topology.gpus import ZERO, exact_sum
from planner.topology.holdings import GpuHolder, Held, by_host, occupy

Result = TypeVar("Result")
HARDWARE = (*FLEET_KINDS, "DeviceClass")
"""The kinds that say what a node offers, and what a request for it means."""


class HeldNode:
    """What is held on one node, never more than is installed. It is reused while the node's holders stay the same."""

    def __init__(self, gpus: Fleet, name: str, holdings: list[GpuHolder]) -> None:
        self.name, self.shape, self.holdings = name, gpus.nodes[name], holdings
        self.held, installed = occupy(gpus, name, holdings), self.shape.installed
        self.total = exact_sum(holder.gpus for holder in self.held)
        self.overcommitted = self.total > installed
        if self.overcommitted:
            self.held = [holder._replace(gpus=holder.gpus * installed / self.total) for holder in self.held]
            self.total = Fraction(installed)
        self.unheld = installed - self.total
        self._remembered: dict[str, Any] = {}

    def remember(self, key: str, compute: Callable[[HeldNode], Result]) -> Result:
        """Return what `compute` gave under this key. It may read only this object and the snapshot's `HARDWARE`."""
        if key not in self._remembered:
            self._remembered[key] = compute(self)
        return cast("Result", self._remembered[key])


def _last_seen(_: Snapshot) -> dict[str, HeldNode]:
    return {}


@dataclass(frozen=True, eq=False)
class GpuUse:
    snapshot: Snapshot
    holdings: Sequence[GpuHolder]
    load: Mapping[str, Amounts]
    """What all pods request on each node, their `pods` slots included, and what Kueue keeps there for others."""
    waiting: Sequence[UnplacedPodSet]
    quota_usage: Mapping[str, Usage] | None
    """By ClusterQueue; None where the snapshot does not say."""
    unknown: frozenset[str] = frozenset()
    """Nodes on which more may be held than `holdings` says."""
    missing: Sequence[Caveat] = ()
    tainted: frozenset[str] = frozenset()
    """Nodes with a taint that no flavor or workload tolerates."""
    assigned: Mapping[str, Amounts] = field(default_factory=dict)
    """The part of `load` that Kueue's topology placement keeps for pods which have no node."""
    ports_in_use: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each host port of a pod that holds or waits for GPUs, the nodes on which it is taken."""
    _remembered: dict[object, Any] = field(default_factory=dict, repr=False)

    def remember(self, build: Callable[[GpuUse], Result]) -> Result:
        if build not in self._remembered:
            self._remembered[build] = build(self)
        return cast("Result", self._remembered[build])

    @cached_property
    def _by_host(self) -> dict[str, list[GpuHolder]]:
        return by_host(fleet(self.snapshot), self.holdings)

    @cached_property
    def nodes(self) -> Mapping[str, HeldNode]:
        """Every node with GPUs, in name order."""
        gpus, known = fleet(self.snapshot), self.snapshot.derived(_last_seen, *HARDWARE)
        for name in gpus.nodes:
            holdings = self._by_host.get(name, [])
            if name not in known or known[name].holdings != holdings:
                known[name] = HeldNode(gpus, name, holdings)
        return dict(known)

    @cached_property
    def held(self) -> Mapping[str, Sequence[Held]]:
        """What is held on each node that has holders."""
        return {name: node.held for name, node in self.nodes.items() if node.holdings}

    def held_total(self, node: str) -> Fraction:
        return self.nodes[node].total if node in self.nodes else ZERO

    @cached_property
    def caveats(self) -> tuple[Caveat, ...]:
        gpus = fleet(self.snapshot)
        over = [name for name, node in self.nodes.items() if node.overcommitted]
        for name in self._by_host.keys() - gpus.nodes.keys():
            if any(gpus.gpus_held(name, holding.requests) for holding in self._by_host[name] if not holding.results):
                over.append(name)
        message = "Pods hold more GPUs than the snapshot shows installed there. Only the installed ones are counted."
        warnings = [Caveat("warning.overcommitted", name_some(sorted(over)), message)] if over else []
        return (*self.missing, *gpus.caveats, *warnings)
