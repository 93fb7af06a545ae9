"""Older versions of resource.k8s.io, rewritten as v1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from planner.errors import InputError
from planner.kube.dra import DRA_VERSION
from planner.kube.meta import Manifest

_V1BETA1 = "resource.k8s.io/v1beta1"
_V1BETA2 = "resource.k8s.io/v1beta2"


def to_v1(manifest: Manifest) -> Manifest:
    """The manifest in v1. The argument is left alone, and malformed parts are left for decoding to report."""
    version = manifest.get("apiVersion", DRA_VERSION)
    if version == DRA_VERSION:
        return manifest
    if version not in (_V1BETA1, _V1BETA2):
        raise InputError(f"{version} is not supported", field="apiVersion", mend=f"Use {DRA_VERSION}.")
    converted: Manifest = {**manifest, "apiVersion": DRA_VERSION}
    if version == _V1BETA1:
        match manifest.get("kind"):
            case "ResourceSlice":
                converted = _each_at(converted, ("spec", "devices"), _without_basic)
            case "ResourceClaim":
                converted = _each_at(converted, ("spec", "devices", "requests"), _with_exactly)
            case "ResourceClaimTemplate":
                converted = _each_at(converted, ("spec", "spec", "devices", "requests"), _with_exactly)
    return converted


def _each_at(data: Any, path: tuple[str, ...], change: Callable[[Manifest], Manifest]) -> Any:
    if not path:
        return [change(item) if isinstance(item, dict) else item for item in data] if isinstance(data, list) else data
    if not isinstance(data, dict) or path[0] not in data:
        return data
    return {**data, path[0]: _each_at(data[path[0]], path[1:], change)}


def _without_basic(device: Manifest) -> Manifest:
    basic = device.get("basic")
    if not isinstance(basic, dict):
        return device
    return {key: value for key, value in device.items() if key != "basic"} | basic


def _with_exactly(request: Manifest) -> Manifest:
    if request.get("firstAvailable") or "exactly" in request:
        return request
    own = {key: value for key, value in request.items() if key == "name"}
    return own | {"exactly": {key: value for key, value in request.items() if key not in ("name", "firstAvailable")}}
