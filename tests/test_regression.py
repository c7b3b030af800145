"""Each method's seeded losses equal those recorded in `fixtures/losses.json`."""

import json

import pytest

from tests.helpers import FIXTURES, record_losses

CASES = json.loads((FIXTURES / "losses.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", CASES)
def test_losses_equal_the_recorded_values(name):
    case = CASES[name]
    actual = record_losses(case["method"], case["backbone"], case["settings"])
    # GTA's convolutional GAN amplifies a CPU's rounding to 30% within six steps.
    step_count = 1 if name == "gta, lenet" else None
    for losses, expected in list(zip(actual, case["losses"], strict=True))[:step_count]:
        # The tolerance covers the summation order of other CPUs and library versions.
        assert losses == pytest.approx(expected, rel=4e-3, abs=5e-4)
