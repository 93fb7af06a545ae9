"""Whether to buy, rebalance or do nothing, and what that decision rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Literal

import numpy as np

from planner.admission.info import WorkloadInfo
from planner.base.agreement import Agreement
from planner.base.cells import readable
from planner.base.tables import Column, Table
from planner.questions.overview.actions import CombinedActions, RankedActions
from planner.questions.overview.backlog import Backlog
from planner.questions.overview.effect import Buckets, gpus_of
from planner.questions.overview.service import HOUR, waited
from planner.questions.pending.causes import NEVER, NODES_FREE, QUOTA_FREES, UNKNOWN
from planner.questions.pending.tables import Waiting
from planner.snapshot.clock import capture_text
from planner.snapshot.nodes import node_index
from planner.snapshot.settings import kueue_settings
from planner.snapshot.snapshot import Snapshot
from planner.sources.manifests.coverage import missing_kinds
from planner.text import counted, gpus_text, listed
from planner.topology.fleet import fleet
from planner.topology.gpus import exact_sum
from planner.whatif.reach import PodSetNodes, asks_for_devices
from planner.whatif.verdicts import autoscaler
from planner.whatif.world import World

Verdict = Literal["buy", "rebalance", "do nothing", "cannot tell"]
Models = frozenset[str]
LEAST_AGREEMENT = 0.9
_SPARE = ("free", "no_quota", "stranded")


@dataclass(frozen=True)
class Decision:
    """Whether to buy, rebalance or do nothing, in words that a report can print."""

    verdict: Verdict
    headline: str
    reasons: tuple[str, ...] = ()
    short_gpus: float | None = None
    """What overdue work asks for beyond every spare GPU that it could use, once all the actions are taken."""

    def __str__(self) -> str:
        return " ".join((self.headline, *self.reasons))


def undecidable(world: World) -> Decision | None:
    if lacking := [f"{kind}s" for kind in NEEDED if not world.loaded.lists(kind)]:
        headline = f"Cannot tell: the snapshot lacks {listed(lacking, len(NEEDED))}."
        why = "A decision needs the hardware, who holds it, who waits and the quota. `planner capture` takes them all."
        return Decision("cannot tell", headline, (why,))
    if not fleet(world.snapshot).installed:
        return Decision("cannot tell", f"Cannot tell: the snapshot {fleet(world.snapshot).lack()}.")
    return None


def decide(
    world: World,
    backlog: Backlog,
    advice: RankedActions,
    today: Buckets,
    agreement: Agreement,
    now: float | None,
    acceptable_hours: float,
) -> Decision:
    effect = advice.everything.effect if advice.everything else None
    started = {change.workload for change in effect.started} if effect else set[str]()
    waiting, buckets = [*backlog.explained, *backlog.unexplained], effect.after if effect else today
    runnable = [entry for entry in waiting if entry.cause.outlook in (QUOTA_FREES, NODES_FREE)]
    overdue = _overdue(world, runnable, started, now, acceptable_hours * HOUR)
    short, models = _shortfall(overdue, buckets)
    late = f"has waited over {readable(acceptable_hours)} h" if now is not None else "waits"
    gains, left = list(_gains(advice)), list(_left_waiting(waiting, advice))

    def decision(verdict: Verdict, headline: str, *reasons: str) -> Decision:
        return Decision(verdict, headline, (*reasons, *left), float(short))

    if agreement.score is not None and agreement.score < LEAST_AGREEMENT:
        headline = "Cannot tell: the model disagrees too often with what Kueue recorded."
        return decision("cannot tell", headline, agreement.sentence)
    lack = f"Work that {late} needs at least {gpus_text(short)} of {listed(sorted(models))} more than are spare."
    one_node = min((node.installed for node in fleet(world.snapshot).nodes.values() if node.model in models), default=1)
    gpus_started = gpus_of(effect.started) if effect else 0
    # What the search did not reach could at most free the GPUs that it aims at, and start work on every spare one.
    is_cut = bool(backlog.unsearched or advice.untried)
    may_free = exact_sum(candidate.gpus_at_stake for candidate in advice.untried if not candidate.starts_work)
    may_start = may_free + _spare(buckets, models or buckets) if is_cut else 0
    if short - may_free >= one_node and short - may_free > gpus_started + may_start:
        if scaler := autoscaler(world.snapshot):
            headline = f"Cannot tell: GPUs are short, but {scaler} may add nodes up to a limit that is not known."
            return decision("cannot tell", headline, lack, *gains)
        sizing = "That is one moment's backlog, not an order: size a purchase on a trace with `planner recommend`."
        bound = [f"Changes that were not tried could start at most {gpus_text(may_start)} more."] if may_start else []
        return decision("buy", "Buy: rebalancing cannot serve the work that waits.", f"{lack} {sizing}", *gains, *bound)
    no_case = (
        f"{lack} That is too little to buy for."
        if short
        else f"There is no case for buying: there are enough spare GPUs for the other work that {late}."
        if overdue
        else f"There is no case for buying: no other runnable work {late}."
    )
    unsure = [entry for entry in waiting if entry.cause.outlook == UNKNOWN]
    doubtful = (
        unsure
        and _shortfall(_overdue(world, [*runnable, *unsure], started, now, acceptable_hours * HOUR), buckets)[0] > short
    )
    if doubtful:
        no_case = "Whether to buy is open: GPUs would be short if the waiting work that is not explained can run."
    if may_buy := short >= one_node and short > gpus_started:
        no_case = f"{lack} Whether to buy is open: changes that were not tried may start up to {gpus_text(may_start)}."
    if advice.top and effect and (started or effect.gain >= 1 or effect.free_change >= 1):
        return decision("rebalance", _rebalance_headline(advice.top), " ".join((*gains, no_case)))
    if doubtful:
        return decision(
            "cannot tell", "Cannot tell: no action was found, and not all that waits is explained.", no_case
        )
    if may_buy or may_start >= 1:
        headline = "Cannot tell: the search for actions stopped before it found one, and GPUs may be spare."
        return decision("cannot tell", headline, no_case, "`planner pending` searches further.")
    if overdue and not short:
        headline = f"Cannot tell: {gpus_text(exact_sum(overdue.values()))} of work {late}, although GPUs are spare."
        why = "No harmless change was found that starts it. `planner pending` lists the ones that cost something."
        return decision("cannot tell", headline, why)
    if short:
        return decision("do nothing", "Do nothing: the GPUs are in use, and little waits.", no_case)
    return decision("do nothing", f"Do nothing: no runnable work {late}, and no action was found that recovers a GPU.")


def _rebalance_headline(top: CombinedActions) -> str:
    effect = top.effect
    subject, ending = (f"{top.count} actions together", "") if top.count > 1 else ("one action", "s")
    if effect.gain > 0:
        return f"Rebalance: {subject} recover{ending} {gpus_text(effect.gain)} that you already own."
    if effect.started:
        return f"Rebalance: {subject} start{ending} {gpus_text(gpus_of(effect.started))} of waiting work."
    return f"Rebalance: {subject} free{ending} {gpus_text(effect.free_change)} by ending work that does not use them."


def changes_text(running: Fraction | float, free: Fraction | float) -> str:
    """Return the two parts of a net gain in words.

    >>> changes_text(24, 0), changes_text(8, -8)
    ('24 GPUs more running', '8 GPUs more running, 8 GPUs fewer free')
    """
    parts = ((float(running), "running"), (float(free), "free"))
    words = [
        f"{gpus_text(abs(gpus))} {'more' if gpus > 0 else 'fewer'} {name}" for gpus, name in parts if abs(gpus) >= 0.005
    ]
    return ", ".join(words) or "as many GPUs running and free as today"


def _gains(advice: RankedActions) -> Iterator[str]:
    top, everything = advice.top, advice.everything
    if top is not None:
        changes = changes_text(top.effect.running_change, top.effect.free_change)
        yield f"With the top {'action' if top.count == 1 else f'{top.count} actions'}: {changes}."
    if everything is not None and everything is not top:
        effect = everything.effect
        count = f"all {everything.count}" if everything.count == len(advice.actions) else everything.count
        yield f"With {count} actions: {changes_text(effect.running_change, effect.free_change)}."


def _left_waiting(waiting: Iterable[Waiting], advice: RankedActions) -> Iterator[str]:
    helped = {change.workload for change in advice.everything.effect.result.changes} if advice.everything else set()
    never = [(entry, name) for entry in waiting if entry.cause.outlook == NEVER for name in entry.names]
    if stuck := sorted((-(workload.gpus or 0), name) for workload, name in never if name not in helped):
        yield (
            f"Left out of this: {counted(len(stuck), 'workload')} that can never run as configured, "
            f"{listed((name + (f' ({gpus_text(-gpus)})' if gpus else '') for gpus, name in stuck), 2)}."
        )


def _overdue(
    world: World, waiting: Iterable[Waiting], started: set[str], now: float | None, acceptable_wait: float
) -> dict[Models, Fraction]:
    """Return the GPUs that overdue work asks for, by the models that it could use."""
    reach, found = _ModelReach(world), dict[Models, Fraction]()
    for entry in waiting:
        if entry.info is None or not entry.gpus:
            continue
        members = (world.owners.find(name) for name in entry.names if name not in started)
        waits = (waited(info.workload, now) for info in members if info is not None)
        count = sum(wait is None or wait > acceptable_wait for wait in waits)
        if count and (models := reach.of(entry.info)):
            found[models] = found.get(models, 0) + entry.gpus * count
    return found


class _ModelReach:
    def __init__(self, world: World) -> None:
        self._world, self._nodes = world, PodSetNodes(world)
        self._on_nodes: dict[bytes, Models] = {}

    def of(self, info: WorkloadInfo) -> Models:
        """Return the GPU models that the workload's GPU pods could run on in this cluster."""
        queue, found = self._world.queue_of(info), frozenset[str]()
        for pod_set in filter(asks_for_devices, info.demand.pod_sets if queue and not queue.multikueue else ()):
            nodes = self._nodes.of(info, pod_set)
            if (key := np.packbits(nodes).tobytes()) not in self._on_nodes:
                gpus, names = fleet(self._world.snapshot).nodes, node_index(self._world.snapshot).names
                self._on_nodes[key] = frozenset(gpus[name].model for name in compress(names, nodes) if name in gpus)
            found |= self._on_nodes[key]
        return found


