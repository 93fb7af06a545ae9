"""Headroom: submit copies of a job one at a time, and count until the first that does not run in full."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from planner.admission.info import WorkloadInfo
from planner.admission.tas.closed_flavors import closed_flavors
from planner.base.tables import Column, Table
from planner.kube.decode import MAX_PODS
from planner.kube.queues import ClusterQueue
from planner.kube.validation.basics import check_count
from planner.kube.workloads import Workload
from planner.questions.fit.bulk import (
    PlacedSeries,
    quiet_admissions,
)
from planner.questions.fit.jobs import (
    Probe,
    Probes,
    Since,
    TargetQueue,
    borrows,
    has_full_quota,
    missing_level,
    plan_for,
    prepare,
    submit,
    why_no_quota,
    why_not_running,
)
from planner.sizing.workload import UNCONSTRAINED
from planner.snapshot.causes import Blocker
from planner.snapshot.caveats import Caveat
from planner.snapshot.collector import collector_paused
from planner.snapshot.snapshot import Snapshot
from planner.text import listed
from planner.whatif.jobs.refused import object_room
from planner.whatif.trust import workload_doubts
from planner.whatif.verdicts import Verdicts
from planner.whatif.world import World

DEFAULT_LIMIT = 1000
_NOT_TRIED = Blocker("not_yet_tried")
_MADE_UNCONSTRAINED = Caveat(
    "inferred.topology_request",
    "topology",
    "Where a queue admits a size class only if it asks for topology, it was submitted as `unconstrained`",
)

SIZE_CLASS = Column("size_class", "string", "The size class, or the name of the manifest's job.")
CLUSTER_QUEUE = Column("cluster_queue", "string", "The ClusterQueue that the jobs are submitted to.")
LOCAL_QUEUE = Column("local_queue", "string", "The LocalQueue that they go through, as `namespace/name`.")
BINDS = Column(
    "binds",
    "string",
    "What stops the next one: a cause of waiting such as `waiting_for_quota`, `topology` or `behind_head`; or "
    "`nodes`, `devices`, `pod_refused`, `partial_admission`, `displaced`, `admission_check`, `no_workload`, "
    "`not_managed`, `limit` or `unknown`.",
)
REASON = Column("reason", "string", "The same in words, with the numbers.")

HEADROOM = Table(
    "headroom",
    "How many more fit",
    [
        SIZE_CLASS,
        CLUSTER_QUEUE,
        Column("runs", "int", "The headroom: jobs submitted one at a time before the first that does not run in full."),
        Column("admitted", "int", "The jobs before the first that does not get quota for all its pods."),
        Column("within_nominal", "int", "Of `admitted`, those within the queue's nominal quota that evict nobody."),
        Column("by_borrowing", "int", "Of `admitted`, those that borrow from the cohort and evict nobody."),
        Column("by_preempting", "int", "Of `admitted`, those that evict other workloads, or their pods."),
        BINDS,
        Column("resource", "string", "The resource that binds, if one does."),
        Column("flavor", "string", "The flavor in which it binds."),
        Column("runs_at_least", "int", "The jobs that are sure to run: `runs`, or a lower bound if that is unknown."),
        Column("runs_without_preempting", "int", "Of `runs`, those before the first that evicts a workload."),
        Column("gpus", "float", "Physical GPU equivalents that the jobs in `runs` hold together.", unit="GPUs"),
        Column(
            "preempted",
            "int",
            "The workloads and other pods that lose quota or nodes to the jobs in `admitted`.",
        ),
        Column("waiting", "int", "The workloads that wait in the ClusterQueue already."),
        Column("capped", "bool", "Counting stopped at the limit, so Kueue would admit at least `admitted`."),
        LOCAL_QUEUE,
        Column("topology", "string", "The level that the size class was submitted with, or `unconstrained`."),
        REASON,
        Column("admission_reason", "string", "What stops admission, where it goes on after the jobs stop running."),
    ],
    "One row per size class or job, and queue. Each row starts from the same cluster, so rows do not add up.",
)


@dataclass
class Headroom:
    size_class: str
    cluster_queue: str
    local_queue: str = ""
    topology: str = ""
    waiting: int = 0
    ways: Counter[str] = field(default_factory=Counter)
    runs_at_least: int = 0
    first_preempting: int | None = None
    """How many jobs came before the first that preempted."""
    held: Fraction | None = Fraction(0)
    victims: set[str] = field(default_factory=set)
    running_stop: Blocker | None = None
    admission_stop: Blocker = _NOT_TRIED

    def row(self) -> dict[str, object]:
        stop, refusal = self.running_stop or self.admission_stop, self.admission_stop
        before_preempting = self.first_preempting
        if before_preempting is None or before_preempting > self.runs_at_least:
            before_preempting = self.runs
        return {
            "size_class": self.size_class,
            "cluster_queue": self.cluster_queue,
            "runs": self.runs,
            "admitted": self.admitted,
            "within_nominal": self.ways["nominal"] if refusal.certain else None,
            "by_borrowing": self.ways["borrowing"] if refusal.certain else None,
            "by_preempting": self.ways["preempting"] if refusal.certain else None,
            "binds": stop.cause,
            "resource": stop.resource,
            "flavor": stop.flavor,
            "runs_at_least": self.runs_at_least,
            "runs_without_preempting": before_preempting,
            "gpus": self.held if stop.certain else None,
            "preempted": len(self.victims),
            "waiting": self.waiting,
            "capped": refusal.cause == "limit",
            "local_queue": self.local_queue,
            "topology": self.topology,
            "reason": stop.message,
            "admission_reason": refusal.message if self.running_stop else "",
        }

    @property
    def admitted(self) -> int | None:
        return self.ways.total() if self.admission_stop.certain else None

    @property
    def runs(self) -> int | None:
        return self.runs_at_least if (self.running_stop or self.admission_stop).certain else None


class TrialCaveats:
    """The caveats of many trials, each said once with the queues that it is about."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._ties, self._loops = len(world.kueue.scheduler.ties.found), len(world.kueue.scheduler.loops)
        self._found: dict[Caveat, dict[str, None]] = {}

    def add(self, caveat: Caveat, where: str) -> None:
        self._found.setdefault(caveat, {})[where] = None

    def note_trial(self, infos: Sequence[WorkloadInfo], cluster_queue: str) -> None:
        scheduler = self.world.kueue.scheduler
        for subject, doubt in sorted(workload_doubts(self.world, infos[:1])):
            self.add(Caveat("not_modelled.workloads", subject, f"The jobs that were tried {doubt}"), cluster_queue)
        if any(scheduler.ties.decisive(self._ties)):
            message = "Some counts rest on ties that Kueue may break otherwise"
            self.add(Caveat("tie.counts", "headroom", message), cluster_queue)
        if len(scheduler.loops) > self._loops:
            message = "The jobs set off preemptions that never settle"
            self.add(Caveat("unsettled.preemption", "headroom", message), cluster_queue)

    def caveats(self) -> Iterator[Caveat]:
        for caveat, places in self._found.items():
            yield Caveat(caveat.code, caveat.subject, f"{caveat.message.rstrip('.')} ({listed(places)}).")


