"""A small integer knapsack: the filling of a node with pods that leaves the least of its GPUs unused."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import gcd, inf
from operator import le
from typing import NamedTuple

Vector = tuple[int, ...]
MAX_STEPS = 1000


def undominated(needs: Iterable[Vector], kinds: int) -> list[Vector]:
    """Return the needs without those that take the same GPUs (the first `kinds` entries) and more of all else."""
    fronts: dict[Vector, list[Vector]] = {}
    for need in sorted(set(needs)):
        front = fronts.setdefault(need[:kinds], [])
        if not any(all(map(le, other, need)) for other in front):
            front.append(need)
    return [need for front in fronts.values() for need in front]


class BestFill(NamedTuple):
    left: Vector
    cut_short: bool = False
    """The search stopped at its limit, so a better filling may exist."""


class Knapsack:
    """Vectors hold the units of each kind of GPU part, then the other resources. `values` prices the kinds."""

    def __init__(self, needs: Iterable[Vector], values: Sequence[int], size: Vector) -> None:
        self.values = values

        def cost(need: Vector) -> tuple[float, int]:
            others = zip(need[len(values) :], size[len(values) :], strict=True)
            dominant = max((wanted / max(total, 1) for wanted, total in others), default=0.0)
            return dominant / self.value(need), -self.value(need)

        self.needs = sorted(undominated(needs, len(values)), key=cost)
        self._step = gcd(*map(self.value, self.needs))
        self._most = [max(column) for column in zip(*self.needs, strict=True)]
        self._answers: dict[Vector, BestFill] = {}

    def value(self, vector: Vector) -> int:
        return sum(value * units for value, units in zip(self.values, vector, strict=False))

    def fill(self, room: Vector) -> BestFill:
        """Return what is left of `room` after the best filling. Other resources are capped at what pods could use."""
        if not self.needs:
            return BestFill(room)
        kinds = len(self.values)
        pods = sum(room[:kinds]) + 1
        room = (
            *room[:kinds],
            *(min(have, most * pods) for have, most in zip(room[kinds:], self._most[kinds:], strict=True)),
        )
        if room not in self._answers:
            self._answers[room] = self._search(room)
        return self._answers[room]

    def _search(self, room: Vector) -> BestFill:
        """Return what the best filling leaves, by branch and bound. The cheapest pods are tried first."""
        needs = [need for need in self.needs if all(map(le, need, room))]
        values = [self.value(need) for need in needs]
        wanted = [any(need[kind] for need in needs) for kind in range(len(self.values))]
        prices = [value * asked for value, asked in zip(self.values, wanted, strict=True)]
        # The best yield per unit of each resource, among the pods from each position on.
        yields = [[0.0] * len(room)]
        for need, gain in zip(needs[::-1], values[::-1], strict=True):
            yields.insert(
                0, [max(best, gain / amount if amount else inf) for best, amount in zip(yields[0], need, strict=True)]
            )
        best, best_left, steps = 0, room, 0
        stack = [(0, 0, room)]
        while stack:
            position, gained, left = stack.pop()
            if gained > best:
                best, best_left = gained, left
            if position == len(needs):
                continue
            by_gpus = sum(price * units for price, units in zip(prices, left, strict=False))
            by_others = (
                rate * have * (1 + 1e-9) for rate, have in zip(yields[position], left, strict=True) if rate < inf
            )
            if gained + min((by_gpus, *by_others)) < best + self._step:
                continue
            if (steps := steps + 1) > MAX_STEPS:
                return BestFill(best_left, cut_short=True)
            need = needs[position]
            for times in range(min(have // amount for have, amount in zip(left, need, strict=True) if amount) + 1):
                rest = tuple([have - amount * times for have, amount in zip(left, need, strict=True)])
                stack.append((position + 1, gained + values[position] * times, rest))
        return BestFill(best_left)
