"""One record for each kind of job. Decoding, validation, planning, capture and anonymizing all follow from it."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from planner.errors import InputError
from planner.kube import made_objects
from planner.kube.convert import convert
from planner.kube.core import Job, JobSpec
from planner.kube.jobs import app_wrapper, pod_sets, spark, specs, train_job
from planner.kube.jobs.shape import JobShape
from planner.kube.meta import KubeObject, Model, is_true
from planner.kube.pods import Pod, PodSpec


class JobKind(Struct, frozen=True):
    name: str
    api_version: str
    """The group, and the version that Kueue uses. Other versions of the group are read in the same way."""
    framework: str
    """Its name in Kueue's `integrations.frameworks`."""
    spec: type[Model]
    """The fields that are read. A capture keeps them, and a manifest is checked for misspellings of them."""
    pod_sets: Callable[..., JobShape]
    """Takes the job, its spec and its runtime if it has one, and returns the pods that it asks for."""
    suspend: str = "suspend"
    """The spec's attribute that suspends the job. Empty if Kueue holds back its pods with a scheduling gate instead."""
    finished: Callable[[Any], bool] | None = None
    """Takes the status, and says whether the job has ended. None for a kind that runs until it is deleted."""
    status: type[Model] = specs.StatusConditions
    pod_set_names: tuple[str, ...] = ("main",)
    """The names that Kueue gives its pod sets, which anonymizing must keep."""
    from_pods: bool = False
    """Whether Kueue builds the Workload from pods that the API server has already defaulted."""
    runtime: Callable[[Any, Any], tuple[str, str]] | None = None
    """Takes the job and its spec, and returns the kind and key of the object that holds its pod templates."""
    charges_differ: bool = False
    """Whether its Workload has other pod templates than its pods."""
    not_integrated: str = ""
    """An API version in which the kind belongs to another operator, which Kueue does not watch."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def runtime_of(self, job: KubeObject) -> tuple[str, str] | None:
        """Return the kind and key of the runtime that `shape` needs for this job, if it needs one."""
        return self.runtime(job, _read(job, "spec", self.spec)) if self.runtime else None

    def shape(self, job: KubeObject, *runtime: KubeObject) -> JobShape:
        """Return the pods that a job of this kind asks for, and whether it is suspended."""
        spec = _read(job, "spec", self.spec)
        return replace(self.pod_sets(job, spec, *runtime), suspended=job_suspended(job))


def _read(job: KubeObject, part: str, model: type[Model]) -> Any:
    if isinstance(job, Job | Pod):
        return getattr(job, part)
    return convert((job.raw or {}).get(part) or {}, model, field=part)


def _has_condition(*names: str) -> Callable[[Any], bool]:
    return lambda status: any(is_true(status.conditions, name) for name in names)


def _kubeflow(name: str, version: str, replicas_key: str, replica_types: tuple[str, ...]) -> JobKind:
    """Return the record of a Kubeflow job. `replica_types` are in the order of Kueue's pod sets."""
    return JobKind(
        name,
        f"kubeflow.org/{version}",
        f"kubeflow.org/{name.lower()}",
        specs.kubeflow_spec(name, replicas_key, replica_types),
        pod_sets.of_kubeflow_job,
        suspend="run_policy.suspend",
        finished=_has_condition("Succeeded", "Failed"),
        pod_set_names=tuple(map(str.lower, replica_types)),
    )


