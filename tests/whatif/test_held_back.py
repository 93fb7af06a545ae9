"""An edit that lets a workload fit, and yet admits nothing, says why."""

import planner
from tests import builders as b


def warnings_after_raising_the_limit(gpus):
    owners = b.team("owners", 8, cohort="c", queueingStrategy="StrictFIFO")
    visitors = b.team("visitors", cohort="c", quotas={"default": {b.GPU: (0, 0, None), "cpu": 1000}})
    jobs = [b.job("owners/a", 4), b.job("owners/b", 8), b.job("visitors/spare", gpus)]
    cluster = b.cluster(b.flavor(), b.node("n0"), b.node("n1"), owners, visitors, jobs)
    outcome = cluster.what_if(planner.Scenario().set_quota("visitors", resource=b.GPU, borrowing_limit=8))
    assert "admitted" not in outcome.counts()
    return [caveat.message for caveat in outcome._caveats if caveat.subject == "visitors/spare"]


def test_a_workload_that_fits_names_the_head_that_holds_it_back():
    (message,) = warnings_after_raising_the_limit(2)
    assert message.startswith("visitors/spare still waits: it fits, but owners/b, the blocked head")


def test_a_workload_that_lacks_quota_needs_no_caveat():
    assert warnings_after_raising_the_limit(6) == []
