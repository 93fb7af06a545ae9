"""The fields that a capture keeps: those that the typed objects declare, and the few that are listed here.

A field that a typed object gains is kept with no change here. So is a kind of job. Other kinds need a line in `_KINDS`.
"""

from __future__ import annotations

import re
from functools import cache
from hashlib import sha256
from typing import Any, get_args, get_origin

import msgspec

from planner.kube import core, dra, pods, queues, storage, workloads
from planner.kube.configuration.config_maps import allowed_data
from planner.kube.configuration.openshift import OperatorSpec
from planner.kube.field_filter import Fields, filtered, merged, scalars
from planner.kube.jobs.app_wrapper import WrappedComponent
from planner.kube.jobs.exclusive_topology import EXCLUSIVE_ANNOTATIONS
from planner.kube.jobs.kinds import JOB_KINDS, SPECS
from planner.kube.jobs.spark import SparkPod
from planner.kube.jobs.specs import KubeflowSpec, Replicas
from planner.kube.meta import Condition, KubeObject, Manifest, ObjectMeta, OwnerReference, Unstructured

COPY_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original")
"""Annotations that hold a copy of the whole object."""
OMITTED = "planner/omitted"
"""The annotation that marks an object which could be handed back but is not whole. It names the parts with gaps."""
GO_SETTINGS = ("GOMEMLIMIT", "GOMAXPROCS")
HANDED_BACK = frozenset(
    {"ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor", "Topology", "WorkloadPriorityClass", "AdmissionCheck"}
    | {"ResourceQuota"}
    | {"LimitRange", "DeviceClass", "ResourceClaimTemplate", "ConfigMap", "Kueue", "ClusterSizingConfiguration"}
)
"""The kinds that an export may edit in place and hand back."""

_ANNOTATIONS = "|".join(
    (
        r"kueue\.x-k8s\.io/(admission-gated-by|elastic-job|is-group-workload|priority-boost|role-hash|workload"
        r"|job-(min-parallelism|completions-equal-parallelism|owner-(gvk|name))|prebuilt-workload-name"
        r"|pod-group-(name|total-count|fast-admission|serving|pod-index-label)|retriable-in-group"
        r"|podset-((required|preferred|unconstrained)-topology|group-name|slice-size"
        r"|slice-required-topology(-constraints)?)|pod-(index-offset|suspending-parent)"
        r"|workload-(slice-(name|replacement-for)|allowed-resource-flavors))",
        rf"ray\.io/ft-enabled|{OMITTED}",
        *map(re.escape, storage.STORAGE_ANNOTATIONS),
        *map(re.escape, EXCLUSIVE_ANNOTATIONS),
        # Who owns the object, and would undo a change to it.
        r"meta\.helm\.sh/release-(name|namespace)|configmanagement\.gke\.io/managed|olm\.owner",
        r"argocd\.argoproj\.io/(tracking-id|instance|sync-wave|sync-options|compare-options|hook)",
        r"(kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace|prune|reconcile|ssa|force|substitute|driftDetection)",
        r"app\.kubernetes\.io/(managed-by|instance)",
        r"hami\.io/(node-[\w-]+-register|vgpu-devices-allocated)",
        r"4pd\.io/node-nvidia-register|volcano\.sh/(node-vgpu-register|vgpu-ids-new)",
        r"resource-request-override\.hypershift\.openshift\.io/.+",
        r"hypershift\.openshift\.io/(cluster|cluster-scheduled|cluster-size-override|recommended-cluster-size"
        r"|resource-based-cp-auto-scaling|container-resource-policy-hash"
        r"|(api-critical|control-plane|etcd)-priority-class"
        r"|kube-apiserver-(gomemlimit|max-(mutating-)?requests-inflight))",
    )
)
_MESSAGES = (workloads.NO_FLAVOR_MESSAGE, *workloads.SKIPPED_MESSAGES)


def _annotations(annotations: Any) -> Any:
    if not isinstance(annotations, dict):
        return annotations
    return {key: text for key, text in annotations.items() if re.fullmatch(_ANNOTATIONS, key)} or None


def _message(text: Any) -> str | None:
    """Return the phrases of Kueue's that the model reads. The rest of a message may quote a log."""
    phrases = [phrase for phrase in _MESSAGES if str(text).startswith(phrase)]
    if workloads.PREEMPTING_MESSAGE in str(text):
        phrases.append(workloads.PREEMPTING_MESSAGE)
    return ". ".join(phrases) or None


def _digest(handle: Any) -> str:
    """Return what tells a volume from others, without the account, server or bucket that its handle may name."""
    return handle if re.fullmatch("[0-9a-f]{16}", str(handle)) else sha256(ascii(handle).encode()).hexdigest()[:16]


