"""`cluster.quota`: where the quota goes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from planner.base.cells import readable
from planner.base.session import Accessor, memoized
from planner.base.tables import Rows
from planner.capacity.supply import Supply
from planner.errors import InputError, suggest
from planner.kube.quantity import is_bytes
from planner.questions.quota.ledger import QuotaLedger, overlaps, quota_ledger
from planner.questions.quota.queues import GPU_AMOUNTS, QUEUES, queue_rows
from planner.questions.quota.tables import FLAVORS, QUOTA, TREE, flavor_rows, quota_rows, tree_rows
from planner.snapshot.caveats import Caveat
from planner.text import counted, listed
from planner.topology.resources import is_gpu_resource
from planner.whatif.verdicts import Verdicts

if TYPE_CHECKING:
    import pandas as pd


_SUMMED = ("nominal", "reserved", "borrowed", "overdrawn", "lent", "idle", "locked", "waiting", "leaked", "unbacked")
_IN_SUMMARY = ("reserved", "idle", "locked", "leaked", "unbacked", "waiting")


class Quota(Accessor):
    """The quota ledger. Call it for the table."""

    @memoized
    def _ledger(self) -> QuotaLedger:
        return quota_ledger(self._session.world)

    @memoized
    def _table(self) -> pd.DataFrame:
        return QUOTA.frame(quota_rows(self._session.world, self._ledger), self._caveats)

    @property
    def _caveats(self) -> tuple[Caveat, ...]:
        return self._session.caveats(self._ledger.caveats, present=True)

    def __call__(self, resource: str | None = None) -> pd.DataFrame:
        """Return a row per ClusterQueue or Cohort with quota of its own, flavor and resource, or for one resource."""
        return _only(self._table.copy(), resource)

    def printable(self) -> Rows:
        """For the package's own use: return the table as plain values."""
        return QUOTA.rows(quota_rows(self._session.world, self._ledger), self._caveats)

    def flavors(self, resource: str | None = None) -> pd.DataFrame:
        """Return each flavor's promised quota beside the healthy hardware that it reaches."""
        return _only(FLAVORS.frame(flavor_rows(self._session.world, self._ledger), self._caveats), resource)

    def tree(self, resource: str | None = None) -> pd.DataFrame:
        """Return every cohort and queue with the quota, use and net loan of its branch."""
        return _only(TREE.frame(tree_rows(self._session.world, self._ledger), self._caveats), resource)

    def queues(self) -> pd.DataFrame:
        """Return a row per ClusterQueue, with its workloads counted and its quota in physical GPU equivalents."""
        rows = self._gpu_rows()
        rows = rows[rows["kind"] == "ClusterQueue"]
        sums = {name: _in_gpus(rows, name).groupby(rows["name"]).agg(_sum) for name in GPU_AMOUNTS}
        gpus = {queue: {name: sums[name][queue] for name in GPU_AMOUNTS} for queue in set(rows["name"])}
        return QUEUES.frame(queue_rows(self._session.world, gpus), self._caveats)

    def totals(self) -> dict[str, float | None]:
        """Return the ledger's columns summed over all GPU quota, in physical GPU equivalents. None is unknown."""
        rows = self._gpu_rows()
        if rows.empty and not self._session.snapshot.lists("ClusterQueue"):
            return dict.fromkeys(_SUMMED)
        sums = {name: _sum(_in_gpus(rows, name)) for name in _SUMMED}
        return sums if rows["waiting"].isna().any() else sums | {"waiting": self._waiting_gpus(queued=True)}

    def _waiting_gpus(self, *, queued: bool) -> float | None:
        """Return the GPUs that pending workloads would hold: those that reach a ClusterQueue, or the others."""
        world, verdicts = self._session.world, Verdicts(self._session.world)
        pending = (info for info in world.kueue.workloads.values() if not info.holding and info.workload.spec.active)
        gpus = [verdicts.gpus(info) for info in pending if (world.queue_of(info) is not None) == queued]
        return None if None in gpus and not any(gpus) else round(float(sum(filter(None, gpus))), 12)

    def summary(self, resource: str | None = None) -> str:
        """Return the totals in words: of all GPU quota in physical GPUs, or of one resource in its own units."""
        if resource is not None:
            rows = self(resource)
            in_bytes = is_bytes(resource) and rows["nominal"].max() >= 2**20
            unit = f"GiB of {resource}" if in_bytes else resource
            totals = {name: _sum(rows[name] / (2**30 if in_bytes else 1)) for name in _SUMMED}
            return f"Quota for {readable(totals['nominal'])} {unit}: {_in_words(totals)}."
        if not self._session.snapshot.lists("ClusterQueue"):
            return "The snapshot lacks ClusterQueues, so the quota is unknown."
        totals = self.totals()
        if totals["nominal"] is None:
            return "How many GPUs the quota stands for is unknown: no known hardware gives its size."
        if not totals["nominal"]:
            return "No queue has GPU quota."
        return " ".join(
            [f"Quota for {counted(totals['nominal'], 'GPU')}: {_in_words(totals)}.", *self._qualifications()]
        )

    def _gpu_rows(self) -> pd.DataFrame:
        table = self()
        named = table["resource"].map(is_gpu_resource).astype(bool)
        return table[(table["gpus_per_unit"] > 0).fillna(named)]

    def _qualifications(self) -> Iterator[str]:
        """Yield the reasons why the totals may differ from answers that count workloads or hardware."""
        world, rows = self._session.world, self._gpu_rows()
        kueue, verdicts = world.kueue, Verdicts(world)
        if gpus := self._waiting_gpus(queued=False):
            yield f"Work that reaches no ClusterQueue waits for {counted(gpus, 'GPU')} besides."
        if not world.snapshot.lists("Node"):
            yield "Without Nodes, a MIG instance or time slice that is offered as a GPU counts as a whole one."
        if unsized := sorted(set(rows.loc[rows["gpus_per_unit"].isna() & (rows["nominal"] > 0), "flavor"])):
            yield f"Quota on {listed(unsized)} is left out, as no known hardware gives its size."
        if twice := sorted(
            {name for overlap in overlaps(world).values() for name in overlap.partial} & set(rows["resource"])
        ):
            yield f"Some GPUs are charged as {listed(twice)} and under another name too, so they count twice."
        supply = Supply.of(world.snapshot)
        partial = rows.loc[rows["gpus_per_unit"].fillna(1) != 1, "resource"]
        if averaged := sorted(filter(supply.is_derived, set(partial))):
            yield f"A unit of {listed(averaged)} counts as its flavor's mean share of a GPU."
            held = [verdicts.gpus(info) for info in kueue.workloads.values() if info.holding]
            real = float(sum(filter(None, held)))
            if None not in held and readable(real) != readable(self.totals()["reserved"]):
                yield f"The workloads with quota really take {counted(real, 'GPU')}."


def _in_gpus(rows: pd.DataFrame, column: str) -> pd.Series[float]:
    # None of a unit of unknown size is still no GPU.
    gpus: pd.Series[float] = (rows[column] * rows["gpus_per_unit"]).mask(rows[column].fillna(1) == 0, 0)
    return gpus


def _sum(amounts: pd.Series[float]) -> float | None:
    return None if amounts.isna().any() and not amounts.sum() else round(float(amounts.sum()), 12)


def _in_words(totals: dict[str, float | None]) -> str:
    return ", ".join(f"{readable(totals[name])} {name}" for name in _IN_SUMMARY)


def _only(table: pd.DataFrame, resource: str | None) -> pd.DataFrame:
    if resource is None:
        return table
    if resource not in (known := set(table["resource"])):
        hint = suggest(resource, known)
        if qualified := sorted(name for name in known if name.endswith(f"/{resource}")):
            hint = f"Did you mean {' or '.join(map(repr, qualified))}?"
        raise InputError(f"no queue has quota for {resource!r}", field="resource", mend=hint)
    return table[table["resource"] == resource].reset_index(drop=True)
