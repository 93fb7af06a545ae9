"""What each queue's jobs need, and the steps that give them unused hardware: quotas, limits, cohorts and flavors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from math import gcd

from planner.admission.demand import PodSetDemand
from planner.admission.eligibility import eligible_flavors
from planner.admission.explain import Explainer
from planner.admission.info import WorkloadInfo
from planner.admission.queues import QueueNode
from planner.admission.quota import Pair, QuotaNode
from planner.capacity.backing import Backing, backing
from planner.capacity.pro_rata import pro_rata
from planner.capacity.supply import Supply
from planner.kube.convert import fingerprint
from planner.kube.quantity import Amounts
from planner.questions.replay.records import JobRecord
from planner.remedies.flavors import flavor_for
from planner.remedies.references import set_quota
from planner.snapshot.nodes import Mask, node_index
from planner.sources.traces.trace import NEVER
from planner.topology.fleet import fleet
from planner.topology.resources import is_gpu_resource
from planner.whatif.reach import flavor_nodes, usable_nodes
from planner.whatif.scenario import read_step
from planner.whatif.steps.base import Step
from planner.whatif.steps.queues import UNLIMITED
from planner.whatif.world import World

SHARED_COHORT = "shared"


def _demanding(world: World, needs: list[QueueNeed]) -> Iterator[tuple[QueueNeed, QueueNode]]:
    queues = world.queues
    return ((need, queues[need.queue]) for need in needs if need.in_demand and need.queue in queues)


def _offering(world: World, resource: str) -> Mask:
    offer = Supply.of(world.snapshot).offer(resource)
    return ~node_index(world.snapshot).everything if offer is None else offer.by_node > 0


def useful_nodes(world: World, needs: list[QueueNeed]) -> Mask:
    """Return the nodes, healthy or not, that some of the demand could be admitted to."""
    useful = ~node_index(world.snapshot).everything
    for need, queue in _demanding(world, needs):
        for flavor in need.flavors(queue, need.leading[0], world, None):
            useful = useful | (flavor_nodes(world.snapshot, flavor) & _offering(world, need.leading[0]))
    return useful


def uncordon(world: World, needs: list[QueueNeed]) -> list[Step]:
    index = node_index(world.snapshot)
    names = sorted(index.names[at] for at in (useful_nodes(world, needs) & index.cordoned & index.ready).nonzero()[0])
    return [read_step("uncordon", {"nodes": names})] if names else []


def join_cohort(world: World, needs: list[QueueNeed], keep: Collection[str]) -> list[Step]:
    """Return steps that put queues without a cohort into one, where they may reclaim what they lend."""
    forest = world.forest
    wanted = {
        (flavor, need.leading[0])
        for need, queue in _demanding(world, needs)
        for flavor in need.flavors(queue, need.leading[0], world, None)
    }
    holders = [queue for _, queue in sorted(forest.queues.items()) if wanted & queue.nominal.keys()]
    alone = [queue for queue in holders if queue.parent is None and queue.name not in keep]
    roots = sorted(
        {queue.root for queue in holders if queue.parent}, key=lambda root: (-len(forest.members[root]), root.name)
    )
    if len(alone) + len(roots[:1]) < 2:
        return []
    spec = {"cohortName": roots[0].name if roots else SHARED_COHORT, "preemption": {"reclaimWithinCohort": "Any"}}
    steps = []
    for queue in alone:
        old = str((queue.object.raw or {}).get("apiVersion")).endswith("v1beta1")
        merge = {"cohort" if old and key == "cohortName" else key: value for key, value in spec.items()}
        steps.append(read_step("patch", {"kind": "ClusterQueue", "name": queue.name, "merge": {"spec": merge}}))
    return steps


def add_flavors(world: World, needs: list[QueueNeed], keep: Collection[str]) -> list[Step]:
    """Return steps that add a flavor for GPUs that have none, to the queues whose jobs select no nodes."""
    snapshot, index = world.snapshot, node_index(world.snapshot)
    used = {name for queue in world.queues.values() for name in queue.flavor_names}
    usable, orphans = usable_nodes(world, [need.example for need in needs]), index.everything
    for name in used:
        orphans = orphans & ~flavor_nodes(snapshot, name)
    made: dict[str, list[Step]] = {}
    added: dict[tuple[str, str], Step] = {}
    for need, queue in _demanding(world, needs):
        resource, spec = need.leading[0], need.example.spec
        group = queue.group_of.get(resource)
        pinned = spec.node_selector or spec.affinity or need.example.explicit_topology
        if group is None or pinned or queue.name in keep or not is_gpu_charge(world, resource):
            continue
        siblings = [name for name in group.flavors if name in queue.flavors]
        # One flavor without a topology would shut out this queue's jobs that ask for none from all the others.
        if not siblings or any(queue.flavors[name].spec.topology_name for name in siblings):
            continue
        if not eligible_flavors(queue, need.example, group, topology=False):
            continue
        for at in (orphans & usable & _offering(world, resource)).nonzero()[0].tolist():
            name, creation = flavor_for(snapshot, [at], orphans, queue.flavors[siblings[0]])
            if name:
                made.setdefault(name, creation)
                added.setdefault((queue.name, name), set_quota(queue, (name, resource), 0))
    return [*(step for creation in made.values() for step in creation), *added.values()]


def overcommit(world: World, needs: list[QueueNeed], keep: Collection[str]) -> list[Step]:
    """Return steps that raise each queue's quota to twice its peak, even where the hardware is promised elsewhere."""
    backed, queues = backing(world, planned=[need.example for need in needs]), world.queues
    kept = {pair for name, queue in queues.items() if name in keep for pair, own in queue.nominal.items() if own}
    wanted: Counter[tuple[str, Pair]] = Counter()
    for need, queue in _demanding(world, needs):
        for resource, peak in need.peak.items() if queue.name not in keep else ():
            for flavor in need.flavors(queue, resource, world, backed):
                wanted[queue.name, (flavor, resource)] += 2 * peak
    raised = {(name, pair): min(amount, backed[pair].hardware or 0) for (name, pair), amount in wanted.items()}
    return [
        set_quota(queues[name], pair, amount)
        for (name, pair), amount in sorted(raised.items())
        if pair not in kept and amount > queues[name].nominal[pair]
    ]


