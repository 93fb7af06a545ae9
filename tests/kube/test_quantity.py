import gzip
import json
from fractions import Fraction
from pathlib import Path

import pytest

from planner.errors import InputError
from planner.kube.quantity import MAX_AMOUNT, amount, format_amount, parse_quantity, to_quantity

CASES = json.loads(gzip.decompress((Path(__file__).parents[1] / "data/quantities.json.gz").read_bytes()))["cases"]


def test_every_quantity_that_go_parses_has_the_same_value_and_form():
    for case in (case for case in CASES if case["valid"]):
        quantity = parse_quantity(case["input"])
        assert (quantity.exact, quantity.format) == (Fraction(case["exact"]), case["format"]), case
        for field in {"value", "milli_value"} - set(case.get("overflows", ())):
            assert getattr(quantity, field) == case[field], case
        # Past its largest suffix Go drops the exponent (1000E prints as 1); we keep the value.
        if parse_quantity(case["canonical"]) == quantity:
            assert str(quantity) == case["canonical"], case
        assert parse_quantity(str(quantity)) == quantity, case


@pytest.mark.parametrize("text", [case["input"] for case in CASES if not case["valid"]])
def test_what_go_refuses_is_refused(text):
    with pytest.raises(InputError, match="quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("resource", "given", "expected"),
    [("cpu", "0.0001", 1), ("cpu", 2, 2000), ("gpu", 0.25, 1), ("memory", "-1Gi", 0), ("memory", "1e30", MAX_AMOUNT)],
)
def test_amounts_round_up_and_saturate(resource, given, expected):
    assert amount(resource, to_quantity(given)) == expected


@pytest.mark.parametrize(
    ("resource", "given", "expected"), [("cpu", 1500, "1500m"), ("memory", 2**34, "16Gi"), ("gpu", 2000, "2000")]
)
def test_amounts_print_as_people_write_them(resource, given, expected):
    assert format_amount(resource, given) == expected


def test_a_huge_exponent_is_refused_without_computing_it():
    with pytest.raises(InputError, match="too large"):
        parse_quantity("1e999999999")
