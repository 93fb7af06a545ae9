"""Split a JSON or YAML file into documents, and yield the items of a long list one at a time."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np

from planner.errors import InputError
from planner.kube.yaml_text import AliasBudget, parse_documents
from planner.sources.manifests.files import File, to_text

_CHUNK = 2**16
_MAX_REPARSE_BYTES = 2**24
"""Up to this size, text that fails as JSON or in chunks is parsed again as one piece of YAML."""

_NOISE = (
    rb"(?:Warning: |WARNING: |[IWE]\d{4} \d\d:|Error from server|error: |No resources found|Flag --|```"
    rb"|\$ (?:kubectl|oc) )[^\n]*"
)
_NOISE_LINE = re.compile(_NOISE)
_BETWEEN_JSON = re.compile(rb"(?:\s+|\xef\xbb\xbf|---|" + _NOISE + rb")*")
_TOP_LEVEL_LINE = re.compile(rb"\n(?:[^ \n#-]|---)")
_TOP_LEVEL_KEY = re.compile(rb"(\w+):")
_BLOCK_ITEMS = re.compile(rb"items:\n( *- )")
_JSON_ITEMS = re.compile(rb'"items":\s*\[(?=(\s*\{\s*"\w+"))')
"""The opening of a list's items. The group is how the first item starts, and so probably each of the others."""
_STATES_KIND = re.compile(rb'\s*\{\s*"apiVersion":\s*"[^"]*",\s*"kind"')
_LOGS_START, _LOGS_END = b"==== START logs for ", b"==== END logs for "

# Values that ryaml (YAML 1.1) may read differently from kubectl, including anchors, tags and inline collections.
_READ_DIFFERENTLY = (
    rb"(?=[-+.0-9yYnN&*!\[{])(?:[&*!]|\[[^\]]|\{[^}]|- - |\d{4}-\d\d?-\d\d?[ Tt\n]|"
    rb"(?:[yYnN]|[-+]?(?:0[0-9_xXoObB][0-9a-fA-F_]*|[0-9_]*(?:\.[0-9_]*|(?::\d+)+|[0-9_.]*[eE][-+]?\d+)|\d{19,}))"
    rb"(?:\n| +[#\n]))"
)
_DIFFERING_VALUE, _DIFFERING_ENTRY = re.compile(b": " + _READ_DIFFERENTLY), re.compile(b"- " + _READ_DIFFERENTLY)
_MAX_RYAML_BRACKETS = 3000
"""ryaml takes quadratic time over nested brackets."""


class Document(msgspec.Struct):
    """A list, or a single object. An item is plain data or JSON that is still to be decoded.

    A long list's `kind` and `metadata` may stand at its end, and are then final only once its items are read.
    """

    items: Iterable[Any]
    is_list: bool = False
    kind: str = ""
    api_version: str = ""
    metadata: Any = None


class _Envelope(msgspec.Struct, rename="camel", gc=False):
    kind: Any = None
    api_version: Any = None
    metadata: Any = None
    items: list[msgspec.Raw] | msgspec.UnsetType | None = msgspec.UNSET


_ENVELOPE = msgspec.json.Decoder(_Envelope | list[msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def decode_json(raw: msgspec.Raw | memoryview, source: str) -> Any:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _json_error(error, source) from None


def _json_error(error: Exception, source: str, line: int = 0) -> InputError:
    if isinstance(error, RecursionError):
        return InputError("it is nested too deeply", file=source, mend="No manifest is; check the file.")
    if isinstance(error, UnicodeError):
        return InputError("it is not UTF-8 text", file=source, mend="Save it as UTF-8.")
    problem = re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error))
    hint = "Check that the file is whole, or dump it again."
    return InputError(f"not valid JSON: {problem}", file=source, field=f"line {line}" if line else "", mend=hint)


def as_document(value: Any, source: str) -> Document:
    if isinstance(value, list):
        return Document(value, is_list=True)
    if isinstance(value, dict) and ("items" in value or value.get("kind") == "List"):
        items = value.get("items") or []
        if not isinstance(items, list):
            raise InputError("it is not a list", file=source, field="items", mend="Start each object with '- '.")
        if _is_list_kind(value.get("kind")):
            return _list_document(items, value.get("kind"), value.get("apiVersion"), value.get("metadata"), source)
    return Document([value])


def _is_list_kind(kind: object) -> bool:
    return not kind or str(kind).endswith("List") or "List".startswith(str(kind))


def _list_document(items: Iterable[Any], kind: object, api_version: object, metadata: object, source: str) -> Document:
    if api_version and not str(kind).endswith("List"):
        raise _list_without_kind(source)
    return Document(items, True, str(kind or ""), str(api_version or ""), metadata)


