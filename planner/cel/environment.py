"""Every name that a selector can use."""

from __future__ import annotations

from planner.cel.library import collections, conversions, formats, measures, network, operators, printf, strings, times
from planner.cel.overloads import Overload
from planner.cel.types import parse_types


def _by_name() -> dict[str, list[Overload]]:
    functions: dict[str, list[Overload]] = {}
    for library in (operators, conversions, strings, printf, collections, measures, times, network, formats):
        for overload in library.OVERLOADS:
            functions.setdefault(overload.name, []).append(overload)
    return functions


FUNCTIONS = _by_name()
DEVICE_FIELDS = {
    "driver": parse_types("string")[0],
    "attributes": parse_types("map<string, map<string, any>>")[0],
    "capacity": parse_types("map<string, map<string, quantity>>")[0],
    "allowMultipleAllocations": parse_types("bool")[0],
}
TYPE_NAMES = {
    **{name: name for name in ("bool", "int", "uint", "double", "string", "bytes", "list", "map", "type")},
    "null_type": "null",
    "optional_type": "optional",
    "google.protobuf.Duration": "duration",
    "google.protobuf.Timestamp": "timestamp",
    "net.IP": "ip",
    "net.CIDR": "cidr",
}
