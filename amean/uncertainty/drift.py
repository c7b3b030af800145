"""Test whether a batch comes from the target that a model was adapted to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from amean.uncertainty.outputs import Outputs

MIN_BATCH_SIZE = 10
_MIN_SHIFT = 0.02
_SAMPLING_MARGIN = 0.35
"""Divided by the batch size, as the statistic's standard error is."""


@dataclass(frozen=True)
class Drift:
    detected: bool
    shift: float
    """The batch's mean residual as a fraction of the residuals' energy: 0 without drift."""
    threshold: float

    def describe(self) -> str:
        return (
            "This batch has drifted from the images that the model was adapted to "
            f"(shift {self.shift:.3f}, threshold {self.threshold:.3f}), so its confidence is "
            "unreliable. Add it to the target with `amean update`"
        )


class DriftDetector:
    """Accumulates a batch in constant memory.

    A residual is an embedding less the mean of its nearest anchors. It has no preferred direction
    for any mixture of the classes and sub-targets that the anchors cover, so a change of their
    proportions is not drift. The statistic is the U-statistic mean_{i != j} r_i . r_j / mean |r|^2.
    """

    def __init__(self) -> None:
        self._count, self._energy = 0, 0.0
        self._total: Tensor = torch.zeros(())

    def update(self, outputs: Outputs) -> None:
        self._count += len(outputs.residuals)
        self._total = self._total + outputs.residuals.sum(0)
        self._energy += float(outputs.residuals.square().sum())

    def compute_drift(self) -> Drift | None:
        """None for a batch that is too small to test."""
        if self._count < MIN_BATCH_SIZE:
            return None
        cross_terms = float(self._total.square().sum()) - self._energy
        shift = cross_terms / ((self._count - 1) * max(self._energy, 1e-9))
        threshold = _MIN_SHIFT + _SAMPLING_MARGIN / self._count
        return Drift(shift > threshold, shift, threshold)
