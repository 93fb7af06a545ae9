"""How many physical GPUs a pod's device claims stand for, before they are allocated."""

from __future__ import annotations

from fractions import Fraction

from planner.kube.dra import DeviceResult
from planner.kube.pods import PodSpec
from planner.placement.claims import pod_claims
from planner.placement.demands import resolve
from planner.placement.failures import AllocationError, AllocationFailure
from planner.snapshot.devices import device_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.fleet import fleet


def claimed_gpus(snapshot: Snapshot, namespace: str, spec: PodSpec) -> Fraction | None:
    """The least that would serve the claims; None where no published device would."""
    if not spec.resource_claims:
        return Fraction(0)
    claims = pod_claims(snapshot, namespace, spec)
    if isinstance(claims, AllocationFailure):
        return None
    try:
        wanted = [alternatives[0] for alternatives in resolve(snapshot, claims)]
    except AllocationError:
        return None
    total = Fraction(0)
    for demand in wanted:
        share = _smallest_share(snapshot, demand.selectors)
        if share is None:
            return None
        total += share * demand.least
    return total


def _shares(_: Snapshot) -> dict[tuple[str, ...], Fraction | None]:
    return {}


def _smallest_share(snapshot: Snapshot, selectors: tuple[str, ...]) -> Fraction | None:
    known = snapshot.derived(_shares, "Node", "ResourceSlice")
    if selectors not in known:
        hardware = fleet(snapshot)
        matches = (device for device, error in device_index(snapshot).select(selectors) if error is None)
        parts = (hardware.part(DeviceResult("", *device.id)) for device in matches)
        known[selectors] = min({part.share if part else Fraction(0) for part in parts}, default=None)
    return known[selectors]
