"""Pods and pod templates. Environment values, commands and arguments are never decoded."""

import msgspec

from planner.kube.meta import KubeObject, Model, Time
from planner.kube.quantity import Quantity
from planner.kube.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from planner.kube.storage import ClaimSource, EphemeralSource
from planner.kube.taints import Toleration


class ResourceRequirements(Model, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def requests_above_limits(self) -> list[str]:
        return [
            f"the request for {resource} ({request}) is above its limit ({self.limits[resource]})"
            for resource, request in self.requests.items()
            if resource in self.limits and self.limits[resource] < request
        ]


class ContainerPort(Model, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = msgspec.field(default="", name="hostIP")

    def on_host(self, host_network: bool) -> int:
        """Return the port that it takes on the node, or 0. On the host's network that is the container's port."""
        return self.host_port or (self.container_port if host_network else 0)


class Container(Model, frozen=True):
    name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    ports: tuple[ContainerPort, ...] = ()


class PreferredTerm(Model, frozen=True):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Model, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


# The fields of terms and constraints are in Go's order, which the hash of a pod's role depends on.
class PodAffinityTerm(Model, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    topology_key: str = ""
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Model, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Model, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Model, frozen=True):
    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = ""
    node_taints_policy: str = ""
    match_label_keys: tuple[str, ...] = ()

    @property
    def is_required(self) -> bool:
        return self.when_unsatisfiable != "ScheduleAnyway"


class Present(Model, frozen=True):
    """A field of which only the presence matters."""


class Volume(Model, frozen=True):
    """Its name is not read, as that of the token's volume would make every pod's spec differ."""

    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None


class PodResourceClaim(Model, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGate(Model, frozen=True):
    name: str


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: dict[str, Quantity] | None = None
    runtime_class_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    priority_class_name: str = ""
    priority: int | None = None
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    host_network: bool = False
    active_deadline_seconds: int | None = None

    @property
    def required_node_affinity(self) -> NodeSelector | None:
        node_affinity = self.affinity.node_affinity if self.affinity else None
        return node_affinity.required if node_affinity else None

    @property
    def pod_affinity(self) -> PodAffinity:
        return (self.affinity and self.affinity.pod_affinity) or PodAffinity()

    @property
    def pod_anti_affinity(self) -> PodAffinity:
        return (self.affinity and self.affinity.pod_anti_affinity) or PodAffinity()

    @property
    def has_pod_affinity(self) -> bool:
        """Tell whether it has pod affinity or anti-affinity, required or preferred."""
        return self.affinity is not None and bool(self.affinity.pod_affinity or self.affinity.pod_anti_affinity)

    @property
    def has_volume_claims(self) -> bool:
        return any(volume.persistent_volume_claim or volume.ephemeral for volume in self.volumes)

    def volume_claims(self, namespace: str) -> tuple[str, ...]:
        """Return the keys of the PersistentVolumeClaims that it names."""
        sources = filter(None, (volume.persistent_volume_claim for volume in self.volumes))
        return tuple(dict.fromkeys(f"{namespace}/{source.claim_name}" for source in sources))


class TemplateMeta(Model, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Model, frozen=True):
    metadata: TemplateMeta = TemplateMeta()
    spec: PodSpec = PodSpec()


class ExtendedResourceClaimStatus(Model, frozen=True):
    resource_claim_name: str = ""


class PodStatus(Model, frozen=True):
    phase: str = ""
    start_time: Time | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None

    @property
    def terminated(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(KubeObject, frozen=True, kw_only=True):
    KIND = "Pod"
    API_VERSION = "v1"
    NAMESPACED = True

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def terminated(self) -> bool:
        return self.status.terminated
