"""What a scenario does to the work and to the GPU ledger, measured by playing it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from planner.analysis.hardware_world import gpu_ledger
from planner.analysis.service_cost import Buckets, by_model
from planner.topology.gpus import exact_sum
from planner.whatif.changes import Change, Standing
from planner.whatif.run import Result, run
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.world import World


def runs(standing: Standing) -> bool:
    return standing.state == "admitted" and standing.placement.status != "cannot_run"


def loses_pods(change: Change) -> bool:
    """Had pods on nodes, even if not all of them, and they stop or start again elsewhere."""
    before = change.before
    at_work = runs(before) or (before.state == "admitted" and bool(before.nodes))
    return at_work and change.kind in ("preempted", "evicted", "cannot_run", "moved")


def gpus_of(changes: Iterable[Change]) -> Fraction:
    """Of those whose size is known."""
    return exact_sum(change.gpus for change in changes if change.gpus is not None)


def interrupted(result: Result) -> list[Change]:
    """Held quota, and is evicted or loses pods."""
    evicted = {loss.workload for loss, _ in result.losses}
    held = (each for each in result.changes if each.before.holding is not None)
    return [each for each in held if each.workload in evicted or loses_pods(each)]


def gpu_hours_lost(result: Result, now: float) -> float | None:
    """What the interrupted had run. One that was only partly placed counts by its share of placed pods."""
    total = 0.0
    for before in (change.before for change in result.changes if loses_pods(change)):
        if before.gpus is None or before.holding is None:
            return None
        share = 1 if runs(before) else (before.placement.placed or 0) / max(before.placement.pods, 1)
        total += float(before.gpus) * share * max(now - before.holding.reserved_at, 0)
    return total / 3600


@dataclass(frozen=True)
class Effect:
    result: Result
    before: Buckets
    after: Buckets | None
    """None if the ledger was not drawn up again."""

    @property
    def started(self) -> list[Change]:
        """Did not run, and now has quota and nodes."""
        changes = (each for each in self.result.changes if runs(each.after) and not runs(each.before))
        return [each for each in changes if each.after.placement.status != "unknown"]

    @property
    def stopped(self) -> list[Change]:
        """Ran, and now waits for quota or nodes. What the scenario itself ends is not among them."""
        changes = self.result.changes
        return [each for each in changes if runs(each.before) and not runs(each.after) and each.after.state != "absent"]

    @property
    def hindered(self) -> list[Change]:
        """Did not run, and now can never be admitted, or holds quota that it cannot use."""
        changes = self.result.changes
        return [each for each in changes if each.kind in ("blocked", "cannot_run") and not runs(each.before)]

    @property
    def freed(self) -> Fraction:
        """The growth of the ledger's `free`, model by model. What starts may take free GPUs, which is no loss."""
        after = self.after or {}
        growth = (own.get("free", 0) - self.before.get(model, {}).get("free", 0) for model, own in after.items())
        return exact_sum(Fraction(each) for each in growth if each > 0)

    @property
    def recovered(self) -> Fraction:
        started, stopped = gpus_of(self.started), gpus_of(self.stopped)
        # GPUs that are free only because work was stopped against its will are not recovered.
        return max(started - stopped, Fraction(0)) + max(self.freed - max(stopped - started, Fraction(0)), Fraction(0))


def measure(world: World, plan: ScenarioPlan, before: Buckets, *, with_ledger: bool = True) -> Effect:
    """`before` is the world's own ledger."""
    if not with_ledger:
        return Effect(run(world, plan), before, None)
    left, after = len(plan.steps), before

    def read_ledger(_: object) -> None:
        nonlocal left, after
        if (left := left - 1) == 0:
            after = by_model(gpu_ledger(world))

    result = run(world, plan, read_ledger)
    return Effect(result, before, after)
