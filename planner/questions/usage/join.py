"""Samples joined to the pods of a snapshot, and to the pods that ended within the window."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from functools import cached_property

from planner.errors import InputError
from planner.questions.usage.holders import Holders
from planner.questions.usage.samples import (
    Reading,
    Timeline,
    Window,
    activity_track,
    between,
    peak_memory,
    read_track,
    window_of,
    with_steps,
)
from planner.snapshot.caveats import Caveat
from planner.snapshot.clock import snapshot_time
from planner.snapshot.snapshot import Snapshot
from planner.sources.metrics.series import ENGINE_ACTIVE, MeasuredGpu, Metrics, Series
from planner.sources.prices import Prices
from planner.text import listed, plural
from planner.topology.gpus import exact_sum
from planner.topology.holdings import Held
from planner.topology.resources import profile_share

HOUR = 3600
_STALE_HOURS = 24

_NOTES: dict[str, tuple[str, str]] = {
    "no_data": ("missing", "There are no samples of activity, so the GPUs count as unmeasured."),
    "mig_util": ("missing", f"DCGM does not measure GPU_UTIL on MIG instances. They need {ENGINE_ACTIVE}."),
    "few_gpus": ("missing", "Under half of the GPUs held have samples, so all count as unmeasured in the GPU ledger."),
    "some_gpus": (
        "inferred",
        "Some of the GPUs held have no samples. The GPU ledger takes them to be like the others.",
    ),
    "shared": ("inferred", "On a shared GPU the activity can be a neighbour's, so idle time may be understated."),
    "by_device": (
        "inferred",
        "The series name no pod. They are joined by the GPU's UUID, or by its node's only holder.",
    ),
    "ended": (
        "inferred",
        "These held GPUs in the window but hold none in the snapshot. Their Workload is inferred from their name, and "
        "their queue from that or from their namespace's only ClusterQueue.",
    ),
    "no_device": ("missing", "The series name no GPU and the snapshot does not say how many were held: left out."),
    "elsewhere": ("warning", "The samples come from another node than the snapshot has. Are both of one cluster?"),
}


@dataclass
class PodUse:
    pod: str
    workload: str | None
    """Empty outside Kueue; None if unknown."""
    queue: str | None
    owner: str
    node: str
    model: str
    held: Sequence[Held]
    """In the snapshot: nothing for a pod that has ended."""
    held_hours: float = 0.0
    readings: list[tuple[float, Reading]] = field(default_factory=list)
    """For each device with samples, its GPU equivalent and what they show."""
    peak_memory: float | None = None
    product: str = ""

    @property
    def namespace(self) -> str:
        return self.pod.rpartition("/")[0]

    @cached_property
    def gpus(self) -> float:
        return float(exact_sum(occupant.gpus for occupant in self.held))

    @property
    def measured_gpus(self) -> float:
        return sum(gpus for gpus, _ in self.readings)

    @property
    def measured_hours(self) -> float:
        return sum(gpus * reading.seconds for gpus, reading in self.readings if reading.seconds > 0) / HOUR

    @property
    def idle_hours(self) -> float:
        return (
            sum(gpus * series.seconds * series.idle_share for gpus, series in self.readings if series.seconds > 0)
            / HOUR
        )

    @property
    def idle_share(self) -> float | None:
        """The idle part of what it holds; None unless half of that is measured."""
        if not self.readings or self.measured_gpus < self.gpus / 2 - 1e-9:
            return None
        return min(sum(gpus * reading.idle_share for gpus, reading in self.readings) / self.measured_gpus, 1.0)


@dataclass(frozen=True, repr=False)
class Measured:
    """What the samples say about a snapshot's pods."""

    snapshot: Snapshot
    activity: Mapping[str, Fraction]
    """By pod key, the busy fraction of what the pod holds. Pods without data are absent."""
    pods: Sequence[PodUse]
    series: Sequence[Series]
    window: Window
    timeline: Timeline
    idle_below: float
    prices: Prices | None
    caveats: tuple[Caveat, ...]

    def __repr__(self) -> str:
        return f"<Measured: {len(self.activity):,} pods with data, {describe_window(self.window)}>"


def describe_window(window: Window) -> str:
    if window.step > 0:
        return f"from {_clock(window.start)} to {_clock(window.end)} UTC"
    return "at one moment" if math.isnan(window.start) else f"at {_clock(window.end)} UTC"


