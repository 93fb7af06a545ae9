from random import Random

import pytest

from planner.admission.tas.cache import TopologyCache
from planner.admission.tas.model import TopologyUse
from planner.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from planner.kube.taints import Toleration
from tests.admission.tas.builders import (
    GPU,
    HOST,
    cache_of,
    capacity_by_level,
    flavor,
    gates,
    node_at,
    outcome,
    pods,
    snapshot_of,
    use,
)

TAINT = {"key": "faulty", "value": "true", "effect": "NoSchedule"}


def room(cache, asked=None, *, empty=False):
    return {path[-1]: count for path, count in capacity_by_level(cache, asked or pods(1), empty=empty)[HOST].items()}


def affinity(*requirement):
    return NodeSelector((NodeSelectorTerm((Requirement(*requirement),)),))


@pytest.fixture(params=["before first use", "after first use"])
def cache(request):
    cache = cache_of({"b/r/a": 4, "b/r/b": 4}, flavor("other"))
    if request.param == "after first use":
        cache.place([pods(1), pods(1, name="more", on="other")])
    return cache


def test_booked_usage_is_seen_by_overlapping_flavors(cache):
    cache.book(use(a=3, vanished=1))
    assert room(cache) == room(cache, pods(1, on="other")) == {"a": 1, "b": 4}


def test_simulated_usage_is_seen_by_its_own_flavor_only(cache):
    cache.book(use(a=3))
    cache.simulate(use(a=3), -1)
    cache.simulate(use(b=1))
    assert (room(cache), room(cache, pods(1, on="other"))) == ({"a": 4, "b": 3}, {"a": 1, "b": 4})


def test_an_empty_cluster_keeps_its_foreign_pods(cache):
    cache.add_foreign("a", {GPU: 1, "pods": 1})
    cache.add_foreign("b", {"pods": 1}, 109)
    cache.book(use(a=2))
    assert (room(cache), room(cache, empty=True)) == ({"a": 1, "b": 1}, {"a": 3, "b": 1})


def test_pod_sets_on_overlapping_flavors_go_in_flavor_order(cache):
    placed = cache.place([pods(3, on="other"), pods(3, name="second")])
    assert (outcome(placed, "second"), outcome(placed)) == ({"a": 3}, {"b": 3})


def test_usage_is_private_without_the_overlap_gate():
    cache = cache_of({"b/r/a": 4}, flavor("other"), gates(TASHandleOverlappingFlavors=False))
    cache.book(use(a=3))
    assert (room(cache), room(cache, pods(1, on="other"))) == ({"a": 1}, {"a": 4})


def test_rack_level_flavors_never_share():
    cache = cache_of({"b/r/a": 4}, flavor("other"), levels=("rack",))
    cache.book(use(r=4))
    assert outcome(cache.place([pods(4, on="other")])) == {"r": 4}
    assert "any of 1" in outcome(cache.place([pods(1)]))


def test_usage_outlives_a_node():
    before = snapshot_of({"b/r/a": 4, "b/r/b": 4})
    cache = TopologyCache(before)
    cache.book(use(a=1))
    cache.follow(before.changed(remove=[("Node", "a")]))
    assert room(cache) == {"b": 4}
    cache.add_foreign("a", {GPU: 1, "pods": 1})
    cache.follow(before)
    assert room(cache) == {"a": 2, "b": 4}


def test_nodes_with_one_hostname_label_are_one_leaf():
    cache = cache_of({}, node_at("b/r/a", name="first"), node_at("b/r/a", name="second"))
    cache.add_foreign("second", {GPU: 1, "pods": 1})
    assert room(cache) == {"a": 7}


def test_the_recheck_keeps_the_quirks_of_kueue(cache):
    cache.book(use(a=3))
    cache.add_foreign("b", {"pods": 1}, 110)
    assert not cache.fits([use(a=2)])
    assert not cache.fits([use(vanished=1)])
    assert cache.fits([use(a=1), use(a=1)]), "pod sets are tested one by one"
    assert cache.fits([use(b=1)]), "the pods slot is overlooked"
    assert not cache.fits([TopologyUse("gpu", {}, {("a",): 1})]), "no request, no room"


def test_flavors_on_a_node_need_its_labels_but_not_its_health():
    cache = cache_of({}, flavor("h100", nodeLabels={"model": "h100"}), flavor("plain", topologyName=""))
    assert cache.flavors_on(node_at("b/r/a", ready="False")) == ["gpu"]
    assert cache.flavors_on(node_at("b//a", labels={"model": "h100"})) == []
    assert cache.levels("plain") == ()


MIXED = (
    node_at("b/r/a", labels={"disk": "ssd"}),
    node_at("b/r/b", labels={"disk": "hdd"}),
    node_at("b/r/c", taints=[TAINT]),
)
TOLERANT = (Toleration("faulty", "Exists"),)


