"""Speed, guarded by counting work."""

import random

import pytest

import planner
from benchmarks.fleets import Fleet, Size
from planner.admission import fast_path
from planner.kube.decode import to_object
from planner.questions.replay.records import ReplayOptions
from planner.questions.replay.simulation import Simulation, starting_world
from planner.snapshot.nodes import NodeLoad, node_index
from planner.snapshot.snapshot import Snapshot
from planner.sources.traces.trace import HOUR, Trace
from planner.topology.fleet import _node_facts
from planner.topology.fleet import fleet as gpu_fleet
from tests import builders as b

SCENARIOS = {
    "submit": planner.Scenario().submit(queue="team-0000", priority="high", pods=2, gpus=4, topology="rack"),
    "quota": planner.Scenario().set_quota("team-0000", flavor="h100", nominal=48),
    "rack": planner.Scenario().fail(rack="r0"),
}


@pytest.fixture(scope="module")
def fleet():
    return planner.load(list(Fleet(Size(50))))


@pytest.mark.parametrize("name", SCENARIOS)
def test_fast_paths_change_no_answer_on_a_generated_fleet(name, fleet, monkeypatch):
    quick = fleet.what_if(SCENARIOS[name]).to_dict()
    monkeypatch.setattr(fast_path, "USE", "never")
    assert fleet.what_if(SCENARIOS[name]).to_dict() == quick


@pytest.mark.parametrize("seed", range(10))
def test_changed_nodes_are_read_as_they_would_be_afresh(seed):
    rng = random.Random(seed)

    def node(at):
        return to_object(b.node(f"n{at}", rng.choice([0, 4, 8]), cpu=rng.choice([16, 64]), ready=rng.random() > 0.3))

    def facts(snapshot, load):
        index = node_index(snapshot)
        columns = (index.ready, index.allocatable("cpu"), index.allocatable(b.GPU), load.column(index, "cpu"))
        gpus = {name: shape.installed for name, shape in gpu_fleet(snapshot).nodes.items()}
        return index.position, [column.tolist() for column in columns], gpus

    snapshots, load = [Snapshot(map(node, range(6)))], NodeLoad()
    for _ in range(12):
        load.add(f"n{rng.randrange(7)}", {"cpu": 1000})
        changed = rng.choice(snapshots).changed([node(rng.randrange(7)) for _ in range(2)])
        for snapshot in (snapshots[0], changed):
            fresh_load = NodeLoad()
            fresh_load.by_node = load.by_node
            assert facts(snapshot, load) == facts(Snapshot(snapshot.of_kind("Node").values()), fresh_load)
        snapshots.append(changed)


def test_a_what_if_on_nodes_leaves_the_topology_as_it_was():
    manifests = list(Fleet(Size(20)))
    used = planner.load(manifests)
    for scenario in (SCENARIOS["rack"], SCENARIOS["submit"], SCENARIOS["rack"], SCENARIOS["quota"]):
        assert used.what_if(scenario).to_dict() == planner.load(manifests).what_if(scenario).to_dict()


def test_failing_a_rack_reads_only_its_nodes_and_tries_few_workloads(fleet, monkeypatch):
    read, world = [], fleet.session.settled
    monkeypatch.setattr("planner.topology.fleet._node_facts", lambda node: read.append(1) or _node_facts(node))
    before = world.kueue.scheduler.nominations
    assert fleet.what_if(SCENARIOS["rack"]).counts()
    assert 0 < len(read) <= 10
    shapes = {(info.queued_in, info.demand.shape) for info in world.kueue.workloads.values() if info.queued_in}
    assert world.kueue.scheduler.nominations - before < len(shapes) / 2


def work_of(cluster, scenario):
    world = cluster.session.settled

    def counters():
        return (
            world.kueue.scheduler.nominations,
            world.kueue.cache.candidates_seen,
            world.pods.searches,
            world.journal.undone,
        )

    before = counters()
    assert cluster.what_if(scenario).counts() == {"preempted": 1, "admitted": 1}
    return [after - earlier for earlier, after in zip(before, counters(), strict=True)]


