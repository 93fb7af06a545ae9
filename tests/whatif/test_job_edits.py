"""What Kueue 0.19 does with a job after it is submitted: edits, resizes, rollouts, lost pods and refusals."""

import copy
from pathlib import Path

import pytest

import planner
from planner.errors import InputError
from planner.kube.yaml_text import parse_document
from tests import builders as b
from tests import recordings
from tests.test_recordings import read_all

INPUTS = Path(__file__).parents[1] / "data/manifests"
QUEUE, PRIORITY, ELASTIC = (f"kueue.x-k8s.io/{name}" for name in ("queue-name", "priority-class", "elastic-job"))
JOB_SET = "jobset.x-k8s.io/v1alpha2"


@pytest.fixture
def whatif(run_planner):
    def run(folder, *files, version="0.19.2", option="-f", more=()):
        named = [word for name in files for word in (option, INPUTS / folder / name)]
        return run_planner("whatif", INPUTS / folder / "cluster.yaml", *named, "--kueue-version", version, *more)

    return run


def last_states(result):
    return sorted(each["state"] for each in result.json()["steps"][-1]["workloads"])


def small(gpus=8, *more):
    preemption = {"withinClusterQueue": "LowerPriority"}
    nodes = [b.node("n1"), b.node("n2")]
    return b.cluster(nodes, b.flavor(), b.team("ml", gpus, preemption=preemption), b.priority_class("high", 9), *more)


def held(outcome):
    """Each workload's state, the GPUs that it is admitted with, and its placed pods."""
    return sorted(
        (each["state"], sum(int(part["usage"].get(b.GPU, 0)) for part in each["pod_sets"]), each["pods_placed"] or 0)
        for each in outcome.to_dict()["steps"][-1]["workloads"]
    )


def gpus_in_use(outcome):
    usage = outcome.to_dict()["steps"][-1]["usage"]
    return sum(int(used.get(b.GPU, 0)) for flavors in usage.values() for used in flavors.values())


def template(gpus, labels=None, image="example"):
    spec = b.pod_spec(gpus, restartPolicy="Always")
    spec["containers"][0]["image"] = image
    return {"metadata": {"labels": labels or {}}, "spec": spec}


def serving(kind, replicas, gpus=2, *, image="example", labels=None, pod_labels=None, **spec):
    spec |= {"replicas": replicas, "template": template(gpus, pod_labels, image)}
    return b.manifest("apps/v1", kind, "llm", "ml", {QUEUE: "main"} if labels is None else labels, spec=spec)


def leader_worker_set(replicas, size=2, gpus=1):
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": size, "workerTemplate": template(gpus)}}
    return b.manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", "ml", {QUEUE: "main"}, spec=spec)


def member(name, total=2, gpus=4, **annotations):
    labels = {QUEUE: "main", "kueue.x-k8s.io/pod-group-name": "g"}
    marks = {f"kueue.x-k8s.io/{key.replace('_', '-')}": value for key, value in annotations.items()}
    marks["kueue.x-k8s.io/pod-group-total-count"] = str(total)
    return b.manifest("v1", "Pod", name, "ml", labels, marks, spec=b.pod_spec(gpus))


def marked(made, labels=None, annotations=None):
    made = copy.deepcopy(made)
    for part, added in (("labels", labels), ("annotations", annotations)):
        made["metadata"][part] = (made["metadata"].get(part) or {}) | (added or {})
    return made


def elastic(pods):
    made = marked(b.job("ml/train", 2, pods=pods), annotations={ELASTIC: "true"})
    made["spec"]["completions"] = 100
    return made


def then(scenario, **step):
    """The scenario with a `finish` or `delete` of `Kind name` in the namespace ml."""
    ((verb, target),) = step.items()
    kind, name = target.split()
    return getattr(scenario, verb)(kind, f"ml/{name}")


def test_a_queue_label_on_the_pod_template_queues_each_pod(whatif):
    result = whatif("queue-label-on-pod-template", "deployment.yaml", more=("--json", "--fail-on", "any"))
    assert (result.status, last_states(result)) == (1, ["admitted", "admitted", "pending"])


def test_so_it_does_for_a_job():
    job = b.job("ml/train", 4, pods=3, queue=None)
    job["spec"]["template"]["metadata"]["labels"] = {QUEUE: "main"}
    assert held(small().what_if(b.submit(job))) == [("admitted", 4, 1), ("admitted", 4, 1), ("pending", 0, 0)]
    assert held(small().what_if(then(b.submit(job), finish="Job train"))) == []


