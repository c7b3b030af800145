"""The linear map from features to the principal components that the estimator works in."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_POWER_ITERATION_COUNT = 2
_OVERSAMPLING = 16


class Projection(NamedTuple):
    mean: Tensor
    """(D,)"""
    components: Tensor
    """(D, E)"""

    def transform(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.components


def fit_projection(
    features: Tensor, component_count: int, block_weights: Sequence[float] = (1.0,)
) -> Projection:
    """A randomized PCA, after scaling each block of columns to a total deviation of its weight.

    It draws from torch's global generator.
    """
    mean = features.mean(0)
    blocks = (features - mean).unflatten(1, (len(block_weights), -1))
    deviations = blocks.square().sum(2).mean(0).sqrt().clamp_min(1e-20)
    scales = (features.new_tensor(block_weights) / deviations).repeat_interleave(blocks.shape[2])
    columns = scales.nonzero()[:, 0]
    scaled = blocks.flatten(1)[:, columns] * scales[columns]
    rank = min(component_count + _OVERSAMPLING, *scaled.shape)
    vectors = torch.svd_lowrank(scaled, rank, _POWER_ITERATION_COUNT)[2][:, :component_count]
    components = features.new_zeros(len(mean), vectors.shape[1])
    components[columns] = vectors * scales[columns, None]
    return Projection(mean, components)
