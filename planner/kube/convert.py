"""Plain data to typed models and back, with errors that name the field."""

from __future__ import annotations

import re
from typing import Any, TypeVar

import msgspec

from planner.errors import InputError
from planner.kube.quantity import Quantity, to_quantity

Target = TypeVar("Target")

_LOCATED = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?(.*)`)?", re.DOTALL)


def decode_hook(target: type, value: object) -> Quantity:
    if target is Quantity:
        return to_quantity(value)
    raise NotImplementedError(target)


def encode_hook(value: object) -> str:
    if isinstance(value, Quantity):
        return str(value)
    raise NotImplementedError(type(value))


def without_nulls(data: Any) -> Any:
    """Go reads a null field as an absent one."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [without_nulls(value) for value in data]
    return data


def _with_whole_numbers(data: Any) -> Any:
    """kubectl sends 8.0 as 8."""
    if isinstance(data, dict):
        return {key: _with_whole_numbers(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_whole_numbers(value) for value in data]
    return int(data) if isinstance(data, float) and data.is_integer() and abs(data) < 2**53 else data


def _faulty_key(data: Any, target: type, error: msgspec.ValidationError) -> str:
    """msgspec writes `[...]` for a key of a map. Find it by trying each alone; this takes `data` apart."""
    path, marker, _ = str(error).rpartition("`$")[2].partition("[...]")
    holder = data
    try:
        for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
            holder = holder[name or int(index)]
    except (LookupError, TypeError):
        return ""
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
        located = field_error(error, field)
        if key := _faulty_key(data, target, error):
            located.field = located.field.replace("[...]", f"[{key}]", 1)
        raise located from None
    except UnicodeError:
        raise InputError("it holds text that is not Unicode", field=field, mend="Remove lone surrogates.") from None


def field_error(error: msgspec.ValidationError, field: str = "") -> InputError:
    match = _LOCATED.fullmatch(str(error))
    problem, path = match.groups("") if match else (str(error), "")
    mend = "" if isinstance(error.__cause__, InputError) else "Correct that field."
    if re.fullmatch(r"Expected `str.*`, got `(bool|int|float)`", problem):
        mend = "Put the value in quotes."
    elif re.fullmatch(r"Expected `(int|bool).*`, got `str`", problem):
        mend = f"Write {'a number' if '`int' in problem else 'true or false'}, without quotes."
    return InputError(problem, field=".".join(part for part in (field, path) if part), mend=mend)


def to_plain(model: object) -> Any:
    return msgspec.to_builtins(model, enc_hook=encode_hook)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=encode_hook)
fingerprint = _ENCODER.encode
"""Bytes that key a cache by a model's content. Equal models may differ in it, as their dicts' order may."""
