"""Nominal quotas and lending limits that follow what each queue used. A cohort's total stays as it is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planner.base.amounts import AMOUNT
from planner.base.scenario import Scenario
from planner.base.tables import Column, Table, in_user_units
from planner.capacity.pro_rata import pro_rata
from planner.questions.usage.quota.ledger import QuotaSeries
from planner.questions.usage.quota.record import QuotaRecord
from planner.questions.usage.quota.tables import FLAVOR, QUEUE, RESOURCE
from planner.snapshot.caveats import Caveat
from planner.sources.metrics.series import Floats
from planner.text import listed

SUGGESTIONS = Table(
    "quota_suggestions",
    "Suggested quotas",
    [
        *(QUEUE, FLAVOR, RESOURCE),
        Column("reserved", "int", "What it reserved at most, for the chosen share of the time.", unit=AMOUNT),
        Column("demand", "int", "The same with what its pending workloads asked for. It keeps this.", unit=AMOUNT),
        Column("nominal", "int", "Its quota at the end of the window.", unit=AMOUNT),
        Column("suggested_nominal", "int", "The quota to set.", unit=AMOUNT),
        Column("lending_limit", "int", "Its `lendingLimit` at the end of the window.", unit=AMOUNT, missing="no limit"),
        Column("suggested_lending_limit", "int", "The `lendingLimit` to set.", unit=AMOUNT, missing="no limit"),
    ],
    "One row per GPU quota that should change. Nominal quota moves only within a cohort tree, flavor and resource.",
)


class Suggestion(NamedTuple):
    cluster_queue: str
    flavor: str
    resource: str
    reserved: int
    demand: int
    nominal: int
    suggested_nominal: int
    lending_limit: int | None
    suggested_lending_limit: int | None


def suggest_quotas(record: QuotaRecord, quantile: float) -> tuple[list[Suggestion], list[Caveat]]:
    """Return the quotas that should change, and why some cohorts were left alone."""
    trees: dict[tuple[str, ...], list[QuotaSeries]] = {}
    last = np.flatnonzero(record.metrics.scraped)[-1]
    for series in record.gpu_series:
        if series.is_queue and series.root and series.last == last and not series.unlimited:
            trees.setdefault((series.root, *series.pair), []).append(series)
    found: list[Suggestion] = []
    caveats = []
    for (root, flavor, resource), queues in trees.items():
        if obstacle := _obstacle(record, queues):
            message = f"Nothing is suggested for {resource} on {flavor} in the cohort {root}: {obstacle}."
            caveats.append(Caveat("missing.suggestions", f"{root}/{flavor}/{resource}", message))
        elif len(queues) > 1:
            found += _rebalanced(record, queues, quantile)
    return sorted(found), caveats


def _obstacle(record: QuotaRecord, queues: Sequence[QuotaSeries]) -> str:
    if not record.pending:
        return "who waited is unknown"
    for series in queues:
        nominal = series.parts["nominal"][series.last]
        if math.isnan(series.lending_limit + series.borrowing_limit):
            return f"the limits of {series.name} are unknown without a snapshot"
        if nominal % 1 or (series.lending_limit < math.inf and series.lending_limit % 1):
            return f"the quota of {series.name} is not a whole number"
        if record.world:
            queue = record.world.queues.get(series.name)
            if queue is None or in_user_units(series.pair[1], queue.nominal.get(series.pair)) != nominal:
                return f"the snapshot's quota for {series.name} is not the one that the metrics end with"
    return ""


def _rebalanced(record: QuotaRecord, queues: Sequence[QuotaSeries], quantile: float) -> Iterator[Suggestion]:
    def level(series: QuotaSeries, values: Floats, share: float = quantile) -> int:
        return math.ceil(np.quantile(values[series.measured], share, method="inverted_cdf"))

    nominal = [int(series.parts["nominal"][series.last]) for series in queues]
    reserved = [level(series, series.parts["reserved"]) for series in queues]
    demand = [level(series, _demand(record, series)) for series in queues]
    # With its borrowing limit, a queue must still reach the most that it ever held.
    floors = [math.ceil(max(series.parts["reserved"].max() - series.borrowing_limit, 0)) for series in queues]
    # A queue that is new, or was seldom seen, has shown too little to lose quota.
    seen = [series.measured.sum() * 2 >= record.metrics.scraped.sum() for series in queues]
    spare = [
        max(own - max(need, floor), 0) * ok for own, need, floor, ok in zip(nominal, demand, floors, seen, strict=True)
    ]
    short = [max(used - own, 0) for own, used in zip(nominal, reserved, strict=True)]
    moved = min(sum(spare), sum(short))
    given, taken = pro_rata(moved, dict(enumerate(spare))), pro_rata(moved, dict(enumerate(short)))
    for at, one_series in enumerate(queues):
        new, limit, new_limit = nominal[at] - given[at] + taken[at], None, None
        if one_series.lending_limit < math.inf:
            limit = int(one_series.lending_limit)
            kept = max(nominal[at] - limit, 0)
            # A queue that preempts any borrower gets its loans back, so it need keep only its usual demand.
            reclaims = (
                record.world and record.world.queues[one_series.name].spec.preemption.reclaim_within_cohort == "Any"
            )
            needed = level(one_series, _demand(record, one_series), min(quantile, 0.5)) if reclaims else demand[at]
            new_limit = new - min(kept, needed if seen[at] else kept, new)
        if (new, new_limit) != (nominal[at], limit):
            yield Suggestion(
                one_series.name, *one_series.pair, reserved[at], demand[at], nominal[at], new, limit, new_limit
            )


def _demand(record: QuotaRecord, series: QuotaSeries) -> Floats:
    """Return reserved plus pending quota. Where the pending amount is not reported, a queue that waits needs it all."""
    reserved, asked = series.parts["reserved"], record.asked(series)
    everything = np.maximum(reserved, series.parts["nominal"])
    wanted = everything if asked is None else np.where(np.isnan(asked), everything, reserved + asked)
    return np.where(record.waiting(series), wanted, reserved)


def described(suggestions: Sequence[Suggestion]) -> str:
    """Return the largest cuts, or else the changes of lending limits, as a sentence."""
    cuts = sorted(suggestions, key=lambda suggestion: suggestion.suggested_nominal - suggestion.nominal)
    if cuts := [cut for cut in cuts if cut.suggested_nominal < cut.nominal]:
        moves = (
            f"{cut.cluster_queue} on {cut.flavor} from {cut.nominal:,} to {cut.suggested_nominal:,}" for cut in cuts
        )
        return f"Suggested: lower the quota of {listed(moves, 2)}, and give it to the queues that borrowed."
    limits = (
        f"{suggestion.cluster_queue} on {suggestion.flavor} to {suggestion.suggested_lending_limit:,}"
        for suggestion in suggestions
    )
    return f"Suggested: set the lending limit of {listed(limits, 2)}."


def scenario_of(suggestions: Sequence[Suggestion], description: str) -> Scenario:
    """Return the changes with cuts first, or the engine would admit work on quota that is counted twice."""
    scenario = Scenario("suggested-quotas", description)
    for suggestion in sorted(suggestions, key=lambda change: change.suggested_nominal - change.nominal):
        scenario = scenario.set_quota(
            suggestion.cluster_queue,
            suggestion.resource,
            suggestion.suggested_nominal,
            flavor=suggestion.flavor,
            lending_limit=suggestion.suggested_lending_limit,
        )
    return scenario
