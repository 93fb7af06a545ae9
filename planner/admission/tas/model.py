"""The requests and results of topology-aware scheduling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from planner.kube.quantity import Amounts
from planner.kube.selectors import NodeSelector
from planner.kube.taints import Toleration
from planner.kube.workloads import Domain, TopologyRequest


class PlacementRequest(Struct):
    """One pod set's request for domains. Never change it: it is not frozen only because that is slower."""

    name: str
    flavor: str
    count: int
    requests: Amounts
    """The raw request of one pod, without its `pods` slot."""
    topology_request: TopologyRequest | None = None
    implied: bool = False
    """It asks for no topology, but its ClusterQueue has only topology flavors."""
    node_selector: Mapping[str, str] = {}
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()
    """The pod's own; the flavor's are added when it is placed."""


class TopologyUse(Struct, frozen=True, gc=False):
    """What one pod set holds. `requests` is one pod's, without its `pods` slot."""

    flavor: str
    requests: Amounts
    counts: Mapping[Domain, int]


class PodSetPlacement(NamedTuple):
    """A pod set's topology assignment, with its domains in path order."""

    levels: tuple[str, ...]
    counts: dict[Domain, int]


class PlacementFailure(NamedTuple):
    pod_set: str
    flavor: str
    reason: str
    """Kueue's message, without the count of excluded nodes that an explanation adds."""


Placements = dict[str, PodSetPlacement]
"""By pod set name."""


def with_pod_slot(requests: Amounts) -> Amounts:
    """Return what a pod takes from its node: its requests and one `pods` slot."""
    taken = requests.copy() if all(requests.values()) else {name: units for name, units in requests.items() if units}
    taken["pods"] = taken.get("pods", 0) + 1
    return taken
