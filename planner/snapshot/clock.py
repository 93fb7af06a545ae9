"""When a snapshot was taken, by its own account. A file's date changes when it is copied, so it is never used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache

from planner.kube.core import Node
from planner.kube.meta import KubeObject
from planner.kube.pods import Pod
from planner.kube.queues import ClusterQueue
from planner.kube.workloads import Workload
from planner.snapshot.snapshot import Snapshot


def capture_time(snapshot: Snapshot) -> datetime | None:
    """Return the recorded capture time. A design has none: its times come from the model's own clock."""
    return None if snapshot.provenance.is_design else snapshot.provenance.captured_at


def snapshot_time(snapshot: Snapshot) -> datetime | None:
    """Return the capture time, or else the time of the newest recorded event, which is a little earlier."""
    if snapshot.provenance.captured_at and not capture_time(snapshot):
        return None
    moment = snapshot.provenance.captured_at or _newest(
        snapshot.derived(_finder(kind), kind) for kind in snapshot.kinds
    )
    return moment.astimezone(UTC) if moment else None


def capture_text(snapshot: Snapshot) -> str:
    """Return the capture time in words, or "" if no object records a time."""
    if (moment := snapshot_time(snapshot)) is None:
        return ""
    inferred = "" if snapshot.provenance.captured_at else " or later: that is the newest event in the snapshot"
    return f"{moment:%Y-%m-%d %H:%M} UTC{inferred}"


def _newest(moments: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, moments), default=None)


@cache
def _finder(kind: str) -> Callable[[Snapshot], datetime | None]:
    """Return the function that finds the newest event of one kind, under which a snapshot keeps the answer."""
    return lambda snapshot: _newest(_events(snapshot.of_kind(kind).values()))


def _events(objects: Iterable[KubeObject]) -> Iterator[datetime | None]:
    # Deletion and requeue times lie in the future, so they are left out.
    for item in objects:
        yield item.metadata.creation_timestamp
        if isinstance(item, Pod):
            yield item.status.start_time
        elif isinstance(item, Node | Workload | ClusterQueue) and item.status:
            yield from (condition.last_transition_time for condition in item.status.conditions)
