"""Running a scenario on a settled world, and putting the world back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

from msgspec import Struct, structs

from planner.admission import fast_path
from planner.admission.events import Event
from planner.admission.fast_path.preemption_bounds import PreemptionBounds
from planner.admission.fast_path.screening import maybe_hopeless, maybe_short_of_nodes
from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.kube.jobs.kinds import job_suspended
from planner.kube.queues import ClusterQueue
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.snapshot import Snapshot
from planner.text import counted
from planner.topology.fleet import fleet
from planner.whatif.actions import Action
from planner.whatif.changes import (
    ABSENT,
    CHANGE_KINDS,
    Change,
    InactiveQueue,
    Loss,
    Queues,
    Standing,
    compare,
    newly_inactive,
)
from planner.whatif.final_caveats import final_caveats
from planner.whatif.owners import Name
from planner.whatif.pod_records import PodRecord
from planner.whatif.scenario import ScenarioPlan, locating
from planner.whatif.steps.basic import Requeue
from planner.whatif.trust import engine_caveats, workload_caveats
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World


class Played(Struct):
    """What the steps of a scenario did."""

    actions: list[Action] = []
    notes: list[str] = []
    caveats: list[Caveat] = []
    events: list[list[Event]] = []
    """Per step."""


class Result(Struct, frozen=True):
    played: Played
    changes: tuple[Change, ...]
    losses: tuple[tuple[Loss, Fraction | None], ...]
    """Each eviction, with the GPUs that its victim held."""
    caveats: tuple[Caveat, ...]
    settled: bool
    inactive: tuple[InactiveQueue, ...]
    """The queues that the scenario makes inactive."""
    unknown: frozenset[str]
    """The workloads that it touches and leaves with an unknown placement, or awaiting admission checks."""


def play(world: World, plan: ScenarioPlan, after_step: Callable[[list[Event]], None] | None = None) -> Played:
    """Run the steps, and return what they did. This changes the world, so call it inside a trial."""
    played, before = Played(), world.snapshot
    for index, step in enumerate(plan.steps):
        expansion, mark = plan.expand(index, world), len(world.kueue.events)
        with locating(plan.source, index, step.KEY):
            world.step(expansion.actions)
        world.kueue.scheduler.ties.end_step()
        played.actions += expansion.actions
        played.notes += expansion.notes
        played.caveats += expansion.caveats
        played.events.append(world.kueue.events[mark:])
        if after_step is not None:
            after_step(played.events[-1])
    played.caveats += final_caveats(plan.steps, before, world.snapshot)
    return played


@contextmanager
def after_scenario(world: World, plan: ScenarioPlan) -> Iterator[Played]:
    """Apply the scenario for the length of the `with` block, and yield what its steps did."""
    with collector_paused(), world.trial():
        yield play(world, plan)


def run(world: World, plan: ScenarioPlan, after_step: Callable[[list[Event]], None] | None = None) -> Result:
    """Run the scenario, undo it, and return the result. Only the workloads that it touches are compared."""
    start = _StartPositions(world)
    with collector_paused():
        with world.trial():
            played = play(world, plan, after_step)
            after, ended = _standings_after(world, start)
            touched = {info for info, _ in after.values()}
            untouched = [info for info in _waiting_under_new_rules(world, start.snapshot) if info not in touched]
            only_nodes = _changed_kinds(start.snapshot, world.snapshot) == {"Node"} and fast_path.USE != "never"
            hopeless = _never_admissible(world, untouched, only_nodes)
            removed = [pod for pod in world.pods.touched[start.pods :] if world.pods.by_key.get(pod.key) is not pod]
            losses = list(_losses(world, played))
            caveats = [*played.caveats, *world.caveats[start.caveats :], *engine_caveats(world, start.ties)]
            caveats += workload_caveats(world, (info for info, _ in after.values() if info))
            caveats += _held_back(world, start.snapshot)
            settled = not world.kueue.scheduler.loops
            queues = Queues.of(world.snapshot, world.forest)
        inactive = tuple(newly_inactive(Queues.of(world.snapshot, world.forest), queues))
        caveats += (Caveat("warning.inactive_queue", f"{queue.kind} {queue.name}", f"{queue}.") for queue in inactive)
        losses = [loss for loss in losses if not loss.in_requeue or _stays_lost(world, loss, after)]
        verdicts = Verdicts(world)
        for waiting in hopeless.keys() ^ _never_admissible(world, untouched, only_nodes).keys():
            standing = Standing.of(verdicts, waiting, explained=False)
            reason = hopeless.get(waiting, "")
            after[world.owners.id_of(waiting)] = (
                waiting,
                structs.replace(standing, never=waiting in hopeless, reason=reason),
            )
        last_loss = {loss.workload: loss for loss in losses}
        changes, gpus = [], {}
        for name, (info, standing) in after.items():
            earlier = world.owners.find(name) or (world.kueue.workloads.get(info.key) if info else None)
            before = Standing.of(verdicts, earlier, explained=False)
            gpus[name] = before.gpus if before.holding else standing.gpus
            if change := compare(name, before, standing, last_loss.get(name), ended.get(name, "")):
                changes.append(change)
        changes += (change for change in _gone_outside(world, removed) if change.workload not in after)
    changes.sort(key=lambda change: (CHANGE_KINDS.index(change.kind), change.workload))
    lost = tuple((loss, gpus.get(loss.workload)) for loss in losses)
    unknown = frozenset(
        name for name, (_, now) in after.items() if now.placement.status == "unknown" or now.state == "reserved"
    )
    return Result(played, tuple(changes), lost, tuple(dict.fromkeys(caveats)), settled, inactive, unknown)


def _stays_lost(world: World, loss: Loss, after: dict[str, tuple[WorkloadInfo | None, Standing]]) -> bool:
    """Return whether the victim held quota in the baseline and ends with none."""
    earlier, (_, now) = world.owners.find(loss.workload), after.get(loss.workload, (None, ABSENT))
    return earlier is not None and earlier.holding is not None and now.holding is None


class _StartPositions:
    """Where the world's logs stood before the scenario."""

    def __init__(self, world: World) -> None:
        self.events, self.pods = len(world.kueue.events), len(world.pods.touched)
        self.caveats, self.ties = len(world.caveats), len(world.kueue.scheduler.ties.found)
        self.snapshot: Snapshot = world.snapshot
        self.without_workload = dict(world.jobs.without_workload)


