"""The workloads that wait, identical ones together, each with its cause, blockers and holders."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from planner.admission.info import WorkloadInfo
from planner.admission.pending import ranked
from planner.base.amounts import AMOUNT
from planner.base.tables import Column, Table, in_user_units
from planner.errors import InputError, suggest
from planner.kube.quantity import format_amount
from planner.questions.outcome.workloads import CLUSTER_QUEUE, WORKLOAD
from planner.questions.pending.causes import NEVER, NOT_YET_TRIED, OUTLOOKS, UNKNOWN, Diagnosis, Holder, Wait
from planner.text import listed
from planner.whatif.world import World

MOST_HOLDERS = 20

PENDING = Table(
    "pending",
    "Waiting workloads",
    [
        Column("workload", "string", "The first in line of these identical workloads, which the fixes are for."),
        Column("count", "int", "How many identical workloads the row stands for."),
        CLUSTER_QUEUE,
        Column("priority", "int", "Their priority in Kueue.", missing="-"),
        Column("state", "string", "`pending`, `reserved`, `admitted` (but a pod has no node) or `no_workload`."),
        Column("outlook", "string", f"One of {', '.join(f'`{outlook}`' for outlook in OUTLOOKS)}."),
        Column("never", "bool", "Whether waiting cannot help."),
        Column("cause", "string", "A short name for the cause."),
        Column("gpus", "float", "Physical GPU equivalents that each of them asks for.", unit="GPUs"),
        Column("since", "time", "When the first of them was queued."),
        Column("reason", "string", "The cause in words, with its numbers."),
        Column("held_by", "string", "The largest holders of what they need."),
        Column("fix", "string", "The mildest confirmed fix; empty if none was found.", missing="not searched"),
        Column("side_effects", "string", "What that fix does to other workloads and to quota.", missing="not searched"),
        Column(
            "smallest",
            "bool",
            "False where the search stopped early, and `fix` is shared with other workloads, so less may do.",
            missing="-",
        ),
        Column("identical", "string", "The other workloads of the row, in the order of their queue."),
        Column("blocker", "string", "The cause of its first blocker. For a leak, this is the `cause` in `leaks`."),
        Column("why_no_fix", "string", "Why the row has no fix; empty if it has one.", missing="not searched"),
    ],
    "One row per set of identical workloads that wait for quota or for nodes, those that can never run first.",
)
BLOCKERS = Table(
    "pending_blockers",
    "What blocks each flavor",
    [
        WORKLOAD,
        Column("pod_set", "string", "The pod set that is blocked; empty if it is the whole workload."),
        Column("flavor", "string", "The flavor; empty if the blocker comes before flavors are tried."),
        Column("resource", "string", "The resource that is short."),
        Column("cause", "string", "A short name for the blocker."),
        Column("requested", "float", "What the workload needs.", AMOUNT, missing="-"),
        Column("available", "float", "What its queue could use now, borrowing included.", AMOUNT, missing="-"),
        Column("maximum", "float", "What its queue could use were the cohort empty.", AMOUNT, missing="-"),
        Column("detail", "string", "The blocker in words."),
        Column("object_kind", "string", "The kind of the object at fault; empty if it is the workload itself."),
        Column("object_name", "string", "The name of that object."),
    ],
    "One row per waiting workload and blocker.",
)
HOLDERS = Table(
    "pending_holders",
    "Who holds what they need",
    [
        WORKLOAD,
        Column("holder", "string", "A workload, a pod outside Kueue, or the queue or cohort with a lending limit."),
        Column(
            "relation",
            "string",
            "`own_queue`, `borrower` (in a queue that borrows), `cohort`, `lending_limit` (idle, but not lent), "
            "`head` (goes first and is blocked), `on_nodes` or `outside_kueue`.",
        ),
        Column("holder_queue", "string", "The holder's ClusterQueue."),
        Column("flavor", "string", "The flavor."),
        Column("resource", "string", "The resource that is short."),
        Column("amount", "float", "How much of it the holder has.", AMOUNT, missing="-"),
        Column("priority", "int", "The holder's priority.", missing="-"),
    ],
    f"Up to {MOST_HOLDERS} rows per waiting workload, the most relevant first.",
)


@dataclass(frozen=True)
class Waiting:
    """Identical workloads, in the order of their queue."""

    names: tuple[str, ...]
    state: str
    cause: Wait
    cluster_queue: str = ""
    gpus: Fraction | None = None
    info: WorkloadInfo | None = None
    """The first of them, in the settled world."""

    @property
    def name(self) -> str:
        return self.names[0]


def waiting(as_read: World, diagnosis: Diagnosis, only: str = "") -> list[Waiting]:
    """Return the groups of workloads that wait in the snapshot, explained in the settled world."""
    world = diagnosis.world
    reading = diagnosis if as_read is world else Diagnosis(as_read, diagnosis.rooms.residents)
    chosen = as_read.kueue.workloads.values() if not only else _named(as_read, only)
    groups: dict[object, list[WorkloadInfo]] = {}
    for read in sorted(filter(reading.waits, chosen), key=lambda info: ranked(info)[:4]):
        info = world.kueue.workloads.get(read.key)
        if info is None or not diagnosis.waits(info):
            groups.setdefault((None, read.local_queue, read.demand, read.priority), []).append(read)
        else:
            shape = info.local_queue, info.demand, info.priority, _grouping_key(diagnosis, info)
            groups.setdefault(shape, []).append(info)
    found = []
    for key, members in groups.items():
        info, starts = members[0], isinstance(key, tuple) and key[0] is None
        own = reading if starts else diagnosis
        cause = NOT_YET_TRIED if starts else own.explain(info)
        names = tuple(map(own.world.owners.id_of, members))
        queue = own.world.kueue.cluster_queue_of(info)
        found.append(Waiting(names, info.state, cause, queue, own.verdicts.gpus(info), info))
    for (_, name), job in sorted(as_read.jobs.without_workload.items()):
        if job.managed and only in ("", name):
            cause = Wait(UNKNOWN if job.job.metadata.uid else NEVER, "no_workload", job.reason)
            found.append(Waiting((name,), "no_workload", cause))
    return sorted(found, key=lambda group: (group.cause.outlook != NEVER, group.cluster_queue))


def _named(world: World, name: str) -> list[WorkloadInfo]:
    if info := world.owners.find(name):
        return [info]
    if any(key == name for _, key in world.jobs.without_workload):
        return []
    known = [world.owners.id_of(info) for info in world.kueue.workloads.values()]
    hint = suggest(name, known) or "The snapshot has no unfinished workloads."
    raise InputError(f"there is no unfinished workload {name!r}", field="workload", mend=hint)


def _grouping_key(diagnosis: Diagnosis, info: WorkloadInfo) -> object:
    """Return what sets apart workloads of one shape. Those behind an identical head are grouped with it."""
    checks = frozenset(info.checks.items()), tuple(check.message for check in info.workload.status.admission_checks)
    if info.holding is not None:
        placement = diagnosis.verdicts.placement(info)
        blocker = placement.blocker and placement.blocker._replace(detail="")
        domains = frozenset(pod.domain for pod in diagnosis.world.pods.of(info) if not pod.node)
        pods = placement.status, placement.pods, placement.placed, blocker, domains
        return info.admitted, tuple(sorted(info.holding.usage)), pods, checks
    first = diagnosis.verdicts.refusal(info).blockers[0]
    if info.queued_in and first.cause != "failed_check":
        return "queued"
    return first._replace(detail=""), checks


def pending_row(
    group: Waiting, fix: str | None, side_effects: str | None, smallest: bool | None = None, why_no_fix: str | None = ""
) -> dict[str, object]:
    wait, info = group.cause, group.info
    return {
        "workload": group.name,
        "count": len(group.names),
        "cluster_queue": group.cluster_queue,
        "priority": info.priority if info else None,
        "state": group.state,
        "outlook": wait.outlook,
        "never": None if wait.outlook == UNKNOWN else wait.outlook == NEVER,
        "cause": wait.cause,
        "gpus": group.gpus,
        "since": int(info.queue_time) if info else None,
        "reason": wait.reason,
        "held_by": _held_by(wait.holders),
        "fix": fix,
        "side_effects": side_effects,
        "smallest": smallest,
        "identical": group.names[1:],
        "blocker": wait.blockers[0].cause if wait.blockers else wait.cause,
        "why_no_fix": why_no_fix,
    }


def _held_by(holders: tuple[Holder, ...], most: int = 3) -> str:
    # A cohort can have thousands of holders, and those not shown are only counted.
    return listed([*map(_holder_text, holders[:most]), *[""] * len(holders[most:])], most)


def _holder_text(holder: Holder) -> str:
    name = f"the lending limit of {holder.holder}" if holder.relation == "lending_limit" else holder.holder
    return name if holder.amount is None else f"{name} ({format_amount(holder.resource, holder.amount)})"


def blocker_rows(group: Waiting) -> Iterator[tuple[object, ...]]:
    for one in group.cause.blockers:
        numbers = (in_user_units(one.resource, value) for value in (one.requested, one.available, one.maximum))
        yield group.name, one.pod_set, one.flavor, one.resource, one.cause, *numbers, one.message, *one.about


def holder_rows(group: Waiting) -> Iterator[tuple[object, ...]]:
    for one in group.cause.holders[:MOST_HOLDERS]:
        yield group.name, *one[:5], in_user_units(one.resource, one.amount), one.priority
