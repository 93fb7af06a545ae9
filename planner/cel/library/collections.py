"""Lists (Kubernetes' library, and cel-go's at version 3) and sets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cmp_to_key, partial
from itertools import pairwise
from typing import Any

from planner.cel.overloads import free, overload
from planner.cel.values import (
    NOTHING,
    ORDERED,
    Duration,
    Fault,
    Maybe,
    UInt,
    checked_int,
    checked_uint,
    compare,
    equal,
    kind_of,
    weight,
)

_ZEROS = {"int": 0, "uint": UInt(0), "double": 0.0, "duration": Duration(0)}
_ADD: dict[str, Callable[[Any, Any], Any]] = {
    "int": lambda a, b: checked_int(a + b),
    "uint": lambda a, b: checked_uint(a + b),
    "double": lambda a, b: a + b,
    "duration": lambda a, b: Duration(checked_int(a.nanos + b.nanos)),
}


def _sum(kind: str, items: list[Any]) -> Any:
    kind = kind_of(items[0]) if items else kind
    if kind not in _ZEROS or any(kind_of(item) != kind for item in items):
        raise Fault("no such overload: sum needs numbers or durations of one type")
    total = _ZEROS[kind]
    for item in items:
        total = _ADD[kind](total, item)
    return total


def _extreme(pick: Callable[..., Any], items: list[Any]) -> Any:
    if not items:
        raise Fault(f"{pick.__name__} called on an empty list")
    if kind_of(items[0]) not in ORDERED:
        raise Fault(f"no such overload: {kind_of(items[0])} cannot be ordered")
    return pick(items, key=cmp_to_key(compare))


def sorted_by(items: list[Any], keys: list[Any]) -> list[Any]:
    kinds = {kind_of(key) for key in keys}
    if len(kinds) > 1 or not kinds.issubset(ORDERED):
        raise Fault("sorting needs values of one type that can be ordered")
    return [items[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]


def _positions(items: list[Any], value: Any) -> list[int]:
    return [index for index, item in enumerate(items) if equal(item, value)] or [-1]


def _slice(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise Fault(f"cannot slice({start}, {end}) a list of {len(items)}")
    return items[start:end]


def _flatten(items: list[Any], depth: int = 1) -> list[Any]:
    if depth < 0:
        raise Fault("the depth of flatten must not be negative")
    return [leaf for item in items for leaf in (_flatten(item, depth - 1) if depth and type(item) is list else [item])]


def _holds(items: list[Any], value: Any) -> bool:
    return any(equal(value, item) for item in items)


def _distinct(items: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        if not _holds(kept, item):
            kept.append(item)
    return kept


def _contains(items: list[Any], others: list[Any]) -> bool:
    return all(_holds(items, other) for other in others)


def _pairs(items: list[Any], others: list[Any]) -> int:
    return len(items) * weight([others])


def _includes(target: Any, value: Any) -> bool:
    return _holds(target if type(target) is list else [target], value)


OVERLOADS = [
    *(overload(f"list<{kind}> .sum() -> {kind}", partial(_sum, kind)) for kind in _ZEROS),
    *(
        declared
        for kind in ORDERED
        for declared in (
            overload(f"list<{kind}> .min() -> {kind}", partial(_extreme, min)),
            overload(f"list<{kind}> .max() -> {kind}", partial(_extreme, max)),
            overload(f"list<{kind}> .sort() -> list<{kind}>", lambda items: sorted_by(items, items)),
            overload(f"list<{kind}> .isSorted() -> bool", lambda xs: all(compare(*two) <= 0 for two in pairwise(xs))),
        )
    ),
    overload("list<A> .indexOf(A) -> int", lambda items, value: _positions(items, value)[0]),
    overload("list<A> .lastIndexOf(A) -> int", lambda items, value: _positions(items, value)[-1]),
    overload("list<A> .slice(int, int) -> list<A>", _slice),
    overload("list<list<A>> .flatten() -> list<A>", _flatten),
    overload("list<dyn> .flatten(int) -> list<dyn>", _flatten),
    overload("list<A> .reverse() -> list<A>", lambda items: items[::-1]),
    overload("list<A> .distinct() -> list<A>", _distinct, lambda items: _pairs(items, items)),
    overload("list<A> .first() -> optional<A>", lambda items: Maybe(items[0]) if items else NOTHING, free),
    overload("list<A> .last() -> optional<A>", lambda items: Maybe(items[-1]) if items else NOTHING, free),
    overload("lists.range(int) -> list<int>", lambda count: list(range(count)), lambda count: max(count, 0)),
    overload("sets.contains(list<A>, list<A>) -> bool", _contains, _pairs),
    overload("sets.equivalent(list<A>, list<A>) -> bool", lambda a, b: _contains(a, b) and _contains(b, a), _pairs),
    overload("sets.intersects(list<A>, list<A>) -> bool", lambda a, b: any(_holds(b, item) for item in a), _pairs),
    overload("dyn .includes(dyn) -> bool", _includes),
]