def test_a_deployments_pods_take_the_priority_of_their_template():
    outcome = small().what_if(b.submit(b.job("ml/low", 8), serving("Deployment", 1, pod_labels={PRIORITY: "high"})))
    assert held(outcome) == [("admitted", 2, 1), ("pending", 0, 0)]


def test_a_pod_is_gated_for_good_where_its_integration_is_only_implied(whatif):
    result = whatif("pod-integration-implicit", "pod.yaml", more=("--json", "--fail-on", "any"))
    assert (result.status, last_states(result)) == (1, [])
    assert "pod is not in integrations.frameworks" in result.out


@pytest.mark.parametrize(("version", "states"), [("0.14.8", []), ("0.15.0", ["pending"])])
def test_pod_options_hold_until_0_15(whatif, version, states):
    result = whatif("pod-options-selector", "pod.yaml", version=version, more=("--json",))
    assert last_states(result) == states
    assert ("fails integrations.podOptions.podSelector" in result.out) == (not states)


def test_a_ray_worker_group_has_no_replicas_by_default(whatif):
    result = whatif("ray-replicas-default", "ray.yaml", more=("--json", "--fail-on", "any"))
    (workload,) = result.json()["steps"][-1]["workloads"]
    assert (result.status, [part["count"] for part in workload["pod_sets"]]) == (0, [1, 0])


def test_kueue_overlooks_a_new_selector_of_a_waiting_job(whatif):
    result = whatif("job-edit-dropped", "first.yaml", "edited.yaml", more=("--json",))
    assert last_states(result) == ["pending"]
    assert "delete the job and create it again" in result.out


def test_it_takes_up_the_selector_with_a_new_toleration():
    cluster = b.cluster(b.node("n1", labels={"pool": "a"}), b.flavor(labels={"pool": "a"}), b.team("ml"))
    edited = b.job("ml/x", nodeSelector={"pool": "a"}, tolerations=[{"key": "spot", "operator": "Exists"}])
    assert held(cluster.what_if(b.submit(b.job("ml/x", nodeSelector={"pool": "b"}), edited))) == [("admitted", 1, 1)]


@pytest.mark.parametrize(
    ("folder", "files", "field"),
    [
        ("job-edit-dropped", ("edited.yaml", "bigger.yaml"), "spec.template"),
        ("statefulset-resize", ("first.yaml", "resized.yaml"), "spec.replicas"),
        ("webhook-refusals", ("elastic-required.yaml",), "podset-required-topology"),
        ("webhook-refusals", ("elastic-jobset.yaml",), ELASTIC),
    ],
)
def test_a_refusal_names_the_field(whatif, folder, files, field):
    result = whatif(folder, *files)
    assert result.status == 2
    assert field in result.err


JOB = b.job("ml/train", pods=2)
PARTIAL = marked(b.job("ml/train", pods=4), annotations={"kueue.x-k8s.io/job-min-parallelism": "1"})


@pytest.mark.parametrize(
    ("manifests", "field"),
    [
        ([marked(JOB, {"kueue.x-k8s.io/max-exec-time-seconds": "0"})], "max-exec-time-seconds"),
        ([marked(JOB, annotations={"kueue.x-k8s.io/admission-gated-by": "budget"})], "admission-gated-by"),
        ([marked(JOB, annotations={"kueue.x-k8s.io/job-completions-equal-parallelism": "true"})], "Indexed"),
        ([marked(member("a", 1), {"kueue.x-k8s.io/prebuilt-workload-name": "other"})], "prebuilt-workload-name"),
        ([marked(serving("Deployment", 1), annotations={ELASTIC: "true"})], ELASTIC),
        (
            [serving("Deployment", 1, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 0}})],
            "maxUnavailable",
        ),
        ([JOB, marked(JOB, annotations={ELASTIC: "true"})], ELASTIC),
        ([JOB, marked(JOB, annotations={"kueue.x-k8s.io/admission-gated-by": "example.com/a"})], "admission-gated-by"),
        ([JOB, b.job("ml/train", pods=2, queue=None)], QUEUE),
        ([PARTIAL, PARTIAL | {"spec": PARTIAL["spec"] | {"parallelism": 3}}], "spec.parallelism"),
        ([serving("Deployment", 1), serving("Deployment", 1, labels={QUEUE: "other"})], QUEUE),
        ([serving("Deployment", 1, labels={}), serving("Deployment", 1)], QUEUE),
        ([serving("StatefulSet", 1), serving("StatefulSet", 1, gpus=4)], "spec.template.spec"),
        ([leader_worker_set(1), leader_worker_set(1, size=3)], "size"),
        ([leader_worker_set(1), leader_worker_set(1, gpus=2)], "spec.leaderWorkerTemplate"),
    ],
)
def test_what_the_webhooks_refuse(manifests, field):
    with pytest.raises(InputError, match=field):
        small().what_if(b.submit(manifests))


