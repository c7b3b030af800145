"""Estimate accuracy without labels, as the mean calibrated confidence."""

import math
from dataclasses import dataclass

import numpy as np

MAX_RELIABLE_WIDTH = 25.0
"""In points. A wider interval says little, and the user is asked to label a sample."""
_UPPER_LOGIT_ERROR = 1.3
_LOWER_LOGIT_ERROR = 0.5
_LOWER_ERROR_SLOPE = 1.2
_NORMAL_QUANTILE = 1.645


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


def estimate_accuracy(confidence: np.ndarray, *, calibrated: bool = True) -> AccuracyEstimate:
    """The mean confidence m, and the interval sigmoid(logit(m) -+ sqrt(e^2 + s^2)).

    e is the calibration's error between tasks: 1.3 upward, and 0.5 + 1.2 (1 - m) downward, since
    overconfidence grows with the shift. s = 1.645 / sqrt(N m (1 - m) + 1) is the sampling error.
    """
    if not len(confidence):
        return AccuracyEstimate(0.0, 0.0, 100.0)
    mean = float(np.clip(confidence.mean(), 1e-4, 1 - 1e-4))
    if not calibrated:
        return AccuracyEstimate(round(100 * mean, 2), 0.0, 100.0)
    lower_error = _LOWER_LOGIT_ERROR + _LOWER_ERROR_SLOPE * (1 - mean)
    sampling_error = _NORMAL_QUANTILE / math.sqrt(len(confidence) * mean * (1 - mean) + 1)
    offsets = (
        -math.hypot(lower_error, sampling_error),
        math.hypot(_UPPER_LOGIT_ERROR, sampling_error),
    )
    low, high = (mean / (mean + (1 - mean) * math.exp(-offset)) for offset in offsets)
    return AccuracyEstimate(*(round(100 * value, 2) for value in (mean, low, high)))
