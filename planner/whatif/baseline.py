"""The settled world that every what-if starts from."""

from __future__ import annotations

from planner.kube.queues import ResourceFlavor
from planner.kube.selectors import HOSTNAME
from planner.placement.device_plugins import strict_nodes
from planner.snapshot.collector import collector_paused
from planner.snapshot.nodes import node_index
from planner.topology.fleet import fleet
from planner.topology.levels import levels
from planner.whatif.world import World


def settled(world: World) -> World:
    """Return the baseline: `world` if settling changes nothing, else a settled copy."""
    events, pods = len(world.kueue.events), len(world.pods.touched)
    with collector_paused():
        with world.trial():
            world.settle()
            unchanged = (events, pods) == (len(world.kueue.events), len(world.pods.touched))
        baseline = world if unchanged else World(world.loaded)
        baseline.settle()
        _prepare(baseline)
    return baseline


def _prepare(world: World) -> None:
    """Build what is otherwise built on first use, so that the first what-if is as quick as the next."""
    snapshot, index = world.snapshot, node_index(world.snapshot)
    fleet(snapshot)
    strict_nodes(snapshot)
    world.kueue.scheduler.prepare()
    world.kueue.cache.topology.prepare()
    selecting = (label for flavor in snapshot.all(ResourceFlavor).values() for label in flavor.spec.node_labels)
    for label in (HOSTNAME, *levels(snapshot).labels, *selecting):
        index.label_codes(label)
    for resource in {resource for held in world.pods.load.by_node.values() for resource in held}:
        index.allocatable(resource)
        world.pods.load.column(index, resource)
