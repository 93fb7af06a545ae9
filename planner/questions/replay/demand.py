"""`planner.Demand`: the jobs that a replay submits."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from planner.base.session import Cluster, Session
from planner.files import PathLike
from planner.kube.strict import read_strictly, require
from planner.questions.replay.tables import DEMAND, in_hours
from planner.sizing.catalogue import Catalogue, default_catalogue
from planner.snapshot.snapshot import Snapshot
from planner.sources.exports import input_paths
from planner.sources.manifests.load import read_inputs
from planner.sources.size_class_files import read_catalogue
from planner.sources.traces import generate as traces_random
from planner.sources.traces.queues import Routes, gpu_queues, routed
from planner.sources.traces.snapshots import trace_of
from planner.sources.traces.trace import DAY, Trace, in_words

if TYPE_CHECKING:
    import pandas as pd

    from planner.base.size_classes import SizeClasses

Draw = Callable[[int | None, float], Trace]


class Demand:
    """Jobs with arrival and run times. Make one with `from_csv`, `from_dataframe`, `from_snapshots` or `generate`.

    >>> len(Demand.generate([{"size_class": "gpu-8", "per_day": 10, "hours": 3}], days=7)) > 30
    True
    """

    def __init__(
        self, draw: Draw, growth: float = 0.0, paths: Sequence[object] = (), seed: int | None = None, scale: float = 1.0
    ) -> None:
        self._draw, self._seed, self._scale = draw, seed, scale
        self.growth, self.input_paths = growth, input_paths(*paths)
        """For the package's own use."""

    @classmethod
    def from_csv(
        cls, path: PathLike, *, queues: Routes = (), size_classes: SizeClasses | PathLike | None = None
    ) -> Demand:
        """Read a CSV file of jobs, or one of Alibaba's GPU traces.

        `queues` is one queue for every job, a list to deal the file's teams out to, or a dict that renames some of
        them (`"*"` for the rest). `size_classes` defines the names in the column `size_class`.
        """
        from planner.sources.traces.csv import read_trace

        return cls(drawn_from(read_trace(path, _catalogue(size_classes)), queues), paths=(path, size_classes))

    @classmethod
    def from_dataframe(
        cls, jobs: pd.DataFrame, *, queues: Routes = (), size_classes: SizeClasses | PathLike | None = None
    ) -> Demand:
        """Read a DataFrame with a row per job and the columns of `from_csv`, whose other parameters it shares.

        Times may be timestamps, and run times timedeltas. A named index counts as a column.

        >>> import pandas as pd
        >>> len(Demand.from_dataframe(pd.DataFrame({"submit_time": [0, 60], "hours": 2, "gpus": [8, 1]})))
        2
        """
        from planner.sources.traces.frames import frame_trace

        return cls(drawn_from(frame_trace(jobs, _catalogue(size_classes)), queues), paths=[size_classes])

    @classmethod
    def from_snapshots(cls, *snapshots: Cluster | PathLike, queues: Routes = ()) -> Demand:
        """Read the Workloads of one or more dumps of a cluster, finished ones included, each from its creation."""
        read: list[object] = []

        def snapshot_of(given: Cluster | PathLike) -> Snapshot:
            if isinstance(session := getattr(given, "session", None), Session):
                read.extend(session.input_paths)
                return session.snapshot
            parts = list(given) if isinstance(given, list | tuple) else [given]
            read.extend(parts)
            return read_inputs(parts).snapshot

        return cls(drawn_from(trace_of(map(snapshot_of, snapshots)), queues), paths=read)

    @classmethod
    def generate(
        cls,
        streams: Sequence[Mapping[str, Any]],
        *,
        days: float = 7,
        growth: float = 0.0,
        seed: int = 0,
        size_classes: SizeClasses | PathLike | None = None,
    ) -> Demand:
        """Make synthetic jobs that arrive at random for `days`. Their rate grows by `growth` (0.1 is 10%) a month.

        A stream has `size_class`, `per_day` and `hours` (the mean run time), and may have `queue`, `priority`,
        `flavor` and `run_times`: `exponential` (the default), `lognormal` or `fixed`.
        """
        require(0 < days < math.inf, "days", f"{days} is out of range", "Write a number above 0.")
        check_growth(growth)
        given = [streams] if isinstance(streams, Mapping) else list(streams)
        require(given, "streams", "there is none", "Give at least one.")
        read = read_strictly(given, tuple[traces_random.Stream, ...], "streams")
        catalogue = _catalogue(size_classes)
        pairs = [(stream, stream.kind(catalogue)) for stream in read]

        def draw(other: int | None, scale: float) -> Trace:
            return traces_random.generate(pairs, days * DAY, growth, seed if other is None else other, scale)

        return cls(draw, growth, [size_classes])

    def with_seed(self, seed: int) -> Demand:
        """Return similar jobs: generated anew, or whole days of a recorded demand drawn with replacement."""
        return Demand(self._draw, self.growth, self.input_paths, seed, self._scale)

    def scaled(self, factor: float) -> Demand:
        """Return a demand with `factor` times as many jobs in the same time."""
        require(0 < factor < math.inf, "factor", f"{factor} is out of range", "Write a number above 0.")
        return Demand(self._draw, self.growth, self.input_paths, self._seed, self._scale * factor)

    def jobs(self) -> pd.DataFrame:
        """Return each job, in order of arrival."""
        trace = self.trace()
        rows = (
            (job.name, job.kind.queue, job.kind.size, job.kind.priority, in_hours(job.arrival), in_hours(job.run_time))
            for job in trace.jobs
        )
        return DEMAND.frame(rows, trace.caveats)

    def trace(self, snapshot: Snapshot | None = None) -> Trace:
        """For the package's own use: return the jobs, each tenant's in the same queue at any seed and scale."""
        trace = self._draw(self._seed, self._scale)
        if not trace.has_tenants or snapshot is None:
            return trace
        return routed(trace, gpu_queues(snapshot), recorded=self._draw(None, 1.0))

    def __len__(self) -> int:
        return len(self.trace().jobs)

    def __repr__(self) -> str:
        trace = self.trace()
        return f"<Demand: {len(trace.jobs):,} jobs over {in_words(trace.span)} from {trace.source}>"


def drawn_from(trace: Trace, queues: Routes) -> Draw:
    """Return a function that gives the recorded jobs, or with a seed whole days of them drawn again."""
    trace = routed(trace, queues) if queues else trace

    def draw(seed: int | None, scale: float) -> Trace:
        if seed is None:
            return trace if scale == 1 else traces_random.rescaled(trace, scale)
        return traces_random.resample(trace, seed, scale)

    return draw


def as_demand(demand: Demand | PathLike) -> Demand:
    hint = "Give a planner.Demand, or the path of a CSV file of jobs."
    require(isinstance(demand, Demand | str | os.PathLike), "demand", f"a {type(demand).__name__} is not demand", hint)
    return demand if isinstance(demand, Demand) else Demand.from_csv(demand)


def check_growth(growth: float) -> None:
    require(-1 < growth <= 1, "growth", f"{growth} is out of range", "Write the part per month: 0.1 is 10%.")


def _catalogue(size_classes: SizeClasses | PathLike | None) -> Catalogue:
    if size_classes is None:
        return default_catalogue()
    return read_catalogue(size_classes) if isinstance(size_classes, str | os.PathLike) else size_classes