_ROUND = {"cpu": 1000, "memory": 2**30, "ephemeral-storage": 2**30}


@dataclass
class _QuotaNeed:
    """What one queue needs of one flavor and resource."""

    peak: float = 0.0
    standing: float = 0.0
    largest: int = 0
    grain: int = 0
    in_demand: bool = False


def _apportion(total: int, weights: Mapping[str, float], grain: int) -> dict[str, int]:
    """Divide `total` by `weights`, in multiples of `grain` as far as possible, and return the shares.

    >>> _apportion(26, {"a": 2, "b": 1}, 8)
    {'a': 18, 'b': 8}
    """
    shares = pro_rata(total // grain, {name: weights[name] if any(weights.values()) else 1 for name in sorted(weights)})
    largest = max(sorted(weights), key=lambda name: weights[name])
    return {name: shares[name] * grain + (total % grain if name == largest else 0) for name in weights}


class QuotaPlan:
    """Quota edits in proportion to each queue's peak. Queues in `keep` or without jobs keep their nominal quota."""

    def __init__(self, world: World, needs: list[QueueNeed], keep: Collection[str], before: Mapping[Pair, int]) -> None:
        """Start with no edits. `before` is each flavor's hardware before nodes were added."""
        self._world, self._keep, self._before = world, keep, before
        planned = [need.example for need in needs]
        self._queues, self._backed = world.queues, backing(world, planned=planned)
        self._usable = usable_nodes(world, planned)
        self._needs = [need for need in needs if need.queue in self._queues]
        self._edits: dict[tuple[QuotaNode, Pair], dict[str, int | str]] = {}
        """The new value of each field that changes."""
        self._claims: dict[Pair, dict[str, _QuotaNeed]] = {}
        for need in self._needs:
            for resource in need.leading:
                self._claim(need, resource)

    def share_out(self, rebalance: bool) -> None:
        """Set the nominal quotas. Without `rebalance`, lower none and give out only hardware that has no quota."""
        for pair, claims in sorted(self._claims.items()):
            users = {name: claim for name, claim in claims.items() if claim.in_demand and name not in self._keep}
            if not users or (total := self._hardware(pair)) is None:
                continue
            current = {name: self._queues[name].nominal[pair] for name in users}
            pool = max(total - self._backed[pair].promised + sum(current.values()), 0)
            grain = math.gcd(*(user.grain for user in users.values()))
            shares = _fair_shares(pool, users, grain)
            if not rebalance or not is_gpu_charge(self._world, pair[1]):
                short = {name: max(shares[name] - current[name], 0) for name in users}
                more = _apportion(max(pool - sum(current.values()), 0), short, grain)
                shares = {name: current[name] + more[name] for name in users}
            for name, share in shares.items():
                self._set_nominal(self._queues[name], pair, share)
        for need in self._needs:
            if need.in_demand and need.queue not in self._keep:
                self._raise_other_resources(need)

    def open_limits(self, lift: bool) -> None:
        """Let each queue borrow up to its peak and lend what its peak leaves over; or with `lift`, without limit."""
        forest = self._world.forest
        peaks: dict[tuple[QuotaNode, Pair], int] = {}
        wanted: set[Pair] = set()
        for need in self._needs:
            queue = self._queues[need.queue]
            for pair in self._pairs(need, need.peak):
                if need.in_demand:
                    wanted.add(pair)
                for holder in (queue, *queue.ancestors()):
                    peaks[holder, pair] = peaks.get((holder, pair), 0) + need.peak[pair[1]]
        for holder in (*forest.cohorts.values(), *forest.queues.values()):
            for pair in sorted(wanted & holder.nominal.keys()) if holder.name not in self._keep else ():
                peak = peaks.get((holder, pair), 0)
                spare = sum(self._nominal(member, pair) for member in holder.walk() if pair in member.nominal) - peak
                for name, limit, needed in (
                    ("lending_limit", holder.lending_limit.get(pair), spare),
                    ("borrowing_limit", holder.borrowing_limit.get(pair) if peak else None, -spare),
                ):
                    if limit is not None and (lift or needed > limit):
                        self._edit(holder, pair)[name] = UNLIMITED if lift else needed

    def steps(self) -> list[Step]:
        """Return the edits as steps, with the cuts first so that no quota is promised twice."""

        def order(place: tuple[QuotaNode, Pair]) -> tuple[object, ...]:
            return self._nominal(*place) >= place[0].nominal[place[1]], place[0].name, place[1]

        return [set_quota(*place, self._edits[place]) for place in sorted(self._edits, key=order)]

    def _claim(self, need: QueueNeed, resource: str) -> None:
        flavors = need.flavors(self._queues[need.queue], resource, self._world, self._backed)
        sizes = {flavor: self._backed[flavor, resource].hardware or 1 for flavor in flavors}
        for flavor, size in sizes.items():
            claim = self._claims.setdefault((flavor, resource), {}).setdefault(need.queue, _QuotaNeed())
            part = size / sum(sizes.values())
            claim.peak += part * need.peak.get(resource, 0)
            claim.standing += part * need.standing.get(resource, 0)
            claim.largest = max(claim.largest, need.largest.get(resource, 0))
            claim.grain = math.gcd(claim.grain, need.grain[resource])
            claim.in_demand |= need.in_demand

    def _hardware(self, pair: Pair) -> int | None:
        """Return the healthy hardware that no pod outside Kueue holds. Hardware that flavors share counts once."""
        backed = self._backed[pair]
        if backed.hardware is None:
            return None
        if backed.shared_with:
            added = max(backed.hardware - self._before.get(pair, backed.hardware), 0)
            return backed.promised + added
        index, pods = node_index(self._world.snapshot), self._world.pods
        healthy = flavor_nodes(self._world.snapshot, pair[0]) & self._usable
        on_nodes = (pod for at in healthy.nonzero()[0].tolist() for pod in pods.on(index.names[at]))
        return backed.hardware - sum(pod.requests.get(pair[1], 0) for pod in on_nodes if pod.workload is None)

    def _pairs(self, need: QueueNeed, resources: Collection[str]) -> Iterator[Pair]:
        queue = self._queues[need.queue]
        return ((flavor, name) for name in resources for flavor in need.flavors(queue, name, self._world, self._backed))

    def _raise_other_resources(self, need: QueueNeed) -> None:
        """Raise CPU, memory and the like to what the queue's GPUs can draw on, as far as the hardware has them."""
        queue, leading = self._queues[need.queue], list(self._pairs(need, need.leading[:1]))
        for pair in self._pairs(need, sorted(need.per_leading.keys() - set(need.leading))):
            beside = [lead for lead in leading if lead[0] == pair[0]] or leading
            changed = any((queue, lead) in self._edits for lead in beside)
            wanted = sum(self._nominal(queue, lead) for lead in beside) * need.per_leading[pair[1]]
            if not changed:
                wanted = min(wanted, need.peak.get(pair[1], 0))
            step = _ROUND.get(pair[1], 1)
            wanted = min(math.ceil(round(wanted / step, 6)), (self._backed[pair].hardware or 0) // step) * step
            if wanted > self._nominal(queue, pair):
                self._set_nominal(queue, pair, wanted)

    def _nominal(self, holder: QuotaNode, pair: Pair) -> int:
        return int(self._edits.get((holder, pair), {}).get("nominal", holder.nominal[pair]))

    def _edit(self, holder: QuotaNode, pair: Pair) -> dict[str, int | str]:
        return self._edits.setdefault((holder, pair), {})

    def _set_nominal(self, queue: QueueNode, pair: Pair, nominal: int) -> None:
        if nominal != queue.nominal[pair]:
            self._edit(queue, pair)["nominal"] = nominal


def _fair_shares(pool: int, users: Mapping[str, _QuotaNeed], grain: int) -> dict[str, int]:
    """Return each queue's share: first enough for its endless workloads and largest job, then by its peak."""
    floors = {name: math.ceil((user.standing + user.largest) / grain) * grain for name, user in users.items()}
    if sum(floors.values()) > pool:
        return _apportion(pool, floors, grain)
    beyond = {name: max(user.peak - floors[name], user.peak / 100) for name, user in users.items()}
    more = _apportion(pool - sum(floors.values()), beyond, grain)
    return {name: floors[name] + more[name] for name in users}


PODS = "pods"


@dataclass
class QueueNeed:
    """What the pod sets of one ClusterQueue that may use the same flavors ask for."""

    queue: str
    example: PodSetDemand
    leading: tuple[str, ...]
    """The resources by which quota is shared out: its GPUs, or without any, all that it asks for."""
    in_demand: bool = False
    """Whether the demand has such jobs, or waits for quota behind such workloads of a long backlog."""
    peak: Amounts = field(default_factory=dict)
    largest: Amounts = field(default_factory=dict)
    standing: Amounts = field(default_factory=dict)
    """Held by workloads that never end."""
    grain: Amounts = field(default_factory=dict)
    """What every pod's charge is a multiple of."""
    per_leading: dict[str, float] = field(default_factory=dict)
    """The most of each resource that a pod asks for per unit of its first leading one."""

    def flavors(self, queue: QueueNode, resource: str, world: World, backed: dict[Pair, Backing] | None) -> list[str]:
        """Return the flavors that it may use; with `backed`, only those whose nodes have its leading resources."""
        group = queue.group_of.get(resource)
        together = [name for name in self.leading if queue.group_of.get(name) is group]
        eligible = eligible_flavors(queue, self.example, group, world.rules.topology) if group else []
        return [
            name
            for name in eligible
            if not backed or all(backed[name, quota_pair].hardware != 0 for quota_pair in together)
        ]


def is_gpu_charge(world: World, resource: str) -> bool:
    return is_gpu_resource(resource) or (
        resource not in ("cpu", "memory") and Supply.of(world.snapshot).is_derived(resource)
    )


def backlog_of(world: World, jobs: Iterable[JobRecord]) -> list[JobRecord]:
    """Return the snapshot's workloads that wait, without those that could never be admitted."""
    explainer = Explainer(world.kueue, world.owners.id_of)
    return [job for job in jobs if job.origin == "pending" and (job.info.holding or not explainer.never(job.info))]


def long_backlog(world: World, jobs: Iterable[JobRecord], backlog: Iterable[JobRecord]) -> list[JobRecord]:
    """Return the waiting workloads ahead of some of the demand, if they ask for more GPUs than are installed."""
    lowest = min((job.info.priority for job in jobs if job.origin == "demand"), default=math.inf)
    ahead = [job for job in backlog if job.info.priority >= lowest]
    return ahead if gpus_of(ahead) > fleet(world.snapshot).installed else []


def gpus_of(jobs: Iterable[JobRecord]) -> float:
    return sum(job.gpus or 0.0 for job in jobs)


def needs_of(world: World, draws: Iterable[Sequence[JobRecord]], backlog: Iterable[JobRecord]) -> list[QueueNeed]:
    """Return each queue's needs, with the highest peaks of any of these draws of the jobs."""
    needs: dict[object, QueueNeed] = {}
    keys: dict[tuple[str, PodSetDemand], object] = {}
    waiting = {job.info for job in backlog}
    for jobs in draws:
        changes: dict[tuple[object, str], list[tuple[float, int]]] = {}
        standing: dict[tuple[object, str], int] = {}
        for job, pod_set in _counted(world, jobs, waiting):
            if (place := (job.cluster_queue, pod_set)) not in keys:
                keys[place] = _register(world, needs, *place)
            need = needs[key := keys[place]]
            need.in_demand |= job.origin != "running"
            for resource, amount in _charges(pod_set):
                changes.setdefault((key, resource), []).extend(
                    [(job.arrival, amount), (job.arrival + max(job.run_time - job.age, 1e-3), -amount)]
                )
                if job.run_time == NEVER:
                    standing[key, resource] = standing.get((key, resource), 0) + amount
                elif job.origin == "demand":
                    need.largest[resource] = max(need.largest.get(resource, 0), amount)
        for (key, resource), steps in changes.items():
            need, peak = needs[key], max(accumulate(amount for _, amount in sorted(steps)))
            need.peak[resource] = max(need.peak.get(resource, 0), peak)
            need.standing[resource] = max(need.standing.get(resource, 0), standing.get((key, resource), 0))
    return [need for need in needs.values() if need.leading]


def _counted(
    world: World, jobs: Sequence[JobRecord], waiting: Collection[WorkloadInfo]
) -> Iterator[tuple[JobRecord, PodSetDemand]]:
    """Yield the pod sets of the demand, of what runs, and of what is `waiting` ahead of the demand for its quota."""

    @cache
    def quotas(name: str, pod_set: PodSetDemand) -> set[tuple[str, Pair]]:
        need, queue = QueueNeed(name, pod_set, _leading(world, pod_set)), world.queues.get(name)
        pairs = ((flavor, lead) for lead in need.leading if queue for flavor in need.flavors(queue, lead, world, None))
        return {(name, pair) for pair in pairs}

    pod_sets = [(job, pod_set) for job in jobs for pod_set in job.info.demand.pod_sets]
    lowest: dict[tuple[str, Pair], int] = {}
    for job, pod_set in pod_sets:
        for quota in quotas(job.cluster_queue, pod_set) if job.origin == "demand" else ():
            lowest[quota] = min(lowest.get(quota, job.info.priority), job.info.priority)
    for job, pod_set in pod_sets:
        shared = quotas(job.cluster_queue, pod_set) & lowest.keys() if job.info in waiting else ()
        if job.origin in ("demand", "running") or any(job.info.priority >= lowest[quota] for quota in shared):
            yield job, pod_set


def _leading(world: World, pod_set: PodSetDemand) -> tuple[str, ...]:
    charged = sorted(name for name, amount in pod_set.charge.items() if amount)
    return tuple([name for name in charged if is_gpu_charge(world, name)] or charged)


def _charges(pod_set: PodSetDemand) -> Iterator[tuple[str, int]]:
    return ((name, amount * pod_set.count) for name, amount in (pod_set.charge | {PODS: 1}).items() if amount)


def _register(world: World, needs: dict[object, QueueNeed], queue: str, pod_set: PodSetDemand) -> object:
    charge, spec = {name: amount for name, amount in pod_set.charge.items() if amount}, pod_set.spec
    leading = _leading(world, pod_set)
    placement = fingerprint((spec.node_selector, spec.affinity, spec.tolerations))
    key = queue, leading, pod_set.explicit_topology, placement
    need = needs.setdefault(key, QueueNeed(queue, pod_set, leading))
    for name, quantity in (charge | {PODS: 1}).items() if leading else ():
        need.grain[name] = gcd(need.grain.get(name, 0), quantity)
        need.per_leading[name] = max(need.per_leading.get(name, 0.0), quantity / charge[leading[0]])
    return key
