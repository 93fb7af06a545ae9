"""Device selectors: compile once, match many devices."""

from __future__ import annotations

from planner.cel.device import Comparison, DeviceView, Reads


class Selector:
    expression: str
    reads: Reads
    clauses: tuple[Selector, ...]
    comparisons: tuple[Comparison, ...]

    def matches(self, view: DeviceView) -> bool:
        raise NotImplementedError


def compile_selector(expression: str) -> Selector:
    raise NotImplementedError
