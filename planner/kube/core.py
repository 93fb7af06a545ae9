"""Kubernetes' built-in kinds, other than pods and devices."""

from planner.kube.meta import Condition, KubeObject, Model, find_condition
from planner.kube.pods import PodTemplate
from planner.kube.quantity import Quantity
from planner.kube.taints import Taint, Toleration


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(KubeObject, frozen=True, kw_only=True):
    KIND = "Node"
    API_VERSION = "v1"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def allocatable(self) -> dict[str, Quantity]:
        """Return the allocatable resources, which the API server defaults to the capacity."""
        return self.status.allocatable or self.status.capacity

    @property
    def ready(self) -> bool:
        """Return whether it is Ready. A hand-written node that states no Ready condition counts as ready."""
        condition = find_condition(self.status.conditions, "Ready")
        return condition.status == "True" if condition else not self.metadata.uid

    @property
    def available(self) -> bool:
        return self.ready and not self.spec.unschedulable


class Namespace(KubeObject, frozen=True, kw_only=True):
    KIND = "Namespace"
    API_VERSION = "v1"

    @property
    def labels(self) -> dict[str, str]:
        """Return the labels, with the name label that the API server adds."""
        return {**self.metadata.labels, "kubernetes.io/metadata.name": self.name}


class LimitRangeItem(Model, frozen=True):
    type: str
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Model, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(KubeObject, frozen=True, kw_only=True):
    KIND = "LimitRange"
    API_VERSION = "v1"
    NAMESPACED = True
    KEPT_WHOLE = True

    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Model, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Model, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(KubeObject, frozen=True, kw_only=True):
    KIND = "RuntimeClass"
    API_VERSION = "node.k8s.io/v1"

    overhead: Overhead | None = None
    scheduling: RuntimeScheduling | None = None


class PriorityClass(KubeObject, frozen=True, kw_only=True):
    KIND = "PriorityClass"
    API_VERSION = "scheduling.k8s.io/v1"

    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class ConfigMap(KubeObject, frozen=True, kw_only=True):
    KIND = "ConfigMap"
    API_VERSION = "v1"
    NAMESPACED = True
    KEPT_WHOLE = True

    data: dict[str, str] = {}


class JobSpec(Model, frozen=True):
    template: PodTemplate
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    suspend: bool = False


class JobStatus(Model, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Job(KubeObject, frozen=True, kw_only=True):
    KIND = "Job"
    API_VERSION = "batch/v1"
    NAMESPACED = True

    spec: JobSpec
    status: JobStatus = JobStatus()
