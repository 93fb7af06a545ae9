"""`cluster.quota`: where the quota goes."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from planner.analysis.quota import QuotaLedger, quota_ledger
from planner.analysis.quota_tables import FLAVORS, QUOTA, TREE, flavor_rows, quota_rows, tree_rows
from planner.errors import InputError, suggest
from planner.snapshot.caveats import Caveat

if TYPE_CHECKING:
    import pandas as pd

    from planner.api.cluster import Cluster

_SUMMED = ("nominal", "reserved", "borrowed", "overdrawn", "lent", "idle", "locked", "waiting", "leaked", "unbacked")


class Quota:
    """The quota ledger. Call it for the table."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @cached_property
    def _ledger(self) -> QuotaLedger:
        return quota_ledger(self._cluster._world)

    @property
    def _caveats(self) -> tuple[Caveat, ...]:
        return (*self._ledger.caveats, *self._cluster._caveats)

    def __call__(self, resource: str | None = None) -> pd.DataFrame:
        """A row per ClusterQueue or Cohort with quota of its own, flavor and resource; or for one resource alone."""
        return _only(QUOTA.frame(quota_rows(self._cluster._world, self._ledger), self._caveats), resource)

    def flavors(self, resource: str | None = None) -> pd.DataFrame:
        """Each flavor's promised quota against the healthy hardware that it reaches."""
        return _only(FLAVORS.frame(flavor_rows(self._cluster._world, self._ledger), self._caveats), resource)

    def tree(self, resource: str | None = None) -> pd.DataFrame:
        """Every cohort and queue with the quota, use and net loan of its branch."""
        return _only(TREE.frame(tree_rows(self._cluster._world, self._ledger), self._caveats), resource)

    def totals(self) -> dict[str, float | None]:
        """The ledger's columns summed over all GPU quota, in physical GPU equivalents; None where that is unknown."""
        table = self()
        rows = table[table["gpus_per_unit"].fillna(0) > 0]
        known = {name: rows[name] * rows["gpus_per_unit"] for name in _SUMMED}
        return {
            name: None if gpus.isna().any() and not gpus.sum() else float(gpus.sum()) for name, gpus in known.items()
        }

    def __repr__(self) -> str:
        return "<the quota ledger: call it for the table, or see .flavors(), .tree() and .totals()>"


def _only(table: pd.DataFrame, resource: str | None) -> pd.DataFrame:
    if resource is None:
        return table
    if resource not in (known := set(table["resource"])):
        raise InputError(f"no queue has quota for {resource!r}", field="resource", mend=suggest(resource, known))
    return table[table["resource"] == resource].reset_index(drop=True)