def headroom(
    world: World, probes: Probes, queues: Sequence[str] = (), priority: str = "", limit: int = DEFAULT_LIMIT
) -> tuple[list[Headroom], list[Caveat]]:
    """Count how many more copies of each job fit in each queue. `world` must be settled, and is restored."""
    check_count(limit, "limit", 1, MAX_PODS)
    with collector_paused(), world.trial():
        targets, caveats = prepare(world, probes, queues)
        world.kueue.scheduler.prepare()
        doubts = TrialCaveats(world)
        waiting = Counter(
            world.kueue.cluster_queue_of(info) for info in world.kueue.workloads.values() if info.holding is None
        )
        cells = []
        for probe in probes.jobs:
            runs: list[PlacedSeries] = []
            for target in targets:
                with world.trial():
                    cell = _cell(world, probe, target, priority, limit, doubts, runs)
                cell.waiting = waiting[target.cluster_queue]
                cells.append(cell)
    return cells, [*caveats, *doubts.caveats()]


def _cell(
    world: World,
    probe: Probe,
    target: TargetQueue,
    priority: str,
    limit: int,
    doubts: TrialCaveats,
    runs: list[PlacedSeries],
) -> Headroom:
    local, queue = target.local_queue_for(probe), target.cluster_queue
    cell = Headroom(probe.name, queue, local.key if local else "", probe.topology)
    planned = enter(world, probe, target, priority, doubts)
    if isinstance(planned, Blocker):
        cell.admission_stop = planned
        return cell
    is_class = "size_class" in probe.step
    if is_class and not probe.topology and world.kueue.demand_of(planned[0]).pod_sets[0].explicit_topology:
        cell.topology = UNCONSTRAINED
        doubts.add(_MADE_UNCONSTRAINED, queue)
    for flavor in closed_flavors(world.kueue, planned, queue):
        hint = "Give `topology`" if is_class else "Annotate the pod template"
        message = f"Kueue keeps jobs that ask for no topology out of flavor {flavor}. {hint} to count its room"
        doubts.add(Caveat("warning.closed_flavor", "topology", message), queue)
    cell.admission_stop = Blocker("limit", f"counting stopped at the limit of {limit:,} jobs")
    if (room := _room_for_jobs(world, planned)) and room[0] < limit:
        limit, cell.admission_stop = room[0], Blocker("no_workload", room[1])
    doubts.note_trial(_fill_quietly(world, cell, planned, limit, runs) or _fill(world, cell, planned, limit), queue)
    if cell.admission_stop.cause == "limit":
        message = f"Counting stopped at {limit:,} jobs, so Kueue would admit at least that many; raise `limit` to go on"
        doubts.add(Caveat("warning.count_limit", "limit", message), queue)
    return cell


