"""Change a YAML document's data while leaving every line that did not change as it was, comments included.

Round-trip libraries re-indent the whole text and drop the comments that follow a removed key, which would
show in a review as changes that nobody made. So this splices lines, at the places that PyYAML reports.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

from planner.errors import InputError
from planner.kube.yaml_text import dump_documents, parse_document

Splice = tuple[int, int, str]
"""The first line to replace, the line after the last, and their new text."""


def rewritten(text: str, new: dict[str, Any]) -> str:
    """Text that reads as `new`. Where anchors or flow style defeat splicing, it is written afresh."""
    import yaml

    old = parse_document(text)
    if old == new:
        return text
    lines = (text if text.endswith("\n") else text + "\n").splitlines(keepends=True)
    with suppress(InputError, LookupError, RecursionError, yaml.YAMLError):
        root = yaml.compose("".join(lines), Loader=yaml.SafeLoader)
        if _is_block(root, "mapping"):
            for start, end, replacement in reversed(list(_mapping_splices(lines, root, old, new))):
                lines[start:end] = [replacement.replace("\n", "\r\n") if "\r\n" in text else replacement]
            if parse_document(spliced := "".join(lines)) == new:
                return spliced
    return dump_documents([new])


def _is_block(node: Any, kind: str) -> bool:
    return node is not None and node.id == kind and not node.flow_style


def _line_after(node: Any) -> int:
    """A block's own end mark lies past the comments that follow it, so ask its last scalar."""
    if _is_block(node, "mapping"):
        return _line_after(node.value[-1][1])
    if _is_block(node, "sequence"):
        return _line_after(node.value[-1])
    return int(node.end_mark.line + (node.end_mark.column > 0))


def _rendered(data: Any, column: int) -> str:
    return "".join(" " * column + line for line in dump_documents([data]).splitlines(keepends=True)) if data else ""


def _mapping_splices(lines: list[str], node: Any, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Splice]:
    column = node.start_mark.column
    for key_node, child in node.value:
        key, start, end = key_node.value, key_node.start_mark.line, _line_after(child)
        if key not in new:
            yield start, end, ""
        elif old[key] == new[key]:
            continue
        elif new[key] and isinstance(new[key], dict) and _is_block(child, "mapping"):
            yield from _mapping_splices(lines, child, old[key], new[key])
        elif new[key] and isinstance(new[key], list) and _is_block(child, "sequence"):
            yield from _sequence_splices(child, old[key], new[key])
        else:
            first, *rest = _rendered({key: new[key]}, column).splitlines()
            comment = lines[start][child.end_mark.column :].rstrip() if child.end_mark.line == start else ""
            yield start, end, "\n".join([first + comment, *rest, ""])
    yield _line_after(node), _line_after(node), _rendered({key: new[key] for key in new if key not in old}, column)


def _sequence_splices(node: Any, old: list[Any], new: list[Any]) -> Iterator[Splice]:
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    for change, first, last, new_first, new_last in matcher.get_opcodes():
        if change == "equal":
            continue
        for item in node.value[first:last]:
            yield item.start_mark.line, _line_after(item), ""
        line = _line_after(node.value[last - 1]) if last else node.start_mark.line
        yield line, line, _rendered(new[new_first:new_last], node.start_mark.column)