def _go_settings(variables: Any) -> Any:
    listed = filtered(variables, scalars("name value")) if isinstance(variables, list) else ()
    return [
        variable for variable in listed if isinstance(variable, dict) and variable.get("name") in GO_SETTINGS
    ] or None


def _feature_gates(arguments: Any) -> list[str] | None:
    words = [str(word) for word in arguments] if isinstance(arguments, list) else []
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if re.fullmatch(r"--?feature-gates(=.*)?", word) or re.fullmatch("--?feature-gates", before)
    ] or None


_SELECTOR: Fields = {"matchLabels": scalars("*"), "matchExpressions": scalars("key operator values")}
_ALSO_KEPT: dict[type, Fields] = {
    ObjectMeta: {"annotations": _annotations},
    pods.TemplateMeta: {"annotations": _annotations},
    SparkPod: {"annotations": _annotations},
    Condition: {"message": _message},
    workloads.AdmissionCheckState: {"message": lambda _: None},  # It may quote a log.
    # What the scheduler reads, ahead of the model, so that today's captures serve later releases.
    pods.PodSpec: scalars("preemptionPolicy"),
    pods.ResourceRequirements: {"claims": scalars("name request")},
    pods.Volume: {"name": {}, "emptyDir": scalars("medium sizeLimit")},
    storage.VolumeClaimTemplateMeta: {"annotations": _annotations},
    storage.CsiSource: {"volumeHandle": _digest},
    # What lets the usual objects be handed back whole, in v1beta1 too.
    OwnerReference: scalars("blockOwnerDeletion"),
    core.ConfigMap: scalars("immutable"),
    queues.ClusterQueueSpec: {
        **scalars("cohort admissionChecks"),
        "concurrentAdmissionPolicy": {"migration": {"mode": {}, "constraints": scalars("lastAcceptableFlavorName")}},
    },
    queues.ClusterQueueStatus: scalars("admittedWorkloads"),
    queues.CohortSpec: scalars("parent"),
    queues.AdmissionCheckSpec: {"retryDelayMinutes": {}, "parameters": scalars("apiGroup kind name")},
    dra.ResourceClaimTemplateSpec: {"metadata": {"labels": scalars("*"), "annotations": _annotations}},
}
"""By typed object, the fields that are kept although it does not declare them, or of which only a part is kept."""


@cache
def fields_of(annotation: Any) -> Fields:
    """Return the fields that decoding into this type reads. Of a value typed `Any`, nothing nested is kept."""
    if get_origin(annotation) is dict:
        return {"*": fields_of(get_args(annotation)[1])}
    if get_origin(annotation) is not None:
        return merged(*(fields_of(part) for part in get_args(annotation) if isinstance(part, type) or get_origin(part)))
    if not (isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)):
        return {}
    declared = (info for info in msgspec.structs.fields(annotation) if not info.encode_name.startswith("$"))
    fields: Fields = {info.encode_name: fields_of(info.type) for info in declared}
    if issubclass(annotation, KubeflowSpec):
        # The operators ignore a replica type's case. Any other key could hold anything.
        names = (spelling for name in annotation.REPLICA_TYPES for spelling in (name, name.lower(), name.upper()))
        fields[annotation.REPLICAS_KEY] = dict.fromkeys(names, fields_of(Replicas))
    return merged(fields, _ALSO_KEPT.get(annotation, {}))


def _wrapped(components: Any) -> Any:
    """Return an AppWrapper's components with what is read of their kinds, and the pod templates that they declare."""
    if isinstance(components, list):
        return [_wrapped(component) for component in components]
    kept = filtered(components, fields_of(WrappedComponent))
    if not isinstance(kept, dict) or not isinstance(kept.get("template"), dict):
        return kept
    spec = SPECS.get(str(kept["template"].get("kind")))
    template = merged(scalars("apiVersion kind"), fields_of(pods.PodTemplate) if spec is pods.PodSpec else {})
    fields = {**fields_of(WrappedComponent), "template": merged(template, {"spec": fields_of(spec)})}
    for declared in kept["podSets"] if isinstance(kept.get("podSets"), list) else ():
        at_path, path = fields_of(pods.PodTemplate), str(declared.get("path") if isinstance(declared, dict) else "")
        for key in reversed(re.sub(r"\[\d+]", "", path).split(".")):
            at_path = {key: at_path}
        fields = merged(fields, at_path)
    return filtered(components, fields)


def _in_pod_spec(fields: Fields) -> Fields:
    return {"spec": {"template": {"spec": fields}}}


