"""Dividing a whole amount by weights."""

from collections.abc import Mapping
from fractions import Fraction
from typing import TypeVar

Key = TypeVar("Key")


def pro_rata(total: int, weights: Mapping[Key, float]) -> dict[Key, int]:
    """Divide `total` into whole shares. What rounding leaves goes to the largest remainders, the first of equal ones.

    Without any weight, every share is 0.

    >>> pro_rata(4, {"a": 1, "b": 4, "c": 1}), pro_rata(3, {"a": 0})
    ({'a': 1, 'b': 3, 'c': 0}, {'a': 0})
    """
    whole = sum(map(Fraction, weights.values()))
    if not whole:
        return dict.fromkeys(weights, 0)
    exact = {key: total * Fraction(weight) / whole for key, weight in weights.items()}
    shares = {key: int(share) for key, share in exact.items()}
    for key in sorted(exact, key=lambda key: shares[key] - exact[key])[: total - sum(shares.values())]:
        shares[key] += 1
    return shares
