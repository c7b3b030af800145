"""The fitted constants. `python -m benchmarks.calibration` writes them to `calibration.json`."""

import json
from functools import cache
from importlib.resources import files

UNKNOWN_THRESHOLD = 0.7
"""The `unknown_score` from which an image counts as being of no known class."""


@cache
def load_calibration() -> dict[str, dict[str, float]]:
    """The coefficients of each model, by name of its input."""
    return dict(json.loads((files(__package__) / "calibration.json").read_bytes()))