@pytest.mark.parametrize(
    ("filters", "hosts"),
    [
        ({}, "ab"),
        ({"tolerations": TOLERANT}, "abc"),
        ({"on": "tolerant"}, "abc"),
        ({"tolerations": TOLERANT, "node_selector": {"disk": "ssd"}}, "a"),
        ({"tolerations": TOLERANT, "affinity": affinity("disk", "NotIn", ("ssd",))}, "bc"),
    ],
)
def test_node_filters(filters, hosts):
    cache = cache_of({}, *MIXED, flavor("tolerant", tolerations=[{"operator": "Exists"}]))
    assert [host for host, count in room(cache, pods(1, **filters)).items() if count] == list(hosts)


def test_nothing_is_filtered_unless_the_lowest_level_is_the_hostname():
    cache = cache_of({}, *MIXED, levels=("rack",))
    assert outcome(cache.place([pods(12, node_selector={"disk": "not valid"})])) == {"r": 12}


@pytest.mark.parametrize(
    ("filters", "problem"),
    [
        ({"node_selector": {"disk": "very fast"}}, "'very fast' is not a valid label value"),
        ({"affinity": affinity("disk", "In")}, "In needs at least one value"),
    ],
)
def test_an_invalid_selector_is_named(filters, problem):
    assert problem in outcome(cache_of({}, *MIXED).place([pods(1, **filters)]))


def test_an_explanation_counts_each_node_once():
    good = {"model": "h100", "disk": "ssd"}
    cache = cache_of(
        {"b/r1/other-model": 4},
        flavor("gpu", nodeLabels={"model": "h100"}),
        node_at("b//no-rack", labels=good, ready="False"),
        node_at("b/r1/down", labels=good, ready="Unknown", unschedulable=True),
        node_at("b/r1/cordoned", labels=good, unschedulable=True),
        node_at("b/r1/tainted", labels={"model": "h100"}, taints=[TAINT]),
        node_at("b/r1/no-disk", labels={"model": "h100"}),
        node_at("b/r1/old", labels={**good, "old": "yes"}),
        node_at("b/r1/full", 0, labels=good),
        node_at("b/r1/crowded", labels=good, allocatable={"pods": "0"}),
        node_at("b/r1/x", 3, labels=good),
        node_at("b/r2/y", 2, labels=good),
        node_at("b/r2/z", 2, labels=good),
    )
    filters = {"node_selector": {"disk": "ssd"}, "affinity": affinity("old", "DoesNotExist")}
    assert cache.explain([pods(4, required="rack", **filters)]) is None
    explanation = cache.explain([pods(5, required="rack", **filters)])
    assert explanation.message == (
        'topology "tree" allows to fit only 4 out of 5 pod(s). Total nodes: 8; excluded: affinity: 1, nodeSelector: 1, '
        'resource "nvidia.com/gpu": 1, resource "pods": 1, taint "faulty=true:NoSchedule": 1'
    )
    assert [(best.level, best.pods) for best in explanation.best] == [("block", 7), ("rack", 4), (HOST, 3)]
    assert str(explanation) == (
        'topology "tree" allows to fit only 4 out of 5 pod(s). Of the flavor\'s 11 nodes: 1 without the label rack, '
        "1 not ready, 1 cordoned, 1 with the taint faulty=true:NoSchedule, 1 outside the node selector, "
        "1 outside the node affinity, 1 with insufficient nvidia.com/gpu, 1 with insufficient pods. "
        "There is room for 7 in block b"
    )


def test_kueue_counts_racks_where_the_explanation_counts_nodes():
    explanation = cache_of({"b/r/a": 1, "b/r/b": 1}, levels=("rack",)).explain([pods(1, gpus=3)])
    assert explanation.message.endswith(f'Total nodes: 1; excluded: resource "{GPU}": 1')
    assert explanation.removed == (("resource", GPU, 2),)


def test_capacity_by_level_counts_whole_slices():
    cache = cache_of({"b/r1/a": 3, "b/r1/b": 3, "b/r2/c": 1})
    assert capacity_by_level(cache, pods(2, slices=[(HOST, 2)])) == {
        "block": {("b",): 4},
        "rack": {("b", "r1"): 4, ("b", "r2"): 0},
        HOST: {("b", "r1", "a"): 2, ("b", "r1", "b"): 2, ("b", "r2", "c"): 0},
    }


@pytest.mark.parametrize("seed", range(5))
def test_usage_that_is_summed_late_equals_usage_that_was_followed_all_along(seed):
    random, held = Random(seed), []
    followed, late = (cache_of({"b/r/a": 100, "b/r/b": 100}, flavor("other")) for _ in range(2))
    room(followed)
    for step in range(40):
        if held and random.random() < 0.4:
            change = held.pop(random.randrange(len(held))), -1
        else:
            held.append(use(a=random.randint(1, 3), b=1))
            change = held[-1], 1
        followed.book(*change)
        late.book(*change)
        if step == 20:
            room(late, pods(1, on="other"))
    assert room(late) == room(followed)
    assert room(late)["b"] == 100 - len(held)
