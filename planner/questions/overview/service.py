"""The service that each team gets: what runs, what waits and for how long, and what evictions cost it."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.base.tables import Column, Table
from planner.kube.meta import find_condition, is_true
from planner.kube.queues import LocalQueue
from planner.kube.workloads import Workload
from planner.questions.pending.causes import NOT_YET_TRIED, Wait
from planner.snapshot.caveats import Caveat
from planner.text import listed
from planner.topology.gpus import exact_sum
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

HOUR = 3600
NO_QUEUE = "(no queue)"
SIZES = ("no GPUs", "under 1 GPU", "1 GPU", "2 to 8 GPUs", "9 to 64 GPUs", "over 64 GPUs", "unknown size")
_TEAM = Column("cluster_queue", "string", f"The team's ClusterQueue, or `{NO_QUEUE}` for workloads that reach none.")
_P50 = Column("p50_wait_hours", "float", "The median wait. Those still waiting count as so far.", unit="hours")
_P95 = Column("p95_wait_hours", "float", "The wait that 95% of them do not exceed.", unit="hours")

SERVICE = Table(
    "service",
    "Service per team",
    [
        _TEAM,
        Column("admitted_gpus", "float", "What its workloads with quota hold or ask for.", unit="GPUs"),
        Column("waiting", "int", "Its workloads without quota.", unit="workloads"),
        Column("waiting_gpus", "float", "What those of known size ask for.", unit="GPUs"),
        _P50,
        _P95,
        Column("oldest_waiter", "string", "The workload that has waited longest."),
        Column("oldest_wait_hours", "float", "How long that has been.", unit="hours", missing="-"),
        Column("preemptions", "int", "As recorded on the Workloads that the snapshot still has."),
        Column(
            "gpu_hours_lost",
            "float",
            "What its preempted workloads had run before their evictions: lost, unless they keep checkpoints.",
            unit="GPU-hours",
        ),
    ],
    "One row per ClusterQueue, the most waiting GPUs first.",
)
WAITS = Table(
    "service_waits",
    "Waits by job size",
    [
        _TEAM,
        Column("size", "string", "The job's size in physical GPU equivalents."),
        Column("workloads", "int", "Waiting, running and finished ones whose wait the snapshot records."),
        Column("still_waiting", "int", "Those whose wait has not ended, so that the percentiles are lower bounds."),
        _P50,
        _P95,
    ],
    "One row per ClusterQueue and size. A wait runs from creation, or the last requeueing, to the quota reservation.",
)
WAITING = Table(
    "service_waiting",
    "Each team's waiting workloads",
    [
        _TEAM,
        Column("workload", "string", "Its namespace and name."),
        Column("gpus", "float", "Physical GPU equivalents that it asks for.", unit="GPUs"),
        Column("wait_hours", "float", "Its wait so far.", unit="hours"),
        Column("outlook", "string", "Whether waiting will help, as in `pending`.", missing="not examined"),
        Column("reason", "string", "Why it, or the first of identical workloads, waits.", missing="not examined"),
    ],
    "One row per workload without quota, by ClusterQueue and then the longest wait first.",
)
EVERY_TEAM = "(all)"


class ServiceRecord(NamedTuple):
    name: str
    queue: str
    state: str
    """`waiting`, `holding` or `finished`."""
    gpus: Fraction | None
    wait: float | None
    """In seconds."""
    preemptions: int
    ran_before: int | None
    """The seconds that it ran before its evictions."""


Sizes = Mapping[WorkloadInfo, Fraction | None]


def workload_sizes(world: World) -> Sizes:
    """Return the GPUs that each unfinished workload holds or asks for; None where that is unknown."""
    verdicts = Verdicts(world)
    return {info: verdicts.gpus(info) for info in world.kueue.workloads.values()}


def served(world: World, gpus: Sizes, now: float | None) -> list[ServiceRecord]:
    """Return the state, size and wait of every workload. `now` is None if the snapshot records no time."""
    verdicts, found = Verdicts(world), []
    for info in world.kueue.workloads.values():
        workload, queue = info.workload, world.kueue.cluster_queue_of(info) or NO_QUEUE
        if info.holding is not None:
            state, wait = "holding", waited(workload, _since(workload, "QuotaReserved"))
        elif workload.spec.active:
            state, wait = "waiting", waited(workload, now)
        else:
            state, wait = "finished", None
        found.append(ServiceRecord(world.owners.id_of(info), queue, state, gpus[info], wait, *_losses(workload)))
    sizes: dict[object, Fraction | None] = {}
    for workload in world.loaded.all(Workload).values():
        if workload.finished:
            info = WorkloadInfo(workload, world.kueue.demand_of(workload), workload.metadata.uid, 0, 0)
            if (shape := (info.demand, info.local_queue)) not in sizes:
                sizes[shape] = verdicts.gpus(info)
            local, admission = world.snapshot.all(LocalQueue).get(info.local_queue), workload.status.admission
            queue = admission.cluster_queue if admission else local.spec.cluster_queue if local else NO_QUEUE
            wait = waited(workload, _since(workload, "QuotaReserved"))
            found.append(ServiceRecord(workload.key, queue, "finished", sizes[shape], wait, *_losses(workload)))
    return found


def _since(workload: Workload, kind: str) -> float | None:
    condition = find_condition(workload.status.conditions, kind)
    if condition is None or condition.status != "True" or condition.last_transition_time is None:
        return None
    return condition.last_transition_time.timestamp()


def waited(workload: Workload, until: float | None) -> float | None:
    """Return the seconds since the workload last joined its queue."""
    created = workload.metadata.creation_timestamp
    if until is None or created is None:
        return None
    return max(until - (_since(workload, "Requeued") or _since(workload, "Evicted") or created.timestamp()), 0)


def _losses(workload: Workload) -> tuple[int, int | None]:
    status = workload.status
    evictions = status.scheduling_stats.evictions if status.scheduling_stats else ()
    counted = sum(eviction.count for eviction in evictions if eviction.reason == "Preempted")
    # A Kueue that keeps no count still shows the last preemption.
    preemptions = counted or int(is_true(status.conditions, "Preempted"))
    return preemptions, status.accumulated_past_execution_time_seconds or None


def _percentiles(workloads: Iterable[ServiceRecord]) -> tuple[float | None, float | None]:
    """Return the median and 95th percentile wait in hours, by nearest rank."""
    waits = sorted(record.wait for record in workloads if record.wait is not None)
    if not waits:
        return None, None
    return waits[math.ceil(len(waits) / 2) - 1] / HOUR, waits[-(-len(waits) * 95 // 100) - 1] / HOUR


def known_gpus(workloads: Sequence[ServiceRecord]) -> Fraction | None:
    """Return the GPUs of the workloads of known size, or None if there are workloads and no size is known."""
    sizes = [record.gpus for record in workloads if record.gpus is not None]
    return exact_sum(sizes) if sizes or not workloads else None


def _hours_lost(workloads: Iterable[ServiceRecord]) -> Fraction | None:
    total = Fraction(0)
    for record in workloads:
        if record.preemptions:
            if record.gpus is None or record.ran_before is None:
                return None
            total += record.gpus * record.ran_before / HOUR
    return total


def service_rows(world: World, workloads: Sequence[ServiceRecord]) -> list[tuple[object, ...]]:
    teams: dict[str, list[ServiceRecord]] = {name: [] for name in world.queues}
    if not world.loaded.lists("Workload") and not world.is_design:
        return [(name, *[None] * (len(SERVICE.columns) - 1)) for name in sorted(teams)]
    for workload in workloads:
        teams.setdefault(workload.queue, []).append(workload)
    rows = []
    for name, own in teams.items():
        waiting = [record for record in own if record.state == "waiting"]
        timed = [record for record in waiting if record.wait is not None]
        oldest = min(timed, key=lambda record: (-(record.wait or 0), record.name), default=None)
        row = (
            name,
            known_gpus([record for record in own if record.state == "holding"]),
            len(waiting),
            demand := known_gpus(waiting),
            *_percentiles(own),
            oldest.name if oldest else None if waiting else "",
            (oldest.wait or 0) / HOUR if oldest else None,
            sum(record.preemptions for record in own),
            _hours_lost(own),
        )
        rows.append(((-(demand or 0), -len(waiting), name), row))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])]


def waiting_rows(workloads: Iterable[ServiceRecord], causes: Mapping[str, Wait | None]) -> Iterator[tuple[object, ...]]:
    """Yield the workloads without quota. `causes` has those that still wait once Kueue has acted."""
    waiting = (record for record in workloads if record.state == "waiting")
    for record in sorted(waiting, key=lambda record: (record.queue, -(record.wait or 0), record.name)):
        cause = causes.get(record.name, NOT_YET_TRIED)
        why = (cause.outlook, cause.reason) if cause else (None, None)
        yield record.queue, record.name, record.gpus, None if record.wait is None else record.wait / HOUR, *why


def size_of(gpus: Fraction | None) -> str:
    if gpus is None:
        return SIZES[-1]
    if (size := float(gpus)) < 1:  # Floats compare several times faster.
        return SIZES[1 if size else 0]
    return SIZES[2 + bisect_left((1, 8, 64), size)]


def wait_rows(workloads: Iterable[ServiceRecord], *, by_team: bool) -> Iterator[tuple[object, ...]]:
    groups: dict[tuple[str, int], list[ServiceRecord]] = {}
    for record in workloads:
        if record.wait is not None:
            groups.setdefault((record.queue if by_team else EVERY_TEAM, SIZES.index(size_of(record.gpus))), []).append(
                record
            )
    for (queue, size), own in sorted(groups.items()):
        yield queue, SIZES[size], len(own), sum(record.state == "waiting" for record in own), *_percentiles(own)


def service_caveats(workloads: Sequence[ServiceRecord]) -> Iterator[Caveat]:
    if workloads:
        message = (
            "Waits and preemptions come from the Workloads in the snapshot. Deleted ones are not counted, so long "
            "jobs weigh more than they did in the queue."
        )
        yield Caveat("inferred.waits", "Workloads", message)
    if unsized := sorted(record.name for record in workloads if record.gpus is None and record.state != "finished"):
        message = f"The size in GPUs of {listed(unsized, 3)} is unknown, and in no sum of GPUs."
        yield Caveat("missing.gpu_size", "GPUs", message)
