"""The GPU ledger: each GPU, or share of one, goes to the first bucket that fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from math import ceil
from typing import NamedTuple

from planner.admission.queues import Forest, QueueNode, QueueState
from planner.admission.quota import Usage
from planner.admission.rules import Rules
from planner.capacity.charges import GpuCharges, GpuGroup, has_companions, kinds_lacking, unit_of
from planner.capacity.gpu_use import HARDWARE, GpuUse, HeldNode
from planner.capacity.stranded import DeviceFinder, Filler, Leftover, Shapes
from planner.errors import InputError
from planner.kube.core import Node
from planner.kube.quantity import amounts
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.journal import Journal
from planner.snapshot.nodes import MAX_NODE_AMOUNT, node_index
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet, name_some
from planner.topology.gpus import ONE, ZERO, NodeGpus, exact_sum
from planner.topology.holdings import GpuHolder, Held, occupy
from planner.whatif.reach import flavors_by_node

Activity = Mapping[str, float | Fraction]
"""By pod key, the busy fraction of what the pod holds."""

BUCKETS = ("outside_kueue", "busy", "idle", "unmeasured", "unavailable", "unknown", "stranded", "no_quota", "free")
HELD_BUCKETS = BUCKETS[:4]
REASONS = {
    "not_ready": "The node is not Ready.",
    "cordoned": "The node is cordoned.",
    "tainted": "The node has a taint that none of its flavors, and no workload, tolerates.",
    "unhealthy": "Installed, but not allocatable, tainted, or in a pool that the allocator cannot use.",
    "holders_unknown": "The snapshot lacks the Pods or ResourceClaims that would say who holds it.",
    "undescribed": "Labels count it, but no resource or ResourceSlice in the snapshot describes it.",
    "quota_unknown": "Usable and not held, but the snapshot lacks what would say whether there is quota for it.",
    "cpu_exhausted": "The node's CPU runs out before its GPUs do.",
    "memory_exhausted": "The node's memory runs out before its GPUs do.",
    "pod_slots_exhausted": "The node's pod slots run out before its GPUs do.",
    "other_resource_exhausted": "The node lacks another resource, or a host port, that the pods ask for.",
    "assigned_to_waiting_pods": "Kueue's topology placement keeps it for admitted pods that have no node.",
    "too_few_together": "Fewer are left on the node than any pod that runs or waits on this model asks for.",
    "not_requested": "It is offered in a form, such as a MIG profile, that no pod that runs or waits asks for.",
    "mig_no_instance": "The MIG layout leaves these slices in no instance.",
    "mig_position": "No MIG profile that pods ask for can start at these slices.",
    "no_flavor": "No flavor of any ClusterQueue reaches the node by its labels, topology levels and tolerations.",
    "not_covered": "No ClusterQueue with a flavor for the node covers the resource that it is charged as.",
    "queue_inactive": "The only ClusterQueues with quota for it are stopped or inactive.",
    "quota_used": "The queues that could use it have no quota left, of their own or to borrow.",
}
_ACTIVITY_STEPS = 10_000


class GpuEntry(NamedTuple):
    node: str
    model: str
    bucket: str
    gpus: Fraction
    reason: str = ""
    queue: str = ""
    namespace: str = ""
    profile: str = ""
    """The MIG profile of usable GPUs that nobody holds."""


@dataclass(frozen=True)
class Ledger:
    entries: Sequence[GpuEntry]
    """None is zero, and those of a node sum to its installed GPUs."""
    caveats: Sequence[Caveat]

    def total(self, *buckets: str) -> Fraction:
        return exact_sum(entry.gpus for entry in self.entries if entry.bucket in buckets)


def build_ledger(use: GpuUse, activity: Activity | None = None) -> Ledger:
    with collector_paused():
        unheld = use.remember(_Unheld)

        def entries(node: HeldNode) -> list[GpuEntry]:
            return held_entries(use, node.name, node.held, activity or {})

        by_node = (entries(node) if activity else node.remember("entries", entries) for node in use.nodes.values())
        held = list(chain.from_iterable(by_node))
    return Ledger([*held, *unheld.entries], (*use.caveats, *unheld.caveats))


def held_entries(use: GpuUse, node: str, held: Sequence[Held], activity: Activity) -> list[GpuEntry]:
    """Return what is held on a node, summed by bucket, queue and namespace."""
    # Most pods hold several like parts, which are counted here and multiplied once.
    counts: dict[tuple[str, str, str, int], list[int]] = {}
    for holding, _, gpus, _ in held:
        steps = {"outside_kueue" if holding.workload is None else "unmeasured": _ACTIVITY_STEPS}
        if holding.workload is not None and (busy := activity.get(holding.pod)) is not None:
            if not 0 <= busy <= 1:
                raise InputError(f"an activity of {busy} is not between 0 and 1", object=f"Pod {holding.pod}")
            steps = {"busy": round(busy * _ACTIVITY_STEPS), "idle": _ACTIVITY_STEPS - round(busy * _ACTIVITY_STEPS)}
        for bucket, times in steps.items():
            key = bucket, holding.queue, holding.pod.partition("/")[0], gpus.denominator
            counts.setdefault(key, []).append(gpus.numerator * times)
    model = fleet(use.snapshot).nodes[node].model
    return [
        GpuEntry(node, model, bucket, Fraction(total, denominator * _ACTIVITY_STEPS), "", queue, namespace)
        for (bucket, queue, namespace, denominator), numerators in counts.items()
        if (total := sum(numerators))
    ]


def _fillers(snapshot: Snapshot) -> Callable[..., Filler]:
    """Return a cache of the latest fillers, as the next ledger of this hardware will search for the same fillings."""
    latest = lru_cache(maxsize=4 * len(fleet(snapshot).shapes))
    return latest(lambda shape, pods, allocatable: Filler(shape, pods, dict(allocatable)))


class _Unheld:
    """The buckets that do not depend on measured activity."""

    def __init__(self, use: GpuUse) -> None:
        self._use, snapshot = use, use.snapshot
        self._index, self._fleet = node_index(snapshot), fleet(snapshot)
        self.entries: list[GpuEntry] = []
        self.caveats = list(kueue_settings(snapshot).caveats)
        finder = DeviceFinder(snapshot)
        self._shapes = Shapes(snapshot, finder)
        for own in use.nodes.values():
            running = own.remember("pods", lambda node: set(self._shapes.running(node.shape, node.held)))
            self._shapes.by_model.setdefault(own.shape.model, set()).update(running)
        self._shapes.add_waiting(use.waiting)
        self._fillers: dict[NodeGpus, Filler] = {}
        self._rough: set[str] = set()
        self._flavors = flavors_by_node(snapshot)
        self._usable: dict[GpuGroup, list[tuple[str, Fraction]]] = {}
        for own in use.nodes.values():
            if own.unheld:
                self._divide(own)
        self._divide_usable(finder)
        if self._rough:
            message = "The search for the best filling of some nodes was cut short, so less may be stranded."
            self.caveats.append(Caveat("inferred.stranded", ", ".join(sorted(self._rough)), message))

    def _add(self, node: str, bucket: str, reason: str, gpus: Fraction, profile: str = "") -> None:
        if gpus:
            self.entries.append(GpuEntry(node, self._fleet.nodes[node].model, bucket, gpus, reason, profile=profile))

    def _divide(self, own: HeldNode) -> None:
        name, shape, held, rest = own.name, own.shape, own.held, own.unheld
        node = self._use.snapshot.all(Node).get(name)
        if node and not node.available:
            self._add(name, "unavailable", "cordoned" if node.ready else "not_ready", rest)
            return
        if name in self._use.tainted:
            self._add(name, "unavailable", "tainted", rest)
            return
        if shape.unhealthy:
            lost = (
                holder.gpus
                for holder in held
                if holder.part and not holder.part.healthy and shape.gpus[holder.part.gpu].unhealthy
            )
            unhealthy = max(min(shape.unhealthy - sum(lost), rest), ZERO)
            self._add(name, "unavailable", "unhealthy", unhealthy)
            rest -= unhealthy
        if name in self._use.unknown:
            self._add(name, "unknown", "holders_unknown", rest)
        elif rest:
            if assigned := self._assigned(name, held):
                kept = min(exact_sum(assignment.gpus for assignment in assigned), rest)
                self._add(name, "stranded", "assigned_to_waiting_pods", kept)
                held, rest = [*held, *assigned], rest - kept
            leftover = self._leftover(name, node, shape, held)
            if leftover.cut_short:
                self._rough.add(shape.model)
            usable, stranded = leftover.usable, leftover.stranded
            if leftover.total > rest:
                # Pods hold something that is none of the node's parts, such as a resource that is gone since.
                scale = rest / leftover.total
                usable = tuple((part, gpus * scale) for part, gpus in usable)
                stranded = tuple((reason, gpus * scale) for reason, gpus in stranded)
            elif leftover.total < rest:
                self._add(name, "unknown", "undescribed", rest - leftover.total)
            for reason, gpus in stranded:
                self._add(name, "stranded", reason, gpus)
            for part, gpus in usable:
                group = GpuGroup(shape, part, self._flavors[name if node else ""])
                self._usable.setdefault(group, []).append((name, gpus))

    def _assigned(self, name: str, held: Sequence[Held]) -> list[Held]:
        """Return the GPUs that the pods which Kueue assigned to the node would take, were they to start."""
        if name not in self._use.assigned:
            return []
        waiting = GpuHolder(name, "~", None, "", self._use.assigned[name])  # The name sorts after any pod's.
        holders = {occupant.holding.pod: occupant.holding for occupant in held}
        occupied = occupy(self._fleet, name, [*holders.values(), waiting])
        return [occupant for occupant in occupied if occupant.holding is waiting and occupant.part]

    def _leftover(self, name: str, node: Node | None, shape: NodeGpus, held: Sequence[Held]) -> Leftover:
        if shape not in self._fillers:
            pods = frozenset(self._shapes.by_model[shape.model])
            allocatable = tuple(amounts(node.allocatable).items()) if node else ()
            self._fillers[shape] = self._use.snapshot.derived(_fillers, *HARDWARE)(shape, pods, allocatable)
        filler = self._fillers[shape]
        if node is None:
            return filler.leftover(held, [MAX_NODE_AMOUNT] * len(filler.others))
        position, load, ports = self._index.position[name], self._use.load.get(name, {}), self._use.ports_in_use

        def room(resource: str) -> int:
            if resource in ports:
                return int(name not in ports[resource])
            if resource in ("cpu", "memory", "pods") and resource not in node.allocatable:
                return MAX_NODE_AMOUNT  # Only a hand-written node leaves these out.
            return int(self._index.allocatable(resource)[position]) - load.get(resource, 0)

        return filler.leftover(held, map(room, filler.others))

    def _divide_usable(self, finder: DeviceFinder) -> None:
        snapshot = self._use.snapshot
        groups = {group: exact_sum(gpus for _, gpus in nodes) for group, nodes in self._usable.items()}
        grants = QuotaLeft(snapshot, self._use.quota_usage or {}, finder).grant(groups)
        shared: set[str] = set()
        lacking: set[str] = set()
        for group, nodes in self._usable.items():
            share, reason = grants[group]
            missing = kinds_lacking(snapshot, group.part, covered=reason != "not_covered")
            missing |= {"Workload"} if self._use.quota_usage is None else set()
            lacking |= missing
            for name, gpus in nodes:
                if missing:
                    self._add(name, "unknown", "quota_unknown", gpus)
                elif share in (0, 1):
                    self._add(name, "free" if share else "no_quota", reason, gpus, group.part.profile)
                else:
                    self._add(name, "free", "", gpus * share, group.part.profile)
                    self._add(name, "no_quota", reason, gpus * (1 - share), group.part.profile)
                    shared.add(name)
        for kind in sorted(lacking):
            message = f"The snapshot has no {kind} objects, so usable GPUs count as unknown rather than free."
            self.caveats.append(Caveat("missing.objects", kind, message))
        if len(shared) > 1:
            message = "Quota covers only some of the usable GPUs and names no nodes, so `free` is shared pro rata."
            self.caveats.append(Caveat("inferred.free_gpus", name_some(sorted(shared)), message))


class Grant(NamedTuple):
    share: Fraction
    """The share of the group that could be admitted."""
    reason: str
    """Why the rest could not."""


class QuotaLeft:
    """Finds how much of the usable hardware some queue could be admitted to now.

    Queues take what they may, one after another, on a copy of the quota tree, so quota that several could borrow
    counts once. Hardware that the fewest flavors select goes first.
    """

    def __init__(self, snapshot: Snapshot, usage: Mapping[str, Usage], finder: DeviceFinder) -> None:
        self._charges = GpuCharges(snapshot, finder)

        def copied_state(name: str) -> QueueState:
            state = QueueState(Journal())
            state.usage.update(usage.get(name, {}))
            return state

        self._users: dict[str, list[QueueNode]] = {}
        for queue in Forest(snapshot, Rules.of(kueue_settings(snapshot)), copied_state).queues.values():
            for flavor in dict.fromkeys(queue.flavor_names):
                self._users.setdefault(flavor, []).append(queue)

    def grant(self, groups: Mapping[GpuGroup, Fraction]) -> dict[GpuGroup, Grant]:
        def rank(group: GpuGroup) -> tuple[int, list[str], str, Fraction]:
            return len(group.flavors), sorted(group.flavors), group.shape.model, -group.part.share

        # Groups that draw on quota alike are served together, so that none is favoured for its nodes' names.
        alike: dict[object, list[GpuGroup]] = {}
        for group in sorted(groups, key=rank):
            charges = tuple(tuple(charge.items()) for charge in self._charges.ways(group, ()))
            alike.setdefault((group.flavors, unit_of(group.part), group.part.resource, charges), []).append(group)
        grants: dict[GpuGroup, Grant] = {}
        for same in alike.values():
            units = sum((groups[group] for group in same), ZERO) / unit_of(same[0].part)
            grants |= dict.fromkeys(same, self._take(same[0], units))
        return grants

    def _take(self, group: GpuGroup, units: Fraction) -> Grant:
        left, reason = ceil(units), "no_flavor"
        for flavor in sorted(group.flavors):
            for queue in self._users.get(flavor, ()):
                reason = "not_covered" if reason == "no_flavor" else reason
                for charge in self._charges.ways(group, queue.prefixes):
                    usage = self._charges.usage(queue, flavor, charge, group.flavors)
                    if usage is None:
                        continue
                    if queue.inactive:
                        reason = reason if reason == "quota_used" else "queue_inactive"
                        continue
                    reason = "quota_used"
                    taken = min([left, *(queue.available(pair) // amount for pair, amount in usage.items())])
                    if taken > 0 and has_companions(queue, group.flavors, queue.available):
                        queue.add(usage, taken)
                        left -= taken
                    if not left:
                        return Grant(ONE, "")
        return Grant((ceil(units) - left) / units, reason)
