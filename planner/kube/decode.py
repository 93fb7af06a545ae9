"""From one manifest to one typed object."""

from __future__ import annotations

from msgspec.structs import force_setattr, replace

from planner.errors import InputError
from planner.kube import core, pods, queues, workloads
from planner.kube.convert import convert
from planner.kube.meta import KubeObject, Manifest, Unstructured

TYPED_KINDS: dict[str, type[KubeObject]] = {
    model.KIND: model
    for model in (
        *(core.Node, core.Namespace, core.LimitRange, core.RuntimeClass, core.PriorityClass, core.ConfigMap, core.Job),
        *(pods.Pod, workloads.Workload, queues.ClusterQueue, queues.Cohort, queues.LocalQueue, queues.ResourceFlavor),
        *(queues.Topology, queues.WorkloadPriorityClass, queues.AdmissionCheck),
    )
}
UNSTRUCTURED_KINDS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "JobSet", "RayJob", "RayCluster"), True),
    **dict.fromkeys(("PyTorchJob", "MPIJob", "LeaderWorkerSet"), True),
    **dict.fromkeys(("Configuration", "Kueue", "ClusterSizingConfiguration"), False),
}


def is_namespaced(kind: str) -> bool:
    return TYPED_KINDS[kind].NAMESPACED if kind in TYPED_KINDS else UNSTRUCTURED_KINDS.get(kind, False)


def to_object(manifest: Manifest, source: str = "") -> KubeObject | None:
    """The typed object, or None for a kind that no answer depends on."""
    kind = manifest.get("kind", "")
    if kind not in TYPED_KINDS and kind not in UNSTRUCTURED_KINDS:
        return None
    try:
        data = {"metadata": {"name": "kueue"}, **manifest} if kind == "Configuration" else manifest
        item = convert(data, TYPED_KINDS.get(kind, Unstructured))
    except InputError as error:
        raise error.within(file=source, object=f"{kind} {manifest.get('metadata', {}).get('name', '')}") from None
    if is_namespaced(kind) and not item.namespace:
        force_setattr(item, "metadata", replace(item.metadata, namespace="default"))
    force_setattr(item, "source", source)
    force_setattr(item, "raw", manifest if item.KEPT_WHOLE else None)
    return item
