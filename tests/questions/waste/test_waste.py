"""Each bucket and reason of the GPU ledger against planted values."""

from collections import Counter
from fractions import Fraction as F
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner.capacity.holders import gpu_ledger, gpu_use
from planner.capacity.knapsack import Knapsack
from planner.errors import InputError
from planner.kube.core import Node
from planner.questions.hardware.tables import slices_table
from planner.topology.fleet import fleet
from planner.whatif.world import World
from tests.builders import KUEUE, manifest
from tests.topology.builders import A100, GPU, H100, dumped_node, nvidia, published, snapshot_of
from tests.usage_builders import dumped

LISTED = ("Pod", "Workload", "ClusterQueue", "ResourceFlavor", "ResourceSlice", "ResourceClaim", "DeviceClass")
MIG_1G, MIG_2G, MIG_3G = (f"nvidia.com/mig-{name}" for name in ("1g.5gb", "2g.10gb", "3g.20gb"))
_numbers = count()


def flavor(name="f", **labels):
    return dumped(manifest(KUEUE, "ResourceFlavor", name, spec={"nodeLabels": labels}))


def queue(quotas, name="q", flavor="f", limits=None, **spec):
    resources = [{"name": each, "nominalQuota": quota, **(limits or {})} for each, quota in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": flavor, "resources": resources}]}
    return dumped(
        manifest(KUEUE, "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": [group], **spec})
    )


def pod_spec(requests, **more):
    return {"containers": [{"name": "c", "resources": {"requests": requests, "limits": requests}}], **more}


def pod(requests, on="n", name=None, phase="Running", **more):
    spec = pod_spec(requests, nodeName=on, **more)
    return dumped(manifest("v1", "Pod", name or f"p{next(_numbers)}", "ml", spec=spec, status={"phase": phase}))


def waiting(requests, **more):
    pod_set = {"name": "main", "count": 1, "template": {"spec": pod_spec(requests, **more)}}
    return dumped(
        manifest(KUEUE, "Workload", f"w{next(_numbers)}", "ml", spec={"queueName": "q", "podSets": [pod_set]})
    )


def admitted(name, requests):
    workload, running = waiting(requests), pod(requests, name=name)
    assignment = {"name": "main", "count": 1, "flavors": dict.fromkeys(requests, "f"), "resourceUsage": requests}
    workload["status"] = {
        "admission": {"clusterQueue": "q", "podSetAssignments": [assignment]},
        "conditions": [{"type": kind, "status": "True"} for kind in ("QuotaReserved", "Admitted")],
    }
    running["metadata"]["annotations"] = {"kueue.x-k8s.io/workload": workload["metadata"]["name"]}
    return workload, running


def claimed(device):
    name = f"c{next(_numbers)}"
    results = [{"request": "r", "driver": "gpu.nvidia.com", "pool": "n", "device": device}]
    status = {"allocation": {"devices": {"results": results}}}
    claim = dumped(manifest("resource.k8s.io/v1", "ResourceClaim", name, "ml", spec={}, status=status))
    return claim, pod({}, resourceClaims=[{"name": "gpu", "resourceClaimName": name}])


def configuration(**resources):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": resources}


def h100(name="n", allocatable=8, labels=None, **spec):
    return dumped_node(name, nvidia(H100, 8) | (labels or {}), {GPU: 8}, {GPU: allocatable}, **spec)


def world_of(*manifests, listed=LISTED):
    local = dumped(manifest(KUEUE, "LocalQueue", "q", "ml", spec={"clusterQueue": "q"}))
    return World(snapshot_of(local, *manifests, listed=listed))


def ledger(*manifests, activity=None, listed=LISTED):
    sums = Counter()
    for entry in gpu_ledger(world_of(*manifests, listed=listed), activity).entries:
        sums[entry.reason or entry.bucket] += entry.gpus
    return dict(sums)


