"""What Kueue charges for claim templates and for extended resources backed by a DeviceClass, and what it refuses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from planner.admission.devices.matching import Price, SourceBasis, check_compiles, pre_check, price, unlisted
from planner.admission.devices.results import DeviceCharges, DeviceRefusal, RefusedError, RequestCharge
from planner.errors import suggest
from planner.kube.configuration.model import DeviceSource
from planner.kube.convert import fingerprint
from planner.kube.dra import DeviceClaim, DeviceRequest, ExactRequest, ResourceClaimTemplate, expressions
from planner.kube.meta import object_key
from planner.kube.pods import PodSpec
from planner.kube.quantity import MAX_AMOUNT, NANO
from planner.snapshot.devices.index import extended_resource_classes
from planner.snapshot.releases import Rule
from planner.snapshot.settings import SETTINGS_KINDS, kueue_settings
from planner.snapshot.snapshot import Snapshot

CHARGE_KINDS = ("ResourceSlice", "DeviceClass", "ResourceClaimTemplate")
"""The kinds that charges depend on, besides the settings."""
NO_CHARGES = DeviceCharges()
_SOURCE_GATES: dict[SourceBasis, str] = {
    "counter": "KueueDRAIntegrationPartitionableDevices",
    "capacity": "KueueDRAIntegrationConsumableCapacity",
}


def workload_device_charges(
    snapshot: Snapshot, namespace: str, specs: Sequence[PodSpec], adjusted: Sequence[PodSpec]
) -> tuple[DeviceCharges, ...] | DeviceRefusal:
    """Return the device charges of one pod of each pod set, or Kueue's refusal of the whole workload."""
    has_claims = any(spec.resource_claims for spec in specs)
    if not has_claims and not _requests_backed_resource(snapshot, specs):
        return (NO_CHARGES,) * len(specs)
    settings = kueue_settings(snapshot)
    if not settings.gate("KueueDRAIntegration"):
        if has_claims and settings.gate("KueueDRARejectWorkloadsWhenDRADisabled"):
            message = "Workload uses DRA resources but the KueueDRAIntegration feature gate is not enabled"
            return DeviceRefusal("dra_disabled", message)
        return (NO_CHARGES,) * len(specs)
    try:
        return snapshot.derived(_Charger, *CHARGE_KINDS, *SETTINGS_KINDS).charge(namespace, adjusted)
    except RefusedError as error:
        return error.refusal


def _requests_backed_resource(snapshot: Snapshot, specs: Sequence[PodSpec]) -> bool:
    """Tell whether a pod requests a resource that a DeviceClass backs. Kueue ignores `limits` here."""
    backed = extended_resource_classes(snapshot)
    return bool(backed) and any(
        name in backed and quantity.nanos
        for spec in specs
        for container in (*spec.init_containers, *spec.containers)
        for name, quantity in container.resources.requests.items()
    )


