"""Estimate a target's accuracy from a random sample, helped by the predictions of the rest."""

import numpy as np
from scipy import sparse

from amean.evaluation.sample import compute_wilson_interval

_INTERCEPT_PENALTY, _CONFIDENCE_PENALTY, _CATEGORY_PENALTY = 1e-6, 0.1, 6.0
_PRIOR_SQUARED_ERROR = 2.0
"""Added to both sums of squares, so that a few well-fitted errors cannot narrow the interval."""


def estimate_target_accuracy(
    confidence: np.ndarray, categories: np.ndarray, rows: np.ndarray, is_correct: np.ndarray
) -> tuple[float, tuple[float, float]]:
    """The regression estimator of survey sampling, and its 95% interval, in percent.

    A ridge regression on the sample predicts whether each other image is right. The interval is
    Wilson's at the effective size n var(y) / (var(r) (1 - n/N)), for the leave-one-out residuals
    r. That size is at most N: labels for 5 of 5 images say no more than 5 labels do.

    Args:
        confidence: (N,) of every image.
        categories: (N, K) non-negative integers, such as the predicted class and the sub-target.
        rows: (n,) a uniform random sample of the images.
        is_correct: (n,).
    """
    image_count, sample_size = len(confidence), len(rows)
    widths = categories.max(0) + 1
    columns = (categories + np.cumsum(widths) - widths).ravel()
    offsets = np.arange(image_count + 1) * categories.shape[1]
    indicators = sparse.csr_array((np.ones(len(columns)), columns, offsets))
    design = np.c_[np.ones(sample_size), confidence[rows], indicators[rows].toarray()]
    totals = np.r_[image_count, confidence.sum(dtype=np.float64), indicators.sum(0)]
    penalties = [_INTERCEPT_PENALTY, _CONFIDENCE_PENALTY, *[_CATEGORY_PENALTY] * widths.sum()]
    solution = np.linalg.solve(design.T @ design + np.diag(penalties), design.T)
    weights = solution @ is_correct
    correct_count = is_correct.sum() + (totals - design.sum(0)) @ weights
    correct_count = np.clip(correct_count, is_correct.sum(), image_count - (~is_correct).sum())
    accuracy = float(correct_count / image_count)

    leverages = np.einsum("ij,ji->i", design, solution)
    residuals = (is_correct - design @ weights) / (1 - leverages)
    variance_ratio = (residuals @ residuals + _PRIOR_SQUARED_ERROR) / (
        sample_size * is_correct.var() + _PRIOR_SQUARED_ERROR
    )
    variance_factor = variance_ratio * (1 - sample_size / image_count)
    effective_size = sample_size / max(variance_factor, sample_size / image_count)
    return 100 * accuracy, compute_wilson_interval(accuracy, effective_size)
