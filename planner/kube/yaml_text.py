"""YAML as kubectl reads and writes it: Go's rules for bare scalars, text keys, and limits on nesting and aliases."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from msgspec import Struct

from planner.errors import InputError, placeholder_hint

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 100_000_000

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_WORDS: dict[str, object] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_MERGE, _NO_KEY = object(), object()


@lru_cache(maxsize=8192)
def bare_scalar(text: str) -> object:
    """Return an unquoted scalar's value. As in JSON, timestamps stay text and whole floats become integers."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400:
        return text
    digits = text if text[0] == "." else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match[1] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text


def _would_be_misread(text: str) -> bool:
    """Return whether it is a number with a sign, a leading zero or a decimal point, which a number may not keep."""
    return bool(re.fullmatch(r"[-+][0-9.]+|0[0-9]+|[0-9]+\.[0-9]+", text))


class AliasBudget(Struct):
    """What aliases have stood for so far. Texts that are read together share one."""

    values: int = 0
    characters: int = 0

    def spend(self, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_ALIASED_VALUES or self.characters > MAX_ALIASED_CHARACTERS:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS:,} characters"
            raise InputError(f"its aliases expand past {limit}", mend="Write the values out, or use fewer aliases.")


class _Open(Struct):
    """A list or mapping whose end has not been seen."""

    value: Any
    anchor: str | None
    values_before: int
    characters_before: int
    key: Any = _NO_KEY
    height: int = 1
    written: set[str] | None = None
    """A mapping's keys so far, where they must be unique. What `<<` merged in may be overridden."""


def _key_text(key: object) -> str:
    if isinstance(key, dict | list):
        # YAML reads an unquoted {{ name }} as a mapping whose key is the mapping {name: null}.
        hint = placeholder_hint(f"{{{{ {next(iter(key), '')} }}}}") if isinstance(key, dict) else ""
        raise InputError("a key is not plain text", mend=hint or "If this is a template with {{ }}, render it first.")
    return "null" if key is None else str(key).lower() if isinstance(key, bool) else str(key)


def _add(parent: _Open, value: Any) -> None:
    if isinstance(parent.value, list):
        parent.value.append(value)
    elif parent.key is _NO_KEY:
        parent.key = value if isinstance(value, str) or value is _MERGE else _key_text(value)
        if parent.written is not None and value is not _MERGE:
            if parent.key in parent.written:
                hint = "Keep one. If the second starts a new step or item, put a dash before it."
                raise InputError(f"the key {parent.key!r:.80} is given twice", mend=hint)
            parent.written.add(parent.key)
    elif parent.key is _MERGE:
        for merged in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(merged, dict):
                raise InputError("'<<' merges something that is not a mapping", mend="Point it at a mapping.")
            parent.value.update(merged)
        parent.key = _NO_KEY
    else:
        parent.value[parent.key] = value
        parent.key = _NO_KEY


