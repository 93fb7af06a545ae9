import json

from msgspec.structs import replace

from planner.kube.meta import Unstructured
from planner.kube.workloads import Workload


def as_list(items):
    return {"apiVersion": "v1", "items": items, "kind": "List"}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content, indent=2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def find(items, kind, name):
    return next(item for item in items if (item["kind"], item["metadata"]["name"]) == (kind, name))


def contents(snapshot):
    """What answers can depend on, whatever the file and the API version."""
    return {item.title: _content(item) for kind in snapshot.kinds for item in snapshot.of_kind(kind).values()}


def _content(item):
    if isinstance(item, Unstructured):
        return item.metadata, item.raw.get("spec"), item.raw.get("status")
    if isinstance(item, Workload) and (admission := item.status.admission):
        parts = tuple(
            replace(part, topology_assignment=part.topology_assignment and part.topology_assignment.counts())
            for part in admission.pod_set_assignments
        )
        item = replace(item, status=replace(item.status, admission=replace(admission, pod_set_assignments=parts)))
    return replace(item, source="", raw=None)
