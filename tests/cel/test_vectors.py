import pytest

from tests.cel.vectors import CASES, DEVICES, outcome


@pytest.mark.parametrize("case", CASES, ids=[f"{index} {case['topic']}" for index, case in enumerate(CASES)])
def test_the_answer_or_the_phase_of_the_error_is_that_of_kubernetes(case):
    assert outcome(case["expression"], DEVICES[case["device"]]) == case["result"], case["expression"]
