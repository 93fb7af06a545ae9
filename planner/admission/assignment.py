"""The result of one attempt to give a workload its flavors."""

from __future__ import annotations

from enum import IntEnum
from operator import attrgetter

from msgspec import Struct

from planner.admission.info import Cursor, PodSetHolding, WorkloadInfo
from planner.admission.quota import Pair, Usage
from planner.admission.tas.model import PlacementRequest, TopologyUse
from planner.snapshot.causes import Blocker


class Mode(IntEnum):
    NO_FIT = 0
    PREEMPT = 1
    FIT = 2


Victim = tuple[WorkloadInfo, str]
"""A workload to preempt, and Kueue's reason."""


class Assignment(Struct):
    mode: Mode = Mode.FIT
    borrow_height: int = 0
    pod_sets: dict[int, PodSetHolding] = {}
    """By position in the workload; incomplete after a failure."""
    usage: Usage = {}
    contested: set[Pair] = set()
    cursor: Cursor = {}
    blockers: list[Blocker] = []
    topology_requests: list[PlacementRequest] = []
    topology: tuple[TopologyUse, ...] = ()
    topology_failed: bool = False
    victims: list[Victim] = []

    @property
    def places_empty_pods(self) -> bool:
        """Tell whether it gives topology domains to pods that request nothing."""
        return not all(map(attrgetter("requests"), self.topology))
