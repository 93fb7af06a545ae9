"""The tables of a recommendation, with the replays at other fleet sizes and in later months."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from planner.admission.quota import Pair
from planner.base.amounts import AMOUNT
from planner.base.tables import Column, Table, in_user_units
from planner.capacity.pro_rata import pro_rata
from planner.questions.outcome.workloads import CLUSTER_QUEUE
from planner.questions.recommend.replays import Seed
from planner.questions.recommend.scores import Score
from planner.questions.recommend.search import CHECK_SEEDS, CHECKS_TO_PASS
from planner.questions.recommend.trials import Candidate, Trials
from planner.questions.replay.tables import LOST, UTILIZATION, hours
from planner.sources.traces.trace import HOUR
from planner.topology.fleet import fleet
from planner.whatif.world import World

Row = tuple[object, ...]
_SEED = Column("seed", "int", "The seed of the demand, as for `Demand.with_seed`.")
_WAIT = hours("wait_hours", "The wait at the target's percentile, in the worst queue or in the cluster.")
_AT_LEAST = Column("at_least", "bool", "Whether that is only a lower bound, because some jobs never start.")
_MET = Column("met", "bool", "Whether the target is met.")
SEED_COLUMNS = (_SEED, _WAIT, _AT_LEAST, _MET, UTILIZATION)
_PLAN = Column("plan", "string", "`before` or `after` the recommendation.")

ACTIONS = Table(
    "recommend_actions",
    "What to do",
    [
        Column("kind", "string", "The scenario step, such as `add_nodes` or `set_quota`."),
        Column("action", "string", "The step in words."),
        Column("target_met", "bool", "Whether all the steps together meet the target."),
    ],
)
PURCHASES = Table(
    "recommend_purchases",
    "Nodes to add",
    [
        Column("node_type", "string", "Its name."),
        Column("like", "string", "The node that it copies; empty for a stated shape."),
        Column("nodes", "int", "How many to add."),
        Column("gpus", "float", "Their GPUs in all.", unit="GPUs"),
        Column("cost_per_hour", "float", "Of them all, from your prices.", missing="no price"),
    ],
)
QUOTAS = Table(
    "recommend_quotas",
    "Quotas and limits to change",
    [
        Column("name", "string", "The ClusterQueue or cohort."),
        Column("flavor", "string", "The ResourceFlavor."),
        Column("resource", "string", "The resource, as quota names it."),
        *(
            Column(f"{field}{when}", "float", f"Its {words} {moment}.", unit=AMOUNT, missing=missing)
            for field, words, missing in (
                ("nominal", "nominal quota", "none"),
                ("borrowing_limit", "borrowing limit", "no limit"),
                ("lending_limit", "lending limit", "no limit"),
            )
            for when, moment in (("_before", "today"), ("", "as recommended"))
        ),
    ],
)
WAITS = Table(
    "recommend_waits",
    "Waits before and after",
    [
        CLUSTER_QUEUE,
        hours("before_hours", "The wait at the target's percentile today: the median over the checking seeds."),
        hours("after_hours", "The same with the recommendation."),
        hours("after_worst_hours", "The same on the worst of those seeds."),
        Column("seeds_met_before", "int", "The seeds on which this queue meets the target today."),
        Column("seeds_met_after", "int", "The same with the recommendation."),
        Column("seeds", "int", "The seeds on which it has jobs."),
        Column("at_least", "string", "`before` or `after` where some waits are lower bounds."),
    ],
)
CHECKS = Table(
    "recommend_checks",
    "On seeds that it was not chosen on",
    [_PLAN, *SEED_COLUMNS, LOST],
)
CURVE = Table(
    "recommend_curve",
    "Wait against fleet size",
    [
        Column("nodes_added", "int", "The nodes added, after waste is recovered."),
        Column("gpus", "float", "The GPUs then installed.", unit="GPUs"),
        *SEED_COLUMNS,
    ],
    "One row per fleet size and seed.",
)
RUNWAY = Table(
    "recommend_runway",
    "When capacity runs out",
    [
        _PLAN,
        Column("month", "int", "Months of 30 days from now."),
        Column("load", "float", "The demand then, as a multiple of today's."),
        hours("wait_hours", "The wait at the target's percentile: the median over the seeds."),
        hours("least_hours", "The same on the best seed."),
        hours("most_hours", "The same on the worst seed."),
        Column("seeds_met", "int", "The seeds on which the target is met."),
        Column("seeds", "int", "The seeds replayed."),
        Column("runs_out", "bool", "Whether this is the first month in which fewer than 8 in 10 seeds meet it."),
    ],
    "One row for each month that the search replayed.",
)


def purchase_rows(trials: Trials, plan: Candidate) -> Iterator[Row]:
    for kind, count in zip(trials.types, plan.nodes, strict=False):
        if count:
            yield kind.name, kind.fields.get("like", ""), count, count * kind.gpus, kind.price and count * kind.price


def _quotas(world: World) -> dict[tuple[str, bool, Pair], tuple[int | None, ...]]:
    forest = world.forest
    return {
        (holder.name, holder.is_queue, pair): (
            nominal,
            holder.borrowing_limit.get(pair),
            holder.lending_limit.get(pair),
        )
        for holder in (*forest.cohorts.values(), *forest.queues.values())
        for pair, nominal in holder.nominal.items()
    }


def quota_rows(trials: Trials, plan: Candidate) -> Iterator[Row]:
    before, after = _quotas(trials.world()), _quotas(trials.world(plan))
    for key in sorted(after, key=lambda key: ("/" not in key[2][1], key)):
        name, _, (flavor, resource) = key
        old = before.get(key, (None, None, None))
        if after[key] != old and (key in before or after[key][0]):
            amounts = (in_user_units(resource, amount) for pair in zip(old, after[key], strict=True) for amount in pair)
            yield name, flavor, resource, *amounts


def wait_rows(before: Sequence[Score], after: Sequence[Score]) -> Iterator[Row]:
    old_names, new_names = ({name for score in scores for name in score.by_queue} for scores in (before, after))
    for name in sorted(old_names & new_names):
        old, new = (
            [result.by_queue[name] for result in scores if name in result.by_queue] for scores in (before, after)
        )
        old_hours, new_hours = ([wait.seconds / HOUR for wait, _ in runs] for runs in (old, new))
        bounds = [label for label, runs in (("before", old), ("after", new)) if any(wait.at_least for wait, _ in runs)]
        met = (sum(met for _, met in runs) for runs in (old, new))
        yield name, median(old_hours), median(new_hours), max(new_hours), *met, len(new), bounds


def sizes_around(nodes: int) -> list[int]:
    """Return the numbers of nodes to try around the recommended one.

    >>> sizes_around(0), sizes_around(8)
    ([0, 1, 2, 4], [0, 4, 6, 8, 12])
    """
    return sorted({0, nodes // 2, nodes * 3 // 4, nodes, nodes + math.ceil(nodes / 2)}) if nodes > 1 else [0, 1, 2, 4]


def curve_rows(
    trials: Trials, plan: Candidate, mix: Sequence[int], sizes: Sequence[int], seeds: Sequence[Seed]
) -> Iterator[tuple[object, ...]]:
    """Yield a row per size and seed. Nodes are added in the proportions of `mix`, or else of the largest type."""
    installed = float(fleet(trials.world().snapshot).installed)
    weights = {at: mix[at] if any(mix) else int(at == 0) for at in range(len(trials.types))}
    for size in sorted(set(sizes)) if weights else [0]:
        nodes = list(pro_rata(size, weights).values())
        gpus = installed + sum(kind.gpus * count for kind, count in zip(trials.types, nodes, strict=True))
        for seed, score in zip(seeds, trials.scores(plan.adding(nodes), seeds), strict=True):
            yield size, gpus, *seed_row(seed, score)


def seed_row(seed: Seed, score: Score) -> Row:
    return seed, score.wait.seconds / HOUR, score.wait.at_least, score.met, score.utilization


def runway(
    trials: Trials, plan: Candidate, growth: float, months: int, checks: Sequence[Seed], seeds: int, planned_load: float
) -> tuple[int | None, dict[int, list[Score]]]:
    """Return the first month in which too few seeds meet the target, and the scores of the replayed months.

    The demand of `trials` is `planned_load` times today's.
    """
    tried: dict[int, list[Score]] = {}

    def holds(month: int) -> bool:
        scale = (1 + growth) ** month / planned_load
        # The planned month has been replayed on all the seeds, and fewer must not contradict that.
        tried[month] = trials.scores(plan, checks if scale == 1 else checks[:seeds], scale)
        return sum(result.met for result in tried[month]) * CHECK_SEEDS >= CHECKS_TO_PASS * len(tried[month])

    good, month = -1, 0
    while holds(month):
        if month >= months or growth <= 0:
            return None, tried
        # Never more than twice the load at a stride: a badly overloaded cluster is slow to replay.
        good, month = month, min(month + max(min(month, int(math.log(2) / math.log1p(growth))), 1), months)
    while month - good > 1:
        middle = (good + month) // 2
        good, month = (middle, month) if holds(middle) else (good, middle)
    return month, tried


def spread(scores: Sequence[Score]) -> tuple[float, float, float]:
    """Return the median, least and greatest wait, in hours."""
    waits = [result.wait.seconds / HOUR for result in scores]
    return median(waits), min(waits), max(waits)