AMPLE = (flavor(), queue({GPU: 999, MIG_1G: 999, MIG_2G: 999, MIG_3G: 999, "cpu": 9999, "memory": "99Ti"}))
NOT_READY = h100()
NOT_READY["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
HARDWARE = {
    "an empty node is free": ([h100()], {"free": 8}),
    "a finished pod holds nothing": ([h100(), pod({GPU: 4}, phase="Succeeded")], {"free": 8}),
    "held goes before cordoned": ([h100(unschedulable=True), pod({GPU: 3})], {"outside_kueue": 3, "cordoned": 5}),
    "not ready": ([NOT_READY], {"not_ready": 8}),
    "unhealthy": ([h100(allocatable=6)], {"unhealthy": 2, "free": 6}),
    "held goes before unhealthy": ([h100(allocatable=6), pod({GPU: 7})], {"outside_kueue": 7, "unhealthy": 1}),
    "no more is held than installed": ([h100(), pod({GPU: 6}), pod({GPU: 6})], {"outside_kueue": 8}),
    "CPU runs out": ([h100(), pod({GPU: 1, "cpu": 20})], {"outside_kueue": 1, "free": 2, "cpu_exhausted": 5}),
    "a pod without GPUs takes the memory": ([h100(), pod({"memory": "512Gi"})], {"memory_exhausted": 8}),
    "pod slots run out": (
        [dumped_node("n", nvidia(H100, 8), {GPU: 8, "pods": 3})],
        {"free": 3, "pod_slots_exhausted": 5},
    ),
    "another resource is missing": ([h100(), waiting({GPU: 1, "rdma/ib": 1})], {"other_resource_exhausted": 8}),
    "too few together": ([h100(), pod({GPU: 3})], {"outside_kueue": 3, "free": 3, "too_few_together": 2}),
    "the best mix is found": ([h100(), waiting({GPU: 5}), waiting({GPU: 4})], {"free": 8}),
    "a waiting pod fills the gap": ([h100(), pod({GPU: 3}), waiting({GPU: 2})], {"outside_kueue": 3, "free": 5}),
    "unless it waits for another model": (
        [h100(), pod({GPU: 5}), waiting({GPU: 1}, nodeSelector={"pool": "other"})],
        {"outside_kueue": 5, "too_few_together": 3},
    ),
    "slices in no instance": (
        [dumped_node("n", nvidia(A100, 2), {MIG_2G: 6})],
        {"free": F(12, 7), "mig_no_instance": F(2, 7)},
    ),
    "a profile that nobody asks for": (
        [dumped_node("n", nvidia(A100, 1), {MIG_1G: 4, MIG_3G: 1}), pod({MIG_1G: 1})],
        {"outside_kueue": F(1, 7), "free": F(3, 7), "not_requested": F(3, 7)},
    ),
    "replicas": (
        [dumped_node("n", nvidia("NVIDIA-L4", 2, gpu_replicas=4), {GPU: 8}), pod({GPU: 3})],
        {"outside_kueue": F(3, 4), "free": F(3, 4), "too_few_together": F(1, 2)},
    ),
}


@pytest.mark.parametrize(("objects", "expected"), HARDWARE.values(), ids=HARDWARE)
def test_hardware_decides_what_is_usable(objects, expected):
    assert ledger(*AMPLE, *objects) == expected


CREDITS = configuration(transformations=[{"input": GPU, "strategy": "Replace", "outputs": {"x.io/credits": 10}}])
QUOTA = {
    "quota for some": ([queue({GPU: 3})], {"free": 3, "quota_used": 5}),
    "held quota is gone": ([queue({GPU: 3}), *admitted("a", {GPU: 1})], {"unmeasured": 1, "free": 2, "quota_used": 5}),
    "quota that two could borrow counts once": (
        [queue({GPU: 3}, cohortName="c"), queue({GPU: 2}, "r", cohortName="c")],
        {"free": 5, "quota_used": 3},
    ),
    "a stopped queue still lends, up to its limit": (
        [
            queue({GPU: 0}, cohortName="c"),
            queue({GPU: 8}, "r", limits={"lendingLimit": 2}, cohortName="c", stopPolicy="Hold"),
        ],
        {"free": 2, "quota_used": 6},
    ),
    "a stopped queue": ([queue({GPU: 8}, stopPolicy="Hold")], {"queue_inactive": 8}),
    "no flavor selects it": ([flavor("other", pool="x"), queue({GPU: 8}, flavor="other")], {"no_flavor": 8}),
    "no queue covers it": ([queue({"cpu": 8})], {"not_covered": 8}),
    "no CPU quota is left": ([queue({GPU: 8, "cpu": 0})], {"quota_used": 8}),
    "a transformed resource": ([CREDITS, queue({"x.io/credits": 25})], {"free": 2, "quota_used": 6}),
    "an excluded resource": ([configuration(excludeResourcePrefixes=["nvidia.com"]), queue({"cpu": 8})], {"free": 8}),
}


@pytest.mark.parametrize(("objects", "expected"), QUOTA.values(), ids=QUOTA)
def test_quota_decides_what_is_free(objects, expected):
    assert ledger(h100(), flavor(), *objects) == expected


def test_quota_goes_first_to_hardware_with_no_other_flavor():
    nodes = h100("a", labels={"pool": "a"}), h100("b")
    assert ledger(*nodes, flavor(), flavor("only-a", pool="a"), queue({GPU: 8}), queue({GPU: 8}, "r", "only-a")) == {
        "free": 16
    }


def test_activity_splits_what_kueues_pods_hold():
    objects = *AMPLE, h100(), *admitted("a", {GPU: 4}), *admitted("b", {GPU: 2}), pod({GPU: 2}, name="c")
    expected = {"busy": 1, "idle": 3, "unmeasured": 2, "outside_kueue": 2}
    assert ledger(*objects, activity={"ml/a": 0.25, "ml/c": 1.0}) == expected
    with pytest.raises(InputError, match="Pod ml/a"):
        ledger(*objects, activity={"ml/a": 25})


def test_without_pods_nothing_is_free():
    assert ledger(*AMPLE, h100(allocatable=7), listed=()) == {"unhealthy": 1, "holders_unknown": 7}


def test_without_kueues_objects_quota_is_unknown_and_its_pods_are_still_its_own():
    assert ledger(h100(), admitted("a", {GPU: 2})[1], listed=()) == {"unmeasured": 2, "quota_unknown": 6}


def dra(name, quota, *objects, sources=()):
    mapping = {"name": "x.io/dra", "deviceClassNames": ["gpu.nvidia.com", "mig.nvidia.com"], "sources": list(sources)}
    kueue = flavor(), queue({"x.io/dra": quota}), configuration(deviceClassMappings=[mapping])
    return ledger(dumped_node(), *published(name), *published("deviceclasses"), *kueue, *objects)


def test_devices_are_charged_by_count():
    assert dra("h100-80gb-whole", 3, *claimed("gpu-5")) == {"outside_kueue": 1, "free": 3, "quota_used": 4}


def test_without_kueues_configuration_the_charge_of_devices_is_unknown():
    assert ledger(
        dumped_node(), *published("h100-80gb-whole"), *published("deviceclasses"), *AMPLE[:1], queue({"x.io/dra": 8})
    ) == {"quota_unknown": 8}


def test_a_claim_that_no_pod_uses_holds_its_device():
    assert dra("h100-80gb-whole", 8, claimed("gpu-5")[0]) == {"outside_kueue": 1, "free": 7}


def test_without_its_claim_a_pod_may_hold_anything():
    assert dra("h100-80gb-whole", 8, claimed("gpu-5")[1]) == {"holders_unknown": 8}


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("gpu-0-mig-1g10gb-19-3", {"outside_kueue": F(1, 7), "free": F(6, 7)}),
        ("gpu-0-mig-3g40gb-9-0", {"outside_kueue": F(3, 7), "free": F(3, 7), "mig_position": F(1, 7)}),
        ("gpu-0-mig-4g40gb-5-0", {"outside_kueue": F(4, 7), "mig_position": F(3, 7)}),
    ],
)
def test_dynamic_mig_is_cut_around_what_is_held(device, expected):
    assert dra("h100-80gb-dynamic-mig-1.35", 99, *claimed(device)) == expected


