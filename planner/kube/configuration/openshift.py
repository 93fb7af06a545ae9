"""The configuration that the OpenShift operator generates from its Kueue object."""

from typing import Literal

from msgspec.structs import replace

from planner.kube.configuration import model as upstream
from planner.kube.configuration.model import Configuration, DeviceClassMapping
from planner.kube.convert import convert
from planner.kube.jobs.kinds import FRAMEWORKS
from planner.kube.meta import KubeObject, Model
from planner.kube.quantity import Quantity
from planner.kube.selectors import LabelSelector
from planner.kube.validation.basics import check_choice, check_size, check_unique
from planner.kube.validation.fields import Keys, keys_of, open_keys
from planner.kube.validation.queues import check_prefixes

OPERATOR_NAMESPACE = "openshift-kueue-operator"
_MANAGED = LabelSelector({"kueue.openshift.io/managed": "true"})
_FRAMEWORKS = {"BatchJob" if kind == "Job" else kind: framework for kind, framework in FRAMEWORKS.items()}
_DRAFT_KEYS = ("excludedResourcePrefixes", "transformations")


class Output(Model, frozen=True):
    resource: str
    quantity: Quantity


class OperatorTransformation(Model, frozen=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    outputs: tuple[Output, ...] = ()


class OperatorResources(Model, frozen=True):
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    excluded_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[OperatorTransformation, ...] = ()


class LabelKey(Model, frozen=True):
    key: str


class OperatorIntegrations(Model, frozen=True):
    frameworks: tuple[str, ...] = ("BatchJob",)
    label_keys_to_copy: tuple[LabelKey, ...] = ()


class WorkloadManagement(Model, frozen=True):
    label_policy: Literal["", "QueueName", "None"] = ""


class Preemption(Model, frozen=True):
    preemption_policy: Literal["", "Classical", "FairSharing"] = ""


class OperatorRequeuing(Model, frozen=True):
    time_reference: Literal["", "Eviction", "Creation"] = ""
    retry_limit: int = 0
    backoff_base_seconds: int = 0
    backoff_max_seconds: int = 0


class ByWorkload(Model, frozen=True):
    admission: Literal["", "Parallel", "Sequential"] = ""
    timeout_seconds: int = 0
    recovery_timeout_seconds: int | None = None
    requeuing_strategy: OperatorRequeuing = OperatorRequeuing()


class GangScheduling(Model, frozen=True):
    policy: Literal["", "ByWorkload", "ByWorkloadDefaults", "None"] = ""
    by_workload: ByWorkload = ByWorkload()


class ResourceWeight(Model, frozen=True):
    name: str
    weight: Quantity


class CustomFairSharing(Model, frozen=True):
    usage_half_life_time_seconds: int = 1800
    usage_sampling_interval_seconds: int = 300
    resource_weights: tuple[ResourceWeight, ...] = ()


class OperatorAdmissionFairSharing(Model, frozen=True):
    configuration: Literal["", "Default", "Custom"] = ""
    custom: CustomFairSharing = CustomFairSharing()


class OperatorConfig(Model, frozen=True):
    integrations: OperatorIntegrations = OperatorIntegrations()
    workload_management: WorkloadManagement = WorkloadManagement()
    preemption: Preemption = Preemption()
    gang_scheduling: GangScheduling = GangScheduling()
    admission_fair_sharing: OperatorAdmissionFairSharing = OperatorAdmissionFairSharing()
    resources: OperatorResources = OperatorResources()


class OperatorSpec(Model, frozen=True):
    config: OperatorConfig = OperatorConfig()


def operator_keys() -> Keys:
    """Return the keys of the operator's object. It keeps gaining settings, so only `resources` refuses new ones."""
    resources = Keys({**keys_of(OperatorResources).read, "deviceClassMappings": None})
    requeuing = open_keys("timeReference retryLimit backoffBaseSeconds backoffMaxSeconds")
    by_workload = open_keys("admission timeoutSeconds recoveryTimeoutSeconds", requeuingStrategy=requeuing)
    config = open_keys(
        integrations=open_keys("frameworks labelKeysToCopy", "externalFrameworks"),
        workloadManagement=open_keys("labelPolicy"),
        preemption=open_keys("preemptionPolicy"),
        gangScheduling=open_keys("policy", byWorkload=by_workload),
        admissionFairSharing=open_keys("configuration", custom=keys_of(CustomFairSharing)),
        resources=resources,
    )
    return open_keys(spec=open_keys(config=config))


def _config(item: KubeObject) -> OperatorConfig:
    return convert((item.raw or {}).get("spec") or {}, OperatorSpec, field="spec").config


def draft_resources(item: KubeObject) -> list[str]:
    """Return the unreleased keys of `spec.config.resources` that the object uses."""
    resources = _config(item).resources
    used = (resources.excluded_resource_prefixes, resources.transformations)
    return [key for key, values in zip(_DRAFT_KEYS, used, strict=True) if values]


def operator_configuration(item: KubeObject, default_wait: upstream.WaitForPodsReady | None) -> Configuration:
    config = _config(item)
    for index, name in enumerate(config.integrations.frameworks):
        if not item.metadata.uid:
            check_choice(name, _FRAMEWORKS, f"spec.config.integrations.frameworks[{index}]")
    fair = config.preemption.preemption_policy == "FairSharing"
    return Configuration(
        namespace=OPERATOR_NAMESPACE,
        resources=_resources(config.resources),
        fair_sharing=upstream.FairSharing(upstream.BOTH_STRATEGIES) if fair else None,
        admission_fair_sharing=_admission_fair_sharing(config.admission_fair_sharing),
        wait_for_pods_ready=_wait_for_pods_ready(config.gang_scheduling) or default_wait,
        integrations=upstream.Integrations(
            frameworks=tuple(_FRAMEWORKS[name] for name in config.integrations.frameworks if name in _FRAMEWORKS),
            label_keys_to_copy=tuple(label.key for label in config.integrations.label_keys_to_copy),
        ),
        manage_jobs_without_queue_name=config.workload_management.label_policy == "None",
        managed_jobs_namespace_selector=_MANAGED,
    )


def _wait_for_pods_ready(gang: GangScheduling) -> upstream.WaitForPodsReady | None:
    """Return what the operator writes, or None where it leaves the setting to Kueue."""
    waiting = upstream.WaitForPodsReady()
    if gang.policy != "ByWorkload":
        return replace(waiting, timeout=f"{365 * 24}h") if gang.policy == "None" else None
    stated, requeuing, defaults = gang.by_workload, gang.by_workload.requeuing_strategy, waiting.requeuing_strategy
    return upstream.WaitForPodsReady(
        timeout=f"{stated.timeout_seconds}s" if stated.timeout_seconds else waiting.timeout,
        block_admission=stated.admission == "Sequential",
        requeuing_strategy=upstream.RequeuingStrategy(
            requeuing.time_reference or defaults.timestamp,
            requeuing.retry_limit or None,
            requeuing.backoff_base_seconds or defaults.backoff_base_seconds,
            requeuing.backoff_max_seconds or defaults.backoff_max_seconds,
        ),
        recovery_timeout=None if stated.recovery_timeout_seconds is None else f"{stated.recovery_timeout_seconds}s",
    )


def _admission_fair_sharing(sharing: OperatorAdmissionFairSharing) -> upstream.AdmissionFairSharing | None:
    if not sharing.configuration:
        return None
    custom = sharing.custom if sharing.configuration == "Custom" else CustomFairSharing()
    return upstream.AdmissionFairSharing(
        f"{custom.usage_half_life_time_seconds}s",
        f"{custom.usage_sampling_interval_seconds}s",
        {resource.name: float(resource.weight.exact) for resource in custom.resource_weights},
    )


def _resources(resources: OperatorResources) -> upstream.Resources:
    field = "spec.config.resources"
    check_prefixes(resources.excluded_resource_prefixes, f"{field}.excludedResourcePrefixes", most=100)
    check_size(resources.transformations, f"{field}.transformations", most=100)
    check_unique((rule.input for rule in resources.transformations), f"{field}.transformations[*].input")
    transformations = []
    for index, rule in enumerate(resources.transformations):
        check_size(rule.outputs, f"{field}.transformations[{index}].outputs", most=20)
        check_unique((output.resource for output in rule.outputs), f"{field}.transformations[{index}].outputs")
        outputs = {output.resource: output.quantity for output in rule.outputs}
        transformations.append(upstream.Transformation(rule.input, rule.strategy, outputs=outputs))
    return upstream.Resources(
        exclude_resource_prefixes=resources.excluded_resource_prefixes,
        transformations=tuple(transformations),
        device_class_mappings=resources.device_class_mappings,
    )
