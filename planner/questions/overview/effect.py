"""What a scenario does to the work, the GPU ledger and the cost, and several scenarios side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from planner.base.tables import Column, Table
from planner.capacity.gpu_use import GpuUse
from planner.capacity.holders import gpu_ledger
from planner.capacity.ledger import HELD_BUCKETS, Activity, Ledger
from planner.questions.outcome.tables import CHANGES, change_rows
from planner.questions.overview.service import Sizes
from planner.remedies.side_effects import run_and_read
from planner.sources.prices import Prices
from planner.topology.fleet import fleet
from planner.topology.gpus import ZERO, exact_sum
from planner.whatif.changes import Change, Standing
from planner.whatif.run import Result
from planner.whatif.scenario import ScenarioPlan, read_step
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

HOURS_A_MONTH = 730
UNUSABLE = ("unavailable", "stranded", "no_quota")
Buckets = Mapping[str, Mapping[str, Fraction]]
"""GPUs by model and bucket."""


def _money(name: str, meaning: str) -> Column:
    return Column(name, "float", f"{meaning}, for a month of {HOURS_A_MONTH} hours like this moment.")


COST = Table(
    "cost",
    "What the GPUs cost",
    [
        Column("model", "string", "The GPU model."),
        Column("price_per_gpu_hour", "float", "From the price table.", missing="no price"),
        Column("installed_gpus", "float", "Physical GPUs.", unit="GPUs"),
        _money("monthly_cost", "The installed GPUs"),
        Column("unusable_gpus", "float", "Unavailable, stranded or without quota.", unit="GPUs"),
        Column("unusable_gpu_hours", "float", "Those GPUs, in a month.", unit="GPU-hours"),
        _money("unusable_cost", "Those GPUs"),
        Column("idle_gpus", "float", "Held and measured idle, inside Kueue or outside.", unit="GPUs"),
        Column("idle_gpu_hours", "float", "Those GPUs, in a month.", unit="GPU-hours"),
        _money("idle_cost", "Those GPUs"),
    ],
    "One row per model. Costs are in whole units of the price table's currency, which is in `attrs`.",
)


def by_model(ledger: Ledger) -> Buckets:
    parts: dict[str, dict[str, list[Fraction]]] = {}
    for entry in ledger.entries:
        parts.setdefault(entry.model, {}).setdefault(entry.bucket, []).append(entry.gpus)
    return {model: {bucket: exact_sum(gpus) for bucket, gpus in own.items()} for model, own in parts.items()}


def idle_gpus(use: GpuUse, activity: Activity) -> dict[str, Fraction]:
    """Return the held GPUs that are measured idle, inside Kueue or outside, for each model with measurements."""
    nodes, idle = fleet(use.snapshot).nodes, dict[str, list[Fraction]]()
    for node, held in use.held.items():
        for occupant in held:
            if (busy := activity.get(occupant.holding.pod)) is not None:
                idle.setdefault(nodes[node].model, []).append(occupant.gpus * (1 - Fraction(busy)))
    return {model: exact_sum(parts) for model, parts in idle.items()}


def total(buckets: Buckets, *names: str) -> Fraction:
    """Return the GPUs in the named buckets, or in all."""
    return exact_sum(gpus for own in buckets.values() for name, gpus in own.items() if name in names or not names)


def monthly(gpus: Fraction | None, price: float | None) -> int | None:
    if gpus == 0:
        return 0
    return None if gpus is None or price is None else round(gpus * HOURS_A_MONTH * price)


def cost_rows(buckets: Buckets, idle_by_model: Mapping[str, Fraction], prices: Prices) -> Iterator[tuple[object, ...]]:
    for model, own in sorted(buckets.items(), key=lambda item: (-sum(item[1].values()), item[0])):
        price, installed = prices.per_gpu_hour(model), exact_sum(own.values())
        unusable = None if own.get("unknown") else exact_sum(own.get(name, Fraction(0)) for name in UNUSABLE)
        maybe_held = any(own.get(name) for name in (*HELD_BUCKETS, "unknown"))
        idle = idle_by_model.get(model, None if maybe_held else Fraction(0))
        row: list[object] = [model, price, installed, monthly(installed, price)]
        for gpus in (unusable, idle):
            row += [gpus, monthly(gpus, 1), monthly(gpus, price)]
        yield tuple(row)


def cost_change(before: Buckets, after: Buckets, prices: Prices | None) -> int | None:
    """Return the monthly cost of the GPUs added or removed, or None if one of them has no price."""
    if prices is None:
        return None
    change = 0
    for model in sorted({*before, *after}):
        if added := exact_sum(after.get(model, {}).values()) - exact_sum(before.get(model, {}).values()):
            if (cost := monthly(added, prices.per_gpu_hour(model))) is None:
                return None
            change += cost
    return change


def runs(standing: Standing) -> bool:
    return standing.state == "admitted" and standing.placement.status != "cannot_run"


def runs_after(change: Change) -> bool:
    """Return whether it runs afterwards. Newly admitted work does so only if its pods are known to find nodes."""
    return runs(change.after) and (runs(change.before) or change.after.placement.status != "unknown")


def loses_pods(change: Change) -> bool:
    """Return whether it had any pods on nodes, and they stop or start again elsewhere."""
    before = change.before
    at_work = runs(before) or (before.state == "admitted" and bool(before.nodes))
    return at_work and change.kind in ("preempted", "evicted", "cannot_run", "moved")


def gpus_of(changes: Iterable[Change]) -> Fraction:
    """Return the GPUs of the workloads whose size is known."""
    return exact_sum(change.gpus for change in changes if change.gpus is not None)


def interrupted(result: Result) -> list[Change]:
    """Return the workloads that held quota, and are evicted or lose pods."""
    evicted = {loss.workload for loss, _ in result.losses}
    held = (change for change in result.changes if change.before.holding is not None)
    return [holding for holding in held if holding.workload in evicted or loses_pods(holding)]


def gpu_hours_lost(result: Result, now: float) -> float | None:
    """Return the GPU-hours that interrupted workloads had run. A partly placed one counts by its placed share."""
    seconds = 0.0
    for before in (change.before for change in result.changes if loses_pods(change)):
        if before.gpus is None or before.holding is None:
            return None
        share = 1 if runs(before) else (before.placement.placed or 0) / max(before.placement.pods, 1)
        seconds += float(before.gpus) * share * max(now - before.holding.reserved_at, 0)
    return seconds / 3600


@dataclass(frozen=True)
class Effect:
    result: Result
    before: Buckets
    after: Buckets

    @property
    def started(self) -> list[Change]:
        """The workloads that did not run, and now have quota and nodes."""
        return [change for change in self.result.changes if runs_after(change) and not runs(change.before)]

    @property
    def stopped(self) -> list[Change]:
        """The workloads that ran and now wait for quota or nodes, without those that the scenario itself ends."""
        changes = self.result.changes
        return [
            change
            for change in changes
            if runs(change.before) and not runs(change.after) and change.after.state != "absent"
        ]

    @property
    def hindered(self) -> list[Change]:
        """The workloads that did not run, and now can never be admitted or hold quota that they cannot use."""
        changes = self.result.changes
        return [change for change in changes if change.kind in ("blocked", "cannot_run") and not runs(change.before)]

    @property
    def running_change(self) -> Fraction:
        """Return the GPUs of running workloads afterwards, less those before."""
        changes = self.result.changes
        after = exact_sum(change.after.gpus or Fraction(0) for change in changes if runs_after(change))
        return after - exact_sum(change.before.gpus or Fraction(0) for change in changes if runs(change.before))

    @property
    def free_change(self) -> Fraction:
        """Return the GPU ledger's `free` afterwards, less that before."""
        return total(self.after, "free") - total(self.before, "free")

    @property
    def gain(self) -> Fraction:
        """Return running plus free GPUs afterwards, less those before. Every gain that is shown is this one."""
        return self.running_change + self.free_change


