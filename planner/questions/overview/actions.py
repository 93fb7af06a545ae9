"""The actions that recover most GPUs. Each is a scenario, and its figure is what the engine measures after it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from planner.base.tables import Column, Table
from planner.errors import InputError
from planner.questions.overview.backlog import is_large
from planner.questions.overview.candidates import ActionCandidate, Risk
from planner.questions.overview.effect import Buckets, Effect, gpus_of, measure
from planner.snapshot.caveats import Caveat
from planner.text import listed
from planner.whatif.run import play
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.steps.base import Step
from planner.whatif.world import World

TOP = 3
MOST_TRIALS = 24
_LARGE_FLEET_FREEING = 2
"""On a large fleet only `TOP` are tried, of which so many are meant to free GPUs rather than to start work."""

ACTIONS = Table(
    "actions",
    "What recovers GPUs",
    [
        Column("rank", "int", "By GPUs recovered; last come risky ones, and those that add nothing to better ones."),
        Column("action", "string", "What to do, in a few words."),
        Column("owner", "string", "Who can do it: `platform`, a team, or both."),
        Column("gpus_recovered", "float", "Net: running plus free GPUs after this action alone, less today's.", "GPUs"),
        Column("gpus_started", "float", "Of waiting work that then has quota and nodes.", unit="GPUs"),
        Column("gpus_freed", "float", "The change in the GPU ledger's `free`; negative if work takes some.", "GPUs"),
        Column("risk", "string", "`high` if the engine finds work that is harmed; else `low` or `medium`, by kind."),
        Column("risk_reason", "string", "What could go wrong."),
        Column("change", "string", "The change in full."),
        Column("starts", "string", "The workloads that then run."),
        Column("overlaps", "string", "The ranks of better actions that start some of the same workloads."),
        Column("gpus_stopped", "float", "Of running work that ends. Recovered is started + freed - stopped.", "GPUs"),
    ],
    "One row per action. Each is measured alone, so rows do not add up: in `attrs`, `top_gpus` is "
    "measured with the first `top` (up to three) applied together, and `all_gpus` with all, if they add anything.",
)


@dataclass(frozen=True)
class MeasuredAction:
    candidate: ActionCandidate
    plan: ScenarioPlan
    effect: Effect

    @property
    def starts(self) -> list[str]:
        return [change.workload for change in self.effect.started]

    @property
    def risk(self) -> tuple[Risk, str]:
        effect = self.effect
        if harmed := [change.workload for change in (*effect.stopped, *effect.hindered)]:
            return "high", f"It stops or blocks {listed(harmed, 3)}. {self.candidate.risk_reason}"
        if restarted := dict.fromkeys(loss.workload for loss, _ in effect.result.losses):
            return "high", f"It restarts {listed(restarted, 3)}. {self.candidate.risk_reason}"
        return self.candidate.risk, self.candidate.risk_reason


@dataclass(frozen=True)
class CombinedActions:
    plan: ScenarioPlan
    effect: Effect
    count: int


@dataclass(frozen=True)
class RankedActions:
    actions: tuple[MeasuredAction, ...] = ()
    top: CombinedActions | None = None
    """The first `TOP` or fewer, applied one after another. Each adds to what those before it recover."""
    everything: CombinedActions | None = None
    """As many as work together; or `top`, if that recovers and runs as much."""
    caveats: tuple[Caveat, ...] = ()
    untried: tuple[ActionCandidate, ...] = ()


def advise(world: World, candidates: Iterable[ActionCandidate], today: Buckets) -> RankedActions:
    distinct: dict[str, ActionCandidate] = {}
    for candidate in candidates:
        distinct.setdefault(candidate.change, candidate)
    ranked = sorted(distinct.values(), key=lambda candidate: (-candidate.gpus_at_stake, candidate.change))
    chosen = ranked[:MOST_TRIALS]
    if large := is_large(world):
        chosen = [candidate for candidate in ranked if not candidate.starts_work][:_LARGE_FLEET_FREEING]
        chosen += [candidate for candidate in ranked if candidate.starts_work][: TOP - len(chosen)]
    trials = (_tried(world, candidate, today) for candidate in chosen)
    tried = list(filter(None, trials))
    actions = _without_overlap(sorted(tried, key=_best_first))
    caveats = [caveat for action in actions for caveat in action.effect.result.caveats]
    if untried := tuple(candidate for candidate in ranked if candidate not in chosen):
        message = f"Of {len(ranked):,} possible actions, the {len(chosen)} with the most GPUs at stake were tried."
        caveats.append(Caveat("warning.trial_limit", "actions", message))
    if not actions:
        return RankedActions(caveats=tuple(caveats), untried=untried)
    actions, top = _top_first(world, actions, today)
    best = top if large else _furthest(world, actions, top, today)
    return RankedActions(tuple(actions), top, best, tuple(dict.fromkeys(caveats)), untried)


def _furthest(world: World, actions: list[MeasuredAction], top: CombinedActions, today: Buckets) -> CombinedActions:
    """Return all the actions together; if they clash and add nothing, the top ones and the one that starts most."""
    if rest := actions[top.count :]:
        starter = max(rest, key=lambda action: action.effect.running_change)
        for more in [rest, [starter]] if len(rest) > 1 else [rest]:
            trial = _together(world, [*actions[: top.count], *more], today, "all the actions")
            if trial.effect.gain > top.effect.gain or trial.effect.running_change > top.effect.running_change:
                return trial
    return top


def _top_first(
    world: World, actions: list[MeasuredAction], today: Buckets
) -> tuple[list[MeasuredAction], CombinedActions]:
    """Return the actions with the best combination first, and that combination. Actions may compete for GPUs."""
    chosen = actions[:1]
    top = _together(world, chosen, today, "")
    for more in [actions[1:]] if is_large(world) else ([action] for action in actions[1 : 2 * TOP]):
        if more and len(chosen) < TOP:
            trial = _together(world, [*chosen, *more], today, "the top actions")
            if trial.count == len(chosen) + len(more) and _merit(trial.effect) > _merit(top.effect):
                chosen, top = [*chosen, *more], trial
    return [*chosen, *(action for action in actions if not any(action is picked for picked in chosen))], top


def _tried(world: World, candidate: ActionCandidate, today: Buckets) -> MeasuredAction | None:
    try:
        plan = ScenarioPlan(
            name=candidate.title, description=candidate.change, steps=tuple(candidate.steps(world.snapshot))
        )
        effect = measure(world, plan, today)
    except InputError:  # The API server or Kueue would refuse it.
        return None
    # Starting work on free GPUs, or ending idle work, gains nothing net and is still worth doing.
    useful = effect.gain > 0 or effect.running_change > 0
    useful |= candidate.ends_work and (bool(effect.started) or effect.free_change > 0)
    return MeasuredAction(candidate, plan, effect) if useful and effect.result.settled else None


def _merit(effect: Effect) -> tuple[Fraction, Fraction]:
    """Return what effects are compared by: the net gain, and then how much more runs."""
    return effect.gain, effect.running_change


def _best_first(action: MeasuredAction) -> tuple[object, ...]:
    risk = action.risk[0]
    gain, running = _merit(action.effect)
    return risk == "high", -gain, -running, action.candidate.ends_work, risk != "low", action.candidate.change


def _without_overlap(actions: Iterable[MeasuredAction]) -> list[MeasuredAction]:
    """Return the actions without those that only start what a better one starts, unless they free GPUs."""
    kept, last, started = [], [], set[str]()
    for action in actions:
        if action.effect.free_change >= 1 or not action.starts or not started.issuperset(action.starts):
            kept.append(action)
            started.update(action.starts)
        elif action.candidate.ends_work:
            last.append(action)
    return [*kept, *last]


def _together(world: World, actions: Sequence[MeasuredAction], today: Buckets, name: str) -> CombinedActions:
    if len(actions) == 1:
        return CombinedActions(actions[0].plan, actions[0].effect, 1)
    steps: list[Step] = []
    clashing = None
    with world.trial():
        for action in actions:
            try:
                own = ScenarioPlan(steps=tuple(action.candidate.steps(world.snapshot)))
                play(world, own)
            except InputError:  # An earlier action has taken away what it changes.
                clashing = action
                break
            steps += own.steps
    if clashing is not None:
        return _together(world, [action for action in actions if action is not clashing], today, name)
    plan = ScenarioPlan(
        name=name, description=" ".join(included.candidate.change for included in actions), steps=tuple(steps)
    )
    return CombinedActions(plan, measure(world, plan, today), len(actions))


def action_rows(advice: RankedActions) -> Iterator[tuple[object, ...]]:
    for rank, action in enumerate(advice.actions, 1):
        candidate, effect = action.candidate, action.effect
        started = gpus_of(effect.started)
        figures = effect.gain, started, effect.free_change
        starts, better = set(action.starts), enumerate(advice.actions[: rank - 1], 1)
        overlaps = [str(other) for other, rival in better if starts.intersection(rival.starts)]
        words = *action.risk, candidate.change, listed(action.starts, 3), overlaps
        yield rank, candidate.title, candidate.owner, *figures, *words, started - effect.running_change
