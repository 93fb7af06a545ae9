"""From one manifest to one typed object."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from planner.errors import InputError
from planner.kube import core, disruption, dra, pods, queues, storage, workloads
from planner.kube.allow_list import COPY_ANNOTATIONS, allowed_fields
from planner.kube.api_versions import KUEUE_GROUP, to_current, to_v1
from planner.kube.configuration.config_maps import config_map_matters
from planner.kube.convert import convert
from planner.kube.jobs.kinds import JOB_KINDS
from planner.kube.meta import KubeObject, Manifest, Unstructured
from planner.kube.resource_quota import ResourceQuota
from planner.kube.yaml_text import check_depth

MAX_PODS = 1_000_000
"""In one pod set, job or topology assignment."""
MAX_DEVICES = 100_000
"""GPUs, MIG instances or shared replicas of one resource on one node."""
MAX_GPUS = 4096
"""The same on a node whose labels say nothing of sharing."""
_SHARING_LABELS = (".replicas", "gke-max-shared-clients-per-gpu")
_WHOLE_GPUS = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu")

TYPED_KINDS: dict[str, type[KubeObject]] = {
    model.KIND: model
    for model in (
        *(core.Node, core.Namespace, core.LimitRange, core.RuntimeClass, core.PriorityClass, core.ConfigMap, core.Job),
        ResourceQuota,
        *(pods.Pod, workloads.Workload, queues.ClusterQueue, queues.Cohort, queues.LocalQueue, queues.ResourceFlavor),
        *(queues.KueueTopology, queues.WorkloadPriorityClass, queues.AdmissionCheck),
        *(dra.ResourceSlice, dra.DeviceClass, dra.ResourceClaim, dra.ResourceClaimTemplate),
        *(storage.PersistentVolumeClaim, storage.PersistentVolume, storage.StorageClass, storage.CSINode),
        disruption.PodDisruptionBudget,
    )
}
_DRA_GROUP = "resource.k8s.io"
_NAMESPACED = {
    **{kind.name: kind.group for kind in JOB_KINDS.values() if kind.name not in TYPED_KINDS},
    **dict.fromkeys(("ReplicaSet", "DaemonSet"), "apps"),
    "CronJob": "batch",
    "TrainingRuntime": "trainer.kubeflow.org",
    "ComputeDomain": "resource.nvidia.com",
    **dict.fromkeys(("HostedCluster", "HostedControlPlane", "NodePool"), "hypershift.openshift.io"),
}
_CLUSTER_SCOPED = {
    "Configuration": "config.kueue.x-k8s.io",
    "Kueue": "kueue.openshift.io",
    "ClusterSizingConfiguration": "scheduling.hypershift.openshift.io",
    **dict.fromkeys(("MultiKueueCluster", "MultiKueueConfig", "ProvisioningRequestConfig"), KUEUE_GROUP),
    "DeviceTaintRule": _DRA_GROUP,
    "ClusterTrainingRuntime": "trainer.kubeflow.org",
    "KarpenterNodePool": "karpenter.sh",  # Karpenter's NodePool, named apart from HyperShift's.
    "GpuCatalog": "planner",
}
UNSTRUCTURED_KINDS = _NAMESPACED | _CLUSTER_SCOPED
"""The kinds that have no class of their own, with their API groups."""
GROUPS = {kind: model.API_VERSION.rpartition("/")[0] for kind, model in TYPED_KINDS.items()} | UNSTRUCTURED_KINDS
_BUILT_IN_GROUPS = ("", "apps", "batch")


def is_namespaced(kind: str) -> bool:
    return TYPED_KINDS[kind].NAMESPACED if kind in TYPED_KINDS else kind in _NAMESPACED


def plural(kind: str) -> str:
    """Return the kind's name in URLs, roles and file names."""
    word = kind.removeprefix("Karpenter").lower()
    return f"{word}es" if word.endswith("s") else f"{word[:-1]}ies" if word.endswith("y") else f"{word}s"


