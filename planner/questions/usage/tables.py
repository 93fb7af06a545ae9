"""Measured use as tables: who holds idle GPUs, each device's activity, the timeline and MIG candidates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from planner.base.tables import Column, Table
from planner.errors import InputError, suggest
from planner.questions.usage.holders import Holders
from planner.questions.usage.join import HOUR, Measured, PodUse, by_device, describe_window, some_pods
from planner.questions.usage.samples import activity_track, peak_memory, read_track
from planner.snapshot.caveats import Caveat
from planner.sources.metrics.series import MEMORY_USED
from planner.text import counted, plural
from planner.topology.fleet import fleet
from planner.topology.mig import GpuModel, Profile

if TYPE_CHECKING:
    import pandas as pd

_WHO = {
    "pod": Column("pod", "string", "The pod, as namespace/name."),
    "workload": Column(
        "workload", "string", "The Workload. A pod that has none, or none that is known, is its own row."
    ),
    "owner": Column("owner", "string", "The job behind it, as kind/name."),
    "queue": Column("cluster_queue", "string", "The ClusterQueue, or `(outside Kueue)`."),
    "namespace": Column("namespace", "string", "The namespace."),
    "node": Column("node", "string", "The node."),
    "model": Column("model", "string", "The GPU model."),
}
GROUPINGS = {
    "workload": ("workload", "owner", "queue", "model"),
    "pod": ("pod", "workload", "queue", "node", "model"),
    "queue": ("queue",),
    "namespace": ("namespace",),
    "model": ("model",),
}
OUTSIDE_KUEUE = "(outside Kueue)"
_MEASURES = [
    Column("gpus", "float", "Held in the snapshot; 0 for what has ended.", unit="GPUs"),
    Column("idle_gpus", "float", "Of those, the idle part, averaged over their pods' samples.", unit="GPUs"),
    Column("held_gpu_hours", "float", "Held within the window.", unit="GPU-hours"),
    Column("idle_gpu_hours", "float", "Held, measured and idle. Gaps are not filled in.", unit="GPU-hours"),
    Column("busy_gpu_hours", "float", "Held, measured and busy.", unit="GPU-hours"),
    Column("idle_share", "float", "The idle part of what was measured, from 0 to 1."),
    Column("mean_activity", "float", "The mean of the activity metric, from 0 to 1."),
    Column("idle_for_hours", "float", "How long all that it still holds has been idle without a break.", unit="hours"),
    Column("coverage", "float", "The part of what was held that has samples, from 0 to 1."),
    Column("idle_cost", "float", "The idle GPU-hours at the user's prices.", missing="no price"),
]
USAGE = Table(
    "usage",
    "Who holds idle GPUs",
    [*(_WHO[name] for name in GROUPINGS["workload"]), *_MEASURES],
    "One row per workload, the most idle GPU-hours first. With `by`, the first columns name the pod, queue, "
    "namespace or model instead. `idle_cost` is there only with a price table.",
)
DEVICES = Table(
    "usage_devices",
    "Activity of each GPU and MIG instance",
    [
        _WHO["node"],
        Column("gpu", "string", "The GPU's index on its node."),
        Column("profile", "string", "The MIG profile; empty for a whole GPU."),
        Column("instance", "string", "The MIG instance's id."),
        Column("uuid", "string", "The UUID of the physical GPU."),
        Column("pods", "int", "How many pods its series name over the window."),
        Column("last_pod", "string", "The last of them."),
        Column("metric", "string", "The metrics that activity is read from."),
        Column("measured_hours", "float", "The time that has samples, held or not.", unit="hours"),
        Column("idle_share", "float", "The idle part of that time, from 0 to 1."),
        Column("mean_activity", "float", "The mean of the activity metric, from 0 to 1."),
        Column("peak_memory_mib", "float", "The most memory in use.", unit="MiB"),
    ],
    "One row per device that the samples name.",
)
TIMELINE = Table(
    "usage_timeline",
    "Held GPUs over time",
    [
        Column("time", "time", "The start of the interval."),
        Column("busy", "float", "Held and busy, on average.", unit="GPUs"),
        Column("idle", "float", "Held and idle, on average.", unit="GPUs"),
    ],
    "At most 200 equal intervals. Only measured GPUs count, and an interval with none is unknown.",
)


def usage(measured: Measured, by: str = "workload") -> pd.DataFrame:
    if by not in GROUPINGS:
        raise InputError(f"cannot group by {by!r}", field="by", mend=suggest(str(by), GROUPINGS))
    groups: dict[str | None, list[PodUse]] = {}
    for use in measured.pods:
        groups.setdefault(_name(use, by) or (use.pod if by == "workload" else None), []).append(use)
    price = _pricer(measured)
    rows: list[dict[str, Any]] = [
        {_WHO[name].name: key if name == by else _names(uses, name) for name in GROUPINGS[by]}
        | _measures(measured, uses, price)
        for key, uses in groups.items()
    ]
    rows.sort(key=lambda row: (-(row["idle_gpu_hours"] or 0), -(row["idle_gpus"] or 0), row[_WHO[by].name] or ""))
    columns = [*(_WHO[name] for name in GROUPINGS[by]), *(_MEASURES if measured.prices else _MEASURES[:-1])]
    return Table(USAGE.name, USAGE.title, columns).frame(
        rows,
        (*measured.caveats, *_unpriced(measured)),
        summary=summary(measured),
        currency=measured.prices.currency if measured.prices else "",
    )


def totals(measured: Measured) -> dict[str, float | None]:
    """Return the measures of `usage` for the whole cluster."""
    return _measures(measured, measured.pods, _pricer(measured))


def summary(measured: Measured) -> str:
    total, when = totals(measured), describe_window(measured.window)
    if total["idle_share"] is None:
        return f"No held GPU has samples of its activity {when}."
    if (hours := total["idle_gpu_hours"]) is None:
        gpus = sum(gpus * reading.idle_share for use in measured.pods for gpus, reading in use.readings)
        idle = _counted(round(gpus, 2), "GPU")
    else:
        idle = _counted(round(hours, 0 if hours > 100 else 2), "GPU-hour")
    cost = ""
    if measured.prices and total["idle_cost"] is not None:
        cost = f" At your prices that is {total['idle_cost']:,.2f} {measured.prices.currency}".rstrip() + "."
    return (
        f"{idle} held but idle, {_percent(total['idle_share'])} of those measured.{cost} "
        f"The samples cover {_percent(total['coverage'])} of what was held {when}."
    )


def devices(measured: Measured) -> pd.DataFrame:
    holders = Holders(measured.snapshot, {})
    rows: list[tuple[Any, ...]] = []
    for key, series in by_device(measured.series).items():
        if not key:
            continue
        device, track = series[0].device, activity_track(series, measured.idle_below, mig=series[0].device.mig)
        pods = [
            pod
            for one_series in sorted(series, key=lambda one_series: one_series.times[-1])
            if (pod := holders.pod(one_series))
        ]
        activity: tuple[Any, ...] = (None,) * 4
        if track:
            reading = read_track(track, measured.idle_below)
            activity = (track.metric, reading.seconds / HOUR, reading.idle_share, round(reading.mean, 6))
        where = holders.node(device), device.gpu, device.profile, device.instance, device.uuid
        rows.append((*where, len(set(pods)), pods[-1] if pods else "", *activity, peak_memory(series)))
    rows.sort(key=lambda row: (row[0], row[1].zfill(4), row[3].zfill(4), row[4]))
    return DEVICES.frame(rows, measured.caveats)


def timeline(measured: Measured) -> pd.DataFrame:
    line = measured.timeline
    rows = [
        (line.start + index * line.width, *((busy, idle) if busy + idle else (None, None)))
        for index, (busy, idle) in enumerate(zip(line.busy.round(6).tolist(), line.idle.round(6).tolist(), strict=True))
    ]
    return TIMELINE.frame(rows, measured.caveats)


def _name(use: PodUse, column: str) -> str | None:
    name: str | None = getattr(use, column)
    return OUTSIDE_KUEUE if column == "queue" and use.workload == "" else name


def _names(uses: Sequence[PodUse], column: str) -> list[str] | None:
    names = [name for use in uses if (name := _name(use, column)) is not None]
    return sorted(set(names) - {""}) if names else None


def _measures(
    measured: Measured, uses: Sequence[PodUse], price: Callable[[PodUse], float | None]
) -> dict[str, float | None]:
    lasting = measured.window.step > 0
    readings = [
        (gpus * (reading.seconds / HOUR if lasting else 1), reading)
        for use in uses
        for gpus, reading in use.readings
        if reading.seconds > 0 or not lasting
    ]
    seen = sum(weight for weight, _ in readings)
    idle = sum(weight * reading.idle_share for weight, reading in readings)
    held = sum(use.held_hours if lasting else use.gpus or use.measured_gpus for use in uses)
    running = [use for use in uses if use.held]
    idle_now = [use.gpus * share for use in running if (share := use.idle_share) is not None]
    costs = [(use.idle_hours, price(use)) for use in uses if use.idle_hours]
    priced = all(rate is not None for _, rate in costs)
    ended = not running and measured.snapshot.lists("Pod")
    values = {
        "gpus": sum(use.gpus for use in running) if running or ended else None,
        "idle_gpus": sum(idle_now) if idle_now or ended else None,
        "held_gpu_hours": held if lasting else None,
        "idle_gpu_hours": idle if lasting and seen else None,
        "busy_gpu_hours": seen - idle if lasting and seen else None,
        "idle_share": idle / seen if seen else None,
        "mean_activity": sum(weight * reading.mean for weight, reading in readings) / seen if seen else None,
        "idle_for_hours": 0 if ended else _idle_for(measured, running),
        "coverage": min(seen / held, 1) if held else 0,
        "idle_cost": sum(hours * (rate or 0) for hours, rate in costs) if lasting and seen and priced else None,
    }
    return {name: None if value is None else round(value, 6) + 0.0 for name, value in values.items()}


def _idle_for(measured: Measured, running: Sequence[PodUse]) -> float | None:
    """Return the hours idle without a break; None unless a GPU is seen busy at the end, or all are seen idle."""
    readings = [reading for use in running for _, reading in use.readings]
    fresh = [reading.idle_for for reading in readings if reading.last >= measured.window.end - 3 * measured.window.step]
    complete = len(fresh) == len(readings) and all(use.measured_gpus > use.gpus - 1e-9 for use in running)
    return min(fresh) / HOUR if fresh and (complete or not min(fresh)) and not math.isnan(sum(fresh)) else None


def _pricer(measured: Measured) -> Callable[[PodUse], float | None]:
    prices, models = measured.prices, {(use.model, use.product) for use in measured.pods}
    by_model = {names: prices.per_gpu_hour(*names) for names in models} if prices else {}
    return lambda use: by_model.get((use.model, use.product))


def _unpriced(measured: Measured) -> list[Caveat]:
    price = _pricer(measured)
    models = {use.model or "an unknown model" for use in measured.pods if use.idle_hours and price(use) is None}
    message = "The price table has no row for it, so a cost that includes it is unknown."
    return [Caveat("missing.prices", model, message) for model in sorted(models) if measured.prices]


def _counted(number: float, unit: str) -> str:
    return f"{counted(number, unit)} {plural(number, 'was', 'were')}"


def _percent(share: float | None) -> str:
    """Format a share, never rounding it to 0% or 100%."""
    share = share or 0
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


LEAST_HOURS = 1
_MIB_PER_GB = 950
"""For a profile whose exact memory is not published: the name overstates what a process can have."""

MIG_CANDIDATES = Table(
    "mig_candidates",
    "Whole-GPU jobs that peaked within a MIG profile",
    [
        Column("workload", "string", "The Workload, or the pod where there is none."),
        Column("owner", "string", "The job behind it, as kind/name."),
        Column("cluster_queue", "string", "The ClusterQueue, or `(outside Kueue)`."),
        Column("model", "string", "The GPU model."),
        Column("gpus", "int", "The whole GPUs that it holds, one for each pod.", unit="GPUs"),
        Column("peak_memory_mib", "float", "The most memory that any of them used.", unit="MiB"),
        Column("p95_activity", "float", "The 95th percentile of activity on the busiest, from 0 to 1."),
        Column("observed_hours", "float", "How long the least observed of them was measured.", unit="hours"),
        Column("profile", "string", "The smallest profile with room for that memory and that share of compute."),
        Column("profile_memory_mib", "float", "The profile's memory.", unit="MiB"),
        Column("gpus_freed", "float", "What the move would free on GPUs packed with such instances.", unit="GPUs"),
    ],
    "One row per running workload and model. Observed memory is not required memory: try the profile first.",
)
_NOT_REQUIRED = Caveat(
    "inferred.memory",
    "MIG candidates",
    "Observed memory is not required memory: a job may need more outside the window or between samples, and "
    "frameworks reserve more than they need. A job also runs slower on a slice. Try the profile before moving it.",
)


def mig_candidates(measured: Measured, headroom: float) -> pd.DataFrame:
    if not (isinstance(headroom, int | float) and 0 <= headroom <= 1):
        raise InputError(f"{headroom!r} is not between 0 and 1", field="headroom", mend="For 20%, write 0.2.")
    jobs: dict[tuple[str, str], list[PodUse]] = {}
    for use in measured.pods:
        if use.held:
            jobs.setdefault((use.workload or use.pod, use.model), []).append(use)
    nodes, unjudged = fleet(measured.snapshot).nodes, []
    rows: list[tuple[Any, ...]] = []
    for (name, model), uses in jobs.items():
        geometry = nodes[uses[0].node].geometry
        # A process can use only one instance, so a pod with several GPUs cannot move.
        if geometry is None or not all(map(_holds_one_whole_gpu, uses)):
            continue
        if not all(use.peak_memory is not None and use.measured_hours >= LEAST_HOURS for use in uses):
            unjudged += [use.pod for use in uses]
            continue
        memory = max(use.peak_memory or 0 for use in uses)
        activity = round(max(reading.p95 for use in uses for _, reading in use.readings), 6)
        if profile := _smallest(geometry, memory * (1 + headroom), activity):
            hours = min(reading.seconds for use in uses for _, reading in use.readings) / HOUR
            who = name, uses[0].owner, uses[0].queue if uses[0].workload else OUTSIDE_KUEUE, model
            freed = len(uses) * (1 - _footprint(geometry, profile))
            rows.append((*who, len(uses), memory, activity, hours, profile.name, _memory(profile), freed))
    rows.sort(key=lambda row: (-row[-1], row[0]))
    caveats = [_NOT_REQUIRED] if rows else []
    if unjudged:
        message = f"Whether a MIG profile would do is unknown: that takes {MEMORY_USED} and an hour of samples."
        caveats.append(Caveat("missing.memory", some_pods(unjudged), message))
    return MIG_CANDIDATES.frame(rows, (*caveats, *measured.caveats))


def _holds_one_whole_gpu(use: PodUse) -> bool:
    held = use.held[0]
    return len(use.held) == 1 and held.gpus == 1 and held.part is not None and not held.part.profile


def _memory(profile: Profile) -> int:
    return profile.memory_mib or int(profile.name.partition(".")[2].removesuffix("gb")) * _MIB_PER_GB


def _footprint(model: GpuModel, profile: Profile) -> Fraction:
    """Return the profile's share of a GPU's compute or its memory, whichever runs out first."""
    return max(profile.share, Fraction(profile.size, model.memory_slices))


def _smallest(model: GpuModel, memory: float, activity: float) -> Profile | None:
    fitting = [
        profile
        for profile in model.profiles
        if profile.plain and _footprint(model, profile) < 1 and memory <= _memory(profile) and activity <= profile.share
    ]
    return min(fitting, key=lambda profile: (_footprint(model, profile), profile.share), default=None)
