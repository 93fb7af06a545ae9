"""The pod sets of a TrainJob: those of its runtime's JobSet, with the job's own changes."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import astuple, replace

from planner.errors import InputError, suggest
from planner.kube.convert import convert
from planner.kube.jobs.pod_sets import of_job_set
from planner.kube.jobs.shape import JobShape
from planner.kube.jobs.specs import JobSetSpec, NamedVolume, ReplicatedJob, SpecPart
from planner.kube.meta import KubeObject, Model, object_key
from planner.kube.pods import Affinity, PodSpec, PodTemplate, ResourceRequirements, TemplateMeta
from planner.kube.validation.basics import check_container_resources, check_count

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of an MPI runtime's workers."""


class MpiPolicy(SpecPart, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(SpecPart, frozen=True):
    num_nodes: int = 1
    mpi: MpiPolicy | None = None


class JobSetTemplate(Model, frozen=True):
    spec: JobSetSpec
    metadata: TemplateMeta = TemplateMeta()


class RuntimeSpec(SpecPart, frozen=True):
    """The spec of a TrainingRuntime or ClusterTrainingRuntime."""

    template: JobSetTemplate
    ml_policy: MlPolicy | None = None


class RuntimeRef(SpecPart, frozen=True):
    name: str
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class Trainer(SpecPart, frozen=True):
    UNREAD_KEYS = "numProcPerNode"

    num_nodes: int | None = None
    resources_per_node: ResourceRequirements = ResourceRequirements()


class PodSpecPatch(SpecPart, PodSpec, frozen=True):
    volumes: tuple[NamedVolume, ...] = ()


class TemplatePatch(PodTemplate, frozen=True):
    spec: PodSpecPatch = PodSpecPatch()


class JobSpecPatch(SpecPart, frozen=True):
    template: TemplatePatch = TemplatePatch()


class JobPatch(SpecPart, frozen=True):
    spec: JobSpecPatch = JobSpecPatch()


class ReplicatedJobPatch(SpecPart, frozen=True):
    name: str
    template: JobPatch = JobPatch()


class JobSetSpecPatch(SpecPart, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(SpecPart, frozen=True):
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(SpecPart, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(SpecPart, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class TargetJob(SpecPart, frozen=True):
    name: str


class PodTemplateOverride(TemplatePatch, frozen=True):
    """What Trainer 2.1 has in place of a RuntimePatch."""

    target_jobs: tuple[TargetJob, ...] = ()


class PodSpecOverride(PodSpecPatch, frozen=True):
    """What Trainer 2.0 has in place of a RuntimePatch."""

    target_jobs: tuple[TargetJob, ...] = ()


class TrainJobSpec(SpecPart, frozen=True):
    UNREAD_KEYS = "labels annotations"

    runtime_ref: RuntimeRef
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    pod_spec_overrides: tuple[PodSpecOverride, ...] = ()
    suspend: bool = False


def runtime_spec(runtime: KubeObject, field: str = "spec") -> RuntimeSpec:
    return convert((runtime.raw or {}).get("spec") or {}, RuntimeSpec, field=field)


def runtime_of(job: KubeObject, spec: TrainJobSpec) -> tuple[str, str]:
    """Return the kind and key of the job's runtime."""
    kind, name = spec.runtime_ref.kind, spec.runtime_ref.name
    return kind, object_key(job.namespace, name) if kind == "TrainingRuntime" else name


def of_train_job(job: KubeObject, spec: TrainJobSpec, runtime: KubeObject) -> JobShape:
    if spec.trainer.num_nodes is not None:
        check_count(spec.trainer.num_nodes, "spec.trainer.numNodes")
    check_container_resources(spec.trainer.resources_per_node, "spec.trainer.resourcesPerNode")
    given = runtime_spec(runtime, f"{runtime.title}: spec")
    parts = given.template.spec.replicated_jobs
    # Read again in the shape of a patch, whose volumes have the names by which they are merged.
    named = convert((runtime.raw or {})["spec"], RuntimeSpecPatch).template.spec.replicated_jobs
    templates = {part.name: part.template.spec.template for part in named}
    for name, patch, field in _patches(spec):
        if name not in templates:
            raise InputError(f"{runtime.title} has no job {name!r}", field=field, mend=suggest(name, templates))
        templates[name] = _patched(templates[name], patch)
    sized = tuple(_sized(part, templates[part.name], given.ml_policy, spec.trainer) for part in parts)
    roles = of_job_set(job, JobSetSpec(sized)).roles
    return JobShape(tuple(replace(role, field=f"{runtime.title}: spec.template.{role.field}") for role in roles))


def _patches(spec: TrainJobSpec) -> Iterator[tuple[str, TemplatePatch, str]]:
    """Yield each change to a pod template, after the name of its replicated job and before its field."""
    for patch in spec.runtime_patches:
        for part in patch.training_runtime_spec.template.spec.replicated_jobs:
            yield part.name, part.template.spec.template, "spec.runtimePatches"
    for template in spec.pod_template_overrides:
        yield from ((target.name, template, "spec.podTemplateOverrides") for target in template.target_jobs)
    for pod in spec.pod_spec_overrides:
        yield from ((target.name, TemplatePatch(spec=pod), "spec.podSpecOverrides") for target in pod.target_jobs)


def _patched(template: TemplatePatch, patch: TemplatePatch) -> TemplatePatch:
    """Return the template after a strategic merge of the fields that a TrainJob may change."""
    old, new = template.spec, patch.spec
    affinity = new.affinity or old.affinity
    if old.affinity and new.affinity:
        pairs = zip(astuple(new.affinity), astuple(old.affinity), strict=True)
        affinity = Affinity(*(theirs or ours for theirs, ours in pairs))
    spec = replace(
        old,
        node_selector=old.node_selector | new.node_selector,
        tolerations=new.tolerations or old.tolerations,
        affinity=affinity,
        volumes=tuple({volume.name: volume for volume in (*old.volumes, *new.volumes)}.values()),
        scheduling_gates=tuple(dict.fromkeys((*old.scheduling_gates, *new.scheduling_gates))),
    )
    own, added = template.metadata, patch.metadata
    return TemplatePatch(TemplateMeta(own.labels | added.labels, own.annotations | added.annotations), spec)


def _sized(part: ReplicatedJob, template: PodTemplate, policy: MlPolicy | None, trainer: Trainer) -> ReplicatedJob:
    """Return the replicated job with the TrainJob's number of nodes and resources per node, where they apply."""
    trains = part.template.metadata.labels.get(_STEP_LABEL) == "trainer"
    mpi = policy.mpi if policy else None
    launcher_trains = mpi is not None and mpi.run_launcher_as_node
    count = max(policy.num_nodes if trains and policy else part.template.spec.parallelism, 1)
    if trainer.num_nodes is not None and (part.name == _NODE if mpi else trains):
        count = max(trainer.num_nodes - 1, 1) if launcher_trains else trainer.num_nodes
    resources = trainer.resources_per_node
    if (resources.requests or resources.limits) and (trains or (launcher_trains and part.name == _NODE)):
        containers = template.spec.containers
        containers = tuple(
            replace(container, resources=resources) if container.name == _NODE else container
            for container in containers
        )
        template = replace(template, spec=replace(template.spec, containers=containers))
    spec = replace(part.template.spec, template=template, parallelism=count, completions=count)
    return replace(part, template=replace(part.template, spec=spec), replicas=1 if trains else part.replicas)