def measure(world: World, plan: ScenarioPlan, before: Buckets) -> Effect:
    """Play the scenario and return its effect. `before` is the world's own ledger."""
    result, after = run_and_read(world, plan, lambda _: by_model(gpu_ledger(world)))
    return Effect(result, before, after)


TODAY = "today"
OPTIONS = Table(
    "options",
    "Options side by side",
    [
        Column("option", "string", f"`{TODAY}`, or the scenario's name."),
        Column("installed_gpus", "float", "Physical GPUs.", unit="GPUs"),
        Column("running_gpus", "float", "Of admitted workloads whose pods are not stuck.", unit="GPUs"),
        Column("stuck_gpus", "float", "Of admitted workloads with a pod that finds no node.", unit="GPUs"),
        Column(
            "waiting_gpus", "float", "Of workloads that wait for quota, admission checks or an autoscaler.", unit="GPUs"
        ),
        Column("free_gpus", "float", "The GPU ledger's `free`.", unit="GPUs"),
        Column("gained_gpus", "float", "Net: running plus free GPUs, less today's.", unit="GPUs"),
        Column("started", "int", "Workloads that did not run, and then do.", unit="workloads"),
        Column("interrupted", "int", "Workloads that are evicted, or whose pods stop or move.", unit="workloads"),
        Column("gpu_hours_lost", "float", "What they had run, if they keep no checkpoints.", unit="GPU-hours"),
        Column("extra_monthly_cost", "float", "Of the GPUs added, at the user's prices.", missing="no price"),
        Column("description", "string", "The scenario's own."),
    ],
    "One row for today and one per scenario. Each starts from today. Workloads of unknown size are in no sum.",
)
AFFECTED = Table(
    "options_affected",
    "Who is affected by each option",
    [
        Column("option", "string", "The scenario's name."),
        *(
            column
            for column in CHANGES.columns
            if column.name in ("workload", "cluster_queue", "change", "gpus", "reason")
        ),
    ],
    "One row per option and workload that it affects, each option's harmful changes first.",
)


