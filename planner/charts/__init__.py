"""Charts: a table in, a plotly figure out."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def _charts() -> dict[str, Any]:
    modules = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__) if found.name != "theme"]
    # A module that is still being imported has only some of its charts yet.
    charts = {name: chart for at in modules for name, chart in vars(at).items() if name in getattr(at, "__all__", ())}
    globals().update(charts)  # a chart wins over the module of the same name
    return charts


def __getattr__(name: str) -> Any:
    if name == "theme":
        return import_module(f"{__name__}.theme")
    if name == "__all__":
        return sorted(_charts())
    if not name.startswith("_") and name in (charts := _charts()):
        return charts[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(_charts())