def test_a_waiting_claim_is_a_shape():
    selector = {"cel": {"expression": "device.attributes['gpu.nvidia.com'].profile == '2g.20gb'"}}
    request = {"name": "r", "exactly": {"deviceClassName": "mig.nvidia.com", "selectors": [selector]}}
    template = dumped(
        manifest(
            "resource.k8s.io/v1",
            "ResourceClaimTemplate",
            "t",
            "ml",
            spec={"spec": {"devices": {"requests": [request]}}},
        )
    )
    workload = waiting({}, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    found = dra("h100-80gb-dynamic-mig-1.35", 99, *claimed("gpu-0-mig-4g40gb-5-0"), template, workload)
    assert found == {"outside_kueue": F(4, 7), "free": F(2, 7), "mig_position": F(1, 7)}


def test_devices_are_charged_by_counter():
    counter = {
        "counter": {"name": "memory", "driver": "gpu.nvidia.com", "deviceSelector": {"cel": {"expression": "true"}}}
    }
    found = dra("h100-80gb-dynamic-mig-1.35", "20Gi", *claimed("gpu-0-mig-1g10gb-19-0"), sources=[counter])
    assert found == {"outside_kueue": F(1, 7), "free": F(2, 7), "quota_used": F(4, 7)}


SHAPES = [
    (nvidia(H100, 8), {GPU: 8}),
    (nvidia(f"{A100}-MIG-2g.10gb", 6), {GPU: 6}),
    (nvidia(A100, 3), {GPU: 1, MIG_1G: 5, MIG_3G: 2}),
    (nvidia("NVIDIA-L4", 2, gpu_replicas=5), {GPU: 10}),
    ({}, {"aws.amazon.com/neuron": 2, "aws.amazon.com/neuroncore": 4}),
]


@st.composite
def clusters(draw):
    objects, installed = [flavor(), queue({name: draw(st.integers(0, 9)) for name in (GPU, MIG_1G, "cpu")})], 0
    for number in range(draw(st.integers(1, 3))):
        kind = draw(st.integers(0, len(SHAPES) - 1))
        labels, capacity = SHAPES[kind]
        installed += (8, 2, 3, 2, 2)[kind]
        allocatable = {name: draw(st.integers(0, units)) for name, units in capacity.items()}
        objects.append(
            dumped_node(f"n{number}", labels, capacity, allocatable, unschedulable=draw(st.integers(0, 5)) == 0)
        )
        asks = st.tuples(st.sampled_from([*capacity, MIG_2G]), st.integers(1, 4), st.integers(0, 40), st.booleans())
        for name, units, cpu, runs in draw(st.lists(asks, max_size=4)):
            objects.append(pod({name: units, "cpu": cpu}, f"n{number}") if runs else waiting({name: units, "cpu": cpu}))
    return objects, installed


@settings(max_examples=120)
@given(clusters())
def test_the_buckets_sum_to_the_installed_gpus_on_every_node(cluster):
    objects, installed = cluster
    world = world_of(*objects)
    entries = gpu_ledger(world).entries
    assert all(entry.gpus > 0 and entry.bucket != "unknown" for entry in entries)
    assert sum(entry.gpus for entry in entries) == installed
    for name in world.snapshot.all(Node):
        assert sum(entry.gpus for entry in entries if entry.node == name) == fleet(world.snapshot).nodes[name].installed
    assert slices_table(gpu_use(world))["gpus"].sum() == pytest.approx(installed)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=4),
    st.tuples(st.integers(0, 8), st.integers(0, 25), st.integers(0, 25)),
)
def test_the_filling_is_as_good_as_trying_everything(needs, room):
    used = (
        [sum(times * need[at] for times, need in zip(mix, needs, strict=True)) for at in range(3)]
        for mix in product(*(range(room[0] // need[0] + 1) for need in needs))
    )
    best = max(each[0] for each in used if all(amount <= most for amount, most in zip(each, room, strict=True)))
    assert Knapsack(needs, [1], room).fill(room).left[0] == room[0] - best
