"""The search: recover waste first, then add the fewest or cheapest nodes, then check on seeds that it has not seen."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from planner.base.cells import readable
from planner.capacity.holders import gpu_ledger
from planner.kube.validation.basics import check_count
from planner.questions.recommend.recovery import PODS
from planner.questions.recommend.replays import Seed
from planner.questions.recommend.scores import Score
from planner.questions.recommend.trials import LEVERS, Candidate, Trials
from planner.snapshot.caveats import Caveat
from planner.sources.traces.trace import in_words
from planner.text import counted, listed

CHECK_SEEDS = 10
CHECKS_TO_PASS = 8
FIRST_SEED = 1001
"""Far from the seeds that people try by hand, so that those are a fair test."""
PROBES = 3
"""On how many seeds the queues' needs are measured and levers are compared."""
ROUNDS = 4
_MOST_NODES = 4096
ONLY_IF_THEY_HELP = ("rebalance", "packing", "flavors")
Counts = tuple[int, ...]
Shortfall = tuple[float, float]
"""How many jobs too many wait too long, and the seconds that all jobs wait."""


@dataclass(frozen=True)
class SearchResult:
    plan: Candidate
    """Where the target is not met, the best that buys nothing."""
    met: bool
    chosen_on: tuple[Seed, ...]
    checked_on: tuple[Seed, ...]
    closest: Candidate
    """Where the target is not met, the last plan that was tried for it."""
    recovered: Candidate
    """The best that buys nothing."""
    interrupted: bool = False


def seeds_to_choose_on(count: int) -> tuple[list[Seed], Iterator[int]]:
    """Return so many seeds, starting with the demand as given, and an endless supply of others to check on."""
    check_count(count, "seeds", 1, 1000)
    fresh = itertools.count(FIRST_SEED)
    return [None, *islice(fresh, count - 1)], fresh


