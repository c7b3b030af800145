"""Each method's seeded losses equal those recorded in `fixtures/losses.json`."""

import json

import pytest

from tests.helpers import FIXTURES, record_losses

CASES = json.loads((FIXTURES / "losses.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", CASES)
def test_losses_equal_the_recorded_values(name):
    case = CASES[name]
    actual = record_losses(case["method"], case["backbone"], case["settings"])
    for losses, expected in zip(actual, case["losses"], strict=True):
        # The tolerance covers the summation order of other CPUs and library versions.
        assert losses == pytest.approx(expected, rel=2e-3, abs=2e-4)
