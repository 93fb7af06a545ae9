"""The example's nodes and queues. Times are in hours before the later dump."""

from __future__ import annotations

from collections.abc import Iterator

from data.generate import hardware
from data.generate.hardware import A100, H100, H200, L4, L40S, SYSTEM, node
from data.generate.objects import (
    BLOCK,
    GPU,
    GPU_MEMORY,
    RACK,
    Manifest,
    Quota,
    claim_template,
    cluster_queue,
    cohort,
    flavor,
    local_queue,
    mig_devices,
    mig_parted,
    namespace,
    platform,
)

DAY = 24
BUILT = 120 * DAY
DELIVERED = {"h200-1": 5 * DAY, "h200-2": 5 * DAY}
NOT_READY = {"h100-r3-4": 31}
CORDONED = {"h100-r6-4": 4 * DAY}
UNHEALTHY_GPU = {"h100-r5-2": 9 * DAY}

SHARE = f"{GPU}.shared"
MIG_1G, MIG_2G, MIG_3G = (f"nvidia.com/mig-{profile}" for profile in ("1g.10gb", "2g.20gb", "3g.40gb"))
MIG_LAYOUTS = {
    "all-balanced": {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1},
    "all-1g.10gb": {"1g.10gb": 7},
    "medium-and-large": {"2g.20gb": 1, "3g.40gb": 1},
}
CLAIMS = {
    "mig-1g": mig_devices("1g.10gb"),
    "mig-2g": mig_devices("2g.20gb"),
    "mig-4g": mig_devices("4g.40gb"),
    "mig-7g-pair": mig_devices("7g.80gb", 2),
    "mig-3g": mig_devices("3g.40g"),  # The typo is planted.
}
DRA_NODES = ("h100-dra-1", "h100-dra-2", "h100-dra-3")


def _mig_node(name: str, config: str) -> Manifest:
    counts = {f"nvidia.com/mig-{profile}": 8 * each for profile, each in MIG_LAYOUTS[config].items()}
    settings = {"capable": "true", "config": config, "config.state": "success", "strategy": "mixed"}
    labels = {f"nvidia.com/mig.{key}": value for key, value in settings.items()}
    labels |= {f"{resource}.count": str(count) for resource, count in counts.items()}
    return node(name, "a100-mig", A100, labels | {BLOCK: "annex", RACK: "r8"}, counts)


def _healthy_nodes() -> Iterator[Manifest]:
    def annex(rack: str) -> dict[str, str]:
        return {BLOCK: "annex", RACK: rack}

    for rack in range(1, 7):
        place = {BLOCK: "east" if rack <= 3 else "west", RACK: f"r{rack}"}
        yield from (node(f"h100-r{rack}-{slot}", "h100", H100, place) for slot in range(1, 5))
    yield from (node(f"a100-{slot}", "a100", A100, annex("r7")) for slot in range(1, 5))
    yield from (_mig_node(f"a100-mig-{slot}", config) for slot, config in enumerate(MIG_LAYOUTS, 1))
    yield from (node(name, "h100-dra", H100._replace(gpus=4), annex("r9"), {}) for name in DRA_NODES)
    sliced = annex("r10") | {f"{GPU}.replicas": "4", f"{GPU}.sharing-strategy": "time-slicing"}
    yield from (node(f"l4-{slot}", "l4", L4, sliced, {SHARE: 16}) for slot in range(1, 5))
    yield from (node(f"l40s-{slot}", "l40s", L40S, annex("r10")) for slot in (1, 2))
    yield from (node(name, "h200", H200, annex("r11")) for name in DELIVERED)
    yield from (node(f"system-{slot}", "system", SYSTEM) for slot in (1, 2, 3))


def nodes(ago: float) -> Iterator[Manifest]:
    for item in _healthy_nodes():
        name, spec = item["metadata"]["name"], item["spec"]
        if UNHEALTHY_GPU.get(name, -1) > ago:
            item["status"]["allocatable"][GPU] = "7"
        if CORDONED.get(name, -1) > ago:
            spec["unschedulable"] = True
            spec["taints"].append({"effect": "NoSchedule", "key": "node.kubernetes.io/unschedulable"})
        if NOT_READY.get(name, -1) > ago:
            item["status"]["conditions"] = [{"status": "Unknown", "type": "Ready"}]
            lost = "node.kubernetes.io/unreachable"
            spec["taints"] += [{"effect": effect, "key": lost} for effect in ("NoSchedule", "NoExecute")]
        if DELIVERED.get(name, BUILT) > ago:
            yield item


def _h100(gpus: int, borrowing: int | None = None, lending: int | None = None) -> Quota:
    return {"cpu": gpus * 27 // 2, "memory": f"{gpus * 240}Gi", GPU: (gpus, borrowing, lending)}


def _a100(gpus: int, lending: int | None = None) -> Quota:
    return {"cpu": gpus * 15, "memory": f"{gpus * 120}Gi", GPU: (gpus, None, lending)}


def cluster_queues() -> list[Manifest]:
    serving: dict[str, Quota] = {
        "h100": _h100(16),
        "a100-mig": {"cpu": 180, "memory": "1400Gi", MIG_1G: 24, MIG_2G: 8, MIG_3G: 10},
        "h100-dra": {"cpu": 320, "memory": "5800Gi", GPU_MEMORY: "951Gi"},
    }
    notebooks: dict[str, Quota] = {
        "l4": {"cpu": 180, "memory": "700Gi", SHARE: 64},
        "a100-mig": {"cpu": 190, "memory": "1500Gi", MIG_1G: 48, MIG_2G: 4, MIG_3G: 6},
    }
    return [
        cluster_queue("llm", "research", {"h100": _h100(80, borrowing=16)}, "Any"),
        cluster_queue("vision", "research", {"h100": _h100(48), "a100": _a100(8)}),
        cluster_queue("speech", "research", {"h100": _h100(16), "a100": _a100(12)}, "Never"),
        cluster_queue("recsys", "product", {"h100": _h100(32, lending=8), "a100": _a100(12, lending=4)}),
        cluster_queue("serving", "product", serving, "Any"),
        cluster_queue("notebooks", "company", notebooks, "Never"),
    ]


def fixtures() -> Iterator[Manifest]:
    """Everything but nodes, ClusterQueues and work."""
    yield from platform()
    yield mig_parted(
        {
            name: [{"devices": "all", "mig-enabled": True, "mig-devices": layout}]
            for name, layout in (MIG_LAYOUTS | {"all-3g.40gb": {"3g.40gb": 2}}).items()
        }
    )
    yield from (cohort("company"), cohort("research", "company"), cohort("product", "company"))
    yield flavor("h100", "datacenter")
    yield from map(flavor, ("a100", "a100-mig", "h100-dra", "l4", "l40s"))
    yield namespace("sandbox")
    for queue in cluster_queues():
        yield from (namespace(queue["metadata"]["name"]), local_queue(queue["metadata"]["name"]))
    yield from (claim_template(name, "serving", devices) for name, devices in CLAIMS.items())
    for name in DRA_NODES:
        yield from hardware.dynamic_mig_slices(name, 4)
