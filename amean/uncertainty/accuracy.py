"""Estimate accuracy without labels, as the mean calibrated confidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MAX_RELIABLE_WIDTH = 25.0
"""In points. A wider interval says little, and the user is asked to label a sample."""
_NORMAL_QUANTILE = 1.645
_MIN_RECOGNITION = 0.5


@dataclass(frozen=True)
class AccuracyEstimate:
    """In percent. The interval is meant to cover the true accuracy on nine tasks in ten."""

    estimated_accuracy: float
    estimated_accuracy_low: float
    estimated_accuracy_high: float

    @property
    def is_reliable(self) -> bool:
        return self.estimated_accuracy_high - self.estimated_accuracy_low <= MAX_RELIABLE_WIDTH

    def __str__(self) -> str:
        low, high = self.estimated_accuracy_low, self.estimated_accuracy_high
        return f"{self.estimated_accuracy:.0f}% ({math.floor(low)} to {math.ceil(high)}%)"


def is_recognized(recognition: np.ndarray) -> bool:
    """Whether most of the images are in sub-targets that have the source's classes."""
    return not len(recognition) or bool(recognition.mean() >= _MIN_RECOGNITION)


def estimate_accuracy(
    confidence: np.ndarray, errors: Mapping[str, float] | None, *, recognition: float = 1.0
) -> AccuracyEstimate:
    """The mean confidence m, and the interval sigmoid(logit(m) -+ e), widened by sampling error.

    Args:
        errors: `lower` and `upper`, the calibration's error e between tasks. None gives 0 to 100.
        recognition: the images' mean. Unrecognized ones may all be right, which raises the upper
            end. Under 0.5, the interval reaches 0.
    """
    if not (count := len(confidence)):
        return AccuracyEstimate(0.0, 0.0, 100.0)
    mean = float(np.clip(confidence.mean(), 1e-4, 1 - 1e-4))

    def compute_bound(sign: int, error: float) -> float:
        bound = mean / (mean + (1 - mean) * math.exp(-sign * error))
        margin = _NORMAL_QUANTILE * math.sqrt(bound * (1 - bound) / count) + 0.5 / count
        return min(max(bound + sign * margin, 0.0), 1.0)

    low = compute_bound(-1, errors["lower"]) if errors and recognition >= _MIN_RECOGNITION else 0.0
    high = min(compute_bound(1, errors["upper"]) + 1 - recognition, 1.0) if errors else 1.0
    return AccuracyEstimate(*(round(100 * value, 2) for value in (mean, low, high)))
