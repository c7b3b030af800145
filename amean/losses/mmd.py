"""Maximum mean discrepancy. Every matrix is (2N, 2N), over N source, then N target samples."""

from typing import Literal

import torch
from torch import Tensor

Estimator = Literal["biased", "unbiased", "linear"]


def compute_gram_matrix(vectors: Tensor) -> Tensor:
    """Inner products, outside autocast: distances are small differences of large ones."""
    with torch.autocast(vectors.device.type, enabled=False):
        return vectors @ vectors.T


def squared_distances(products: Tensor) -> Tensor:
    norms = products.diagonal()
    return (norms[:, None] + norms - 2 * products).clamp_min(0)


def multi_kernel(products: Tensor) -> Tensor:
    """sum over j = -2..2 of exp(-d / (2^j b)), from inner products (Long et al., 2015).

    d is the squared distance, and b its mean over distinct pairs, without gradient.
    """
    distances = squared_distances(products)
    pairs = len(distances) * (len(distances) - 1)
    scaled = distances / (distances.detach().sum() / pairs).clamp_min(1e-12)
    return torch.stack([(scaled * -(2.0**j)).exp() for j in range(-2, 3)]).sum(0)


def mmd(kernel: Tensor, estimator: Estimator = "unbiased") -> Tensor:
    """mean k(s, s') + mean k(t, t') - 2 mean k(s, t). Only the biased one is never negative."""
    n = len(kernel) // 2
    within, across = kernel[:n, :n] + kernel[n:, n:], kernel[:n, n:]
    if estimator == "linear":
        return (within - across - across.T).roll(-1, dims=1).diagonal().mean()
    if estimator == "biased":
        return within.mean() - 2 * across.mean()
    return (within.sum() - within.diagonal().sum()) / (n * (n - 1)) - 2 * across.mean()


def joint_mmd(features: Tensor, probabilities: Tensor) -> Tensor:
    """The MMD of k(f, f') exp(-|p - p'|^2 / 1.68) (Long et al., 2017)."""
    agreement = (-squared_distances(compute_gram_matrix(probabilities)) / 1.68).exp()
    return mmd(multi_kernel(compute_gram_matrix(features)) * agreement)


def tensor_mmd(features: Tensor, logits: Tensor, estimator: Estimator = "unbiased") -> Tensor:
    """The MMD of the outer products of f and g (Long et al., 2016).

    They are never formed: the inner product of two of them is <f, f'> <g, g'>.
    """
    return mmd(multi_kernel(compute_gram_matrix(features) * compute_gram_matrix(logits)), estimator)
