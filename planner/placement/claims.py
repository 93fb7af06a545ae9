"""The claims that a pod brings to the allocator, and why they may get no devices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, get_args

from msgspec import Struct

from planner.kube.core import Node
from planner.kube.dra import DeviceClaim, DeviceClass, DeviceRequest, ExactRequest, ResourceClaim, ResourceClaimTemplate
from planner.kube.meta import object_key
from planner.kube.pods import PodSpec
from planner.kube.quantity import Amounts
from planner.snapshot.causes import Blocker, DeviceCause
from planner.snapshot.devices.index import extended_resource_classes
from planner.snapshot.snapshot import Snapshot

EXTENDED_CLAIM = "extended-resources"
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


class Claim(NamedTuple):
    name: str
    devices: DeviceClaim
    shared_key: str = ""
    """The key of a ResourceClaim that the pod names directly. It is allocated once, for all pods that name it."""


def pod_claims(snapshot: Snapshot, namespace: str, spec: PodSpec) -> tuple[Claim, ...] | AllocationFailure:
    """Return a claim for each entry of `spec.resourceClaims`, in order, or which object is missing."""
    claims = []
    for entry in spec.resource_claims:
        key = object_key(namespace, entry.resource_claim_name or entry.resource_claim_template_name)
        if entry.resource_claim_name:
            shared = snapshot.all(ResourceClaim).get(key)
            if shared is None:
                return _missing("ResourceClaim", key)
            claims.append(Claim(entry.name, shared.spec.devices, key))
        else:
            template = snapshot.all(ResourceClaimTemplate).get(key)
            if template is None:
                return _missing("ResourceClaimTemplate", key)
            claims.append(Claim(entry.name, template.spec.spec.devices))
    return tuple(claims)


def _backing_class(snapshot: Snapshot, resource: str) -> DeviceClass | None:
    if resource.startswith(_CLASS_RESOURCE):
        return snapshot.all(DeviceClass).get(resource.removeprefix(_CLASS_RESOURCE))
    return extended_resource_classes(snapshot).get(resource)


def backed_resources(snapshot: Snapshot, requests: Mapping[str, int]) -> Amounts:
    """Return the requests that go to the allocator on nodes whose allocatable for them is 0."""
    if not snapshot.all(DeviceClass):
        return {}
    return {resource: count for resource, count in requests.items() if count > 0 and _backing_class(snapshot, resource)}


def extended_claims(snapshot: Snapshot, node: Node | None, requests: Mapping[str, int]) -> tuple[Claim, ...]:
    """Return the claim, if any, that the scheduler makes for extended resources that `node` does not offer."""
    offered = node.allocatable if node else {}
    wanted = tuple(
        DeviceRequest(resource, ExactRequest(backing.name, count=count))
        for resource, count in sorted(backed_resources(snapshot, requests).items())
        if not (resource in offered and offered[resource].nanos) and (backing := _backing_class(snapshot, resource))
    )
    return (Claim(EXTENDED_CLAIM, DeviceClaim(wanted)),) if wanted else ()


def _missing(kind: str, key: str) -> AllocationFailure:
    return AllocationFailure("claim_missing", f"{kind} {key} does not exist", fatal=True, about=(kind, key))


_ORDER = get_args(DeviceCause)


class AllocationFailure(Struct, frozen=True):
    cause: DeviceCause
    message: str
    fatal: bool = False
    """The pod's whole scheduling attempt fails, whatever other nodes offer."""
    about: tuple[str, str] = ("", "")
    """The kind and name of the object at fault, if there is one."""

    @property
    def blocker(self) -> Blocker:
        return Blocker(self.cause, self.message, kind=self.about[0], name=self.about[1])

    @property
    def gave_up(self) -> bool:
        """The search ran out of steps: whether the claims fit is unknown."""
        return self.cause == "gave_up"

    @property
    def weight(self) -> tuple[bool, int]:
        """A sort key: the failure with the highest one is the most informative."""
        return self.fatal, _ORDER.index(self.cause)


class AllocationError(Exception):
    """A fatal failure, which ends the search at once."""

    def __init__(self, cause: DeviceCause, message: str, about: tuple[str, str] = ("", "")) -> None:
        super().__init__(message)
        self.failure = AllocationFailure(cause, message, fatal=True, about=about)