@lru_cache(maxsize=1024)
def known_kind(api_version: str, kind: str) -> str:
    """Return the kind under which a snapshot holds such objects, or "" if none, as for another group's `Job`."""
    group = api_version.rpartition("/")[0]
    if (group, kind) == ("karpenter.sh", "NodePool"):
        return "KarpenterNodePool"
    if (api_version, kind) == ("workload.codeflare.dev/v1beta1", "AppWrapper"):
        return ""  # MCAD's, which has another spec and its own queue.
    if kind in GROUPS and (not api_version or group == GROUPS[kind]):
        return kind
    if kind in GROUPS and (group in _BUILT_IN_GROUPS or get_close_matches(group, [GROUPS[kind]], cutoff=0.88)):
        hint = f"Its API group is {GROUPS[kind]}." if GROUPS[kind] else "Write v1."
        raise InputError(f"{api_version} has no kind {kind}", field="apiVersion", mend=hint)
    siblings = {known.lower(): known for known, its_group in GROUPS.items() if its_group == group}
    if nearest := get_close_matches(
        kind.lower(), siblings, n=1, cutoff=0.85 if api_version and group in _BUILT_IN_GROUPS else 0.9
    ):
        raise InputError(f"{kind!r} is not a kind", field="kind", mend=f"Did you mean {siblings[nearest[0]]!r}?")
    if api_version and not (kind.isascii() and kind.replace("-", "").isalnum()):
        raise InputError(f"{kind[:80]!r} is not a kind", field="kind", mend="Write it in plain letters and digits.")
    return ""


def generated_name(manifest: Manifest, occurrence: int = 0) -> str:
    """Return a name for a manifest that has only `generateName`; the same one in every run."""
    return f"{manifest['metadata']['generateName']}{sha256(ascii((manifest, occurrence)).encode()).hexdigest()[:5]}"


def describe(manifest: Manifest) -> str:
    """Return `Kind namespace/name` for messages, however malformed the manifest is."""
    metadata = manifest.get("metadata")
    parts = [metadata.get(key) for key in ("namespace", "name")] if isinstance(metadata, dict) else []
    return f"{manifest.get('kind') or 'object'!s:.80} {'/'.join(f'{part!s:.253}' for part in parts if part)}".strip()


def to_object(manifest: Manifest, source: str = "") -> KubeObject | None:
    """Return the typed object, or None for one that no answer depends on."""
    try:
        api_version, declared = manifest.get("apiVersion") or "", manifest.get("kind")
        if not declared or not isinstance(declared, str):
            raise InputError("it has no kind", field="kind", mend="Add one, such as `kind: Job`.")
        if not isinstance(api_version, str):
            raise InputError("it is not text", field="apiVersion", mend="Write it as in `apiVersion: batch/v1`.")
        kind = known_kind(api_version, declared)
        if not kind or (kind == "ConfigMap" and not config_map_matters(manifest)):
            return None
        return _decode(manifest, kind, source)
    except InputError as error:
        raise InputError(
            error.problem, file=source, object=describe(manifest), field=error.field, mend=error.mend
        ) from None
    except RecursionError:
        raise InputError("it is nested too deeply", file=source, mend="No manifest is; check the file.") from None


def _decode(manifest: Manifest, kind: str, source: str) -> KubeObject:
    model = TYPED_KINDS.get(kind, Unstructured)
    metadata, raw = manifest.get("metadata"), None
    if model.KEPT_WHOLE:
        raw = manifest = _own_copy(manifest)
        if kind in _NAMESPACED and isinstance(metadata, dict) and metadata.get("uid"):
            raw = allowed_fields(manifest, model)
    if kind == "Configuration":
        manifest = {**manifest, "metadata": {"name": "kueue"}}
    elif isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
        manifest = {**manifest, "metadata": {**metadata, "name": generated_name(manifest)}}
    item = convert(_in_current_version(manifest, model), model)
    if model is Unstructured:
        force_setattr(item, "declared_kind", kind)
    return completed(item, source, raw)


