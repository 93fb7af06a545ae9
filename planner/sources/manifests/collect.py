"""Turn the documents of many files into typed objects, and note what each file covers."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import compress, islice
from typing import Any

import msgspec

from planner.errors import InputError
from planner.kube.decode import GROUPS, TYPED_KINDS, completed, describe, generated_name, known_kind, plural, to_object
from planner.kube.json_decoders import Decoder, json_decoder
from planner.kube.meta import KubeObject, Manifest
from planner.kube.queues import KueueObject
from planner.kube.yaml_text import MAX_DEPTH, AliasBudget
from planner.snapshot.caveats import Caveat
from planner.sources.capture.record import CaptureRecord, SavedRecord, read_record, read_saved_record
from planner.sources.manifests.documents import Document, Documents, as_document, decode_json
from planner.sources.manifests.files import NOT_A_MANIFEST, File
from planner.sources.manifests.merge import Merger, is_dumped
from planner.sources.manifests.unrendered import Unrendered, deploys_queues

_BATCH = 256
"""How many items are decoded together: few enough to stay in the processor's cache."""
_USUAL_START = re.compile(rb'\{\s*"apiVersion":\s*"([\w./-]*)",\s*"kind":\s*"(\w+)"')
_MARKS = (b"apiVersion", b"kind", b"controllerManager", b"managerConfig", b"gitVersion", b"items")
_TEMPLATE = re.compile(rb"\{\{-? *(?:\.Values|\.Release|\.Chart|include |if |range |template |with |toYaml )")
_SHAPE = re.compile(
    rb"""^[ {\[-]{0,40}["']?(?:apiVersion|kind)["']?\s*:|"apiVersion"\s*:|^managerConfig:""", re.MULTILINE
)
_KIND_OF_FILE = {plural(kind): kind for kind in TYPED_KINDS}
_PODS_OF_NAMESPACE = re.compile(
    r"(?:^|/)(?:namespaces/([^/]+)/(?:core/pods|pods/[^/]+/[^/]+)|cluster-resources/pods/([^/]+))\.(?:json|yaml)$"
)


