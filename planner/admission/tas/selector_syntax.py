"""Node selectors and affinities that Kubernetes refuses to evaluate."""

from __future__ import annotations

import re
from collections.abc import Mapping

from planner.kube.selectors import NodeSelector, Requirement

_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_PREFIX = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME_RULE = "use at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


def selector_problem(node_selector: Mapping[str, str], affinity: NodeSelector | None) -> str:
    """What is wrong with them and how to mend it; empty if they are valid."""
    for key, value in node_selector.items():
        if problem := _label_problem(key, (value,)):
            return f"invalid node selectors: {problem}"
    for term in affinity.node_selector_terms if affinity else ():
        for problem in (*map(_expression_problem, term.match_expressions), *map(_field_problem, term.match_fields)):
            if problem:
                return f"invalid affinity node selectors: {problem}"
    return ""


def _label_problem(key: str, values: tuple[str, ...]) -> str:
    prefix, slash, name = key.rpartition("/")
    if slash and not (len(prefix) <= 253 and _PREFIX.fullmatch(prefix)):
        return f"{key!r} is not a label key; before the '/', use a lowercase DNS name"
    if not _NAME.fullmatch(name):
        return f"{key!r} is not a label key; {_NAME_RULE}"
    for value in values:
        if value and not _NAME.fullmatch(value):
            return f"{value!r} is not a value that label {key} can have; {_NAME_RULE}"
    return ""


def _expression_problem(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("In", "NotIn") and not values:
        return f"{key} {operator} needs at least one value"
    if operator in ("Exists", "DoesNotExist") and values:
        return f"{key} {operator} takes no values"
    if operator in ("Gt", "Lt") and not (len(values) == 1 and _INTEGER.fullmatch(values[0])):
        return f"{key} {operator} needs exactly one integer"
    return _label_problem(key, values)


def _field_problem(requirement: Requirement) -> str:
    if requirement.operator in ("In", "NotIn") and len(requirement.values) == 1:
        return ""
    return f"field {requirement.key} needs In or NotIn with exactly one value"
