"""A fleet as the one List that `kubectl get -o json` or `-o yaml` prints, streamed to a cached file."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import fleets
from data.generate import hardware, objects, server
from data.generate.objects import Manifest
from planner.files import replacing

_PLAIN = re.compile(r"[A-Za-z/][\w./:@+-]*(?<!:)|\d+(Gi|Mi|m)|[\da-f]{8}(-[\da-f]+){4}|\d+\.\d+\.[\d.]+")
_NOT_TEXT = frozenset({"true", "false", "null", "yes", "no", "on", "off", "y", "n"})
_ITEM_INDENT = b"\n" + b" " * 8


def json_text(items: Iterable[Manifest]) -> Iterator[bytes]:
    encode, before = msgspec.json.Encoder(order="sorted").encode, b""
    yield b'{\n    "apiVersion": "v1",\n    "items": ['
    for item in items:
        yield before + (b"\n" + msgspec.json.format(encode(item), indent=4)).replace(b"\n", _ITEM_INDENT)
        before = b","
    yield b'\n    ],\n    "kind": "List",\n    "metadata": {\n        "resourceVersion": ""\n    }\n}\n'


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: str | int | None) -> str:
    is_plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT
    return str(value) if is_plain else json.dumps(value)


def _block(value: Any, first: str, indent: str, lines: list[str]) -> None:
    """kubectl's layout, written by hand because PyYAML would take ten minutes over the largest fleet."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            each = value[key]
            if not isinstance(each, dict | list):
                lines.append(f"{first}{key}: {_scalar(each)}\n")
            elif not each:
                lines.append(f"{first}{key}: {each}\n")
            else:
                lines.append(f"{first}{key}:\n")
                deeper = indent + "  " if isinstance(each, dict) else indent
                _block(each, deeper, deeper, lines)
            first = indent
    elif isinstance(value, list) and value:
        for each in value:
            _block(each, first + "- ", indent + "  ", lines)
            first = indent
    else:
        lines.append(f"{first}{json.dumps(value) if isinstance(value, dict | list) else _scalar(value)}\n")


def yaml_text(items: Iterable[Manifest]) -> Iterator[bytes]:
    yield b"apiVersion: v1\nitems:\n"
    for item in items:
        lines: list[str] = []
        _block(item, "- ", "  ", lines)
        yield "".join(lines).encode()
    yield b'kind: List\nmetadata:\n  resourceVersion: ""\n'


def dump_path(size: fleets.Size, form: str, cache: Path) -> Path:
    """Its name has a hash of the generator, so a stale file is never measured."""
    sources = (__file__, *(str(module.__file__) for module in (fleets, hardware, objects, server)))
    version = hashlib.sha256(repr(size).encode() + b"".join(Path(each).read_bytes() for each in sources)).hexdigest()
    return cache / f"fleet-{size.nodes}-{version[:10]}.{form}"


def write_dump(size: fleets.Size, path: Path) -> None:
    text = json_text if path.suffix == ".json" else yaml_text
    items = fleets.Fleet(size)
    with replacing(path) as file:
        file.writelines(text(items))
