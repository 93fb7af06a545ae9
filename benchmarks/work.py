"""What each row does. Each checks its answer, so that a quick wrong one does not pass for a result.

Rows import what they need themselves: a command's peak memory would otherwise include this process's.
"""

from __future__ import annotations

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.timing import Measurement, timed, timed_python

if TYPE_CHECKING:
    from planner import Cluster, Scenario
    from planner.questions.outcome.api import Outcome

FULL_QUEUE = "team-0000"
_PLANNER = ("-c", "import sys; from planner.cli.main import main; sys.exit(main())")


class WrongAnswer(Exception):
    pass


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongAnswer(otherwise)


def _load(path: Path) -> Cluster:
    import planner

    return planner.load(path)


def _first_answer(cluster: Cluster) -> Outcome[Cluster]:
    import planner

    outcome = cluster.what_if(planner.Scenario("nothing"))
    outcome.changes()
    return outcome


def _ready(path: Path) -> Cluster:
    cluster = _load(path)
    _first_answer(cluster)
    return cluster


def show_help() -> Measurement:
    return timed_python(*_PLANNER, "--help", repeat=5)[0].noting("best of 5")


def import_planner() -> Measurement:
    return timed_python("-c", "import planner", repeat=5)[0].noting("best of 5")


def recording() -> Measurement:
    from tests.recordings import cases

    (case,) = cases("fleet")
    measured, out = timed_python(*_PLANNER, "whatif", case.snapshot, "--scenario", case.scenario, "--json", repeat=3)
    from tests.test_recordings import all_states, comparable

    for ours, theirs in zip(all_states(json.loads(out)), all_states(case.expected), strict=True):
        _require(comparable(ours, theirs) == comparable(theirs, theirs), "it does not match the recording")
    return measured.noting("matches the recording; best of 3")


