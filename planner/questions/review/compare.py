"""Run a change in the engine, and gather what it does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from planner.base import gates
from planner.base.scenario import Scenario
from planner.base.session import Session
from planner.errors import InputError
from planner.kube.quantity import is_bytes
from planner.kube.queues import KueueObject, LocalQueue
from planner.questions.check.api import Check
from planner.questions.check.checks import check
from planner.questions.outcome.api import Outcome
from planner.questions.quota.api import Quota
from planner.questions.review import queues
from planner.questions.review.baseline import baseline, drift
from planner.questions.review.sync import sync_of, valid_objects
from planner.questions.review.tables import KINDS, Kind, ReviewFinding
from planner.questions.review.trees import Trees
from planner.questions.upgrade.api import Upgrade
from planner.questions.waste.api import ledger_of
from planner.questions.waste.tables import WASTE, waste_rows
from planner.sizing.catalogue import Catalogue
from planner.snapshot.caveats import Caveat
from planner.snapshot.settings import kueue_settings
from planner.text import counted, listed
from planner.whatif.changes import Change
from planner.whatif.run import Result, run
from planner.whatif.steps.basic import Requeue
from planner.whatif.updates import user_of

_KIND_OF_SEVERITY: dict[str, Kind] = {"error": "error", "warning": "warning", "info": "note"}
_QUOTA_ENTRIES = ("nominal", "reserved", "borrowed", "overdrawn", "lent", "idle", "locked", "leaked", "unbacked")
_Ledger = dict[tuple[str, str, str, str], float | None]


class TreeComparison:
    """A cluster before and after the differences between two trees are synced."""

    def __init__(self, session: Session, trees: Trees, catalogue: Catalogue) -> None:
        self.trees, self._catalogue, self._given = trees, catalogue, session.snapshot
        self.has_snapshot = bool(session.snapshot.kinds)
        self._session = baseline(session, trees)
        self._world = self._session.settled
        self._sync = sync_of(trees, self._world)
        try:
            self.outcome = self._run()
        except InputError:
            if not self._sync.drop_refused_updates(self._world):
                raise
            self.outcome = self._run()
        self._plan = self._sync.plan
        self._now = gates.Judgement(self._world, self._plan, self.outcome.result, self._session.input_caveats)

    def _run(self) -> Outcome:
        return Outcome(self._session, Scenario.of(self._sync.plan, self._session.input_paths))

    @property
    def _before(self) -> Session:
        session: Session = self.outcome.before.session
        return session

    @property
    def _after(self) -> Session:
        session: Session = self.outcome.after.session
        return session

    @cached_property
    def _steady(self) -> tuple[Result, Result]:
        """What a requeue of every workload does without the change, and with it."""
        plans = (replace(self._plan, steps=(*steps, Requeue())) for steps in ((), self._plan.steps))
        without, with_change = (run(self._world, plan) for plan in plans)
        return without, with_change

    @cached_property
    def caveats(self) -> tuple[Caveat, ...]:
        return self._session.scenario_caveats((*self._sync.caveats, *self.outcome.result.caveats), present=True)

    @cached_property
    def workloads(self) -> list[tuple[str, Change]]:
        """The workloads that change now, and those that end otherwise in the steady state."""
        if not self._plan.steps:
            return []
        now = self.outcome.result.changes
        without, with_change = self._steady
        known = set(map(_ending, (*now, *without.changes)))
        later = (change for change in with_change.changes if _ending(change) not in known)
        return [*(("now", change) for change in now), *(("steady state", change) for change in later)]

    @cached_property
    def rooms(self) -> dict[str, tuple[queues.QueueRoom, queues.QueueRoom]]:
        """What each ClusterQueue that could be affected can run, before and after."""
        if not self._plan.steps:
            return {}
        kinds = {entry.manifest["kind"] for entry in self._sync.applied} | {item.kind for item in self._sync.deleted}
        names = queues.affected_queues(self._world, self._after.settled, kinds)
        worlds = self._world, self._after.settled
        ranks = queues.local_queue_ranks(*worlds)
        old, new = (queues.rooms(world, names, self._catalogue, ranks) for world in worlds)
        return {name: (old.get(name, queues.QueueRoom()), new.get(name, queues.QueueRoom())) for name in sorted(names)}

    @cached_property
    def ledgers(self) -> list[tuple[object, ...]]:
        if not self._plan.steps:
            return []
        old, new = _ledgers(self._before), _ledgers(self._after)
        rows = ((*key[:3], old.get(key, 0.0), new.get(key, 0.0), key[3]) for key in old | new)
        return sorted((row for row in rows if row[3] != row[4]), key=lambda row: (row[0], row[2] != "nominal"))

    @cached_property
    def findings(self) -> list[ReviewFinding]:
        """Every finding, the worst first."""
        found = [*self._sync.findings, *self._unjudged(), *self._new_path()]
        if self._given.lists("ClusterQueue"):
            found += drift(self._given, self.trees)
        if self._plan.steps:
            found += (ReviewFinding("refused", caveat.subject, caveat.message) for caveat in self._now.refusals)
            found += (*self._check_findings(), *self._queue_findings(), *self._workload_findings(), *self._upgrade())
        return sorted(dict.fromkeys(found), key=lambda finding: KINDS.index(finding.kind))

    def _new_path(self) -> Iterator[ReviewFinding]:
        """Yield a finding if the base revision lacks the head's path, as what a moved folder lost cannot be seen."""
        if not self.trees.is_new:
            return
        added = (item for _, item in valid_objects([edit.entry for edit in self.trees.edits]))
        is_moved = any(isinstance(item, KueueObject) and item.key in self._given.of_kind(item.kind) for item in added)
        message = (
            "The base revision lacks the head's path, so every object counts as added and no deletion is seen. "
            "If it was moved, check the base out and give its old path."
        )
        yield ReviewFinding("unjudged" if is_moved else "warning", "base", message)

    def _unjudged(self) -> Iterator[ReviewFinding]:
        for caveat in self.caveats:
            if caveat.skipped:
                yield ReviewFinding("unjudged", caveat.subject, caveat.message)
        if not self._plan.steps:
            return
        if self.has_snapshot:
            reasons = self._now.unjudged()
            without, with_change = self._steady
            if unknown := sorted(with_change.unknown - without.unknown - self.outcome.result.unknown):
                reasons.append(f"it is unknown whether {listed(unknown)} could run if submitted again")
        else:
            reasons = Check(self._after).unjudged("error", ())
        said = gates.skipped((*self.outcome.result.caveats, *self._session.input_caveats))
        said += gates.skipped(self._after.input_caveats)
        yield from (
            ReviewFinding("unjudged", "inputs", f"It cannot be judged, as {r}.") for r in reasons if r not in said
        )

    def _check_findings(self) -> Iterator[ReviewFinding]:
        old, new = (check(world)[0] for world in (self._world, self._after.settled))
        before, after = (Counter(finding.key for finding in side) for side in (old, new))
        for added in new:
            if after[added.key] > before[added.key] and added not in old:
                yield ReviewFinding(_KIND_OF_SEVERITY[added.severity], added.object, f"{added.finding} {added.mend}")
        for removed in old:
            if before[removed.key] > after[removed.key] and removed not in new:
                yield ReviewFinding(
                    "cleared", removed.object, f"This {removed.severity} is no longer found: {removed.finding}"
                )

    def _queue_findings(self) -> Iterator[ReviewFinding]:
        before, after = self._world, self._after.settled
        users: dict[str, list[str]] = {}
        for info in before.kueue.workloads.values():
            users.setdefault(info.local_queue, []).append(before.owners.id_of(info))
        deleted = {(item.kind, item.key) for item in self._sync.deleted}
        for key, local in before.snapshot.all(LocalQueue).items():
            if key in users and not deleted.isdisjoint({(local.kind, key), ("Namespace", local.namespace)}):
                names = f"{counted(len(users[key]), 'workload')}: {listed(sorted(users[key]))}"
                yield ReviewFinding("queue-in-use", local.title, f"It is deleted while it has {names}.")
            elif (local.kind, key) in deleted:
                use = "Nothing is in it now" if self.has_snapshot else "Only a snapshot shows whether it is in use"
                yield ReviewFinding(
                    "warning", local.title, f"It is deleted, so jobs that name it will never start. {use}."
                )
        if before.queues and not after.queues:
            yield ReviewFinding("cannot-run", "ClusterQueues", "Every one is deleted, so nothing is admitted any more.")
        stopped = set()
        for kind, name, reason in self.outcome.result.inactive:
            stopped.add(f"{kind} {name}")
            if (kind, name) not in deleted and ("Namespace", name.partition("/")[0]) not in deleted:
                existed = name in before.snapshot.of_kind(kind)
                yield ReviewFinding(
                    "cannot-run" if existed else "warning", f"{kind} {name}", f"It admits nothing: {reason}."
                )
        for name, (old, new) in self.rooms.items():
            if name in after.queues and f"ClusterQueue {name}" not in stopped:
                yield from queues.lost_room(name, old, new)
        yield from queues.lost_namespaces(before, after)
        for item in self._sync.deleted:
            if user := user_of(item, after.snapshot):
                yield ReviewFinding("error", item.title, f"{user} still names it, so its deletion cannot finish.")

    def _workload_findings(self) -> Iterator[ReviewFinding]:
        pruned = {item.key for item in self._sync.deleted}
        # A requeue keeps a Workload's priority, so the steady state does not show this.
        deleted, after = {(item.kind, item.key): item.title for item in self._sync.deleted}, self._after.settled
        for info in after.kueue.workloads.values():
            if (named := info.workload.spec.priority_class_ref) and (title := deleted.get((named.kind, named.name))):
                yield ReviewFinding(
                    "cannot-run", after.owners.id_of(info), f"If submitted again: {title} does not exist"
                )
        for when, change in self.workloads:
            is_now = when == "now"
            words = f"{'Now' if is_now else 'If submitted again'}: {change.reason or change.kind}"
            is_lost = change.kind == "deleted" and change.before.holding and change.workload not in pruned
            if is_now and ("evicted" in change.harms or is_lost):
                yield ReviewFinding("evicted", change.workload, words)
            elif "cannot-run" in change.harms or (change.harms and change.after.never):
                yield ReviewFinding("cannot-run", change.workload, words)
            elif change.harms:
                yield ReviewFinding("blocked", change.workload, words)
        if not self.outcome.settled and not self._world.kueue.scheduler.loops:
            yield ReviewFinding("evicted", "workloads", "They go on preempting each other in a loop.")

    def _upgrade(self) -> Iterator[ReviewFinding]:
        old, new = (kueue_settings(session.snapshot).version for session in (self._session, self._after))
        if new in ("", old) or not (old or self.has_snapshot):
            return
        subject = f"Kueue {old or 'of an unknown version'} to {new}"
        try:
            upgrade = Upgrade(self._session)
            rows = upgrade.printable(new).records()
        except InputError as error:
            yield ReviewFinding("unjudged", subject, str(error))
            return
        yield ReviewFinding("upgrade", subject, f"The release changes. `planner upgrade --to {new}` gives the details.")
        for row in rows:
            if row["applies"] and row["kind"] in ("default", "gate", "rule", "charge"):
                change = f"From {row['before']} to {row['after']}. " if row["before"] and row["after"] else ""
                keep = f" To keep today's behaviour: {row['keep']}" if row["keep"] else ""
                yield ReviewFinding(
                    "upgrade", row["subject"], f"{change}{(row['detail'] or '').rstrip('.')}.{keep}".strip()
                )


def _ending(change: Change) -> tuple[object, ...]:
    after = change.after
    charge = frozenset(after.holding.usage.items()) if after.holding else None
    return change.workload, after.state, after.never, after.placement.status, charge


def _ledgers(session: Session) -> _Ledger:
    """Return the amounts of both ledgers, by ledger, subject, entry and unit."""
    amounts: _Ledger = {}
    for row in WASTE.rows(waste_rows(ledger_of(session))).records():
        amounts["gpus", row["model"], row["bucket"], "GPUs"] = _rounded(row["gpus"])
    for row in Quota(session).printable().records():
        subject = f"{row['kind']} {row['name']}: {row['resource']} on {row['flavor']}"
        divisor, unit = (2**30, "GiB") if is_bytes(row["resource"]) else (1, "")
        for entry in _QUOTA_ENTRIES:
            if row[entry] is not None or session.snapshot.lists("Node"):
                amounts["quota", subject, entry, unit] = _rounded(row[entry] and row[entry] / divisor)
    return amounts


def _rounded(amount: float | None) -> float | None:
    return None if amount is None else round(amount, 6)
