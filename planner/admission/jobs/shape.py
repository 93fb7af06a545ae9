"""What a job of any kind comes down to, before Kueue's configuration is considered."""

from __future__ import annotations

from dataclasses import dataclass

from planner.kube.pods import PodTemplate
from planner.kube.workloads import TopologyRequest


@dataclass(frozen=True, slots=True)
class Role:
    """The makings of one pod set."""

    name: str
    count: int
    template: PodTemplate
    field: str
    """The path of the template in the job, ending in a dot; empty for a Pod."""
    indexes: TopologyRequest | None = None
    """The labels by which the job's controller numbers these pods."""
    min_count: int | None = None


@dataclass(frozen=True, slots=True)
class JobShape:
    roles: tuple[Role, ...]
    copies: int | None = None
    """For kinds with a Workload per replica, how many."""
    suspended: bool = False
    priority_class: str = ""
    """A PriorityClass named outside the pod templates."""
    skipped: str = ""
    """Why Kueue never manages this job."""
    refusal: tuple[str, str, str] | None = None
    """The field, problem and mend, if Kueue's webhook refuses the job once it is managed."""
