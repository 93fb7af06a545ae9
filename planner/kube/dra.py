"""Dynamic resource allocation, as in resource.k8s.io/v1."""

from typing import Literal

import msgspec

from planner.kube.meta import KubeObject, Model
from planner.kube.quantity import Quantity
from planner.kube.selectors import NodeSelector
from planner.kube.taints import Taint, Toleration

DRA_VERSION = "resource.k8s.io/v1"
DeviceId = tuple[str, str, str]
"""Driver, pool and device name."""


class DeviceAttribute(Model, frozen=True):
    """An attribute's value. Exactly one field is set."""

    integer: int | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    @property
    def value(self) -> int | bool | str | None:
        """Return the value, or None for a type that is not modelled, such as a list."""
        if self.string is not None:
            return self.string
        return next((value for value in (self.integer, self.boolean, self.version) if value is not None), None)


class CapacityRange(Model, frozen=True):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class CapacityPolicy(Model, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: CapacityRange | None = None


class DeviceCapacity(Model, frozen=True):
    value: Quantity
    request_policy: CapacityPolicy | None = None


class Counter(Model, frozen=True):
    value: Quantity


class CounterSet(Model, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class CounterConsumption(Model, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}


class Device(Model, frozen=True):
    name: str
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False


class ResourcePool(Model, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Model, frozen=True):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(KubeObject, frozen=True, kw_only=True):
    KIND = "ResourceSlice"
    API_VERSION = DRA_VERSION

    spec: ResourceSliceSpec


class CelSelector(Model, frozen=True):
    expression: str


class DeviceSelector(Model, frozen=True):
    cel: CelSelector | None = None


def expressions(selectors: tuple[DeviceSelector, ...]) -> tuple[str, ...]:
    return tuple(selector.cel.expression for selector in selectors if selector.cel)


class DeviceTaintSelector(Model, frozen=True):
    """The devices that a rule taints. A field that is left out matches every device."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str = ""
    """This and `selectors` exist only in older releases of Kubernetes."""
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Model, frozen=True):
    taint: Taint
    device_selector: DeviceTaintSelector | None = None
    """Without one, the rule taints nothing."""


class DeviceClassSpec(Model, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(KubeObject, frozen=True, kw_only=True):
    KIND = "DeviceClass"
    API_VERSION = DRA_VERSION
    KEPT_WHOLE = True

    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequirements(Model, frozen=True):
    requests: dict[str, Quantity] = {}


class ExactRequest(Model, frozen=True):
    """What `exactly` holds, or one alternative of `firstAvailable`. Only an alternative has a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None

    def __post_init__(self) -> None:
        if self.count < 0:
            raise ValueError("count must be greater than zero")

    @property
    def wanted(self) -> int:
        """Return the count, with the API server's default."""
        return self.count or 1

    @property
    def capacity_requests(self) -> dict[str, Quantity]:
        return self.capacity.requests if self.capacity else {}


class DeviceRequest(Model, frozen=True):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    def __post_init__(self) -> None:
        if (self.exactly is None) == (not self.first_available):
            raise ValueError("a request needs either `exactly` (which holds deviceClassName) or `firstAvailable`")

    @property
    def alternatives(self) -> tuple[ExactRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class DeviceConstraint(Model, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Model, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()


class ResourceClaimSpec(Model, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class DeviceResult(Model, frozen=True):
    """One device given to one request."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = {}

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device


class DeviceAllocation(Model, frozen=True):
    results: tuple[DeviceResult, ...] = ()


class AllocationResult(Model, frozen=True):
    devices: DeviceAllocation = DeviceAllocation()
    node_selector: NodeSelector | None = None


class ClaimConsumer(Model, frozen=True):
    name: str
    resource: str = "pods"
    uid: str = ""


class ResourceClaimStatus(Model, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()


class ResourceClaim(KubeObject, frozen=True, kw_only=True):
    KIND = "ResourceClaim"
    API_VERSION = DRA_VERSION
    NAMESPACED = True

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        allocation = self.status.allocation
        return allocation.devices.results if allocation else ()


class ResourceClaimTemplateSpec(Model, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(KubeObject, frozen=True, kw_only=True):
    KIND = "ResourceClaimTemplate"
    API_VERSION = DRA_VERSION
    NAMESPACED = True
    KEPT_WHOLE = True

    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()
