import math

import pytest

import planner
from planner import Demand, InputError
from tests import builders as b
from tests.questions.replay.helpers import column, demand, generated, said, stream


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "jobs.csv").write_text(text)
        return Demand.from_csv(tmp_path / "jobs.csv", **options)

    return read


def shapes(some_demand):
    return [job.kind.template.summary() for job in some_demand.trace().jobs]


@pytest.mark.parametrize(
    "text",
    [
        "submit_time,duration,gpus\n0,5400,1\n1800,3600,1\n",
        "submit_time,duration,gpus\n0,1h30m,1\n1800,3600,1\n",
        "Submit Time,Elapsed,GPU\n2026-01-05 10:30,1:00:00,1\n2026-01-05 10:00,0-01:30:00,1\n",
        "submit_time;duration_hours;gpus\n2026-01-05T10:00:00Z;1,5;1\n2026-01-05T11:30:00+01:00;1;1\n",
        "submit_time,start_time,end_time,gpus\n0,100,5500,1\n1800,1800,5400,1\n",
    ],
)
def test_the_ways_to_write_times_agree(read, text):
    assert read(text).jobs()[["arrival_hour", "run_hours"]].values.tolist() == [[0, 1.5], [0.5, 1]]


def test_shapes_come_from_requests_or_size_classes(read):
    jobs = read(
        "submit_time,duration,size_class,pods,gpus,mig_profile,cpu,memory,topology\n"
        "0,1,gpu-16,,,,,,rack\n1,1,,2,4,,500m,64GiB,\n2,1,,,,1g.10gb,,,\n3,1,mine,,0.25,,,,\n"
    )
    assert shapes(jobs) == [
        "2 pods of 8 nvidia.com/gpu, 64 cpu, 512Gi memory in one rack",
        "2 pods of 4 nvidia.com/gpu, 500m cpu, 64Gi memory",
        "1 pod of 1 nvidia.com/mig-1g.10gb",
        "1 pod of 1 nvidia.com/gpu",
    ]
    assert "rounded up" in said(jobs.jobs())


def test_what_is_guessed_or_not_read_is_said(read):
    table = read("submit_time,duration,gpus,gpu_tpye\n0,3600,1,x\n1,,1,x\n2,never,1,x\n").jobs()
    assert list(table["run_hours"].fillna(-1)) == [1, 1, -1]
    assert "given the median" in said(table)
    assert "not read: gpu_tpye" in said(table)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("submit_time,gpus\n0,1", "how long the jobs run"),
        ("submit_time,duration,gpus", "no jobs"),
        ("submit_time,duration,gpus\n0,-5,1", "line 2: duration"),
        ("submit_time,duration,gpus\n0,1h,1\n0,soon,1", "line 3: duration"),
        ("submit_time,duration,gpus\n0,5,-1", "line 2: gpus"),
        ("submit_time,duration,gpus\n0,5,0", "line 2: the job asks for nothing"),
        ("submit_time,duration,gpus,pods\n0,5,1,1.5", "not a number of pods"),
        ("submit_time,duration,memory\n0,5,64", "memory_gib"),
        ("submit_time,duration,size_class\n0,5,gpu8", "Did you mean 'gpu-8'"),
        ("submit_time,duration,gpus\n1790000000,5,1\n12,5,1", "not like the other times"),
        ("submit_time,start_time,end_time,gpus\n0,9,5,1", "before the start"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, rows, message):
    with pytest.raises(InputError, match=message) as raised:
        read(rows + "\n")
    assert "jobs.csv" in str(raised.value)


