"""What all objects share. Only the fields in use are declared, so the rest is never decoded."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

import msgspec

Manifest = dict[str, Any]
Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Model(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True, kw_only=True):
    """The base of all decoded data. Never change one or its dicts in place: use `msgspec.structs.replace`."""


class OwnerReference(Model, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""
    controller: bool = False


class ObjectMeta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()


class Condition(Model, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class KubeObject(Model, frozen=True, kw_only=True):
    KIND: ClassVar[str]
    API_VERSION: ClassVar[str]
    NAMESPACED: ClassVar[bool] = False
    KEPT_WHOLE: ClassVar[bool] = False

    metadata: ObjectMeta
    source: str = msgspec.field(default="", name="$source")
    """The file that it came from, for messages."""
    raw: Manifest | None = msgspec.field(default=None, name="$raw")
    """The manifest as read, in its own API version, for kinds that are `KEPT_WHOLE`."""

    @property
    def kind(self) -> str:
        return self.KIND

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> str:
        metadata = self.metadata
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.key}"

    @property
    def owner(self) -> OwnerReference | None:
        """Return the controlling owner, else the first owner, else None."""
        owners = self.metadata.owner_references
        for owner in owners:
            if owner.controller:
                return owner
        return owners[0] if owners else None


class Unstructured(KubeObject, frozen=True, kw_only=True):
    """An object of a kind that has no class of its own. Whoever needs its fields decodes them from `raw`."""

    KEPT_WHOLE = True

    declared_kind: str = msgspec.field(name="kind")

    @property
    def kind(self) -> str:
        return self.declared_kind


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def find_condition(conditions: tuple[Condition, ...], type: str) -> Condition | None:
    for condition in conditions:
        if condition.type == type:
            return condition
    return None


def is_true(conditions: tuple[Condition, ...], type: str) -> bool:
    condition = find_condition(conditions, type)
    return condition is not None and condition.status == "True"
