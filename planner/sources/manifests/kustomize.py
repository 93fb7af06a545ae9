"""Render the kustomizations in a folder with the user's own kubectl or kustomize."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from planner.errors import InputError
from planner.kube.decode import describe
from planner.kube.meta import Manifest
from planner.kube.yaml_text import AliasBudget, parse_document
from planner.sources.manifests.collect import manifests_in, reason_not_to_parse
from planner.sources.manifests.documents import Documents
from planner.sources.manifests.files import File, folder_entries, read_files, read_text
from planner.sources.manifests.unrendered import KUSTOMIZE, Unrendered, is_kustomization

_SECONDS = 300
_LONGEST_CAUSE = 500


def read_rendered(path: str | os.PathLike[str], *, always: bool = False, whole: bool = True) -> Iterator[File]:
    """Yield the files under a path, with each folder that has a kustomization replaced by what it renders to.

    Kustomizations that only list the manifests beside them need no tool, and are rendered only if `always` is set.
    `whole` is as for `read_files`.
    """
    root = os.path.expanduser(path)
    found = _kustomizations(root) if path != "-" and os.path.isdir(root) else {}
    if not found or not (always or _needs_rendering(root)):
        yield from read_files(path, whole=whole)
        return
    if own := found.get(os.path.realpath(root)):
        yield from _render(own)
        return
    rendered = [file for overlay in _overlays(root, list(found.values())) for file in _render(overlay)]
    _check_distinct(root, rendered)
    yield from rendered
    folders = tuple(os.path.dirname(kustomization) + os.sep for kustomization in found.values())
    yield from (file for file in read_files(root) if not file.name.startswith(folders))


def _kustomizations(root: str) -> dict[str, str]:
    """Return the path of each kustomization under a folder, by the real path of its own folder."""
    names = (entry for entry in folder_entries(root) if is_kustomization(File(entry)) and os.path.isfile(entry))
    return {_folder_of(name): name for name in names}


def _folder_of(kustomization: str) -> str:
    return os.path.realpath(os.path.dirname(kustomization))


def _needs_rendering(root: str) -> bool:
    unrendered = Unrendered()
    for file in read_files(root):
        unrendered.see(file, has_manifests=not reason_not_to_parse(file))
    return KUSTOMIZE in unrendered.reasons().values()


def _stated(kustomization: str) -> dict[str, Any]:
    stated = parse_document(read_text(kustomization), kustomization)
    return stated if isinstance(stated, dict) else {}


def _bases(kustomization: str) -> set[str]:
    """Return the real paths that a kustomization builds on directly."""
    stated, folder = _stated(kustomization), _folder_of(kustomization)
    lists = (stated.get(key) for key in ("resources", "bases", "components"))
    return {os.path.realpath(Path(folder, str(path))) for paths in lists if isinstance(paths, list) for path in paths}


def _overlays(root: str, kustomizations: Sequence[str]) -> list[str]:
    """Return the kustomizations that no other one builds on."""
    used = set[str]().union(*map(_bases, kustomizations))
    tops = [kustomization for kustomization in kustomizations if _folder_of(kustomization) not in used]
    if not tops:
        raise InputError("its kustomizations build on each other in a cycle", file=root, mend="Break the cycle.")
    return [top for top in tops if _stated(top).get("kind") != "Component"]


def _check_distinct(root: str, rendered: Sequence[File]) -> None:
    """Raise an InputError if two overlays give different versions of an object, as those of two clusters do."""
    seen: dict[str, tuple[Manifest, str]] = {}
    for file in rendered:
        for document in Documents(file, AliasBudget()):
            for manifest in manifests_in(document, file.name):
                first, source = seen.setdefault(describe(manifest), (manifest, file.name))
                if first != manifest:
                    problem = f"{source} and {file.name} give different versions of {describe(manifest)}"
                    raise InputError(problem, file=root, mend="Name the folder of one overlay.")


def _render(kustomization: str) -> Iterator[File]:
    import subprocess  # Every command loads this module, and few render anything.

    folder = os.path.abspath(os.path.dirname(kustomization))
    if program := shutil.which("kustomize"):
        command = [program, "build", folder]
    elif program := shutil.which("kubectl"):
        command = [program, "kustomize", folder]
    else:
        hint = "Install one of them, or render it elsewhere and give the output."
        problem = "a kustomization has to be rendered, and neither kubectl nor kustomize is on the PATH"
        raise InputError(problem, file=kustomization, mend=hint)
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise InputError(f"Kustomize did not finish in {_SECONDS} seconds", file=kustomization) from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        cause = " ".join(line.strip() for line in lines if not line.startswith("# Warning"))
        # Kustomize names every folder on the way, and the cause last.
        cause = cause if len(cause) <= _LONGEST_CAUSE else f"...{cause[-_LONGEST_CAUSE:]}"
        hint = "Fix that, or render the kustomization with the options that it needs and give the output."
        raise InputError(f"it does not render: {cause}", file=kustomization, mend=hint)
    if done.stdout.strip():
        yield File(f"{kustomization} (rendered)", done.stdout, named=True)
