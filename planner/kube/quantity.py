"""Kubernetes quantities in exact arithmetic, and the integer amounts that Kueue derives from them."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Literal

from planner.errors import InputError, placeholder_hint

Format = Literal["DecimalSI", "BinarySI", "DecimalExponent"]
Amounts = dict[str, int]
"""Millicores for `cpu`, whole units for every other resource."""

MAX_AMOUNT = 2**63 - 1
NANO = 10**9
MAX_EXPONENT = 1000
MAX_LENGTH = 200

_BINARY = {"Ki": 1, "Mi": 2, "Gi": 3, "Ti": 4, "Pi": 5, "Ei": 6}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_SUFFIX = {0: ""} | {power: suffix for suffix, power in _BINARY.items()}
_DECIMAL_SUFFIX = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_SYNTAX = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+|)")


class Quantity:
    """An amount in billionths. Equal and ordered by value; printed in Kubernetes' canonical form."""

    def __init__(self, nanos: int, format: Format = "DecimalSI") -> None:
        self.nanos = nanos
        self.format = format

    @cached_property
    def text(self) -> str:
        return _canonical(self.nanos, self.format)

    @property
    def exact(self) -> Fraction:
        return Fraction(self.nanos, NANO)

    @property
    def value(self) -> int:
        """Return whole units, rounded away from zero."""
        return _away_from_zero(self.nanos, NANO)

    @property
    def milli_value(self) -> int:
        return _away_from_zero(self.nanos, 10**6)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.nanos == other.nanos

    def __lt__(self, other: Quantity) -> bool:
        return self.nanos < other.nanos

    def __hash__(self) -> int:
        return hash(self.nanos)

    def __repr__(self) -> str:
        return f"Quantity({str(self)!r})"

    def __str__(self) -> str:
        return self.text


def _away_from_zero(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator) if numerator >= 0 else numerator // denominator


@lru_cache(maxsize=8192)
def _canonical(nanos: int, format: Format) -> str:
    if nanos == 0:
        return "0"
    if format == "BinarySI" and nanos % NANO == 0 and abs(nanos) >= 1024 * NANO:
        number, power = nanos // NANO, 0
        while number % 1024 == 0 and power < 6:
            number, power = number // 1024, power + 1
        return f"{number}{_BINARY_SUFFIX[power]}"
    number, exponent = nanos, -9
    while number % 1000 == 0:
        number, exponent = number // 1000, exponent + 3
    if format == "DecimalExponent" or exponent not in _DECIMAL_SUFFIX:
        return f"{number}e{exponent}" if exponent else str(number)
    return f"{number}{_DECIMAL_SUFFIX[exponent]}"


@lru_cache(maxsize=65536)
def parse_quantity(text: str) -> Quantity:
    """Parse as apimachinery does: round up to a billionth, and cap binary amounts at 2^63 - 1."""
    match = _SYNTAX.fullmatch(text) if 0 < len(text) <= MAX_LENGTH else None
    if match is None:
        if hint := placeholder_hint(text):
            raise InputError("it is not a quantity", mend=hint)
        raise InputError(f"{text[:60]!r} is not a quantity", mend="Write a number with a unit such as 500m, 8 or 16Gi.")
    sign, whole, decimals, suffix = match.groups("")
    number = Fraction(int(whole + decimals or "0"), 10 ** len(decimals))
    format: Format
    if suffix in _BINARY:
        number = min(number * 1024 ** _BINARY[suffix], Fraction(MAX_AMOUNT))
        format = "DecimalSI" if 0 < number < 1 else "BinarySI"
    else:
        exponent = _DECIMAL[suffix] if suffix in _DECIMAL else int(suffix[1:])
        if exponent > MAX_EXPONENT:
            raise InputError(f"the quantity {text!r} is too large", mend=f"Keep its exponent within {MAX_EXPONENT}.")
        number *= Fraction(10) ** max(exponent, -MAX_EXPONENT)
        format = "DecimalSI" if suffix in _DECIMAL else "DecimalExponent"
    nanos = _away_from_zero(number.numerator * NANO, number.denominator)
    return Quantity(-nanos if sign == "-" else nanos, format)


def to_quantity(value: object) -> Quantity:
    """Return the quantity for a value from JSON or YAML: text or a bare number."""
    if isinstance(value, str):
        return parse_quantity(value.strip())
    if isinstance(value, Quantity):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return parse_quantity(repr(value))
    raise InputError(f"a {type(value).__name__} is not a quantity", mend="Write a value such as 500m, 8 or 16Gi.")


def unit_nanos(resource: str) -> int:
    """Return the size, in billionths, of one unit of `resource`'s integer amount."""
    return 10**6 if resource == "cpu" else NANO


def amount_from_nanos(resource: str, nanos: int) -> int:
    """Round up to the resource's unit, between 0 and `MAX_AMOUNT`."""
    units = -(-nanos // unit_nanos(resource))
    return 0 if units < 0 else units if units < MAX_AMOUNT else MAX_AMOUNT


def amount(resource: str, quantity: Quantity) -> int:
    return amount_from_nanos(resource, quantity.nanos)


def amounts(quantities: dict[str, Quantity]) -> Amounts:
    return {resource: amount_from_nanos(resource, quantity.nanos) for resource, quantity in quantities.items()}


def is_bytes(resource: str) -> bool:
    return resource.endswith(("memory", "ephemeral-storage")) or resource.startswith("hugepages-")


def quantity_of(resource: str, amount: int) -> Quantity:
    """Return the quantity for an integer amount, in the format that people use for the resource."""
    binary = is_bytes(resource) and amount % 1024 == 0
    return Quantity(amount * unit_nanos(resource), "BinarySI" if binary else "DecimalSI")


@lru_cache(maxsize=8192)
def format_amount(resource: str, amount: int) -> str:
    if resource != "cpu" and not is_bytes(resource):
        return str(amount)
    return str(quantity_of(resource, amount))
