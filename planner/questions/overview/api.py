"""`cluster.overview`: the decision, the actions that recover GPUs, and the service that each team gets."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, get_args

from planner.base.scenario import Scenario
from planner.base.session import Accessor, memoized
from planner.capacity.holders import gpu_ledger
from planner.capacity.ledger import HELD_BUCKETS, Ledger
from planner.errors import InputError
from planner.questions.hardware.api import use_of
from planner.questions.overview import candidates
from planner.questions.overview.actions import ACTIONS, RankedActions, action_rows, advise
from planner.questions.overview.backlog import Backlog, backlog
from planner.questions.overview.decision import GROUNDS, Decision, decide, provenance_rows, undecidable
from planner.questions.overview.effect import (
    AFFECTED,
    COST,
    OPTIONS,
    UNUSABLE,
    Buckets,
    Effect,
    affected_rows,
    busiest_node_fails,
    by_model,
    cost_rows,
    idle_gpus,
    measure,
    option_rows,
    total,
)
from planner.questions.overview.service import (
    SERVICE,
    SIZES,
    WAITING,
    WAITS,
    ServiceRecord,
    Sizes,
    known_gpus,
    served,
    service_caveats,
    service_rows,
    wait_rows,
    waiting_rows,
    workload_sizes,
)
from planner.questions.usage.api import Usage
from planner.questions.waste.api import ledger_of
from planner.snapshot.clock import snapshot_time
from planner.snapshot.collector import collector_paused
from planner.sources.prices import Prices, PriceSource, read_prices
from planner.topology.fleet import fleet
from planner.topology.gpus import exact_sum
from planner.whatif.export import export
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.world import World

if TYPE_CHECKING:
    import pandas as pd


IDLE_HOURS = 24
"""Work that has done nothing for this long is proposed for stopping."""


class Overview(Accessor):
    """The manager's view. Call it for the actions."""

    def __call__(self) -> pd.DataFrame:
        """Return the actions that recover GPUs without a purchase, the best first, each with its owner and risk.

        >>> import planner
        >>> planner.load(planner.example_path()).overview().columns[:4].tolist()
        ['rank', 'action', 'owner', 'gpus_recovered']
        """
        advice = self._advice
        nothing = None if undecidable(self._session.settled) else 0.0
        top, everything = (
            float(combined.effect.gain) if combined else nothing for combined in (advice.top, advice.everything)
        )
        count, caveats = advice.top.count if advice.top else 0, self._session.settled_caveats(advice.caveats)
        orders = {"risk": get_args(candidates.Risk)}
        return ACTIONS.frame(action_rows(advice), caveats, top=count, top_gpus=top, all_gpus=everything, orders=orders)

    def decision(self, acceptable_wait_hours: float = 4) -> Decision:
        """Return `buy`, `rebalance`, `do nothing` or `cannot tell`, with reasons. Only longer waits justify buying."""
        hours = acceptable_wait_hours
        if isinstance(hours, bool) or not isinstance(hours, int | float) or not 0 <= hours < math.inf:
            raise InputError(f"{hours!r} is not a wait", field="acceptable_wait_hours", mend="Give 0 hours or more.")
        session = self._session
        if decision := undecidable(session.settled):
            return decision
        return decide(session.settled, self._backlog, self._advice, self._today, session.agreement, self._now, hours)

    def scenario(self, rank: int | None = None) -> Scenario:
        """Return the action of that rank as a scenario; by default the top ones together."""
        actions, top = self._advice.actions, self._advice.top
        if top is None:
            raise InputError("no action was found that recovers a GPU", field="rank", mend="See `decision()`.")
        if rank is not None and rank not in range(1, len(actions) + 1):
            raise InputError(f"no action has rank {rank!r}", field="rank", mend=f"Choose from 1 to {len(actions)}.")
        return Scenario.of(top.plan if rank is None else actions[int(rank) - 1].plan, self._session.input_paths)

    def manifests(self) -> str:
        """Return the commands and manifests of the top actions as YAML, or "" if there is no action."""
        if self._advice.top is None:
            return ""
        played = self._advice.top.effect.result.played
        return export(played.actions, played.notes, self._session.snapshot).to_yaml()

    def suggestion(self) -> Scenario:
        """Return a scenario to try: an action that starts waiting work, or else the loss of the busiest node."""
        starting = [action.plan for action in self._advice.actions if action.starts]
        return Scenario.of(
            starting[0] if starting else busiest_node_fails(self._session.settled), self._session.input_paths
        )

    def totals(self) -> dict[str, float | None]:
        """Return the GPUs `installed`, `held`, `idle`, `unusable`, `free` and `waiting`. None is unknown.

        `idle` is the part of `held` that is measured idle, inside Kueue or outside.
        """
        buckets, world = self._buckets, self._session.world
        hardware = fleet(world.snapshot)
        nodes = world.snapshot.lists("Node") and (hardware.installed > 0 or not hardware.uncounted)
        known = nodes and not total(buckets, "unknown")
        waiting = known_gpus([record for record in self._served if record.state == "waiting"])
        found = {
            "installed": total(buckets) if nodes else None,
            "held": total(buckets, *HELD_BUCKETS) if nodes and world.pods_known else None,
            "idle": exact_sum(self._idle_by_model.values()) if self._idle_by_model else None,
            "unusable": total(buckets, *UNUSABLE) if known else None,
            "free": total(buckets, "free") if known else None,
            "waiting": waiting if world.is_design or world.loaded.lists("Workload") else None,
        }
        return {name: None if gpus is None else float(gpus) for name, gpus in found.items()}

    def service(self) -> pd.DataFrame:
        """Return each ClusterQueue's waiting GPUs, waits, oldest waiter, preemptions and GPU-hours lost."""
        rows = service_rows(self._session.world, self._served)
        return SERVICE.frame(rows, self._session.settled_caveats(service_caveats(self._served)))

    def waits(self, *, by_team: bool = True) -> pd.DataFrame:
        """Return the median and 95th percentile of the wait for quota by job size, per team or for all together."""
        caveats = self._session.settled_caveats(service_caveats(self._served))
        return WAITS.frame(wait_rows(self._served, by_team=by_team), caveats, orders={"size": SIZES})

    def waiting(self) -> pd.DataFrame:
        """Return each team's workloads that wait for quota, with their size, their wait so far and its cause."""
        causes = self._backlog.causes if any(record.state == "waiting" for record in self._served) else {}
        return WAITING.frame(waiting_rows(self._served, causes), self._session.settled_caveats())

    def cost(self, prices: PriceSource) -> pd.DataFrame:
        """Return a month's GPU costs, at the prices of a CSV file or a mapping from model to price per GPU-hour."""
        table = read_prices(prices)
        return COST.frame(
            cost_rows(self._buckets, self._idle_by_model, table),
            self._session.settled_caveats(),
            currency=table.currency,
        )

    def options(self, *scenarios: Scenario | str | os.PathLike[str], prices: PriceSource | None = None) -> pd.DataFrame:
        """Return today, the top actions and each scenario, side by side."""
        world, options = self._session.settled, self._options(scenarios)
        table: Prices | None = read_prices(prices) if prices else None
        caveats = self._session.settled_caveats(caveat for _, effect in options for caveat in effect.result.caveats)
        rows = option_rows(world, self._sizes(world), self._today, options, table, as_read=world is self._session.world)
        return OPTIONS.frame(rows, caveats)

    def affected(self, *scenarios: Scenario | str | os.PathLike[str]) -> pd.DataFrame:
        """Return the workloads that the top actions and each scenario start, stop or otherwise change."""
        options = self._options(scenarios)
        caveats = self._session.settled_caveats(caveat for _, effect in options for caveat in effect.result.caveats)
        return AFFECTED.frame(affected_rows(options), caveats)

    def grounds(self) -> pd.DataFrame:
        """Return the capture time, versions, gates, missing inputs, metric coverage and the model's agreement."""
        session = self._session
        metrics = "" if session.measured is None else Usage(session).summary()
        return GROUNDS.frame(
            provenance_rows(session.snapshot, session.agreement, metrics), self._session.settled_caveats()
        )

    def _options(self, scenarios: Iterable[Scenario | str | os.PathLike[str]]) -> list[tuple[ScenarioPlan, Effect]]:
        """Return the top actions and each scenario, with their effects."""
        plans = [
            (scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)).plan for scenario in scenarios
        ]
        measured, top = self._last_measured, self._advice.top
        if plans != [plan for plan, _ in measured]:
            measured[:] = [(plan, measure(self._session.settled, plan, self._today)) for plan in plans]
        return [(top.plan, top.effect), *measured] if top else list(measured)

    def _sizes(self, world: World) -> Sizes:
        return self._session.memo((workload_sizes, world), lambda: workload_sizes(world))

    @memoized
    def _last_measured(self) -> list[tuple[ScenarioPlan, Effect]]:
        """The scenarios last compared, kept so that `options` and `affected` play each only once."""
        return []

    @memoized
    def _now(self) -> float | None:
        moment = snapshot_time(self._session.snapshot)
        return moment.timestamp() if moment else None

    @memoized
    def _served(self) -> list[ServiceRecord]:
        with collector_paused():
            return served(self._session.world, self._sizes(self._session.world), self._now)

    @memoized
    def _buckets(self) -> Buckets:
        return by_model(ledger_of(self._session))

    @memoized
    def _idle_by_model(self) -> dict[str, Fraction]:
        activity = self._session.activity
        return idle_gpus(use_of(self._session), activity) if activity else {}

    @memoized
    def _settled_ledger(self) -> Ledger:
        session = self._session
        return ledger_of(session) if session.settled is session.world else gpu_ledger(session.settled)

    @memoized
    def _today(self) -> Buckets:
        return by_model(self._settled_ledger)

    @memoized
    def _backlog(self) -> Backlog:
        return backlog(self._session.settled, self._sizes(self._session.settled))

    @memoized
    def _advice(self) -> RankedActions:
        world = self._session.settled
        if undecidable(world):
            return RankedActions()
        waiting, ledger = self._backlog.explained, self._settled_ledger
        possible = (
            *candidates.from_nodes(world.snapshot, ledger),
            *candidates.from_unreached(world, ledger, waiting),
            *candidates.from_idle(world, self._idle(), IDLE_HOURS),
            *candidates.from_leaks(world, waiting),
            *(candidates.from_fix(workload, fix) for workload, fix in self._backlog.fixes),
        )
        advice = advise(world, possible, self._today)
        return replace(advice, caveats=(*advice.caveats, *self._backlog.caveats))

    def _idle(self) -> dict[str, float]:
        if self._session.measured is None:
            return {}
        table = Usage(self._session)()
        holding = table[table["gpus"] > 0]
        rows = holding.assign(hours=holding["idle_for_hours"].fillna(0)).groupby("workload")
        idle = rows["gpus"].sum()[rows["hours"].min() >= IDLE_HOURS]
        return {str(name): float(gpus) for name, gpus in idle.items()}
