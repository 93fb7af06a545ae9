"""What a node's labels say about its accelerators, whichever vendor or cloud wrote them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from planner.topology.migparted import CONFIG_LABEL, STATE_LABEL

PRODUCT_LABEL = "nvidia.com/gpu.product"
STRATEGY_LABEL = "nvidia.com/mig.strategy"
GKE_PARTITION_LABEL = "cloud.google.com/gke-gpu-partition-size"
MAX_UNITS = 4096
"""More accelerators or replicas than this on one node are a mistake."""

_PRODUCT = (
    PRODUCT_LABEL,
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
)
_CLOUD_COUNT = (
    "cloud.google.com/gke-accelerator-count",
    "karpenter.k8s.aws/instance-gpu-count",
    "karpenter.k8s.aws/instance-accelerator-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
_MEMORY = ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory")
_REPLICAS = ("cloud.google.com/gke-max-shared-clients-per-gpu", "nvidia.com/gpu.replicas")
_ALIASES = {"nvidia-tesla-a100": "nvidia-a100-40gb"}
_PRESENT = ("kubernetes.azure.com/accelerator", "nvidia.com/gpu.present")


class GpuLabels(NamedTuple):
    product: str
    present: bool
    memory_mib: int | None
    physical: int | None
    single_profile: str
    """The profile that one `nvidia.com/gpu` stands for, or `INVALID`."""
    instances: int | None
    """How many of them there are."""
    replicas: int | None
    partition_mode: str
    """AMD's compute partitioning: `spx`, `cpx` and so on."""
    config: str
    config_state: str
    mig_replicas: tuple[tuple[str, int], ...]


def _first(labels: Mapping[str, str], keys: tuple[str, ...]) -> str:
    return next((labels[key] for key in keys if labels.get(key)), "")


def _number(text: str, most: int = MAX_UNITS) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) and 0 < int(text) <= most else None


def read_labels(labels: Mapping[str, str]) -> GpuLabels:
    product, _, profile = _first(labels, _PRODUCT).removesuffix("-SHARED").partition("-MIG-")
    product = _ALIASES.get(product, product)
    stated = _number(labels.get("nvidia.com/gpu.count", ""))
    count = _number(_first(labels, _CLOUD_COUNT))
    if cards := labels.get("gpu.intel.com/cards"):
        count = count or cards.count("card")
    mig_replicas = (
        (key.removesuffix(".replicas"), _number(value) or 1)
        for key, value in labels.items()
        if key.endswith(".replicas") and key.startswith("nvidia.com/mig-")
    )
    return GpuLabels(
        product=product,
        present=bool(product) or _first(labels, _PRESENT) not in ("", "false"),
        memory_mib=_number(_first(labels, _MEMORY[1:] if profile else _MEMORY), 10**7),
        physical=count if profile else stated or count,
        single_profile=profile or labels.get(GKE_PARTITION_LABEL, ""),
        instances=stated if profile else None,
        replicas=_number(_first(labels, _REPLICAS)),
        partition_mode=labels.get("amd.com/gpu.compute-memory-partition", "")[:3],
        config=labels.get(CONFIG_LABEL, ""),
        config_state=labels.get(STATE_LABEL, ""),
        mig_replicas=tuple(sorted(mig_replicas)),
    )
