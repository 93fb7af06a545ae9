"""The nodes whose device plugin fails a container that asks for more than one shared GPU."""

import numpy as np

from planner.kube.pods import PodSpec
from planner.snapshot.nodes import Mask, NodeIndex, node_index
from planner.snapshot.snapshot import Snapshot
from planner.topology.dialects import PLUGIN_CONFIG_LABEL, SharingConfig, sharing_configs
from planner.topology.fleet import FLEET_KINDS, fleet
from planner.topology.gpus import NodeGpus
from planner.topology.resources import SHARED_SUFFIX, always_shared

_GKE_STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"
_MPS_LABELS = ({"nvidia.com/gpu.sharing-strategy": "mps"}, {"nvidia.com/mps.capable": "true"})


def failing_nodes(snapshot: Snapshot, spec: PodSpec) -> dict[str, Mask]:
    """Return each resource of which a container asks for several, with the nodes that would fail it, if any do."""
    several = {
        resource
        for container in (*spec.init_containers, *spec.containers)
        for resource, quantity in container.resources.requests.items()
        if resource.startswith("nvidia.com/") and quantity.value > 1
    }
    strict = strict_nodes(snapshot) if several else {}
    return {resource: strict[resource] for resource in sorted(several & strict.keys())}


def strict_nodes(snapshot: Snapshot) -> dict[str, Mask]:
    """Return, by resource, the nodes that give a container at most one of it."""
    return snapshot.derived(_one_per_container, *FLEET_KINDS)


def _one_per_container(snapshot: Snapshot) -> dict[str, Mask]:
    index, configs = node_index(snapshot), snapshot.derived(sharing_configs, "ConfigMap")
    mps = index.with_labels(_MPS_LABELS[0]) | index.with_labels(_MPS_LABELS[1])
    found: dict[str, Mask] = {}
    for at in np.flatnonzero(mps | _may_be_strict(index, configs)).tolist():
        labels, gpus = index.nodes[at].metadata.labels, fleet(snapshot).nodes.get(index.names[at])
        config = configs.get(labels.get(PLUGIN_CONFIG_LABEL, ""), SharingConfig())
        for resource in gpus.offered if gpus and not gpus.cards else ():
            assert gpus is not None
            if _is_shared(gpus, resource) and _fails(gpus, resource, labels.get(_GKE_STRATEGY, ""), mps[at], config):
                found.setdefault(resource, ~index.everything)[at] = True
    return found


def _may_be_strict(index: NodeIndex, configs: dict[str, SharingConfig]) -> Mask:
    if any(config.one_per_container for config in configs.values()):
        return index.everything
    codes, column = index.label_codes(_GKE_STRATEGY)
    on_gke: Mask = column != codes.get(None, -1)
    return on_gke


def _is_shared(gpus: NodeGpus, resource: str) -> bool:
    parts = gpus.by_resource.get(resource, ())
    return always_shared(resource) or not gpus.counted or any(part.replicas > 1 for part in parts)


def _fails(gpus: NodeGpus, resource: str, gke_strategy: str, mps: bool, config: SharingConfig) -> bool:
    if gke_strategy == "mps":  # GKE's plugin gives several shares only where they must be of one device.
        return len(gpus.by_resource.get(resource, ())) != 1
    if gke_strategy == "time-sharing":
        return True
    if resource.removesuffix(SHARED_SUFFIX) in config.replicas and config.mps >= mps:
        return config.one_per_container
    return mps