def _changed_kinds(before: Snapshot, after: Snapshot) -> set[str]:
    return {kind for kind in (*before.kinds, *after.kinds) if not after.shares(before, kind)}


def _waiting_under_new_rules(world: World, before: Snapshot) -> list[WorkloadInfo]:
    """Return the waiting workloads for which the changed objects may alter whether they can ever run."""
    kueue, after = world.kueue, world.snapshot
    if after is before:
        return []
    waiting = [info for info in kueue.workloads.values() if info.holding is None]
    if _changed_kinds(before, after) - {"ClusterQueue"}:
        return waiting
    old, new, forest = before.all(ClusterQueue), after.all(ClusterQueue), kueue.cache.forest
    edited = [name for name in old.keys() | new.keys() if old.get(name) is not new.get(name)]
    cohorts = {old[name].spec.cohort_name for name in edited if name in old}
    roots = {forest.queues[name].root for name in edited if name in new}
    roots |= {forest.cohorts[name].root for name in cohorts if name in forest.cohorts}
    near = {*edited, *(queue.name for root in roots for queue in forest.members[root])}
    return [info for info in waiting if info.queued_in in near]


def _held_back(world: World, before: Snapshot) -> Iterator[Caveat]:
    """Yield a caveat for each edited ClusterQueue in which a workload now fits but still waits."""
    old, cache = before.all(ClusterQueue), world.kueue.cache
    if world.snapshot.shares(before, ClusterQueue.KIND):
        return
    explainer, bounds = Verdicts(world).explainer, PreemptionBounds(cache)
    for name, queue in cache.forest.queues.items():
        if queue.object is old.get(name) or queue.inactive or queue.strict:
            continue
        for info in sorted(queue.state.pending, key=ranked):
            if not bounds.surely_refused(queue, info):
                nearest = explainer.why(info).blockers[0]
                if nearest.cause in ("reserved_by_head", "needs_waking"):
                    workload = world.owners.id_of(info)
                    yield Caveat("warning.still_waiting", workload, f"{workload} still waits: {nearest.message}.")
                    break


def _never_admissible(world: World, infos: Iterable[WorkloadInfo], only_nodes: bool) -> dict[WorkloadInfo, str]:
    """Return the workloads that can never run, with the reason. With `only_nodes`, those where nodes play a part."""
    explainer, screen = Verdicts(world).explainer, maybe_short_of_nodes if only_nodes else maybe_hopeless
    doubtful = screen(world.kueue.cache, [info for info in infos if info.holding is None])
    return {info: explainer.why(info).message for info in doubtful if explainer.never(info)}


def _standings_after(
    world: World, start: _StartPositions
) -> tuple[dict[str, tuple[WorkloadInfo | None, Standing]], dict[str, str]]:
    kueue, verdicts = world.kueue, Verdicts(world)
    pods = world.pods.touched[start.pods :]
    events = kueue.events[start.events :]
    touched = dict.fromkeys([*(event.info for event in events), *(pod.workload for pod in pods if pod.workload)])
    ended: dict[str, str] = {world.owners.id_of(e.info): e.kind for e in events if e.kind in ("finished", "deleted")}
    after: dict[str, tuple[WorkloadInfo | None, Standing]] = dict.fromkeys(ended, (None, ABSENT))
    for info in touched:
        if kueue.workloads.get(info.key) is info:
            after[world.owners.id_of(info)] = info, Standing.of(verdicts, info, explained=True)
    for name, waiting in world.jobs.without_workload.items():
        if start.without_workload.get(name) is waiting:
            continue
        if waiting.managed:
            after.setdefault(name[1], (None, Standing("no_workload", never=True, reason=waiting.reason)))
        elif name not in start.without_workload and not waiting.job.metadata.uid and job_suspended(waiting.job):
            reason = f"it is suspended, and Kueue will not start it: {waiting.reason}"
            after.setdefault(name[1], (None, Standing("no_workload", never=True, reason=reason)))
    for name, members in _outside(world, pods).items():
        after.setdefault(name[1], (None, _outside_standing(verdicts, name, members)))
    return after, ended


