"""Misspelt and misplaced keys in hand-written manifests, which would otherwise be read as absent."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, get_args, get_origin

import msgspec
from msgspec.structs import replace

from planner.errors import InputError, suggest
from planner.kube import core, pods, queues, workloads
from planner.kube.configuration import model as configuration
from planner.kube.convert import convert
from planner.kube.jobs.app_wrapper import AppWrapperSpec, wrapped_templates
from planner.kube.jobs.kinds import SPECS
from planner.kube.jobs.spark import SparkConf
from planner.kube.jobs.specs import KubeflowSpec, NamedVolume, SpecPart
from planner.kube.meta import Condition, KubeObject, Manifest, ObjectMeta, OwnerReference
from planner.kube.resource_quota import ResourceQuota
from planner.kube.taints import Taint


class Keys(msgspec.Struct, frozen=True):
    """What one mapping of a manifest may hold."""

    read: dict[str, Keys | None] = {}
    """The keys that decide an answer, each with the keys below it (or below each of its items)."""
    ignored: frozenset[str] = frozenset()
    """Real keys that decide nothing here."""
    closed: bool = True
    """False where releases keep adding keys: an unknown one then passes unless it looks misspelt."""


_METADATA = "generateName generation finalizers managedFields selfLink deletionGracePeriodSeconds"
# By model, the real keys that it does not declare. In an open mapping, only those that could pass for a misspelling.
_UNDECLARED: dict[type, str] = {
    ObjectMeta: _METADATA,
    OwnerReference: "blockOwnerDeletion",
    pods.TemplateMeta: f"name namespace {_METADATA}",
    pods.PodSpec: "ephemeralContainers hostname os restartPolicy preemptionPolicy schedulingGroup",
    pods.Container: "resizePolicy restartPolicyRules",
    pods.ResourceRequirements: "claims",
    pods.PodResourceClaim: "source",
    Taint: "timeAdded",
    core.JobSpec: "selector",
    queues.ClusterQueueSpec: "concurrentAdmissionPolicy",
    queues.AdmissionCheckSpec: "retryDelayMinutes",
    queues.WorkloadPriorityClass: "description",
    workloads.WorkloadSpec: "preemptionGates",
    configuration.Configuration: "apiVersion kind metadata webhook leaderElection metrics health pprofBindAddress "
    "controller tls internalCertManagement clientConnection multiKueue objectRetentionPolicies visibilityServer",
}
_OPEN = (
    *(ObjectMeta, pods.TemplateMeta, pods.PodSpec, pods.Container),
    *(core.JobSpec, core.NodeSpec, core.NodeStatus, core.PriorityClass, core.RuntimeClass),
)
_UNCHECKED = (pods.Volume, pods.ContainerPort, pods.Present, Condition, SparkConf, NamedVolume)
_DECIDING_ANYWHERE = frozenset(
    "resources requests limits nodeSelector tolerations affinity nodeAffinity parallelism completions replicas "  # noqa: SIM905
    "containers priorityClassName resourceClaims labels annotations suspend".split()
)
# By model, the keys that v1beta1 has and v1beta2 lacks, and the reverse.
_V1BETA1: dict[type, tuple[str, str]] = {
    queues.ClusterQueueSpec: ("cohort admissionChecks", "cohortName"),
    queues.CohortSpec: ("parent", ""),
    workloads.WorkloadSpec: ("priorityClassName priorityClassSource", "priorityClassRef"),
    configuration.Configuration: ("queueVisibility", ""),
    configuration.Integrations: ("podOptions", ""),
    configuration.FairSharing: ("enable", ""),
    configuration.WaitForPodsReady: ("enable", ""),
}
_MODELS: dict[str, type[KubeObject]] = {
    model.KIND: model
    for model in (
        *(queues.ClusterQueue, queues.Cohort, queues.LocalQueue, queues.ResourceFlavor, queues.KueueTopology),
        *(queues.WorkloadPriorityClass, queues.AdmissionCheck, workloads.Workload),
        ResourceQuota,
        *(pods.Pod, core.Job, core.Node, core.LimitRange, core.PriorityClass, core.RuntimeClass),
    )
}
_KUEUE_PREFIX = "kueue.x-k8s.io/"
_KUEUE_LABELS = tuple(
    "queue-name priority-class job-min-parallelism pod-group-name pod-group-total-count pod-group-fast-admission "  # noqa: SIM905
    "podset-required-topology podset-preferred-topology podset-unconstrained-topology podset-group-name "
    "podset-slice-required-topology podset-slice-size podset-slice-required-topology-constraints".split()
)


def _model_in(annotation: Any) -> type[msgspec.Struct] | None:
    if get_origin(annotation) is None:
        return annotation if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct) else None
    return next(filter(None, map(_model_in, get_args(annotation))), None)


@cache
def keys_of(model: type[msgspec.Struct], v1beta1: bool = False) -> Keys:
    added, removed = _V1BETA1.get(model, ("", "")) if v1beta1 else ("", "")
    read: dict[str, Keys | None] = dict.fromkeys(added.split())
    for info in msgspec.structs.fields(model):
        if info.encode_name != removed and not info.encode_name.startswith("$"):
            below = _model_in(info.type)
            skipped = below is None or below in _UNCHECKED or (info.name == "status" and model is not core.Node)
            read[info.encode_name] = None if skipped or below is None else keys_of(below, v1beta1)
    if issubclass(model, KubeflowSpec):
        read[model.REPLICAS_KEY] = Keys(dict.fromkeys(model.REPLICA_TYPES, read[model.REPLICAS_KEY]), closed=False)
    if issubclass(model, SpecPart):
        return Keys(read, frozenset(model.UNREAD_KEYS.split()), closed=False)
    ignored = _UNDECLARED.get(model, "") + (" apiVersion kind status" if issubclass(model, KubeObject) else "")
    return Keys(read, frozenset(ignored.split()), closed=model not in _OPEN)


def open_keys(plain: str = "", ignored: str = "", **nested: Keys) -> Keys:
    return Keys({**dict.fromkeys(plain.split()), **nested}, frozenset(ignored.split()), closed=False)


def check_keys(manifest: Manifest) -> None:
    """Raise InputError for a misspelt or misplaced key. Kinds whose keys are not known here pass."""
    kind = str(manifest.get("kind"))
    if kind in _MODELS:
        keys = keys_of(_MODELS[kind], not str(manifest.get("apiVersion", "v1beta2")).endswith("v1beta2"))
    elif kind in SPECS:
        pod = keys_of(pods.Pod)
        keys = replace(pod, read={**pod.read, "spec": keys_of(SPECS[kind])})
    else:
        return
    check_mapping(manifest, keys)
    if kind == "AppWrapper":
        for template, _, path in wrapped_templates(convert(manifest.get("spec") or {}, AppWrapperSpec, field="spec")):
            check_mapping(template["spec"], keys_of(pods.PodSpec), f"{path}.spec")


def check_mapping(data: object, keys: Keys, path: str = "") -> None:
    if isinstance(data, list):
        for index, item in enumerate(data):
            check_mapping(item, keys, f"{path}[{index}]")
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key not in keys.read:
            if key not in keys.ignored:
                _refuse_misspelt(str(key), keys, path)
        elif below := keys.read[key]:
            check_mapping(value, below, f"{path}.{key}" if path else key)
        elif key in ("labels", "annotations") and isinstance(value, dict):
            _check_kueue_labels(value, f"{path}.{key}")


@lru_cache(maxsize=4096)
def nearest(word: str, known: tuple[str, ...], cutoff: float = 0.8) -> str:
    """Return the known word that `word` is probably a misspelling of, or "" if there is none."""
    by_lower = {name.lower(): name for name in known}
    return next((by_lower[match] for match in get_close_matches(word.lower(), by_lower, n=1, cutoff=cutoff)), "")


def _place_of(key: str, keys: Keys) -> str:
    for name, below in keys.read.items():
        if below and (rest := key if key in below.read else _place_of(key, below)):
            return f"{name}.{rest}"
    return ""


def _refuse_misspelt(key: str, keys: Keys, path: str) -> None:
    meant = nearest(key, tuple(keys.read))
    if not (meant or keys.closed or key in _DECIDING_ANYWHERE):
        return
    if meant:
        hint = f"Did you mean {meant!r}?"
    elif place := _place_of(key, keys):
        hint = f"Did you mean {place!r}?"
    elif key in _DECIDING_ANYWHERE:
        hint = "It does not belong at this level: check its indentation."
    else:
        hint = suggest(key, keys.read)
    raise InputError(f"unknown key {key!r}", field=path, mend=hint)


def _check_kueue_labels(names: Iterable[object], path: str) -> None:
    for key in map(str, names):
        name = key.removeprefix(_KUEUE_PREFIX)
        if name != key and name not in _KUEUE_LABELS and (meant := nearest(name, _KUEUE_LABELS, 0.88)):
            raise InputError(f"Kueue does not read {key!r}", field=path, mend=f"Did you mean '{_KUEUE_PREFIX}{meant}'?")
