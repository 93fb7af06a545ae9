"""The pod sets of a SparkApplication. Kueue charges less than the pods that Spark creates ask for."""

import re
from typing import Annotated

import msgspec
from msgspec.structs import replace

from planner.errors import InputError
from planner.kube.convert import convert
from planner.kube.jobs.shape import JobShape, Role, is_elastic
from planner.kube.jobs.specs import NamedVolume, SpecPart
from planner.kube.meta import KubeObject, Model
from planner.kube.pods import Affinity, Container, PodSpec, PodTemplate, ResourceRequirements, TemplateMeta
from planner.kube.quantity import Quantity, parse_quantity
from planner.kube.taints import Toleration
from planner.kube.validation.basics import whole_number

_JAVA_SIZE = re.compile(r"([0-9]{1,15})(?:([kmgtp])i?b?)?", re.IGNORECASE)
_LEAST_OVERHEAD_MIB = 384


class SparkGpu(SpecPart, frozen=True):
    name: str = ""
    quantity: int = 0


class VolumeMount(SpecPart, frozen=True):
    name: str


class SparkPod(SpecPart, frozen=True):
    instances: int | None = None
    cores: int | None = None
    core_request: Quantity | None = None
    core_limit: Quantity | None = None
    memory: str = ""
    memory_limit: str = ""
    memory_overhead: str = ""
    gpu: SparkGpu = SparkGpu()
    template: PodTemplate = PodTemplate()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    priority_class_name: str = ""
    scheduler_name: str = ""


class DynamicAllocation(SpecPart, frozen=True):
    enabled: bool = False


class SparkConf(Model, frozen=True, rename=lambda name: f"spark.{name.replace('_', '.')}"):
    """The Spark properties that size a pod whose own field is not set. The others may hold secrets."""

    driver_cores: str = ""
    driver_memory: str = ""
    executor_cores: str = ""
    executor_memory: str = ""
    executor_instances: str = ""


class SparkApplicationSpec(SpecPart, frozen=True):
    UNREAD_KEYS = "batchSchedulerOptions"

    driver: SparkPod
    executor: SparkPod
    spark_conf: SparkConf = SparkConf()
    type: str = "Scala"
    mode: str = "cluster"
    memory_overhead_factor: Annotated[str, msgspec.Meta(pattern=r"^([0-9]{0,3}\.?[0-9]{1,9})?$")] = ""
    dynamic_allocation: DynamicAllocation = DynamicAllocation()
    node_selector: dict[str, str] = {}
    volumes: tuple[NamedVolume, ...] = ()
    batch_scheduler: str = ""
    suspend: bool = False


class ApplicationState(Model, frozen=True):
    state: str = ""


class SparkApplicationStatus(Model, frozen=True):
    application_state: ApplicationState = ApplicationState()

    @property
    def finished(self) -> bool:
        return self.application_state.state in ("COMPLETED", "FAILED", "SUBMISSION_FAILED")


def of_spark_application(job: KubeObject, spec: SparkApplicationSpec) -> JobShape:
    conf, executors, refusal, warnings = spec.spark_conf, spec.executor.instances, None, []
    if executors is None:  # The operator's default.
        executors = 0 if spec.dynamic_allocation.enabled or conf.executor_instances else 1
        if conf.executor_instances:
            warnings.append("counts its executors in sparkConf, so none is charged or placed. Set executor.instances.")
    if spec.mode != "cluster":
        refusal = InputError("Kueue manages Spark only in cluster mode", field="spec.mode", mend="Write `cluster`.")
    elif spec.dynamic_allocation.enabled and not is_elastic(job):
        problem = "Kueue allows dynamic allocation only in elastic jobs"
        refusal = InputError(problem, field="spec.dynamicAllocation.enabled", mend="Turn it off, and set `instances`.")
    roles = []
    for name, pod, count, cores, memory in (
        ("driver", spec.driver, 1, conf.driver_cores, conf.driver_memory),
        ("executor", spec.executor, executors, conf.executor_cores, conf.executor_memory),
    ):
        field = f"spec.{name}."
        cpus = pod.cores or whole_number(cores or "1", f"spec.sparkConf[spark.{name}.cores]")
        created = _as_spark_creates_it(spec, replace(pod, cores=cpus, memory=pod.memory or memory or "1g"), field)
        try:
            charged = _as_charged(spec, pod if pod.memory or memory else replace(pod, memory="1g"), field)
        except InputError as error:
            charged, refusal = None, refusal or error
        roles.append(Role(name, count, created, field, charged=charged))
    return JobShape(tuple(roles), warnings=tuple(warnings), refusal=refusal)