def _outside(world: World, touched: list[PodRecord]) -> dict[Name, list[PodRecord]]:
    """Group by owner the pods that still exist outside Kueue. DaemonSet pods are left out."""
    found: dict[Name, list[PodRecord]] = {}
    for pod in dict.fromkeys(touched):
        is_daemon = pod.owner is not None and pod.owner.kind == "DaemonSet"
        if pod.workload is None and world.pods.by_key.get(pod.key) is pod and not is_daemon:
            name = (pod.owner.kind, f"{pod.key.partition('/')[0]}/{pod.owner.name}") if pod.owner else ("Pod", pod.key)
            found.setdefault(name, []).append(pod)
    return found


def _outside_standing(verdicts: Verdicts, name: Name, pods: list[PodRecord]) -> Standing:
    world = verdicts.world
    placement, hardware = verdicts.placement_of(pods), fleet(world.snapshot)
    gpus = sum((hardware.gpus_held(pod.node, pod.requests, pod.results) for pod in pods if pod.node), Fraction(0))
    submitted = world.jobs.without_workload.get(name)
    why = f"{counted(len(pods), 'new pod')} outside Kueue"
    if submitted:
        why = f"Kueue does not manage it: {submitted.reason}"
    reason = "; ".join(filter(None, (why, placement.reason)))
    return Standing("outside_kueue", placement=placement, gpus=gpus, reason=reason)


def _gone_outside(world: World, removed: list[PodRecord]) -> Iterator[Change]:
    """Yield a change for the deleted pods outside Kueue. Call it after the scenario is undone."""
    for name, pods in _outside(world, removed).items():
        before = _outside_standing(Verdicts(world), name, pods)
        yield Change(name[1], "deleted", before, ABSENT, f"{counted(len(pods), 'pod')} outside Kueue, not replaced")


def _losses(world: World, played: Played) -> Iterator[Loss]:
    """Yield the evictions of each step. Being requeued by a `requeue` step does not count as one."""
    id_of = world.owners.id_of
    for step, events in enumerate(played.events, 1):
        hit: set[WorkloadInfo] = set()
        requeues, readmitted = any(event.reason == "Requeued" for event in events), set()
        for event in events:
            if requeues and event.kind == "reserved":
                readmitted.add(event.info)
            is_new_hit = event.kind == "pods_preempted" and event.info not in hit
            if (is_new_hit or event.kind == "evicted") and event.reason != "Requeued" and event.holding is not None:
                hit.add(event.info)
                by, by_queue = (id_of(event.by), world.kueue.cluster_queue_of(event.by)) if event.by else ("", "")
                seconds = max(event.time - event.holding.reserved_at, 0.0)
                queue, in_requeue = event.holding.cluster_queue, event.info in readmitted
                yield Loss(step, id_of(event.info), queue, event.reason, by, by_queue, seconds, in_requeue)


_GAINS = ("admitted", "reserved", "placed")


def requeues_of(world: World, plan: ScenarioPlan) -> ScenarioPlan:
    """Return the plan with only its requeues of whole queues. To requeue named workloads is a change in itself."""
    known, steps = world.snapshot.all(ClusterQueue), []
    for step in plan.steps:
        if isinstance(step, Requeue) and not step.workloads:
            existing = tuple(name for name in step.cluster_queues if name in known)
            if existing or not step.cluster_queues:
                steps.append(Requeue(cluster_queues=existing))
    return replace(plan, steps=tuple(steps))


def due_to_requeue(result: Result, alone: Result) -> frozenset[str]:
    """Return the workloads whose change in `result` also happens under the requeue alone."""
    with_change = {change.workload: change for change in result.changes}
    evicted = {loss.workload for loss, _ in result.losses if not loss.in_requeue}
    # A workload that gives way to another in the requeue is excused only if the change lets that other one in too.
    gains_hold = all(
        (own := with_change.get(change.workload)) is not None
        and (own.kind in ("finished", "deleted") or _has_gained(own))
        for change in alone.changes
        if change.kind in _GAINS
    )
    return frozenset(
        change.workload
        for change in alone.changes
        if (own := with_change.get(change.workload)) is not None
        and change.workload not in evicted
        and _ending(own) == _ending(change)
        and (gains_hold or not own.harms)
    )


def _has_gained(change: Change) -> bool:
    return change.after.holding is not None and not change.harms


def _ending(change: Change) -> tuple[object, ...]:
    after = change.after
    charge = (change.kind, after.holding.usage) if after.holding and not change.harms else None
    return after.state, after.never, after.placement.status, after.placement.placed, change.harms, charge