def _spare(buckets: Buckets, models: Iterable[str]) -> Fraction:
    return exact_sum(buckets.get(model, {}).get(name, Fraction(0)) for model in models for name in _SPARE)


def _shortfall(overdue: dict[Models, Fraction], buckets: Buckets) -> tuple[Fraction, Models]:
    """Return the GPUs short, and of which models, even if every spare or stranded GPU could be used."""

    def short_of(models: Models) -> Fraction:
        return exact_sum(gpus for wanted, gpus in overdue.items() if wanted <= models) - _spare(buckets, models)

    short = [models for models in overdue if short_of(models) > 0]
    if not short:
        return Fraction(0), frozenset()
    worst = max((*short, frozenset[str]().union(*short)), key=lambda models: (short_of(models), sorted(models)))
    return short_of(worst), worst


NEEDED = ("Node", "Pod", "Workload", "ClusterQueue", "LocalQueue", "ResourceFlavor")
"""The kinds without which nothing can be decided."""

GROUNDS = Table(
    "grounds",
    "What this rests on",
    [
        Column("subject", "string", "What the row is about."),
        Column("finding", "string", "What the inputs say about it."),
    ],
    "One row each for the time, the versions, the gates, missing inputs, metrics and the model's agreement.",
)


def provenance_rows(snapshot: Snapshot, agreement: Agreement, metrics: str) -> Iterator[tuple[str, str]]:
    settings, provenance = kueue_settings(snapshot), snapshot.provenance
    untimed = "Never: it is a design" if provenance.is_design else "Unknown: no object records a time"
    yield "Captured", f"{capture_text(snapshot) or untimed}."
    yield "Kueue", f"{settings.version}." if settings.version else f"Unknown version, taken to be {settings.release}."
    if provenance.server_version:
        yield "Kubernetes", f"{provenance.server_version}."
    if gates := [f"{name}={str(settings.gate(name)).lower()}" for name in sorted(settings.changed_gates)]:
        yield "Feature gates", f"{', '.join(gates)}; the rest as by default."
    else:
        seen = settings.origin is not None or settings.deployment is not None
        yield "Feature gates", "None is seen to differ from its default." if seen else "Unknown; defaults are assumed."
    missing = sorted({*missing_kinds(snapshot), *(kind for kind in NEEDED if not snapshot.lists(kind))})
    yield "Missing inputs", f"{', '.join(missing)}." if missing else "None."
    yield "Metrics", metrics or "None given, so busy GPUs cannot be told from idle ones."
    yield "Agreement", agreement.sentence
