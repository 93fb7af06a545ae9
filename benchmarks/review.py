"""`review` of a change to two queues, and of one to a flavor, for which every queue is tried."""

from __future__ import annotations

import json
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

from benchmarks.timing import Measurement, timed_python
from benchmarks.work import _PLANNER, FULL_QUEUE, _load, _require

Manifests = list[dict[str, Any]]


def _base(path: Path) -> Manifests:
    snapshot, kept = _load(path).snapshot, ("apiVersion", "kind", "spec")
    return [
        {key: (item.raw or {})[key] for key in kept} | {"metadata": {"name": item.name, "namespace": item.namespace}}
        for kind in ("ClusterQueue", "LocalQueue", "ResourceFlavor")
        for item in snapshot.of_kind(kind).values()
    ]


def _review(path: Path, base: Manifests, head: Manifests) -> tuple[Measurement, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        trees = []
        for name, manifests in (("base", base), ("head", head)):
            (file := Path(folder, f"{name}.json")).write_text(json.dumps(manifests))
            trees += [f"--{name}", str(file)]
        measured, printed = timed_python(*_PLANNER, "review", path, *trees, "--json", "--fail-on", "never")
    answer = json.loads(printed)
    _require(all(row["kind"] != "drift" for row in answer["findings"]), "it finds drift where there is none")
    return measured.noting(f"{len(answer['queues'])} queues, {len(answer['findings']):,} findings"), answer


def two_queues(path: Path) -> Measurement:
    """Give one queue more GPUs, and delete another's LocalQueue, which is in use."""
    base = _base(path)
    deleted = next(each for each in reversed(base) if each["kind"] == "LocalQueue")
    head = deepcopy([each for each in base if each is not deleted])
    queue = next(each for each in head if each["metadata"]["name"] == FULL_QUEUE)
    quotas = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    quota = next(each for each in quotas if each["name"] == "nvidia.com/gpu")
    quota["nominalQuota"] = int(quota["nominalQuota"]) + 8
    measured, answer = _review(path, base, head)
    in_use = [row["subject"] for row in answer["findings"] if row["kind"] == "queue-in-use"]
    _require(in_use == ["LocalQueue {namespace}/{name}".format(**deleted["metadata"])], f"it finds {in_use} in use")
    row = next(row for row in answer["queues"] if row["cluster_queue"] == FULL_QUEUE)
    _require(row["guaranteed_after"] > row["guaranteed_before"], f"{FULL_QUEUE} is guaranteed no more than before")
    return measured


def flavor(path: Path) -> Measurement:
    """Mistype the node label of the flavor for dynamic MIG, which every queue lists."""
    head = deepcopy(base := _base(path))
    spec = next(each["spec"] for each in head if each["metadata"]["name"] == "h100-dra")
    spec["nodeLabels"] = {key: f"{value}-x" for key, value in spec["nodeLabels"].items()}
    measured, answer = _review(path, base, head)
    errors = [row["subject"] for row in answer["findings"] if row["kind"] == "error"]
    _require(errors == ["ResourceFlavor h100-dra"], f"it finds errors in {errors}")
    queues = sum(each["kind"] == "ClusterQueue" for each in base)
    _require(len(answer["queues"]) == queues, f"it tries {len(answer['queues'])} of {queues} queues")
    shrunk = sum(row["greatest_after"] < row["greatest_before"] for row in answer["queues"])
    _require(shrunk >= queues / 2, f"only {shrunk} queues can hold fewer GPUs than before")
    return measured