def _name(plan: ScenarioPlan, number: int) -> str:
    return plan.name or f"scenario {number}"


def affected_rows(options: Iterable[tuple[ScenarioPlan, Effect]]) -> Iterator[dict[str, object]]:
    for number, (plan, effect) in enumerate(options, 1):
        yield from ({"option": _name(plan, number), **row} for row in change_rows(effect.result))


def _status(standing: Standing) -> str:
    if standing.state == "admitted":
        return "stuck" if standing.placement.status == "cannot_run" else "running"
    return "waiting" if standing.state in ("pending", "reserved") else ""


def option_rows(
    world: World,
    gpus_of_work: Sizes,
    today: Buckets,
    options: Iterable[tuple[ScenarioPlan, Effect]],
    prices: Prices | None,
    *,
    as_read: bool,
) -> Iterator[tuple[object, ...]]:
    verdicts, sizes = Verdicts(world), Counter[tuple[str, Fraction]]()
    for info, gpus in gpus_of_work.items():
        sizes[_status(Standing(info.state, placement=verdicts.placement(info))), gpus or ZERO] += 1
    work_known = world.is_design or world.loaded.lists("Workload")
    placement_known = world.pods_known and world.snapshot.lists("Node")
    effects_known = work_known and placement_known

    def free_known(buckets: Buckets) -> bool:
        return world.snapshot.lists("Node") and not total(buckets, "unknown")

    def figures(counts: Counter[tuple[str, Fraction]], buckets: Buckets) -> Iterator[Fraction | int | None]:
        yield total(buckets) if world.snapshot.lists("Node") else None
        for status in ("running", "stuck", "waiting"):
            known = work_known and (status != "stuck" or placement_known)
            yield sum(gpus * count for (own, gpus), count in counts.items() if own == status) if known else None
        yield total(buckets, "free") if free_known(buckets) else None

    about = "The snapshot as it is." if as_read else "The snapshot, once Kueue and the scheduler have acted on it."
    yield TODAY, *figures(sizes, today), 0, 0, 0, 0, cost_change(today, today, prices), about
    for number, (plan, effect) in enumerate(options, 1):
        after = sizes.copy()
        for change in effect.result.changes:
            after[_status(change.before), change.before.gpus or Fraction(0)] -= 1
            lacks_nodes = placement_known and runs(change.after) and not runs_after(change)
            after["waiting" if lacks_nodes else _status(change.after), change.after.gpus or Fraction(0)] += 1
        affected = len(effect.started), len(interrupted(effect.result)), gpu_hours_lost(effect.result, world.now)
        yield (
            _name(plan, number),
            *figures(after, effect.after),
            effect.gain if work_known and free_known(today) and free_known(effect.after) else None,
            *(affected if effects_known else (None, None, None)),
            cost_change(today, effect.after, prices),
            plan.description or "; ".join(step.describe() for step in plan.steps[:3]),
        )


def busiest_node_fails(world: World) -> ScenarioPlan:
    """Return the loss of the busiest node, or a retry of all waiting work if what runs on nodes is unknown."""
    gpus, nodes = fleet(world.snapshot), world.snapshot.of_kind("Node")
    if not nodes or (world.kueue.workloads and not world.pods_known):
        step = read_step("wake", {})
        return ScenarioPlan(name="retry", description="Kueue tries every waiting workload again.", steps=(step,))

    def weight(name: str) -> tuple[Fraction, int, Fraction]:
        pods = [pod for pod in world.pods.on(name) if pod.workload]
        held = sum((gpus.gpus_held(name, pod.requests, pod.results) for pod in pods), Fraction(0))
        return held, len(pods), Fraction(gpus.nodes[name].installed if name in gpus.nodes else 0)

    name = max(sorted(nodes), key=weight)
    step = read_step("fail", {"nodes": [name]})
    return ScenarioPlan(name=f"lose {name}", description=f"The node {name} fails.", steps=(step,))
