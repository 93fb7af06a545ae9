"""Manifests with their names replaced, such that no answer changes.

One map of words is applied to every text, so references, selectors and expressions stay true without being
understood. All that has to be decided is which words carry meaning and so stay: resources, hardware, API terms.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from planner.errors import InputError
from planner.kube.convert import to_plain
from planner.kube.decode import to_object
from planner.kube.meta import Manifest
from planner.kube.scrub import AUTOSCALER_STATUS, GO_SETTINGS, config_map_matters, is_kueue_configuration, scrub
from planner.kube.yaml_text import dump_documents, parse_document
from planner.sources.renaming import WORD, ordered_renaming

Visit = Callable[[str, bool], str]
"""Given a text and whether its words carry meaning, gives the text to put in its place."""

_VOCABULARY = """
    default kube system public node lease kueue controller manager config openshift operator cluster autoscaler status
    scheduler critical control plane app name metadata true false main head leader worker master launcher submitter
    job jobset pod rayjob raycluster pytorchjob mpijob statefulset leaderworkerset deployment extended resources
    gpu nvidia mig parted device plugin accelerator agentpool rack block sub subblock id rackid blockid size zone region
    topology host hostname redis cleanup
    couldn assign flavors flavor to set insufficient unused quota for in more needed maximum capacity previously
    considered podsets requests current podset request doesn match affinity allow allows fit only out of any taint
    untolerated Quota reserved ClusterQueue LocalQueue The workload is admitted inactive exist Preempted accommodate