SYNTHETIC_2023 = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
a,6000,1024,1,250,,LS,Running,0,7300,100
b,500,0,2,1000,,BE,Pending,3600,7200,
"""
SYNTHETIC_2025 = """\
instance_sn,role,app_name,cpu_request,gpu_request,memory_request,creation_time,scheduled_time,deletion_time
a,HN,app_0,12,1,1.5,,,
b,CN,app_1,48,0,240.0,3000,3600.0000000001,7200
"""
SYNTHETIC_2026 = """job_name,organization,gpu_model,cpu_request,gpu_request,worker_num,submit_time,duration,job_type
a,7,A10,20.0,0.5,2,0.0,3600.0,HP
"""


def test_alibabas_formats_are_known_by_their_headers(read):
    old = read(SYNTHETIC_2023)
    assert shapes(old) == ["1 pod of 1 nvidia.com/gpu, 6 cpu, 1Gi memory", "1 pod of 2 nvidia.com/gpu, 500m cpu"]
    assert list(old.jobs()["run_hours"]) == [2, 1]
    assert "1 in place of 0.2" in said(old.jobs())
    times = read(SYNTHETIC_2025).jobs()[["arrival_hour", "run_hours"]].fillna(-1)
    assert times.values.tolist() == [[0, -1], [1, 1]]
    assert shapes(read(SYNTHETIC_2026)) == ["2 pods of 1 nvidia.com/gpu, 20 cpu"]


def test_teams_are_dealt_out_or_renamed(read):
    cluster = b.cluster(b.flavor(), b.team("x"), b.team("y"))
    assert column(cluster.replay(read(SYNTHETIC_2023)), "cluster_queue") == {"a": "y", "b": "x"}
    assert list(read(SYNTHETIC_2023, queues="y").jobs()["queue"]) == ["y", "y"]
    assert list(read(SYNTHETIC_2023, queues={"LS": "x", "*": "y"}).jobs()["queue"]) == ["x", "y"]
    with pytest.raises(InputError, match="no job is in 'LZ'"):
        read(SYNTHETIC_2023, queues={"LZ": "x"})


def test_a_team_stays_in_its_queue_at_any_seed_and_scale(read):
    """Each team has its own day and size, so a draw of whole days changes which team has the most jobs."""
    rows = [f"{day}-{n},t{day},A10,1,{day + 1},1,{day * 86400 + n},60,HP" for day in range(4) for n in range(9 - day)]
    recorded = read("\n".join([SYNTHETIC_2026.splitlines()[0], *rows]))
    snapshot = b.cluster(b.flavor(), b.team("x"), b.team("y")).snapshot
    drawn = [*(recorded.with_seed(seed) for seed in range(6)), recorded.scaled(0.2), recorded.scaled(3)]
    dealt = {(job.kind.template.gpus, job.kind.queue[0]) for each in drawn for job in each.trace(snapshot).jobs}
    assert dealt == {(1, "x"), (2, "y"), (3, "x"), (4, "y")}


def lived(name, created, **hours):
    def at(hour):
        return f"2026-01-05T{hour:02d}:00:00Z"

    return b.workload(f"a/{name}", 8, created=at(created), conditions={kind: at(hour) for kind, hour in hours.items()})


def test_workloads_of_several_snapshots_count_once_each():
    queues = [b.flavor(), b.team("a")]
    earlier = b.cluster(queues, lived("done", 1, Admitted=2), lived("vanished", 2, Admitted=4))
    later = b.cluster(queues, lived("done", 1, Admitted=2, Finished=5), lived("waiting", 8))
    jobs = Demand.from_snapshots(later, earlier)
    rows = jobs.jobs()[["job", "arrival_hour", "run_hours"]].values.tolist()
    assert rows == [["a/done", 0, 3], ["a/vanished", 1, 2], ["a/waiting", 7, 3]]
    assert column(later.replay(jobs), "start_hour") == {"a/done": 0, "a/vanished": 3, "a/waiting": 7}


def test_the_generator_is_seeded_and_keeps_its_rate_and_growth():
    jobs = generated(stream("a", 100, 2, run_times="lognormal"), days=60, growth=0.5, seed=3)
    table = jobs.jobs()
    assert table.equals(jobs.with_seed(3).jobs())
    assert not table.equals(jobs.with_seed(4).jobs())
    first = (table["arrival_hour"] < 30 * 24).sum()
    assert first == pytest.approx(3000 * 0.5 / math.log(1.5), rel=0.05)
    assert (len(table) - first) / first == pytest.approx(1.5, rel=0.07)
    assert table["run_hours"].mean() == pytest.approx(2, rel=0.05)


def test_resampling_keeps_bursts_and_the_rate():
    bursts = demand(*((f"j{day}-{n}", "a", 24 * day + 9, 1, 1) for day in range(20) for n in range(10)))
    sizes = set(bursts.with_seed(1).jobs().groupby("arrival_hour").size())
    assert sizes <= {10, 20}
    assert sum(len(bursts.with_seed(seed)) for seed in range(20)) / 20 == pytest.approx(200, rel=0.05)
    assert len(bursts.scaled(2.5)) == pytest.approx(500, rel=0.1)
    assert len(bursts.scaled(0.5)) == pytest.approx(100, rel=0.2)


def test_a_trace_shorter_than_its_jobs_is_not_varied():
    batch = demand(*((f"j{n}", "a", n / 100, 5, 1) for n in range(6)))
    assert {len(batch.with_seed(seed)) for seed in range(10)} == {6}
    assert "every seed has the same jobs" in said(batch.with_seed(1).jobs())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: generated(stream("a", 0, 1)), "per_day"),
        (lambda: generated({**stream("a", 1, 1), "prioirty": "x"}), "Did you mean 'priority'"),
        (lambda: generated(stream("a", 1, 1), growth=10), "0.1 is 10%"),
        (lambda: len(generated(stream("a", 1e9, 1))), "at most 2,000,000"),
        (lambda: Demand.from_snapshots(b.cluster(b.flavor())), "no Workload"),
    ],
)
def test_bad_demand_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_examples_jobs_all_run_on_the_example():
    result = planner.load(planner.example_path()).replay(planner.example_path("jobs"), existing="clear")
    assert set(result.jobs()["state"]) == {"finished"}
