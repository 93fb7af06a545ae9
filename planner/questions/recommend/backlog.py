"""The search for a cluster whose waiting workloads ask for more GPUs than it has.

Without new nodes such a cluster is slow to replay to the end, and a lever's effect on its waits says little of the
nodes that the lever saves. So those replays stop at the first miss, and levers are compared by the nodes.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from planner.questions.recommend.recovery import gpus_of
from planner.questions.recommend.search import ONLY_IF_THEY_HELP, PlanSearch, SearchResult, with_count
from planner.questions.recommend.trials import LEVERS, Candidate

_WORTH_SAVING = 0.05
"""The part of the nodes that a lever must save. Smaller differences between replays are mostly chance."""


class BacklogSearch(PlanSearch):
    def run(self, levers: Collection[str], max_nodes: int | None, fresh: Iterator[int]) -> SearchResult:
        found = super().run(levers, max_nodes, fresh)
        if found.met:
            return found
        # The answer is then the best that buys nothing, and only whole replays can tell which that is.
        best = PlanSearch(self.trials, self.seeds).run(levers, 0, fresh)
        return best if best.met else replace(found, plan=best.plan, recovered=best.plan)

    def choose(self, levers: Collection[str], max_nodes: int | None) -> SearchResult:
        every = frozenset(levers) - {"overcommit"}
        base = Candidate(every.difference(ONLY_IF_THEY_HELP))
        if max_nodes == 0 or not self.trials.types:
            return super().choose(levers, max_nodes)
        if enough := self._first_to_pass([Candidate(), base, Candidate(every), Candidate(frozenset(levers))]):
            fewer_changes = super().choose(levers, 0)
            return fewer_changes if fewer_changes.met else self._result(enough, enough, levers, max_nodes)
        plan = self._buy(base, self.seeds[0])
        return self._result(plan and self._with_best_levers(plan, every), base, levers, max_nodes)

    def _with_best_levers(self, plan: Candidate, levers: Collection[str]) -> Candidate:
        """Return the plan after taking or dropping each lever that saves a part of the nodes."""
        while cheaper := self._first_to_pass(list(self._with_fewer_nodes(plan, levers))):
            trimmed = self._buy(cheaper.adding(()), self.seeds[0])
            plan = min(cheaper, trimmed or cheaper, key=lambda each: self.cost(each.nodes))
        return plan

    def _with_fewer_nodes(self, plan: Candidate, levers: Collection[str]) -> Iterator[Candidate]:
        """Yield the plans that differ by one lever and have fewer nodes of one type."""
        for at, count in enumerate(plan.nodes):
            fewer = with_count(plan.nodes, at, math.floor(count * (1 - _WORTH_SAVING)))
            for lever in LEVERS if count else ():
                if lever in levers and lever != "quota":
                    yield Candidate(plan.levers ^ {lever}).adding(fewer)

    def _first_to_pass(self, plans: list[Candidate]) -> Candidate | None:
        """Return the first plan that meets the target. Most miss it on the hardest seed, tried side by side."""
        self.trials.try_each(plans, self.seeds[0])
        return next(filter(self._passes, plans), None)

    @property
    def _fewest_to_try(self) -> int:
        """The nodes that would hold the whole backlog."""
        return math.ceil(gpus_of(self.trials.long_backlog) / max(1, *(kind.gpus for kind in self.trials.types)))