"""
_PUBLIC_KEY = re.compile(
    r"(?!node-role\.)(?:[\w.-]+\.)?(?:kubernetes\.io|k8s\.io|x-k8s\.io|nvidia\.com|amd\.com|intel\.com|habana\.ai"
    r"|google\.com|gke\.io|amazonaws\.com|amazon\.com|k8s\.aws|azure\.com|karpenter\.sh|openshift\.io|topograph\.run"
    r"|kubeflow\.org|ray\.io)/[\w./-]*|node-role\.kubernetes\.io/(?:control-plane|master|worker|infra)"
)
_HARDWARE_LABEL = re.compile(
    r"(?:beta\.)?(?:nvidia|amd)\.com/(?!gpu\.clique).*|accelerator|app\.kubernetes\.io/version|(?:gpu\.intel\.com|habana\.ai)/.*"
    r"|.*/(?:accelerator|gke-accelerator|gke-(?:gpu|tpu|max)-.*|(?:instance|sku)-(?:gpu|accelerator)-.*"
    r"|instance-type|os|arch|capacity-type|scalesetpriority)"
    r"|.*hypershift\.openshift\.io/(?:.*size.*|topology|.*gomemlimit|managed-by|control-plane-component|.*policy)"
    r"|resource-request-override\.hypershift\.openshift\.io/.*"
)
_LITERAL = re.compile(
    r"[A-Z][A-Za-z0-9]*|[-+]?[0-9.]+(?:[eE][-+]?\d+|[a-zA-Z]{0,3})|\d{4}-\d\d-\d\dT[\d:.]+Z|[\dhms.]+"
)
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+(?:[/:]\d+)?")
_LABEL_MAPS = frozenset({"labels", "annotations", "matchLabels", "nodeSelector", "nodeLabels"})
_NAME_FIELDS = frozenset({"name", "namespace", "values", "roots", "universal", "nodeName", "uid", "message", "pool"})
_MEANINGFUL_FIELDS = frozenset(
    {"apiVersion", "apiGroup", "group", "kind", "type", "reason", "controllerName", "resourceVersion", "schedulerName"}
    | {"driver", "device", "expression", "matchAttribute", "distinctAttribute", "sharedCounters", "consumesCounters"}
    | {"resource", "coveredResources", "extendedResourceName", "excludeResourcePrefixes", "excludedResourcePrefixes"}
    | {"transformations", "deviceClassMappings", "integrations", "image", "args", "command", "env", "sizes"}
)
_UNUSED_FIELDS = frozenset(
    {"volumeMounts", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "securityContext", "binaryData"}
    | {"imagePullSecrets", "hostAliases", "dnsConfig", "opaque", "webhook", "metrics", "health", "leaderElection"}
    | {"internalCertManagement", "pprofBindAddress", "description", "generateName"}
)


def anonymized(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    """The manifests in their order, without the fields and objects that no answer reads."""
    words: set[str] = set()
    kept = set(_VOCABULARY.split())
    seen: set[tuple[str, bool]] = set()

    def collect(text: str, meaningful: bool) -> str:
        if (text, meaningful) not in seen:
            seen.add((text, meaningful))
            (kept if meaningful else words).update(WORD.findall(text))
        return text

    reduced = [msgspec.json.encode(_visit_object(part, collect)) for part in map(_reduced, manifests) if part]
    renaming = ordered_renaming(words, kept)

    @lru_cache(maxsize=65536)
    def rename(text: str, meaningful: bool) -> str:
        return WORD.sub(lambda word: renaming.get(word[0], word[0]), text)

    for encoded in reduced:
        manifest = _visit_object(msgspec.json.decode(encoded), rename)
        if manifest["kind"] == "ConfigMap":
            manifest["data"] = {key: dump_documents([value]) for key, value in manifest["data"].items()}
        yield manifest


def _reduced(manifest: Manifest) -> Manifest | None:
    item = to_object(manifest)
    if item is None:
        return None
    if item.raw is None:
        return {"apiVersion": item.API_VERSION, "kind": item.kind, **to_plain(item)}
    manifest = scrub(item.raw)
    if item.kind == "ConfigMap":
        entries = (manifest.get("data") or {}).items()
        manifest["data"] = {
            key: _parsed(text)
            for key, text in entries
            if config_map_matters({"data": {key: text}}) or item.name == AUTOSCALER_STATUS
        }
    return manifest


def _parsed(text: str) -> Any:
    """As data, so that comments go and the names in it can be told from the settings."""
    try:
        return parse_document(text)
    except InputError:
        return text


def _visit_object(manifest: Manifest, visit: Visit) -> Manifest:
    metadata = manifest.get("metadata") or {}
    spec = manifest.get("spec") or {}
    if manifest["kind"] == "ResourceSlice":
        _mark_devices(spec, visit)
    elif manifest["kind"] == "DeviceClass" and str(metadata.get("name")).endswith(
        ("nvidia.com", "amd.com", "intel.com")
    ):
        visit(metadata["name"], True)
    elif "hypershift.openshift.io/managed-by" in (metadata.get("labels") or {}) and "template" in spec:
        # Size classes address the control plane's components and containers by name.
        pod = spec["template"].get("spec", {})
        for named in (metadata, *pod.get("containers", ()), *pod.get("initContainers", ())):
            visit(named["name"], True)
    elif manifest["kind"] == "ConfigMap" and metadata.get("name") != AUTOSCALER_STATUS:
        for key, settings in manifest["data"].items():
            if is_kueue_configuration(key, str(settings)) and isinstance(settings, dict):
                settings = settings.get("resources")
            _walk(settings, "", True, visit)
    visited: Manifest = _walk(manifest, "", False, visit)
    return visited


def _mark_devices(spec: dict[str, Any], visit: Visit) -> None:
    """Selectors may look at any part of an attribute, so attributes stay, but for serial numbers and node names."""
    for device in spec.get("devices", ()):
        visit(device["name"], True)
        for name, attribute in device.get("attributes", {}).items():
            text = attribute.get("string") or attribute.get("version")
            if text and "uuid" not in name.lower() and text not in (spec.get("nodeName"), device.get("nodeName")):
                visit(text, True)


def _walk(value: Any, field: str, meaningful: bool, visit: Visit) -> Any:
    if isinstance(value, str):
        if field not in _NAME_FIELDS and not meaningful and _ADDRESS.fullmatch(value):
            return "0.0.0.0"
        literal = field not in _NAME_FIELDS and _LITERAL.fullmatch(value)
        return visit(value, meaningful or bool(literal or _PUBLIC_KEY.fullmatch(value)))
    if isinstance(value, list):
        return [_walk(child, field, meaningful, visit) for child in value]
    if not isinstance(value, dict):
        return value
    if field in _LABEL_MAPS and all(isinstance(text, str) for text in value.values()):
        return {
            visit(key, bool(_PUBLIC_KEY.fullmatch(key))): visit(text, _has_meaning(key, text))
            for key, text in value.items()
            if field != "annotations" or _PUBLIC_KEY.fullmatch(key)
        }
    walked = {}
    for key, child in _simplified(value).items():
        if "/" in key or field in ("requests", "limits", "capacity", "allocatable", "resourceUsage"):
            visit(key, True)  # A resource's name, which is also a value elsewhere.
        if key in ("value", "values") and isinstance(value.get("key"), str):  # Of a label or a taint.
            texts = child if isinstance(child, list) else [child]
            numeric = value.get("operator") in ("Gt", "Lt")
            renamed = [visit(str(text), numeric or _has_meaning(value["key"], "")) for text in texts]
            walked[key] = renamed if isinstance(child, list) else renamed[0]
        elif key not in _UNUSED_FIELDS:
            walked[key] = _walk(child, key, meaningful or key in _MEANINGFUL_FIELDS, visit)
    return walked


def _has_meaning(key: str, text: str) -> bool:
    return bool(_HARDWARE_LABEL.fullmatch(key) or _PUBLIC_KEY.fullmatch(text) or text in ("True", "False"))


def _simplified(part: dict[str, Any]) -> dict[str, Any]:
    if "roots" in part:  # A topology assignment's prefix and suffix may end in the middle of a word.
        return {"roots": [f"{part.get('prefix', '')}{root}{part.get('suffix', '')}" for root in part["roots"]]}
    if "image" not in part and "env" not in part:
        return part
    simple = {key: child for key, child in part.items() if key not in ("image", "env")}
    repository, _, tag = str(part.get("image")).partition("@")[0].rpartition("/")[2].partition(":")
    if "kueue" in repository or part.get("name") == "manager":  # A mirror may have renamed Kueue's image.
        simple["image"] = f"{repository if 'kueue' in repository else 'manager'}:{tag or 'latest'}"
    if isinstance(part.get("env"), list):
        simple["env"] = [variable for variable in part["env"] if variable.get("name") in GO_SETTINGS]
    return simple
