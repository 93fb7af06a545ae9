"""PodDisruptionBudgets."""

import re

from planner.kube.meta import KubeObject, Model
from planner.kube.selectors import LabelSelector


class BudgetSpec(Model, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None

    def __post_init__(self) -> None:
        stated = [value for value in (self.min_available, self.max_unavailable) if value is not None]
        if len(stated) > 1:
            raise ValueError("minAvailable and maxUnavailable cannot both be set")
        for bound in stated:
            if bound < 0 if isinstance(bound, int) else not re.fullmatch(r"0*(100|[0-9]{1,2})%", bound):
                raise ValueError(f"{bound!r} is neither a number of pods nor a percentage up to 100%")

    @property
    def needs_scale(self) -> bool:
        """Whether it is relative to the replicas that the pods' controllers want."""
        return self.max_unavailable is not None or isinstance(self.min_available, str)

    def desired_healthy(self, expected: int) -> int:
        """Return how many of the expected pods must stay healthy. Percentages round up."""

        def pods(stated: int | str) -> int:
            return stated if isinstance(stated, int) else -(-int(stated[:-1]) * expected // 100)

        if self.max_unavailable is not None:
            return max(expected - pods(self.max_unavailable), 0)
        return pods(self.min_available or 0)


class BudgetStatus(Model, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class PodDisruptionBudget(KubeObject, frozen=True, kw_only=True):
    KIND = "PodDisruptionBudget"
    API_VERSION = "policy/v1"
    NAMESPACED = True

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
