"""Selectors and synthetic devices, with the answers recorded from Kubernetes' Go libraries."""

import gzip
import json
from pathlib import Path

from planner.cel.device import DeviceView, by_domain
from planner.cel.errors import CompileError, EvaluationError
from planner.cel.selector import compile_selector
from planner.cel.semver import parse_semver
from planner.kube.quantity import parse_quantity

_RECORDED = json.loads(gzip.decompress((Path(__file__).parents[1] / "data/cel/selectors.json.gz").read_bytes()))


def _view(driver, device):
    attributes = {
        name: parse_semver(value) if kind == "version" else value
        for name, typed in device.get("attributes", {}).items()
        for kind, value in typed.items()
    }
    capacity = {name: parse_quantity(entry["value"]) for name, entry in device.get("capacity", {}).items()}
    return DeviceView(driver, by_domain(driver, attributes), by_domain(driver, capacity))


CASES = _RECORDED["cases"]
DEVICES = {name: _view(entry["driver"], entry["device"]) for name, entry in _RECORDED["devices"].items()}


def outcome(expression, view=DEVICES["a100"]):
    try:
        return compile_selector(expression).matches(view)
    except CompileError:
        return "compile-error"
    except EvaluationError:
        return "runtime-error"