def test_a_stateful_set_outside_kueue_resizes_freely():
    outcome = small().what_if(b.submit(*(serving("StatefulSet", count, labels={}) for count in (1, 3))))
    assert list(outcome.changes()["gpus"]) == [6]


@pytest.mark.parametrize("case", recordings.cases("kinds"), ids=lambda case: case.name)
def test_a_manifest_applied_again_changes_nothing(case):
    """By then the cluster holds it with the API server's defaults and what Kueue injected."""
    if case.final is None:
        pytest.skip("no dump was kept after the last step")
    steps = parse_document(case.scenario.read_text())["steps"]
    last = {(item["kind"], item["metadata"]["name"]): item for step in steps for item in step.get("apply", ())}
    kept = {(item["kind"], item["metadata"]["name"]): item for item in read_all(case.final)}
    again = [item for name, item in last.items() if name in kept and "deletionTimestamp" not in kept[name]["metadata"]]
    outcome = planner.load(case.final).what_if(b.submit(again))
    assert outcome.changes().empty


def test_a_preempted_pod_group_waits_for_new_pods(whatif):
    result = whatif("pod-group-after-preemption", "scenario.yaml", option="--scenario", more=("--json",))
    assert last_states(result) == ["pending"]


def test_it_queues_again_once_all_of_them_are_there():
    scenario = then(b.submit(member("a"), member("b"), b.job("ml/urgent", 8, priority="high")), finish="Job urgent")
    assert held(small().what_if(scenario.apply(member("c")))) == [("pending", 0, 0)]
    assert held(small().what_if(scenario.apply(member("c")).apply(member("a")))) == [("admitted", 8, 2)]


def test_an_unretriable_group_ends_when_it_is_preempted():
    scenario = b.submit(member("a", retriable_in_group="false"), member("b"), b.job("ml/urgent", 8, priority="high"))
    assert held(small().what_if(scenario)) == [("admitted", 8, 1)]


def test_a_group_keeps_its_quota_for_the_replacement_of_a_deleted_pod():
    scenario = then(b.submit(member("a"), member("b")), delete="Pod a")
    assert held(small().what_if(scenario)) == [("admitted", 8, 1)]
    assert held(small().what_if(then(scenario, delete="Pod b"))) == [("admitted", 8, 0)]
    assert held(small().what_if(scenario.apply(member("c")).apply(member("too-many")))) == [("admitted", 8, 2)]


@pytest.mark.parametrize(("serves", "gpus"), [("false", 4), ("true", 8)])
def test_only_a_serving_group_keeps_the_quota_of_a_pod_that_succeeds(serves, gpus):
    scenario = then(b.submit(*(member(name, pod_group_serving=serves) for name in "ab")), finish="Pod a")
    assert gpus_in_use(small().what_if(scenario)) == gpus


@pytest.mark.parametrize(
    ("quota", "strategy", "expected"),
    [
        (4, {}, [("admitted", 2, 1)] * 2 + [("pending", 0, 0)]),
        (8, {}, [("admitted", 3, 1)] * 2),
        (4, {"type": "Recreate"}, [("admitted", 3, 1), ("pending", 0, 0)]),
        (6, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}, [("admitted", 3, 1)] * 2),
    ],
)
def test_a_rollout_goes_as_far_as_its_strategy_and_the_quota_allow(quota, strategy, expected):
    scenario = b.submit(*(serving("Deployment", 2, gpus, strategy=strategy) for gpus in (2, 3)))
    assert held(small(quota).what_if(scenario)) == expected


def test_a_new_image_needs_a_surge_pod_until_it_is_rolled_back():
    first, second = (serving("Deployment", 2, image=image) for image in ("one", "two"))
    assert held(small(4).what_if(b.submit(first, second))) == [("admitted", 2, 1)] * 2 + [("pending", 0, 0)]
    assert held(small(4).what_if(b.submit(first, second, first))) == [("admitted", 2, 1)] * 2


def test_a_deployment_outside_kueue_replaces_its_pods_too():
    outcome = small().what_if(b.submit(*(serving("Deployment", 2, gpus, labels={}) for gpus in (1, 3))))
    assert list(outcome.changes()["gpus"]) == [6]