class _Charger:
    """Applies Kueue's deviceClassMappings, and remembers the result for each distinct claim."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.settings = kueue_settings(snapshot)
        self.quota_names: dict[str, str] = {}
        self.sources: dict[str, list[tuple[SourceBasis, str, DeviceSource]]] = {}
        for mapping in self.settings.configuration.resources.device_class_mappings:
            for name in mapping.device_class_names:
                first = self.quota_names.setdefault(name, mapping.name)
                sources = self.sources.setdefault(name, [])
                sources += [("counter", mapping.name, source.counter) for source in mapping.sources if source.counter]
                sources += [("capacity", first, source.capacity) for source in mapping.sources if source.capacity]
        self._verdicts: dict[bytes, DeviceRefusal | None] = {}
        self._prices: dict[bytes, Price | DeviceRefusal] = {}

    def charge(self, namespace: str, specs: Sequence[PodSpec]) -> tuple[DeviceCharges, ...]:
        """Return the charges of each pod set. The steps run in Kueue's order, as it reports the first refusal."""
        for claim in (claim for spec in specs for claim in spec.resource_claims if claim.resource_claim_name):
            message = (
                f"KueueDRAIntegration feature does not support use of resource claims: {claim.name} names "
                f"ResourceClaim {claim.resource_claim_name}. Use a ResourceClaimTemplate."
            )
            raise RefusedError(DeviceRefusal("direct_claim", message))
        requests = [list(self._requests(namespace, spec)) for spec in specs]
        traces = [[charge for request in own for charge in self._by_count(*request)] for own in requests]
        if self.settings.gate("KueueDRAIntegrationExtendedResource"):
            for trace, spec in zip(traces, specs, strict=True):
                trace += self._by_extended_resource(spec)
        for basis in _SOURCE_GATES:
            for trace, own in zip(traces, requests, strict=True):
                trace += [charge for request in own for charge in self._by_source(basis, *request)]
        return tuple(_total(trace) for trace in traces)

    def _priced_by(self, device_class: str) -> list[tuple[SourceBasis, str, DeviceSource]]:
        return [entry for entry in self.sources.get(device_class, ()) if self.settings.gate(_SOURCE_GATES[entry[0]])]

    def _requests(self, namespace: str, spec: PodSpec) -> Iterator[tuple[str, str, ExactRequest]]:
        """Yield the template, name and content of each device request of the pod. Raise if a template is refused."""
        templates = self.snapshot.all(ResourceClaimTemplate)
        for name in filter(None, (claim.resource_claim_template_name for claim in spec.resource_claims)):
            template = templates.get(object_key(namespace, name))
            if template is None:
                hint = suggest(name, (other.name for other in templates.values() if other.namespace == namespace))
                message = f"ResourceClaimTemplate {name} not found in namespace {namespace}. {hint}".strip()
                kind = unlisted(self.snapshot, ResourceClaimTemplate.KIND)
                raise RefusedError(DeviceRefusal("template_missing", message, True, kind))
            claim = template.spec.spec.devices
            if refusal := self._verdict(claim):
                raise _in_template(name, refusal)
            yield from ((name, request.name, request.exactly) for request in claim.requests if request.exactly)

    def _verdict(self, claim: DeviceClaim) -> DeviceRefusal | None:
        key = fingerprint(claim)
        if key not in self._verdicts:
            try:
                self._check(claim)
            except RefusedError as error:
                self._verdicts[key] = error.refusal
        return self._verdicts.setdefault(key, None)

    def _check(self, claim: DeviceClaim) -> None:
        requests = [self._supported(request) for request in claim.requests]
        selective = [request for request in requests if expressions(request.selectors)]
        self._check_release(Rule.CLAIM_CONSTRAINTS, "device constraints", is_used=bool(claim.constraints))
        self._check_release(Rule.CLAIM_SELECTORS, "CEL selectors", is_used=bool(selective))
        if selective and self.settings.has(Rule.CLAIM_SELECTORS) and self.settings.gate("DeviceSelectorPreCheck"):
            sources = [self.sources.get(request.device_class_name, []) for request in selective]
            drivers = list(dict.fromkeys(source.driver for own in sources for _, _, source in own))
            pre_check(self.snapshot, selective, drivers if all(sources) else None)
        for name in (request.device_class_name for request in requests):
            if name not in self.quota_names:
                message = f"DeviceClass {name} is not mapped in DRA configuration. Add it to deviceClassMappings."
                raise RefusedError(DeviceRefusal("class_unmapped", message, about=("DeviceClass", name)))

    def _check_release(self, rule: Rule, what: str, *, is_used: bool) -> None:
        if is_used and self.settings.has(Rule.CLAIMS_ARE_VALIDATED) and not self.settings.has(rule):
            message = f"{what} are not supported by Kueue {self.settings.version}. They are from {rule.since}."
            raise RefusedError(DeviceRefusal("too_new", message))

    def _supported(self, request: DeviceRequest) -> ExactRequest:
        exactly, subject = request.exactly, f"request {request.name}"
        if exactly is None:
            message = f"{subject}: FirstAvailable device selection is not supported"
            raise RefusedError(DeviceRefusal("first_available", message))
        check_compiles(self.snapshot, expressions(exactly.selectors), subject)
        if exactly.admin_access:
            raise RefusedError(DeviceRefusal("admin_access", f"{subject}: AdminAccess is not supported"))
        if exactly.allocation_mode == "All":
            raise RefusedError(
                DeviceRefusal("allocation_mode_all", f"{subject}: AllocationMode 'All' is not supported")
            )
        return exactly

    def _by_count(self, template: str, name: str, request: ExactRequest) -> Iterator[RequestCharge]:
        device_class, count = request.device_class_name, request.wanted
        if not self._priced_by(device_class):
            yield RequestCharge(template, name, device_class, count, "count", self.quota_names[device_class], count)

    def _by_source(
        self, basis: SourceBasis, template: str, name: str, request: ExactRequest
    ) -> Iterator[RequestCharge]:
        device_class, count = request.device_class_name, request.wanted
        for own_basis, resource, source in self._priced_by(device_class):
            if own_basis != basis:
                continue
            priced = self._price(request, basis, source)
            if isinstance(priced, DeviceRefusal):
                raise _in_template(template, priced)
            yield RequestCharge(
                *(template, name, device_class, count, basis, resource),
                amount=min(priced.largest * count, MAX_AMOUNT),
                source=source.name,
                largest_device=priced.device,
                matching_devices=priced.matching,
                smallest_amount=min(priced.smallest * count, MAX_AMOUNT),
            )

    def _price(self, request: ExactRequest, basis: SourceBasis, source: DeviceSource) -> Price | DeviceRefusal:
        key = fingerprint((request, basis, source))
        if key not in self._prices:
            try:
                self._prices[key] = price(self.snapshot, request, basis, source)
            except RefusedError as error:
                self._prices[key] = error.refusal
        return self._prices[key]

    def _by_extended_resource(self, spec: PodSpec) -> Iterator[RequestCharge]:
        """Yield the charges for extended resources. Only here does Kueue count a sidecar as an init container."""
        for resource, backing in sorted(extended_resource_classes(self.snapshot).items()):
            initial, steady = (
                [quantity.nanos for container in group if (quantity := container.resources.requests.get(resource))]
                for group in (spec.init_containers, spec.containers)
            )
            nanos = max([sum(steady), *initial])
            if nanos <= 0:
                continue
            if sources := self._priced_by(backing.name):
                message = (
                    f"extended resource {resource} resolves to DeviceClass {backing.name} with {sources[0][0]} "
                    "sources configured; use ResourceClaimTemplates for that kind of quota"
                )
                raise RefusedError(DeviceRefusal("extended_resource", message))
            if any(amount % NANO for amount in (*initial, *steady)):
                message = f"extended resource quantity must be an integer: {resource} is a fraction"
                raise RefusedError(DeviceRefusal("extended_resource", message))
            count, quota_name = nanos // NANO, self.quota_names.get(backing.name, resource)
            yield RequestCharge("", resource, backing.name, count, "extended_resource", quota_name, count)


def _in_template(template: str, refusal: DeviceRefusal) -> RefusedError:
    return RefusedError(replace(refusal, message=f"ResourceClaimTemplate {template}: {refusal.message}"))


def _total(trace: list[RequestCharge]) -> DeviceCharges:
    charges: dict[str, int] = {}
    for charge in trace:
        charges[charge.resource] = min(charges.get(charge.resource, 0) + charge.amount, MAX_AMOUNT)
    replaced = frozenset(charge.request for charge in trace if charge.basis == "extended_resource")
    return DeviceCharges(charges, replaced, tuple(trace))