def _build(
    events: Iterable[Any], first_line: int, budget: AliasBudget, unique_keys: bool, text_keys: Collection[str]
) -> Iterator[Any]:
    """Build documents from parser events, without recursion, so that deep nesting gets a clear error."""
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int, int, int]] = {}
    values = characters = 0
    for event in events:
        name, height = type(event).__name__, 0
        try:
            if name == "ScalarEvent":
                value = event.value
                values, characters = values + 1, characters + len(value)
                if event.implicit[0] or (event.tag or "").endswith((":int", ":float", ":bool", ":null")):
                    is_key = bool(stack) and isinstance(stack[-1].value, dict) and stack[-1].key is _NO_KEY
                    if not (
                        text_keys and any(parent.key in text_keys for parent in stack[-2:]) and _would_be_misread(value)
                    ):
                        value = _MERGE if is_key and value == "<<" else bare_scalar(value)
                if event.anchor and value is not _MERGE:
                    anchors[event.anchor] = (value, 1, len(event.value), 0)
            elif name in ("MappingStartEvent", "SequenceStartEvent"):
                stack.append(_Open({} if name[0] == "M" else [], event.anchor, values, characters))
                if unique_keys:
                    stack[-1].written = set()
                values += 1
                check_depth(len(stack))
                continue
            elif name in ("MappingEndEvent", "SequenceEndEvent"):
                closed = stack.pop()
                value, height = closed.value, closed.height
                if closed.anchor:
                    sizes = (values - closed.values_before, characters - closed.characters_before)
                    anchors[closed.anchor] = (value, *sizes, height)
            elif name == "AliasEvent":
                if event.anchor not in anchors:
                    raise InputError(f"the alias *{event.anchor} has no anchor", mend="Define it above, or quote it.")
                value, more_values, more_characters, height = anchors[event.anchor]
                values, characters = values + more_values, characters + more_characters
                budget.spend(more_values, more_characters)
                check_depth(len(stack) + height)
                value = _copy(value)
            else:
                continue
            if stack:
                stack[-1].height = max(stack[-1].height, height + 1)
                _add(stack[-1], value)
            elif value is not None:
                yield value
        except InputError as error:
            error.field = f"line {event.start_mark.line + first_line}"
            raise


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP, mend="No manifest is; check the file.")


def _copy(value: Any) -> Any:
    """Copy the value of an alias, so that editing one place never changes another."""
    if isinstance(value, dict):
        return {key: _copy(child) for key, child in value.items()}
    return [_copy(child) for child in value] if isinstance(value, list) else value


def parse_documents(
    text: str,
    source: str = "",
    *,
    first_line: int = 1,
    budget: AliasBudget | None = None,
    unique_keys: bool = False,
    text_keys: Collection[str] = (),
) -> list[Any]:
    """Return every document that is not empty, as the plain data of JSON.

    Under the `text_keys`, and one level below them, an unquoted +8, -8, 010 or 12.0 stays text as it is written.
    """
    import yaml

    try:
        events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return list(_build(events, first_line, budget or AliasBudget(), unique_keys, text_keys))
    except InputError as error:
        raise error.within(file=source) from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + first_line}" if error.problem_mark else ""
        if "nesting depth" in str(error.problem):  # The parser looks ahead, so its own limit may come first.
            raise InputError(_TOO_DEEP, file=source, field=line, mend="No manifest is; check the file.") from None
        marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
        hint = placeholder_hint("\n".join(row for at in marks for row in text.split("\n")[at : at + 1]))
        hint = hint or "Check the indentation (spaces, not tabs) and quotes there, and that the file is whole."
        raise InputError(f"not valid YAML: {error.problem}", file=source, field=line, mend=hint) from None
    except (yaml.YAMLError, UnicodeError):
        hint = "Remove its control characters and save it as UTF-8."
        raise InputError("not YAML text", file=source, mend=hint) from None


def parse_document(text: str, source: str = "", *, unique_keys: bool = False, text_keys: Collection[str] = ()) -> Any:
    """Return the only document, or None. kubectl lets the last of two equal keys win; our formats do not."""
    documents = parse_documents(text, source, unique_keys=unique_keys, text_keys=text_keys)
    if len(documents) > 1:
        raise InputError(f"it holds {len(documents)} YAML documents", file=source, mend="Keep one; remove the '---'.")
    return documents[0] if documents else None


@cache
def _dumper() -> Any:
    import yaml

    def represent_text(dumper: Any, text: str) -> Any:
        style = "|" if "\n" in text else None if isinstance(bare_scalar(text), str) else '"'
        if any(separator in text for separator in "\x85\u2028\u2029"):
            style = '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    base = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    dumper: Any = type("Dumper", (base,), {"ignore_aliases": lambda self, data: True})
    dumper.add_representer(str, represent_text)
    return dumper


def dump_documents(manifests: Iterable[Any]) -> str:
    """Return YAML with the keys in their order, and quotes wherever Go would read text as something else."""
    import yaml

    return str(yaml.dump_all(manifests, Dumper=_dumper(), sort_keys=False, allow_unicode=True, width=2**30))