def join(
    snapshot: Snapshot,
    held: Mapping[str, Sequence[Held]],
    sources: Iterable[Metrics],
    *,
    idle_below: float,
    last_seconds: float | None = None,
    prices: Prices | None = None,
) -> Measured:
    if not (isinstance(idle_below, int | float) and 0 < idle_below < 1):
        raise InputError(f"{idle_below!r} is not between 0 and 1", field="idle_below", mend="For 5%, write 0.05.")
    sources = list(sources)
    series = with_steps([one_series for source in sources for one_series in source.series])
    if last_seconds and (whole := window_of(series)).step > 0:
        series = between(series, whole.end - max(last_seconds, whole.step))
    joiner = _Joiner(Holders(snapshot, held), series, idle_below)
    pods = joiner.pods()
    activity = {
        use.pod: Fraction(round((1 - share) * 10**6), 10**6)
        for use in pods
        if use.held and (share := use.idle_share) is not None
    }
    caveats = (*joiner.caveats(bool(activity)), *(caveat for source in sources for caveat in source.caveats))
    return Measured(snapshot, activity, pods, series, joiner.window, joiner.timeline, idle_below, prices, caveats)


def by_device(series: Iterable[Series]) -> dict[tuple[str, ...], list[Series]]:
    found: dict[tuple[str, ...], list[Series]] = {}
    for one_series in series:
        found.setdefault(one_series.device.key, []).append(one_series)
    return found


