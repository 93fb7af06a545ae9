"""The specs of the kinds of job other than Job and Pod."""

from typing import ClassVar, Literal, cast

import msgspec

from planner.kube.core import JobSpec
from planner.kube.meta import Condition, Model
from planner.kube.pods import PodTemplate, Present, ResourceRequirements, TemplateMeta, Volume
from planner.kube.quantity import Quantity, parse_quantity


def cpu_and_memory(cpu: str, memory: str) -> dict[str, Quantity]:
    return {"cpu": parse_quantity(cpu), "memory": parse_quantity(memory)}


_AUTOSCALER = ResourceRequirements(cpu_and_memory("500m", "512Mi"), cpu_and_memory("500m", "512Mi"))
_RAY_GROUP_KEYS = "resources labels minReplicas maxReplicas suspend"


class StatusConditions(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ReplicatedJobStatus(Model, frozen=True):
    name: str = ""
    succeeded: int = 0


class JobSetStatus(StatusConditions, frozen=True):
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class RayJobStatus(Model, frozen=True):
    job_deployment_status: str = ""


class SpecPart(Model, frozen=True):
    """A mapping in a job's spec. Releases keep adding keys, so an unknown one passes unless it looks misspelt."""

    UNREAD_KEYS: ClassVar[str] = ""
    """Real keys that are not read, and that could pass for misspelt or misplaced ones."""


class NamedVolume(Volume, frozen=True):
    """A volume that an operator looks up by its name."""

    name: str = ""


class JobTemplate(Model, frozen=True):
    spec: JobSpec
    metadata: TemplateMeta = TemplateMeta()


class ReplicatedJob(SpecPart, frozen=True):
    name: str
    template: JobTemplate
    replicas: int = 1


class JobSetSpec(SpecPart, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...]
    suspend: bool = False


class Replicas(SpecPart, frozen=True):
    UNREAD_KEYS = "selector"

    template: PodTemplate
    replicas: int = 1


class RollingUpdate(SpecPart, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(SpecPart, frozen=True):
    type: Literal["RollingUpdate", "Recreate"] = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(Replicas, frozen=True):
    strategy: Strategy = Strategy()
    paused: bool = False


class SchedulingPolicy(SpecPart, frozen=True):
    priority_class: str = ""


class RunPolicy(SpecPart, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    suspend: bool = False


class KubeflowSpec(SpecPart, frozen=True):
    REPLICAS_KEY: ClassVar[str]
    REPLICA_TYPES: ClassVar[tuple[str, ...]]

    replica_specs: dict[str, Replicas]
    run_policy: RunPolicy = RunPolicy()


def kubeflow_spec(kind: str, replicas_key: str, replica_types: tuple[str, ...]) -> type[Model]:
    """Return the spec of one Kubeflow kind. They differ only in the key that holds the replicas, and in their types."""
    field = ("replica_specs", dict[str, Replicas], msgspec.field(name=replicas_key))
    constants = {"REPLICAS_KEY": replicas_key, "REPLICA_TYPES": replica_types}
    return cast("type[Model]", msgspec.defstruct(f"{kind}Spec", [field], bases=(KubeflowSpec,), namespace=constants))


class LeaderWorkerTemplate(SpecPart, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: int = 1


class LeaderWorkerSetSpec(SpecPart, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    replicas: int = 1


class HeadGroup(SpecPart, frozen=True):
    UNREAD_KEYS = f"replicas {_RAY_GROUP_KEYS}"

    template: PodTemplate


class WorkerGroup(SpecPart, frozen=True):
    UNREAD_KEYS = _RAY_GROUP_KEYS

    group_name: str
    template: PodTemplate
    replicas: int = 0
    num_of_hosts: int = 1


class AutoscalerOptions(SpecPart, frozen=True):
    resources: ResourceRequirements = _AUTOSCALER


class RayClusterSpec(SpecPart, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    gcs_fault_tolerance_options: Present | None = None
    suspend: bool = False


class RayServiceSpec(SpecPart, frozen=True):
    UNREAD_KEYS = "suspend"

    ray_cluster_config: RayClusterSpec


class RayJobSpec(SpecPart, frozen=True):
    UNREAD_KEYS = "submitterConfig"

    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    shutdown_after_job_finishes: bool = False
    suspend: bool = False
