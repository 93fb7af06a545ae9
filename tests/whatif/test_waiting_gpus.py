"""A workload that waits is counted on a flavor that could hold it, the same one in every answer."""

from pathlib import Path

import planner

CLUSTER = Path(__file__).parents[1] / "data/forms/capture-v1.json.gz"


def test_whole_gpus_that_wait_are_not_counted_as_the_fleets_mean_unit():
    outcome = planner.load(CLUSTER).what_if(planner.Scenario("more").submit(queue="vision", gpus=2, count=4))
    assert outcome.counts() == {"blocked": 2, "admitted": 2}
    assert list(outcome.changes()["gpus"]) == [2] * 4
    assert outcome.after.quota.totals()["waiting"] == outcome.after.overview.totals()["waiting"] == 10


def test_nothing_waits_on_a_flavor_that_has_none_of_what_it_asks_for():
    tolerant = {"tolerations": [{"operator": "Exists"}], "resources": {"amd.com/gpu": 8}}
    after = planner.load(CLUSTER).what_if(planner.Scenario("amd").submit(queue="research", **tolerant)).after
    rows = after.quota("amd.com/gpu")
    assert dict(zip(rows["flavor"], rows["waiting"], strict=True)) == {"gke-a100": 0, "h100": 0, "mi300x": 8}
