"""Random clusters, judged by a checker that shares no code with the search."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from planner.admission.tas.cache import TopologyCache
from planner.admission.tas.model import PlacementFailure, TopologyUse
from tests.admission.tas.builders import GPU, HOST, LEVELS, capacity_by_level, gates, node_at, pods, snapshot_of


def random_hosts(rng):
    """Free amounts by path."""
    return {
        (f"b{rng.randrange(2)}", f"r{rng.randrange(3)}", f"h{number}"): {
            GPU: rng.choice([0, 1, 3, 4, 8, 8]),
            "memory": rng.choice([6, 16, 64]),
            "pods": rng.choice([3, 110, 110]),
        }
        for number in range(rng.randint(1, 16))
    }


def random_workload(rng):
    """The workers, then their leader if they have one."""
    level = rng.randrange(3)
    asked = rng.choice([{"required": LEVELS[level]}, {"preferred": LEVELS[level]}, {"unconstrained": True}])
    layers, size = [], 1
    for name in reversed(LEVELS[level:]):
        if rng.random() < 0.3:
            size *= rng.randint(1, 3)
            layers.insert(0, (name, size))
    group = [pods(size * rng.randint(1, 5), slices=layers, group="g", **asked)]
    if rng.random() < 0.4:
        group.append(pods(1, name="leader", group="g", **asked))
    return [replace(each, requests={GPU: rng.randint(0, 2), "memory": rng.randint(1, 5)}) for each in group]


def layers_of(request):
    layers = request.topology_request.podset_slice_required_topology_constraints
    return [(LEVELS.index(layer.topology) + 1, layer.size) for layer in layers]


def less(amounts, request, count):
    return {name: left - count * request.requests.get(name, 1) for name, left in amounts.items()}


def most_workers(free, request, path):
    if len(path) == len(LEVELS):
        most = 0
        while most < request.count and min(less(free[path], request, most + 1).values()) >= 0:
            most += 1
    else:
        children = {host[: len(path) + 1] for host in free if host[: len(path)] == path}
        most = sum(most_workers(free, request, child) for child in children)
    return most - most % dict(layers_of(request)).get(len(path), 1)


def can_be_placed(free, workers, leader=None):
    """By trying the leader on every host."""
    required = workers.topology_request.required
    depth = LEVELS.index(required) + 1 if required else 0
    for host in free:
        left = {**free, host: less(free[host], leader, 1)} if leader else free
        if min(left[host].values()) >= 0 and most_workers(left, workers, host[:depth]) >= workers.count:
            return True
    return False


def check_and_take(free, group, placed):
    path_of = {path[-1:]: path for path in free}
    used = set()
    for request in group:
        counts = {path_of[domain]: count for domain, count in placed[request.name].counts.items()}
        assert list(counts) == sorted(counts)
        assert sum(counts.values()) == request.count
        for path, count in counts.items():
            free[path] = less(free[path], request, count)
            assert count > 0
            assert min(free[path].values()) >= 0
        for depth, size in layers_of(request):
            per_domain = Counter(path[:depth] for path in Counter(counts).elements())
            assert all(count % size == 0 for count in per_domain.values())
        used |= counts.keys()
    if required := group[0].topology_request.required:
        assert len({path[: LEVELS.index(required) + 1] for path in used}) == 1


@pytest.mark.parametrize("mixed_profile", [True, False])
def test_placements_are_sound_and_none_is_missed(mixed_profile):
    outcomes = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        free = random_hosts(rng)
        nodes = [node_at("/".join(path), allocatable={k: str(v) for k, v in has.items()}) for path, has in free.items()]
        cache = TopologyCache(snapshot_of({}, *nodes, gates(TASProfileMixed=mixed_profile)))
        at_first, uses = capacity_by_level(cache, pods(1))[HOST], []
        for _ in range(10):
            group = random_workload(rng)
            placed = cache.place(group)
            failed = isinstance(placed, PlacementFailure)
            outcomes[failed] += 1
            assert failed != can_be_placed(free, *group), seed
            if failed:
                assert cache.explain(group).message.startswith(placed.reason)
                continue
            check_and_take(free, group, placed)
            for request in group:
                uses.append(TopologyUse("gpu", request.requests, placed[request.name].counts))
                cache.book(uses[-1])
        assert capacity_by_level(cache, pods(1), empty=True)[HOST] == at_first
        for use in uses:
            cache.book(use, -1)
        assert capacity_by_level(cache, pods(1))[HOST] == at_first
    assert min(outcomes[True], outcomes[False]) > 300
