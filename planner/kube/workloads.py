"""Kueue's Workload, in v1beta2."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from planner.kube.meta import Condition, KubeObject, Model, Time, is_true
from planner.kube.pods import PodTemplate
from planner.kube.quantity import Quantity
from planner.kube.queues import KUEUE_API
from planner.kube.taints import Toleration

# The words by which Kueue's status messages tell why a Workload waits.
NO_FLAVOR_MESSAGE = "couldn't assign flavors"
PREEMPTING_MESSAGE = "Pending the preemption of"
SKIPPED_MESSAGES = ("Workload no longer fits", "Workload has overlapping preemption targets")

Domain = tuple[str, ...]
"""One label value per level of an assignment: just the hostname where that is the lowest level."""


class SliceConstraint(Model, frozen=True):
    topology: str
    size: int


class TopologyRequest(Model, frozen=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str | None = None
    sub_group_index_label: str | None = None
    sub_group_count: int | None = None
    pod_set_group_name: str | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: int | None = None
    podset_slice_required_topology_constraints: tuple[SliceConstraint, ...] = ()

    @property
    def explicit(self) -> bool:
        """Return whether it asks for topology-aware scheduling; index labels alone do not."""
        return bool(self.podset_slice_required_topology_constraints) or any(
            asked is not None
            for asked in (
                self.required,
                self.preferred,
                self.unconstrained,
                self.pod_set_slice_required_topology,
                self.pod_set_slice_size,
            )
        )


class PodSet(Model, frozen=True):
    template: PodTemplate
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    topology_request: TopologyRequest | None = None
    created: PodTemplate | None = msgspec.field(default=None, name="$created")
    """Not Kueue's: the template of the pods themselves, for a planned job whose pods differ from `template`."""


class PriorityClassRef(Model, frozen=True):
    name: str
    kind: str = "WorkloadPriorityClass"
    group: str = "kueue.x-k8s.io"


class WorkloadSpec(Model, frozen=True):
    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority: int | None = None
    priority_class_ref: PriorityClassRef | None = None
    active: bool = True
    maximum_execution_time_seconds: int | None = None


class IndividualValues(Model, frozen=True):
    roots: tuple[str, ...] = ()
    prefix: str = ""
    suffix: str = ""


class LevelValues(Model, frozen=True):
    universal: str | None = None
    individual: IndividualValues | None = None

    def expand(self, domain_count: int) -> list[str]:
        if self.individual is None:
            return [self.universal or ""] * domain_count
        return [f"{self.individual.prefix}{root}{self.individual.suffix}" for root in self.individual.roots]


class PodCounts(Model, frozen=True):
    universal: int | None = None
    individual: tuple[int, ...] = ()


class AssignmentSlice(Model, frozen=True):
    domain_count: int
    values_per_level: tuple[LevelValues, ...]
    pod_counts: PodCounts


class DomainAssignment(Model, frozen=True):
    values: Domain
    count: int


class TopologyAssignment(Model, frozen=True):
    """The domains given to a pod set, as v1beta1's `domains` or as v1beta2's `slices`."""

    levels: tuple[str, ...]
    domains: tuple[DomainAssignment, ...] = ()
    slices: tuple[AssignmentSlice, ...] = ()

    @classmethod
    def of(cls, levels: tuple[str, ...], counts: Mapping[Domain, int]) -> "TopologyAssignment":
        return cls(levels, tuple(DomainAssignment(domain, count) for domain, count in counts.items()))

    def counts(self) -> dict[Domain, int]:
        """Return the pods per domain, in the recorded order."""
        found = {domain.values: domain.count for domain in self.domains}
        for part in self.slices:
            domains = zip(*(level.expand(part.domain_count) for level in part.values_per_level), strict=False)
            pods = part.pod_counts.individual or (part.pod_counts.universal or 0,) * part.domain_count
            for domain, count in zip(domains, pods, strict=False):
                found[domain] = found.get(domain, 0) + count
        return found


class PodSetAssignment(Model, frozen=True):
    name: str = "main"
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    count: int | None = None
    topology_assignment: TopologyAssignment | None = None
    delayed_topology_request: str = ""


class Admission(Model, frozen=True):
    cluster_queue: str
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetUpdate(Model, frozen=True):
    name: str
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class AdmissionCheckState(Model, frozen=True):
    name: str
    state: str = "Pending"
    pod_set_updates: tuple[PodSetUpdate, ...] = ()
    message: str = ""


class ReclaimablePods(Model, frozen=True):
    name: str
    count: int


class PodSetResourceRequest(Model, frozen=True):
    name: str
    resources: dict[str, Quantity] = {}


class RequeueState(Model, frozen=True):
    count: int = 0
    requeue_at: Time | None = None


class UnhealthyNode(Model, frozen=True):
    name: str


class EvictionCount(Model, frozen=True):
    reason: str
    count: int = 0


class SchedulingStats(Model, frozen=True):
    evictions: tuple[EvictionCount, ...] = ()


class WorkloadStatus(Model, frozen=True):
    admission: Admission | None = None
    conditions: tuple[Condition, ...] = ()
    admission_checks: tuple[AdmissionCheckState, ...] = ()
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    resource_requests: tuple[PodSetResourceRequest, ...] = ()
    requeue_state: RequeueState | None = None
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    scheduling_stats: SchedulingStats | None = None
    accumulated_past_execution_time_seconds: int = 0


class Workload(KubeObject, frozen=True, kw_only=True):
    KIND = "Workload"
    API_VERSION = KUEUE_API
    NAMESPACED = True

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def finished(self) -> bool:
        """Return whether it has finished. Ask this first, as a finished Workload keeps its admission."""
        return is_true(self.status.conditions, "Finished")

    def deactivated(self) -> "Workload":
        return replace(self, spec=replace(self.spec, active=False))