_REPLICAS: Fields = {"spec": {**fields_of(Replicas), "selector": _SELECTOR}}
_COMPONENT = merged(_REPLICAS, _in_pod_spec({key: {"env": _go_settings} for key in ("containers", "initContainers")}))
_KINDS: dict[str, Fields] = {
    "Deployment": _COMPONENT,
    "StatefulSet": merged(_COMPONENT, {"spec": fields_of(storage.StatefulSetVolumes)}),
    "AppWrapper": {"spec": {"components": _wrapped}},
    "ReplicaSet": {"spec": scalars("replicas")},
    "DaemonSet": {**_REPLICAS, "status": scalars("numberReady")},
    "HostedCluster": {"spec": scalars("pausedUntil")},
    "HostedControlPlane": {"spec": scalars("pausedUntil"), "status": scalars("nodeCount")},
    "NodePool": {
        "spec": {**scalars("clusterName replicas"), "autoScaling": scalars("min max")},
        "status": scalars("replicas"),
    },
    "ClusterSizingConfiguration": {
        "spec": {
            **scalars("sizes nonRequestServingNodesBufferPerZone"),
            "concurrency": scalars("limit slidingWindow"),
            "transitionDelay": scalars("increase decrease"),
            "resourceBasedAutoscaling": scalars("kubeAPIServerMemoryFraction"),
        }
    },
    "Kueue": {"spec": merged(fields_of(OperatorSpec), scalars("managementState logLevel operatorLogLevel"))},
    "DeviceTaintRule": {"spec": fields_of(dra.DeviceTaintRuleSpec)},
    # Only their presence is read.
    **{kind: {} for kind in ("MultiKueueCluster", "MultiKueueConfig", "ProvisioningRequestConfig")},
}
"""The kinds that have no typed object, with what is read of them besides their metadata and their `JobKind`."""
_KUEUE_CONTAINER: Fields = {"image": {}, "command": _feature_gates, "args": _feature_gates}


@cache
def _fields(kind: str, model: type[KubeObject]) -> Fields:
    fields = merged(scalars("apiVersion kind"), fields_of(model))
    if model is not Unstructured:
        return fields
    if kind not in SPECS:
        return merged(fields, _KINDS[kind])
    job = JOB_KINDS.get(kind)
    status = {"status": fields_of(job.status)} if job and job.finished else {}
    return merged(fields, {"spec": fields_of(SPECS[kind])}, status, _KINDS.get(kind, {}))


def allowed_fields(manifest: Manifest, model: type[KubeObject]) -> Manifest:
    """Return the manifest with only its allowed fields, marked if it could be handed back but is no longer whole."""
    kind = manifest["kind"]
    fields = _fields(kind, model)
    kept: Manifest = filtered(manifest, fields)
    if kind == "Deployment":
        _keep_kueues_version_and_gates(manifest, kept)
    elif model is core.ConfigMap:
        kept["data"] = allowed_data(kept["metadata"]["name"], kept.get("data", {}))
    elif kind in HANDED_BACK and "spec" in kept:
        # A patch replaces a list whole, so an item must not lose a field.
        kept["spec"] = filtered(manifest["spec"], fields["spec"], whole_lists=True)
    if kind in HANDED_BACK and (parts := _parts_with_gaps(manifest, kept)):
        kept["metadata"].setdefault("annotations", {})[OMITTED] = ",".join(parts)
    return kept


def is_kueues_container(deployment: str, name: object, image: object) -> bool:
    """Say whether it runs Kueue, by its image, or by the usual names where a mirror has renamed that."""
    repository = re.split("[:@]", str(image).rpartition("/")[2])[0]
    return repository == "kueue" or (deployment.endswith("kueue-controller-manager") and name == "manager")


def containers_of(deployment: Manifest) -> list[Manifest]:
    """Return the containers of a Deployment's pod template, however malformed it is."""
    found: Any = deployment
    for key in ("spec", "template", "spec", "containers"):
        found = found.get(key) if isinstance(found, dict) else None
    return [container for container in found if isinstance(container, dict)] if isinstance(found, list) else []


def _keep_kueues_version_and_gates(deployment: Manifest, kept: Manifest) -> None:
    for container, copy in zip(containers_of(deployment), containers_of(kept), strict=True):
        if is_kueues_container(str(deployment["metadata"].get("name")), container.get("name"), container.get("image")):
            copy |= filtered(container, _KUEUE_CONTAINER)


def _parts_with_gaps(manifest: Manifest, kept: Manifest) -> list[str]:
    annotations = (manifest["metadata"].get("annotations") or {}).keys() - COPY_ANNOTATIONS
    lost = {"metadata": annotations != kept["metadata"].get("annotations", {}).keys()}
    for part in manifest.keys() - {"metadata", "status"}:
        lost["spec"] = lost.get("spec", False) or (manifest[part] or None) != (kept.get(part) or None)
    return [part for part, has_gaps in lost.items() if has_gaps]
