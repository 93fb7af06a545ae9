"""What a result says about how far to trust it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CaveatKind = Literal[
    "missing", "inferred", "not_modelled", "tie", "proposal", "version", "warning", "disagreement", "unsettled"
]


@dataclass(frozen=True, order=True)
class Caveat:
    kind: CaveatKind
    subject: str
    """The object, kind or setting that it is about."""
    message: str
    """One or two full sentences that stand on their own."""
