import bz2
import copy
import gzip
import io
import json
import lzma
import shutil
import zipfile
from itertools import permutations
from pathlib import Path

import pytest

import planner
from planner.capacity.holders import gpu_ledger
from planner.errors import InputError
from planner.kube.yaml_text import dump_documents
from planner.snapshot.settings import kueue_settings
from planner.sources.manifests.coverage import missing_kinds
from planner.sources.manifests.load import read_inputs, read_manifests
from planner.whatif.dump import state_of
from planner.whatif.world import World
from tests.sources.builders import as_list, contents, find, write

COMPLETE_FORMS = "list-yaml per-kind managed-fields raw-api v1beta1 must-gather support-bundle powershell warning-line"
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": {"capacity": {"cpu": "8"}}}


@pytest.fixture(scope="module")
def expected(forms):
    found = contents(read_inputs([forms / "list-json"]).snapshot)
    assert len(found) == 103
    return found


@pytest.mark.parametrize("form", COMPLETE_FORMS.split())
def test_every_form_gives_the_same_objects(forms, expected, form):
    loaded = read_inputs([forms / form])
    assert contents(loaded.snapshot) == expected
    assert set(missing_kinds(loaded.snapshot)) <= {"LimitRange"}
    assert "s3cr3t" not in repr([list(loaded.snapshot.of_kind(kind).values()) for kind in loaded.snapshot.kinds])


@pytest.mark.parametrize("form", [*COMPLETE_FORMS.split(), "cluster-info-dump"])
def test_every_form_gives_the_same_answers(forms, form):
    world, reference = (World(read_inputs([forms / name]).snapshot) for name in (form, "list-json"))
    assert state_of(world) == state_of(reference)
    assert gpu_ledger(world).total("unmeasured") == gpu_ledger(reference).total("unmeasured") > 0
    if form != "cluster-info-dump":  # It has no MIG layout.
        assert gpu_ledger(world).entries == gpu_ledger(reference).entries


def test_all_forms_at_once_agree(forms, expected):
    assert contents(read_inputs([forms]).snapshot) == expected


def test_a_capture_of_format_version_1_stays_readable(expected):
    snapshot = read_inputs([Path(__file__).parents[2] / "data/forms/capture-v1.json.gz"]).snapshot
    assert contents(snapshot) == expected
    assert missing_kinds(snapshot) == {}
    assert (snapshot.provenance.server_version, snapshot.provenance.captured_at.year) == ("v1.34.3", 2026)


def test_a_cluster_info_dump_names_what_it_lacks(forms, expected):
    loaded = read_inputs([forms / "cluster-info-dump"])
    assert contents(loaded.snapshot).items() <= expected.items()
    missing = [row["kind"] for row in loaded.inputs if row["status"] == "missing"]
    assert missing == ["Configuration", "Job", "LimitRange", "Namespace"]
    assert loaded.snapshot.lists("Pod")


def test_an_answer_says_once_that_the_configuration_is_missing(forms):
    caveats = planner.load(forms / "cluster-info-dump").pending(fixes=False).attrs["caveats"]
    assert sum("no configuration of Kueue" in caveat.message for caveat in caveats) == 1


def zipped(data):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dump/cluster.json", data)
        archive.writestr("__MACOSX/dump/._cluster.json", b"\0\5\x16\7apiVersion")
    return stream.getvalue()


def halves(items):
    return as_list(items[:40]), as_list(items[40:])


def shared_by_alias(items):
    text = dump_documents([as_list(items)])
    return text.replace("- apiVersion: v1\n", "- apiVersion: *v1\n").replace("*v1", "&v1 v1", 1)


SPELLINGS = {
    "gzip": lambda items: gzip.compress(json.dumps(items).encode()),
    "bzip2": lambda items: bz2.compress(json.dumps(items).encode()),
    "xz": lambda items: lzma.compress(json.dumps(items).encode(), preset=0),
    "zip": lambda items: zipped(json.dumps(items)),
    "UTF-8 with a BOM": lambda items: json.dumps(as_list(items)).encode("utf-8-sig"),
    "UTF-16BE": lambda items: ("\ufeff" + json.dumps(as_list(items))).encode("utf-16-be"),
    "JSON Lines": lambda items: "\n".join(map(json.dumps, items)),
    "keys in another order": lambda items: json.dumps([dict(reversed(item.items())) for item in items]),
    "whole numbers with a point": lambda items: json.dumps(json.loads(json.dumps(items), parse_int=float)),
    "in a Markdown fence": lambda items: f"```yaml\n{dump_documents([as_list(items)])}```\n",
    "lists in a list": lambda items: json.dumps(as_list(list(halves(items)))),
    "JSON among warnings": lambda items: "".join(f"Warning: old\n{json.dumps(half)}\n" for half in halves(items)),
    "YAML documents": lambda items: "---\n# Source: chart/templates/a.yaml\n---\n" + dump_documents(items),
    "YAML lists after cat": lambda items: "".join(dump_documents([half]) for half in halves(items)),
    "YAML under a log line": lambda items: "W0102 03:04:05.6 1 a.go:7] a: b: c\n" + dump_documents([as_list(items)]),
    "YAML aliases across chunks": shared_by_alias,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_objects(tmp_path, items, expected, spelling):
    assert contents(read_inputs([write(tmp_path / "dump", SPELLINGS[spelling](items))]).snapshot) == expected


def test_standard_input(monkeypatch, items, expected):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(zipped(json.dumps(items)))))
    assert contents(read_inputs(["-"]).snapshot) == expected