def _list_without_kind(source: str) -> InputError:
    # kubectl writes a list's kind after its items.
    hint = "The file seems cut short: dump it again. If it is whole, add `kind: List`."
    return InputError("the list of items has no kind", file=source, mend=hint)


class Documents:
    """Iterates over a file's documents, and collects the lines that kubectl printed among them."""

    def __init__(self, file: File, budget: AliasBudget) -> None:
        self.noise: list[str] = []
        self._name, self._budget = file.name, budget
        self._data, self._rest = file.data, file.rest
        self._counted = (0, 1)
        self._lines_dropped = 0

    @property
    def errors(self) -> list[str]:
        """Return kubectl's error lines. Read the documents first."""
        return [line for line in self.noise if line.startswith(("Error from server", "error: "))]

    def __iter__(self) -> Iterator[Document]:
        if self._rest:
            if long_list := self._long_list(self._rest):
                return long_list
            self._data = _joined(self._data, self._rest)
        self._data = _without_logs(self._data)
        start = self._skip_noise(0)
        if self._data[start : start + 1] in (b"{", b"["):
            return self._json(start)
        return self._yaml()

    def _skip_noise(self, position: int) -> int:
        match = _BETWEEN_JSON.match(self._data, position)
        assert match
        self._note_noise(match[0])
        return match.end()

    def _note_noise(self, text: bytes | bytearray) -> None:
        self.noise += [line.decode(errors="replace").strip() for line in _NOISE_LINE.findall(bytes(text))]

    def _long_list(self, rest: Iterator[bytes]) -> Iterator[Document] | None:
        """Return the documents of a file that starts with a long JSON list; None if it cannot be read in pieces."""
        opening = _JSON_ITEMS.search(self._data)
        if opening is None:
            return None
        head = bytes(self._data[: opening.end()])
        try:
            top = msgspec.json.decode(head + b"]}", type=_Envelope)
        except (ValueError, RecursionError):
            return None
        # kubectl writes a list's kind after its items, which then state their own.
        kind = top.kind or ("List" if top.api_version and _STATES_KIND.match(self._data, len(head)) else "")
        if top.items != [] or not str(kind).endswith("List"):
            return None

        later: list[Iterator[Document]] = []

        def items() -> Iterator[Any]:
            blocks = chain([bytes(self._data[len(head) :])], rest)
            left = yield from self._in_pieces(blocks, b"," + opening[1])
            # What remains is the same file without the items so far, and is read as any other.
            self._data = _without_logs(_joined(head + left, blocks))
            later.append(self._json(0))
            end = next(later[0])
            if not end.is_list:
                raise _list_without_kind(self._name)
            document.kind, document.metadata = end.kind, end.metadata
            yield from end.items

        document = Document(items(), True, str(kind), str(top.api_version or ""))
        return chain([document], chain.from_iterable(later))

    def _in_pieces(self, blocks: Iterator[bytes], separator: bytes) -> Generator[msgspec.Raw, None, bytearray]:
        """Yield items for as long as the text before each block's last separator is whole items. Return the rest."""
        left = bytearray()
        for block in blocks:
            if (cut := block.rfind(separator)) < 0:
                left += block
                continue
            piece = b"".join((b"[", left, memoryview(block)[:cut], b"]"))
            try:
                items = _ITEMS.decode(piece)
            except (ValueError, RecursionError):
                items = []
            if not items:
                return left + block
            yield from items
            self._lines_dropped += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
            left = bytearray(block[cut + 1 :])
        return left

    def _json(self, start: int) -> Iterator[Document]:
        first = True
        while start < len(self._data):
            try:
                document, end = self._json_document(start)
            except InputError as error:
                if not first or len(self._data) > _MAX_REPARSE_BYTES:
                    raise
                try:  # YAML's inline style also starts with a bracket.
                    documents = list(self._yaml())
                except InputError:
                    raise error from None
                yield from documents
                return
            yield document
            first, start = False, self._skip_noise(end)

    def _json_document(self, start: int, end: int | None = None) -> tuple[Document, int]:
        view = memoryview(self._data)[start:end]
        end = start + len(view)
        try:
            found = _ENVELOPE.decode(view)
        except msgspec.ValidationError:
            return as_document(decode_json(view, self._name), self._name), end
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            match = re.search(r"\(byte (\d+)\)", str(error))
            position = start + int(match[1]) if match else end
            if "trailing characters" in str(error) and start < position - 1 < end:
                return self._json_document(start, position - 1)
            raise _json_error(error, self._name, self._line_of(position)) from None
        if isinstance(found, list):
            return Document(found, is_list=True), end
        if found.items is msgspec.UNSET or not _is_list_kind(found.kind):
            return Document([msgspec.Raw(view)]), end
        return _list_document(found.items or [], found.kind, found.api_version, found.metadata, self._name), end

    def _yaml(self) -> Iterator[Document]:
        if b"\r" in self._data:
            self._data = self._data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for blocks in self._top_level_blocks():
            yield from self._yaml_documents(blocks)

    def _top_level_blocks(self) -> Iterator[list[tuple[int, int]]]:
        """Yield the spans of each document's top-level keys. A repeated first key, as after `cat`, starts a new one."""
        data = self._data
        starts = [0, *(match.start() + 1 for match in _TOP_LEVEL_LINE.finditer(data)), len(data)]
        blocks: list[tuple[int, int]] = []
        first_key = None
        for start, end in pairwise(starts):
            if noise := _NOISE_LINE.match(data, start):
                self._note_noise(noise[0])
                start = noise.end()
            key = match[1] if (match := _TOP_LEVEL_KEY.match(data, start)) else None
            if data.startswith(b"---", start) or (key == first_key and key in (b"apiVersion", b"kind")):
                if first_key:
                    yield blocks
                    blocks = []
                first_key = None
            first_key = first_key or key
            blocks.append((start, end))
        yield blocks

    def _yaml_documents(self, blocks: list[tuple[int, int]]) -> Iterator[Document]:
        for block in blocks:
            if block[1] - block[0] > _CHUNK and (match := _BLOCK_ITEMS.match(self._data, block[0])):
                try:
                    header = self._parse([other for other in blocks if other != block])
                except InputError:
                    break
                if len(header) == 1 and isinstance(header[0], dict) and _is_list_kind(header[0].get("kind")):
                    items = self._yaml_items(match.start(1), block[1], b"\n" + match[1], blocks)
                    top = header[0]
                    yield _list_document(items, top.get("kind"), top.get("apiVersion"), top.get("metadata"), self._name)
                    return
        for value in self._parse(blocks):
            yield as_document(value, self._name)

    def _yaml_items(self, start: int, end: int, marker: bytes, blocks: list[tuple[int, int]]) -> Iterator[Any]:
        """Yield the items of a long list, parsed in chunks to limit memory."""
        small, count = end - start <= _MAX_REPARSE_BYTES, 0
        while start < end:
            stop = self._data.find(marker, min(start + _CHUNK, end), end) + 1 or end
            try:
                items = self._parse([(start, stop)])[0]
            except InputError:
                if not small:
                    raise
                yield from self._parse(blocks)[0]["items"][count:]  # An alias may refer to an earlier chunk.
                return
            yield from items
            start, count = stop, count + len(items)

    def _parse(self, spans: list[tuple[int, int]]) -> list[Any]:
        if not spans:
            return []
        data = b"".join(self._data[start:end] for start, end in spans)
        text = to_text(data, self._name)
        if _safe_for_ryaml(data):
            import ryaml

            # ryaml refuses some valid output of kubectl, such as a bare `=`. All its errors are ValueErrors.
            with suppress(ValueError):
                return [value for value in ryaml.loads_all(text) if value is not None]
        return parse_documents(text, self._name, first_line=self._line_of(spans[0][0]), budget=self._budget)

    def _line_of(self, position: int) -> int:
        counted, line = self._counted if self._counted[0] <= position else (0, 1)
        self._counted = (position, line + self._data.count(b"\n", counted, position))
        return self._counted[1] + self._lines_dropped


