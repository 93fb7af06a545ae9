"""Turns a pod's requests into the amounts that are charged against quota."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

from planner.kube.configuration.model import Transformation
from planner.kube.quantity import MAX_AMOUNT, NANO, Amounts, unit_nanos
from planner.kube.requests import Nanos
from planner.snapshot.releases import NEWEST, Release, Rule, rules_of

Exact = dict[str, Fraction]
"""In natural units: cores, bytes, devices."""


def transformed(
    requests: Nanos, prefixes: tuple[str, ...], transformations: Sequence[Transformation], release: Release = NEWEST
) -> Exact:
    """Return the requests after exclusions and transformations. Outputs are not excluded or transformed again."""
    given = {name: Fraction(max(nanos, 0), NANO) for name, nanos in requests.items() if not name.startswith(prefixes)}
    kept, rules = dict(given), rules_of(release)
    is_exact = Rule.EXACT_TRANSFORMATIONS in rules
    outputs: Exact = {}
    for rule in transformations:
        if rule.input not in given:
            continue
        times = given.get(rule.multiply_by, Fraction(1))
        multiplied = given[rule.input] * (times if is_exact else ceil(times))
        if Rule.MULTIPLY_ONLY_OUTPUTS not in rules:
            kept[rule.input] = multiplied
        for name, factor in rule.outputs.items():
            outputs[name] = (
                outputs.get(name, Fraction(0)) + (multiplied if is_exact else ceil(multiplied)) * factor.exact
            )
        if rule.strategy == "Replace":
            del kept[rule.input]
    for name, gained in outputs.items():
        if gained < 0 and Rule.OUTPUTS_ARE_NEVER_NEGATIVE in rules:
            gained = Fraction(0)
        kept[name] = kept.get(name, Fraction(0)) + gained
    return kept


def rounded_up(exact: Exact) -> Amounts:
    """Round one pod's charge up to whole units, so that ten pods of a quarter credit cost ten credits."""
    return {
        name: min(-(-value.numerator * NANO // (value.denominator * unit_nanos(name))), MAX_AMOUNT)
        for name, value in exact.items()
    }
