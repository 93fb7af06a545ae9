"""Choose one object for each name, whatever the order of the inputs."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from planner.errors import InputError
from planner.kube.core import Node
from planner.kube.meta import KubeObject, Unstructured
from planner.kube.pods import Pod
from planner.snapshot.caveats import Caveat
from planner.sources.manifests.coverage import some_of

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


def is_dumped(item: KubeObject) -> bool:
    """Return whether the object came from an API server, rather than being written by hand."""
    return bool(item.metadata.uid or item.metadata.resource_version)


class Merger:
    """A hand-written object wins over a dumped one and a newer dump over an older; other conflicts are errors."""

    def __init__(self) -> None:
        self._first: dict[str, dict[str, KubeObject]] = {}
        self._others: dict[tuple[str, str], list[KubeObject]] = {}
        self._converted: set[int] = set()
        self._written_over: list[str] = []
        self._outdated: list[KubeObject] = []

    def add(self, objects: list[KubeObject], *, converted: bool = False) -> None:
        """Add objects of one kind. `converted` means that they were written in another version of their API."""
        kind = objects[0].kind
        first = self._first.setdefault(kind, {})
        for item in objects:
            if first.setdefault(item.key, item) is not item:
                self._others.setdefault((kind, item.key), []).append(item)
        if converted:
            self._converted.update(map(id, objects))

    def merged(self, superseded: set[tuple[str, str]]) -> tuple[dict[str, dict[str, KubeObject]], list[Caveat]]:
        """Return the objects by kind and key, in order, without those that a later capture shows to be deleted.

        `superseded` holds the files and kinds that a later capture lists in full.
        """
        if superseded:
            self._drop(superseded)
        winners = {
            (kind, key): self._winner([self._first[kind][key], *others])
            for (kind, key), others in sorted(self._others.items())
        }
        for (kind, key), winner in winners.items():
            self._first[kind][key] = winner
        objects = {kind: _in_order(kept) for kind, kept in sorted(self._first.items()) if kept}
        return objects, self._caveats()

    def _drop(self, superseded: set[tuple[str, str]]) -> None:
        for kind, objects in self._first.items():
            for key in list(objects):
                rivals = [objects.pop(key), *self._others.pop((kind, key), ())]
                _check_one_cluster(rivals)
                for item in rivals:
                    if (item.source, kind) not in superseded:
                        self.add([item])

    def _caveats(self) -> list[Caveat]:
        caveats = []
        if self._outdated:
            message = (
                f"The inputs were dumped at different times: {len(self._outdated):,} of their objects, such as "
                f"{self._outdated[0].title}, appear in several versions. The newest is used, but whatever was deleted "
                "in between still counts."
            )
            caveats.append(Caveat("warning.dump_times", "inputs", message))
        if self._written_over:
            message = f"Hand-written objects replace their dumped versions: {some_of(self._written_over)}."
            caveats.append(Caveat("inferred.written_over_dump", "inputs", message))
        return caveats

    def _winner(self, rivals: list[KubeObject]) -> KubeObject:
        dumps = [item for item in rivals if is_dumped(item)]
        written = [item for item in rivals if not is_dumped(item)]
        if not dumps:
            return self._agreed(written, "Remove one of them.")
        _check_one_cluster(dumps)
        newest = max(map(_age, dumps))
        latest = [item for item in dumps if _age(item) == newest]
        if len(latest) < len(dumps):
            self._outdated.append(latest[0])
        dumped = self._agreed(latest, "Remove metadata.uid and resourceVersion from the one that should win.")
        if not written:
            return dumped
        winner = applied_over(self._agreed(written, "Remove one of them."), dumped)
        if any(getattr(winner, part, None) != getattr(dumped, part, None) for part in ("spec", "data")):
            self._written_over.append(winner.title)
        return winner

    def _agreed(self, equals: list[KubeObject], hint: str) -> KubeObject:
        first, *others = sorted(equals, key=lambda item: (id(item) in self._converted, item.source))
        for other in others:
            # Two API versions of one revision may spell the same thing differently.
            respelt = is_dumped(first) and (id(first) in self._converted) != (id(other) in self._converted)
            if not respelt and _content(first) != _content(other):
                where = "earlier in the same input" if first.source == other.source else f"in {first.source}"
                problem = f"it differs from the one {where}, and neither is newer"
                raise InputError(problem, file=other.source, object=other.title, mend=hint)
        return first


def _in_order(objects: dict[str, KubeObject]) -> dict[str, KubeObject]:
    keys = sorted(objects)
    return objects if keys == list(objects) else {key: objects[key] for key in keys}


def _age(item: KubeObject) -> tuple[datetime, int, str]:
    """Return a key that sorts copies of an object from old to new, by creation time and then resourceVersion."""
    revision = item.metadata.resource_version
    return item.metadata.creation_timestamp or _LONG_AGO, len(revision), revision


def _content(item: KubeObject) -> object:
    if isinstance(item, Unstructured) and item.raw:
        return item.metadata, {key: value for key, value in item.raw.items() if key != "metadata"}
    return replace(item, source="", raw=None)


def _check_one_cluster(dumps: list[KubeObject]) -> None:
    """Refuse dumps of different clusters, which show as different uids of the namespace kube-system."""
    if dumps[0].title != "Namespace kube-system":
        return
    sources = {item.metadata.uid: item.source for item in sorted(dumps, key=lambda item: item.source)}
    sources.pop("", None)
    if len(sources) > 1:
        first, second, *_ = sorted(sources.values())
        raise InputError(f"it is from another cluster than {first}", file=second, mend="Load one cluster at a time.")


def applied_over(written: KubeObject, dumped: KubeObject) -> KubeObject:
    """Return the written object with what `kubectl apply` keeps: identity, owners, and status unless it has one."""
    metadata = replace(
        written.metadata,
        uid=dumped.metadata.uid,
        creation_timestamp=dumped.metadata.creation_timestamp,
        deletion_timestamp=dumped.metadata.deletion_timestamp,
        owner_references=written.metadata.owner_references or dumped.metadata.owner_references,
    )
    changes: dict[str, Any] = {"metadata": metadata}
    status = getattr(written, "status", None)
    if hasattr(dumped, "status") and (status is None or status == type(status)()):
        changes["status"] = dumped.status
    elif isinstance(written, Node) and isinstance(dumped, Node) and not written.status.conditions:
        changes["status"] = replace(written.status, conditions=dumped.status.conditions)
    if isinstance(written, Pod) and isinstance(dumped, Pod) and not written.spec.node_name:
        changes["spec"] = replace(written.spec, node_name=dumped.spec.node_name)
    if isinstance(written, Unstructured) and written.raw and dumped.raw and "status" in dumped.raw:
        changes["raw"] = written.raw | {"status": written.raw.get("status") or dumped.raw["status"]}
    return replace(written, **changes)
