"""One workload's attempt in one cycle: find flavors, topology domains and victims, or else a smaller size."""

from __future__ import annotations

from collections.abc import Sequence

from planner.admission.assignment import Assignment, Mode, Victim
from planner.admission.cache import Cache
from planner.admission.flavors import FlavorAssigner
from planner.admission.holdings import topology_request
from planner.admission.info import Cursor, PodSetHolding, WorkloadInfo
from planner.admission.preemption.classic import classic_victims
from planner.admission.preemption.fair import fair_victims
from planner.admission.preemption.search import VictimSearch
from planner.admission.queueing import REPLACES_SLICE
from planner.admission.queues import QueueNode
from planner.admission.quota import Pair, Usage
from planner.admission.tas.model import PlacementFailure, Placements, TopologyUse
from planner.snapshot.causes import Blocker
from planner.snapshot.releases import Rule


def precheck(cache: Cache, queue: QueueNode, info: WorkloadInfo) -> Blocker | None:
    """Return what keeps a workload pending before any flavor is tried, or None."""
    for check, state in info.checks.items():
        if state in ("Retry", "Rejected"):
            detail = f"admission check {check} is in state {state}{info.check_messages}"
            return Blocker("failed_check", detail, kind="AdmissionCheck", name=check)
    if not cache.selects(queue.spec.namespace_selector, info.namespace):
        selector = "doesn't match the" if queue.spec.namespace_selector else "is not selected: there is no"
        detail = f"namespace {info.namespace} {selector} namespaceSelector of ClusterQueue {queue.name}"
        return Blocker("namespace_mismatch", detail, kind="ClusterQueue", name=queue.name)
    if info.demand.invalid:
        return Blocker("invalid_resources", info.demand.invalid)
    return None


