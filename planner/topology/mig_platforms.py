"""What sets a node's MIG layout: the GPU Operator's MIG manager, or a cloud's own node pool setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from planner.errors import InputError
from planner.kube.core import ConfigMap
from planner.kube.pods import Pod
from planner.snapshot.snapshot import Snapshot
from planner.topology.dialects import GKE_PARTITION_LABEL
from planner.topology.mig import GpuModel
from planner.topology.migparted import CONFIG_LABEL, GpuCounts

DEFAULT_NAMESPACE, OPENSHIFT_NAMESPACE = "gpu-operator", "nvidia-gpu-operator"
MANAGER_LABEL = "nvidia.com/gpu.deploy.mig-manager"
_OPERATOR_PODS = ("nvidia-mig-manager", "nvidia-operator-validator", "gpu-operator")


@dataclass(frozen=True)
class MigPlatform:
    """A place without mig-parted."""

    limit: str
    """What it cannot do, as a clause."""
    setting: str = ""
    """How to give every GPU of a node pool one profile, with `{profile}` and `{slices}`; empty if there is no way."""
    strategy: str = ""
    """The only MIG strategy that its device plugin has, if it has only one."""

    def instruction(self, model: GpuModel, layout: Sequence[GpuCounts]) -> str:
        """Say how to get the layout here. Raise an InputError if the platform cannot make it."""
        used = {name for counts in layout for name in counts or ()}
        if self.setting and not used:
            return "a node pool without MIG"
        profile = model.profile(min(used)) if used else None
        if self.setting and profile and all(counts == {profile.name: profile.max_instances} for counts in layout):
            slices = profile.name.partition(".")[0]
            fullest = max(
                candidate.max_instances for candidate in model.profiles if candidate.name.startswith(f"{slices}.")
            )
            # A setting that names only the compute slices gives the profile with the most instances.
            if "{profile}" in self.setting or (profile.plain and profile.max_instances == fullest):
                return self.setting.format(profile=profile.name, slices=slices)
        hint = "Fill every GPU with one profile, or run" if self.setting else "Run"
        raise InputError(self.limit, mend=f"{hint} the GPU Operator's MIG manager on these nodes.")


GKE = MigPlatform(
    "GKE's own device plugin has one partition size per node pool, and no mig-parted",
    "a node pool with gpu-partition-size={profile} in its --accelerator",
    "single",
)
AKS = MigPlatform(
    "AKS fixes one GPU instance profile when a node pool is created, and has no mig-parted",
    "a node pool with --gpu-instance-profile MIG{slices}",
)
EKS = MigPlatform(
    "the EKS nodes show no sign of the GPU Operator's MIG manager, which applies mig-parted layouts",
    "a Bottlerocket node group with {profile} in settings.kubelet-device-plugins.nvidia.mig.profile",
    "single",
)
EKS_AUTO = MigPlatform("EKS Auto Mode runs its own device plugin, and has no mig-parted")
TURNED_OFF = MigPlatform(f"the label {MANAGER_LABEL}=false keeps the GPU Operator's MIG manager off the nodes")
_BY_LABEL_PREFIX = {
    "cloud.google.com/gke-": GKE,
    "kubernetes.azure.com/": AKS,
    "karpenter.azure.com/": AKS,
    "eks.amazonaws.com/": EKS,
    "karpenter.k8s.aws/": EKS,
}


def platform_without_mig_parted(labels: Mapping[str, str]) -> MigPlatform | None:
    """Return the platform of a node with these labels, or None if the MIG manager may run on it."""
    if labels.get(GKE_PARTITION_LABEL):
        return GKE
    if labels.get("eks.amazonaws.com/compute-type") == "auto":
        return EKS_AUTO
    if labels.get(MANAGER_LABEL) == "false":
        return TURNED_OFF
    if MANAGER_LABEL in labels or CONFIG_LABEL in labels:
        return None
    found = (platform for prefix, platform in _BY_LABEL_PREFIX.items() if any(key.startswith(prefix) for key in labels))
    return next(found, None)


def operator_namespace(snapshot: Snapshot) -> str:
    """Return the GPU Operator's namespace as the snapshot shows it, or else the usual one of the platform."""
    return snapshot.derived(_operator_namespace, "ConfigMap", "DaemonSet", "Pod", "Namespace", "Node")


def _operator_namespace(snapshot: Snapshot) -> str:
    maps = snapshot.all(ConfigMap).values()
    found = [
        config_map.namespace for config_map in maps if any("mig-configs" in text for text in config_map.data.values())
    ]
    running = (*snapshot.of_kind("DaemonSet").values(), *snapshot.all(Pod).values())
    found = found or [pod.namespace for pod in running if pod.name.startswith(_OPERATOR_PODS)]
    on_openshift = OPENSHIFT_NAMESPACE in snapshot.of_kind("Namespace") or any(
        "node.openshift.io/os_id" in node.metadata.labels for node in snapshot.of_kind("Node").values()
    )
    return min(found, default=OPENSHIFT_NAMESPACE if on_openshift else DEFAULT_NAMESPACE)
