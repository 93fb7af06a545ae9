"""What every question about one cluster shares: its worlds, what is already worked out, and its caveats."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from planner.base.agreement import Agreement, agreement
from planner.snapshot.caveats import Caveat, by_importance
from planner.snapshot.snapshot import Snapshot
from planner.sources.exports import MetricsPath
from planner.sources.manifests.coverage import about_the_present
from planner.topology.fleet import fleet
from planner.whatif.baseline import settled
from planner.whatif.trust import engine_caveats, workload_caveats
from planner.whatif.world import World

T = TypeVar("T")

Cluster: TypeAlias = Any
"""A `planner.Cluster`. That class imports the questions, so they cannot import it."""

# `Cluster` fills this in, as in `Outcome[Cluster]`. `typing.TypeVar` takes a default only from Python 3.13.
if TYPE_CHECKING:
    import typing_extensions

    ClusterT = typing_extensions.TypeVar("ClusterT", bound=Any, default=Any)
else:
    ClusterT = TypeVar("ClusterT")


class Session:
    """The state behind one `planner.Cluster`. Questions leave its worlds as they found them."""

    def __init__(
        self, cluster: Cluster, snapshot: Snapshot, inputs: Iterable[Mapping[str, Any]], caveats: Iterable[Caveat]
    ) -> None:
        self.cluster = cluster
        self.snapshot = snapshot
        self.inputs = tuple(inputs)
        self.input_caveats = tuple(dict.fromkeys(caveats))
        self.input_paths: tuple[str | MetricsPath, ...] = ()
        self.measured: Any = None
        self._worlds: dict[str, World] = {}
        self._memo: dict[Hashable, Any] = {}

    def derive(self, snapshot: Snapshot, caveats: Iterable[Caveat] = ()) -> Session:
        """Return the session of a new cluster with this snapshot, and with the same inputs and metrics."""
        derived: Session = type(self.cluster)(snapshot, self.inputs, (*self.input_caveats, *caveats)).session
        derived.measured, derived.input_paths = self.measured, self.input_paths
        if snapshot is self.snapshot:
            derived._worlds = self._worlds
        return derived

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what `compute` gave for this key, calling it only the first time."""
        self._forget_if_interrupted()
        if key not in self._memo:
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value

    def _forget_if_interrupted(self) -> None:
        # Replaced, not cleared: a session that shares these worlds must see the interruption too.
        if any(world.journal.interrupted for world in self._worlds.values()):
            self._worlds, self._memo = {}, {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_worlds": {}, "_memo": {}}

    @property
    def as_read(self) -> World:
        """Return the world as the snapshot records it."""
        self._forget_if_interrupted()
        if "read" not in self._worlds:
            self._worlds["read"] = World(self.snapshot)
        return self._worlds["read"]

    @property
    def settled(self) -> World:
        """Return the world once Kueue and the scheduler have finished with it. Every what-if starts here."""
        as_read = self.as_read
        if "settled" not in self._worlds:
            self._worlds["settled"] = settled(as_read)
        return self._worlds["settled"]

    @property
    def world(self) -> World:
        """Return what the ledgers describe: the world as read, or for a design the settled one."""
        return self.settled if self.as_read.is_design else self.as_read

    @property
    def activity(self) -> Mapping[str, Any] | None:
        """Return the busy part of what each measured pod holds; None without metrics."""
        return None if self.measured is None else self.measured.activity

    @property
    def agreement(self) -> Agreement:
        """Return how many of the snapshot's recorded decisions the model reproduces."""
        return self.memo(agreement, lambda: agreement(self.as_read))

    def caveats(self, own: Iterable[Caveat] = (), *, present: bool = False) -> tuple[Caveat, ...]:
        """Return the caveats of an answer about `world`. `present` leaves out those about workloads yet to come."""
        shared = self.memo("caveats", self._world_caveats)
        return _distinct(own, about_the_present(shared) if present else shared)

    def settled_caveats(self, own: Iterable[Caveat] = ()) -> tuple[Caveat, ...]:
        """Return the caveats of an answer about `settled`."""
        return _distinct(self.caveats(own), self.memo("unsettled", self._unsettled))

    def scenario_caveats(self, own: Iterable[Caveat] = (), *, present: bool = False) -> tuple[Caveat, ...]:
        """Return the caveats of a scenario run on `settled`. The run gives the engine's, as `own`."""
        inputs = about_the_present(self.input_caveats) if present else self.input_caveats
        return _distinct(own, inputs, self.memo("unsettled", self._unsettled))

    def replay_caveats(self, own: Iterable[Caveat]) -> tuple[Caveat, ...]:
        """Return the caveats of a replay, which starts from the snapshot and gives the engine's, as `own`."""
        return _distinct(own, self.input_caveats)

    def _world_caveats(self) -> tuple[Caveat, ...]:
        world = self.world
        workloads = workload_caveats(world, world.kueue.workloads.values())
        hardware = fleet(self.snapshot).caveats
        return _distinct(self.input_caveats, world.caveats, engine_caveats(world), hardware, workloads)

    def _unsettled(self) -> tuple[Caveat, ...]:
        moved = {event.info.key for event in self.settled.kueue.events if event.kind in ("reserved", "released")}
        if self.settled is self.world or not moved:
            return ()
        message = (
            f"In the model, {len(moved):,} workloads get or lose quota before the first step, so the snapshot was not "
            "settled or the model disagrees with it. Those changes are not counted as the scenario's."
        )
        return (Caveat("disagreement.baseline", "baseline", message),)


def _distinct(*groups: Iterable[Caveat]) -> tuple[Caveat, ...]:
    return by_importance(caveat for group in groups for caveat in group)


class Accessor:
    """A question about a cluster, such as `cluster.waste`. It keeps what it works out in the session."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        kind = type(self)
        methods = [f".{name}()" for name, member in vars(kind).items() if callable(member) and name[0] != "_"]
        purpose = (kind.__doc__ or kind.__name__).splitlines()[0]
        return f"<{purpose} See also {', '.join(methods)}>" if methods else f"<{purpose}>"


def memoized(compute: Callable[[Any], T]) -> cached_property[T]:
    """Make a property of an accessor that is computed once for each session, and typed like a `cached_property`."""
    return cast("cached_property[T]", property(lambda self: self._session.memo(compute, lambda: compute(self))))
