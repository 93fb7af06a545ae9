"""Caveats that a later step can make untrue, and that are therefore judged once all steps have run."""

from collections.abc import Iterator, Sequence

from planner.kube.core import Node
from planner.kube.queues import ClusterQueue, Cohort, ResourceFlavor
from planner.snapshot.caveats import Caveat
from planner.snapshot.snapshot import Snapshot
from planner.text import listed
from planner.whatif.reach import flavors_by_node
from planner.whatif.steps.base import Step
from planner.whatif.steps.queues import SetQuota


def final_caveats(steps: Sequence[Step], before: Snapshot, after: Snapshot) -> Iterator[Caveat]:
    """Yield the caveats about the objects that the steps leave behind."""
    edits: dict[tuple[str, str], list[SetQuota]] = {}
    for step in steps:
        if isinstance(step, SetQuota):
            edits.setdefault((step.cluster_queue, step.cohort), []).append(step)
    for own in edits.values():
        yield from _unstated_zeros(own, _owner(before, own[0]), _owner(after, own[0]))
    if any(step.KEY == "add_nodes" for step in steps):
        yield from _nodes_without_flavor(before, after)


def _nodes_without_flavor(before: Snapshot, after: Snapshot) -> Iterator[Caveat]:
    flavors, old = after.all(ResourceFlavor), before.all(Node)
    unselected = [name for name, own in flavors_by_node(after).items() if name and name not in old and not own]
    if flavors and unselected:
        message = "No ResourceFlavor selects the new nodes, so no queue can use them."
        yield Caveat("warning.unused_nodes", listed(unselected), message)


def _owner(snapshot: Snapshot, step: SetQuota) -> ClusterQueue | Cohort | None:
    return snapshot.all(Cohort).get(step.cohort) if step.cohort else snapshot.all(ClusterQueue).get(step.cluster_queue)


def _nominal(owner: ClusterQueue | Cohort | None) -> dict[tuple[str, str], int]:
    flavors = [flavor for group in owner.spec.resource_groups for flavor in group.flavors] if owner else []
    return {(flavor.name, quota.name): quota.nominal_quota.nanos for flavor in flavors for quota in flavor.resources}


def _unstated_zeros(
    steps: Sequence[SetQuota], before: ClusterQueue | Cohort | None, after: ClusterQueue | Cohort | None
) -> Iterator[Caveat]:
    known = _nominal(before).keys() | {(step.flavor, step.resource) for step in steps if step.nominal is not None}
    zeros = [
        f"{resource} on {flavor}"
        for (flavor, resource), nominal in _nominal(after).items()
        if not nominal and (flavor, resource) not in known and ("", resource) not in known
    ]
    if after and zeros:
        message = (
            f"{after.title} gets a nominal quota of 0 for {listed(zeros)}: "
            "each flavor of a resource group must list each of its resources."
        )
        yield Caveat("inferred.zero_quota", after.title, message)
