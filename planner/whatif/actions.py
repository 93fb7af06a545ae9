"""The few things that can be done to a cluster. Every scenario step expands to these."""

from msgspec import Struct

from planner.kube.meta import KubeObject, Manifest
from planner.kube.taints import Taint


class ApplyObject(Struct, frozen=True):
    """Create an object, or replace its spec, labels and annotations, and its status where it has one."""

    object: KubeObject
    manifest: Manifest | None = None
    """What a person would apply to the real cluster; None where nothing can be applied."""


class DeleteObject(Struct, frozen=True):
    """Remove an object and what it owns."""

    kind: str
    key: str


class FinishObject(Struct, frozen=True):
    """Complete a job, Workload or Pod at once."""

    kind: str
    key: str


class EvictPods(Struct, frozen=True):
    """Delete the pods on these nodes, as a drain does. Their controllers make new ones."""

    nodes: frozenset[str]
    only_gpu_pods: bool = False
    within_budgets: bool = False
    """As `kubectl drain`: node by node, and only as fast and as far as PodDisruptionBudgets allow."""


class EvictForTaints(Struct, frozen=True):
    """Delete the pods on these nodes that the taints evict, as Kubernetes' taint eviction controller does."""

    nodes: frozenset[str]
    taints: tuple[Taint, ...]


class RequeueWorkloads(Struct, frozen=True):
    """Take the quota from workloads and queue them again, so that they are charged under today's rules."""

    cluster_queues: frozenset[str] | None = None
    workloads: frozenset[str] | None = None
    """Workload ids. With neither field set, every workload is requeued."""


class WakeQueues(Struct, frozen=True):
    """Retry every parked workload, as any of Kueue's retry events would."""


class SetPacking(Struct, frozen=True):
    """Score nodes as kube-scheduler does by default (`spread`), or fill the fullest GPU node first (`pack`)."""

    policy: str


class SetVersion(Struct, frozen=True):
    """Restart Kueue as another release."""

    version: str


Action = (
    ApplyObject
    | DeleteObject
    | FinishObject
    | EvictPods
    | EvictForTaints
    | RequeueWorkloads
    | WakeQueues
    | SetPacking
    | SetVersion
)
