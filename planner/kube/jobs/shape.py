"""The pods that a job of any kind asks for, before Kueue's configuration is applied."""

from __future__ import annotations

from msgspec import Struct

from planner.errors import InputError
from planner.kube.meta import KubeObject
from planner.kube.pods import Pod, PodTemplate, TemplateMeta
from planner.kube.workloads import TopologyRequest

ELASTIC = "kueue.x-k8s.io/elastic-job"
POD_INDEXES = TopologyRequest(pod_index_label="kueue.x-k8s.io/pod-group-pod-index")


class Role(Struct, frozen=True):
    """Identical pods of a job, which become one pod set of its Workload."""

    name: str
    count: int
    template: PodTemplate
    field: str
    """The path of the template in the job, ending in a dot; empty for a Pod."""
    indexes: TopologyRequest | None = None
    """The labels by which the job's controller numbers these pods."""
    min_count: int | None = None
    succeeded: int = 0
    """The pods that have finished for good, and whose quota Kueue gives back."""
    charged: PodTemplate | None = None
    """What Kueue puts in the Workload, where that is not the template from which the pods are created."""


class JobShape(Struct, frozen=True):
    roles: tuple[Role, ...]
    copies: int | None = None
    """For kinds with a Workload per replica, how many."""
    suspended: bool = False
    priority_class: str = ""
    """A PriorityClass named outside the pod templates."""
    skipped: str = ""
    """Why Kueue never manages this job."""
    warnings: tuple[str, ...] = ()
    """Likely mistakes, each a sentence that follows the job's name."""
    autoscaling: str = ""
    """The field that turns Ray's autoscaler on, if it is on."""
    refusal: InputError | None = None
    """Why Kueue's webhook refuses the job, if Kueue manages it."""


def is_elastic(job: KubeObject) -> bool:
    return job.metadata.annotations.get(ELASTIC) == "true"


def pod_role(pod: Pod, name: str = "main", count: int = 1) -> Role:
    template = PodTemplate(TemplateMeta(pod.metadata.labels, pod.metadata.annotations), pod.spec)
    return Role(name, count, template, "", POD_INDEXES)