def test_scaling_a_stateful_set_to_zero_harms_nothing():
    cluster = small().what_if(b.submit(serving("StatefulSet", 3))).after
    outcome = cluster.what_if(b.submit(serving("StatefulSet", 0)))
    assert (held(outcome), list(outcome.changes()["change"])) == ([("pending", 0, 0)], ["deleted"])


def test_a_stateful_set_comes_back_with_the_workload_that_it_had():
    def scaled(*counts):
        return held(small().what_if(b.submit([serving("StatefulSet", count) for count in counts])))

    assert scaled(3, 0, 2) == [("admitted", 6, 2)]
    assert scaled(3, 0, 4) == []


def test_a_leader_worker_set_loses_its_last_groups():
    cluster = small(16, b.node("n3")).what_if(b.submit(leader_worker_set(12, size=1))).after
    left = b.states(cluster.what_if(b.submit(leader_worker_set(3, size=1))).after)
    assert sorted(name.split("-")[-2] for name in left) == ["0", "1", "2"]


def test_without_its_gate_a_leader_worker_set_grows_beyond_its_quota():
    cluster = small(
        8,
        b.configuration(
            featureGates={"LWSImmutableGroupSize": False},
            integrations={"frameworks": ["leaderworkerset.x-k8s.io/leaderworkerset"]},
        ),
    )
    outcome = cluster.what_if(b.submit(leader_worker_set(1), leader_worker_set(1, size=3)))
    assert gpus_in_use(outcome) == 2
    assert any("its quota stays the same" in message for message in outcome.caveats()["message"])


def test_the_gated_pods_of_a_deleted_deployment_go_with_it():
    cluster = planner.load(recordings.case("kinds/jobs-without-a-queue-name").final)
    after = cluster.what_if(planner.Scenario("test").delete("Deployment", "research/llm")).after
    assert sum("llm" in name for name in b.states(cluster)) == 2
    assert not any("llm" in name for name in b.states(after))


def test_a_job_set_gives_back_the_quota_of_finished_replicas():
    part = {"name": "workers", "replicas": 2, "template": {"spec": b.job("ml/x", 2, pods=2)["spec"]}}
    job_set = b.manifest(JOB_SET, "JobSet", "train", "ml", {QUEUE: "main"}, spec={"replicatedJobs": [part]})
    half = job_set | {"status": {"replicatedJobsStatus": [{"name": "workers", "succeeded": 1}]}}
    outcome = small().what_if(b.submit(job_set, b.job("ml/next", 4), half))
    assert (held(outcome), gpus_in_use(outcome)) == ([("admitted", 4, 1), ("admitted", 8, 2)], 8)


def test_an_elastic_job_runs_on_while_it_waits_to_grow():
    assert held(small().what_if(b.submit(elastic(2), elastic(5)))) == [("admitted", 4, 2), ("pending", 0, 0)]
    assert held(small().what_if(b.submit(elastic(2), elastic(5), elastic(4)))) == [("admitted", 8, 4)]


def test_an_elastic_job_shrinks_in_place():
    outcome = small().what_if(b.submit(elastic(4), b.job("ml/next", 4), elastic(2)))
    assert (held(outcome), gpus_in_use(outcome)) == ([("admitted", 4, 1), ("admitted", 8, 2)], 8)


def test_an_elastic_job_grows_only_on_its_own_flavor():
    quotas = {name: {"cpu": 100, b.GPU: gpus} for name, gpus in (("a", 4), ("b", 16))}
    cluster = b.cluster(b.node("n1"), b.node("n2"), b.flavor("a"), b.flavor("b"), b.team("ml", quotas=quotas))
    assert held(cluster.what_if(b.submit(elastic(2), elastic(3)))) == [("admitted", 4, 2), ("pending", 0, 0)]


def test_each_elastic_job_that_cannot_grow_is_judged_on_its_own_flavor():
    def jobs(pods):
        return [elastic(pods) | {"metadata": elastic(pods)["metadata"] | {"name": name}} for name in "xy"]

    quotas = {name: {"cpu": 100, b.GPU: gpus} for name, gpus in (("a", 4), ("b", 16))}
    cluster = b.cluster(b.node("n", 64), b.flavor("a"), b.flavor("b"), b.team("ml", quotas=quotas), jobs(2))
    on_a, on_b = cluster.what_if(b.submit(jobs(9))).after.pending().itertuples()
    assert (on_a.never, on_b.never) == (True, False)
    assert "flavor a: 14 requested, above the maximum capacity of 4" in on_a.reason
    assert "flavor b, 2 more needed" in on_b.reason
