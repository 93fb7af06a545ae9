"""`cluster.recommend`: quotas and purchases that meet a target."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from html import escape
from statistics import median
from typing import TYPE_CHECKING, Any, Literal

from planner.base.output import summary_html
from planner.base.scenario import Scenario
from planner.base.session import Accessor, Session
from planner.files import PathLike
from planner.kube.strict import require
from planner.kube.validation.basics import check_count
from planner.questions.outcome.api import Outcome
from planner.questions.outcome.tables import CAVEATS
from planner.questions.recommend import tables
from planner.questions.recommend.backlog import BacklogSearch
from planner.questions.recommend.inputs import Means, first_steps, jobs_of
from planner.questions.recommend.node_types import Choice
from planner.questions.recommend.recovery import gpus_of
from planner.questions.recommend.replays import Replayer, Replays, Seed
from planner.questions.recommend.scores import Score, WaitTarget
from planner.questions.recommend.search import (
    CHECK_SEEDS,
    PROBES,
    PlanSearch,
    SearchResult,
    expected_replays,
    obstacle,
    plan_caveats,
    seeds_to_choose_on,
)
from planner.questions.recommend.trials import LEVERS, Candidate, Trials
from planner.questions.replay.api import ScenarioLike, options_for
from planner.questions.replay.demand import Demand, as_demand, check_growth
from planner.questions.replay.records import Existing
from planner.snapshot.caveats import Caveat
from planner.sources.prices import PriceSource
from planner.sources.run_time_factors import FactorSource
from planner.sources.traces.trace import HOUR, Duration, Trace, in_words, seconds_of
from planner.text import counted, listed
from planner.topology.fleet import fleet
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.steps.new_nodes import MAX_NODES

if TYPE_CHECKING:
    import pandas as pd

_MOSTLY_BUSY = 0.75
_CHANGES = {
    "set_quota": "quotas",
    "patch": "cohorts",
    "packing": "the packing policy",
    "uncordon": "cordons",
    "apply": "flavors",
}


class Recommend(Accessor):
    """Quotas, limits and nodes that meet a target. Call it with a `planner.Demand` and a wait."""

    def __call__(
        self,
        demand: Demand | PathLike,
        wait: Duration,
        *,
        percentile: float = 95,
        scope: Literal["queue", "cluster"] = "queue",
        rack_down: bool = False,
        prices: PriceSource | None = None,
        node_types: Sequence[Choice] = (),
        max_nodes: int | None = None,
        levers: Sequence[str] = LEVERS,
        keep: Sequence[str] = (),
        growth: float | None = None,
        months_ahead: int = 0,
        seeds: int = 12,
        scenario: ScenarioLike | None = None,
        existing: Existing | None = None,
        remaining: Duration | None = None,
        checkpoint: Duration | None = None,
        run_time_factors: FactorSource | None = None,
        workers: int | None = None,
        dask: Any = None,
        progress: bool = False,
    ) -> Recommendation:
        """Find what lets `percentile` percent of the jobs of each queue, or of the cluster, wait at most `wait`.

        Parameters
        ----------
        rack_down
            Meet it with the largest rack of any kind of GPU down.
        prices
            A CSV file or dict of prices per GPU-hour. With it the cheapest nodes are sought, else the fewest.
        node_types, max_nodes
            What may be bought: nodes to copy, flavors, GPU models or dicts as for `Scenario.add_nodes`; and how many.
        levers, keep
            The ways to recover waste that may be used first; and the queues and cohorts to leave as they are.
        growth, months_ahead
            Plan for the demand of that month, at that monthly growth (0.1 is 10%).
        seeds
            How many draws of the demand it is chosen on. Ten others check it.
        scenario, existing, remaining, checkpoint, run_time_factors
            As for `Cluster.replay`. The scenario's steps are the first of the recommendation.
        workers, dask
            Where replays run side by side, as for `Cluster.sweep`. By default a small demand stays in this process.
        """
        session, today = self._session, as_demand(demand)
        growth = today.growth if growth is None else growth
        check_growth(growth)
        require(max_nodes is None or max_nodes >= 0, "max_nodes", "it is negative", "Write 0 or more.")
        require(0 <= months_ahead <= 120, "months_ahead", f"{months_ahead} is out of range", "Write 0 to 120.")
        require(growth or not months_ahead, "months_ahead", "the demand does not grow", "Give the growth too.")
        planned, snapshot = today.scaled((1 + growth) ** months_ahead), session.snapshot
        means = Means.read(levers, keep, node_types, prices)
        chosen_on, fresh = seeds_to_choose_on(seeds)

        def draw(seed: Seed, scale: float) -> Trace:
            return (planned if seed is None else planned.with_seed(seed)).scaled(scale).trace(snapshot)

        options = options_for(jobs_of(planned, snapshot), existing, remaining, checkpoint, run_time_factors)
        target = WaitTarget(seconds_of(wait, "wait"), percentile, scope)
        first = first_steps(scenario, today, prices, run_time_factors)
        replays = Replays(Replayer(snapshot, draw, options, target, first), workers, dask, progress)
        trials = Trials(replays, means.keep, rack_down)
        means.check(trials.world())
        search, found, why_not = None, None, ""
        try:
            with replays.running("recommend", expected_replays(seeds, means.levers) + 3 * CHECK_SEEDS):
                trials.measure_needs(chosen_on[:PROBES])
                trials.types, unpriced = means.node_types(trials.world(), trials.needs)
                search = (BacklogSearch if trials.long_backlog else PlanSearch)(trials, chosen_on)
                found = search.run(means.levers, max_nodes, fresh)
                why_not = "" if found.met else obstacle(trials, found, max_nodes)
                for plan in () if trials.long_backlog else (Candidate(), found.plan.without_nodes(), found.plan):
                    trials.scores(plan, found.checked_on)
        except KeyboardInterrupt:
            if search is None:
                raise
            if found and found.met:
                found = replace(found, interrupted=True)
            else:
                found, why_not = search.best_so_far(fresh)
        return Recommendation(session, trials, found, why_not, (growth, months_ahead), unpriced)


class Recommendation:
    """What to change, confirmed by replays. If `met` is false, it is the best that was found without buying."""

    def __init__(
        self,
        session: Session,
        trials: Trials,
        found: SearchResult,
        why_not: str,
        growth: tuple[float, int],
        caveats: Sequence[Caveat],
    ) -> None:
        self._session, self._trials, self._found, self._own_caveats = session, trials, found, caveats
        self._growth, self._ahead = growth
        self.met = found.met
        """Whether it meets the target on every seed that it was chosen on, and on at least 8 of 10 others."""
        self.interrupted = found.interrupted
        """Whether Ctrl-C ended the search. The changes are then the best so far, confirmed only if `met` is true."""
        self.compared = not (found.interrupted or trials.long_backlog)
        """For the package's own use: whether `waits` and `checks` need no further replays."""
        self.obstacle = why_not
        """Why the target cannot be met; empty if it can."""
        steps = (*trials.first.steps, *trials.steps(found.plan))
        description = f"{'So that' if found.met else 'It falls short of the target that'} {trials.target}."
        description = why_not if found.interrupted and not found.met else description
        inputs = (*session.input_paths, *trials.first.scenario_files, *trials.first.inputs)
        self.scenario = Scenario.of(ScenarioPlan("recommendation", description, steps), inputs)
        """The changes, to save, replay or try as a what-if."""

    @cached_property
    def outcome(self) -> Outcome:
        """What the changes do to the snapshot as it is, with `manifests()`, `instructions()`, `before` and `after`."""
        return Outcome(self._session, self.scenario)

    def actions(self) -> pd.DataFrame:
        """Return each step of the scenario in words."""
        rows = ((step.KEY, step.describe(), self.met) for step in self.scenario.plan.steps)
        return tables.ACTIONS.frame(rows, self._caveats)

    def purchases(self) -> pd.DataFrame:
        """Return how many nodes of each type to add."""
        return tables.PURCHASES.frame(tables.purchase_rows(self._trials, self._found.plan), self._caveats)

    def quotas(self) -> pd.DataFrame:
        """Return the nominal quotas, borrowing limits and lending limits that change."""
        return tables.QUOTAS.frame(list(tables.quota_rows(self._trials, self._found.plan)), self._caveats)

    def waits(self) -> pd.DataFrame:
        """Return each queue's wait before and after, on the seeds that the recommendation was not chosen on."""
        return tables.WAITS.frame(tables.wait_rows(*self._checked.values()), self._caveats, **self._target)

    def checks(self) -> pd.DataFrame:
        """Return the result on each checking seed, before and after."""
        rows = (
            (name, *tables.seed_row(seed, score), score.gpu_seconds_lost / HOUR)
            for name, scores in self._checked.items()
            for seed, score in zip(self._found.checked_on, scores, strict=True)
        )
        return tables.CHECKS.frame(rows, self._caveats, **self._target)

    def curve(self, nodes: Sequence[int] = (), seeds: int = 5) -> pd.DataFrame:
        """Return the wait on each seed with `nodes` added: by default from none to 1.5 times the recommended."""
        check_count(len(nodes), "the number of fleet sizes", 0, 1000)
        for count in nodes:
            check_count(count, "nodes", 0, MAX_NODES)
        found, bought = self._found, sum(self._found.plan.nodes)
        within_reach = found.met or self._trials.scores(found.closest, found.chosen_on[:1])[0].met
        mix = found.closest.nodes if within_reach else ()
        sizes = nodes or tables.sizes_around(sum(mix))
        with self._trials.replays.running("curve", len(sizes) * len(self._seeds(seeds))):
            rows = list(tables.curve_rows(self._trials, found.plan, mix, sizes, self._seeds(seeds)))
        return tables.CURVE.frame(rows, self._caveats, recommended=bought if self.met else None, **self._target)

    def runway(self, growth: float | None = None, months: int = 36, seeds: int = CHECK_SEEDS) -> pd.DataFrame:
        """Return the waits as demand grows by `growth` a month, before and after the recommendation.

        `attrs["runs_out"]` gives each plan's month: 0 if it is missed today, None if it holds for all the `months`.
        """
        hint = "Give the monthly growth, such as 0.1 for 10%."
        require(growth is not None or self._growth, "growth", "the demand does not grow", hint)
        growth = self._growth if growth is None else growth
        check_growth(growth)
        check_count(months, "months", 0, 1200)
        rows, runs_out, chosen = [], {}, (self._found.checked_on, len(self._seeds(seeds)))
        planned_load = (1 + self._growth) ** self._ahead
        with self._trials.replays.running("runway", 2 * seeds * (months + 1).bit_length()):
            for name, plan in (("before", Candidate()), ("after", self._found.plan)):
                runs_out[name], tried = tables.runway(self._trials, plan, growth, months, *chosen, planned_load)
                for month, scores in sorted(tried.items()):
                    figures = (*tables.spread(scores), sum(result.met for result in scores), len(scores))
                    rows.append((name, month, (1 + growth) ** month, *figures, month == runs_out[name]))
        outlook = {name: _month_in_words(month, months) for name, month in runs_out.items()}
        summary = f"At {growth * 100:.3g}% growth a month, the cluster as it is {outlook['before']}"
        summary += f"; with the recommendation it {outlook['after']}." if self._found.plan != Candidate() else "."
        return tables.RUNWAY.frame(rows, self._caveats, runs_out=runs_out, summary=summary, **self._target)

    def caveats(self) -> pd.DataFrame:
        """Return what the replays assume, and the waste that is not recovered."""
        return CAVEATS.frame(self._caveats)

    def summary(self) -> str:
        """Return the recommendation in a few sentences."""
        trials, plan, seeds = self._trials, self._found.plan, self._found.checked_on
        if self.interrupted and not self.met:
            return self.obstacle + (f" It is to {self._action()}." if trials.steps(plan) else "")
        if not self.met:
            return f"The target that {trials.target} cannot be met. {self.obstacle}"
        down = " with a rack down" if trials.rack_down else ""
        goal = f"{trials.target}{down}{f' in month {self._ahead}' if self._ahead else ''}"
        after, varies = trials.scores(plan, seeds), trials.varies(seeds)
        checked = f"on {sum(result.met for result in after)} of {len(after)} seeds that it was not chosen on"
        if not varies:
            checked = "on this demand alone, which is too short to vary by seed"
        if plan == Candidate():
            return f"Nothing needs to change: {goal}, {checked}."
        wait, today = f"is then {_typical(after)}", ""
        if self.compared:
            before = trials.scores(Candidate(), seeds)
            wait = f"goes from {_typical(before)} to {_typical(after)}"
            today = f" (today: {sum(result.met for result in before)})" if varies else ""
        said = f"So that {goal}: {self._action()}. That wait {wait}, and the target is met {checked}{today}."
        if any(plan.nodes) and trials.long_backlog:
            said += f" {_backlog_in_words(trials)}"
        elif any(plan.nodes) and self.compared:
            said += f" {self._why_buy(after)}"
        return said + (" The comparison with today's waits was interrupted." if self.interrupted else "")

    def _action(self) -> str:
        pairs = zip(self._trials.types, self._found.plan.nodes, strict=False)
        bought = [counted(count, f"{kind.name} node") for kind, count in pairs if count]
        changed = dict.fromkeys(
            _CHANGES[step.KEY] for step in self._trials.steps(self._found.plan) if step.KEY in _CHANGES
        )
        action = f"add {' and '.join(bought)}" if bought else "buy nothing"
        if changed:
            *others, last = changed
            action += f", and change {', '.join(others)} and {last}" if others else f", and change {last}"
        return action

    def _why_buy(self, after: Sequence[Score]) -> str:
        """Return why the nodes are needed, which is not obvious if the fleet is mostly idle."""
        unbought = self._trials.scores(self._found.plan.without_nodes(), self._found.checked_on)
        missed = sum(not result.met for result in unbought)
        where = "" if missed == len(unbought) else f", and the target is missed on {missed} of those seeds"
        said = f"Without the nodes, the other changes give a wait of {_typical(unbought)}{where}."
        if not missed:
            return f"{said} The nodes are for harder seeds, or to back the new quota."
        busy = [result.utilization for result in after if result.utilization is not None]
        late = sorted({name for result in unbought for name, (_, met) in result.by_queue.items() if not met})
        if busy and late and median(busy) < _MOSTLY_BUSY:
            said += (
                f" The nodes are for the peaks of {listed(late)} on the GPUs that they may use: "
                f"on average, jobs then hold {median(busy):.0%} of all GPUs."
            )
        return said

    @property
    def _target(self) -> dict[str, Any]:
        return {"target_hours": self._trials.target.wait / HOUR, "percentile": self._trials.target.percentile}

    @cached_property
    def _checked(self) -> dict[str, list[Score]]:
        plans, seeds = {"before": Candidate(), "after": self._found.plan}, self._found.checked_on
        running = nullcontext() if self.compared else self._trials.replays.running("waits", len(seeds))
        with running:
            return {name: self._trials.scores(plan, seeds) for name, plan in plans.items()}

    def _seeds(self, count: int) -> Sequence[Seed]:
        require(1 <= count <= CHECK_SEEDS, "seeds", f"{count} is out of range", f"Write 1 to {CHECK_SEEDS}.")
        return self._found.checked_on[:count]

    @cached_property
    def _caveats(self) -> tuple[Caveat, ...]:
        trials, found = self._trials, self._found
        if self.interrupted and not self.met:  # Whoever interrupts does not want to wait for further replays.
            own = [Caveat("warning.interrupted", "search", self.obstacle), *trials.caveats(found.plan)]
        else:
            own = [*plan_caveats(trials, found), *trials.scores(found.plan, found.checked_on[:1])[0].caveats]
        return self._session.replay_caveats((*self._own_caveats, *own))

    def __repr__(self) -> str:
        return f"<Recommendation {self.summary()}>"

    def _repr_html_(self) -> str:
        steps = "".join(f"<li>{escape(step)}</li>" for step in self.scenario.steps[:20])
        return summary_html(self.summary(), f"<ol>{steps}</ol>", self._caveats, align="left")


def _typical(scores: Sequence[Score]) -> str:
    bound = "at least " if any(result.wait.at_least for result in scores) else ""
    return bound + in_words(median(result.wait.seconds for result in scores))


def _backlog_in_words(trials: Trials) -> str:
    installed, backlog = float(fleet(trials.world().snapshot).installed), trials.long_backlog
    return (
        f"The nodes also serve a backlog: {counted(len(backlog), 'workload')} ahead of the demand ask for "
        f"{gpus_of(backlog):,.0f} GPUs, and {installed:,.0f} are installed. To plan for the demand alone, set "
        "`existing` to serving."
    )


def _month_in_words(month: int | None, months: int) -> str:
    if month is None:
        return f"lasts for all {months} months"
    return f"runs out in month {month}" if month else "misses the target already"