def enter(
    world: World, probe: Probe, target: TargetQueue, priority: str, doubts: TrialCaveats
) -> tuple[Workload, ...] | Blocker:
    """Return the job's Workloads in the target's queue, or why there are none to try."""
    queue = target.local_queue_for(probe)
    if queue is None:
        return Blocker("no_local_queue", f"no LocalQueue feeds ClusterQueue {target.cluster_queue}")
    if len({local.namespace for local in target.local_queues}) > 1 and queue.namespace != probe.namespace:
        message = "Where several namespaces feed a ClusterQueue, the first is used; name a LocalQueue to choose"
        doubts.add(Caveat("inferred.local_queue", "LocalQueue", message), queue.key)
    if not (world.is_design or world.snapshot.lists("Workload")):
        if busy := world.snapshot.derived(_busy_queue, "ClusterQueue"):
            return Blocker("unknown", f"the snapshot lacks Workloads, and ClusterQueue {busy} has some")
        message = "The snapshot lists no Workloads and no ClusterQueue reports any, so all quota is taken to be free"
        doubts.add(Caveat("inferred.no_workloads", "Workload", message), target.cluster_queue)
    if problem := missing_level(world, probe):
        return Blocker("flavor_topology", problem)
    plan = plan_for(world, probe, queue, priority)
    for caveat in plan.caveats:
        doubts.add(Caveat(caveat.code, probe.name, caveat.message), target.cluster_queue)
    if not plan.managed:
        return Blocker("not_managed", f"Kueue does not manage it: {plan.reason}")
    if plan.workloads and (room := _room_for_jobs(world, plan.workloads)) and not room[0]:
        return Blocker("no_workload", room[1])
    return plan.workloads or Blocker("no_workload", plan.reason or "Kueue makes no Workload of it")