def _in_current_version(manifest: Manifest, model: type[KubeObject]) -> Manifest:
    group = "" if model is Unstructured else GROUPS[model.KIND]
    return to_current(manifest) if group == KUEUE_GROUP else to_v1(manifest) if group == _DRA_GROUP else manifest


def without_unread_fields(manifest: Manifest) -> Manifest:
    """Return a copy with only the fields on the allow-list. Objects that may be handed back keep their API version."""
    model = TYPED_KINDS.get(manifest["kind"], Unstructured)
    return allowed_fields(manifest if model.KEPT_WHOLE else _in_current_version(manifest, model), model)


def _own_copy(manifest: Manifest) -> Manifest:
    try:
        copy: Manifest = msgspec.to_builtins(manifest, str_keys=True)
    except TypeError as error:
        raise InputError(str(error), mend="Use only text, numbers, booleans, lists and dicts.") from None
    _check_tree(copy, 1)
    return copy


def _check_tree(value: Any, depth: int) -> None:
    check_depth(depth)
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict | list):
            _check_tree(child, depth + 1)
        elif key in ("replicas", "parallelism", "numOfHosts", "size") and isinstance(child, int):
            _check_pods(child, key)


def _check_pods(count: int, field: str) -> None:
    if not 0 <= count <= MAX_PODS:
        raise InputError(f"{count} is not a usable number of pods", field=field, mend=f"Give 0 to {MAX_PODS:,}.")


def _check_workload(workload: workloads.Workload) -> None:
    for pod_set in workload.spec.pod_sets:
        _check_pods(pod_set.count, "spec.podSets[].count")
    for assigned in workload.status.admission.pod_set_assignments if workload.status.admission else ():
        _check_pods(assigned.count or 0, "status.admission.podSetAssignments[].count")
        if assigned.topology_assignment:
            domains = sum(abs(part.domain_count) for part in assigned.topology_assignment.slices)
            _check_pods(domains, "status.admission.podSetAssignments[].topologyAssignment")


def _check_node(node: core.Node) -> None:
    for field, resources in (("capacity", node.status.capacity), ("allocatable", node.status.allocatable)):
        for name, quantity in resources.items():
            if (name in _WHOLE_GPUS or name.startswith("nvidia.com/mig-")) and quantity.value > MAX_GPUS:
                shared = any(key.endswith(_SHARING_LABELS) and n != "1" for key, n in node.metadata.labels.items())
                if shared and quantity.value <= MAX_DEVICES:
                    continue
                hint = f"A node may have {MAX_GPUS:,}, or {MAX_DEVICES:,} with the label nvidia.com/gpu.replicas."
                raise InputError(f"{quantity} is too many devices", field=f"status.{field}[{name}]", mend=hint)


def _check_job(job: core.Job) -> None:
    _check_pods(job.spec.parallelism, "spec.parallelism")


_CHECKS: dict[type[KubeObject], Callable[[Any], None]] = {
    workloads.Workload: _check_workload,
    core.Job: _check_job,
    core.Node: _check_node,
}


def completed(item: KubeObject, source: str, raw: Manifest | None = None) -> KubeObject:
    """Check a newly decoded object, set its namespace, source and manifest in place, and return it."""
    metadata, kind = item.metadata, type(item)
    if not metadata.name:
        raise InputError("it has no name", field="metadata.name", mend="Add one.")
    namespaced = is_namespaced(item.kind) if kind is Unstructured else kind.NAMESPACED
    if namespaced != bool(metadata.namespace):
        force_setattr(item, "metadata", replace(metadata, namespace="default" if namespaced else ""))
    if metadata.annotations:
        for name in COPY_ANNOTATIONS:
            metadata.annotations.pop(name, None)
    if kind in _CHECKS:
        _CHECKS[kind](item)
    force_setattr(item, "source", source)
    force_setattr(item, "raw", raw)
    return item
