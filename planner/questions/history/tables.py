"""Several snapshots of one cluster: their order in time, and their tables as a series."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from planner.base.tables import PANDAS_DTYPES, Column, Table, caveats_of
from planner.capacity.ledger import BUCKETS
from planner.kube.core import Node
from planner.snapshot.caveats import Caveat
from planner.snapshot.clock import snapshot_time
from planner.snapshot.snapshot import Snapshot
from planner.whatif.world import World

if TYPE_CHECKING:
    import pandas as pd

_SNAPSHOT = Column("snapshot", "string", "The snapshot's name: its path, unless it was given one.")
_TIME = Column("time", "time", "Its capture time, else the newest event that it records.")

HISTORY = Table(
    "history",
    "The GPU ledger over time",
    [
        _SNAPSHOT,
        _TIME,
        Column("nodes", "int", "Nodes, with or without GPUs."),
        Column("installed", "float", "The sum of the buckets.", unit="GPUs"),
        *(Column(name, "float", f"The `{name}` bucket of the GPU ledger.", unit="GPUs") for name in BUCKETS),
        Column("admitted", "int", "Workloads that hold quota."),
        Column("pending", "int", "Active workloads that wait for it."),
    ],
    "One row per snapshot, oldest first.",
)


class Stamp(NamedTuple):
    name: str
    time: datetime | None


def order_in_time(names: Sequence[str], snapshots: Sequence[Snapshot]) -> tuple[dict[int, Stamp], list[Caveat]]:
    """Return the snapshots' positions, oldest first."""
    stamps = dict(enumerate(map(Stamp, names, map(snapshot_time, snapshots))))
    caveats = []
    if timeless := [stamp.name for stamp in stamps.values() if stamp.time is None]:
        caveats.append(Caveat("missing.time", ", ".join(timeless), "It records no time, so the order given is kept."))
    else:
        stamps = dict(sorted(stamps.items(), key=lambda entry: entry[1].time or 0))
    if inferred := [
        stamp.name for at, stamp in stamps.items() if stamp.time and not snapshots[at].provenance.captured_at
    ]:
        message = "There is no capture time, so the time is that of the newest event recorded."
        caveats.append(Caveat("inferred.time", ", ".join(inferred[:3]) + (", ..." if inferred[3:] else ""), message))
    for (at, one), (next_at, other) in pairwise(stamps.items()):
        both = f"{one.name}, {other.name}"
        if one.time and one.time == other.time:
            caveats.append(Caveat("tie.time", both, "They have the same time, so the order given is kept."))
        nodes, next_nodes = snapshots[at].all(Node), snapshots[next_at].all(Node)
        if nodes and next_nodes and nodes.keys().isdisjoint(next_nodes):
            message = "They have no node in common. Are they of one cluster?"
            caveats.append(Caveat("warning.other_cluster", both, message))
    return stamps, caveats


def overview_row(stamp: Stamp, world: World, totals: Mapping[str, float]) -> dict[str, Any]:
    """Return a snapshot's row. A bucket that its inputs cannot fill is unknown, not 0."""
    has_nodes = world.is_design or world.loaded.lists("Node") or bool(totals["installed"])
    has_workloads = world.is_design or world.loaded.lists("Workload")
    seen = BUCKETS if world.pods_known else ("unavailable", "unknown")
    infos = world.kueue.workloads.values()
    return {
        "snapshot": stamp.name,
        "time": stamp.time,
        "nodes": len(world.snapshot.all(Node)) if has_nodes else None,
        "installed": totals["installed"] if has_nodes else None,
        **{name: totals[name] if has_nodes and name in seen else None for name in BUCKETS},
        "admitted": sum(info.holding is not None for info in infos) if has_workloads else None,
        "pending": sum(info.holding is None and info.workload.spec.active for info in infos) if has_workloads else None,
    }


def stacked(stamps: Sequence[Stamp], tables: Sequence[pd.DataFrame], caveats: Iterable[Caveat]) -> pd.DataFrame:
    """Return each snapshot's table under the last one's, after the columns `snapshot` and `time`."""
    import pandas as pd

    frame = pd.concat([table.reset_index(drop=True) for table in tables], ignore_index=True)
    for position, column in enumerate((_SNAPSHOT, _TIME)):
        values = [stamp[position] for stamp, table in zip(stamps, tables, strict=True) for _ in range(len(table))]
        frame.insert(position, column.name, pd.Series(values, dtype=PANDAS_DTYPES[column.dtype]))
    attrs = tables[-1].attrs
    frame.attrs = {
        **attrs,
        "title": f"{attrs['title']}, over time",
        "meanings": {_SNAPSHOT.name: _SNAPSHOT.meaning, _TIME.name: _TIME.meaning, **attrs["meanings"]},
        "caveats": caveats_of(caveats, attributed(stamps, tables)),
    }
    return frame


def attributed(stamps: Sequence[Stamp], tables: Sequence[pd.DataFrame]) -> list[Caveat]:
    """Return the tables' caveats. One that does not hold for all names the snapshots for which it does."""
    names: dict[Caveat, list[str]] = {}
    for stamp, table in zip(stamps, tables, strict=True):
        for caveat in caveats_of(table):
            names.setdefault(caveat, []).append(stamp.name)
    return [
        caveat
        if len(own) == len(stamps)
        else Caveat(caveat.code, f"{caveat.subject} in {', '.join(own)}", caveat.message)
        for caveat, own in names.items()
    ]