class _Joiner:
    def __init__(self, holders: Holders, series: list[Series], idle_below: float) -> None:
        self._holders, self._idle_below = holders, idle_below
        self.window = window_of(series)
        self.timeline = Timeline(self.window)
        self._notes: dict[str, list[str]] = {}
        self._named: dict[str, list[Series]] = {}
        for one_series in series:
            self._named.setdefault(holders.pod(one_series), []).append(one_series)
        self._unnamed: dict[str, list[Series]] = {}
        for unnamed in self._named.pop("", ()):
            self._unnamed.setdefault(holders.sole_holder(unnamed.device), []).append(unnamed)
        self._like = {
            device.model: shape
            for device in dict.fromkeys(reading.device for reading in series)
            if device.model and (shape := holders.fleet.nodes.get(holders.node(device)))
        }
        """By the exporter's name for a model, a node that has it: this names the GPUs of nodes that are gone."""
        self._spans: dict[tuple[str, ...], tuple[list[float], list[float]]] = {}
        for own in self._named.values():
            for key, on_device in by_device(own).items():
                starts, ends = self._spans.setdefault(key, ([], []))
                starts.append(min(device_series.times[0] for device_series in on_device))
                ends.append(max(device_series.times[-1] for device_series in on_device))
        for starts, ends in self._spans.values():
            starts.sort()
            ends.sort()

    def pods(self) -> list[PodUse]:
        uses: list[PodUse | None] = []
        for key in sorted(self._named.keys() | self._holders.by_pod.keys()):
            earlier = self._named.get(key, [])
            if key in self._holders.by_pod:
                started = self._holders.started(key)
                own, earlier = between(earlier, started), between(earlier, -math.inf, started)
                if not own and (own := between(self._unnamed.get(key, ()), started)):
                    self._note("by_device", key)
                uses.append(self._running(key, own, started))
            if earlier:
                uses.append(self._ended(key, earlier))
        return [use for use in uses if use]

    def _note(self, note: str, pod: str) -> None:
        self._notes.setdefault(note, []).append(pod)

    def _running(self, key: str, series: list[Series], started: float) -> PodUse:
        held, node = self._holders.by_pod[key], self._holders.host[key]
        holding, shape = held[0].holding, self._holders.fleet.nodes[node]
        owner = self._holders.owner(key, holding.workload)
        use = PodUse(key, holding.workload or "", holding.queue, owner, node, shape.model, held, product=shape.product)
        total, whole = (
            use.gpus,
            float(exact_sum(occupant.part.share if occupant.part else occupant.gpus for occupant in held)),
        )
        devices = by_device(series)
        if len(devices) > 1:
            devices.pop((), None)  # An average over the pod says nothing that its devices do not.

        def weight(device: MeasuredGpu) -> float:
            if not device.key:
                return total
            return self._share(device, node) * total / whole if device.profile else total / len(held)

        weights = [weight(own[0].device) for own in devices.values()]
        if any(not occupant.part for occupant in held):
            weights = [total / len(weights) for _ in weights]
        mig = any(occupant.part and occupant.part.profile for occupant in held)
        for own, gpus in zip(devices.values(), weights, strict=True):
            self._read(use, own, gpus * min(1, total / (sum(weights) or 1)), mig)
        if self.window.step > 0:
            use.held_hours = max(total * (self.window.end - max(self.window.start, started)) / HOUR, use.measured_hours)
        if not use.readings:
            self._note("mig_util" if mig and series else "no_data", key)
        elif use.measured_gpus < total - 1e-9:
            self._note("few_gpus" if use.idle_share is None else "some_gpus", key)
        if use.readings and total < whole:
            self._note("shared", key)
        seen_on = {self._holders.node(one_series.device) for one_series in series} & self._holders.fleet.nodes.keys()
        if seen_on - {node, holding.node}:
            self._note("elsewhere", key)
        return use

    def _ended(self, key: str, series: list[Series]) -> PodUse | None:
        devices = by_device(series)
        devices.pop((), None)
        if not devices:
            self._note("no_device", key)
            return None
        workload, queue = self._holders.former_owners(key)
        node = self._holders.node(series[0].device)
        shape = self._holders.fleet.nodes.get(node) or self._like.get(series[0].device.model)
        model, product = (shape.model, shape.product) if shape else (series[0].device.model, "")
        use = PodUse(key, workload, queue, self._holders.owner(key, workload), node, model, (), product=product)
        for own in devices.values():
            device = own[0].device
            node = self._holders.node(device)
            self._read(use, own, self._share(device, node) / self._sharers(own[0], node), device.mig)
        if not use.readings:
            return None
        use.held_hours = sum(gpus * reading.span for gpus, reading in use.readings if reading.span > 0) / HOUR
        self._note("ended", key)
        return use

    def _read(self, use: PodUse, series: list[Series], gpus: float, mig: bool) -> None:
        if (peak := peak_memory(series)) is not None:
            use.peak_memory = max(peak, use.peak_memory or 0)
        if gpus and (track := activity_track(series, self._idle_below, mig=mig or series[0].device.mig)):
            use.readings.append((gpus, read_track(track, self._idle_below)))
            self.timeline.add(track, gpus, self._idle_below)

    def _share(self, device: MeasuredGpu, node: str) -> float:
        shape = self._holders.fleet.nodes.get(node)
        slices = shape.geometry.compute_slices if shape and shape.geometry else 4 if "A30" in device.model else 7
        return float(profile_share(device.profile, slices) or Fraction(1, slices)) if device.mig else 1.0

    def _sharers(self, series: Series, node: str) -> int:
        """Count the pods that share a device. The exporter repeats its value for each of them."""
        shape, middle = self._holders.fleet.nodes.get(node), series.times[len(series.times) // 2]
        starts, ends = self._spans[series.device.key]
        together = len(starts) if math.isnan(middle) else bisect_right(starts, middle) - bisect_left(ends, middle)
        offers = (parts[0] for parts in shape.by_resource.values()) if shape else ()
        return max(together, 1, *(part.replicas for part in offers if part.profile == series.device.profile))

    def caveats(self, any_joined: bool) -> list[Caveat]:
        found = []
        if not self._holders.snapshot.lists("Pod"):
            message = "The snapshot lacks Pods, so who holds GPUs now is unknown, and coverage may be overstated."
            found.append(Caveat("missing.pods", "Pod", message))
        elif self._holders.by_pod and not any_joined:
            why = (
                "Check that both are of one cluster and one time."
                if self._named
                else "The series name no pods: turn on the exporter's Kubernetes mapping, and keep its labels."
            )
            message = f"No pod that holds GPUs in the snapshot is measured. {why}"
            found.append(Caveat("warning.unmeasured", "metrics", message))
        if not self.window.step > 0:
            message = "The samples are of one moment: they show what was idle then, and give no GPU-hours."
            found.append(Caveat("missing.time_range", "metrics", message))
        if taken := snapshot_time(self._holders.snapshot):
            before, after = (taken.timestamp() - self.window.end) / HOUR, (self.window.start - taken.timestamp()) / HOUR
            if max(before, after) > _STALE_HOURS:
                gap = f"end {before:,.0f} hours before" if before > 0 else f"start {after:,.0f} hours after"
                found.append(Caveat("warning.metrics_time", "metrics", f"The samples {gap} the time of the snapshot."))
        for note, (kind, message) in _NOTES.items():
            if pods := self._notes.get(note):
                found.append(Caveat(f"{kind}.{note}", some_pods(pods), message))
        return found


def some_pods(pods: Sequence[str]) -> str:
    return f"{plural(len(pods), 'Pod')} {listed(pods, 3)}"


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
