"""Decide what a gate could not judge. A gate passes only what was evaluated and found fine."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from planner.base import options, output
from planner.kube.meta import KubeObject, Unstructured
from planner.kube.queues import ClusterQueue, ResourceFlavor
from planner.snapshot.caveats import Caveat
from planner.snapshot.refusals import stops_kueue
from planner.snapshot.settings import kueue_settings
from planner.sources.manifests.coverage import missing_kinds
from planner.sources.manifests.merge import is_dumped
from planner.text import listed
from planner.whatif import actions
from planner.whatif.changes import HARMS, Change
from planner.whatif.run import Result, due_to_requeue, requeues_of, run
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.updates import applied
from planner.whatif.verdicts import Placement, Verdicts
from planner.whatif.world import World

QUEUE_KINDS = ("ClusterQueue", "LocalQueue", "ResourceFlavor", "AdmissionCheck", "Topology")
ADMISSION_KINDS = (*QUEUE_KINDS, "Workload")
PLACEMENT_KINDS = ("Node", "Pod")
DEVICE_USE_KINDS = ("ClusterQueue", "Workload", *PLACEMENT_KINDS, "ResourceSlice", "ResourceClaim", "DeviceClass")
_HARDWARE_KINDS = {*PLACEMENT_KINDS, "ResourceSlice"}


def lacking(world: World, kinds: Collection[str]) -> list[str]:
    """Return, as at most one reason, the kinds that this cluster needs and its inputs do not cover."""
    snapshot = world.loaded
    missing = {*missing_kinds(snapshot, kinds), *snapshot.provenance.partial_kinds}
    if world.is_design:
        missing &= {"ClusterQueue"}  # A design holds all that there is.
    elif not has_dumped_queues(world) and world.kueue.workloads:
        missing.discard("Workload")  # Hand-written queues have only the hand-written jobs.
    if "Workload" in kinds and _status_counts_unseen_workloads(world):
        missing.add("Workload")
    names = [kind for kind in kinds if kind in missing]
    return [f"the inputs lack some or all {', '.join(names)} objects"] if names else []


def unjudged_snapshot(world: World, caveats: Iterable[Caveat], kinds: Collection[str]) -> list[str]:
    """Return why a question about the snapshot as it is, which rests on these kinds, has no whole answer."""
    return [*skipped(caveats), *lacking(world, kinds)]


def unjudged_leaks(world: World, caveats: Iterable[Caveat]) -> list[str]:
    """Return why there may be leaks beyond those that were found."""
    verdicts, holders = Verdicts(world), [info for info in world.kueue.workloads.values() if info.holding]
    reasons = unjudged_snapshot(world, caveats, ("ClusterQueue", "Workload", *(PLACEMENT_KINDS if holders else ())))
    unknown = sorted(world.owners.id_of(info) for info in holders if _is_in_doubt(verdicts.placement(info)))
    return reasons + ([f"it is unknown whether {listed(unknown)} can run"] if unknown else [])


def has_dumped_queues(world: World) -> bool:
    return any(map(is_dumped, world.loaded.all(ClusterQueue).values()))


def _is_in_doubt(placement: Placement) -> bool:
    return placement.status == "unknown" and not 0 < placement.pods == placement.placed


def _status_counts_unseen_workloads(world: World) -> bool:
    """Say whether a ClusterQueue reports workloads and the inputs have none of them, as in one namespace's dump."""
    seen = {world.kueue.cluster_queue_of(info) for info in world.kueue.workloads.values()}
    return any(
        queue.status and (queue.status.reserving_workloads or queue.status.pending_workloads)
        for name, queue in world.loaded.all(ClusterQueue).items()
        if name not in seen
    )


def skipped(caveats: Iterable[Caveat]) -> list[str]:
    """Return, as at most one reason, the files and objects that were left out and could bear on the answer."""
    names = dict.fromkeys(caveat.subject for caveat in caveats if caveat.skipped)
    return [f"{listed(names)} {'were' if len(names) > 1 else 'was'} left out"] if names else []