def _require_whole_fleet(objects: Counter[str]) -> None:
    """Check the number of objects of each kind against the proportions that fleets are made in."""
    from benchmarks.fleets import NODES_PER_QUEUE, PODS_PER_NODE

    nodes = objects["Node"]
    _require(nodes and objects["Job"], "it has no Nodes or no Jobs")
    expected = {"Pod": nodes * PODS_PER_NODE, "Workload": objects["Job"], "ClusterQueue": nodes // NODES_PER_QUEUE}
    for kind, count in expected.items():
        _require(objects[kind] == count, f"it has {objects[kind]:,} {kind}s, and should have {count:,}")


def json_load(path: Path) -> Measurement:
    with path.open() as file:
        measured, content = timed(lambda: json.load(file))
    _require_whole_fleet(Counter(item["kind"] for item in content["items"]))
    return measured.noting(f"{len(content['items']):,} objects")


def load(path: Path) -> Measurement:
    import planner

    load_files = planner.load
    measured, cluster = timed(lambda: load_files(path))
    from planner.kube.core import Node

    objects = Counter({kind: len(cluster.snapshot.of_kind(kind)) for kind in cluster.snapshot.kinds})
    _require_whole_fleet(objects)
    cpus = {str(node.allocatable.get("cpu")) for node in cluster.snapshot.all(Node).values()}
    _require(cpus == {"110"}, f"its nodes have {cpus} CPUs, and should have 110")
    counts = (f"{objects[kind]:,} {kind}s" for kind in ("Pod", "Workload", "ClusterQueue"))
    megabytes = path.stat().st_size / 10**6
    note = f"{megabytes:,.0f} MB at {megabytes / measured.wall:.0f} MB/s; {', '.join(counts)}"
    return measured._replace(note=note, file_mb=megabytes)


def first_answer(path: Path) -> Measurement:
    from planner.kube.workloads import Workload

    cluster = _load(path)
    measured, outcome = timed(lambda: _first_answer(cluster))
    _require(outcome.settled and outcome.changes().empty, "an empty scenario changes something")
    recorded = {key: each.status.admission is not None for key, each in cluster.snapshot.all(Workload).items()}
    modelled = {key: info.admitted for key, info in cluster.session.settled.kueue.workloads.items()}
    _require(any(recorded.values()) and modelled == recorded, "it admits other workloads than the fleet records")
    return measured.noting("builds the engine's state once; later rows start from here")


def agreement(path: Path) -> Measurement:
    measured, table = timed(_ready(path).agreement)
    _require(table.empty, f"the model disagrees with {len(table):,} of the generated decisions")
    return measured.noting(f"all {table.attrs['checked']:,} generated decisions hold")


def _what_if(
    path: Path, scenario: Scenario, *expected: str, check: Callable[[Cluster], None] | None = None
) -> Measurement:
    cluster = _ready(path)

    def answer() -> dict[str, int]:
        return dict(cluster.what_if(scenario).changes()["change"].value_counts())

    measured, counts = timed(answer)
    told = ", ".join(f"{count} {change}" for change, count in counts.items())
    _require(counts and counts.keys() >= set(expected), f"it should show {' and '.join(expected)}, but shows: {told}")
    if check:
        check(cluster)
    return measured.noting(f"{told}; asked again, {timed(answer)[0].cpu:.3f} s of CPU")


def submit(path: Path) -> Measurement:
    import planner

    job = planner.Scenario("submit").submit(queue=FULL_QUEUE, priority="high", pods=2, gpus=4, topology="rack")
    return _what_if(path, job, "admitted", "preempted")


def change_quota(path: Path) -> Measurement:
    import planner

    raised = planner.Scenario("quota").set_quota(
        cluster_queue=FULL_QUEUE, flavor="h100", resource="nvidia.com/gpu", nominal=48
    )
    return _what_if(path, raised, "admitted")


def fail_rack(path: Path) -> Measurement:
    import planner
    from data.generate.objects import RACK
    from planner.kube.core import Node
    from planner.kube.pods import Pod

    failed = planner.Scenario("rack").fail(rack="r0")

    def check(cluster: Cluster) -> None:
        # The workloads with a pod in the rack are read from the objects, without the engine.
        snapshot = cluster.snapshot
        rack = {name for name, node in snapshot.all(Node).items() if node.metadata.labels[RACK] == "r0"}
        there = (pod for pod in snapshot.all(Pod).values() if pod.spec.node_name in rack)
        jobs = {f"{pod.namespace}/{pod.owner.name}" for pod in there if pod.owner and pod.owner.kind == "Job"}
        missing = jobs - set(cluster.what_if(failed).changes()["workload"])
        _require(jobs and not missing, f"it shows no change for {len(missing)} of the {len(jobs)} jobs in the rack")

    return _what_if(path, failed, check=check)


def what_ifs(path: Path, anti_affinity: bool = False) -> Measurement:
    import planner
    from benchmarks.fleets import ANTI_AFFINITY
    from data.generate.objects import GPU, RACK, Submission, pod_spec

    spec = pod_spec("ml/runner:3.2", {"cpu": "8", GPU: "8"}, "h100") | (
        {"affinity": ANTI_AFFINITY} if anti_affinity else {}
    )
    scenarios = (
        planner.Scenario("submit").apply(Submission(FULL_QUEUE, "gang", spec, 2, "high", {"preferred": RACK}).job()),
        planner.Scenario("quota").set_quota(cluster_queue=FULL_QUEUE, flavor="h100", resource=GPU, nominal=48),
        planner.Scenario("rack").fail(rack="r0"),
    )
    cluster = _load(path)
    first, _ = timed(lambda: _first_answer(cluster))
    measured, changes = timed(lambda: [cluster.what_if(scenario).changes() for scenario in scenarios])
    _require(not any(table.empty for table in changes), "a what-if changed nothing")
    return measured.noting(f"{sum(map(len, changes))} changes; the first answer took {first.cpu:.2f} s of CPU")


def panel(path: Path) -> Measurement:
    """Time the kernel's part: from a click until the tables, charts and forms are ready to send to the browser."""
    import planner
    from planner.report.blocks import PLOTLY_MIME

    cluster = _ready(path)
    shown = planner.panel(cluster)
    form, clicks = shown._quotas, []
    form.owner.label, form.flavor.value = FULL_QUEUE, "h100"
    for nominal in ("48", "56", "64"):
        form.fields["nominal"].value = nominal
        clicks.append(timed(form.apply.click)[0])
        plain = cluster.what_if(planner.Scenario().set_quota(FULL_QUEUE, flavor="h100", nominal=nominal))
        _require(shown.outcome.counts() == plain.counts() and plain.counts(), f"the panel shows {shown.outcome}")
        bars = shown._results.charts.outputs[-1]["data"][PLOTLY_MIME]["data"]
        drawn = sorted(filter(None, (round(sum(filter(None, bar["x"][1::2])), 6) for bar in bars)))
        expected = sorted(filter(None, plain.after.waste().groupby("bucket")["gpus"].sum().round(6)))
        _require(drawn == expected, f"the ledger is drawn as {drawn}, and is {expected}")
    each = ", ".join(f"{click.cpu:.2f}" for click in clicks)
    return max(clicks, key=lambda click: click.cpu).noting(f"the slowest of three quota edits ({each} s of CPU)")


def ledgers(path: Path) -> Measurement:
    cluster = _ready(path)
    measured, (gpus, quota) = timed(lambda: (cluster.waste(), cluster.quota()))
    installed = 8 * len(cluster.snapshot.of_kind("Node"))
    _require(round(gpus["gpus"].sum()) == installed, f"the GPU ledger does not sum to {installed:,}")
    return measured.noting(f"{installed:,} GPUs, {len(quota):,} rows of quota")


def graph(path: Path) -> Measurement:
    import networkx as nx

    from benchmarks.fleets import NODES_PER_RACK
    from planner.kube.dra import ResourceClaim

    cluster = _ready(path)
    measured, built = timed(lambda: cluster.graph(depth="partition"))
    _require(nx.is_arborescence(built), "it is not a tree")
    nodes, kinds = len(cluster.snapshot.of_kind("Node")), Counter(kind for _, kind in built.nodes(data="kind"))
    # Only the GPUs on dynamic MIG have partitions, and each claim holds one.
    claims = sum(each.status.allocation is not None for each in cluster.snapshot.all(ResourceClaim).values())
    held = sum(vertex["kind"] == "partition" and vertex["held"] > 0 for vertex in built.nodes.values())
    racks = sum(level == "rack" for _, level in built.nodes(data="level"))
    found = racks, kinds["node"], kinds["gpu"], held
    expected = nodes // NODES_PER_RACK, nodes, 8 * nodes, claims
    _require(found == expected, f"it has {found} racks, nodes, GPUs and held partitions, and should have {expected}")
    return measured.noting(f"{built.number_of_nodes():,} vertices")


def joined_graph(path: Path) -> Measurement:
    import networkx as nx

    cluster = _ready(path)
    measured, built = timed(lambda: cluster.graph(include=["quota", "workloads"]))
    held, in_tree = sum(nx.get_edge_attributes(built, "gpus").values()), built.nodes["cluster"]["held"]
    _require(in_tree > 0 and abs(held - in_tree) < 1e-3, f"workloads lead to {held} GPUs, but {in_tree} are held")
    reached = sum(built.nodes[key]["kind"] == "gpu" for key in nx.descendants(built, f"cluster_queue={FULL_QUEUE}"))
    _require(reached == built.nodes["cluster"]["capacity"], f"{FULL_QUEUE} reaches only {reached} GPUs")
    return measured.noting(f"{built.number_of_nodes():,} vertices, {built.number_of_edges():,} edges")


def pending(path: Path) -> Measurement:
    from planner.kube.workloads import Workload

    cluster = _ready(path)
    measured, table = timed(lambda: cluster.pending())
    waiting = sum(each.status.admission is None for each in cluster.snapshot.all(Workload).values())
    _require(table["count"].sum() == waiting, f"it explains {table['count'].sum():,} of {waiting:,} waiting workloads")
    _require((table["reason"] != "").all(), "a row has no reason")
    return measured.noting(f"{len(table):,} rows")


def fit(path: Path) -> Measurement:
    import planner

    cluster = _ready(path)
    measured, table = timed(lambda: cluster.fit())
    _require(table["runs"].sum() > 0, "nothing fits anywhere")
    # The greatest count is tried again as an ordinary what-if, with one job more.
    best, jobs = table.loc[table["admitted"].idxmax()], planner.Scenario()
    for number in range(best["admitted"] + 1):
        jobs = jobs.submit(name=f"probe-{number}", queue=best["cluster_queue"], size_class=best["size_class"])
    changes = cluster.what_if(jobs).changes()
    admitted = (changes["workload"].str.contains("/probe-") & (changes["after"] == "admitted")).sum()
    _require(admitted == best["admitted"], f"it counts {best['admitted']} jobs where a what-if admits {admitted}")
    return measured.noting(f"{len(table):,} cells")


def replay(name: str) -> Measurement:
    from benchmarks import replay_kueue

    measured, did = timed(lambda: replay_kueue.measure(name))
    _require(did["finished"] == did["workloads"], f"only {did['finished']:,} of {did['workloads']:,} workloads finish")
    note = f"{did['workloads']:,} workloads finish, after {did['evictions']:,} evictions"
    return Measurement(did["seconds"], did["cpu_seconds"], measured.peak_mb, note)


def replay_backlog(path: Path) -> Measurement:
    from planner.whatif.verdicts import Verdicts

    cluster = _ready(path)
    measured, record = timed(lambda: cluster.replay().record)
    world = cluster.session.settled
    explainer = Verdicts(world).explainer
    hopeless = {key for key, info in world.kueue.workloads.items() if not info.holding and explainer.never(info)}
    left = {job.info.key for job in record.jobs if job.phase != "finished"}
    _require(len(record.jobs) == len(world.kueue.workloads), f"it follows {len(record.jobs):,} workloads")
    _require(left == hopeless, f"{len(left):,} workloads do not finish, and {len(hopeless):,} can never run")
    overfull = [level for level in record.levels if level.running_gpus > level.installed_gpus + 1e-6]
    _require(not overfull, "more GPUs run than are installed")
    return measured.noting(f"{len(record.jobs) - len(left):,} workloads finish; the other {len(left):,} can never run")


def quota_usage() -> Measurement:
    from benchmarks import quota_usage as made

    with tempfile.TemporaryDirectory() as folder:
        made.write(path := Path(folder, "kueue.json"))
        measured, printed = timed_python(*_PLANNER, "usage", "--metrics", path, "--quota", "--json")
        size = path.stat().st_size / 1e6
    rows = [row for row in json.loads(printed) if row["resource"] == "nvidia.com/gpu"]
    reserved, hours = made.reserved(), made.STEP / 3600
    for number, (row, gpus) in enumerate(zip(rows, reserved, strict=True)):
        locked = 0 if number % 3 else (made.NOMINAL - made.LENDING_LIMIT - gpus).clip(0).sum()
        for name, expected in (("reserved_hours", gpus.sum() * hours), ("locked_hours", locked * hours)):
            _require(abs(row[name] - expected) < 0.01, f"{row['cluster_queue']} has {row[name]} {name}, not {expected}")
    _require(measured.peak_mb < 2000, f"it takes {measured.peak_mb:,.0f} MB, and the limit is 2,000")
    return measured.noting(f"{size:,.0f} MB of JSON")


def selector(nodes: int = 5000) -> Measurement:
    """Every device is an object of its own, with its GPU's UUID. They are made in memory: as JSON they take 5 GB."""
    from msgspec.structs import replace

    from data.generate.hardware import H100_PROFILES, dynamic_mig_slices
    from planner.kube.decode import to_object
    from planner.kube.dra import DeviceAttribute, ResourceSlice
    from planner.snapshot.collector import collector_paused
    from planner.snapshot.devices.index import DeviceIndex

    def moved(item: ResourceSlice, host: str) -> ResourceSlice:
        uuid = DeviceAttribute(string=f"GPU-{host}-{item.name}")
        devices = tuple(
            replace(each, attributes=each.attributes | {"uuid" if "uuid" in each.attributes else "parentUUID": uuid})
            for each in item.spec.devices
        )
        spec = replace(item.spec, node_name=host, pool=replace(item.spec.pool, name=host), devices=devices)
        return replace(item, metadata=replace(item.metadata, name=f"{item.name}-{host}"), spec=spec)

    pattern = [each for each in map(to_object, dynamic_mig_slices("gpu", 8)) if isinstance(each, ResourceSlice)]
    with collector_paused():
        slices = [moved(item, f"gpu-{number}") for number in range(nodes) for item in pattern]
    attributes = "device.attributes['gpu.nvidia.com']"
    expression = f"{attributes}.type == 'mig' && {attributes}.profile == '3g.40gb'"

    def select() -> tuple[int, int]:
        index = DeviceIndex(slices)
        return sum(1 for match in index.select([expression]) if not match.error), index.evaluations

    measured, (matches, evaluations) = timed(select)
    distinct, devices = len(H100_PROFILES) + 1, sum(len(item.spec.devices) for item in slices)
    _require(matches == 8 * nodes * len(H100_PROFILES["3g.40gb"].starts), f"{matches:,} devices match")
    _require(evaluations <= distinct, f"{evaluations:,} evaluations for {distinct} distinct values")
    return measured.noting(f"{evaluations} evaluations for {distinct} distinct values on {devices:,} devices")
