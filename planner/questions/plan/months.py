"""The search by month: each month gets a recommendation on top of those before it, and then all are confirmed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from planner.questions.plan.budget import affordable, best_within
from planner.questions.recommend.inputs import Means
from planner.questions.recommend.node_types import NodeType
from planner.questions.recommend.replays import Replays, Seed, Steps
from planner.questions.recommend.scores import Score
from planner.questions.recommend.search import (
    CHECK_SEEDS,
    PROBES,
    ROUNDS,
    PlanSearch,
    SearchResult,
    missed_checks,
    seeds_to_choose_on,
)
from planner.questions.recommend.trials import Candidate, Trials
from planner.snapshot.caveats import Caveat
from planner.sources.traces.trace import HOUR, MONTH

HOURS_A_MONTH = MONTH / HOUR
Limit = Literal["", "lead_time", "budget", "other"]


@dataclass
class Month:
    number: int
    trials: Trials
    found: SearchResult
    """What the search found, whatever it costs."""
    plan: Candidate
    """The changes that take effect at its start."""
    limit: Limit
    """What kept those from meeting the target on every seed that they were chosen on."""
    checked_on: tuple[Seed, ...] = ()
    scores: list[Score] = field(default_factory=list)

    @property
    def met(self) -> bool:
        return not missed_checks(self.checked_on, self.scores)

    @property
    def steps(self) -> Steps:
        """All the steps up to and including this month's."""
        return (*self.trials.done, *self.trials.steps(self.plan))

    @property
    def delivered(self) -> list[tuple[NodeType, int]]:
        return [(kind, count) for kind, count in zip(self.trials.types, self.plan.nodes, strict=False) if count]


def monthly_cost(nodes: Sequence[tuple[NodeType, int]]) -> float:
    return sum((kind.price or 0.0) * count for kind, count in nodes) * HOURS_A_MONTH


class MonthSearch:
    def __init__(
        self, replays: Replays, means: Means, rack_down: bool, seeds: int, lead_months: int, budget: float | None
    ) -> None:
        self.replays, self.means, self.rack_down = replays, means, rack_down
        self.lead_months, self.budget = lead_months, budget
        self.months: list[Month] = []
        self.caveats: list[Caveat] = []
        self._seeds, self._fresh = seeds_to_choose_on(seeds)

    def run(self, last: int) -> None:
        """Fill `months`, from 0 to `last`. If one fails its check, it and those after it are chosen again."""
        for rounds_left in reversed(range(ROUNDS)):
            first, checks = len(self.months), tuple(islice(self._fresh, CHECK_SEEDS))
            while len(self.months) <= last:
                self.months.append(self._choose(len(self.months)))
            self._confirm(self.months[first:], checks)
            failed = [month for month in self.months[first:] if not month.met and not month.limit]
            if not failed or not rounds_left:
                return
            self._seeds[:0] = dict.fromkeys(seed for month in failed for seed in missed_checks(checks, month.scores))
            del self.months[failed[0].number :]

    def first_missed(self, start: Month, plan: Candidate) -> int | None:
        """Return the first month from `start` that misses the target if `plan` is made then, and nothing later."""
        setup = start.trials.setup(plan)
        for month in self.months[start.number :]:
            scores = self.replays.scores([(setup, seed, month.number) for seed in month.checked_on])
            if missed_checks(month.checked_on, scores):
                return month.number
        return None

    def _choose(self, number: int) -> Month:
        done = self.months[-1].steps if self.months else ()
        trials = Trials(self.replays, self.means.keep, self.rack_down, done, number)
        search = PlanSearch(trials, self._seeds)
        trials.measure_needs(self._seeds[:PROBES])
        if self.months:
            trials.types = self.months[0].trials.types
        else:
            trials.types, self.caveats = self.means.node_types(trials.world(), trials.needs)
        spent = sum(monthly_cost(month.delivered) for month in self.months)
        money = math.inf if self.budget is None else max(self.budget - spent, 0) / HOURS_A_MONTH
        limit: Limit = "other"
        if number < self.lead_months:
            limit = "lead_time"
        elif self.budget is not None and trials.types:
            limit = limit if any(affordable(money, kind.price or 0) for kind in trials.types) else "budget"
        found = search.choose(self.means.levers, None if limit == "other" else 0)
        if self.budget is not None and not affordable(money, search.cost(found.plan.nodes)):
            return Month(number, trials, found, best_within(search, found.recovered, found.plan.nodes, money), "budget")
        return Month(number, trials, found, found.plan, "" if found.met else limit)

    def _confirm(self, months: Sequence[Month], seeds: tuple[Seed, ...]) -> None:
        """Replay the months on seeds that chose none of them, all side by side."""
        trials = [[(month.trials.setup(month.plan), seed, month.number) for seed in seeds] for month in months]
        self.replays.scores([trial for own in trials for trial in own])
        for month, own in zip(months, trials, strict=True):
            month.checked_on, month.scores = seeds, self.replays.scores(own)
