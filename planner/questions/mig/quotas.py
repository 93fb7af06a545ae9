"""The quotas and transformations that match new layouts.

Quota follows the hardware: a flavor gains what its nodes gain, and loses only what they can no longer back. Gains go
first to the queues whose planned work needs them, and cuts first to quota that no planned work needs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from math import ceil
from typing import NamedTuple

from planner.admission.charges import transformed
from planner.capacity.pro_rata import pro_rata
from planner.kube.configuration.model import Resources, Transformation
from planner.kube.dra import DeviceId
from planner.kube.quantity import NANO, Quantity, amount
from planner.kube.queues import ClusterQueue, Cohort, FlavorResourceQuota, ResourceGroup
from planner.questions.mig.plan import QuotaChange, gigabytes
from planner.snapshot.devices.index import class_devices
from planner.snapshot.nodes import node_index
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet
from planner.topology.holdings import GpuHolder
from planner.topology.resources import is_gpu_resource, profile_in, profile_share
from planner.whatif.reach import flavor_nodes

Charges = defaultdict[str, Fraction]


def gpu_groups(owner: ClusterQueue | Cohort, resources: Resources) -> list[ResourceGroup]:
    """Return the resource groups that GPUs are charged to, under whatever name."""
    names = {name for rule in resources.transformations if is_gpu_resource(rule.input) for name in rule.outputs}
    names |= {mapping.name for mapping in resources.device_class_mappings}
    return [
        group
        for group in owner.spec.resource_groups
        if any(name in names or is_gpu_resource(name) for name in group.covered_resources)
    ]


def new_transformations(resources: Resources, offered: Iterable[str]) -> list[Transformation]:
    """Return a transformation for each profile that lacks one, in proportion to those of other profiles."""
    known = [rule for rule in resources.transformations if profile_share(profile_in(rule.input))]
    added = []
    for resource in sorted({*offered} - {rule.input for rule in resources.transformations}) if known else ():
        if profile_share(profile_in(resource)) and not resource.startswith(resources.exclude_resource_prefixes):
            nearest = min(known, key=lambda rule: abs(_memory(rule.input) - _memory(resource)))
            if not nearest.multiply_by:
                outputs = {name: _scaled(name, resource, nearest, known) for name in nearest.outputs}
                added.append(Transformation(resource, nearest.strategy, outputs=outputs))
    return added


def _memory(resource: str) -> Fraction:
    return Fraction(gigabytes(resource) or 1)


def _compute(resource: str) -> Fraction:
    return profile_share(profile_in(resource)) or Fraction(1)


def _flat(resource: str) -> Fraction:
    return Fraction(1)


def _scaled(output: str, resource: str, nearest: Transformation, known: Sequence[Transformation]) -> Quantity:
    """Return the output scaled by memory, by compute or not at all, as the rules or else its name suggest."""
    measures = [*((_memory, _compute) if "mem" in output else (_compute, _memory)), _flat]
    rules = [rule for rule in known if output in rule.outputs]
    fitting = (
        size_of
        for size_of in measures
        if len({rule.outputs[output].nanos / size_of(rule.input) for rule in rules}) == 1
    )
    measure, pattern = next(fitting, measures[0]), nearest.outputs[output]
    return Quantity(ceil(pattern.nanos * measure(resource) / measure(nearest.input)), pattern.format)


class LayoutCharges:
    """What GPUs are charged as, in the hardware of one snapshot."""

    def __init__(self, snapshot: Snapshot, added: Sequence[Transformation]) -> None:
        self._resources = kueue_settings(snapshot).configuration.resources
        self._rules, self._fleet = (*self._resources.transformations, *added), fleet(snapshot)
        self._units: dict[str, dict[str, Fraction]] = {}
        self._devices: dict[DeviceId, str] = {}
        self._on_node: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # A mapping with sources charges memory or counters, which a new layout divides but does not change.
        for mapping in self._resources.device_class_mappings:
            for name in () if mapping.sources else mapping.device_class_names:
                for device in class_devices(snapshot, name):
                    if device.id not in self._devices:
                        self._devices[device.id] = mapping.name
                        self._on_node[device.node_name][mapping.name] += 1

    def add(self, charges: Charges, requests: Mapping[str, int], times: int = 1) -> None:
        for resource, units in requests.items():
            if resource not in self._units:
                one = {resource: NANO} if is_gpu_resource(resource) else {}
                self._units[resource] = transformed(one, self._resources.exclude_resource_prefixes, self._rules)
            for name, per_unit in self._units[resource].items():
                charges[name] += per_unit * (units * times)

    def backing(self, nodes: Iterable[str]) -> Charges:
        charges: Charges = defaultdict(Fraction)
        names = [name for name in nodes if name in self._fleet.nodes]
        for shape, count in Counter(self._fleet.nodes[name] for name in names).items():
            self.add(charges, shape.offered, count)
        for name in names:
            for resource, count in self._on_node.get(name, {}).items():
                charges[resource] += count
        return charges

    def held(self, holdings: Iterable[GpuHolder]) -> defaultdict[str, Charges]:
        """Return what the holders are charged, by ClusterQueue."""
        found: defaultdict[str, Charges] = defaultdict(lambda: defaultdict(Fraction))
        for holding in holdings:
            if holding.results:
                for name in filter(None, (self._devices.get(result.id) for result in holding.results)):
                    found[holding.queue][name] += 1
            else:
                self.add(found[holding.queue], holding.requests)
        return found


class _Holder(NamedTuple):
    """The quota of one queue or cohort on one flavor."""

    owner: ClusterQueue | Cohort
    flavor: str
    quotas: dict[str, FlavorResourceQuota]

    def nominal(self, resource: str) -> int:
        return amount(resource, self.quotas[resource].nominal_quota) if resource in self.quotas else 0

    def may_cover(self, resource: str) -> bool:
        """Return whether it can have quota for the resource, which may be in one resource group only."""
        groups = self.owner.spec.resource_groups
        return resource in self.quotas or not any(resource in group.covered_resources for group in groups)

    def change(self, resource: str, by: int) -> QuotaChange:
        quota, after = self.quotas.get(resource), self.nominal(resource) + by
        lending = after if quota and quota.lending_limit and amount(resource, quota.lending_limit) > after else None
        before = self.nominal(resource) if quota else None
        return QuotaChange(self.owner.kind, self.owner.name, self.flavor, resource, before, after, lending)


@dataclass
class QuotaMatcher:
    before: Snapshot
    after: Snapshot
    old: LayoutCharges
    new: LayoutCharges
    holdings: Mapping[str, Sequence[GpuHolder]]
    """By node."""
    planned: defaultdict[str, Charges]
    """What each ClusterQueue's planned waiting work is charged. It is used up as quota is found for it."""

    def changes(self, nodes: Iterable[str]) -> list[QuotaChange]:
        """Return the quota changes for the flavors that select these nodes."""
        resources = kueue_settings(self.before).configuration.resources
        holders: defaultdict[str, list[_Holder]] = defaultdict(list)
        owners: list[ClusterQueue | Cohort] = [*self.before.all(ClusterQueue).values()]
        for owner in sorted([*owners, *self.before.all(Cohort).values()], key=lambda owner: owner.title):
            for flavor in (flavor for group in gpu_groups(owner, resources) for flavor in group.flavors):
                holders[flavor.name].append(_Holder(owner, flavor.name, {q.name: q for q in flavor.resources}))
        found: list[QuotaChange] = []
        for flavors in self._sharing(sorted(holders), set(nodes)):
            own = [holder for flavor in flavors for holder in holders[flavor]]
            found += self._share_out(flavors, own, resources.quota_check_strategy == "IgnoreUndeclared")
        return sorted(found, key=lambda change: change[:4])

    def _nodes(self, snapshot: Snapshot, flavors: Iterable[str]) -> set[str]:
        names = node_index(snapshot).names
        reached = {name for flavor in flavors for name in compress(names, flavor_nodes(snapshot, flavor))}
        return reached & fleet(snapshot).nodes.keys()

    def _sharing(self, flavors: Iterable[str], planned: set[str]) -> list[list[str]]:
        """Return the flavors in groups that share nodes, since that hardware backs them only once."""
        groups: list[tuple[list[str], set[str]]] = []
        for flavor in flavors:
            if nodes := planned & (self._nodes(self.before, [flavor]) | self._nodes(self.after, [flavor])):
                joined = [group for group in groups if group[1] & nodes]
                groups = [group for group in groups if not group[1] & nodes]
                names = [name for group in joined for name in group[0]]
                groups.append(([*names, flavor], nodes.union(*(group[1] for group in joined))))
        return [names for names, _ in groups]

    def _share_out(self, flavors: list[str], holders: list[_Holder], optional: bool) -> Iterator[QuotaChange]:
        nodes = self._nodes(self.before, flavors)
        had, has = self.old.backing(nodes), self.new.backing(self._nodes(self.after, flavors))
        backed = {flavor: self.new.backing(self._nodes(self.after, [flavor])) for flavor in flavors}
        running = self.old.held(holding for node in nodes for holding in self.holdings.get(node, ()))
        for resource in sorted(had.keys() | has.keys()):
            if optional and not any(resource in holder.quotas for holder in holders):
                continue
            total, hardware = sum(holder.nominal(resource) for holder in holders), int(has[resource])
            gained = hardware - int(had[resource])
            own = [holder for holder in holders if holder.may_cover(resource)]
            own = [holder for holder in own if gained < 0 or backed[holder.flavor][resource]]
            queues = [holder.owner.name if holder.owner.kind == "ClusterQueue" else None for holder in own]
            held = [ceil(running[queue][resource]) if queue else 0 for queue in queues]
            waiting = [ceil(self.planned[queue][resource]) if queue else 0 for queue in queues]
            needed = {at: held[at] + waiting[at] for at in range(len(own))}
            nominal = {at: holder.nominal(resource) for at, holder in enumerate(own)}
            if not total and (gained > 0 or any(waiting)):
                gained = hardware
            short = {at: max(needed[at] - nominal[at], 0) for at in needed}
            lacking = {at: min(short[at], waiting[at]) for at in short if backed[own[at].flavor][resource]}
            if profile_in(resource) and total < hardware and gained < sum(lacking.values()):
                # Instances that no quota covers go to the planned work, even if they are not new.
                gained, short = sum(lacking.values()), dict.fromkeys(short, 0) | lacking
            if gained > 0:
                others = {at: sum(h.nominal(name) for name in had if name in h.quotas) for at, h in enumerate(own)}
                covering = {at: others[at] * (resource in holder.quotas) for at, holder in enumerate(own)}
                weights = next(
                    (amounts for amounts in (needed, nominal, covering, others) if any(amounts.values())), {}
                )
                moved = _first_then(max(min(gained, hardware - total), 0), short, weights or dict.fromkeys(needed, 1))
            else:
                spare = {at: max(nominal[at] - needed[at], 0) for at in needed}
                rest = {at: nominal[at] - spare[at] for at in needed}
                cuts = _first_then(max(min(-gained, total - hardware), 0), spare, rest)
                moved = {at: -cut for at, cut in cuts.items()}
            for at, queue in enumerate(queues):
                if queue and backed[own[at].flavor][resource]:
                    self.planned[queue][resource] -= max(min(nominal[at] + moved[at] - held[at], waiting[at]), 0)
            yield from (own[at].change(resource, by) for at, by in moved.items() if by)


def _first_then(total: int, first: Mapping[int, int], weights: Mapping[int, int]) -> dict[int, int]:
    """Divide `total`: up to `first` for each key, and the rest by `weights`."""
    given = pro_rata(min(total, sum(first.values())), first)
    rest = pro_rata(total - sum(given.values()), weights)
    return {key: given[key] + rest[key] for key in first}
