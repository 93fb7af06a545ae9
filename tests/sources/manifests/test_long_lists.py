"""A long JSON list is read in pieces, with the same result or error as when it is read whole."""

import copy
import gzip
import json
from random import Random

import pytest

from benchmarks.fleets import Fleet, Size
from planner.errors import InputError
from planner.sources.manifests import collect, documents, files
from planner.sources.manifests.load import read_inputs

ITEMS = [item for item in Fleet(Size(10, waiting=8)) if item["kind"] in ("Namespace", "Node", "Pod", "Workload")][::6]
PODS = [{"metadata": pod["metadata"], "spec": pod["spec"]} for pod in ITEMS if pod["kind"] == "Pod"]
KUBECTL = json.dumps({"apiVersion": "v1", "items": ITEMS, "kind": "List", "metadata": {}}, indent=4)
LINES = '{"apiVersion":"v1","kind":"List","items":[\n%s\n]}\n' % ",\n".join(map(json.dumps, ITEMS))  # noqa: UP031
PAGE = {"kind": "PodList", "apiVersion": "v1", "items": PODS, "metadata": {"continue": "next"}}
FORMS = {
    "kubectl": KUBECTL,
    "an item on each line": LINES,
    "one page from the API": json.dumps(PAGE, separators=(",", ":")),
    "two lists and an error": f"{KUBECTL}\nError from server (Forbidden): no\n{LINES}",
}


def outcome(path):
    try:
        loaded = read_inputs([path])
    except InputError as error:
        return str(error)
    snapshot = loaded.snapshot
    return {kind: snapshot.of_kind(kind) for kind in snapshot.kinds}, snapshot.provenance, loaded.inputs, loaded.caveats


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """Return a function that gives the outcome in pieces, the outcome whole, and the most bytes parsed at once."""
    monkeypatch.setattr(files, "_BLOCK", 3000)

    def read(data):
        (path := tmp_path / "dump.json").write_bytes(data)
        sizes, parse = [0], documents.Documents._json_document

        def noting_size(self, *span):
            sizes.append(len(self._data))
            return parse(self, *span)

        with monkeypatch.context() as patch:
            patch.setattr(files, "LONG_FILE", 5000)
            patch.setattr(documents.Documents, "_json_document", noting_size)
            in_pieces = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(collect, "_BATCH", 1)
            return in_pieces, outcome(path), max(sizes)

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_cluster_and_is_never_held_whole(both_ways, form, pack):
    in_pieces, whole, held = both_ways(pack(FORMS[form].encode()))
    assert in_pieces == whole
    assert len(whole[0]["Pod"]) == len(PODS)
    assert held < len(FORMS[form]) / 2


def test_a_list_whose_items_take_their_kind_from_its_end_is_read_whole(both_ways):
    in_pieces, whole, _ = both_ways(json.dumps(PAGE, indent=2, sort_keys=True).encode())
    assert in_pieces == whole
    assert len(whole[0]["Pod"]) == len(PODS)


@pytest.mark.parametrize("form", ["kubectl", "an item on each line"])
def test_a_damaged_list_gives_the_same_error_on_the_same_line(both_ways, form):
    random, text, errors = Random(1), FORMS[form], 0
    for _ in range(25):
        at = random.randrange(len(text))
        damaged = text[:at] + random.choice(["", *(mark + text[at:] for mark in ('"', "}", "]", "1"))])
        in_pieces, whole, _ = both_ways(damaged.encode())
        assert in_pieces == whole
        errors += isinstance(whole, str) and "line " in whole
    assert errors > 5


def test_compressed_data_that_is_cut_short_is_refused(both_ways):
    in_pieces, whole, _ = both_ways(gzip.compress(KUBECTL.encode())[:-200])
    assert in_pieces == whole
    assert "damaged or cut short" in whole


@pytest.mark.parametrize("seed", range(3))
def test_odd_items_among_dumped_ones_are_read_as_if_one_by_one(both_ways, seed):
    random, items = Random(seed), copy.deepcopy(ITEMS)
    random.shuffle(items)
    for pod in random.sample([item for item in items if item["kind"] == "Pod"], 6):
        pod["spec"]["tolerations"] = None
    for name in "abc":
        items.insert(
            random.randrange(len(items)), {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        )
        items.insert(random.randrange(len(items)), {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}})
    in_pieces, whole, _ = both_ways(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode())
    assert in_pieces == whole
    assert sum(row["objects"] for row in whole[2]) == len(items)
