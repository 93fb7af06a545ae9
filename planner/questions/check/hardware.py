"""Findings on flavors and quota against the hardware that stands behind them."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import combinations
from math import ceil

import numpy as np

from planner.admission.quota import Pair, QuotaNode
from planner.capacity.backing import Backing, backing
from planner.capacity.pro_rata import pro_rata
from planner.capacity.supply import Supply
from planner.kube.quantity import format_amount
from planner.kube.queues import KueueTopology, ResourceFlavor
from planner.questions.check.findings import Finding, Severity
from planner.remedies.references import TYPO, nearest, patch, quota_owners, set_quota
from planner.snapshot.caveats import Caveat
from planner.snapshot.gates import name_in
from planner.snapshot.nodes import Mask, node_index
from planner.snapshot.releases import NEWEST
from planner.snapshot.settings import kueue_settings
from planner.text import counted, listed
from planner.topology.fleet import fleet
from planner.topology.levels import levels
from planner.topology.resources import is_gpu_resource
from planner.whatif.reach import flavor_nodes, usable_nodes
from planner.whatif.scenario import read_step
from planner.whatif.steps.base import Step
from planner.whatif.verdicts import autoscaler
from planner.whatif.world import World

_OVERLAP_GATE = "TASHandleOverlappingFlavors"


def findings(world: World, caveats: list[Caveat]) -> Iterator[Finding]:
    if not (world.snapshot.lists("Node") and world.snapshot.lists("ResourceFlavor")):
        return
    hardware = _Hardware(world)
    yield from hardware.empty_flavors()
    yield from hardware.overlaps()
    yield from hardware.unreached_nodes()
    for pair, backed in sorted(hardware.backing.items()):
        if backed.promised and hardware.matters(pair) and backed.doubt:
            message = f"The quota of {pair[1]} on {pair[0]} was not compared with hardware: {backed.doubt}."
            caveats.append(Caveat("missing.hardware", f"ResourceFlavor {pair[0]}", message))
        elif backed.promised and hardware.matters(pair) and backed.hardware is not None:
            yield from hardware.against_quota(pair, backed)


class _Hardware:
    def __init__(self, world: World) -> None:
        self.world, self.snapshot = world, world.snapshot
        self.index, self.supply, self.backing = node_index(self.snapshot), Supply.of(self.snapshot), backing(world)
        self.flavors = dict(sorted(self.snapshot.all(ResourceFlavor).items()))
        self.selects = {name: flavor_nodes(self.snapshot, name) for name in self.flavors}
        self.healthy = usable_nodes(world)
        self.gpu_quota: dict[str, set[str]] = {}
        """Per flavor, the accelerator resources that it has quota of."""
        for (flavor, resource), backed in self.backing.items():
            if backed.promised and self._is_accelerator(resource):
                self.gpu_quota.setdefault(flavor, set()).add(resource)
        found = levels(self.snapshot)
        racks = [found.domain(node, "rack") if found.rack(node) else "" for node in self.index.nodes]
        self.racks, self.rack_of = np.unique(np.array(racks, dtype=str), return_inverse=True)
        self._without_rack = cache(lambda rack: backing(world, self._names(self.rack_of == rack)))

    def _is_accelerator(self, resource: str) -> bool:
        return is_gpu_resource(resource) or self.supply.is_derived(resource)

    def matters(self, pair: Pair) -> bool:
        """Return whether to compare this quota with hardware. CPU and memory quota beside GPUs is ample on purpose."""
        selects_nodes = pair[0] in self.selects and self.selects[pair[0]].any()
        alone = pair[1] in ("cpu", "memory") and pair[0] not in self.gpu_quota
        return bool(selects_nodes) and (self._is_accelerator(pair[1]) or alone)

    def _names(self, nodes: Mask) -> list[str]:
        return [self.index.names[at] for at in np.flatnonzero(nodes).tolist()]

    def empty_flavors(self) -> Iterator[Finding]:
        queues = self.world.queues.values()
        for name, flavor in self.flavors.items():
            users = [queue for queue in queues if name in queue.flavors]
            if self.selects[name].any() or (users and all(queue.multikueue for queue in users)):
                continue
            finding = "It selects no node" + (", so what is admitted on it cannot run." if users else ".")
            severity: Severity = "error" if users else "warning"
            if scaler := autoscaler(self.snapshot):
                severity, finding = "info", f"It selects no node now; {scaler} may add some."
            yield Finding(severity, "flavor_selects_no_node", flavor.title, finding, *self._label_fix(flavor))

    def _label_fix(self, flavor: ResourceFlavor) -> tuple[str, tuple[Step, ...]]:
        labels = flavor.spec.node_labels
        topology = self.snapshot.all(KueueTopology).get(flavor.spec.topology_name)
        if topology and self.index.with_labels(labels).any():
            return f"Label its nodes with every level of {topology.title}: {', '.join(topology.levels)}.", ()
        for key, value in labels.items():
            others = self.index.with_labels({name: values for name, values in labels.items() if name != key})
            seen = [self.index.nodes[at].metadata.labels for at in np.flatnonzero(others).tolist()]
            for right_key in nearest(key, {name for node_labels in seen for name in node_labels}, 0.85)[:1]:
                for right in nearest(
                    value, {node_labels[right_key] for node_labels in seen if right_key in node_labels}, TYPO
                )[:1]:
                    step = patch(flavor, {"nodeLabels": {key: None, right_key: right}})
                    return f"Correct its label {key}={value} to {right_key}={right}.", (step,)
        return "Correct its nodeLabels, label the nodes that it is meant for, or remove it.", ()

    def overlaps(self) -> Iterator[Finding]:
        for first, second in combinations([name for name in self.flavors if name in self.gpu_quota], 2):
            for resource in sorted(self.gpu_quota[first] & self.gpu_quota[second]):
                offer = self.supply.offer(resource)
                shared = self._names(self.selects[first] & self.selects[second] & (offer.by_node > 0)) if offer else []
                if shared:
                    yield self._overlap(first, second, resource, shared)
                    break

    def _overlap(self, first: str, second: str, resource: str, shared: list[str]) -> Finding:
        title = self.flavors[first].title
        finding = (
            f"It and {second} both have quota of {resource} on {counted(len(shared), 'node')} ({listed(shared, 3)})"
        )
        fix = "Give each flavor a node label of its own, or keep the sum of their quotas within those nodes."
        if not all(self.flavors[name].spec.topology_name for name in (first, second)):
            finding += ", so one can take the other's hardware."
        elif kueue_settings(self.snapshot).gate(_OVERLAP_GATE):
            finding += ", so a workload of one may not be retried when the other frees a node."
        else:
            finding += f", and with {_OVERLAP_GATE} off Kueue gives a node to both."
            if not name_in(kueue_settings(self.snapshot).release, _OVERLAP_GATE):
                return Finding("error", "flavors_overlap", title, finding, f"{fix} Or upgrade Kueue to {NEWEST}.")
            fix, step = f"Turn the feature gate {_OVERLAP_GATE} on.", read_step("feature_gates", {_OVERLAP_GATE: True})
            return Finding("error", "flavors_overlap", title, finding, fix, (step,))
        return Finding("warning", "flavors_overlap", title, finding, fix)

    def unreached_nodes(self) -> Iterator[Finding]:
        """Yield findings for GPU nodes that no flavor reaches with quota of what they offer."""
        if not self.world.queues:
            return
        with_quota = ~self.index.everything
        for name, resources in self.gpu_quota.items():
            for offer in map(self.supply.offer, resources) if name in self.selects else ():
                offering = offer.by_node > 0 if offer and not offer.floating else self.index.everything
                with_quota |= self.selects[name] & offering
        labelled = [name for name, flavor in self.flavors.items() if flavor.spec.node_labels]
        groups: dict[tuple[str, str], list[str]] = {}
        shapes = fleet(self.snapshot).nodes
        for name, shape in sorted(shapes.items()):
            if (at := self.index.position.get(name)) is not None and shape.installed and not with_quota[at]:
                flavor = next((candidate for candidate in labelled if self.selects[candidate][at]), "")
                if shape.healthy and (self.healthy[at] or not flavor):
                    groups.setdefault((flavor, shape.model), []).append(name)
        for (flavor, model), names in groups.items():
            gpus = f"{sum(shapes[name].installed for name in names)} {model} GPUs on {listed(names, 3)}"
            if flavor:
                finding = f"It selects {gpus}, but no queue has quota of what they offer."
                title = self.flavors[flavor].title
                yield Finding("warning", "quota_below_hardware", title, finding, "Give a queue quota on it.")
            else:
                finding = f"No flavor with GPU quota selects the {gpus}, so no queue can use them."
                fix = "Label the nodes for a flavor, or create one for them, and give a queue quota on it."
                yield Finding("warning", "nodes_without_flavor", f"Node {names[0]}", finding, fix)

    def against_quota(self, pair: Pair, backed: Backing) -> Iterator[Finding]:
        (flavor, resource), hardware = pair, backed.hardware or 0
        title, accelerator = self.flavors[flavor].title, self._is_accelerator(resource)
        offer = self.supply.offer(resource)
        assert offer is not None

        def amount_text(amount: Fraction | int) -> str:
            return format_amount(resource, ceil(amount))

        sharing = f", shared with {listed(backed.shared_with)}" if backed.shared_with else ""
        promised = f"Queues are guaranteed {amount_text(backed.promised)} {resource}"
        against = f"{promised}, and healthy nodes have {amount_text(hardware)}{sharing}"
        if backed.unbacked:
            down = self._names(self.selects[flavor] & ~self.healthy & (offer.by_node > 0))
            repair = f"Bring back {listed(down, 3)}, add nodes, or lower" if down else "Add nodes, or lower"
            finding = f"{against}: {amount_text(backed.unbacked)} cannot be honoured."
            fix = f"{repair} the nominal quotas by {amount_text(backed.unbacked)} in all."
            steps = self._lowered(pair, ceil(backed.unbacked))
            yield Finding("warning" if accelerator else "info", "quota_beyond_hardware", title, finding, fix, steps)
        if not accelerator:
            return
        usable = offer.by_node * (self.selects[flavor] & self.healthy)
        per_rack = np.where(self.racks != "", np.bincount(self.rack_of, weights=usable), 0)
        worst = int(per_rack.argmax())
        reserve = int(per_rack[worst]) if np.count_nonzero(self.racks != "") > 1 else 0
        if reserve == hardware > 0:
            reserve = 0
            if resource == min(self.gpu_quota[flavor]):
                finding = f"Its healthy nodes are all in rack {self.racks[worst]}, so its loss ends every guarantee."
                yield Finding("info", "rack_loss_breaks_guarantee", title, finding, "Spread its nodes over racks.")
        elif reserve and (short := self._without_rack(worst)[pair].unbacked or 0) > (backed.unbacked or 0):
            lost = amount_text(short)
            finding = (
                f"{against}. Without rack {self.racks[worst]} ({amount_text(reserve)}), {lost} cannot be honoured."
            )
            fix = f"Keep a rack spare: lower the nominal quotas by {lost} in all, or add as much in other racks."
            yield Finding("info", "rack_loss_breaks_guarantee", title, finding, fix, self._lowered(pair, ceil(short)))
        spare = hardware - backed.promised - sum(self.backing[name, resource].promised for name in backed.shared_with)
        if (unused := spare - reserve) > 0:
            largest = max(self._owners(pair), key=lambda holder: holder.nominal[pair])
            beyond = f" even with its largest rack ({amount_text(reserve)}) kept spare" if reserve else ""
            finding = f"{against}: no queue can use {amount_text(unused)}{beyond}."
            fix = f"Raise the nominal quotas by {amount_text(unused)} in all, for instance that of {largest.name}."
            step = set_quota(largest, pair, largest.nominal[pair] + unused)
            severity: Severity = "warning" if is_gpu_resource(resource) else "info"
            yield Finding(severity, "quota_below_hardware", title, finding, fix, (step,))

    def _owners(self, pair: Pair) -> list[QuotaNode]:
        return [owner for owner in quota_owners(self.world) if owner.nominal.get(pair)]

    def _lowered(self, pair: Pair, by: int) -> tuple[Step, ...]:
        """Return steps that lower the nominal quotas pro rata."""
        cuts = pro_rata(by, {holder: holder.nominal[pair] for holder in self._owners(pair)})
        return tuple(set_quota(holder, pair, holder.nominal[pair] - cut) for holder, cut in cuts.items() if cut)
