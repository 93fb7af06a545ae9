"""Kueue's queues, flavors and their companions, in v1beta2."""

from typing import Literal

from planner.kube.meta import Condition, KubeObject, Model, Time
from planner.kube.quantity import Quantity, parse_quantity
from planner.kube.selectors import LabelSelector
from planner.kube.taints import Taint, Toleration

KUEUE_API = "kueue.x-k8s.io/v1beta2"
StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class KueueObject(KubeObject, frozen=True, kw_only=True):
    API_VERSION = KUEUE_API
    KEPT_WHOLE = True


class FlavorResourceQuota(Model, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Model, frozen=True):
    name: str
    resources: tuple[FlavorResourceQuota, ...]


class ResourceGroup(Model, frozen=True):
    covered_resources: tuple[str, ...]
    flavors: tuple[FlavorQuotas, ...]


class FlavorFungibility(Model, frozen=True):
    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class BorrowWithinCohort(Model, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: int | None = None


class PreemptionPolicy(Model, frozen=True):
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"


class FairSharingWeight(Model, frozen=True):
    weight: Quantity = parse_quantity("1")


class AdmissionCheckRule(Model, frozen=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Model, frozen=True):
    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class AdmissionScope(Model, frozen=True):
    admission_mode: Literal["UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"]


class ClusterQueueSpec(Model, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    namespace_selector: LabelSelector | None = None
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: PreemptionPolicy = PreemptionPolicy()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharingWeight = FairSharingWeight()
    admission_scope: AdmissionScope | None = None
    exclude_resource_prefixes: tuple[str, ...] = ()
    """A proposal that Kueue has not released."""


class ResourceUsage(Model, frozen=True):
    name: str
    total: Quantity = Quantity(0)
    borrowed: Quantity = Quantity(0)


class FlavorUsage(Model, frozen=True):
    name: str
    resources: tuple[ResourceUsage, ...] = ()


class ClusterQueueStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    pending_workloads: int = 0
    reserving_workloads: int = 0


class ClusterQueue(KueueObject, frozen=True, kw_only=True):
    KIND = "ClusterQueue"

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus | None = None


class CohortSpec(Model, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharingWeight = FairSharingWeight()


class Cohort(KueueObject, frozen=True, kw_only=True):
    KIND = "Cohort"

    spec: CohortSpec = CohortSpec()


class LocalQueueSpec(Model, frozen=True):
    cluster_queue: str
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharingWeight = FairSharingWeight()


class AdmissionFairSharingStatus(Model, frozen=True):
    consumed_resources: dict[str, Quantity] = {}
    last_update: Time | None = None


class LocalQueueFairSharing(Model, frozen=True):
    admission_fair_sharing_status: AdmissionFairSharingStatus | None = None


class LocalQueueStatus(Model, frozen=True):
    fair_sharing: LocalQueueFairSharing = LocalQueueFairSharing()


class LocalQueue(KueueObject, frozen=True, kw_only=True):
    KIND = "LocalQueue"
    NAMESPACED = True

    spec: LocalQueueSpec
    status: LocalQueueStatus | None = None


class ResourceFlavorSpec(Model, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(KueueObject, frozen=True, kw_only=True):
    KIND = "ResourceFlavor"

    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class TopologyLevel(Model, frozen=True):
    node_label: str


class TopologySpec(Model, frozen=True):
    levels: tuple[TopologyLevel, ...]


class KueueTopology(KueueObject, frozen=True, kw_only=True):
    KIND = "Topology"

    spec: TopologySpec

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level.node_label for level in self.spec.levels)


class WorkloadPriorityClass(KueueObject, frozen=True, kw_only=True):
    KIND = "WorkloadPriorityClass"

    value: int


class AdmissionCheckParameters(Model, frozen=True):
    api_group: str = ""
    kind: str = ""
    name: str = ""


class AdmissionCheckSpec(Model, frozen=True):
    controller_name: str
    parameters: AdmissionCheckParameters | None = None


class AdmissionCheckStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class AdmissionCheck(KueueObject, frozen=True, kw_only=True):
    KIND = "AdmissionCheck"

    spec: AdmissionCheckSpec
    status: AdmissionCheckStatus | None = None
