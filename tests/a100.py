"""A synthetic node with one A100 80 GB under dynamic MIG, and the queues and jobs that claim parts of it."""

from tests import builders

API = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
CLASS = "mig.nvidia.com"
GPUS = "example.com/gpu"
MEMORY = "example.com/gpu-memory"
# profile: memory in MiB, memory slices, compute slices, starts
PROFILES = {
    "1g.10gb": (9728, 1, 1, range(7)),
    "2g.20gb": (19968, 2, 2, (0, 2, 4)),
    "3g.40gb": (40192, 4, 3, (0, 4)),
    "4g.40gb": (40192, 4, 4, (0,)),
    "7g.80gb": (80896, 8, 7, (0,)),
}


def values(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def cel(expression):
    return {"cel": {"expression": expression}}


def is_(attribute, value):
    return f"device.attributes['{DRIVER}'].{attribute} == '{value}'"


def counters(memory, compute, positions):
    slices = {f"memory-slice-{position}": 1 for position in positions}
    return values({"memory": f"{memory}Mi", "multiprocessors": 14 * compute, **slices})


def hardware(name="a100"):
    devices = []
    for profile, (memory, size, compute, starts) in PROFILES.items():
        attributes = {"type": "mig", "profile": profile, "productName": "NVIDIA A100-SXM4-80GB", "parentUUID": "GPU-0"}
        devices += [
            {
                "name": f"gpu-0-mig-{profile.replace('.', '')}-{start}",
                "attributes": {key: {"string": value} for key, value in attributes.items()},
                "capacity": values({"memory": f"{memory}Mi"}),
                "consumesCounters": [
                    {"counterSet": "gpu-0", "counters": counters(memory, compute, range(start, start + size))}
                ],
            }
            for start in starts
        ]
    spec = {"driver": DRIVER, "nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 2}}
    shared = [{"name": "gpu-0", "counters": counters(80896, 7, range(8))}]
    return [
        builders.node(name, gpus=0),
        builders.manifest(API, "ResourceSlice", f"{name}-counters", spec=spec | {"sharedCounters": shared}),
        builders.manifest(API, "ResourceSlice", f"{name}-devices", spec=spec | {"devices": devices}),
        builders.manifest(API, "DeviceClass", CLASS, spec={"selectors": [cel(f"device.driver == '{DRIVER}'")]}),
    ]


def by_count(**fields):
    mapping = {"name": GPUS, "deviceClassNames": [CLASS]}
    return builders.configuration(resources={"deviceClassMappings": [mapping]}, **fields)


def by_counter(**fields):
    source = {"name": "memory", "driver": DRIVER, "deviceSelector": cel(f"device.driver == '{DRIVER}'")}
    mapping = {"name": MEMORY, "deviceClassNames": [CLASS], "sources": [{"counter": source}]}
    return builders.configuration(resources={"deviceClassMappings": [mapping]}, **fields)


def team(quota, resource=GPUS, name="ml", **options):
    return builders.team(name, quotas={"default": {resource: quota, "cpu": 100}}, **options)


def claiming(key, profile="1g.10gb", *, selector=None, **options):
    """A job with a template of its own name."""
    namespace, _, name = key.partition("/")
    request = {"deviceClassName": CLASS, "selectors": [cel(selector or is_("profile", profile))]}
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}}
    claims = [{"name": "gpu", "resourceClaimTemplateName": name}]
    return [
        builders.manifest(API, "ResourceClaimTemplate", name, namespace, spec=spec),
        builders.job(key, gpus=0, resourceClaims=claims, **options),
    ]


def cluster(*manifests):
    return builders.cluster(hardware(), builders.flavor(), *manifests)
