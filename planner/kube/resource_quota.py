"""A namespace's ResourceQuota, and the names under which it counts pods and claims."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from planner.kube.dra import DeviceClaim
from planner.kube.meta import KubeObject, Model
from planner.kube.pods import PodSpec
from planner.kube.quantity import NANO, Quantity
from planner.kube.requests import Nanos, exact_limits, exact_requests
from planner.kube.selectors import Requirement
from planner.kube.storage import PersistentVolumeClaim
from planner.kube.validation.basics import is_extended_resource

Scope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]
POD_COUNT = "count/pods"
CLAIM_COUNT = "count/resourceclaims.resource.k8s.io"
CLASS_DEVICES = ".deviceclass.resource.k8s.io/devices"
CLASS_REQUESTS = "requests.deviceclass.resource.kubernetes.io/"
COMPUTE_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_MUST_BE_STATED = ("cpu", "memory")
_MOST_DEVICES = 32
"""What a request for all matching devices is charged: the most that one claim can be given."""


class PodScopes(NamedTuple):
    """What a ResourceQuota's scopes can ask about a pod."""

    scopes: frozenset[Scope] = frozenset()
    priority_class: str = ""


NO_SCOPES = PodScopes()
"""Of an object other than a pod, which only a ResourceQuota without scopes counts."""


class ScopeRequirement(Model, frozen=True):
    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, pod: PodScopes) -> bool:
        if self.scope_name == "PriorityClass" and pod.scopes:
            return Requirement(self.scope_name, self.operator, self.values).accepts(pod.priority_class or None)
        return self.scope_name in pod.scopes


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[Scope, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    @property
    def requirements(self) -> tuple[ScopeRequirement, ...]:
        return (*(ScopeRequirement(scope, "Exists") for scope in self.scopes), *self.scope_selector.match_expressions)


class ResourceQuota(KubeObject, frozen=True, kw_only=True):
    KIND = "ResourceQuota"
    API_VERSION = "v1"
    NAMESPACED = True
    KEPT_WHOLE = True

    spec: ResourceQuotaSpec = ResourceQuotaSpec()

    def covers(self, pod: PodScopes) -> bool:
        return all(requirement.matches(pod) for requirement in self.spec.requirements)


def resource_of(name: str) -> str:
    """Return the resource that a name in `spec.hard` limits: `cpu` for `limits.cpu`."""
    return name.removeprefix("requests.").removeprefix("limits.")


def pod_scopes(spec: PodSpec, default_priority_class: str) -> PodScopes:
    blocks = [container.resources for container in (*spec.init_containers, *spec.containers)]
    blocks += [spec.resources] if spec.resources else []
    stated = (part.get(name) for block in blocks for part in (block.requests, block.limits) for name in _MUST_BE_STATED)
    scopes: set[Scope] = {
        "NotBestEffort" if any(quantity and quantity.nanos for quantity in stated) else "BestEffort",
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating",
    }
    if _looks_across_namespaces(spec):
        scopes.add("CrossNamespacePodAffinity")
    return PodScopes(frozenset(scopes), spec.priority_class_name or default_priority_class)


def _looks_across_namespaces(spec: PodSpec) -> bool:
    rules = (spec.pod_affinity, spec.pod_anti_affinity)
    terms = (
        term
        for rule in rules
        for term in (*rule.required, *(preference.pod_affinity_term for preference in rule.preferred))
    )
    return any(term.namespaces or term.namespace_selector is not None for term in terms)


def pod_usage(spec: PodSpec) -> Nanos:
    """Return what a pod that has not ended counts for, by the names of `spec.hard`."""
    usage = {"pods": NANO, POD_COUNT: NANO}
    for resource, nanos in exact_requests(spec).items():
        if resource in COMPUTE_RESOURCES or resource.startswith("hugepages-"):
            usage[resource] = usage[f"requests.{resource}"] = nanos
        elif is_extended_resource(resource) or f"requests.{resource}".startswith(CLASS_REQUESTS):
            usage[f"requests.{resource}"] = nanos
    limits = exact_limits(spec)
    return usage | {f"limits.{resource}": limits[resource] for resource in COMPUTE_RESOURCES if resource in limits}


def volume_claim_usage(claim: PersistentVolumeClaim, class_name: str) -> Nanos:
    """Return what a PersistentVolumeClaim counts for, by the names of `spec.hard`."""
    size = claim.spec.resources.requests.get("storage")
    usage = {"persistentvolumeclaims": NANO, "requests.storage": size.nanos if size else 0}
    in_class = {f"{class_name}.storageclass.storage.k8s.io/{name}": nanos for name, nanos in usage.items()}
    return usage | in_class | {"count/persistentvolumeclaims": NANO}


def unstated_resources(spec: PodSpec) -> Iterator[str]:
    """Yield the names in `spec.hard` that make a quota refuse the pod, as some container gives no value for them."""
    if spec.resources and any(map(_MUST_BE_STATED.__contains__, spec.resources.requests | spec.resources.limits)):
        return
    blocks = [container.resources for container in (*spec.init_containers, *spec.containers)]
    for resource in _MUST_BE_STATED:
        if any(resource not in block.requests for block in blocks):
            yield from (resource, f"requests.{resource}")
        if any(resource not in block.limits for block in blocks):
            yield f"limits.{resource}"


def claimed_devices(claim: DeviceClaim) -> Counter[str]:
    """Count a claim's devices by DeviceClass. Of alternatives, the largest of each class counts."""
    devices: Counter[str] = Counter()
    for request in claim.requests:
        largest: Counter[str] = Counter()
        for alternative in request.alternatives:
            count = _MOST_DEVICES if alternative.allocation_mode == "All" else alternative.wanted
            largest[alternative.device_class_name] = max(largest[alternative.device_class_name], count)
        devices += largest
    return devices
