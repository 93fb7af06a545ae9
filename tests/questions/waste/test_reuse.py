"""What the ledgers reuse between nodes, workloads and what-ifs changes no answer, and saves work."""

from collections import Counter
from dataclasses import replace

import pytest

import planner
from benchmarks.fleets import Fleet, Size
from planner.admission.eligibility import eligible_flavors
from planner.capacity import gpu_use as gpu_use_module
from planner.capacity.holders import gpu_ledger, gpu_use
from planner.capacity.knapsack import Knapsack
from planner.capacity.ledger import build_ledger
from planner.capacity.stranded import UnplacedPodSet
from planner.snapshot.snapshot import Snapshot
from planner.whatif import reach
from planner.whatif.reach import PodSetNodes, asks_for_devices, expected_flavors, flavor_choices, pod_nodes
from planner.whatif.run import after_scenario, run
from planner.whatif.verdicts import Verdicts
from tests import builders as b
from tests.random_clusters import varied_design, varied_scenario
from tests.whatif.test_refused_pods import shared_node


def plain_nodes(world, info, pod_set):
    choices = flavor_choices(world, info, pod_set) if world.queue_of(info) else [{}]
    masks = [pod_nodes(world, world.runner.needs(info, pod_set.name, on.values()), on.values()) for on in choices]
    return [any(column) for column in zip(*masks, strict=True)] or [False] * len(world.snapshot.of_kind("Node"))


def plain_ledger(world):
    """Return the ledger on a copy of the snapshot that has derived nothing, with each waiting workload on its own."""
    use = gpu_use(world)
    objects = (item for kind in world.snapshot.kinds for item in world.snapshot.of_kind(kind).values())
    waiting = [
        UnplacedPodSet(pod_set, info.namespace, PodSetNodes(world).of(info, pod_set))
        for info in world.kueue.workloads.values()
        if not info.admitted or not all(pod.node for pod in world.pods.of(info))
        for pod_set in filter(asks_for_devices, info.demand.pod_sets)
    ]
    return build_ledger(replace(use, snapshot=Snapshot(objects, world.snapshot.provenance), waiting=waiting))


def test_reuse_changes_no_answer():
    reached = Counter()

    def check(world, seen):
        use = gpu_use(world)
        assert build_ledger(use) == plain_ledger(world)
        reached["nodes reused"] += sum(node in seen and bool(node.held) for node in use.nodes.values())
        seen.update(use.nodes.values())
        nodes, verdicts = PodSetNodes(world), Verdicts(world)
        for info in world.kueue.workloads.values():
            assert verdicts.gpus(info) == Verdicts(world).gpus(info)
            queue, pod_sets = world.queue_of(info), info.demand.pod_sets
            for pod_set in pod_sets:
                assert nodes.of(info, pod_set).tolist() == plain_nodes(world, info, pod_set)
            options = [eligible_flavors(queue, each, queue.group_of["cpu"], world.rules.topology) for each in pod_sets]
            if all(len(flavors) == 1 for flavors in options):
                assert [[flavors["cpu"]] for flavors in expected_flavors(world, queue, info.demand)] == options
            reached["with a choice" if any(flavors[1:] for flavors in options) else "without"] += 1

    for seed in range(8):
        design = varied_design(seed)
        world, seen = planner.load(design).session.settled, set()
        scenario = varied_scenario(seed, design, 4, jobs_per_step=4)
        scenario = scenario.fail(nodes=[min(world.snapshot.of_kind("Node"))]).requeue()
        check(world, seen)
        run(world, scenario.plan, lambda _, world=world, seen=seen: check(world, seen))
        check(world, seen)
    assert min(reached[name] for name in ("nodes reused", "with a choice", "without")) > 20


@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)])
def test_pods_that_a_device_plugin_tells_apart_get_their_own_nodes(sizes):
    jobs = [b.job(f"ml/of-{gpus}", gpus) for gpus in sizes]
    world = b.cluster(shared_node("mps"), b.flavor(), b.team("ml", 0), jobs).session.settled
    nodes, infos = PodSetNodes(world), {gpus: world.owners.find(f"ml/of-{gpus}") for gpus in sizes}
    reached = {gpus: nodes.of(info, info.demand.pod_sets[0]).tolist() for gpus, info in infos.items()}
    assert reached == {1: [True], 2: [False]}


@pytest.fixture(scope="module")
def world():
    return planner.load(list(Fleet(Size(50)))).session.settled


def calls(monkeypatch, owner, name):
    made, plain = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: made.append(arguments) or plain(*arguments))
    return made


def test_the_ledger_after_a_what_if_looks_again_only_at_the_nodes_that_changed(world, monkeypatch):
    occupied, searched = calls(monkeypatch, gpu_use_module, "occupy"), calls(monkeypatch, Knapsack, "_search")
    before, first_searches = gpu_ledger(world), len(searched)
    assert len(occupied) == 50
    occupied.clear(), searched.clear()
    mark = len(world.pods.touched)
    with after_scenario(world, planner.Scenario().set_quota("team-0000", flavor="h100", nominal=48).plan):
        assert gpu_ledger(world).entries != before.entries
        assert {name for _, name, _ in occupied} == {pod.node for pod in world.pods.touched[mark:] if pod.node}
    assert len(searched) <= len(occupied) < first_searches


def test_waiting_work_is_matched_with_nodes_once_for_all_teams(world, monkeypatch):
    matched, chosen = calls(monkeypatch, reach, "pod_nodes"), calls(monkeypatch, reach, "flavor_choices")
    gpu_use(world)
    waiting = [info for info in world.kueue.workloads.values() if not info.admitted]
    assert 0 < len(matched) < len(world.queues)
    assert len(chosen) < len({(info.demand, info.local_queue) for info in waiting})
