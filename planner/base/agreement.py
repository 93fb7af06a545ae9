"""The model checked against what Kueue itself recorded in the snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from planner.admission.demand import WorkloadDemand
from planner.admission.info import WorkloadInfo
from planner.base.tables import Column, Table
from planner.kube.meta import find_condition
from planner.kube.quantity import Amounts, amount, amounts, format_amount
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.whatif.actions import WakeQueues
from planner.whatif.world import World

DISAGREEMENTS = Table(
    "agreement",
    "Where the model and the snapshot disagree",
    [
        Column(
            "check",
            "string",
            "`queue_usage` (a queue's reserved quota), `charge` (a pending workload's `resourceRequests`) or "
            "`stays_pending` (a workload that Kueue tried and left pending).",
        ),
        Column("object", "string", "The ClusterQueue or workload."),
        Column("recorded", "string", "What the snapshot says."),
        Column("modelled", "string", "What the model derives."),
        Column("note", "string", "The likely cause."),
    ],
    "One row per disagreement. `attrs` hold `checked`, `agreed` and `score` (None when nothing could be checked).",
)


class Disagreement(NamedTuple):
    check: str
    object: str
    recorded: str
    modelled: str
    note: str


@dataclass(frozen=True)
class Agreement:
    checked: int
    disagreements: tuple[Disagreement, ...]

    @property
    def agreed(self) -> int:
        return self.checked - len(self.disagreements)

    @property
    def score(self) -> float | None:
        return self.agreed / self.checked if self.checked else None

    @property
    def sentence(self) -> str:
        if not self.checked:
            return "The snapshot records no decision of Kueue's to check the model against."
        return f"The model reproduces {self.agreed:,} of the {self.checked:,} decisions that the snapshot records."

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        message = (
            f"{self.sentence} `planner agreement` lists the others; changes are measured from the model's own baseline."
        )
        return (Caveat("disagreement.admissions", "agreement", message),) if self.disagreements else ()


def agreement(world: World) -> Agreement:
    """Check the world as read against the decisions that it records, and return the result."""
    if world.loaded.provenance.is_design:  # Its decisions are the model's own.
        return Agreement(0, ())
    with collector_paused():
        checks = [*_queue_usage(world), *_charges(world), *_stay_pending(world)]
    return Agreement(len(checks), tuple(sorted(filter(None, checks))))


def _queue_usage(world: World) -> Iterator[Disagreement | None]:
    if not world.snapshot.lists("Workload"):  # The model would be blamed for what the dump lacks.
        return
    for name, queue in world.queues.items():
        for flavor in queue.object.status.flavors_reservation if queue.object.status else ():
            for usage in flavor.resources:
                recorded, modelled = amount(usage.name, usage.total), queue.usage.get((flavor.name, usage.name), 0)
                unit = f"{usage.name} of {flavor.name}"
                ours, theirs = (f"{format_amount(usage.name, value)} {unit}" for value in (modelled, recorded))
                note = "The dump lacks some Workloads, or the queue's status lagged behind them."
                yield None if recorded == modelled else Disagreement("queue_usage", name, theirs, ours, note)


def _charges(world: World) -> Iterator[Disagreement | None]:
    total_charge = cache(_total_charge)
    read: dict[int, dict[str, Amounts]] = {}  # Workloads that were read from JSON share equal requests.
    for info in world.kueue.workloads.values():
        if info.holding is not None or not (parts := info.workload.status.resource_requests) or info.demand.is_recorded:
            continue
        if id(parts) not in read:
            read[id(parts)] = {part.name: _nonzero(amounts(part.resources)) for part in parts}
        recorded, modelled = read[id(parts)], total_charge(info.demand)
        if recorded == modelled:
            yield None
            continue
        note = "Kueue ran with another configuration, or with other LimitRanges, RuntimeClasses or devices."
        yield Disagreement(
            "charge", world.owners.id_of(info), _differences(recorded, modelled), _differences(modelled, recorded), note
        )


def _total_charge(demand: WorkloadDemand) -> dict[str, Amounts]:
    return {
        pod_set.name: _nonzero({name: one * pod_set.count for name, one in pod_set.charge.items()})
        for pod_set in demand.pod_sets
    }


def _nonzero(values: Amounts) -> Amounts:
    return {name: value for name, value in values.items() if value}


def _differences(ours: dict[str, Amounts], theirs: dict[str, Amounts]) -> str:
    """Return our amounts as text, for the resources where theirs differ."""
    return ", ".join(
        f"{pod_set}: {name} {format_amount(name, own.get(name, 0))}"
        for pod_set in sorted(ours.keys() | theirs.keys())
        for own, other in [(ours.get(pod_set, {}), theirs.get(pod_set, {}))]
        for name in sorted(own.keys() | other.keys())
        if own.get(name) != other.get(name)
    )


def _stay_pending(world: World) -> Iterator[Disagreement | None]:
    """Check that pending workloads stay pending. Parked ones are retried, or the check could not fail."""
    tried = [info for info in world.kueue.workloads.values() if info.holding is None and _was_tried(info)]
    if not tried:
        return
    with world.trial():
        world.settle()
        at_once = {info.key for info in tried if info.holding is not None}
        world.step([WakeQueues()])
        once_woken = {info.key for info in tried if info.holding is not None}
    for info in tried:
        if info.key not in at_once and info.key not in once_woken:
            yield None
            continue
        name = world.owners.id_of(info)
        if info.key in at_once:
            note = "The dump was taken while Kueue was still deciding, or lacks something that holds the workload back."
            yield Disagreement("stays_pending", name, "pending", "gets quota", note)
        else:
            note = (
                "Kueue parked it and has not retried it since room became free, or the dump lacks what holds it back."
            )
            yield Disagreement("stays_pending", name, "pending", "gets quota once woken", note)


def _was_tried(info: WorkloadInfo) -> bool:
    return find_condition(info.workload.status.conditions, "QuotaReserved") is not None
