"""The pod sets of an AppWrapper, which holds other objects and says where their pod templates are."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from planner.errors import InputError
from planner.kube.convert import convert
from planner.kube.jobs.shape import JobShape, Role
from planner.kube.jobs.specs import SpecPart
from planner.kube.meta import Condition, KubeObject, Manifest, Model, is_true
from planner.kube.pods import Container, PodSpec, PodTemplate
from planner.kube.validation.basics import check_count

_RAY_CLUSTERS = {"RayCluster": "template.spec", "RayJob": "template.spec.rayClusterSpec"}


class DeclaredPodSet(SpecPart, frozen=True):
    UNREAD_KEYS = "annotations"

    path: str
    """Where the pod template is in the component, as in `template.spec.workerGroupSpecs[0].template`."""
    replicas: int = 1


class WrappedComponent(SpecPart, frozen=True):
    UNREAD_KEYS = "annotations podSetInfos"

    template: dict[str, Any]
    pod_sets: tuple[DeclaredPodSet, ...] = ()


class AppWrapperSpec(SpecPart, frozen=True):
    components: tuple[WrappedComponent, ...]
    suspend: bool = False


class AppWrapperStatus(Model, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()

    @property
    def finished(self) -> bool:
        cleaned_up = not is_true(self.conditions, "ResourcesDeployed")
        return self.phase == "Succeeded" or (self.phase == "Failed" and cleaned_up)


def of_app_wrapper(job: KubeObject, spec: AppWrapperSpec) -> JobShape:
    roles = []
    for index, (data, count, field) in enumerate(wrapped_templates(spec)):
        template = convert(data, PodTemplate, field=field)
        roles.append(Role(f"{job.name}-{index}", count, template, f"{field}.", charged=_as_kueue_copies_it(template)))
    if not roles:
        hint = "Give a component `podSets`, with the path and replicas of each pod template."
        raise InputError("no component has pods", field="spec.components", mend=hint)
    return JobShape(tuple(roles))


def wrapped_templates(spec: AppWrapperSpec) -> Iterator[tuple[Manifest, int, str]]:
    """Yield each pod template as written, with its number of pods and its field."""
    for index, component in enumerate(spec.components):
        field, data = f"spec.components[{index}]", {"template": component.template}
        if component.template.get("kind") == "AppWrapper":
            raise InputError("an AppWrapper cannot hold another", field=f"{field}.template", mend="Apply it alone.")
        try:
            inferred = dict(_inferred_pod_sets(data))
        except InputError as error:
            error.field = f"{field}.{error.field}"
            raise
        declared = {pod_set.path: pod_set.replicas for pod_set in component.pod_sets}
        if declared and inferred and declared != inferred:
            found = ", ".join(f"{count} at {path}" for path, count in inferred.items())
            problem = f"they differ from the pods of the template ({found})"
            raise InputError(problem, field=f"{field}.podSets", mend="Remove them: they are inferred for this kind.")
        for path, count in (declared or inferred).items():
            if not isinstance(_value_at(data, f"{path}.spec"), dict):
                hint = "Give the path of one, such as template.spec.template."
                raise InputError(f"there is no pod template at {path[:200]}", field=field, mend=hint)
            yield _value_at(data, path), count, f"{field}.{path}"


def _inferred_pod_sets(component: Manifest) -> Iterator[tuple[str, int]]:
    """Yield the path and count of each pod template, for the kinds that the AppWrapper controller knows."""

    def count(path: str, absent: int = 1) -> int:
        return absent if (value := _value_at(component, path)) is None else check_count(value, path, most=2**31 - 1)

    def items(path: str) -> list[str]:
        found = _value_at(component, path)
        return [f"{path}[{index}]" for index in range(len(found))] if isinstance(found, list) else []

    def at_once(job: str) -> int:
        return min(parallelism := count(f"{job}.parallelism"), count(f"{job}.completions", parallelism))

    match component["template"].get("apiVersion"), component["template"].get("kind"):
        case "v1", "Pod":
            yield "template", 1
        case "apps/v1", "Deployment" | "StatefulSet":
            yield "template.spec.template", count("template.spec.replicas")
        case "batch/v1", "Job":
            yield "template.spec.template", at_once("template.spec")
        case "jobset.x-k8s.io/v1alpha2", "JobSet":
            for job in items("template.spec.replicatedJobs"):
                yield f"{job}.template.spec.template", count(f"{job}.replicas") * at_once(f"{job}.template.spec")
        case "kubeflow.org/v1", "PyTorchJob":
            for part in ("template.spec.pytorchReplicaSpecs.Master", "template.spec.pytorchReplicaSpecs.Worker"):
                if _value_at(component, f"{part}.template"):
                    yield f"{part}.template", count(f"{part}.replicas")
        case "ray.io/v1", "RayCluster" | "RayJob" as kind:
            yield f"{_RAY_CLUSTERS[kind]}.headGroupSpec.template", 1
            for group in items(f"{_RAY_CLUSTERS[kind]}.workerGroupSpecs"):
                yield f"{group}.template", count(f"{group}.replicas")


def _value_at(data: Any, path: str) -> Any:
    """Return the value at a path such as `a.b[0]`, or None if there is none."""
    try:
        for index, key in re.findall(r"\[([0-9]{1,9})\]|([^.\[]+)", path):
            data = data[key or int(index)]
    except (LookupError, TypeError):
        return None
    return data


def _as_kueue_copies_it(template: PodTemplate) -> PodTemplate:
    """Return the part of a template that reaches the Workload: no claims, RuntimeClass or pod-level resources."""

    def copied(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        # Without its restartPolicy, a sidecar is charged as an ordinary init container.
        return tuple(Container(container.name, container.resources) for container in containers)

    spec = template.spec
    kept = PodSpec(
        containers=copied(spec.containers),
        init_containers=copied(spec.init_containers),
        overhead=spec.overhead,
        node_name=spec.node_name,
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        tolerations=spec.tolerations,
        topology_spread_constraints=spec.topology_spread_constraints,
        priority_class_name=spec.priority_class_name,
        scheduler_name=spec.scheduler_name,
    )
    return replace(template, spec=kept)
