"""Estimate the number of sub-targets before training."""

import torch
from torch.nn import functional as F

from amean.clustering.density_modes import find_modes
from amean.clustering.style_features import compute_style_features
from amean.data.task import Task

_MAX_IMAGES = 4096


def count_sub_targets(task: Task) -> int:
    """Count the modes of the target's style features, with added Gaussian noise.

    The noise has the covariance of the source's class means. Without it, classes with different
    styles would count as sub-targets, and be aligned with each other.
    """
    generator = torch.Generator().manual_seed(0)
    source_indices, target_indices = (
        torch.randperm(len(dataset), generator=generator)[:_MAX_IMAGES]
        for dataset in (task.source, task.target)
    )
    labels = task.source_labels[source_indices].unique(return_inverse=True)[1]
    source_styles = compute_style_features(task.source_images.subset(source_indices))
    means = F.normalize(F.one_hot(labels).float().T, p=1) @ source_styles
    coefficients = torch.randn(len(target_indices), len(means), generator=generator)
    noise = coefficients @ (means - means.mean(0)) / len(means) ** 0.5
    target_styles = compute_style_features(task.target_images.subset(target_indices))
    return int(find_modes(target_styles + noise).max()) + 1
