import pytest

from planner.errors import InputError
from planner.kube.quantity import parse_quantity
from planner.sizing.policy import ContainerSettings, read_policy

REQUESTS = {"cpu": "200m", "memory": "1Gi"}
ENTRY = {"workload": "kube-apiserver", "container": "kube-apiserver", "requests": REQUESTS}


def policy(memory="101", **fields):
    data = {"defaultRequests": {"cpu": "25m", "memory": memory}, "goMemoryLimitPercent": 90, "memoryLimitMultiplier": 3}
    return read_policy({key: value for key, value in (data | fields).items() if value is not None})


def texts(quantities):
    return {name: str(quantity) for name, quantity in quantities.items()}


def test_a_listed_container_gets_its_entry_and_keeps_its_other_resources():
    rules = policy(containers=[ENTRY | {"goMemoryLimitPercent": 80, "goMaxProcs": 2}])
    old = {"cpu": parse_quantity("2"), "a/nic": parse_quantity("1")}
    after = rules.apply("kube-apiserver", "kube-apiserver", ContainerSettings(old, old, {"GOMAXPROCS": "9", "A": "b"}))
    assert texts(after.requests) == REQUESTS | {"a/nic": "1"}
    assert texts(after.limits) == {"memory": "3Gi", "a/nic": "1"}
    assert after.env == {"GOMEMLIMIT": "858993459", "GOMAXPROCS": "2", "A": "b"}
    assert rules.apply("kube-apiserver", "kube-apiserver", after) == after


def test_an_unlisted_container_is_lowered_to_the_default():
    before = ContainerSettings({"memory": parse_quantity("600Mi")}, env={"GOMAXPROCS": "7"})
    after = policy(containers=[ENTRY], cpuLimitPolicy="EqualsRequest").apply("kube-apiserver", "sidecar", before)
    assert (texts(after.requests), texts(after.limits)) == (
        {"cpu": "25m", "memory": "101"},
        {"cpu": "25m", "memory": "303"},
    )
    assert after.env == {"GOMEMLIMIT": "90", "GOMAXPROCS": "7"}


def test_a_percentage_of_0_removes_gomemlimit():
    rules = policy(containers=[ENTRY | {"goMemoryLimitPercent": 0}])
    assert rules.apply("kube-apiserver", "kube-apiserver", ContainerSettings(env={"GOMEMLIMIT": "1GiB"})).env == {}


def test_the_largest_request_loses_no_digit():
    assert policy(str(2**63 - 1), memoryLimitMultiplier=1).apply("a", "b").env == {"GOMEMLIMIT": "8301034833169298226"}


@pytest.mark.parametrize(
    ("memory", "percent", "limit"),
    [
        *(("64Mi", 110, "71Mi"), ("1Gi", 110, "1127Mi"), ("10Mi", 110, "11Mi"), ("1", 110, "1Mi")),
        *(("10485760.1", 110, "12Mi"), ("100Mi", 110, "110Mi"), ("100M", 100, "96Mi")),
    ],
)
def test_a_percentage_rounds_up_to_a_mebibyte(memory, percent, limit):
    rules = policy(memory, memoryLimitMultiplier=None, memoryLimitPercent=percent)
    assert str(rules.apply("a", "b").limits["memory"]) == limit


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"memory": "4Ei"}, "defaultRequests.memory: its memory limit would exceed"),
        ({"memory": "0"}, "defaultRequests.memory: 0 is not a request"),
        ({"memoryLimitPercent": 110}, "exactly one"),
        ({"memoryLimitMultiplier": None}, "exactly one"),
        ({"memoryLimitMultiplier": 17}, "memoryLimitMultiplier: 17 is out of range"),
        ({"goMemoryLimitPercent": 0}, "goMemoryLimitPercent: 0 is out of range"),
        ({"goMemoryLimitPercent": None}, "goMemoryLimitPercent: it is missing"),
        ({"cpuLimitPolicy": ""}, "cpuLimitPolicy: '' is not a known value"),
        ({"containers": []}, "containers: it has 0 entries"),
        ({"containers": [ENTRY, ENTRY]}, r"containers\[1\]: .* is listed twice"),
        ({"containers": [ENTRY | {"goMaxProcs": 0}]}, r"containers\[0\].goMaxProcs: 0 is out of range"),
        ({"containers": [ENTRY | {"requests": {"cpu": "1", "memory": "4Ei"}}]}, "requests.memory: its memory limit"),
    ],
)
def test_an_invalid_policy_is_refused(fields, message):
    with pytest.raises(InputError, match=f"^containerResourcePolicy.*{message}"):
        policy(**fields)
