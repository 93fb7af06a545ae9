"""Manifests as people write them. The benchmarks use these too, so nothing here needs `planner`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

Manifest = dict[str, Any]
Quota = Mapping[str, str | int | tuple[int, int | None, int | None]]
"""By resource: the nominal quota, or that with the borrowing and lending limits."""

KUEUE = "kueue.x-k8s.io/v1beta2"
DRA = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
GPU = "nvidia.com/gpu"
GPU_MEMORY = "example.com/gpu-memory"
POOL = "example.com/pool"
BLOCK = "example.com/topology-block"
RACK = "example.com/topology-rack"
HOSTNAME = "kubernetes.io/hostname"
PRIORITIES = {"low": 100, "normal": 500, "high": 1000}
GPU_TOLERATION = {"effect": "NoSchedule", "key": GPU, "operator": "Exists"}


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **body: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace, **body.pop("metadata", {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def namespace(name: str) -> Manifest:
    labels = {"kubernetes.io/metadata.name": name}
    spec = {"finalizers": ["kubernetes"]}
    return manifest("v1", "Namespace", name, metadata={"labels": labels}, spec=spec, status={"phase": "Active"})


def flavor(pool: str, topology: str = "") -> Manifest:
    spec = {"nodeLabels": {POOL: pool}, "tolerations": [GPU_TOLERATION]}
    return manifest(KUEUE, "ResourceFlavor", pool, spec=spec | ({"topologyName": topology} if topology else {}))


def cluster_queue(name: str, cohort: str, quotas: Mapping[str, Quota], reclaim: str = "LowerPriority") -> Manifest:
    covered = list(dict.fromkeys(resource for each in quotas.values() for resource in each))

    def entry(resource: str, quota: Quota) -> Manifest:
        stated = quota.get(resource, 0)
        values = stated if isinstance(stated, tuple) else (stated, None, None)
        named = zip(("nominalQuota", "borrowingLimit", "lendingLimit"), values, strict=True)
        return {"name": resource} | {key: str(value) for key, value in named if value is not None}

    flavors = [{"name": pool, "resources": [entry(each, quota) for each in covered]} for pool, quota in quotas.items()]
    spec = {
        "cohortName": cohort,
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "namespaceSelector": {},
        "preemption": {
            "borrowWithinCohort": {"policy": "Never"},
            "reclaimWithinCohort": reclaim,
            "withinClusterQueue": "LowerPriority",
        },
        "queueingStrategy": "BestEffortFIFO",
        "resourceGroups": [{"coveredResources": covered, "flavors": flavors}],
        "stopPolicy": "None",
    }
    return manifest(KUEUE, "ClusterQueue", name, spec=spec)


def local_queue(team: str) -> Manifest:
    return manifest(KUEUE, "LocalQueue", "main", team, spec={"clusterQueue": team, "stopPolicy": "None"})


def cohort(name: str, parent: str = "") -> Manifest:
    return manifest(KUEUE, "Cohort", name, spec={"parentName": parent} if parent else {})


def _selectors(expression: str) -> list[Manifest]:
    return [{"cel": {"expression": expression}}]


def mig_devices(profile: str, count: int = 1) -> Manifest:
    selectors = _selectors(f"device.attributes['{DRIVER}'].profile == '{profile}'")
    exactly = {"allocationMode": "ExactCount", "count": count, "deviceClassName": "mig.nvidia.com"}
    return {"requests": [{"exactly": exactly | {"selectors": selectors}, "name": "gpu"}]}


def claim_template(name: str, team: str, devices: Manifest) -> Manifest:
    return manifest(DRA, "ResourceClaimTemplate", name, team, spec={"metadata": {}, "spec": {"devices": devices}})


def platform() -> list[Manifest]:
    """Kueue itself, and the classes and topology that queues and jobs refer to."""
    counter = {"name": "memory", "driver": DRIVER, "deviceSelector": _selectors(f"device.driver == '{DRIVER}'")[0]}
    mapping = {"name": GPU_MEMORY, "deviceClassNames": [DRIVER, "mig.nvidia.com"], "sources": [{"counter": counter}]}
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": ":8081"},
        "leaderElection": {"leaderElect": True, "resourceName": "c1f6bfd2.kueue.x-k8s.io"},
        "integrations": {"frameworks": ["batch/job"]},
        "resources": {"deviceClassMappings": [mapping]},
        "featureGates": {"DisableWaitForPodsReady": True},
    }
    data = {"controller_manager_config.yaml": yaml.safe_dump(configuration, sort_keys=False)}
    labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
    manager: Manifest = {"name": "manager", "image": "registry.k8s.io/kueue/kueue:v0.19.2"}
    manager |= {"args": ["--config=/controller_manager_config.yaml"]}
    volumes = [{"name": "manager-config", "configMap": {"name": "kueue-manager-config"}}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": [manager], "volumes": volumes}}
    deployment = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    by_type = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == "
    return [
        *map(namespace, ("default", "gpu-operator", "kube-public", "kube-system", "kueue-system", "monitoring")),
        manifest("v1", "ConfigMap", "kueue-manager-config", "kueue-system", data=data),
        manifest("apps/v1", "Deployment", "kueue-controller-manager", "kueue-system", spec=deployment),
        manifest(
            KUEUE, "Topology", "datacenter", spec={"levels": [{"nodeLabel": key} for key in (BLOCK, RACK, HOSTNAME)]}
        ),
        *(manifest(KUEUE, "WorkloadPriorityClass", name, value=value) for name, value in PRIORITIES.items()),
        manifest("scheduling.k8s.io/v1", "PriorityClass", "system-node-critical", value=2000001000),
        manifest(DRA, "DeviceClass", DRIVER, spec={"selectors": _selectors(by_type + "'gpu'")}),
        manifest(DRA, "DeviceClass", "mig.nvidia.com", spec={"selectors": _selectors(by_type + "'mig'")}),
    ]


def pod_spec(image: str, requests: Mapping[str, str], pool: str = "", claim: str = "") -> Manifest:
    resources: Manifest = {"requests": dict(requests)}
    if limits := {name: value for name, value in requests.items() if "/" in name}:
        resources["limits"] = limits
    container = {"image": f"registry.example.com/{image}", "name": "main", "resources": resources}
    spec: Manifest = {"containers": [container], "restartPolicy": "Never"}
    if pool:
        spec |= {"nodeSelector": {POOL: pool}, "tolerations": [GPU_TOLERATION]}
    if claim:
        resources["claims"] = [{"name": "gpu"}]
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": claim}]
    return spec


@dataclass(frozen=True)
class Submission:
    """A batch Job for Kueue."""

    team: str
    name: str
    spec: Manifest
    pods: int = 1
    priority: str = "normal"
    topology: Mapping[str, str | bool] = field(default_factory=dict)
    """As in a Workload's `topologyRequest`: `required`, `preferred` or `unconstrained`."""
    queue: str = "main"

    @property
    def annotations(self) -> dict[str, str]:
        return {f"kueue.x-k8s.io/podset-{mode}-topology": str(level).lower() for mode, level in self.topology.items()}

    def job(self) -> Manifest:
        labels = {"kueue.x-k8s.io/priority-class": self.priority, "kueue.x-k8s.io/queue-name": self.queue}
        template = {"metadata": {"annotations": self.annotations} if self.topology else {}, "spec": self.spec}
        spec = {"completions": self.pods, "parallelism": self.pods, "template": template}
        return manifest("batch/v1", "Job", self.name, self.team, metadata={"labels": labels}, spec=spec)


def whole_gpus(count: int) -> dict[str, str]:
    """The requests of a pod that takes CPU and memory in proportion to its GPUs."""
    return {"cpu": str(12 * count), "memory": f"{96 * count}Gi", GPU: str(count)}


def mig_parted(configs: Mapping[str, Sequence[Manifest]]) -> Manifest:
    text = yaml.safe_dump({"version": "v1", "mig-configs": configs}, sort_keys=False)
    return manifest("v1", "ConfigMap", "custom-mig-parted-config", "gpu-operator", data={"config.yaml": text})