_RECORDS = (
    JobKind("Job", "batch/v1", "batch/job", JobSpec, pod_sets.of_job, finished=_has_condition("Complete", "Failed")),
    JobKind(
        "Pod", "v1", "pod", PodSpec, pod_sets.of_pod, suspend="", finished=attrgetter("terminated"), from_pods=True
    ),
    JobKind(
        "Deployment", "apps/v1", "deployment", specs.DeploymentSpec, pod_sets.of_deployment, suspend="", from_pods=True
    ),
    JobKind("StatefulSet", "apps/v1", "statefulset", specs.Replicas, pod_sets.of_stateful_set, suspend=""),
    JobKind(
        "JobSet",
        "jobset.x-k8s.io/v1alpha2",
        "jobset.x-k8s.io/jobset",
        specs.JobSetSpec,
        pod_sets.of_job_set,
        finished=_has_condition("Completed", "Failed"),
        status=specs.JobSetStatus,
    ),
    JobKind(
        "RayJob",
        "ray.io/v1",
        "ray.io/rayjob",
        specs.RayJobSpec,
        pod_sets.of_ray_job,
        finished=lambda status: status.job_deployment_status in ("Complete", "Failed", "ValidationFailed"),
        status=specs.RayJobStatus,
        pod_set_names=("head", "submitter"),
    ),
    JobKind(
        "RayCluster",
        "ray.io/v1",
        "ray.io/raycluster",
        specs.RayClusterSpec,
        pod_sets.of_ray_cluster,
        pod_set_names=("head",),
    ),
    _kubeflow("PyTorchJob", "v1", "pytorchReplicaSpecs", ("Master", "Worker")),
    _kubeflow("TFJob", "v1", "tfReplicaSpecs", ("Chief", "Master", "PS", "Worker", "Evaluator")),
    _kubeflow("JAXJob", "v1", "jaxReplicaSpecs", ("Worker",)),
    _kubeflow("XGBoostJob", "v1", "xgbReplicaSpecs", ("Master", "Worker")),
    _kubeflow("PaddleJob", "v1", "paddleReplicaSpecs", ("Master", "Worker")),
    replace(
        _kubeflow("MPIJob", "v2beta1", "mpiReplicaSpecs", ("Launcher", "Worker")), not_integrated="kubeflow.org/v1"
    ),
    JobKind(
        "TrainJob",
        "trainer.kubeflow.org/v1alpha1",
        "trainer.kubeflow.org/trainjob",
        train_job.TrainJobSpec,
        train_job.of_train_job,
        finished=_has_condition("Complete", "Failed"),
        pod_set_names=("node",),
        runtime=train_job.runtime_of,
    ),
    JobKind(
        "AppWrapper",
        "workload.codeflare.dev/v1beta2",
        "workload.codeflare.dev/appwrapper",
        app_wrapper.AppWrapperSpec,
        app_wrapper.of_app_wrapper,
        finished=attrgetter("finished"),
        status=app_wrapper.AppWrapperStatus,
        charges_differ=True,
    ),
    JobKind(
        "SparkApplication",
        "sparkoperator.k8s.io/v1beta2",
        "sparkoperator.k8s.io/sparkapplication",
        spark.SparkApplicationSpec,
        spark.of_spark_application,
        finished=attrgetter("finished"),
        status=spark.SparkApplicationStatus,
        pod_set_names=("driver", "executor"),
        charges_differ=True,
    ),
    JobKind(
        "RayService",
        "ray.io/v1",
        "ray.io/rayservice",
        specs.RayServiceSpec,
        pod_sets.of_ray_service,
        suspend="ray_cluster_config.suspend",
        pod_set_names=("head",),
    ),
    JobKind(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io/v1",
        "leaderworkerset.x-k8s.io/leaderworkerset",
        specs.LeaderWorkerSetSpec,
        pod_sets.of_leader_worker_set,
        suspend="",
        pod_set_names=("main", "leader", "worker"),
    ),
)
JOB_KINDS = {kind.name: kind for kind in _RECORDS}

FRAMEWORKS = {kind.name: kind.framework for kind in _RECORDS}
"""Every kind that Kueue can manage, and its name in `integrations.frameworks`."""

SPECS: dict[str, type[Model]] = {kind.name: kind.spec for kind in _RECORDS} | {
    **dict.fromkeys(("TrainingRuntime", "ClusterTrainingRuntime"), train_job.RuntimeSpec),
    "CronJob": made_objects.CronJobSpec,
    "ComputeDomain": made_objects.ComputeDomainSpec,
}
"""What is read of the spec of each kind of job, and of the kinds from which jobs or their claims are made."""


def is_job_kind(kind: str) -> bool:
    return kind in JOB_KINDS


def job_suspended(job: KubeObject) -> bool:
    kind = JOB_KINDS[job.kind]
    return bool(kind.suspend and attrgetter(kind.suspend)(_read(job, "spec", kind.spec)))


def job_finished(job: KubeObject) -> bool:
    """Return whether the object is a job whose status says that it has ended."""
    kind = JOB_KINDS.get(job.kind)
    if kind is None or kind.finished is None:
        return False
    try:
        return kind.finished(_read(job, "status", kind.status))
    except InputError as error:
        raise error.within(file=job.source, object=job.title) from None
