"""The generated fleets are what the benchmarks say that they are."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

import planner
from benchmarks.dumps import dump_path, json_text, write_dump, yaml_text
from benchmarks.fleets import Fleet, Size
from planner.kube.core import Node
from planner.kube.pods import Pod
from planner.kube.quantity import amounts
from planner.kube.requests import pod_requests


@pytest.fixture(scope="module", params=[Size(20, seed=1), Size(30, seed=2)], ids=repr)
def generated(request, tmp_path_factory):
    path = dump_path(request.param, "json", tmp_path_factory.mktemp("fleet"))
    write_dump(request.param, path)
    return request.param.nodes, planner.load(path)


def test_a_fleet_has_the_stated_proportions(generated):
    nodes, cluster = generated
    counts = {kind: len(cluster.snapshot.of_kind(kind)) for kind in ("Node", "Pod", "Workload", "ClusterQueue")}
    assert counts == {"Node": nodes, "Pod": 30 * nodes, "Workload": 10 * nodes, "ClusterQueue": nodes // 5}
    assert cluster.waste.totals()["installed"] == 8 * nodes
    assert len({item.spec.node_name for item in cluster.snapshot.of_kind("ResourceSlice").values()}) == nodes // 10


def test_no_node_is_overbooked(generated):
    snapshot, load = generated[1].snapshot, {}
    for pod in snapshot.all(Pod).values():
        load.setdefault(pod.spec.node_name, Counter()).update({**pod_requests(pod.spec), "pods": 1})
    for name, requested in load.items():
        assert requested <= Counter(amounts(snapshot.all(Node)[name].status.allocatable)), name


def test_no_mig_slice_is_held_twice(generated):
    snapshot = generated[1].snapshot
    devices = {
        (item.spec.node_name, device.name): device.consumes_counters[0]
        for item in snapshot.of_kind("ResourceSlice").values()
        for device in item.spec.devices
    }
    held = Counter(
        (result.pool, drawn.counter_set, counter)
        for claim in snapshot.of_kind("ResourceClaim").values()
        for result in claim.status.allocation.devices.results
        for drawn in [devices[result.pool, result.device]]
        for counter in drawn.counters
        if counter.startswith("memory-slice")
    )
    assert set(held.values()) == {1}


def test_usage_is_within_quota_and_nothing_that_waits_fits(generated):
    nodes, cluster = generated
    agreement, quota = cluster.agreement(), cluster.quota()
    assert agreement.empty
    assert agreement.attrs["checked"] > 10 * nodes
    assert not quota["overdrawn"].any()
    assert quota["borrowed"].any()
    assert not (quota["borrowed"] > quota["borrowing_limit"]).any()


def test_the_number_of_waiting_workloads_can_be_chosen():
    workloads = [item for item in Fleet(Size(10, waiting=7)) if item["kind"] == "Workload"]
    assert sum("admission" not in item["status"] for item in workloads) == 7


def test_both_forms_hold_the_objects_as_kubectl_lays_them_out():
    items = list({(item["kind"], tuple(item.get("status", ()))): item for item in Fleet(Size(10))}.values())
    listed = {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}
    assert b"".join(json_text(items)).decode() == json.dumps(listed, indent=4, sort_keys=True) + "\n"
    assert yaml.safe_load(b"".join(yaml_text(items))) == listed


def test_the_seed_alone_decides_a_fleet():
    assert list(Fleet(Size(10, seed=3))) == list(Fleet(Size(10, seed=3))) != list(Fleet(Size(10, seed=4)))


def test_generation_does_not_use_the_engine():
    code = "import sys, benchmarks.dumps; print(*(name for name in sys.modules if name.startswith('planner.')))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )
    assert set(done.stdout.split()) <= {"planner.files", "planner.errors"}
