"""ClusterQueues and cohorts, linked into trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.admission.pending import PendingQueue
from planner.admission.quota import Pair, QuotaNode, Usage
from planner.admission.rules import Rules
from planner.kube.meta import find_condition
from planner.kube.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    CohortSpec,
    FlavorFungibility,
    KueueTopology,
    ResourceFlavor,
)
from planner.snapshot.causes import Blocker
from planner.snapshot.design import is_design
from planner.snapshot.journal import Journal
from planner.snapshot.releases import Rule
from planner.snapshot.snapshot import Snapshot

MULTIKUEUE_CONTROLLER = "kueue.x-k8s.io/multikueue"
PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
_CHECK_PARAMETERS = {PROVISIONING_CONTROLLER: "ProvisioningRequestConfig", MULTIKUEUE_CONTROLLER: "MultiKueueConfig"}
"""Kueue's own admission check controllers, and the kind that each needs before it marks a check Active."""
QUEUE_KINDS = ("ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "AdmissionCheck", *_CHECK_PARAMETERS.values())

Holder = tuple[bool, int, float, int, str, str, WorkloadInfo]
"""A workload that holds quota, ranked as a candidate for preemption."""


def holder_rank(info: WorkloadInfo) -> Holder:
    """Return the sort key of a preemption candidate: evicted first, then lower priority, newer, smaller UID."""
    holding = info.holding
    assert holding is not None
    return (info.eviction is None, info.priority, -holding.reserved_at, -holding.sequence, info.uid, info.key, info)


class QueueState:
    """What a ClusterQueue holds. It outlives edits of the queue, which replace its `QueueNode`."""

    def __init__(self, journal: Journal) -> None:
        self.pending = PendingQueue(journal)
        self.usage: Usage = {}
        self.holders: list[Holder] = []
        """The workloads that hold quota, in the order in which they would be preempted."""
        self.scanning: dict[WorkloadInfo, None] = {}
        """Holds at least the waiting workloads that have a cursor."""
        self.cycle = 0
        self.generation = 0
        """Grows when quota may have become free, which makes old cursors stale."""


@dataclass(frozen=True, slots=True, eq=False)
class FlavorGroup:
    covered: frozenset[str]
    flavors: tuple[str, ...]


Requests = tuple[tuple[Pair, int], ...]


class FlavorOption(NamedTuple):
    """A flavor that a workload may use, its position in the resource group, and the quota that it would take."""

    flavor: str
    position: int
    is_last: bool
    requests: Requests


@dataclass(slots=True, eq=False)
class FlavorMemo:
    """What depends only on a workload's shape and a queue's flavors, shared by the queues that list the same ones."""

    eligibility: dict[object, Blocker | None] = field(default_factory=dict)
    options: dict[object, tuple[FlavorOption, ...] | None] = field(default_factory=dict)
    sole_flavors: dict[object, dict[str, str] | None] = field(default_factory=dict)


def _memos(_: Snapshot) -> dict[object, FlavorMemo]:
    return {}


def _preempts_before_borrowing(fungibility: FlavorFungibility, rules: Rules) -> bool:
    if fungibility.preference and Rule.PREFERENCE in rules.of_release:
        return (fungibility.preference == "PreemptionOverBorrowing") == (Rule.PREFERENCE_AS_NAMED in rules.of_release)
    return rules.implicit_preference and fungibility.when_can_borrow == "TryNextFlavor"


def _check_problem(check: AdmissionCheck, snapshot: Snapshot) -> str:
    """Return why the check is not active, or "". A manifest has no status, so Kueue's own controllers are followed."""
    active = find_condition(check.status.conditions, "Active") if check.status else None
    if active and active.status == "True":
        return ""
    kind, parameters = _CHECK_PARAMETERS.get(check.spec.controller_name), check.spec.parameters
    if kind is None or (active and active.reason != "BadParametersRef"):
        return "is not active"
    if parameters is None or parameters.kind != kind:
        return f"is not active: its parameters name no {kind}"
    is_unseen = active is None and not (snapshot.lists(kind) or is_design(snapshot))
    if is_unseen or parameters.name in snapshot.of_kind(kind):
        return ""
    return f"is not active: {kind} {parameters.name} is missing"


class QueueNode(QuotaNode):
    is_queue = True

    def __init__(self, queue: ClusterQueue, state: QueueState, snapshot: Snapshot, rules: Rules) -> None:
        spec = queue.spec
        super().__init__(queue.name, spec)
        self.object, self.spec, self.state = queue, spec, state
        self.usage = state.usage
        self.strict = spec.queueing_strategy == "StrictFIFO"
        self.preempts = not spec.preemption.within_cluster_queue == spec.preemption.reclaim_within_cohort == "Never"
        self.preempts_before_borrowing = _preempts_before_borrowing(spec.flavor_fungibility, rules)
        self.release_rules = rules.of_release
        cohort = snapshot.all(Cohort).get(spec.cohort_name)
        self.in_child_cohort = cohort is not None and bool(cohort.spec.parent_name)
        self.prefixes = spec.exclude_resource_prefixes if rules.queue_exclusions else ()
        self.usage_based = (
            rules.admission_fair_sharing is not None
            and spec.admission_scope is not None
            and spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
        )
        groups = [
            FlavorGroup(frozenset(group.covered_resources), tuple(flavor.name for flavor in group.flavors))
            for group in spec.resource_groups
        ]
        self.group_of = {resource: group for group in groups for resource in group.covered}
        fungibility, has_choice = spec.flavor_fungibility, any(len(group.flavors) > 1 for group in groups)
        self.stops_at_quota = not has_choice or fungibility.when_can_borrow != "TryNextFlavor"
        """A scan of the flavors ends at the first that has quota, borrowed or not."""
        self.stops_to_preempt = has_choice and self.preempts and fungibility.when_can_preempt != "TryNextFlavor"
        """A scan can end early at a flavor that lacks quota."""
        self.flavor_names = [name for group in groups for name in group.flavors]
        known, topologies = snapshot.all(ResourceFlavor), snapshot.all(KueueTopology)
        self.flavors = {name: known[name] for name in self.flavor_names if name in known}
        self.topology_levels = {
            name: topologies[flavor.spec.topology_name].levels
            for name, flavor in self.flavors.items()
            if rules.topology and flavor.spec.topology_name in topologies
        }
        self.topology_only = rules.topology and len(self.topology_levels) == len(self.flavor_names)
        self.checks = {
            rule.name: frozenset(rule.on_flavors or self.flavor_names)
            for rule in spec.admission_checks_strategy.admission_checks
        }
        checks = snapshot.all(AdmissionCheck)
        self._controllers = {name: checks[name].spec.controller_name for name in self.checks if name in checks}
        self.multikueue = MULTIKUEUE_CONTROLLER in self._controllers.values()
        problems = list(self._problems(snapshot, rules))
        self.inactive = "; ".join(problem for *_, problem in problems)
        """Why it admits nothing; empty while it is active."""
        self.inactive_through = problems[0][:2] if problems else ("Cohort", spec.cohort_name)
        """The kind and name of the first object at fault. A cycle of cohorts is found later, by the forest."""
        layout = (
            tuple((group.covered, group.flavors) for group in groups),
            rules.topology,
            rules.ignore_undeclared,
            rules.fungibility,
            rules.of_release,
        )
        self.memo = snapshot.derived(_memos, "ResourceFlavor", "Topology").setdefault(layout, FlavorMemo())

    @cached_property
    def pairs_of(self) -> dict[str, frozenset[Pair]]:
        """Return each flavor with its resources."""
        return {name: frozenset(pair for pair in self.nominal if pair[0] == name) for name in self.flavor_names}

    def provisions(self, flavor: str) -> bool:
        """Tell whether a ProvisioningRequest check applies to the flavor."""
        return any(
            controller == PROVISIONING_CONTROLLER and flavor in self.checks[name]
            for name, controller in self._controllers.items()
        )

    def holders(self) -> Iterator[WorkloadInfo]:
        return (holder[-1] for holder in self.state.holders)

    def _problems(self, snapshot: Snapshot, rules: Rules) -> Iterator[tuple[str, str, str]]:
        """Yield each reason to be inactive, after the kind and name of the object at fault."""
        if self.object.metadata.deletion_timestamp:
            yield "ClusterQueue", self.name, "it is being deleted"
        if self.spec.stop_policy != "None":
            yield "ClusterQueue", self.name, f"its stopPolicy is {self.spec.stop_policy}"
        for name in self.flavor_names:
            if name not in self.flavors:
                yield "ResourceFlavor", name, f"ResourceFlavor {name} is missing"
            elif (topology := self.flavors[name].spec.topology_name) and name not in self.topology_levels:  # noqa: SIM102
                if rules.topology and not self.multikueue:
                    yield "Topology", topology, f"Topology {topology} of flavor {name} is missing"
        for name in self.checks:
            check = snapshot.all(AdmissionCheck).get(name)
            if check is None:
                yield "AdmissionCheck", name, f"AdmissionCheck {name} is missing"
            elif problem := _check_problem(check, snapshot):
                yield "AdmissionCheck", name, f"AdmissionCheck {name} {problem}"
        multikueue = [name for name, controller in self._controllers.items() if controller == MULTIKUEUE_CONTROLLER]
        if len(multikueue) > 1 or any(self.checks[name] != set(self.flavor_names) for name in multikueue):
            yield "ClusterQueue", self.name, "it needs exactly one MultiKueue check, on all flavors"
        if multikueue and PROVISIONING_CONTROLLER in self._controllers.values():
            yield "ClusterQueue", self.name, "it has both a MultiKueue and a ProvisioningRequest check"


class Forest:
    """Every ClusterQueue and cohort. A cohort that is only named exists, with no quota of its own."""

    def __init__(self, snapshot: Snapshot, rules: Rules, state_of: Callable[[str], QueueState]) -> None:
        declared = snapshot.all(Cohort)
        self.queues = {
            name: QueueNode(queue, state_of(name), snapshot, rules)
            for name, queue in sorted(snapshot.all(ClusterQueue).items())
        }
        named = {queue.spec.cohort_name for queue in self.queues.values()}
        named |= {cohort.spec.parent_name for cohort in declared.values()} | declared.keys()
        self.cohorts = {
            name: QuotaNode(name, declared[name].spec if name in declared else CohortSpec())
            for name in sorted(named - {""})
        }
        parents = {name: cohort.spec.parent_name for name, cohort in declared.items()}
        cyclic = {name for name in self.cohorts if _reaches_cycle(name, parents)}
        for name, cohort in self.cohorts.items():
            if name not in cyclic:
                self._link(cohort, parents.get(name, ""))
        for queue in self.queues.values():
            if queue.spec.cohort_name in cyclic:
                queue.inactive = f"cohort {queue.spec.cohort_name} is in a cycle of cohorts"
            else:
                self._link(queue, queue.spec.cohort_name)
        self.roots = [node for node in (*self.cohorts.values(), *self.queues.values()) if node.parent is None]
        self.members: dict[QuotaNode, list[QueueNode]] = {}
        """The ClusterQueues under each root."""
        for root in self.roots:
            root.seal(root)
            self.members[root] = [node for node in root.walk() if isinstance(node, QueueNode)]

    @cached_property
    def by_topology_flavor(self) -> dict[str, set[str]]:
        """Return, for each flavor with a topology, the names of the ClusterQueues that list it."""
        found: dict[str, set[str]] = {}
        for queue in self.queues.values():
            for flavor in queue.topology_levels:
                found.setdefault(flavor, set()).add(queue.name)
        return found

    def _link(self, node: QuotaNode, parent: str) -> None:
        if parent:
            node.parent = self.cohorts[parent]
            node.parent.children.append(node)


def _reaches_cycle(name: str, parents: dict[str, str]) -> bool:
    seen = set()
    while name and name not in seen:
        seen.add(name)
        name = parents.get(name, "")
    return bool(name)
