"""Real worker processes, and a real Dask cluster on loopback. Only workers that a test started are ever killed."""

import os
import signal
import subprocess
import sys
import threading

import pytest
import yaml

from planner.errors import InputError
from tests.questions.sweep.small import manifests, quota, small

GRID = {"gpus": [4, 8, 12, 16], "queue": ["a", "absent"]}


def deadly(marker):
    """A measure that always ends its own worker at a quota of 8, and ends it once at 12."""
    parent = os.getpid()

    def measure(outcome):
        admitted = outcome.counts().get("admitted", 0)
        print("a measure may print")
        if os.getpid() != parent and (admitted == 1 or (admitted == 2 and not marker.exists())):
            if admitted == 2:
                marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return admitted

    return measure


def assert_only_the_deadly_row_is_lost(table, marker):
    assert marker.exists()
    assert list(table["value"].fillna(-1)) == [0, -1, 2, 3]
    assert ["died" in error for error in table["error"]] == [False, True, False, False]


def test_processes_give_the_same_table():
    here, there = (small().sweep(quota, GRID, workers=workers) for workers in (0, 2))
    assert there.equals(here)
    assert there.attrs == here.attrs


@pytest.mark.parametrize("workers", [1, 2])
def test_a_scenario_that_kills_its_process_loses_no_other(tmp_path, workers):
    table = small().sweep(quota, {"gpus": GRID["gpus"]}, measure=deadly(tmp_path / "once"), workers=workers)
    assert_only_the_deadly_row_is_lost(table, tmp_path / "once")


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(manifests()))
    (tmp_path / "script.py").write_text(
        "import os, planner\n"
        "print('started')\n"
        "table = planner.load('cluster.yaml').sweep([planner.Scenario()], measure=lambda outcome: os.getppid())\n"
        "print(table['value'][0] == os.getpid())\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")


def test_ctrl_c_while_a_worker_starts_prints_no_traceback(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\nif 'LokyProcess-1' in sys.orig_argv:\n    os.killpg(0, signal.SIGINT)\n"
    )
    script = (
        "import contextlib, pickle, signal\n"
        "from planner.base.workers.local_pool import LocalPool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with contextlib.closing(LocalPool(2, pickle.dumps(abs) + bytes(2**20))) as pool:\n"
        "    try:\n"
        "        list(pool.run({0: 0, 1: 1}))\n"
        "    except KeyboardInterrupt:\n"
        "        print('interrupted')\n"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    # In a session of its own, the signal reaches only the script and its workers.
    done = subprocess.run(
        [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=300, start_new_session=True
    )
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize(("hold", "cause"), [(threading.Lock, "cannot pickle"), (Unloadable, "no number")])
def test_a_measure_that_workers_cannot_get_is_refused_with_a_way_out(hold, cause):
    held = hold()

    def measure(outcome):
        return held and len(outcome.changes())

    with pytest.raises(InputError, match=f"{cause}.*workers(=|` to )0"):
        small().sweep(quota, {"gpus": [8, 12]}, measure=measure)
    assert list(small().sweep(quota, {"gpus": [8, 12]}, measure=measure, workers=0)["value"]) == [1, 2]


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    import dask

    settings = {
        "distributed.scheduler.allowed-failures": 1,
        # On a busy machine, LocalCluster would give up on a worker that is slow to restart.
        "distributed.deploy.lost-worker-timeout": "10m",
        "temporary-directory": str(tmp_path_factory.mktemp("dask")),
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client


def test_dask_gives_the_same_table_by_address_and_gets_the_snapshot_once(dask_cluster, monkeypatch):
    cluster, client = dask_cluster
    source, pickled = small(), []
    state_of = type(source.snapshot).__getstate__
    monkeypatch.setattr(type(source.snapshot), "__getstate__", lambda self: pickled.append(1) or state_of(self))
    there, here = source.sweep(quota, GRID, dask=cluster.scheduler_address), source.sweep(quota, GRID, workers=0)
    assert there.equals(here)
    assert there.attrs == here.attrs
    assert len(pickled) == 1
    assert not [name for name in cluster.scheduler.worker_plugins if "planner" in name]
    assert client.status == "running"


def test_dask_survives_workers_that_are_killed_midway(dask_cluster, tmp_path):
    _, client = dask_cluster
    table = small().sweep(quota, {"gpus": GRID["gpus"]}, measure=deadly(tmp_path / "once"), dask=client)
    assert_only_the_deadly_row_is_lost(table, tmp_path / "once")
    assert client.status == "running"


def test_a_dask_cluster_without_workers_does_not_hang(dask_cluster, monkeypatch):
    import distributed

    monkeypatch.setattr("planner.base.workers.dask_pool.NO_WORKERS_SECONDS", 0.1)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        assert "no workers" in small().sweep([quota(8)], dask=empty)["error"][0]


def test_what_is_not_a_dask_cluster_is_bad_input():
    pytest.importorskip("distributed", reason="the dask extra is not installed")
    for given in (True, ""):
        with pytest.raises(InputError, match="not a Dask cluster"):
            small().sweep([quota(8)], dask=given)