@pytest.mark.parametrize(("bare", "value"), [("1e3", 1000), ("0o17", 15), ("089", 89), ("2.0", 2)])
def test_an_edited_dump_follows_gos_rules_too(tmp_path, bare, value):
    text = f"apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata:\n  name: p\n  uid: u\nvalue: {bare}\n"
    assert read_inputs([write(tmp_path / "a.yaml", text)]).snapshot.of_kind("PriorityClass")["p"].value == value


def test_cluster_info_on_standard_output(tmp_path, forms):
    dump = forms / "cluster-info-dump/dump"
    log = '==== START logs for container a of pod b/c ====\n{"kind": "Node" oops\n==== END logs for container a ====\n'
    text = (dump / "nodes.json").read_text() + "".join(file.read_text() + log for file in sorted(dump.glob("*/*.json")))
    snapshot = read_inputs([write(tmp_path / "dump.txt", text)]).snapshot
    assert contents(snapshot) == contents(read_inputs([dump]).snapshot)
    assert snapshot.lists("Pod")


def test_without_pods_they_are_unknown(items):
    loaded = read_inputs([item for item in items if item["kind"] != "Pod"])
    assert not loaded.snapshot.lists("Pod")
    assert any(caveat.subject == "Pod" and "none is shown as free" in caveat.message for caveat in loaded.caveats)


def test_the_pods_of_one_namespace_are_not_all_pods(items):
    loaded = read_inputs([item for item in items if item["kind"] != "Pod" or item["metadata"]["namespace"] == "vision"])
    assert not loaded.snapshot.lists("Pod")
    assert gpu_ledger(World(loaded.snapshot)).total("free") == 0
    assert any("none for gpu-operator, research, speech" in caveat.message for caveat in loaded.caveats)


def test_a_cluster_info_dump_of_the_default_namespaces_is_partial(tmp_path, forms):
    dump = forms / "cluster-info-dump/dump"
    for namespace in ("default", "kube-system"):
        shutil.copytree(dump / namespace, tmp_path / namespace)
    assert "Pod" in missing_kinds(read_inputs([tmp_path, dump / "nodes.json"]).snapshot)


def test_one_page_of_a_list_is_partial(forms):
    page = json.loads((forms / "raw-api/pods.json").read_bytes())
    assert read_inputs([page]).snapshot.lists("Pod")
    assert not read_inputs([page | {"metadata": {"continue": "token"}}]).snapshot.lists("Pod")


def test_hand_written_nodes_are_a_design_with_no_pods():
    assert read_inputs([NODE]).snapshot.lists("Pod")
    assert not read_inputs([NODE | {"metadata": {"name": "n1", "uid": "u"}}]).snapshot.lists("Pod")


def test_kubectls_errors_are_passed_on(tmp_path):
    text = dump_documents([as_list([NODE])]) + 'Error from server (Forbidden): pods is forbidden: User "a" cannot\n'
    assert any("pods is forbidden" in caveat.message for caveat in read_inputs([write(tmp_path / "a", text)]).caveats)


def test_strays_in_a_folder_are_listed(tmp_path):
    write(tmp_path / "node.txt", dump_documents([NODE]))
    write(tmp_path / "notes.md", f"# Notes\n\n```yaml\n{dump_documents([NODE])}```\n")
    write(tmp_path / "node.yaml.bak", dump_documents([NODE]))
    write(tmp_path / "kubeconfig", "apiVersion: v1\nkind: Config\n")
    write(tmp_path / "scenario.yaml", {"name": "s", "steps": [{"apply": [NODE]}]})
    write(tmp_path / "tsconfig.json", '{"items": 1, /* x */ ')
    write(tmp_path / "templates/a.yaml", "apiVersion: v1\nkind: Node\nmetadata: {{ .Values.x }}")
    write(tmp_path / "secret.yaml", {"apiVersion": "v1", "kind": "Secret"})
    rows = {Path(row["file"]).name: row["status"] for row in read_inputs([tmp_path]).inputs if row["file"]}
    skipped = ["notes.md", "node.yaml.bak", "kubeconfig", "scenario.yaml", "tsconfig.json", "a.yaml", "secret.yaml"]
    assert rows == {"node.txt": "read"} | dict.fromkeys(skipped, "skipped")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"no Kubernetes objects \(it is empty"),
        ("NAME  STATUS\nn1  Ready\n", "ask kubectl for -o json"),
        ("name: a scenario\nsteps: []\n", "no Kubernetes objects"),
        (json.dumps(as_list([NODE]), indent=1)[:-30], r"line \d+: not valid JSON"),
        (dump_documents([as_list([NODE])]).removesuffix("kind: List\n"), "cut short"),
        (gzip.compress(json.dumps(NODE).encode())[:-9], "damaged or cut short"),
        ("apiVersion: v1\nmetadata: {name: a}\n", "it has no kind"),
        (dump_documents([NODE]) + "---\nkind: Node\n metadata: a\n", "line 10: not valid YAML"),
        ("kind: Node\nmetadata: {name: é}".encode("latin-1"), "Save it as UTF-8"),
        (dump_documents([NODE | {"spec": {"unschedulabel": True}}]), "Node n1: spec.*unschedulable"),
    ],
    ids=range(10),
)
def test_bad_files_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"bad.yaml: .*{message}"):
        read_inputs([write(tmp_path / "bad.yaml", content)])


