"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import Literal

from planner.kube.meta import Model

HOSTNAME = "kubernetes.io/hostname"
NAME_LABEL = "kubernetes.io/metadata.name"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Model, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Return whether a label's value passes; None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, self.values[0]))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class LabelSelector(Model, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return has_labels(labels, self.match_labels) and all(
            requirement.accepts(labels.get(requirement.key)) for requirement in self.match_expressions
        )

    @property
    def needs_more_than_name(self) -> bool:
        """Tell whether a namespace's name is not enough to match it, so that its labels must be known."""
        return bool({*self.match_labels, *(expression.key for expression in self.match_expressions)} - {NAME_LABEL})


class NodeSelectorTerm(Model, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Return whether the node matches. An empty term matches nothing, and the only field is the node's name."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.accepts(labels.get(requirement.key)) for requirement in self.match_expressions)
            and all(requirement.accepts(name) for requirement in self.match_fields)
        )


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()