def expected_replays(seeds: int, levers: Collection[str]) -> int:
    """Return about how many replays it takes to choose a plan that buys one type of node."""
    return PROBES * (1 + len(levers) // 2) + 2 * seeds + 8


def missed_checks(seeds: Sequence[Seed], scores: Sequence[Score]) -> list[Seed]:
    """Return the checking seeds that miss the target if too many do, and otherwise none."""
    missed = [seed for seed, result in zip(seeds, scores, strict=True) if not result.met]
    return missed if len(seeds) - len(missed) < CHECKS_TO_PASS else []


class PlanSearch:
    """A plan has to meet the target on every seed that it is chosen on."""

    def __init__(self, trials: Trials, seeds: list[Seed]) -> None:
        self.trials, self.seeds = trials, seeds
        """The hardest first, so that a plan that fails does so at once. The search reorders the list."""
        self.best = Candidate()
        """The cheapest plan so far that met the target on the seeds that it was tried on, else the best of the rest."""
        self.best_met = 0
        """On how many seeds that one met it."""
        self._known: dict[tuple[frozenset[str], Seed], list[tuple[Counts, bool]]] = {}
        self._largest = Candidate()
        self._may_buy = math.inf

    def run(self, levers: Collection[str], max_nodes: int | None, fresh: Iterator[int]) -> SearchResult:
        """Choose a plan and check it on `fresh` seeds. Those that it fails on join the others for another round."""
        self._may_buy = math.inf if max_nodes is None else max_nodes
        for _ in range(ROUNDS):
            found = replace(self.choose(levers, max_nodes), checked_on=tuple(islice(fresh, CHECK_SEEDS)))
            if not found.met:
                return found
            if not (missed := missed_checks(found.checked_on, self.trials.scores(found.plan, found.checked_on))):
                return found
            self.seeds[:0] = missed
        return replace(found, plan=found.recovered, met=False)

    def choose(self, levers: Collection[str], max_nodes: int | None) -> SearchResult:
        """Return a plan for the seeds at hand, which no others have checked yet."""
        recovered, enough = self._recover([lever for lever in LEVERS if lever in levers])
        self._largest = recovered
        plan = recovered if enough else None if max_nodes == 0 else self._buy(recovered, self._hardest(recovered))
        return self._result(plan, recovered, levers, max_nodes)

    def best_so_far(self, fresh: Iterator[int]) -> tuple[SearchResult, str]:
        """Return the result of a search that was interrupted, and a sentence on how far it can be trusted."""
        checks = tuple(islice(fresh, CHECK_SEEDS))
        found = SearchResult(self.best, False, tuple(self.seeds), checks, self.best, self.best, interrupted=True)
        if not self.best_met:
            kept = "The best plan so far misses it." if self.trials.steps(self.best) else "It recommends no change."
            return found, f"The search was interrupted before any plan met the target. {kept}"
        how_far = f"meets the target on {self.best_met} of the {len(self.seeds)} seeds to choose on"
        return found, f"The search was interrupted. The best plan so far {how_far}; it is not confirmed on others."

    def cost(self, nodes: Counts) -> float:
        """Return the price of these nodes for an hour, or without prices, their number."""
        return sum(count * self._cost(at) for at, count in enumerate(nodes))

    def shortfall(self, plan: Candidate, to_beat: Shortfall | None = None) -> Shortfall:
        """Return how far a plan misses the target on the hardest seeds. If that is beyond `to_beat`, it is endless."""
        trials, seeds = self.trials, self.seeds[:PROBES]
        scores = trials.scores(plan, seeds) if to_beat is None else trials.scores_within(plan, seeds, int(to_beat[0]))
        if len(scores) < len(seeds):
            return math.inf, math.inf
        return sum(result.excess for result in scores), round(sum(result.total_wait for result in scores))

    def _passes(self, plan: Candidate) -> bool:
        met = self._seeds_met(plan, self.seeds)
        if met < len(self.seeds):
            self.seeds.insert(0, self.seeds.pop(met))
        return met == len(self.seeds)

    def _seeds_met(self, plan: Candidate, seeds: Sequence[Seed]) -> int:
        """Return how many of the seeds meet the target before one misses it, and note the best plan so far."""
        met = len(self.trials.scores_within(plan, seeds, 0))
        is_better = (-met, self.cost(plan.nodes)) < (-self.best_met, self.cost(self.best.nodes))
        if met < len(seeds) and plan == self.best:
            self.best_met = 0
        elif seeds and met == len(seeds) and is_better and sum(plan.nodes) <= self._may_buy:
            self.best, self.best_met = plan, met
        return met

    def _recover(self, levers: Sequence[str]) -> tuple[Candidate, bool]:
        """Try each kind of change in turn, and return the plan and whether it meets the target."""
        plan, idle = Candidate(), list[str]()
        self.shortfall(plan)  # Whole replays, side by side: if one misses, the levers are compared with them.
        if self._passes(plan):
            return plan, True
        for lever in levers:
            tried = Candidate(plan.levers | {lever})
            if self.trials.steps(tried) == self.trials.steps(plan):
                continue
            if lever == "overcommit":  # It breaks promises to other queues, which only a saved purchase is worth.
                return (tried, True) if self._passes(tried) else (plan, False)
            before = self.shortfall(plan)
            after = self.shortfall(tried, before)
            if after > before or (after == before and lever in ONLY_IF_THEY_HELP):
                continue
            plan = tried
            if not self.best_met:
                self.best, self.best_met = plan, 0 if after[0] else len(self.seeds[:PROBES])
            if after == before:
                idle.append(lever)
            elif not after[0] and self._passes(plan):
                for quota in idle:
                    if self._passes(leaner := Candidate(plan.levers - {quota})):
                        plan = leaner
                return plan, True
        return plan, False

    def _result(
        self, plan: Candidate | None, recovered: Candidate, levers: Collection[str], max_nodes: int | None
    ) -> SearchResult:
        """Return the result for a plan that meets the target, without its nodes if their quota is enough alone."""
        if plan and "overcommit" in levers and not self.trials.keep and self._passes(plan.without_nodes()):
            plan = plan.without_nodes()
        if plan is None or (max_nodes is not None and sum(plan.nodes) > max_nodes):
            return SearchResult(recovered, False, tuple(self.seeds), (), plan or self._largest, recovered)
        return SearchResult(plan, True, tuple(self.seeds), (), plan, recovered)

    def _hardest(self, plan: Candidate) -> Seed:
        scores = self.trials.scores(plan, self.seeds[:PROBES])
        return max(zip(self.seeds, scores, strict=False), key=lambda pair: (pair[1].excess, pair[1].wait))[0]

    def _buy(self, base: Candidate, hardest: Seed) -> Candidate | None:
        """Return `base` with enough nodes for every seed, or None. The hardest seeds are tried first."""
        hard = [hardest]
        while (nodes := self._cheapest(base, hard)) is not None:
            if self._passes(plan := base.adding(nodes)):
                return plan
            failed = self.seeds[0]
            # More nodes can by chance make a seed worse, so what was inferred from fewer no longer counts.
            self._known[base.levers, failed] = [(nodes, False)]
            hard = [failed, *(seed for seed in hard if seed != failed)]
        return None

    def _enough(self, base: Candidate, nodes: Counts, seeds: Sequence[Seed]) -> bool:
        """Return whether these nodes meet the target. To save replays, assume that more nodes are never worse."""
        for seed in seeds:
            known = self._known.setdefault((base.levers, seed), [])
            if any(not met and _covers(other, nodes) for other, met in known):
                return False
        unsure = [
            seed
            for seed in seeds
            if not any(met and _covers(nodes, other) for other, met in self._known[base.levers, seed])
        ]
        met = self._seeds_met(base.adding(nodes), unsure)
        for at, seed in enumerate(unsure[: met + 1]):
            self._known[base.levers, seed].append((nodes, at < met))
        return met == len(unsure)

    def _cheapest(self, base: Candidate, seeds: Sequence[Seed]) -> Counts | None:
        start = next((nodes for nodes in self._growing_counts() if self._enough(base, nodes, seeds)), None)
        if start is None:
            self._largest = base.adding([self._most] * len(self.trials.types))
            return None
        best = self._trimmed(base, start, seeds)
        while True:
            better = next((exchange for exchange in self._exchanges(best) if self._enough(base, exchange, seeds)), None)
            if better is None:
                return best
            best = self._trimmed(base, better, seeds)

    @property
    def _most(self) -> int:
        """The most nodes to try: two for every pod at the peak or in the backlog, and a few more."""
        peak = sum(need.peak.get(PODS, 0) for need in self.trials.needs if need.in_demand)
        waiting = sum(pod_set.count for job in self.trials.backlog for pod_set in job.info.demand.pod_sets)
        return min(2 * (peak + waiting) + 8, _MOST_NODES)

    @property
    def _fewest_to_try(self) -> int:
        return 2

    def _growing_counts(self) -> Iterator[Counts]:
        size = self._fewest_to_try
        while self.trials.types and size < 4 * self._most:
            yield (min(size, self._most),) * len(self.trials.types)
            size *= 4

    def _trimmed(self, base: Candidate, nodes: Counts, seeds: Sequence[Seed]) -> Counts:
        """Return the fewest nodes of each type that suffice, cutting the most expensive GPUs first."""
        types = self.trials.types
        for at in sorted(range(len(types)), key=lambda at: -self._cost(at) / (types[at].gpus or 1)):
            too_few, enough = -1, nodes[at]
            while enough - too_few > 1:
                middle = 0 if too_few < 0 else (too_few + enough) // 2
                if self._enough(base, with_count(nodes, at, middle), seeds):
                    enough = middle
                else:
                    too_few = middle
            nodes = with_count(nodes, at, enough)
        return nodes

    def _exchanges(self, nodes: Counts) -> Iterator[Counts]:
        """Yield cheaper mixes, which swap all, half or one of a type's nodes for those of another."""
        for old, have in enumerate(nodes):
            for given_up in sorted({have, have // 2, min(have, 1)} - {0}, reverse=True):
                for new in range(len(nodes)):
                    saved, cost = given_up * self._cost(old), self._cost(new)
                    more = min(math.ceil(round(saved / cost, 9)) - 1, self._most) if cost else self._most * bool(saved)
                    if new != old and more > 0:
                        yield with_count(
                            with_count(nodes, old, have - given_up), new, min(nodes[new] + more, self._most)
                        )

    def _cost(self, at: int) -> float:
        price = self.trials.types[at].price
        return 1.0 if price is None else price


def with_count(nodes: Counts, at: int, value: int) -> Counts:
    return (*nodes[:at], value, *nodes[at + 1 :])


def _covers(more: Counts, fewer: Counts) -> bool:
    return all(one >= other for one, other in zip(more, fewer, strict=True))


_UNRECOVERED = {
    "are out of service; repairing them may save a purchase": ("not_ready", "unhealthy", "cordoned"),
    "have no flavor in any queue, and the demand as given cannot move to them": ("no_flavor",),
    "are lost to MIG layouts; see `planner mig`": ("mig_no_instance", "mig_position"),
}


def plan_caveats(trials: Trials, found: SearchResult) -> Iterator[Caveat]:
    plan = found.plan
    yield from trials.caveats(plan)
    entries = gpu_ledger(trials.world(plan)).entries if any(plan.nodes) or not found.met else ()
    if few_jobs := trials.scores(plan, [None])[0].few_jobs:
        message = (
            f"The demand has so few jobs in {listed(few_jobs)} that one long wait misses the target, which makes the "
            "plan generous. Give a longer demand, or a lower percentile."
        )
        yield Caveat("warning.few_jobs", "demand", message)
    if trials.rack_down:
        racks = listed(trials.racks.get(plan, []), 8)
        message = f"Each replay is the worst of those with one of these racks down from start to end: {racks}."
        yield Caveat("inferred.rack_down", "rack down", message)
    if (len(trials.types) > 1 or "flavors" in plan.levers) and not trials.replays.replayer.options.run_time_factors:
        message = "A job is taken to run equally long on every GPU model that it may use: no run-time factor is given."
        yield Caveat("inferred.run_times", "run times", message)
    if any(step.KEY == "uncordon" for step in trials.steps(plan)):
        message = "It returns cordoned nodes to service. Check why they were cordoned."
        yield Caveat("warning.uncordon", "uncordon", message)
    if any(plan.nodes):
        message = "The search tries fewer nodes of each type and exchanges between two; it does not prove a minimum."
        yield Caveat("inferred.purchase", "purchase", message)
    for words, reasons in _UNRECOVERED.items():
        if gpus := float(sum(entry.gpus for entry in entries if entry.reason in reasons)):
            yield Caveat("warning.not_recovered", "waste", f"Not recovered: {readable(gpus)} GPUs {words}.")


def obstacle(trials: Trials, found: SearchResult, max_nodes: int | None) -> str:
    """Return a sentence that says why the target is not met."""
    added = sum(found.closest.nodes)
    met = len(trials.scores_within(found.closest, found.chosen_on, 0))
    missed = trials.scores(found.closest, found.chosen_on[met : met + 1])
    if not missed and max_nodes is not None and added > max_nodes:
        return f"It takes {counted(added, 'more node')}, and at most {max_nodes} may be added."
    if not missed:
        return (
            f"No plan held on {CHECKS_TO_PASS} of {CHECK_SEEDS} new seeds: the demand varies too much for this target."
        )
    how = "Even with ample new nodes" if added else "Without more nodes"
    if not added and max_nodes != 0:
        how = "No kind of node would serve the demand, and without any"
    if never := missed[0].never:
        (queue, reason), jobs = never.most_common(1)[0]
        return f"{how}, {counted(jobs, 'job')} of {queue or 'no queue'} would never start: {reason.rstrip('.')}."
    queue, (wait, _) = max(missed[0].by_queue.items(), key=lambda item: item[1])
    return f"{how}, the wait in {queue} reaches {in_words(wait.seconds)}."