def test_a_broken_manifest_in_a_folder_is_an_error(tmp_path, forms):
    write(tmp_path / "nodes.json", NODE)
    write(tmp_path / "pods.json", (forms / "raw-api/pods.json").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"pods\.json"):
        read_inputs([tmp_path])


def test_a_misspelt_path_suggests_the_file(tmp_path):
    write(tmp_path / "cluster.json", NODE)
    with pytest.raises(InputError, match=r"Did you mean .*cluster\.json"):
        read_inputs([tmp_path / "clster.json"])


def queue_in(cohort, dumped, **metadata):
    queue = copy.deepcopy(dumped)
    queue["spec"]["cohortName"] = cohort
    if metadata:
        queue["metadata"] |= metadata
        return queue
    return {key: queue[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "research"}}


def test_hand_written_wins_over_the_newest_dump_in_any_order(items):
    dumped = find(items, "ClusterQueue", "research")
    older, newer = queue_in("older", dumped, resourceVersion="99"), queue_in("newer", dumped, resourceVersion="1000")
    for order in permutations([older, newer]):
        loaded = read_inputs(order)
        assert loaded.snapshot.of_kind("ClusterQueue")["research"].spec.cohort_name == "newer"
        assert any("different times" in caveat.message for caveat in loaded.caveats)
    for order in permutations([older, newer, queue_in("written", dumped)]):
        queue = read_inputs(order).snapshot.of_kind("ClusterQueue")["research"]
        assert (queue.spec.cohort_name, queue.metadata.uid) == ("written", dumped["metadata"]["uid"])
        assert queue.status.pending_workloads == dumped["status"]["pendingWorkloads"] > 0


@pytest.mark.parametrize("metadata", [{}, {"resourceVersion": "7"}], ids=["hand-written", "one revision"])
def test_other_conflicts_name_both_files(tmp_path, items, metadata):
    dumped = find(items, "ClusterQueue", "research")
    files = [write(tmp_path / f"{name}.json", queue_in(name, dumped, **metadata)) for name in "ab"]
    with pytest.raises(InputError, match=r"b\.json: ClusterQueue research: it differs from the one in .*a\.json"):
        read_inputs(files)


def test_two_clusters_are_not_merged(items):
    other = copy.deepcopy(find(items, "Namespace", "kube-system"))
    other["metadata"]["uid"] = "another"
    with pytest.raises(InputError, match="another cluster"):
        read_inputs([*items, other])


def test_generated_names_stay_distinct():
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}}
    pod["spec"] = {"containers": [{"name": "c"}]}
    assert len(read_inputs([pod, pod]).snapshot.of_kind("Pod")) == 2


def test_helm_values_win_over_the_dumped_configuration(tmp_path, forms):
    text = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nresources: {excludeResourcePrefixes: [a/]}"
    manager = {
        "featureGates": [{"name": "PartialAdmission", "enabled": False}],
        "manager": {"image": {"tag": "v0.19.1"}},
    }
    values = {"managerConfig": {"controllerManagerConfigYaml": text}, "controllerManager": manager}
    file = write(tmp_path / "values.yaml", "USER-SUPPLIED VALUES:\n" + dump_documents([values]))
    settings = kueue_settings(read_inputs([forms / "list-json", file]).snapshot)
    assert settings.configuration.resources.exclude_resource_prefixes == ("a/",)
    assert (settings.gate("PartialAdmission"), settings.version) == (False, "0.19.1")


def test_manifests_to_apply_come_in_the_order_written(tmp_path):
    other = NODE | {"metadata": {"name": "a"}}
    file = write(tmp_path / "a.yaml", dump_documents([NODE, as_list([other])]))
    assert read_manifests(file) == [(NODE, str(file)), (other, str(file))]
    with pytest.raises(InputError, match="no Kubernetes objects"):
        read_manifests(write(tmp_path / "b.yaml", "# nothing"))
