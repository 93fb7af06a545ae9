"""What a fix does to the other workloads."""

from __future__ import annotations

from typing import NamedTuple

from planner.admission.info import WorkloadInfo
from planner.analysis.pending_room import stays_on_node
from planner.whatif.run import Played, run
from planner.whatif.scenario import ScenarioPlan
from planner.whatif.steps.base import listed
from planner.whatif.world import World


class Effects(NamedTuple):
    admitted: tuple[str, ...] = ()
    preempted: tuple[str, ...] = ()
    """They lose their quota or their pods, and do not run again."""
    restarted: tuple[str, ...] = ()
    stuck: tuple[str, ...] = ()
    """They get quota, and a pod of theirs finds no node."""
    blocked: tuple[str, ...] = ()
    """They could have run some day, and now cannot."""
    finished: tuple[str, ...] = ()

    @property
    def harmed(self) -> int:
        return len(self.preempted) + len(self.stuck) + len(self.blocked)

    @property
    def words(self) -> str:
        verbs = {
            "preempts": self.preempted,
            "blocks": self.blocked,
            "leaves without nodes": self.stuck,
            "restarts": self.restarted,
            "ends": self.finished,
            "also admits": self.admitted,
        }
        return "; ".join(f"{verb} {listed(names, 3)}" for verb, names in verbs.items() if names) or "none"


def effects_of(world: World, played: Played, target: WorkloadInfo, pods_before: int) -> Effects:
    """Read inside the trial. `pods_before` is the length that the log of touched pods had before it."""
    kinds: dict[WorkloadInfo, list[str]] = {}
    for event in (event for step in played.events for event in step if event.info is not target):
        kinds.setdefault(event.info, []).append(event.kind)
    found: dict[str, set[str]] = {name: set() for name in Effects._fields}
    for info, happened in kinds.items():
        name = world.owners.id_of(info)
        ran = next((kind for kind in happened if kind in ("reserved", "evicted")), "") == "evicted"
        if "finished" in happened:
            found["finished"].add(name)
        elif info.holding is None:
            found["preempted"].update([name] if ran else ())
        elif "reserved" in happened:
            unplaced = any(not pod.node for pod in world.pods.of(info)) and world.snapshot.lists("Node")
            found["stuck" if unplaced else "restarted" if ran else "admitted"].add(name)
    for pod in world.pods.touched[pods_before:]:
        if world.pods.by_key.get(pod.key) is pod and pod.workload is not target and pod.workload not in kinds:
            if stays_on_node(pod):
                continue
            name = world.owners.id_of(pod.workload) if pod.workload else pod.key
            found["restarted" if pod.node else "stuck"].update([name] if pod.recorded is None else ())
    found["restarted"] -= found["stuck"]
    return Effects(**{field: tuple(sorted(names)) for field, names in found.items()})


def newly_blocked(world: World, plan: ScenarioPlan) -> tuple[str, ...]:
    return tuple(change.workload for change in run(world, plan).changes if change.kind == "blocked")