def _template(app: SparkApplicationSpec, pod: SparkPod, base: PodSpec, resources: ResourceRequirements) -> PodTemplate:
    """Return `base` with Spark's container first, and with what the driver's or executor's fields add."""
    if pod.gpu.name and pod.gpu.quantity > 0:
        resources = replace(resources, limits=resources.limits | {pod.gpu.name: parse_quantity(str(pod.gpu.quantity))})
    main, *others = base.containers or (Container("spark"),)
    own = main.resources
    main = replace(
        main, resources=ResourceRequirements(own.requests | resources.requests, own.limits | resources.limits)
    )
    mounted = {mount.name for mount in pod.volume_mounts}
    spec = replace(
        base,
        containers=(main, *others, *pod.sidecars),
        init_containers=(*base.init_containers, *pod.init_containers),
        node_selector=base.node_selector | pod.node_selector,
        affinity=pod.affinity or base.affinity,
        tolerations=(*base.tolerations, *pod.tolerations),
        volumes=(*base.volumes, *(volume for volume in app.volumes if volume.name in mounted)),
        priority_class_name=pod.priority_class_name or base.priority_class_name,
    )
    metadata = pod.template.metadata
    return PodTemplate(TemplateMeta(metadata.labels | pod.labels, metadata.annotations | pod.annotations), spec)


def _as_charged(app: SparkApplicationSpec, pod: SparkPod, field: str) -> PodTemplate:
    """Return the pod as Kueue sees it: without `cores`, the memory overhead or the spec of its `template`."""

    def stated(cpu: Quantity | None, memory: str, key: str) -> dict[str, Quantity]:
        found = {} if cpu is None else {"cpu": cpu}
        if re.search("(?i:[kmgtp]b?)$", memory) and not memory.islower():
            raise InputError("Kueue reads its unit only in lower case", field=field + key, mend="Write it as in 4g.")
        if memory:
            binary = re.sub("([kmgtp])b?$", lambda unit: f"{unit[1].upper()}i", memory)
            found["memory"] = convert(binary, Quantity, field=field + key)
        return found

    requests = stated(pod.core_request, pod.memory, "memory")
    limits = stated(pod.core_limit, pod.memory_limit, "memoryLimit")
    return _template(app, pod, PodSpec(), ResourceRequirements(requests, limits))


def _as_spark_creates_it(app: SparkApplicationSpec, pod: SparkPod, field: str) -> PodTemplate:
    heap = _mebibytes(pod.memory, f"{field}memory")
    factor = float(app.memory_overhead_factor or (0.4 if app.type in ("Python", "R") else 0.1))
    overhead = max(int(heap * factor), _LEAST_OVERHEAD_MIB)
    if pod.memory_overhead:
        overhead = _mebibytes(pod.memory_overhead, f"{field}memoryOverhead")
    cpu = parse_quantity(str(pod.cores)) if pod.core_request is None else pod.core_request
    memory = {"memory": parse_quantity(f"{heap + overhead}Mi")}
    limits = memory if pod.core_limit is None else memory | {"cpu": pod.core_limit}
    base = pod.template.spec
    base = replace(
        base,
        node_selector=base.node_selector | app.node_selector,
        scheduler_name=app.batch_scheduler or pod.scheduler_name or base.scheduler_name,
    )
    return _template(app, pod, base, ResourceRequirements(memory | {"cpu": cpu}, limits))


def _mebibytes(text: str, field: str) -> int:
    if not (size := _JAVA_SIZE.fullmatch(text)):
        raise InputError(
            f"{text[:40]!r} is not a size that Spark reads", field=field, mend="Write it as in 512m or 4g."
        )
    return (int(size[1]) << 10 * "kmgtp".index((size[2] or "m").lower())) // 1024
