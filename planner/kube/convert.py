"""Plain data to typed models and back, with errors that name the field."""

from __future__ import annotations

import re
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from planner.errors import InputError, placeholder_hint
from planner.kube.quantity import Quantity, to_quantity

Target = TypeVar("Target")

_LOCATED = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?(.*)`)?", re.DOTALL)
_HARMLESS = re.compile(r"[-+]?[\d.,]{1,10} ?[A-Za-z%]{0,7}|[\d:/. -]{6,20}|(?i:true|false|yes|no|on|off|auto|all)")
"""Numbers, amounts, dates and switches. Other text in the wrong place may be a secret, and is never shown."""
_TYPES = {
    "object": ("a mapping", "Write `key: value` pairs, indented under the field and with no dash."),
    "array": ("a list", "Start each item with a dash."),
    "str": ("text", "Write one value."),
    "int": ("a whole number", "Write one such as 4."),
    "float": ("a fraction", "Write a number."),
    "bool": ("true or false", "Write one of the two."),
    "datetime": ("a time", "Write one such as 2025-01-31T09:00:00Z."),
    "null": ("nothing", "Leave it empty."),
}


def decode_hook(target: type, value: object) -> Quantity:
    if target is Quantity:
        return to_quantity(value)
    raise NotImplementedError(target)


encode_hook = attrgetter("text")
"""Writes a Quantity, the one type in the models that msgspec does not know."""


def without_nulls(data: Any) -> Any:
    """Return the data without its null fields, which Go reads as absent."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [without_nulls(value) for value in data]
    return data


def _with_whole_numbers(data: Any) -> Any:
    """Return the data with floats such as 8.0 as integers, which is how kubectl sends them."""
    if isinstance(data, dict):
        return {key: _with_whole_numbers(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_whole_numbers(value) for value in data]
    return int(data) if isinstance(data, float) and data.is_integer() and abs(data) < 2**53 else data


def _value_at(data: Any, path: str, key: str = "") -> Any:
    """Return the value at msgspec's path, in which `[...]` stands for `key`; None if there is none."""
    try:
        for name, index in re.findall(r"(\w+)|\[(\d+|\.\.\.)\]", path):
            data = data[name or (key if index == "..." else int(index))]
    except (LookupError, TypeError):
        return None
    return data


def _faulty_key(data: Any, target: type, error: msgspec.ValidationError) -> str:
    """Find the map key that msgspec reports as `[...]`, by trying each key alone. This modifies `data`."""
    path, marker, _ = str(error).rpartition("`$")[2].partition("[...]")
    holder = _value_at(data, path)
    for key, value in list(holder.items())[:500] if marker and isinstance(holder, dict) else ():
        holder.clear()
        holder[key] = value
        try:
            msgspec.convert(data, target, dec_hook=decode_hook)
        except msgspec.ValidationError as again:
            if str(again) == str(error):
                return str(key)
    return ""


def convert(data: object, target: type[Target], *, field: str = "") -> Target:
    """Build `target` from plain data. `field` is where the data stands in its object."""
    try:
        try:
            return msgspec.convert(data, target, dec_hook=decode_hook)
        except msgspec.ValidationError:
            data = _with_whole_numbers(without_nulls(data))
            return msgspec.convert(data, target, dec_hook=decode_hook)
    except msgspec.ValidationError as error:
        key, path = _faulty_key(data, target, error), field_error(error).field
        located = field_error(error, field, _value_at(data, path, key))
        if value := re.fullmatch(r"Invalid enum value (.*)", located.problem, re.DOTALL):
            located.problem = f"{value[1]} is not a known value"
            if choices := _choices(target, path):
                located.mend = f"Write one of {', '.join(choices)}."
        if key:
            located.field = located.field.replace("[...]", f"[{key}]", 1)
        raise located from None
    except UnicodeError:
        raise InputError("it holds text that is not Unicode", field=field, mend="Remove lone surrogates.") from None


def field_error(error: msgspec.ValidationError, field: str = "", value: object = None) -> InputError:
    match = _LOCATED.fullmatch(str(error))
    problem, path = match.groups("") if match else (str(error), "")
    hint = ""
    if not isinstance(error.__cause__, InputError):
        problem, hint = _in_words(problem, value)
        hint = placeholder_hint(value) or hint
    return InputError(problem, field=".".join(part for part in (field, path) if part), mend=hint)


def _in_words(problem: str, value: object) -> tuple[str, str]:
    """Return msgspec's error as a problem and a hint, worded for someone who writes YAML."""
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"it has no {missing[1]}", "Add it."
    shown = repr(value) if isinstance(value, str | float) and _HARMLESS.fullmatch(str(value)) else ""
    if "RFC3339" in problem:
        return f"{shown or 'it'} is not a time", _TYPES["datetime"][1]
    types = re.fullmatch(r"Expected `(\w+)(?: \| null)?`, got `(\w+)`", problem)
    if not types or types[1] not in _TYPES or types[2] not in _TYPES:
        return problem, "Correct that field."
    (wanted, hint), (found, _) = _TYPES[types[1]], _TYPES[types[2]]
    if types[1] == "str" and types[2] in ("bool", "int", "float"):
        hint = "Put the value in quotes."
    elif types[1] in ("int", "bool") and re.fullmatch(r"[-+]?\d+|true|false", str(value)) and types[2] == "str":
        hint = f"Write {'a number' if types[1] == 'int' else 'true or false'}, without quotes."
    if shown and types[1] in ("int", "float", "bool"):
        found += f" ({shown})"
    return f"expected {wanted}, got {found}", hint


def _choices(target: type, path: str) -> list[str]:
    """Return the values that the field at msgspec's path may take."""
    info: Any = msgspec.inspect.type_info(target)
    for name in [*re.findall(r"\[[^]]*]|[^.[]+", path), ""]:
        if isinstance(info, msgspec.inspect.UnionType):
            info = next(option for option in info.types if not isinstance(option, msgspec.inspect.NoneType))
        if name.startswith("["):
            info = getattr(info, "item_type", None) or getattr(info, "value_type", None)
        elif name:
            info = next((part.type for part in getattr(info, "fields", ()) if part.encode_name == name), None)
    return [str(value) for value in getattr(info, "values", ()) if value != ""]


def to_plain(model: object) -> Any:
    return msgspec.to_builtins(model, enc_hook=encode_hook)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=encode_hook)
fingerprint = _ENCODER.encode
"""Bytes that key a cache by a model's content. Equal models may differ in it, as their dicts' order may."""
