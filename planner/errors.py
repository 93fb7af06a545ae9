"""The errors that users see."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class PlannerError(Exception):
    """The root of every error that the package raises on purpose."""


class InputError(PlannerError, ValueError):
    """Bad input. The message names the file, the object, the field and the mend, as far as they are known."""

    def __init__(self, problem: str, *, file: str = "", object: str = "", field: str = "", mend: str = "") -> None:
        super().__init__(problem)
        self.problem, self.file, self.object, self.field, self.mend = problem, file, object, field, mend

    def within(self, *, file: str = "", object: str = "") -> InputError:
        """Fill in the parts of the location that the raiser could not know."""
        self.file = self.file or file
        self.object = self.object or object
        return self

    def __str__(self) -> str:
        located = ": ".join(part for part in (self.file, self.object, self.field, self.problem) if part)
        return f"{located.rstrip('.')}. {self.mend}" if self.mend else located


def suggest(word: str, known: Iterable[str]) -> str:
    """A mend for a misspelt name: the nearest known one, else a few of them."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not names:
        return ""
    return f"Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