@dataclass(frozen=True)
class Judgement:
    """A what-if as its gates see it. `world` is the baseline that `result` was run on."""

    world: World
    plan: ScenarioPlan
    result: Result
    input_caveats: tuple[Caveat, ...]

    def failures(self, harms: Collection[str]) -> list[str]:
        """Return why a gate on these `HARMS` fails; nothing if it passes."""
        harmed = [change for change in self._own_changes if not change.harms.isdisjoint(harms)]
        reasons = [listed((f"{change.workload} ({change.kind})" for change in harmed), 10)] if harmed else []
        reasons += map(str, self.result.inactive)
        reasons += (caveat.message.rstrip(".") for caveat in self.refusals)
        reasons += (
            caveat.message.rstrip(".") for caveat in self.result.caveats if caveat.code == "warning.drain_blocked"
        )
        if not self.result.settled and (self._changes_something or not self._alone or self._alone.settled):
            reasons.append("the scenario never settles")
        return reasons + [f"it cannot be judged, as {reason}" for reason in self.unjudged(harms)]

    @property
    def refusals(self) -> list[Caveat]:
        """The settings with which Kueue would not start after the scenario, unless that is so already."""
        before = kueue_settings(self.world.snapshot).caveats
        return [caveat for caveat in self.result.caveats if stops_kueue(caveat) and caveat not in before]

    def unjudged(self, harms: Collection[str] = HARMS) -> list[str]:
        """Return what keeps the answer from being whole, as far as it bears on these harms."""
        reasons = skipped((*self.result.caveats, *self.input_caveats))
        if not self._changes_something:
            # A step that chooses among the workloads finds none to change if the inputs lack them.
            found_none = self.plan.steps and not self.result.played.actions
            return reasons + (lacking(self.world, ("ClusterQueue", "Workload")) if found_none else [])
        world, by_placement = self.world, "cannot-run" in harms
        on_topology = any(flavor.spec.topology_name for flavor in world.snapshot.all(ResourceFlavor).values())
        needs_nodes = on_topology or self._changed_kinds & _HARDWARE_KINDS or (by_placement and self.result.unknown)
        kinds = [*ADMISSION_KINDS, *(PLACEMENT_KINDS if needs_nodes else ())]
        if world.is_design and "ClusterQueue" in self._changed_kinds:
            kinds.remove("ClusterQueue")
        if self._changes_selector():
            kinds.append("Namespace")
        reasons += lacking(world, kinds)
        if by_placement and (unknown := self._unknown_placements()):
            reasons.append(f"it is unknown whether {listed(unknown)} can run")
        return reasons

    @cached_property
    def due_to_requeue(self) -> frozenset[str]:
        """The workloads that would change in the same way under the scenario's requeue alone."""
        if not self.result.changes or self._alone is None or self._alone is self.result:
            return frozenset()
        return due_to_requeue(self.result, self._alone)

    @property
    def _own_changes(self) -> list[Change]:
        if not self.result.changes or self._alone is self.result:
            return []
        return [change for change in self.result.changes if change.workload not in self.due_to_requeue]

    def _changes_selector(self) -> bool:
        """Say whether a ClusterQueue gets a namespaceSelector that only the Namespaces' labels can decide."""
        old = self.world.snapshot.all(ClusterQueue)
        return any(
            isinstance(action, actions.ApplyObject)
            and isinstance(queue := action.object, ClusterQueue)
            and queue.name in old
            and (selector := queue.spec.namespace_selector) != old[queue.name].spec.namespace_selector
            and selector is not None
            and selector.needs_more_than_name
            for action in self.result.played.actions
        )

    def _unknown_placements(self) -> list[str]:
        """Return the workloads with an unknown placement, but not those that only the requeue put in doubt."""
        unknown = self.result.unknown
        excused = (
            self._alone.unknown - {change.workload for change in self._own_changes} if unknown and self._alone else ()
        )
        return sorted(unknown.difference(excused))

    @cached_property
    def _alone(self) -> Result | None:
        """What the scenario's requeues do by themselves; None if it has none, or if they are what is asked about."""
        requeues = requeues_of(self.world, self.plan)
        if not requeues.steps:
            return None
        if len(requeues.steps) < len(self.plan.steps):
            return run(self.world, requeues)
        # Objects that were written over a dump are a change that only the requeue brings out.
        return (
            None if any(caveat.code == "inferred.written_over_dump" for caveat in self.input_caveats) else self.result
        )

    @property
    def _changes_something(self) -> bool:
        requeues = any(isinstance(action, actions.RequeueWorkloads) for action in self.result.played.actions)
        return bool(self._changed_kinds or self._own_changes) or (requeues and self._alone is None)

    @cached_property
    def _changed_kinds(self) -> set[str]:
        return set(self._kinds_of_actions())

    def _kinds_of_actions(self) -> Iterator[str]:
        for action in self.result.played.actions:
            match action:
                case actions.ApplyObject(object=item):
                    old = self.world.owners.get(item.kind, item.key)
                    if old is None or _content(old) != _content(applied(old, item)):
                        yield item.kind
                case actions.DeleteObject(kind=kind) | actions.FinishObject(kind=kind):
                    yield kind
                case actions.EvictPods() | actions.SetPacking():
                    yield "Pod"
                case actions.SetVersion():
                    yield "Deployment"


def _content(item: KubeObject) -> tuple[object, ...]:
    """Return all that the model reads of an object, for comparison."""
    fields = (item.raw or {}) if isinstance(item, Unstructured) else msgspec.structs.asdict(item)
    ignored = ("metadata", "raw", "source", "apiVersion", *(() if item.kind == "Node" else ("status",)))
    body = {name: value for name, value in fields.items() if name not in ignored}
    return body, item.metadata.labels, item.metadata.annotations


def status(failures: Sequence[str]) -> int:
    """Print why the gate failed, if it did, and return the exit status."""
    for failure in failures:
        output.warn(f"Gate failed: {failure}.")
    return options.GATE_FAILED if failures else options.ANSWERED


def status_of_findings(found: bool, unjudged: Iterable[str]) -> int:
    """Return the exit status of a gate whose findings are already printed, and print what it could not judge."""
    judged = status([f"it cannot be judged, as {reason}" for reason in unjudged])
    return options.GATE_FAILED if found else judged
