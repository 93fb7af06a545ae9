"""What `kubectl apply` and `kubectl delete` do to the objects that a snapshot holds."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from planner.kube.core import NodeStatus
from planner.kube.meta import KubeObject
from planner.kube.queues import ClusterQueue, ResourceFlavor
from planner.snapshot.snapshot import Snapshot


def applied(old: KubeObject | None, new: KubeObject) -> KubeObject:
    """The new spec, labels and annotations, with the old identity; and the old status unless the manifest has one."""
    if old is None or type(old) is not type(new):
        return new
    kept = old.metadata
    changes: dict[str, Any] = {
        "metadata": replace(
            new.metadata,
            uid=kept.uid,
            creation_timestamp=kept.creation_timestamp,
            deletion_timestamp=kept.deletion_timestamp,
            owner_references=new.metadata.owner_references or kept.owner_references,
        )
    }
    status, old_status = getattr(new, "status", None), getattr(old, "status", None)
    if isinstance(status, NodeStatus) and isinstance(old_status, NodeStatus):
        sized = status if status.capacity or status.allocatable else old_status
        changes["status"] = replace(sized, conditions=status.conditions or old_status.conditions)
    elif old_status is not None and status in (None, type(old_status)()):
        changes["status"] = old_status
    return replace(new, **changes)


def user_of(item: KubeObject, snapshot: Snapshot) -> str:
    """The object for whose sake a finalizer of Kueue's keeps this one from being deleted; empty if there is none."""
    users: list[KubeObject] = []
    queues = snapshot.all(ClusterQueue).values()
    if item.kind == "ResourceFlavor":
        users += (q for q in queues if any(f.name == item.name for g in q.spec.resource_groups for f in g.flavors))
    elif item.kind == "AdmissionCheck":
        users += (
            q for q in queues if any(c.name == item.name for c in q.spec.admission_checks_strategy.admission_checks)
        )
    elif item.kind == "Topology":
        users += (flavor for flavor in snapshot.all(ResourceFlavor).values() if flavor.spec.topology_name == item.name)
    return min((user.title for user in users), default="")
