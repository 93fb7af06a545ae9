"""Nodes and ResourceSlices as the kubelet, GPU Feature Discovery and NVIDIA's DRA driver publish them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from data.generate.objects import DRA, DRIVER, GPU, HOSTNAME, POOL, Manifest, manifest


class Machine(NamedTuple):
    cpu: int
    memory_gib: int
    gpus: int = 0
    product: str = ""
    gpu_memory_mib: int = 0
    family: str = ""


H100 = Machine(112, 2000, 8, "NVIDIA-H100-80GB-HBM3", 81559, "hopper")
H200 = Machine(112, 2000, 8, "NVIDIA-H200", 143771, "hopper")
A100 = Machine(128, 1000, 8, "NVIDIA-A100-SXM4-80GB", 81920, "ampere")
L40S = Machine(48, 376, 4, "NVIDIA-L40S", 46068, "ada-lovelace")
L4 = Machine(48, 188, 4, "NVIDIA-L4", 23034, "ada-lovelace")
SYSTEM = Machine(16, 62)


class Profile(NamedTuple):
    id: int
    starts: tuple[int, ...]
    size: int
    memory_mib: int
    multiprocessors: int
    copy_engines: int
    decoders: int
    ofa_engines: int = 0


H100_PROFILES = {
    "1g.10gb": Profile(19, tuple(range(7)), 1, 9984, 16, 1, 1),
    "1g.10gb+me": Profile(20, tuple(range(7)), 1, 9984, 16, 1, 1, 1),
    "1g.20gb": Profile(15, (0, 2, 4, 6), 2, 20096, 26, 1, 1),
    "2g.20gb": Profile(14, (0, 2, 4), 2, 20096, 32, 2, 2),
    "3g.40gb": Profile(9, (0, 4), 4, 40448, 60, 3, 3),
    "4g.40gb": Profile(5, (0,), 4, 40448, 64, 4, 4),
    "7g.80gb": Profile(0, (0,), 8, 81152, 132, 8, 7, 1),
}
_WHOLE = H100_PROFILES["7g.80gb"]
_COUNTERS = {"copyEngines": "copy-engines", "jpegEngines": "jpeg-engines", "ofaEngines": "ofa-engines"}


def node(
    name: str,
    pool: str,
    machine: Machine,
    labels: Mapping[str, str] | None = None,
    advertised: Mapping[str, int] | None = None,
) -> Manifest:
    """`advertised` is what the device plugin offers: by default every GPU whole."""
    known = {"kubernetes.io/arch": "amd64", HOSTNAME: name, "kubernetes.io/os": "linux", POOL: pool}
    spec = {}
    if machine.gpus:
        known |= {
            "nvidia.com/cuda.driver-version.full": "580.95.05",
            f"{GPU}.count": str(machine.gpus),
            f"{GPU}.family": machine.family,
            f"{GPU}.memory": str(machine.gpu_memory_mib),
            f"{GPU}.present": "true",
            f"{GPU}.product": machine.product,
        }
        spec["taints"] = [{"effect": "NoSchedule", "key": GPU, "value": "present"}]
    if advertised is None:
        advertised = {GPU: machine.gpus} if machine.gpus else {}
    common = {"ephemeral-storage": "3500Gi", "pods": "110"} | {key: str(each) for key, each in advertised.items()}
    status = {
        "allocatable": common | {"cpu": str(machine.cpu - 2), "memory": f"{machine.memory_gib - 8}Gi"},
        "capacity": common | {"cpu": str(machine.cpu), "memory": f"{machine.memory_gib}Gi"},
        "conditions": [{"status": "True", "type": "Ready"}],
    }
    return manifest("v1", "Node", name, metadata={"labels": known | dict(labels or {})}, spec=spec, status=status)


def mig_device_name(gpu: int, profile: str, start: int) -> str:
    return f"gpu-{gpu}-mig-{profile.replace('.', '').replace('+', '-')}-{H100_PROFILES[profile].id}-{start}"


@cache
def _sizes(profile: Profile, start: int) -> tuple[Manifest, Manifest]:
    """A device's capacity, and the counters that it consumes."""
    amounts = {
        "copyEngines": profile.copy_engines,
        "decoders": profile.decoders,
        "encoders": 0,
        "jpegEngines": profile.decoders,
        "memory": f"{profile.memory_mib}Mi",
        "multiprocessors": profile.multiprocessors,
        "ofaEngines": profile.ofa_engines,
    }
    capacity = {name: {"value": str(each)} for name, each in amounts.items()}
    counters = {_COUNTERS.get(name, name): each for name, each in capacity.items()}
    return capacity, counters | {f"memory-slice-{at}": {"value": "1"} for at in range(start, start + profile.size)}


def _devices(host: str, gpu: int) -> Iterator[Manifest]:
    uuid = {"string": f"GPU-{uuid5(NAMESPACE_OID, f'{host}/{gpu}')}"}
    common = {
        "architecture": {"string": "Hopper"},
        "brand": {"string": "Nvidia"},
        "cudaComputeCapability": {"version": "9.0.0"},
        "cudaDriverVersion": {"version": "13.0.0"},
        "driverVersion": {"version": "580.95.5"},
        "productName": {"string": "NVIDIA H100 80GB HBM3"},
        "resource.kubernetes.io/pciBusID": {"string": f"0000:{7 + 32 * gpu:02x}:00.0"},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{64 * (gpu // 2):02x}"},
    }

    def device(name: str, attributes: Manifest, profile: Profile, start: int) -> Manifest:
        capacity, counters = _sizes(profile, start)
        drawn = [{"counterSet": f"gpu-{gpu}-counter-set", "counters": counters}]
        return {"attributes": common | attributes, "capacity": capacity, "consumesCounters": drawn, "name": name}

    yield device(f"gpu-{gpu}", {"type": {"string": "gpu"}, "uuid": uuid}, _WHOLE, 0)
    for name, profile in H100_PROFILES.items():
        attributes = {"parentUUID": uuid, "profile": {"string": name}, "type": {"string": "mig"}}
        yield from (device(mig_device_name(gpu, name, at), attributes, profile, at) for at in profile.starts)


def dynamic_mig_slices(host: str, gpus: int) -> Iterator[Manifest]:
    """Of H100s: one slice of counter sets, then one of devices for each GPU."""
    sets = [{"counters": _sizes(_WHOLE, 0)[1], "name": f"gpu-{gpu}-counter-set"} for gpu in range(gpus)]
    contents = [{"sharedCounters": sets}, *({"devices": list(_devices(host, gpu))} for gpu in range(gpus))]
    pool = {"generation": 1, "name": host, "resourceSliceCount": len(contents)}
    for index, content in enumerate(contents):
        spec = {"driver": DRIVER, "nodeName": host, "pool": pool, **content}
        yield manifest(DRA, "ResourceSlice", f"{index:05}-{DRIVER}-{host}", spec=spec)