class _Header(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""


_HEADER = msgspec.json.Decoder(_Header)


class Collector:
    """Reads files one after another. What it gathers does not depend on their order."""

    def __init__(self) -> None:
        self.merger = Merger()
        self.rows: Counter[tuple[str, str, str, str]] = Counter()
        """Objects by file, kind, status and note."""
        self._caveats: set[Caveat] = set()
        self._unrendered = Unrendered()
        self.listed: set[str] = set()
        self.cut_short: dict[str, str] = {}
        """Kinds of which some list holds only a part, with the reason."""
        self.captures: list[CaptureRecord] = []
        self._capture_files: dict[str, CaptureRecord] = {}
        self.server_versions: set[str] = set()
        self.image_tags: dict[str, str] = {}
        self.stated_versions: set[str] = set()
        """The versions of Kueue with which clusters were saved."""
        self.understood = 0
        self._pod_files: set[str] = set()
        self._cluster_info_folders: set[str] = set()
        self._generated: Counter[str] = Counter()
        self._budget = AliasBudget()
        self._decoder = cache(json_decoder)

    @property
    def caveats(self) -> set[Caveat]:
        unrendered = self._unrendered.reasons().items()
        return self._caveats | {
            Caveat("missing.skipped", name, f"{name} was not read: {why}.") for name, why in unrendered
        }

    def add_file(self, file: File) -> None:
        before, rows_before = self.understood, len(self.rows)
        reason = file.skipped or reason_not_to_parse(file)
        if not reason:
            documents = Documents(file, self._budget)
            try:
                self._add_documents(documents, file.name)
            except InputError:
                if file.named or self.understood > before or _SHAPE.search(file.data):
                    raise
            self._note_errors(documents.errors, file.name)
            reason = "" if self.understood > before or len(self.rows) > rows_before else NOT_A_MANIFEST
        if reason:
            self.rows[file.name, "", "skipped", reason] += 0
            if reason == TEMPLATE:
                message = "Helm templates were skipped. Render them with `helm template` to have them read."
                self._caveats.add(Caveat("warning.skipped", "Helm templates", message))
        self._unrendered.see(
            file, has_manifests=self.understood > before or len(self.rows) > rows_before + bool(reason)
        )

    def superseded(self) -> set[tuple[str, str]]:
        """Return each capture's file with the kinds that a later capture lists in full."""
        return {
            (source, kind)
            for source, record in self._capture_files.items()
            for later in self.captures
            if later.captured_at > record.captured_at
            for kind in (*later.listed, *later.not_served)
            if kind not in self.cut_short
        }

    def _note_errors(self, lines: list[str], source: str) -> None:
        for line in lines:
            message = f"kubectl failed while it wrote {source}, so objects may be missing: {line[:300]}"
            self._caveats.add(Caveat("warning.kubectl_failed", source, message))

    def _add_documents(self, documents: Documents, source: str) -> None:
        pod_lists, is_cluster_info = 0, False
        for document in documents:
            self.add_document(document, source)
            pod_lists += document.kind == "PodList"
            is_cluster_info |= document.kind == "ReplicationControllerList"
        if is_cluster_info and not pod_lists:
            self._cluster_info_folders.add(posixpath.dirname(source.replace("\\", "/")))
        elif is_cluster_info and pod_lists < 4:  # Every cluster has four namespaces of its own.
            self.cut_short["Pod"] = f"{source} is a `cluster-info dump` made without -A"

    def add_document(self, document: Document, source: str, depth: int = 0) -> None:
        if depth > MAX_DEPTH // 2:
            raise InputError("its lists are nested too deeply", file=source, mend="Put the objects in one List.")
        default = (document.api_version, document.kind.removesuffix("List"))
        default = default if default[1] else ("", "")
        read: Counter[str] = Counter()
        for position, value in self._plain_items(document.items, default, source, read):
            if isinstance(value, dict) and default[1] and not value.get("kind"):
                value = {"apiVersion": default[0], **value, "kind": default[1]}
            if (inner := as_document(value, source)).is_list:
                self.add_document(inner, source, depth + 1)
            elif isinstance(value, dict) and (document.kind or "kind" in value or _lacks_only_kind(value)):
                if item := self._add_manifest(value, source):
                    read[item.kind] += 1
            elif document.kind and value is not None:
                problem = "it is not an object"
                raise InputError(problem, file=source, field=f"items[{position}]", mend="Remove it from the list.")
            elif document.is_list and not read and value is not None:
                return  # Some other array.
            elif isinstance(value, dict):
                self._add_other(value, source)
        for kind, count in read.items():
            self.rows[source, kind, "read", ""] += count
            self.understood += count
        if document.is_list:
            self._note_list(document, source, read)
        if "Pod" in read:
            self._pod_files.add(source)

    def _plain_items(
        self, items: Iterable[Any], default: tuple[str, str], source: str, read: Counter[str]
    ) -> Iterator[tuple[int, Any]]:
        """Add the items that decode straight from JSON. Yield the others as plain data, with their positions."""
        numbered = enumerate(items)
        for position, first in numbered:
            # Until an object has been read, the next item may still show that this is some other array.
            more = _BATCH - 1 if read and isinstance(first, msgspec.Raw) else 0
            batch = {position: first} | dict(islice(numbered, more))
            by_header: defaultdict[tuple[bytes, ...], list[int]] = defaultdict(list)
            for position, value in batch.items():
                if isinstance(value, msgspec.Raw):
                    by_header[_header(value, default)].append(position)
            for header, positions in by_header.items():
                api_version, kind = (word.decode() for word in header)
                if decode := self._decoder(api_version, kind):
                    self._take_dumped(decode, batch, positions, source, read)
                elif kind and not kind.endswith("List") and not _is_known(api_version, kind):
                    for position in positions:
                        self._skip(source, api_version, kind)
                        del batch[position]
            for position, value in batch.items():
                yield position, decode_json(value, source) if isinstance(value, msgspec.Raw) else value

    def _take_dumped(
        self, decode: Decoder, batch: dict[int, msgspec.Raw], positions: list[int], source: str, read: Counter[str]
    ) -> None:
        """Add and count those objects of one kind that are dumped and decode as they are. Take them out of `batch`."""
        try:
            objects = [completed(item, source) for item in decode(map(batch.__getitem__, positions))]
        except (ValueError, RecursionError):
            # As plain data, the faulty one either has nulls or will make a better message.
            if half := len(positions) // 2:
                self._take_dumped(decode, batch, positions[:half], source, read)
                self._take_dumped(decode, batch, positions[half:], source, read)
            return
        dumped = list(map(is_dumped, objects))
        for position in compress(positions, dumped):
            del batch[position]
        if objects := list(compress(objects, dumped)):
            self.merger.add(objects)
            read[objects[0].kind] += len(objects)

    def _skip(self, source: str, api_version: str, kind: str) -> None:
        note = "no answer depends on it"
        if kind == "Secret":
            note = "Secrets are never read"
        elif kind in GROUPS and not known_kind(api_version, kind):
            note = f"another API's kind of that name ({api_version})"
        self.rows[source, kind, "skipped", note] += 1
        self.understood += 1

    def _add_manifest(self, manifest: Manifest, source: str) -> KubeObject | None:
        metadata = manifest.get("metadata")
        if isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
            self._generated[first_name := generated_name(manifest)] += 1
            name = generated_name(manifest, self._generated[first_name] - 1)
            manifest = {**manifest, "metadata": {**metadata, "name": name}}
        item, api_version = to_object(manifest, source), manifest.get("apiVersion") or ""
        if item is None:
            self._skip(source, api_version, manifest["kind"])
            if deploys_queues(manifest):
                message = f"{describe(manifest)} in {source} makes or patches queues. Render it and give the manifests."
                self._caveats.add(Caveat("missing.skipped", describe(manifest), message))
            return None
        _validate(item, manifest)
        self.merger.add([item], converted=item.kind in TYPED_KINDS and api_version not in ("", item.API_VERSION))
        return item

    def _add_other(self, value: dict[str, Any], source: str) -> None:
        if value.keys() & {"managerConfig", "controllerManager", "kueue"}:
            self._add_helm_values(value, source)
            return
        version = value.get("serverVersion") or value.get("info")
        if isinstance(version, dict) and isinstance(version.get("gitVersion"), str):
            self.server_versions.add(version["gitVersion"])
            self.rows[source, "", "read", "the server's version"] += 0
            self.understood += 1

    def _add_helm_values(self, value: dict[str, Any], source: str) -> None:
        from planner.sources.manifests.helm import read_values

        if not (values := read_values(value, source)):
            return
        if values.configuration:
            self._add_manifest(values.configuration, source)
        if values.image_tag:
            self.image_tags[source] = values.image_tag
        if values.only_gates:
            message = f"{source} sets feature gates but no controllerManagerConfigYaml, so Kueue's defaults are used."
            self._caveats.add(Caveat("inferred.configuration", "Configuration", message))
        self.rows[source, "Configuration", "read", "Helm values"] += bool(values.configuration)
        self.understood += 1

    def _note_saved(self, record: SavedRecord, source: str) -> None:
        self.listed |= set(record.listed) & GROUPS.keys()
        reason = f"{source} was saved from a cluster of which only some were known"
        self.cut_short |= dict.fromkeys(set(record.partial) & GROUPS.keys(), reason)
        self.server_versions.add(record.server_version)
        self.stated_versions.add(record.kueue_version)
        self._caveats.update(record.caveats)

    def _note_list(self, document: Document, source: str, read: dict[str, int]) -> None:
        if saved := read_saved_record(document.metadata, source):
            self._note_saved(saved, source)
        if record := read_record(document.metadata, source):
            self.captures.append(record)
            self._capture_files[source] = record
            self.listed |= {*record.listed, *record.not_served} & GROUPS.keys()
            self.understood += 1
            for kind in record.not_served:
                status = "missing" if kind == "ClusterQueue" else "skipped"
                self.rows[source, kind, status, "the cluster does not have this kind"] += 0
            if "ClusterQueue" in record.not_served:
                message = "Kueue is not installed in the captured cluster, so it has no quota to show."
                self._caveats.add(Caveat("missing.kueue", "ClusterQueue", message))
            for kind, count in record.listed.items():
                if read.get(kind, 0) < count:
                    self.cut_short[kind] = f"{source} has lost some of the {count:,} that were captured"
            return
        kind = document.kind.removesuffix("List")
        if not kind and not read and document.items == []:
            # An empty List does not say what it lists, but `pods.yaml` does.
            kind = _KIND_OF_FILE.get(re.split(r"[/\\]", source)[-1].partition(".")[0].lower(), "")
        elif kind:
            kind = known_kind(document.api_version, kind) if _is_known(document.api_version, kind) else ""
        if document.kind and not read:
            self.understood += 1
            self.rows[source, kind, "read", ""] += 0
        if kind == "Pod":
            self._pod_files.add(source)
        if kind and isinstance(document.metadata, dict) and document.metadata.get("continue"):
            self.cut_short[kind] = f"{source} is one page of a longer list"
        elif kind:
            self.listed.add(kind)

    def pod_namespaces(self) -> tuple[set[str], bool]:
        """Return the namespaces whose Pods have their own file, and whether all Pods come from such files."""
        namespaces = []
        for source in self._pod_files:
            path = source.replace("\\", "/")
            if match := _PODS_OF_NAMESPACE.search(path):
                namespaces.append(match[1] or match[2])
            elif posixpath.dirname(path) in self._cluster_info_folders:
                namespaces.append(posixpath.basename(posixpath.dirname(path)))
        return set(namespaces), 0 < len(namespaces) == len(self._pod_files)


TEMPLATE = "a Helm template that is not rendered"


def reason_not_to_parse(file: File) -> str:
    if not file.data or file.data.isspace():
        return "empty"
    if not any(mark in file.data for mark in _MARKS):
        if b"\0" in file.data[:100]:
            return "not UTF-8 text"
        return "a table; ask kubectl for -o json" if file.data.startswith(b"NAME") else NOT_A_MANIFEST
    is_template = not file.named and "templates" in re.split(r"[/\\]", file.name) and _TEMPLATE.search(file.data)
    return TEMPLATE if is_template and b"# Source: " not in file.data[:100] else ""


def _header(raw: msgspec.Raw, default: tuple[str, str]) -> tuple[bytes, ...]:
    """Return an item's apiVersion and kind; both are empty if it is no object."""
    if match := _USUAL_START.match(raw):
        return match.groups()
    with suppress(ValueError, RecursionError):
        header = _HEADER.decode(raw)
        return (header.api_version or default[0]).encode(), (header.kind or default[1]).encode()
    return b"", b""


def _is_known(api_version: str, kind: str) -> bool:
    try:
        return bool(known_kind(api_version, kind))
    except InputError:
        return True  # Misspelt: decoding it says so, and names the object.


def _lacks_only_kind(value: dict[str, Any]) -> bool:
    return "apiVersion" in value and ("metadata" in value or "spec" in value)


def _validate(item: KubeObject, manifest: Manifest) -> None:
    """Validate a hand-written object, or a dumped one of a kind that people edit."""
    if is_dumped(item) and not isinstance(item, KueueObject):
        return
    from planner.kube.validation.objects import check_fields, validate

    try:
        if not is_dumped(item) and item.raw is None:
            check_fields(manifest)
        validate(item)
    except InputError as error:
        raise error.within(file=item.source, object=item.title) from None


def manifests_in(document: Document, source: str, depth: int = 0) -> Iterator[Manifest]:
    """Yield each object in the document as plain data, with its kind filled in."""
    if depth > MAX_DEPTH // 2:
        raise InputError("its lists are nested too deeply", file=source, mend="Put the objects in one List.")
    for item in document.items:
        value = decode_json(item, source) if isinstance(item, msgspec.Raw) else item
        if (inner := as_document(value, source)).is_list:
            yield from manifests_in(inner, source, depth + 1)
        elif isinstance(value, dict) and value.get("kind"):
            yield value
        elif isinstance(value, dict) and (kind := document.kind.removesuffix("List")):
            yield {"apiVersion": document.api_version, **value, "kind": kind}
        elif isinstance(value, dict) and _lacks_only_kind(value):
            hint = "Add one, such as `kind: Job`."
            raise InputError("it has no kind", file=source, object=describe(value), field="kind", mend=hint)
        elif isinstance(value, dict):
            from planner.sources.manifests.helm import read_values

            if (values := read_values(value, source)) and values.configuration:
                yield values.configuration
