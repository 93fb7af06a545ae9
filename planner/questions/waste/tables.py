"""The GPU ledger as tables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from planner.base.tables import Column, Table
from planner.capacity.ledger import BUCKETS, REASONS, GpuEntry, Ledger
from planner.errors import InputError, did_you_mean, suggest
from planner.kube.core import Node
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.topology.gpus import exact_sum
from planner.topology.levels import levels, short_name

if TYPE_CHECKING:
    import pandas as pd

Grouping = str | Sequence[str]

_MODEL = Column("model", "string", "The GPU model, under one name whichever labels state it.")
_BUCKET = Column("bucket", "string", f"The first that fits of: {', '.join(BUCKETS)}.")
_GPUS = Column("gpus", "float", "Physical GPU equivalents.", unit="GPUs")
WASTE = Table(
    "waste",
    "Where the GPUs go",
    [_MODEL, _BUCKET, _GPUS],
    "One row per model and bucket that has any GPUs, after a column for each `by`. The rows sum to the installed GPUs.",
)
WASTE_REASONS = Table(
    "waste_reasons",
    "Why GPUs cannot be used",
    [
        _MODEL,
        _BUCKET,
        Column("reason", "string", f"One of: {', '.join(REASONS)}."),
        _GPUS,
        Column("nodes", "int", "On how many nodes."),
        Column("worst_node", "string", "The node with the most."),
        Column("explanation", "string", "The reason as a sentence."),
    ],
    "One row per model and reason for the GPUs that are neither held nor free, largest first.",
)
_GROUPINGS: dict[str, tuple[str, Callable[[GpuEntry], str]]] = {
    "node": ("The node.", lambda entry: entry.node),
    "team": (
        "The holder's ClusterQueue, or outside Kueue its namespace. Empty where nobody holds the GPUs.",
        lambda entry: entry.queue or entry.namespace,
    ),
    "queue": ("The holder's ClusterQueue, if any.", lambda entry: entry.queue),
    "namespace": ("The holder's namespace, if any.", lambda entry: entry.namespace),
}


def _grouping(snapshot: Snapshot, by: str) -> tuple[Column, Callable[[GpuEntry], str]]:
    if by in _GROUPINGS:
        return Column(by, "string", _GROUPINGS[by][0]), _GROUPINGS[by][1]
    places = levels(snapshot)
    try:
        level = by if by in ("rack", "block") else places.label(by)
    except InputError:
        groups = ["model", "rack", "block", *_GROUPINGS, *map(short_name, places.labels)]
        hint = did_you_mean(by, [*groups, *places.node_labels]) or suggest(by, groups)
        raise InputError(
            f"GPUs cannot be grouped by {by!r}", field="by", mend=f"{hint} Any node label will do too."
        ) from None
    domains = {name: places.domain(node, level) for name, node in snapshot.all(Node).items()}
    taken = by in WASTE_REASONS.names
    column = Column(f"label_{by}" if taken else by, "string", f"The node's {by}; empty where it has none.")
    return column, lambda entry: domains.get(entry.node, "")


def _groupings(snapshot: Snapshot, by: Grouping) -> tuple[list[Column], list[Callable[[GpuEntry], str]]]:
    names = dict.fromkeys([by] if isinstance(by, str) else by)
    found = [_grouping(snapshot, name) for name in names if name != "model"]
    return [column for column, _ in found], [read for _, read in found]


def _caveats(snapshot: Snapshot, ledger: Ledger, columns: Iterable[Column]) -> list[Caveat]:
    places, caveats = levels(snapshot), list(ledger.caveats)
    for level in (column.name for column in columns if column.name in ("rack", "block")):
        if not any(places.domain(node, level) for node in snapshot.all(Node).values()):
            message = f"No Topology object or well-known label gives the nodes' {level}. Group by a node label instead."
            caveats.append(Caveat("missing.topology_level", level, message))
    return caveats


def waste_table(snapshot: Snapshot, ledger: Ledger, by: Grouping = "model") -> pd.DataFrame:
    columns, readers = _groupings(snapshot, by)
    return WASTE.with_columns(first=columns).frame(waste_rows(ledger, readers), _caveats(snapshot, ledger, columns))


def waste_rows(ledger: Ledger, readers: Sequence[Callable[[GpuEntry], str]] = ()) -> list[tuple[object, ...]]:
    """Return the GPUs by model and bucket, after a column for what each of the `readers` makes of an entry."""
    sums: dict[tuple[tuple[str, ...], str, int], list[Fraction]] = {}
    for entry in ledger.entries:
        key = tuple([read(entry) for read in readers]), entry.model, BUCKETS.index(entry.bucket)
        sums.setdefault(key, []).append(entry.gpus)
    return [(*group, model, BUCKETS[rank], exact_sum(parts)) for (group, model, rank), parts in sorted(sums.items())]


def reasons_table(
    snapshot: Snapshot, ledger: Ledger, by: Grouping = "model", buckets: Collection[str] = BUCKETS
) -> pd.DataFrame:
    columns, readers = _groupings(snapshot, by)
    found: dict[tuple[str, ...], dict[str, Fraction]] = {}
    for entry in ledger.entries:
        if entry.reason in REASONS and entry.bucket in buckets:
            nodes = found.setdefault((*(read(entry) for read in readers), entry.model, entry.bucket, entry.reason), {})
            nodes[entry.node] = nodes[entry.node] + entry.gpus if entry.node in nodes else entry.gpus
    totals = {key: exact_sum(nodes.values()) for key, nodes in found.items()}
    rows = [
        (*key, totals[key], len(found[key]), max(found[key], key=found[key].__getitem__), REASONS[key[-1]])
        for key in sorted(found, key=lambda key: (-totals[key], key))
    ]
    return WASTE_REASONS.with_columns(first=columns).frame(rows, _caveats(snapshot, ledger, columns))
