"""Load files and manifests into one snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from planner.errors import InputError
from planner.kube.decode import plural
from planner.kube.meta import Manifest
from planner.kube.yaml_text import AliasBudget
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.design import is_design
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Provenance, Snapshot
from planner.sources.manifests.collect import Collector, manifests_in, reason_not_to_parse
from planner.sources.manifests.coverage import (
    EMPTY_IN_A_DESIGN,
    missing_kinds,
    namespaces_without_pods,
    queues_are_empty,
    some_of,
)
from planner.sources.manifests.documents import Documents, as_document
from planner.sources.manifests.files import NOT_A_MANIFEST, STANDARD_INPUT, read_files
from planner.sources.manifests.kustomize import read_rendered

Input = str | os.PathLike[str] | Manifest
INPUT_COLUMNS = ("file", "kind", "status", "objects", "note")


class Loaded(Struct, frozen=True):
    snapshot: Snapshot
    inputs: list[dict[str, Any]]
    """Rows of `INPUT_COLUMNS`. The status is `missing`, `read` or `skipped`."""
    caveats: tuple[Caveat, ...]


def read_inputs(inputs: Iterable[Input], *, kueue_version: str = "") -> Loaded:
    """Merge files, folders, archives, standard input (`-`) and manifests into one snapshot."""
    collector = Collector()
    with collector_paused():
        for one in _distinct(inputs):
            _collect(collector, one)
        objects, merge_caveats = collector.merger.merged(collector.superseded())
        snapshot = Snapshot.of(objects)
    partial = _partial_kinds(collector, snapshot)
    design = not collector.captures and is_design(snapshot)
    listed = collector.listed.union(
        EMPTY_IN_A_DESIGN if design else (), ["Workload"] if queues_are_empty(snapshot) else ()
    )
    provenance = Provenance(
        listed_kinds=frozenset(listed.difference(partial)),
        partial_kinds=frozenset(partial),
        captured_at=max((record.captured_at for record in collector.captures), default=None),
        server_version=max({record.server_version for record in collector.captures} | collector.server_versions | {""}),
        anonymized=any(record.anonymized for record in collector.captures),
        kueue_version=kueue_version or _chart_version(collector.image_tags) or max(collector.stated_versions | {""}),
    )
    snapshot = snapshot.changed(provenance=provenance)
    missing = _missing(collector, snapshot, partial)
    caveats = {*collector.caveats, *merge_caveats, *(Caveat("missing.objects", *entry) for entry in missing.items())}
    if design:
        message = "The nodes are hand-written, so this is read as a design: nothing runs but what the inputs hold."
        caveats.add(Caveat("inferred.design", "inputs", message))
    rows: list[tuple[object, ...]] = [("", kind, "missing", 0, message) for kind, message in missing.items()]
    rows += [(file, kind, status, count, note) for (file, kind, status, note), count in sorted(collector.rows.items())]
    return Loaded(snapshot, [dict(zip(INPUT_COLUMNS, row, strict=True)) for row in rows], tuple(sorted(caveats)))


def read_manifests(path: str | os.PathLike[str]) -> list[tuple[Manifest, str]]:
    """Return the manifests in a file, folder or archive, in the order written, each with its file's name."""
    found: list[tuple[Manifest, str]] = []
    budget, reason = AliasBudget(), ""
    for file in read_files(path):
        if skipped := file.skipped or reason_not_to_parse(file):
            reason = skipped if file.named else ""
            continue
        for document in Documents(file, budget):
            found += [(manifest, file.name) for manifest in manifests_in(document, file.name)]
    if not found:
        raise _nothing_in(os.fspath(path), reason, "Give manifests, each with an apiVersion and a kind.")
    return found


def _distinct(inputs: Iterable[Input]) -> list[str | Manifest]:
    paths: set[str] = set()
    manifests: list[Manifest] = []
    for one in inputs:
        if isinstance(one, dict):
            manifests.append(one)
        elif isinstance(one, str | os.PathLike) and "\0" not in os.fspath(one):
            paths.add(os.fspath(one))
        else:
            raise InputError(f"{one!r:.60} is not an input", mend="Give a path, or a manifest as a dict.")
    return [*sorted(paths), *manifests]


def _collect(collector: Collector, one: str | Manifest) -> None:
    before, reason = collector.understood, ""
    if isinstance(one, dict):
        name = "a manifest given in Python"
        collector.add_document(as_document(one, name), name)
    else:
        name = STANDARD_INPUT if one == "-" else one
        for file in read_rendered(one, whole=False):
            collector.add_file(file)
            reason = reason_not_to_parse(file) if file.named and collector.understood == before else ""
    if collector.understood == before:
        raise _nothing_in(name, reason, "Give the output of `planner capture` or of `kubectl get ... -A -o json`.")


def _nothing_in(name: str, reason: str, hint: str) -> InputError:
    detail = f" (it is {reason})" if reason not in ("", NOT_A_MANIFEST) else ""
    return InputError(f"it holds no Kubernetes objects{detail}", file=name, mend=hint)


def _chart_version(tags: dict[str, str]) -> str:
    if len(set(tags.values())) > 1:
        problem = f"the Helm values disagree on Kueue's image tag: {some_of(set(tags.values()))}"
        raise InputError(problem, file=some_of(tags), mend="Give one values file.")
    tag = next(iter(tags.values()), "")
    return tag if tag.removeprefix("v")[:1].isdigit() and "." in tag else ""


def _partial_kinds(collector: Collector, snapshot: Snapshot) -> dict[str, str]:
    """Return the kinds that the inputs seem to hold only in part, each with the evidence."""
    partial = dict(collector.cut_short)
    captured = any("Pod" in record.listed for record in collector.captures)
    if not captured and ("Pod" in collector.listed or snapshot.of_kind("Pod")) and not is_design(snapshot):
        listed_in, only_by_namespace = collector.pod_namespaces()
        if left_out := namespaces_without_pods(snapshot, listed_in, only_by_namespace=only_by_namespace):
            partial["Pod"] = f"they have none for {some_of(left_out)}"
    return partial


def _missing(collector: Collector, snapshot: Snapshot, partial: dict[str, str]) -> dict[str, str]:
    failed = {kind: why for record in collector.captures for kind, why in record.failed.items()}
    failed = {kind: why for kind, why in failed.items() if not snapshot.lists(kind)}
    weakened = missing_kinds(snapshot)
    messages = {}
    for kind in sorted({*weakened, *partial, *failed}):
        kinds = kind[:-1] + plural(kind)[len(kind.removeprefix("Karpenter")) - 1 :]
        if kind in partial:
            lack = f"The inputs hold only some of the {kinds}: {partial[kind]}."
        elif kind in failed:
            lack = f"The capture could not list {kinds}: {failed[kind].rstrip('.')}."
        else:
            lack = f"The inputs hold no {kinds}."
        messages[kind] = f"{lack} {weakened.get(kind, '')}".rstrip()
    if "Configuration" in messages:  # In the settings' own words, so that a result says it once.
        stated = (caveat for caveat in kueue_settings(snapshot).caveats if caveat.kind == "missing")
        messages |= {caveat.subject: caveat.message for caveat in stated}
    return messages
