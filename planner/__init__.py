"""Offline capacity planning for GPU clusters on Kubernetes and Kueue."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planner.errors import InputError, PlannerError

if TYPE_CHECKING:
    from planner.api.cluster import Cluster, load
    from planner.api.demand import Demand
    from planner.api.history import History, load_history
    from planner.api.mig import plan_mig
    from planner.api.outcome import Outcome
    from planner.api.scenario import Scenario
    from planner.api.size_classes import SizeClasses
    from planner.examples import example_path
    from planner.report.build import ReportRun, write_report, write_reports
    from planner.sources.capture import capture
    from planner.sources.prometheus import Prometheus
    from planner.widgets.panel import panel

# Imported on first use, which keeps `import planner` and `planner --help` instant.
_HOMES = {
    "Cluster": "api.cluster",
    "load": "api.cluster",
    "Outcome": "api.outcome",
    "Scenario": "api.scenario",
    "example_path": "examples",
    "History": "api.history",
    "load_history": "api.history",
    "Prometheus": "sources.prometheus",
    "plan_mig": "api.mig",
    "capture": "sources.capture",
    "write_report": "report.build",
    "write_reports": "report.build",
    "ReportRun": "report.build",
    "SizeClasses": "api.size_classes",
    "Demand": "api.demand",
    "panel": "widgets.panel",
}

__all__ = [
    "Cluster",
    "Demand",
    "History",
    "InputError",
    "Outcome",
    "PlannerError",
    "Prometheus",
    "ReportRun",
    "Scenario",
    "SizeClasses",
    "capture",
    "example_path",
    "load",
    "load_history",
    "panel",
    "plan_mig",
    "write_report",
    "write_reports",
]


def __getattr__(name: str) -> Any:
    if name == "charts":
        return import_module("planner.charts")
    if name not in _HOMES:
        raise AttributeError(f"module 'planner' has no attribute {name!r}")
    return getattr(import_module(f"planner.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "charts"])
