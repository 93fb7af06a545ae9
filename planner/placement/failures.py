"""Why a pod's claims get no devices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

FailureCause = Literal[
    # From the furthest from success to the nearest.
    "no_match",
    "too_few",
    "broken_pool",
    "in_use",
    "scattered",
    "capacity",
    "tainted",
    "counters",
    "constraint",
    "gave_up",
    # Faults of the claim itself.
    "claim_missing",
    "class_missing",
    "too_many",
    "selector_error",
]
_ORDER = get_args(FailureCause)


@dataclass(frozen=True)
class AllocationFailure:
    cause: FailureCause
    message: str
    fatal: bool = False
    """The pod's whole scheduling attempt fails, whatever other nodes offer."""

    @property
    def gave_up(self) -> bool:
        """The search ran out of steps: whether the claims fit is unknown."""
        return self.cause == "gave_up"

    @property
    def weight(self) -> tuple[bool, int]:
        """Of several failures, the heaviest says the most."""
        return self.fatal, _ORDER.index(self.cause)


class AllocationError(Exception):
    """Ends a search at once, with a fatal failure."""

    def __init__(self, cause: FailureCause, message: str) -> None:
        super().__init__(message)
        self.failure = AllocationFailure(cause, message, fatal=True)
