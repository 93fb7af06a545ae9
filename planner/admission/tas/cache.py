"""The usage of every topology flavor, and the questions that the scheduler asks of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from planner.admission import fast_path
from planner.admission.tas.attempt import Attempt
from planner.admission.tas.capacity import DomainUsage, FreeCapacity
from planner.admission.tas.diagnosis import Explanation, diagnose
from planner.admission.tas.model import (
    PlacementFailure,
    PlacementRequest,
    Placements,
    PodSetPlacement,
    TopologyUse,
)
from planner.admission.tas.replacement import merged, replacement_attempt
from planner.admission.tas.tree import topology_layout
from planner.kube.core import Node
from planner.kube.quantity import Amounts
from planner.kube.workloads import Domain
from planner.snapshot.nodes import NodeLoad
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot

_WHAT_VARIES = attrgetter("name", "flavor", "count")
"""Between requests of one shape."""


class _Refusal(NamedTuple):
    request: PlacementRequest
    reason: str
    attempt: Attempt | None = None

    def failure(self) -> PlacementFailure:
        return PlacementFailure(self.request.name, self.request.flavor, self.reason)

    def explanation(self) -> Explanation:
        if self.attempt:
            return diagnose(self.attempt, self.reason)
        return Explanation(self.request.name, self.request.flavor, self.request.count, self.reason)


class TopologyCache:
    """Tracks the usage of topology domains. Undo a change with a negative `times`, or what `follow` returns."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._foreign = NodeLoad()
        self._booked: defaultdict[str, DomainUsage] = defaultdict(DomainUsage)
        self._simulated: defaultdict[str, DomainUsage] = defaultdict(DomainUsage)
        self._capacities: dict[str, FreeCapacity] = {}
        self._on_host: dict[Domain, list[FreeCapacity]] = {}
        """The capacities of the flavors that share hosts, by host."""
        self._when_empty: dict[object, Placements | PlacementFailure] = {}
        self._now: dict[object, Placements | PlacementFailure] = {}
        """Cached placements, cleared at every change."""
        self._layout = topology_layout(snapshot)
        self._sharing: frozenset[str] = frozenset()
        """The flavors that see each other's usage of a host."""
        self._overlap_handled = self._mixed_profile = False
        self.follow(snapshot)

    def follow(self, snapshot: Snapshot) -> Callable[[], None]:
        """Switch to the snapshot's nodes, flavors, topologies and feature gates, keeping the usage.

        Return a function that switches back. Call it only when the usage is again as it is now.
        """
        earlier = dict(self.__dict__)
        layout, settings = topology_layout(snapshot), kueue_settings(snapshot)
        self._now = {}
        if self._mixed_profile != settings.gate("TASProfileMixed"):
            self._mixed_profile, self._when_empty = not self._mixed_profile, {}
        handled = settings.gate("TASHandleOverlappingFlavors")
        if layout is not self._layout or handled != self._overlap_handled:
            self._layout, self._overlap_handled, self._capacities = layout, handled, {}
            self._on_host, self._when_empty = {}, {}
            self._sharing = frozenset(name for name, flavor in layout.flavors.items() if handled and flavor.by_host)
        return lambda: self.__dict__.update(earlier, _now={})

    def prepare(self) -> None:
        """Build now what is otherwise built on first use, for the flavors and resources that workloads hold."""
        for flavor, ledger in list(self._booked.items()):
            if flavor in self._layout.flavors:
                self._capacity(flavor).columns(list(ledger.held))

    def levels(self, flavor: str) -> tuple[str, ...]:
        """Return the flavor's topology levels, widest first; none unless it names a Topology that exists."""
        known = self._layout.flavors.get(flavor)
        return known.levels if known else ()

    def flavors_on(self, node: Node) -> list[str]:
        """Return the topology flavors whose labels the node carries, ready or not."""
        return [name for name, flavor in self._layout.flavors.items() if flavor.selects(node.metadata.labels)]

    def add_foreign(self, node: str, taken: Amounts, times: int = 1) -> None:
        """Count pods that are bound to a node without a topology assignment. `taken` includes their `pods` slots."""
        self._foreign.add(node, taken, times)
        for capacity in self._capacities.values():
            if node in capacity.tree.leaf_of_node:
                capacity.add_foreign(node, taken, times)
                self._now.clear()
                self._when_empty.clear()

    def book(self, use: TopologyUse, times: int = 1) -> None:
        """Count lasting usage, which overlapping flavors see too."""
        self._now.clear()
        self._booked[use.flavor].add(use, times)
        if use.flavor in self._sharing:
            for capacity in {capacity for host in use.counts for capacity in self._on_host.get(host, ())}:
                capacity.add_usage(use, times)
        elif use.flavor in self._capacities:
            self._capacities[use.flavor].add_usage(use, times)

    def simulate(self, use: TopologyUse, times: int = 1) -> None:
        """Count a change made during a cycle, which Kueue shows only to the flavor that made it."""
        self._now.clear()
        self._simulated[use.flavor].add(use, times)
        if use.flavor in self._capacities:
            self._capacities[use.flavor].add_usage(use, times)

    def fits(self, uses: Iterable[TopologyUse]) -> bool:
        """Tell whether assigned domains still have room, as the cycle's last check in Kueue does.

        That check tests each pod set alone, overlooks the `pods` slot, and finds no room for pods that request nothing.
        """
        for use in uses:
            if use.flavor not in self._layout.flavors or (use.counts and not use.requests):
                return False
            capacity = self._capacity(use.flavor)
            free = capacity.columns(use.requests)
            for domain, count in use.counts.items():
                leaf = capacity.tree.leaf_of.get(domain)
                if leaf is None:
                    return False
                for resource, per_pod in use.requests.items():
                    if per_pod and free[resource].item(leaf) < per_pod * count:
                        return False
        return True

    def place(self, requests: Sequence[PlacementRequest], *, empty: bool = False) -> Placements | PlacementFailure:
        """Return domains for a workload's pod sets, or the failure. With `empty`, ignore all topology usage."""
        found = self._place(requests, empty)
        return found.failure() if isinstance(found, _Refusal) else found

    def place_when_empty(self, requests: Sequence[PlacementRequest], shape: object) -> Placements | PlacementFailure:
        """Return `place(empty=True)`, cached by `shape`, which must determine all but the flavor and count."""
        return self._place_once(self._when_empty, requests, shape, True)

    def place_now(self, requests: Sequence[PlacementRequest], shape: object) -> Placements | PlacementFailure:
        """Return `place()`, cached by `shape` until the usage changes."""
        return self._place_once(self._now, requests, shape, False)

    def known(
        self, shape: object, pod_set: str, flavor: str, count: int, *, empty: bool
    ) -> Placements | PlacementFailure | None:
        """Return what `place_when_empty` or `place_now` has cached for a workload of one pod set, or None."""
        return (self._when_empty if empty else self._now).get((shape, (pod_set, flavor, count)))

    def explain(self, requests: Sequence[PlacementRequest], *, empty: bool = False) -> Explanation | None:
        """Return why `place` fails, or None if it succeeds."""
        found = self._place(requests, empty)
        return found.explanation() if isinstance(found, _Refusal) else None

    def replace_node(
        self, requests: Sequence[PlacementRequest], current: Mapping[str, PodSetPlacement], node: str
    ) -> Placements | PlacementFailure:
        """Return `current` with the pods of one node moved, or the failure. The workload must still be booked."""
        placed = dict(current)
        taken: list[TopologyUse] = []
        hit = [request for request in requests if request.name in current and (node,) in current[request.name].counts]
        for request in (request for group in _groups(hit) for request in group):
            if request.flavor not in self._layout.flavors:
                return _without_topology(request).failure()
            capacity, kept = self._capacity(request.flavor), dict(current[request.name].counts)
            lost = kept.pop((node,))
            attempt = replacement_attempt(capacity, request, kept, lost, self._seen_by(request.flavor, taken))
            if isinstance(attempt, str):
                return _Refusal(request, attempt).failure()
            found = attempt.run(mixed_profile=self._mixed_profile)
            if isinstance(found, str):
                return _Refusal(request, found).failure()
            levels, added = found[request.name]
            if not added:
                return _Refusal(request, f"cannot find replacement assignment for unhealthy node: {node}").failure()
            placed[request.name] = PodSetPlacement(levels, merged(capacity.tree, kept, added))
            taken.append(TopologyUse(request.flavor, request.requests, added))
        return placed

    def _place_once(
        self,
        known: dict[object, Placements | PlacementFailure],
        requests: Sequence[PlacementRequest],
        shape: object,
        empty: bool,
    ) -> Placements | PlacementFailure:
        key = (shape, *map(_WHAT_VARIES, requests))
        if (found := known.get(key)) is None or fast_path.USE == "never":
            found = known[key] = self.place(requests, empty=empty)
        return found

    def _capacity(self, flavor: str) -> FreeCapacity:
        if flavor not in self._capacities:
            seen = self._sharing if flavor in self._sharing else (flavor,)
            ledgers = [self._simulated[flavor], *(self._booked[name] for name in seen)]
            capacity = self._capacities[flavor] = FreeCapacity(self._layout.tree(flavor), self._foreign, ledgers)
            for host in capacity.tree.domains if flavor in self._sharing else ():
                self._on_host.setdefault(host, []).append(capacity)
        return self._capacities[flavor]

    def _seen_by(self, flavor: str, uses: list[TopologyUse]) -> list[TopologyUse]:
        return [use for use in uses if use.flavor == flavor or {use.flavor, flavor} <= self._sharing]

    def _place(self, requests: Sequence[PlacementRequest], empty: bool) -> Placements | _Refusal:
        placed: Placements = {}
        taken: list[TopologyUse] = []
        for group in _groups(requests):
            workers = group[0]
            if workers.flavor not in self._layout.flavors:
                return _without_topology(workers)
            if len(group) > 2:
                return _Refusal(workers, "a pod set group holds one leader and one set of workers, not more")
            leader = None
            if len(group) == 2:
                workers, leader = sorted(group, key=lambda request: -request.count)
            assumed = taken and self._seen_by(workers.flavor, taken)
            attempt = Attempt(self._capacity(workers.flavor), workers, leader, assumed, empty)
            found = attempt.run(mixed_profile=self._mixed_profile)
            if isinstance(found, str):
                return _Refusal(workers, found, attempt)
            placed.update(found)
            for request in group:
                taken.append(TopologyUse(request.flavor, request.requests, found[request.name].counts))
        return placed


def _groups(requests: Sequence[PlacementRequest]) -> Iterable[list[PlacementRequest]]:
    """Return the groups of pod sets that are placed together, by flavor name and then in spec order."""
    if len(requests) == 1:
        return [[requests[0]]] if requests[0].count else []
    groups: dict[tuple[str, str | int], list[PlacementRequest]] = {}
    for position, request in enumerate(sorted(requests, key=lambda request: request.flavor)):
        if request.count:
            name = request.topology_request.pod_set_group_name if request.topology_request else None
            groups.setdefault((request.flavor, position if name is None else name), []).append(request)
    return groups.values()


def _without_topology(request: PlacementRequest) -> _Refusal:
    return _Refusal(request, f'Flavor "{request.flavor}" information missing in TAS cache')
