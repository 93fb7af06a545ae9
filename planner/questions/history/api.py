"""`planner.History`: a series of snapshots of one cluster."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Generic

from planner.base.session import Cluster, ClusterT
from planner.errors import InputError, suggest
from planner.questions.history import tables
from planner.questions.history.changes import Side, changes

if TYPE_CHECKING:
    import pandas as pd

    from planner.questions.waste.tables import Grouping

Path = str | os.PathLike[str]


class History(Generic[ClusterT]):
    """Clusters in the order of their own times, oldest first. Call it for one row per snapshot.

    It is made by `load_history`, or from clusters by name. `history[0]` and `history["name"]` are clusters.
    """

    def __init__(self, clusters: Mapping[str, ClusterT]) -> None:
        if not clusters:
            raise InputError("a history has no snapshots", mend="Give one for each moment.")
        given = list(clusters.values())
        stamps, self._caveats = tables.order_in_time(list(clusters), [cluster.snapshot for cluster in given])
        self._stamps, self._clusters = list(stamps.values()), [given[at] for at in stamps]

    def __len__(self) -> int:
        return len(self._clusters)

    def __iter__(self) -> Iterator[ClusterT]:
        return iter(self._clusters)

    def __getitem__(self, which: int | str) -> ClusterT:
        return self._clusters[self._position(which)]

    def __repr__(self) -> str:
        return f"<History of {len(self)}: {self.names[0]} to {self.names[-1]}>"

    @property
    def names(self) -> list[str]:
        """The snapshots' names, oldest first."""
        return [stamp.name for stamp in self._stamps]

    def __call__(self) -> pd.DataFrame:
        """Return each snapshot's time, its GPUs by bucket, and its admitted and pending workloads."""
        rows = [
            tables.overview_row(stamp, cluster.session.world, cluster.waste.totals())
            for stamp, cluster in zip(self._stamps, self, strict=True)
        ]
        caveats = tables.attributed(self._stamps, [cluster.waste() for cluster in self])
        return tables.HISTORY.frame(rows, (*self._caveats, *caveats))

    def waste(self, by: Grouping = "model") -> pd.DataFrame:
        """Return the rows of each `Cluster.waste`, after the columns `snapshot` and `time`."""
        return tables.stacked(self._stamps, [cluster.waste(by) for cluster in self], self._caveats)

    def quota(self) -> pd.DataFrame:
        """Return the rows of each `Cluster.quota`, after the columns `snapshot` and `time`."""
        return tables.stacked(self._stamps, [cluster.quota() for cluster in self], self._caveats)

    def changes(self, before: int | str = -2, after: int | str = -1) -> pd.DataFrame:
        """List changes in nodes, quotas, configuration, workloads and ledgers; by default between the last two."""
        if len(self) < 2:
            raise InputError("one snapshot has no changes", mend="Load an earlier one beside it.")
        sides = [
            Side(self._stamps[at], self[at].session.world, self[at].waste(), self[at].quota())
            for at in map(self._position, (before, after))
        ]
        return changes(sides[0], sides[1], self._caveats)

    def _position(self, which: int | str) -> int:
        names = [os.path.normpath(name) for name in self.names]
        if isinstance(which, str) and os.path.normpath(which) in names:
            return names.index(os.path.normpath(which))
        if isinstance(which, int) and -len(self) <= which < len(self):
            return which
        raise InputError(f"the history has no snapshot {which!r}", mend=suggest(str(which), self.names))


def read_history(snapshots: Iterable[Path | Sequence[Path] | Cluster], load: Callable[..., Cluster]) -> History:
    """Return the history of these snapshots, each named by its first path. `load` reads those not yet loaded."""
    clusters, seen = {}, Counter[str]()
    for number, snapshot in enumerate(snapshots, 1):
        if hasattr(snapshot, "session"):
            name, cluster = f"snapshot {number}", snapshot
        else:
            paths = list(snapshot) if isinstance(snapshot, Iterable) and not isinstance(snapshot, str) else [snapshot]
            cluster = load(*paths)
            name = str(paths[0])
        seen[name] += 1
        clusters[name if seen[name] == 1 else f"{name} ({seen[name]})"] = cluster
    return History(clusters)