def _joined(start: bytes | bytearray, blocks: Iterable[bytes]) -> bytearray:
    data = bytearray(start)
    for block in blocks:
        data += block
    return data


def _safe_for_ryaml(data: bytes) -> bool:
    """Return whether this is dumped YAML that ryaml reads as kubectl does, in bounded time and memory."""
    return (
        b" uid: " in data
        and data.count(b"[") + data.count(b"{") - data.count(b"{}") < _MAX_RYAML_BRACKETS
        and not (_DIFFERING_VALUE.search(data) or _DIFFERING_ENTRY.search(data))
        and not (b"*" in data and b"&" in data and _has_alias(data))
    )


def _has_alias(data: bytes) -> bool:
    anchors = set(re.findall(rb"&([\w-]+)", data))
    return not anchors.isdisjoint(re.findall(rb"\*([\w-]+)", data))


def _without_logs(data: bytes | bytearray) -> bytes | bytearray:
    """Return the data without the container logs that `kubectl cluster-info dump` prints between documents."""
    parts, position = [], 0
    while (start := data.find(b"\n" + _LOGS_START, position)) >= 0:
        parts.append(data[position:start])
        end = data.find(_LOGS_END, start)
        position = data.find(b"\n", end) if end >= 0 else -1
        if position < 0:
            position = len(data)
    return b"".join([*parts, data[position:]]) if parts else data
