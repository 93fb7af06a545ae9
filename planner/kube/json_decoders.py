"""Decode the numerous kinds straight from JSON, sharing the parts that repeat from one object to the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from types import GenericAlias
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec.structs import FieldInfo, fields, force_setattr

from planner.kube.convert import decode_hook
from planner.kube.decode import TYPED_KINDS
from planner.kube.meta import KubeObject, Model

Decoder = Callable[[Iterable[msgspec.Raw]], list[KubeObject]]
_Finish = Callable[[list[Any]], None]
"""Finishes many objects in place. Going field by field keeps the loops out of Python."""
_Parts: TypeAlias = "dict[str, _Parts]"
"""Fields of a model. One with nothing below it is shared whole."""

_REPEATED: dict[str, _Parts] = {
    "Pod": {
        "metadata": {"labels": {}, "owner_references": {}},
        "spec": {"containers": {}, "node_selector": {}, "tolerations": {}},
    },
    "Job": {"metadata": {"labels": {}}, "spec": {"template": {"spec": {}}}},
    "Workload": {
        "spec": {
            "pod_sets": {"template": {"metadata": {}, "spec": {}}, "topology_request": {}},
            "priority_class_ref": {},
        },
        "status": {"resource_requests": {}},
    },
    "ResourceSlice": {"spec": {"devices": {"attributes": {}, "capacity": {}, "consumes_counters": {}}}},
}
_REMEMBERED = 4096
_ABSENT = msgspec.Raw(b"")
_cached_hook = lru_cache(maxsize=65536, typed=True)(decode_hook)


def json_decoder(api_version: str, kind: str) -> Decoder | None:
    """Return a decoder for many objects of one kind, or None if they must be read as plain data first.

    A decoder raises ValueError, and remembers text that it has read, so keep it for one load only.
    """
    model = TYPED_KINDS.get(kind)
    if model is None or model.KEPT_WHOLE or api_version != model.API_VERSION:
        return None
    unfinished, finish = _sharing(model, _REPEATED.get(kind, {}))
    decode = _plain_decoder(unfinished)

    def decode_all(texts: Iterable[msgspec.Raw]) -> list[KubeObject]:
        finish(objects := list(map(decode, texts)))
        return objects

    return decode_all


def _plain_decoder(target: Any) -> Callable[[msgspec.Raw | bytes], Any]:
    return msgspec.json.Decoder(target, dec_hook=_cached_hook).decode


def _sharing(model: type[Model], parts: _Parts) -> tuple[Any, _Finish]:
    """Return a subclass of the model that leaves the parts as JSON, and a function that turns it into the model."""
    retyped: list[tuple[str, Any, Any]] = []
    steps: list[_Finish] = []
    for field in fields(model):
        if field.name in parts:
            annotation, default, step = _nested(field, parts[field.name]) if parts[field.name] else _shared(field)
            retyped.append((field.name, annotation, msgspec.NODEFAULT if field.required else default))
            steps.append(step)

    def finish(objects: list[Any]) -> None:
        for step in steps:
            step(objects)
        _set_each(objects, "__class__", repeat(model))  # The subclass adds no field, so this saves a copy.

    kw_only = issubclass(model, KubeObject)
    return msgspec.defstruct(model.__name__, retyped, bases=(model,), frozen=True, kw_only=kw_only), finish


def _nested(field: FieldInfo, parts: _Parts) -> tuple[Any, Any, _Finish]:
    """Return the type, default and finishing function for a field that holds a model, or a tuple of them."""
    read = attrgetter(field.name)
    if not get_args(field.type):
        unfinished, finish = _sharing(field.type, parts)
        return unfinished, msgspec.field(default_factory=unfinished), lambda objects: finish(list(map(read, objects)))
    unfinished, finish = _sharing(get_args(field.type)[0], parts)
    return GenericAlias(tuple, (unfinished, ...)), (), lambda objects: finish(list(chain(*map(read, objects))))


def _shared(field: FieldInfo) -> tuple[Any, Any, _Finish]:
    """Return the type, default and finishing function for a field of which each distinct text is decoded once."""
    decode, read = _plain_decoder(field.type), attrgetter(field.name)
    default = field.default_factory() if callable(field.default_factory) else field.default
    value_of = lru_cache(maxsize=_REMEMBERED)(lambda text: decode(text) if text else default)

    def finish(objects: list[Any]) -> None:
        _set_each(objects, field.name, map(value_of, map(bytes, map(read, objects))))

    return msgspec.Raw, _ABSENT, finish


def _set_each(objects: list[Any], name: str, values: Iterable[Any]) -> None:
    deque(map(force_setattr, objects, repeat(name), values), maxlen=0)