def _room_for_jobs(world: World, workloads: Sequence[Workload]) -> tuple[int, str] | None:
    """Return how many more such jobs the ResourceQuotas' object counts allow, and why no more; None if any number."""
    first = workloads[0]
    rooms = [object_room(world.jobs, first.namespace, first.owner.kind)] if first.owner else []
    if room := object_room(world.jobs, first.namespace, Workload.KIND):
        rooms.append((room[0] // len(workloads), room[1]))
    return min(filter(None, rooms), default=None)


def _busy_queue(snapshot: Snapshot) -> str:
    for name, queue in sorted(snapshot.all(ClusterQueue).items()):
        status = (queue.raw or {}).get("status")
        if isinstance(status, dict) and any(status.get(f"{kind}Workloads") for kind in ("reserving", "admitted")):
            return name
    return ""


def _fill_quietly(
    world: World, cell: Headroom, workloads: Sequence[Workload], limit: int, runs: list[PlacedSeries]
) -> list[WorkloadInfo]:
    """Do what `_fill` does, faster, or return [] if the result could differ. `runs` come from other queues."""
    if (quiet := quiet_admissions(world, workloads, cell.cluster_queue, limit)) is None:
        return []
    admissions, last = quiet
    if (run := next((run for run in runs if run.settles(admissions.pods)), None)) is None:
        run = PlacedSeries(admissions.pods)
        with world.trial():
            while run.stop is None and len(run.held) <= len(run.pods):
                since = Since(world)
                (info,) = copies = submit(world, workloads, len(run.held))
                if any(event.info is not info for event in since.events) or since.victims:
                    return []
                if (stop := why_not_running(world, info)) is None:
                    run.held.append(_with_gpus(run.held[-1], world, copies))
                run.stop = stop
        runs.append(run)
    cell.ways.update("borrowing" if borrowing else "nominal" for borrowing in admissions.borrowing)
    cell.admission_stop = admissions.stop or cell.admission_stop
    cell.runs_at_least = min(len(run.held) - 1, len(admissions.pods))
    cell.held = run.held[cell.runs_at_least]
    cell.running_stop = run.stop if cell.runs_at_least < len(admissions.pods) else None
    return [last]


def _fill(world: World, cell: Headroom, workloads: Sequence[Workload], limit: int) -> list[WorkloadInfo]:
    """Submit copies until one gets no quota, count them in `cell`, and return the last job's Workloads."""
    ours: set[WorkloadInfo] = set()
    for number in range(limit):
        since = Since(world)
        copies = submit(world, workloads, number + 1)
        if refused := next((info for info in copies if not has_full_quota(info)), None):
            cell.admission_stop = why_no_quota(world, refused)
            break
        own = [event for event in since.events if event.info in ours]
        if lost := next((event for event in own if event.kind == "evicted"), None):
            by = world.owners.id_of(lost.by) if lost.by else "another workload"
            cell.admission_stop = Blocker("displaced", f"the next one makes {by} preempt an earlier one")
            break
        ours.update(copies)
        if cell.running_stop is None and any(event.kind == "pods_preempted" for event in own):
            cell.running_stop = Blocker("displaced", "the next one makes kube-scheduler preempt pods of an earlier one")
        if victims := since.victims:
            cell.victims.update(victims)
            cell.first_preempting = number if cell.first_preempting is None else cell.first_preempting
        borrowing = any(borrows(world, info) for info in copies)
        cell.ways["preempting" if victims else "borrowing" if borrowing else "nominal"] += 1
        if cell.running_stop is None:
            cell.running_stop = next(filter(None, (why_not_running(world, info) for info in copies)), None)
        if cell.running_stop is None:
            cell.runs_at_least += 1
            cell.held = _with_gpus(cell.held, world, copies)
    return copies


def _with_gpus(total: Fraction | None, world: World, copies: Sequence[WorkloadInfo]) -> Fraction | None:
    for gpus in map(Verdicts(world).gpus, copies):
        total = None if total is None or gpus is None else total + gpus
    return total
