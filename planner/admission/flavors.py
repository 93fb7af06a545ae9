"""Flavor assignment by quota: one flavor per pod set and resource group, without backtracking."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from planner.admission.assignment import Assignment, Mode
from planner.admission.demand import WorkloadDemand, in_visiting_order
from planner.admission.eligibility import ineligibility
from planner.admission.info import Cursor, PodSetHolding
from planner.admission.queues import FlavorGroup, QueueNode
from planner.admission.quota import Pair, Usage
from planner.admission.rules import Rules
from planner.kube.quantity import MAX_AMOUNT, Amounts, format_amount
from planner.snapshot.causes import Blocker
from planner.snapshot.releases import Rule

NO_FIT, NO_CANDIDATES, PREEMPT, RECLAIM, FIT = range(5)
Grade = tuple[int, int]
"""One of the kinds above, and the borrow height."""
Choice = tuple[str, Grade, int | None]
"""For one resource: its flavor, its grade, and where the scan stopped if flavors are left to try."""
Oracle = Callable[[Pair, int], list[tuple[QueueNode, Usage]]]
"""Returns the queue and usage of each workload that would be preempted for this much of a flavor's resource."""

_BEST: Grade = (FIT, 0)
_WORST: Grade = (NO_FIT, 0)


class FlavorAssigner:
    """Assigns flavors to one workload. Without a preemption oracle, it assumes an empty cohort tree."""

    def __init__(
        self,
        queue: QueueNode,
        demand: WorkloadDemand,
        rules: Rules,
        oracle: Oracle | None,
        cursor: Cursor | None = None,
        pinned: dict[int, PodSetHolding] | None = None,
    ) -> None:
        self.queue, self.demand, self.rules, self.oracle = queue, demand, rules, oracle
        self.cursor, self.pinned = cursor or {}, pinned

    def assign(self, counts: Sequence[int] | None = None) -> Assignment:
        assignment = Assignment()
        pod_sets = self.demand.pod_sets
        for positions in self.demand.groups:
            sizes, requests = {}, {}
            for at in positions:
                sizes[at] = pod_sets[at].count if counts is None else counts[at]
                requests[at] = self._requests(pod_sets[at].charge, sizes[at])
            together = requests[positions[0]] if len(positions) == 1 else _summed(list(requests.values()))
            choices = self._choose(assignment, positions, together)
            if choices is None:
                assignment.mode = Mode.NO_FIT
                break
            is_last = False
            for at in positions:
                self._record(assignment, at, sizes[at], requests[at], choices)
                # Kueue stops, without failing, at a pod set whose requests were all skipped as uncovered.
                is_last |= bool(requests[at]) and not assignment.pod_sets[at].flavors
            if is_last:
                break
        return assignment

    def _requests(self, charge: Amounts, count: int) -> Amounts:
        requests = charge if count == 1 else {name: min(amount * count, MAX_AMOUNT) for name, amount in charge.items()}
        return in_visiting_order(requests | {"pods": count}) if "pods" in self.queue.group_of else requests

    def _choose(
        self, assignment: Assignment, positions: tuple[int, ...], requests: Amounts
    ) -> dict[str, Choice] | None:
        choices: dict[str, Choice] = {}
        for resource, requested in requests.items():
            if resource in choices:
                continue
            group = self.queue.group_of.get(resource)
            if group is None:
                is_waived = requested == 0 and Rule.ZERO_REQUEST_NEEDS_NO_QUOTA in self.rules.of_release
                if is_waived or self.rules.ignore_undeclared:
                    continue
                assignment.blockers.append(self._uncovered(positions[0], resource, requested))
                return None
            covered = requests
            if not group.covered.issuperset(requests):
                covered = {name: amount for name, amount in requests.items() if name in group.covered}
            found = self._scan(assignment, positions, group, covered, self.cursor.get((positions[0], resource), -1) + 1)
            if not found:
                return None
            choices.update(found)
        return choices

    def _uncovered(self, position: int, resource: str, requested: int) -> Blocker:
        detail = f"resource {resource} unavailable in ClusterQueue ({format_amount(resource, requested)} requested)"
        return Blocker("uncovered_resource", detail, self.demand.pod_sets[position].name, "", resource, requested)

    def _scan(
        self, assignment: Assignment, positions: tuple[int, ...], group: FlavorGroup, requests: Amounts, start: int
    ) -> dict[str, Choice]:
        blockers: list[Blocker] = []
        best, best_flavor, best_grades = _WORST, "", {}
        index = start
        for index in range(start, len(group.flavors)):
            flavor = group.flavors[index]
            if not self._may_use(positions, group, flavor, requests, blockers):
                continue
            grades: dict[str, Grade] = {}
            worst = _BEST
            for resource, requested in requests.items():
                pair = (flavor, resource)
                total = assignment.usage.get(pair, 0) + requested
                grade = grades[resource] = self._grade(positions[0], pair, total, blockers)
                if grade != worst and self._prefers(worst, grade):
                    worst = grade
            stops = self._stops_at(worst)
            if stops or (self._prefers(worst, best) if self.rules.fungibility else worst[0] > best[0]):
                best, best_flavor, best_grades = worst, flavor, grades
            if stops:
                break
        if best[0] != FIT:
            assignment.blockers += blockers
        # With fungibility off Kueue never marks a scan as done, so such a workload is never parked.
        stopped_at = None if index >= len(group.flavors) - 1 and self.rules.fungibility else index
        return {resource: (best_flavor, grade, stopped_at) for resource, grade in best_grades.items()}

    def _may_use(
        self, positions: tuple[int, ...], group: FlavorGroup, flavor: str, requests: Amounts, blockers: list[Blocker]
    ) -> bool:
        if self.pinned is not None and not any(
            self.pinned[at].flavors.get(resource) == flavor for at in positions for resource in requests
        ):
            return False
        for at in positions:
            if blocker := ineligibility(self.queue, self.demand.pod_sets[at], group, flavor, self.rules.topology):
                blockers.append(blocker)
                return False
        return True

    def _grade(self, position: int, pair: Pair, total: int, blockers: list[Blocker]) -> Grade:
        queue = self.queue
        available = queue.potential(pair) if self.oracle is None else max(queue.available(pair), 0)
        if total <= available:
            return FIT, queue.borrow_height(pair, total)[0]
        name, maximum = self.demand.pod_sets[position].name, queue.potential(pair)
        if total > maximum or self.oracle is None:
            blockers.append(Blocker("exceeds_max_quota", "", name, *pair, total, available, maximum))
            return _WORST
        blockers.append(Blocker("waiting_for_quota", "", name, *pair, total, available, maximum))
        height, locally_coverable = queue.borrow_height(pair, total)
        policy = queue.spec.preemption
        if not (
            total <= queue.nominal[pair]
            or locally_coverable
            or policy.borrow_within_cohort.policy != "Never"
            or (self.rules.fair_strategies and policy.reclaim_within_cohort != "Never")
        ):
            return _WORST
        held = self.oracle(pair, total)
        return self._grade_after_preemption(pair, total, held) if held else (NO_CANDIDATES, height)

    def _grade_after_preemption(self, pair: Pair, total: int, held: list[tuple[QueueNode, Usage]]) -> Grade:
        for node, usage in held:
            node.add(usage, -1)
        height = self.queue.borrow_height(pair, total)[0]
        for node, usage in held:
            node.add(usage)
        return (PREEMPT if any(node is self.queue for node, _ in held) else RECLAIM), height

    def _prefers(self, first: Grade, second: Grade) -> bool:
        last = NO_CANDIDATES if Rule.FLAVOR_WITHOUT_VICTIMS_LAST in self.rules.of_release else NO_FIT
        if min(first[0], second[0]) <= last and first[0] != second[0]:
            return first[0] > second[0]
        if first[0] == NO_FIT:
            return False
        if self.queue.preempts_before_borrowing:
            return (-first[1], first[0]) > (-second[1], second[0])
        return (first[0], -first[1]) > (second[0], -second[1])

    def _stops_at(self, grade: Grade) -> bool:
        kind, height = grade
        if not self.rules.fungibility:
            return kind == FIT
        fungibility = self.queue.spec.flavor_fungibility
        return not (
            kind <= NO_CANDIDATES
            or (kind != FIT and fungibility.when_can_preempt == "TryNextFlavor")
            or (height > 0 and fungibility.when_can_borrow == "TryNextFlavor")
        )

    def _record(
        self, assignment: Assignment, at: int, count: int, requests: Amounts, choices: dict[str, Choice]
    ) -> None:
        pod_set = self.demand.pod_sets[at]
        holding = assignment.pod_sets[at] = PodSetHolding(pod_set.name, count, {}, {})
        for resource, (flavor, (kind, height), stopped_at) in choices.items():
            # A leader without requests still needs its group's topology flavor.
            if resource not in requests and (requests or flavor not in self.queue.topology_levels):
                continue
            pair = (flavor, resource)
            holding.flavors[resource] = flavor
            used = holding.usage[resource] = requests.get(resource, 0)
            assignment.usage[pair] = assignment.usage.get(pair, 0) + used
            if height > assignment.borrow_height:
                assignment.borrow_height = height
            if kind != FIT:
                assignment.mode = Mode.PREEMPT
                assignment.contested.add(pair)
            if stopped_at is not None:
                assignment.cursor[at, resource] = stopped_at


def _summed(parts: list[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            total[resource] = total.get(resource, 0) + amount
    return in_visiting_order(total)
