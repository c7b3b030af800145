"""Test whether a set of samples has the source's classes at all."""

import torch
from torch import Tensor
from torch.nn import functional as F

RECOGNITION_STATISTICS = ("distance", "covariance_alignment")
RECOGNITION_LEVELS = ("target", "sub_target")
"""Each has its own coefficients: a sub-target may have few classes, and so a low alignment."""
_MAX_SAMPLE_COUNT = 1000
MIN_SAMPLE_COUNT = 8


def compute_recognition_statistics(source: Tensor, target: Tensor) -> Tensor:
    """(2,) logarithms of statistics of unit-length features. Neither depends on an encoder's scale.

    1. The mean squared distance to the nearest source sample, over the sum of the two variances.
    2. The alignment of the covariances, tr(S T) / sqrt(tr(S S) tr(T T)). Sets of the same classes
       vary in the same directions, whatever their means.
    """
    source, target = (F.normalize(points[:_MAX_SAMPLE_COUNT]) for points in (source, target))
    distance = (2 - 2 * (target @ source.T).amax(1)).mean()
    source, target = source - source.mean(0), target - target.mean(0)
    variance = source.square().sum(1).mean() + target.square().sum(1).mean()
    norms = _estimate_squared_covariance_norm(source) * _estimate_squared_covariance_norm(target)
    alignment = (target @ source.T).square().mean() / norms.sqrt().clamp_min(1e-20)
    return torch.stack([distance / variance.clamp_min(1e-12), alignment]).clamp(1e-3, 1e3).log()


def _estimate_squared_covariance_norm(centered: Tensor) -> Tensor:
    """tr(S S), without the diagonal of the Gram matrix, which would bias it in small samples."""
    products = (centered @ centered.T).fill_diagonal_(0)
    return products.square().sum() / max(1, len(centered) * (len(centered) - 1))


def compute_recognition(logits: Tensor) -> Tensor:
    """0.5 at the decision boundary. The ramp is steep, so that a recognized set gets exactly 1."""
    return (0.5 + 2 * logits).clamp(0.01, 1)
