"""Files and manifests in, one snapshot out."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from planner.kube.decode import to_object
from planner.kube.meta import Manifest
from planner.kube.yaml_text import parse_documents
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Provenance, Snapshot

Input = str | PathLike[str] | Manifest


@dataclass(frozen=True)
class Loaded:
    snapshot: Snapshot
    inputs: list[dict[str, Any]]
    caveats: tuple[Caveat, ...]


def read_manifests(path: str | PathLike[str]) -> list[tuple[Manifest, str]]:
    if Path(path).is_dir():
        return [found for child in sorted(Path(path).iterdir()) for found in read_manifests(child)]
    data = Path(path).read_bytes()
    text = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode()
    documents = [json.loads(text)] if text.startswith("{") else parse_documents(text, str(path))
    return [(item, str(path)) for document in documents for item in document.get("items", [document])]


def read_inputs(inputs: Iterable[Input], *, kueue_version: str = "") -> Loaded:
    found = [pair for one in inputs for pair in ([(one, "")] if isinstance(one, dict) else read_manifests(one))]
    objects = [item for manifest, source in found if (item := to_object(manifest, source))]
    return Loaded(Snapshot(objects, Provenance(kueue_version=kueue_version)), [], ())
