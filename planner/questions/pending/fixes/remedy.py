"""One change that may help a waiting workload, and how several become a scenario."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import groupby
from typing import Literal, get_args

from planner.kube.meta import Manifest
from planner.kube.quantity import is_bytes
from planner.remedies.references import Objects
from planner.snapshot.snapshot import Snapshot
from planner.text import listed
from planner.whatif import actions
from planner.whatif.export import cleaned
from planner.whatif.steps.base import Step
from planner.whatif.steps.basic import Apply, Delete, Finish, Requeue

Kind = Literal[
    "wake",
    "resume_queue",
    "reactivate",
    "correct_queue_name",
    "create_queue",
    "correct_flavor",
    "create_topology",
    "correct_label",
    "correct_selector",
    "correct_claim_name",
    "tolerate_taint",
    "map_device_class",
    "rewrite_claim",
    "republish_pool",
    "requeue",
    "exclude_resource",
    "cover_resource",
    "ignore_undeclared",
    "borrowing_limit",
    "lending_limit",
    "queueing_policy",
    "feature_gate",
    "uncordon",
    "relax_topology",
    "relax_pod_rules",
    "choose_flavor",
    "change_resources",
    "limit_range",
    "resource_quota",
    "provide_volume",
    "raise_quota",
    "remap_device_class",
    "preemption_policy",
    "move_pods",
    "finish",
    "add_nodes",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The least intrusive first."""
COSTLY: tuple[Kind, ...] = ("preemption_policy", "finish", "add_nodes")
"""Those that end other work or need hardware."""


class Stage(IntEnum):
    """The order of a fix's steps: room is made before anything is admitted into it."""

    NODES = 0
    SETTINGS = 1
    QUEUES = 2
    QUOTA = 3
    WORKLOAD = 4
    CLEARING = 5
    REQUEUE = 6


@dataclass(frozen=True)
class Remedy:
    kind: Kind
    stage: Stage
    subject: tuple[str, ...]
    """What it changes. Two remedies of one kind and subject are one, with their amounts added."""
    say: Callable[[int], str]
    make: Callable[[int], Sequence[Step]]
    amount: int = 0
    """0 for a change that has no size."""
    resource: str = ""
    flavor: str = ""
    is_least: bool = False
    """Arithmetic already shows that a smaller amount cannot work."""
    alone: bool = False
    """Not worth combining with other remedies."""
    caution: str = ""
    """A side effect that no workload of the snapshot shows."""

    @property
    def identity(self) -> tuple[str, ...]:
        return ("raise_quota" if self.kind == "cover_resource" else self.kind, *self.subject)

    def sized(self, amount: int) -> Remedy:
        return replace(self, amount=amount, is_least=False)


def simple(
    kind: Kind, stage: Stage, words: str, *steps: Step, flavor: str = "", alone: bool = False, caution: str = ""
) -> Remedy:
    return Remedy(kind, stage, (words,), lambda _: words, lambda _: steps, flavor=flavor, alone=alone, caution=caution)


def unit_of(resource: str, amount: int) -> int:
    """Return the unit to which amounts are exact: one device, node, core or GiB."""
    return 1000 if resource == "cpu" else 2**30 if is_bytes(resource) and amount > 2**20 else 1


def apply(*manifests: Manifest) -> Step:
    return Apply(manifests=manifests)


def merged(remedies: Sequence[Remedy], more: Iterable[Remedy], boost: int = 1) -> list[Remedy]:
    known = {remedy.identity: remedy for remedy in remedies}
    for remedy in more:
        old = known.get(remedy.identity)
        known[remedy.identity] = old.sized(old.amount + remedy.amount * boost) if old and old.amount else old or remedy
    return list(known.values())


def describe(remedies: Sequence[Remedy]) -> str:
    ending = [remedy.say(0) for remedy in remedies if remedy.kind == "finish"]
    moving = [remedy.say(0) for remedy in remedies if remedy.kind == "move_pods"]
    others = [remedy for remedy in remedies if remedy.stage is not Stage.CLEARING]
    parts = [remedy.say(remedy.amount) for remedy in others if remedy.stage is not Stage.REQUEUE]
    parts += [f"wait for, or stop, {listed(ending, 12)}"] if ending else []
    parts += [f"move {listed(moving, 12)} to other nodes"] if moving else []
    parts += [remedy.say(remedy.amount) for remedy in others if remedy.stage is Stage.REQUEUE]
    return "; and ".join(parts)


def steps_of(remedies: Sequence[Remedy], snapshot: Snapshot) -> tuple[Step, ...]:
    """Return the remedies' steps, merging what a person would do at once, as the cluster settles after each step."""
    steps: list[Step] = []
    for stage, group in groupby(sorted(remedies, key=lambda remedy: remedy.stage), key=lambda remedy: remedy.stage):
        own = [step for remedy in group for step in remedy.make(remedy.amount)]
        if stage is Stage.QUOTA and len(own) > 1:
            own = [_as_one_apply(steps, own, snapshot)]
        steps += _joined(own) if stage is Stage.CLEARING else own
    return tuple(steps)


def _as_one_apply(earlier: Sequence[Step], steps: Sequence[Step], snapshot: Snapshot) -> Step:
    objects = Objects(snapshot)
    objects.edit(step for step in earlier if step.KEY in ("apply", "patch"))
    edits = (action for action in objects.edit(steps).actions if isinstance(action, actions.ApplyObject))
    final = {edit.object.title: edit.manifest for edit in edits}
    return apply(*(cleaned(manifest) for manifest in final.values() if manifest))


def _joined(steps: Sequence[Step]) -> list[Step]:
    ended = tuple(manifest for step in steps if isinstance(step, Finish) for manifest in step.objects)
    deleted = tuple(manifest for step in steps if isinstance(step, Delete) for manifest in step.objects)
    requeued = tuple(workload for step in steps if isinstance(step, Requeue) for workload in step.workloads)
    return [
        *([Finish(objects=ended)] if ended else ()),
        *([Delete(objects=deleted)] if deleted else ()),
        *([Requeue(workloads=requeued)] if requeued else ()),
    ]
