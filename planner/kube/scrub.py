"""Manifests without the parts in which credentials hide."""

from __future__ import annotations

import re
from typing import Any

from planner.kube.configuration import CONFIGURATION_KEY
from planner.kube.meta import Manifest

COPY_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original")
"""Annotations that hold a copy of the whole object."""
AUTOSCALER_STATUS = "cluster-autoscaler-status"
GO_SETTINGS = ("GOMEMLIMIT", "GOMAXPROCS")

_TEXT_MAPS = frozenset({"labels", "matchLabels", "nodeSelector", "nodeLabels", "requests", "limits", "data"})
_DROPPED = frozenset(
    {"managedFields", "envFrom", "httpHeaders", "entrypoint", "runtimeEnvYAML", "serveConfigV2", "rayStartParams"}
    | {"arguments", "envVars", "sparkConf", "hadoopConf", "volumeAttributes", "flexVolume", "lastState", "terminated"}
)
_NVIDIA_VERSION = re.compile(r"""\bversion["']?\s*:\s*["']?v1\b""")
_NVIDIA_SETTING = re.compile(r"""\b(?:migStrategy|timeSlicing|mps)["']?\s*:""")


def scrub(manifest: Manifest) -> Manifest:
    """A copy without environment values, commands, arguments, last-applied annotations or managed fields.

    The Go runtime's settings stay, and so does Kueue's own `--feature-gates`.
    """
    metadata = manifest.get("metadata")
    scrubbed: Manifest = _scrub(manifest, isinstance(metadata, dict) and "kueue" in str(metadata.get("name")))
    return scrubbed


def _scrub(value: Any, named_kueue: bool) -> Any:
    if isinstance(value, list):
        return [_scrub(child, named_kueue) for child in value]
    if not isinstance(value, dict):
        return value
    kept: dict[str, Any] = {}
    for key, child in value.items():
        if key in _DROPPED:
            continue
        if key in ("command", "args"):
            if (named_kueue or "kueue" in str(value.get("image"))) and (gates := _gate_arguments(child)):
                kept[key] = gates
        elif key == "env":
            if isinstance(child, list):
                kept[key] = [_variable(entry) for entry in child if isinstance(entry, dict)]
        elif key == "annotations" and isinstance(child, dict):
            kept[key] = {name: text for name, text in child.items() if name not in COPY_ANNOTATIONS}
        elif key in _TEXT_MAPS and isinstance(child, dict):
            kept[key] = dict(child)
        else:
            kept[key] = _scrub(child, named_kueue) if isinstance(child, dict | list) else child
    return kept


def _variable(entry: dict[str, Any]) -> dict[str, Any]:
    return dict(entry) if entry.get("name") in GO_SETTINGS else {"name": entry.get("name")}


def _gate_arguments(arguments: object) -> list[str]:
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if re.fullmatch(r"--?feature-gates(=.*)?", word) or re.fullmatch("--?feature-gates", before)
    ]


def is_kueue_configuration(key: str, text: str) -> bool:
    """Other controllers, JobSet's among them, keep their settings under the same key."""
    return key == CONFIGURATION_KEY and ("config.kueue.x-k8s.io" in text or "apiVersion" not in text)


def config_map_matters(manifest: Manifest) -> bool:
    """Whether it is Kueue's, a MIG layout, the device plugin's or the autoscaler's status. No other is kept."""
    metadata, data = manifest.get("metadata"), manifest.get("data")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if name == AUTOSCALER_STATUS or str(name).endswith("kueue-manager-config"):
        return True
    return isinstance(data, dict) and any(
        is_kueue_configuration(key, str(text))
        or "mig-configs" in str(text)
        or (isinstance(text, str) and _NVIDIA_VERSION.search(text) and _NVIDIA_SETTING.search(text))
        for key, text in data.items()
    )
