"""The objects of one cluster at one moment."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, cast
from weakref import ref

from planner.kube.meta import KubeObject, Unstructured

Object = TypeVar("Object", bound=KubeObject)
Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Provenance:
    """What is known about the inputs, beyond their objects."""

    listed_kinds: frozenset[str] = frozenset()
    """Kinds that the inputs are known to list, even if the list was empty."""
    partial_kinds: frozenset[str] = frozenset()
    """Kinds of which the inputs hold only some objects, such as the Pods of two namespaces."""
    captured_at: datetime | None = None
    server_version: str = ""
    anonymized: bool = False
    """Whether any input is an anonymized capture, whose names are not the real cluster's."""
    is_design: bool = False
    """Whether a scenario makes this cluster from nothing, so that it holds all that there is."""
    kueue_version: str = ""
    """Stated by the user; it wins over the image of Kueue's Deployment."""


class Snapshot:
    """An immutable set of objects, by kind and key. A changed copy shares every kind that it leaves alone."""

    def __init__(self, objects: Iterable[KubeObject] = (), provenance: Provenance | None = None) -> None:
        self.provenance = provenance or Provenance()
        self._kinds: dict[str, dict[str, KubeObject]] = {}
        self._derived: dict[Callable[[Snapshot], Any], tuple[tuple[str, ...], Any]] = {}
        self.copy_of: ref[Snapshot] | None = None
        """The snapshot that this one is a changed copy of, for as long as something else keeps it."""
        for item in objects:
            self._kinds.setdefault(item.kind, {})[item.key] = item

    @classmethod
    def of(cls, kinds: dict[str, dict[str, KubeObject]]) -> Snapshot:
        """Return a snapshot of objects that are already arranged by kind and key. It keeps the dicts."""
        snapshot = cls()
        snapshot._kinds = kinds
        return snapshot

    def all(self, kind: type[Object]) -> Mapping[str, Object]:
        """Return the objects of a typed kind, in no fixed order, by key: `namespace/name`, or `name` alone."""
        return self._kinds.get(kind.KIND, {})  # type: ignore[return-value]  # a cast is a call, and this is hot

    def unstructured(self, kind: str) -> Mapping[str, Unstructured]:
        return cast("Mapping[str, Unstructured]", self._kinds.get(kind, {}))

    def of_kind(self, kind: str) -> Mapping[str, KubeObject]:
        return self._kinds.get(kind, {})

    @property
    def kinds(self) -> list[str]:
        return sorted(kind for kind, objects in self._kinds.items() if objects)

    def lists(self, kind: str) -> bool:
        """Return whether the inputs cover this kind, so that an absent object is really absent, not just unknown."""
        provenance = self.provenance
        return kind not in provenance.partial_kinds and (kind in provenance.listed_kinds or bool(self._kinds.get(kind)))

    def shares(self, other: Snapshot, *kinds: str) -> bool:
        """Return whether both snapshots hold the very same objects of these kinds."""
        return all(self._kinds.get(kind) is other._kinds.get(kind) for kind in kinds)

    def changed(
        self,
        put: Iterable[KubeObject] = (),
        remove: Iterable[tuple[str, str]] = (),
        provenance: Provenance | None = None,
    ) -> Snapshot:
        """Return a copy without the (kind, key) pairs in `remove` and with the objects in `put`."""
        touched: dict[str, dict[str, KubeObject]] = {}

        def own(kind: str) -> dict[str, KubeObject]:
            if kind not in touched:
                touched[kind] = dict(self._kinds.get(kind, {}))
            return touched[kind]

        for kind, key in remove:
            own(kind).pop(key, None)
        for item in put:
            own(item.kind)[item.key] = item
        if "DeviceTaintRule" in touched or ("DeviceClass" in touched and self.of_kind("DeviceTaintRule")):
            own("ResourceSlice")  # The rules taint the slices' devices, so what was derived from those is outdated.
        copy = Snapshot(provenance=provenance or self.provenance)
        copy._kinds = self._kinds | touched
        copy.copy_of = ref(self) if copy.provenance is self.provenance else None
        if copy.provenance.kueue_version == self.provenance.kueue_version:
            copy._derived = {build: kept for build, kept in self._derived.items() if touched.keys().isdisjoint(kept[0])}
        return copy

    def derived(self, build: Callable[[Snapshot], Derived], *kinds: str) -> Derived:
        """Return `build(self)`, computed once and shared with copies that change none of the `kinds` it reads."""
        if build not in self._derived:
            # Every older snapshot that gives the same keeps it too, so that the next what-if finds it there.
            sharing = self._with_older_sharing(kinds)
            oldest: Snapshot = sharing[-1]
            kept = oldest._derived.get(build) or (kinds, build(oldest))
            for snapshot in sharing:
                snapshot._derived[build] = kept  # noqa: SLF001 (of this class)
        return cast("Derived", self._derived[build][1])

    def _with_older_sharing(self, kinds: tuple[str, ...]) -> list[Snapshot]:
        """Return this snapshot, then those that it was copied from, for as far back as they share the kinds."""
        found = [self]
        while (older := (link := found[-1].copy_of) and link()) and older.shares(self, *kinds):
            found.append(older)
        return found

    def __getstate__(self) -> dict[str, Any]:
        # Derived values hold closures and are quicker to rebuild than to send.
        return {**self.__dict__, "_derived": {}, "copy_of": None}
