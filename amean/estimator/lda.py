"""Linear discriminant analysis with a shrunk covariance, scored by cosine similarity."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 0.07
"""Logits are cosine similarities divided by it."""


class ShrinkageLda(NamedTuple):
    whitening: Tensor
    """(D, D) matrix W, with W W^T the inverse of the shrunk within-class covariance."""
    class_means: Tensor
    """(C, D), whitened and of unit length. Zero for a class without samples."""

    def transform(self, points: Tensor) -> Tensor:
        return F.normalize(points @ self.whitening)

    def compute_logits(self, points: Tensor) -> Tensor:
        """(N, C) values of cos(x W, mu_c W) / 0.07."""
        return self.transform(points) @ self.class_means.T / TEMPERATURE


def compute_class_means(
    points: Tensor, labels: Tensor, weights: Tensor, class_count: int
) -> Tensor:
    """(C, D) weighted means of the (N, D) `points`."""
    sums = points.new_zeros(class_count, points.shape[1])
    sums.index_add_(0, labels, points * weights[:, None])
    return sums / labels.bincount(weights, class_count)[:, None].clamp_min(1e-20)


def compute_balanced_weights(labels: Tensor) -> Tensor:
    """(N,) sample weights that sum to 1, with the same total for each class that occurs."""
    return F.normalize(1 / labels.bincount()[labels], p=1, dim=0)


def fit_lda(
    points: Tensor, labels: Tensor, weights: Tensor, class_count: int, min_shrinkage: float
) -> ShrinkageLda:
    """Fit the class means and the within-class covariance S of the unit-length `points`.

    S becomes S + s tr(S) / D * I for s = max(`min_shrinkage`, D / N), since the covariance of few
    samples is mostly noise.
    """
    sample_count, dimension = points.shape
    is_used = weights > 0
    points, labels, weights = F.normalize(points[is_used]), labels[is_used], weights[is_used]
    means = compute_class_means(points, labels, weights, class_count)
    residuals = (points - means[labels]) * weights.sqrt()[:, None]
    covariance = residuals.T @ residuals
    shrinkage = max(min_shrinkage, dimension / sample_count)
    covariance.diagonal().add_(shrinkage * covariance.trace() / dimension + 1e-7)
    cholesky = torch.linalg.cholesky(covariance)
    whitening = torch.linalg.solve_triangular(cholesky.T, torch.eye(dimension), upper=True)
    return ShrinkageLda(whitening, F.normalize(means @ whitening))
