"""Taints and tolerations, of nodes, flavors and devices."""

from collections.abc import Iterable, Sequence

from planner.kube.meta import Model

BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")


class Taint(Model, frozen=True):
    key: str
    effect: str = ""
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Model, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


def first_untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> Taint | None:
    """Return the first NoSchedule or NoExecute taint that is not tolerated, or None."""
    for taint in taints:
        if taint.effect in BLOCKING_EFFECTS and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None