def test_a_job_costs_the_same_work_however_many_other_queues_and_nodes_there_are():
    def cluster(teams):
        each = [
            [
                b.node(f"n{at:03}"),
                b.team(f"t{at:03}", preemption={"withinClusterQueue": "LowerPriority"}, queueingStrategy="StrictFIFO"),
                [b.job(f"t{at:03}/{name}", 8, priority="low") for name in "ab"],
            ]
            for at in range(teams)
        ]
        return b.cluster(b.flavor(), b.priority_class("low", 1), b.priority_class("high", 9), each)

    urgent = b.submit(b.job("t000/urgent", 8, priority="high"))
    assert work_of(cluster(3), urgent) == work_of(cluster(60), urgent)


def test_a_retry_does_not_try_each_shape_that_has_no_chance(fleet):
    scheduler = fleet.session.settled.kueue.scheduler
    before = scheduler.nominations
    assert fleet.what_if(planner.Scenario().wake()).counts() == {}
    assert scheduler.nominations == before


def test_a_retry_does_not_look_at_the_shapes_of_a_queue_that_gained_no_quota(fleet):
    cache, wake = fleet.session.settled.kueue.cache, planner.Scenario().wake()
    fleet.what_if(wake)
    before = cache.shapes_screened
    fleet.what_if(wake)
    assert cache.shapes_screened == before > 0


def test_a_replay_of_the_backlog_takes_few_heads_and_changes_no_answer(fleet, monkeypatch):
    def replay(use):
        monkeypatch.setattr(fast_path, "USE", use)
        world, options = starting_world(fleet.snapshot, ReplayOptions()), ReplayOptions(until=9 * HOUR)
        jobs = Simulation(world, Trace(), options).run().jobs
        nodes = {pod.key: pod.node for pod in world.pods.by_key.values()}
        return ([(job.name, job.started, job.ended, job.reason) for job in jobs], nodes), world.kueue

    (quick, kueue), (plain, _) = replay("when_faster"), replay("never")
    assert quick == plain
    admitted = sum(event.kind == "admitted" for event in kueue.events)
    assert admitted > 5
    assert kueue.scheduler.heads_taken <= 3 * admitted


def test_a_backlog_that_fits_is_admitted_without_screening_it_at_every_cycle():
    backlog = [b.workload(f"a/w{gpus}", gpus) for gpus in range(1, 61)]
    cluster = b.cluster(b.node("n"), b.flavor(), b.team("a", 2000), backlog)
    kueue = cluster.session.settled.kueue
    assert all(info.admitted for info in kueue.workloads.values())
    assert kueue.cache.shapes_screened <= len(backlog)


def test_what_a_changed_copy_derives_from_unchanged_kinds_is_there_for_the_next_copy():
    built = []

    def names(snapshot):
        built.append(sorted(snapshot.of_kind("Node")))
        return built[-1]

    first = Snapshot([to_object(b.node("a"))])
    copies = [first.changed([to_object(b.flavor(name))]) for name in "xy"]
    assert [copy.derived(names, "Node") for copy in copies] == [["a"], ["a"]]
    assert copies[0].changed([to_object(b.node("b"))]).derived(names, "Node") == ["a", "b"]
    assert first.derived(names, "Node") == ["a"]
    assert built == [["a"], ["a", "b"]]


def test_copies_go_on_sharing_what_they_derived_once_the_oldest_snapshot_is_gone():
    def token(_):
        return object()

    oldest = Snapshot([to_object(b.node("a"))])
    parent = oldest.changed([to_object(b.flavor())])
    first = parent.changed().derived(token, "Node")
    del oldest
    assert parent.changed().derived(token, "Node") is first


def test_a_retry_after_a_job_ends_proves_nothing_anew_for_queues_at_their_own_limit():
    def shapes_screened(teams):
        quotas = {"default": {b.GPU: (8, 0), "cpu": 100}}
        each = [
            [b.node(f"n{at}"), b.team(f"t{at}", cohort="all", quotas=quotas), b.job(f"t{at}/a", 8)]
            + [b.job(f"t{at}/waits-{gpus}", gpus) for gpus in (5, 6, 7)]
            for at in range(teams)
        ]
        cluster = b.cluster(b.flavor(), each)
        kueue = cluster.session.settled.kueue
        before = kueue.cache.shapes_screened, kueue.scheduler.heads_taken
        assert cluster.what_if(planner.Scenario().finish("Job", "t0/a")).counts() == {"finished": 1, "admitted": 1}
        return kueue.cache.shapes_screened - before[0], kueue.scheduler.heads_taken - before[1]

    assert shapes_screened(2) == shapes_screened(30)
