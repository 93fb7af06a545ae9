"""Semantic versions (semver.org 2.0.0), as device attributes and as values in selectors."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from planner.errors import InputError

_NUMBER = r"0|[1-9][0-9]{0,19}"
_PARTS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SYNTAX = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PARTS}))?(?:\+({_PARTS}))?")


@dataclass(frozen=True, slots=True)
class Semver:
    """Equal and ordered by precedence, which ignores the build."""

    major: int
    minor: int
    patch: int
    prerelease: tuple[str, ...] = ()
    build: str = field(default="", compare=False)

    @property
    def precedence(self) -> tuple[int, int, int, bool, list[tuple[int, int, str]]]:
        parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in self.prerelease]
        return self.major, self.minor, self.patch, not parts, parts

    def __lt__(self, other: Semver) -> bool:
        return self.precedence < other.precedence

    def __str__(self) -> str:
        prerelease = "-" + ".".join(self.prerelease) if self.prerelease else ""
        return f"{self.major}.{self.minor}.{self.patch}{prerelease}{'+' if self.build else ''}{self.build}"


@lru_cache(maxsize=4096)
def parse_semver(text: str) -> Semver:
    if match := _SYNTAX.fullmatch(text):
        prerelease = tuple(match[4].split(".")) if match[4] else ()
        numbers = [*match.group(1, 2, 3), *filter(str.isdigit, prerelease)]
        if all(re.fullmatch(_NUMBER, number) and int(number) < 2**64 for number in numbers):
            return Semver(int(match[1]), int(match[2]), int(match[3]), prerelease, match[5] or "")
    raise InputError(
        f"{text[:60]!r} is not a semantic version",
        mend="Write three numbers without leading zeros or a 'v', such as 8.0.0.",
    )
