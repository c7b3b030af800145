"""Certify a confidence threshold by Learn then Test (Angelopoulos et al., 2021)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

CONFIDENCE_DECIMALS = 4
"""As in `predictions.csv`. A threshold lies between two such values."""
SIGNIFICANCE_LEVEL = 0.1
_MIN_TWO_SEQUENCE_SIZE = 300
_SECOND_SEQUENCE_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Certificate:
    min_precision: float
    """A fraction."""
    threshold: float | None
    """Images of at least this confidence are accepted. None if nothing is certified."""
    accepted_count: int = 0
    additional_label_count: int | None = None
    """Without a threshold: about how many more labels would give one. None if no number would."""

    def describe(self, image_count: int) -> str:
        precision = f"{100 * self.min_precision:g}%"
        if self.threshold is not None:
            return (
                f"{self.accepted_count:,} of {image_count:,} images can be accepted: with "
                f"{1 - SIGNIFICANCE_LEVEL:.0%} confidence, at least {precision} of them are right."
            )
        outlook = "more labels of this target would not change that"
        if self.additional_label_count:
            outlook = f"that would take about {self.additional_label_count:,} more labels"
        return f"Nothing can be certified at {precision} precision: {outlook}."


def find_threshold(
    confidence: np.ndarray, sample_rows: np.ndarray, is_error: np.ndarray, min_precision: float
) -> float | None:
    """The lowest threshold above which the precision is `min_precision`, at 90% confidence.

    Thresholds are tested from the top by exact binomial tests, until one fails. In the first
    half of the sample, where one early error would end the sequence, only those at which the test
    first tolerates another error are tested. A large sample spends a fifth of the level on a
    second sequence from its middle. No choice reads a label.

    Args:
        confidence: (N,) of every image that may be accepted.
        sample_rows: a uniform random sample of those images.
        is_error: per sample row.
    """
    rounded = np.round(confidence.astype(np.float64), CONFIDENCE_DECIMALS)
    candidates = np.unique(rounded)[::-1]
    counts, error_counts = (
        np.searchsorted(np.sort(-rounded[rows]), -candidates, "right")
        for rows in (sample_rows, sample_rows[is_error])
    )
    # Of the thresholds that select the same sample rows, the lowest accepts most.
    is_lowest = np.diff(counts, append=len(sample_rows) + 1) > 0
    candidates = candidates[is_lowest]
    counts, error_counts = counts[is_lowest], error_counts[is_lowest]

    def run_sequence(level: float, max_skipped_steps: int) -> int:
        """The index of the last candidate that passes, or -1."""
        allowed = compute_allowed_errors(counts, min_precision, level)
        steps = np.flatnonzero(np.diff(allowed, prepend=-1) > 0)
        early_step_count = int((2 * counts[steps] <= len(sample_rows)).sum())
        start = min(max_skipped_steps, max(early_step_count - 1, 0))
        if not len(steps):
            return -1
        second_half = np.flatnonzero(2 * counts > len(sample_rows))
        tested = np.union1d(steps[start:], second_half[second_half >= steps[start]])
        pass_count = int(np.cumprod(error_counts[tested] <= allowed[tested]).sum())
        return int(tested[pass_count - 1]) if pass_count else -1

    if not len(sample_rows):
        return None
    if len(sample_rows) < _MIN_TWO_SEQUENCE_SIZE:
        index = run_sequence(SIGNIFICANCE_LEVEL, 1)
    else:
        level = _SECOND_SEQUENCE_SHARE * SIGNIFICANCE_LEVEL
        index = max(run_sequence(SIGNIFICANCE_LEVEL - level, 1), run_sequence(level, len(counts)))
    if index < 0:
        return None
    margin = 0.5 * 10**-CONFIDENCE_DECIMALS
    return max(round(float(candidates[index]) - margin, CONFIDENCE_DECIMALS + 1), 0.0)


def compute_allowed_errors(counts: np.ndarray, min_precision: float, level: float) -> np.ndarray:
    """The most errors among `counts` labels that pass the binomial test. -1 if none does."""
    allowed_by_count = [-1]
    for count in range(1, int(counts.max()) + 1):
        errors = allowed_by_count[-1] + 1
        allowed_by_count.append(errors - int(bdtr(errors, count, 1 - min_precision) > level))
    return np.asarray(np.array(allowed_by_count)[counts])


def estimate_additional_labels(
    sample_confidence: np.ndarray, is_error: np.ndarray, min_precision: float, image_count: int
) -> int | None:
    """About how many more labels would certify a threshold, if the error rates stay as observed.

    None if `image_count` labels would not, for the most confident quarter, half, ... of the sample.
    """
    sample_size = len(is_error)
    is_error = is_error[np.argsort(-sample_confidence, kind="stable")]
    counts = np.arange(1, min(image_count, 20_000) + 1)
    if not len(counts):
        return None
    allowed = compute_allowed_errors(counts, min_precision, SIGNIFICANCE_LEVEL)
    totals = []
    for fraction in (0.25, 0.5, 0.75, 1.0):
        top_errors = is_error[: math.ceil(fraction * sample_size)]
        error_rate = top_errors.mean() if sample_size else 0.0
        passing = counts[(allowed >= np.ceil(error_rate * counts)) & (counts > len(top_errors))]
        totals += [count / fraction for count in passing[:1]]
    if not totals or min(totals) > image_count:
        return None
    # A sample that failed needs more than a few labels to have another outcome.
    missing_count = max(min(totals) - sample_size, sample_size / 4)
    return min(10 * math.ceil(missing_count / 10), image_count - sample_size) or None