class Nomination:
    """Tries to fit one workload, and leaves the cache unchanged.

    With `as_if_empty` it asks whether the workload could ever fit. Pass `may_evict=False` to skip the search for
    victims when there can be none.
    """

    def __init__(
        self, cache: Cache, queue: QueueNode, info: WorkloadInfo, *, as_if_empty: bool = False, may_evict: bool = True
    ) -> None:
        self.cache, self.queue, self.info, self.as_if_empty = cache, queue, info, as_if_empty
        self._preempts = queue.preempts and may_evict
        self._for_one_pair: dict[tuple[Pair, int], list[Victim]] = {}

    def attempt(self, cursor: Cursor, pinned: dict[int, PodSetHolding] | None = None) -> Assignment:
        # An elastic job grows on the flavors that it has.
        if pinned is None and (key := self.info.workload.metadata.annotations.get(REPLACES_SLICE)):
            held = (info.holding for info in self.queue.holders() if info.key == key)
            pinned = next((dict(enumerate(holding.pod_sets)) for holding in held if holding), None)
        oracle = None if self.as_if_empty else self._preempted_for
        assigner = FlavorAssigner(self.queue, self.info.demand, self.cache.rules, oracle, cursor, pinned)
        assignment = self._at_size(assigner, None)
        if not (assignment.mode is Mode.FIT or assignment.victims) and self.cache.rules.partial_admission:
            assignment = self._reduced(assigner) or assignment
        if assignment.victims and assignment.topology_requests:
            self._place_without_victims(assignment)
        return assignment

    def _reduced(self, assigner: FlavorAssigner) -> Assignment | None:
        """Return the partial admission that Kueue finds, or None.

        A smaller size can fail where a larger one fits, so this follows Kueue's binary search exactly.
        """
        declared = self.info.workload.spec.pod_sets
        spare = [0 if pod_set.min_count is None else pod_set.count - pod_set.min_count for pod_set in declared]
        total = sum(spare)
        low, high, found = 0, total + 1, None
        while total > 0 and low < high:
            cut = (low + high) // 2
            probe = self._at_size(
                assigner, [pod_set.count - part * cut // total for pod_set, part in zip(declared, spare, strict=True)]
            )
            if probe.mode is Mode.FIT or probe.victims:
                high, found = cut, probe
            else:
                low = cut + 1
        return found

    def _at_size(self, assigner: FlavorAssigner, counts: Sequence[int] | None) -> Assignment:
        assignment = assigner.assign(counts)
        complete = len(assignment.pod_sets) == len(self.info.demand.pod_sets)
        if assignment.mode is not Mode.NO_FIT and complete and self.cache.rules.topology:
            self._add_topology(assignment)
        if assignment.mode is Mode.PREEMPT and self._preempts:
            # Kueue leaves the `pods` charge out of the preemption's fit test.
            requests = {pair: amount for pair, amount in assignment.usage.items() if amount and pair[1] != "pods"}
            if len(requests) == 1 and requests.keys() == assignment.contested and not assignment.topology_requests:
                assignment.victims = self._oracle(*next(iter(requests.items())))
            else:
                contested, topology = frozenset(assignment.contested), assignment.topology_requests
                assignment.victims = self._victims(
                    VictimSearch(self.cache, self.queue, self.info, requests, contested, topology)
                )
        return assignment

    def _preempted_for(self, pair: Pair, requested: int) -> list[tuple[QueueNode, Usage]]:
        queues = self.cache.forest.queues
        held = (info.holding for info, _ in self._oracle(pair, requested))
        return [(queues[holding.cluster_queue], holding.usage) for holding in held if holding]

    def _oracle(self, pair: Pair, requested: int) -> list[Victim]:
        if not self._preempts:
            return []
        if (pair, requested) not in self._for_one_pair:
            search = VictimSearch(self.cache, self.queue, self.info, {pair: requested}, frozenset((pair,)))
            self._for_one_pair[pair, requested] = self._victims(search)
        return self._for_one_pair[pair, requested]

    def _victims(self, search: VictimSearch) -> list[Victim]:
        return fair_victims(search) if self.cache.rules.fair_strategies else classic_victims(search)

    def _add_topology(self, assignment: Assignment) -> None:
        if not self._collect_requests(assignment):
            assignment.mode = Mode.NO_FIT
            return
        requests = assignment.topology_requests
        if not requests:
            return
        topology, info = self.cache.topology, self.info
        lacks_domains = ""
        if assignment.mode is Mode.FIT and not self.as_if_empty:
            placed = topology.place(requests) if info.checks else topology.place_now(requests, info.demand)
            if not isinstance(placed, PlacementFailure):
                self._adopt(assignment, placed)
                return
            assignment.mode, lacks_domains = Mode.PREEMPT, placed.pod_set
            self._note_failure(assignment, placed)
        placed = (
            topology.place(requests, empty=True) if info.checks else topology.place_when_empty(requests, info.demand)
        )
        if isinstance(placed, PlacementFailure):
            assignment.mode = Mode.NO_FIT
            self._note_failure(assignment, placed)
            return
        # Without victims, this placement on an empty cluster is what the workload reserves during the cycle.
        self._adopt(assignment, placed)
        contesting = placed if Rule.TOPOLOGY_CONTESTS_ALL in self.cache.rules.of_release else (lacks_domains,)
        for pod_set in assignment.pod_sets.values():
            if pod_set.name in contesting:
                assignment.contested.update((flavor, resource) for resource, flavor in pod_set.flavors.items())

    def _collect_requests(self, assignment: Assignment) -> bool:
        queue = self.queue
        for at, asked in enumerate(self.info.demand.pod_sets):
            pod_set = assignment.pod_sets[at]
            if not (asked.explicit_topology or queue.topology_only) or pod_set.count == 0:
                continue
            flavors = list(queue.topology_levels.keys() & pod_set.flavors.values())
            if len(flavors) != 1:
                detail = f"pod set {asked.name} needs exactly one flavor with a topology, and has {len(flavors)}"
                assignment.blockers.append(Blocker("flavor_topology", detail, asked.name))
                return False
            if queue.multikueue or (queue.checks and queue.provisions(flavors[0])):
                pod_set.awaits_topology = True
            else:
                assignment.topology_requests.append(topology_request(self.info, asked, flavors[0], pod_set.count))
        return True

    def _place_without_victims(self, assignment: Assignment) -> None:
        for victim, _ in assignment.victims:
            self.cache.simulate(victim, -1, with_topology=True)
        placed = self.cache.topology.place(assignment.topology_requests)
        for victim, _ in assignment.victims:
            self.cache.simulate(victim, 1, with_topology=True)
        self._adopt(assignment, {} if isinstance(placed, PlacementFailure) else placed)

    def _adopt(self, assignment: Assignment, placed: Placements) -> None:
        tracked = {}
        for at, pod_set in assignment.pod_sets.items():
            if pod_set.name in placed:
                pod_set.levels, pod_set.domains = placed[pod_set.name]
                tracked[pod_set.name] = self.info.demand.pod_sets[at].tracked
        assignment.topology = ()
        for request in assignment.topology_requests:
            if request.name in placed:
                assignment.topology += (
                    TopologyUse(request.flavor, tracked[request.name], placed[request.name].counts),
                )

    @staticmethod
    def _note_failure(assignment: Assignment, failure: PlacementFailure) -> None:
        if not assignment.topology_failed:
            assignment.topology_failed = True
            assignment.blockers.append(Blocker("topology", failure.reason, failure.pod_set, failure.flavor))
