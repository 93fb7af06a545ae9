"""Summaries of the headroom and padding tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from planner.base.amounts import bytes_text, is_large
from planner.base.cells import readable
from planner.base.tables import Rows, is_absent, why_empty
from planner.kube.quantity import is_bytes
from planner.questions.fit.rule_sets import CURRENT
from planner.text import counted
from planner.topology.resources import is_gpu_resource

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Hashable, Any]


def queue_labels(table: pd.DataFrame) -> list[str]:
    """Return the ClusterQueue of each row, with the LocalQueue where one job was tried through several."""
    keys = [name for name in ("rule_set", "size_class", "cluster_queue") if name in table]
    several = set(table.loc[table.duplicated(keys), "cluster_queue"])
    pairs = zip(table["cluster_queue"], table["local_queue"], strict=True)
    return [f"{queue} ({local})" if queue in several else queue for queue, local in pairs]


def cell_text(row: Row) -> str:
    """Return `3`, `3 of 5` where 5 are admitted, `1000+` at the limit, and `2? of 5` or `?` where it is unknown."""
    if is_absent(row["admitted"]):
        return "?"
    admitted = f"{row['admitted']}{'+' if row['capped'] else ''}"
    if is_absent(row["runs"]):
        return f"{row['runs_at_least'] or ''}? of {admitted}"
    return admitted if row["runs"] == row["admitted"] else f"{row['runs']} of {admitted}"


def matrix(table: pd.DataFrame) -> Rows:
    """Return a row per queue and a column per size class."""
    cells: dict[str, dict[str, str]] = {}
    for queue, row in zip(queue_labels(table), table.to_dict("records"), strict=True):
        cells.setdefault(queue, {})[row["size_class"]] = cell_text(row)
    classes = list(dict.fromkeys(table["size_class"]))
    values = [[queue, *(own.get(name, "") for name in classes)] for queue, own in cells.items()]
    title = "Jobs that run (of those admitted, where Kueue admits more; ? is unknown)"
    return Rows(title, ["queue", *classes], values, table.attrs.get("caveats", ()))


def summary(table: pd.DataFrame) -> str:
    if table.empty:
        return why_empty(table, "There is no queue to submit to.")
    if len(table) == 1:
        (row,) = table.to_dict("records")
        if is_absent(row["admitted"]):
            return f"How many more of {row['size_class']} fit in {row['cluster_queue']} is unknown."
        runs = "how many of them run is unknown" if is_absent(row["runs"]) else f"{row['runs']:,} would run"
        admitted = f"{'at least ' if row['capped'] else ''}{row['admitted']:,}"
        return f"{row['cluster_queue']} would admit {admitted} more of {row['size_class']}, and {runs}."
    room, unknown = int((table["runs_at_least"] > 0).sum()), int(table["runs"].isna().sum())
    stuck = int((table["admitted"] > table["runs"]).sum())
    parts = [f"Another job would surely run in {room:,} of {len(table):,} pairs of job and queue."]
    parts += [f"In {stuck:,}, Kueue would admit jobs that cannot run."] if stuck else []
    parts += [f"In {unknown:,}, how many would run is unknown."] if unknown else []
    return " ".join(parts)


def changed_rows(compared: pd.DataFrame) -> pd.DataFrame:
    """Return the rows whose counts differ from those of the current rules, or become known or unknown."""
    rows = compared.to_dict("records")
    keys = [(row["size_class"], row["cluster_queue"], row["local_queue"]) for row in rows]
    current = {key: cell_text(row) for key, row in zip(keys, rows, strict=True) if row["rule_set"] == CURRENT}
    return compared.loc[[cell_text(row) != current.get(key) for key, row in zip(keys, rows, strict=True)]]


def summary_of_changes(compared: pd.DataFrame) -> str:
    changed, cells = Counter(changed_rows(compared)["rule_set"]), Counter(compared["rule_set"])
    parts = [f"{name} changes {changed[name]:,} of {cells[name]:,} counts" for name in cells if name != CURRENT]
    return f"Against the current rules, {'; '.join(parts)}." if parts else "There is nothing to compare."


def summary_of_padding(table: pd.DataFrame) -> str:
    counts, totals = table.attrs, table.groupby("resource")[["requested", "padding"]].sum()
    shown = totals.loc[[name in ("cpu", "memory") or is_gpu_resource(str(name)) for name in totals.index]]
    added = [
        _amount_text(name, row["padding"]) + (f" ({row['padding'] / row['requested']:.0%})" if row["requested"] else "")
        for name, row in ((str(name), row) for name, row in shown.to_dict("index").items())
        if row["padding"]
    ]
    if not counts["workloads"]:
        return why_empty(table, "There is no workload to round up.")
    held = f"The classes hold {counts['workloads'] - counts['unheld']:,} of {counted(counts['workloads'], 'workload')}."
    return f"{held} Rounding up pads {counts['padded']:,} of those{', by ' if added else ''}{', '.join(added)}."


def _amount_text(resource: str, amount: float) -> str:
    if is_bytes(resource):
        return f"{bytes_text(amount) if is_large(amount) else readable(amount)} of {resource}"
    return f"{readable(amount)} {'cores' if resource == 'cpu' else resource}"
