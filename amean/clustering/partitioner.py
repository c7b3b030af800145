"""Partition a target by running the meta-learner on its pixels and activations."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.clustering.meta_learner import MetaLearner, MetaLearnerConfig
from amean.data.task import Task
from amean.data.transforms import as_channels, resize
from amean.networks.classifier import Classifier


def concatenate_blocks(blocks: list[Tensor], weights: list[float]) -> Tensor:
    """Concatenate centred (N, d_b) blocks, scaled to total variances in proportion to `weights`.

    The result's mean square is 1, unless a block is constant.
    """
    unit_variance = sum(block.shape[1] for block in blocks) / sum(weights)
    scaled = []
    for block, weight in zip(blocks, weights, strict=True):
        variance, mean = torch.var_mean(block, dim=0, correction=0)
        scale = (unit_variance * weight / variance.sum().clamp_min(1e-6)).sqrt()
        scaled.append((block - mean) * scale)
    return torch.cat(scaled, dim=1)


def subtract_class_means(values: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Return values_i - mean(values_j : labels_j = labels_i), for (N, D) `values`."""
    membership = F.one_hot(labels, class_count).to(values.dtype)
    return values - (F.normalize(membership.T, p=1) @ values)[labels]


class TargetPartitioner(nn.Module):
    projection: Tensor | None

    def __init__(
        self,
        task: Task,
        network: Classifier,
        k: int,
        learner_config: MetaLearnerConfig,
        pixel_weight: float,
        remove_class_means: bool = False,
    ) -> None:
        super().__init__()
        self.task = task
        self.pixel_weight = pixel_weight
        self.remove_class_means = remove_class_means
        feature_dim = network.feature_dim
        projected_dim = min(feature_dim, learner_config.max_feature_dim or feature_dim)
        is_projected = projected_dim < feature_dim
        self.register_buffer(
            "projection", torch.randn(feature_dim, projected_dim) if is_projected else None
        )
        self.activation_dims = [projected_dim, network.class_count]
        input_dim = 3 * learner_config.image_size**2 + sum(self.activation_dims)
        self.learner = MetaLearner(input_dim, k, learner_config)

    @cached_property
    def _pixels(self) -> Tensor:
        images, image_size = self.task.target_images, self.learner.config.image_size
        chunks = images.chunks(max(1, 12_800_000 // images.sample_shape.numel()))
        resized = [resize(as_channels(chunk), image_size).flatten(1) for chunk in chunks]
        return torch.cat(resized) / 255

    def partition(self, network: Classifier | None, *, first: bool) -> Tensor:
        """Return each target image's cluster ID. Without `network`, only pixels are clustered."""
        pixels = self._pixels
        if network is None:
            activations = [pixels.new_zeros(len(pixels), dim) for dim in self.activation_dims]
            weights = [1.0, 0.0, 0.0]
        else:
            chunks = [
                (features if self.projection is None else features @ self.projection, logits)
                for features, logits in network.stream(self.task.target)
            ]
            activations = [torch.cat(block).float() for block in zip(*chunks, strict=True)]
            weights = [self.pixel_weight, 1.0, 1.0]
        blocks = [pixels, *activations]
        with torch.autocast(pixels.device.type, enabled=False):
            if network is not None and self.remove_class_means:
                labels, class_count = blocks[-1].argmax(1), network.class_count
                blocks = [subtract_class_means(block, labels, class_count) for block in blocks]
            return self.learner.partition(concatenate_blocks(blocks, weights), first=first)
