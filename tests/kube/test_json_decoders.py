"""Decoding with shared parts gives what the plain path gives."""

import copy
from functools import cache
from random import Random

import msgspec
import pytest

from benchmarks.fleets import Fleet, Size
from planner.errors import InputError
from planner.kube.decode import completed, to_object
from planner.kube.json_decoders import json_decoder
from planner.snapshot.snapshot import Snapshot
from planner.sources.capture.capture import captured_part
from planner.whatif.dump import state_of
from planner.whatif.recorded import workload_of
from planner.whatif.world import World

SHARING = ("Pod", "Job", "Workload", "ResourceSlice")
decoder_for = cache(json_decoder)


@pytest.fixture(scope="module")
def manifests():
    return list(filter(None, map(captured_part, Fleet(Size(10, waiting=8)))))


def from_json(manifest):
    decode = decoder_for(manifest["apiVersion"], manifest["kind"])
    return completed(decode([msgspec.Raw(msgspec.json.encode(manifest))])[0], "") if decode else to_object(manifest)


def test_a_fleet_gives_the_same_objects_and_the_same_state(manifests):
    shared, plain = (list(filter(None, map(read, manifests))) for read in (from_json, to_object))
    assert shared == plain
    ours, theirs = World(Snapshot(shared)), World(Snapshot(plain))
    assert state_of(ours) == state_of(theirs)
    assert ours.pods.load.by_node == theirs.pods.load.by_node


def test_every_pod_joins_the_workload_that_a_search_for_it_finds(manifests):
    world = World(Snapshot(filter(None, map(from_json, manifests))))
    found = {key: workload_of(key, pod.recorded, world.owners) for key, pod in world.pods.by_key.items()}
    assert {key: pod.workload for key, pod in world.pods.by_key.items()} == found
    assert any(found.values())
    assert not all(found.values())


def test_pods_with_equal_containers_share_them(manifests):
    pods = [from_json(each) for each in manifests if each["kind"] == "Pod" and "dcgm" in each["metadata"]["name"]]
    assert len(pods) == 10
    assert len({id(pod.spec.containers) for pod in pods}) == 1


@pytest.mark.parametrize("kind", SHARING)
def test_a_damaged_object_is_read_as_on_the_plain_path_or_left_to_it(manifests, kind):
    random, candidates, decoded = Random(1), [each for each in manifests if each["kind"] == kind], 0
    for _ in range(150):
        manifest = holder = copy.deepcopy(random.choice(candidates))
        key = "spec"
        while isinstance(child := holder[key], dict | list) and child and random.random() < 0.75:
            holder, key = child, random.choice(list(child) if isinstance(child, dict) else range(len(child)))
        if random.random() < 0.5:
            del holder[key]
        else:
            holder[key] = random.choice([None, [], {}, "", 7])
        try:
            item = from_json(manifest)
        except (ValueError, InputError):
            continue
        decoded += 1
        assert item == to_object(manifest)
    assert decoded > 30
