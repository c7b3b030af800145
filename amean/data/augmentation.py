"""Batched random augmentation of small images. Images are (N, 3, H, W) in [-1, 1]."""

from collections.abc import Callable
from typing import Concatenate

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.data.task import IndexedDataset
from amean.data.transforms import as_channels


def sample_uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(len(images), *shape, device=images.device)


def apply_random_affine(images: Tensor) -> Tensor:
    """Scale, rotate, shear and translate each image, without reflection."""
    scale = (sample_uniform(images, -0.3, 0.25, 1) + sample_uniform(images, -0.15, 0.15, 2)).exp()
    linear = torch.diag_embed(scale) + sample_uniform(images, -0.25, 0.25, 2, 2) * (
        1 - torch.eye(2, device=images.device)
    )
    matrix = torch.cat([linear, sample_uniform(images, -0.15, 0.15, 2, 1)], dim=2)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def apply_random_blur(images: Tensor) -> Tensor:
    """Blend about half of the images with a copy at a third of the resolution."""
    blurred = F.interpolate(F.avg_pool2d(images, 3), images.shape[-2:], mode="bilinear")
    return images.lerp(blurred, sample_uniform(images, -1, 1.5, 1, 1, 1).clamp(0, 1))


def jitter_brightness_contrast(images: Tensor) -> Tensor:
    """Scale the contrast by U(0.6, 1.3) and shift the brightness by U(-0.2, 0.2)."""
    mean = images.mean((1, 2, 3), keepdim=True)
    contrast, shift = (
        sample_uniform(images, 0.6, 1.3, 1, 1, 1),
        sample_uniform(images, -0.2, 0.2, 1, 1, 1),
    )
    return ((images - mean) * contrast + mean + shift).clamp(-1, 1)


def apply_random_colour_mixing(images: Tensor) -> Tensor:
    """Mix the channels, invert half of the images, and give each a new contrast and tint."""
    sign = sample_uniform(images, -1, 1, 1, 1).sign()
    gain = sign * sample_uniform(images, 0.2, 1.1, 1, 1) * sample_uniform(images, 0.4, 1.2, 3, 1)
    mixing = gain * (3 * sample_uniform(images, 0, 1, 3, 3)).softmax(2)
    mixed = (mixing @ images.flatten(2)).view(images.shape)
    max_offset = (1 - gain.abs()).clamp_min(0.1)[..., None]
    return (mixed + max_offset * sample_uniform(images, -1, 1, 3, 1, 1)).clamp(-1, 1)


def use_stored_layout[**P](
    augment: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Adapt an augmentation to stored images: (N, H, W, 3), from 0 to 255."""

    def wrapped(stored: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        with torch.autocast(stored.device.type, enabled=False):
            augmented = augment(as_channels(stored) / 127.5 - 1, *args, **kwargs)
        return ((augmented + 1) * 127.5).permute(0, 2, 3, 1).contiguous()

    return wrapped


@use_stored_layout
def apply_weak_augmentation(images: Tensor, *, keep_colour: bool) -> Tensor:
    warped = apply_random_blur(apply_random_affine(images))
    return jitter_brightness_contrast(warped) if keep_colour else apply_random_colour_mixing(warped)


def is_colour_predictive(images: IndexedDataset, labels: Tensor) -> bool:
    """Whether tint and background brightness differ between the classes of labelled images.

    True if the classes explain over 5% of the variance of any of them, beyond chance.
    """
    indices = torch.arange(0, len(images), len(images) // 4096 + 1)
    pixels = images.gather_samples(indices).float()
    labels = labels[indices].unique(return_inverse=True)[1].to(pixels.device)
    mean = pixels.mean((1, 2))
    corners = pixels[:, [0, 0, -1, -1], [0, -1, 0, -1]].mean((1, 2))
    statistics = torch.cat([mean - mean.mean(1, keepdim=True), corners[:, None]], dim=1)
    membership = F.one_hot(labels).float()
    residuals = statistics - (membership.T @ statistics / membership.sum(0)[:, None])[labels]
    within_variance = residuals.square().sum(0) / max(1, len(labels) - membership.shape[1])
    total_variance = statistics.var(0, correction=int(len(labels) > 1))
    # Differences under 3 grey levels are compression noise, whatever they correlate with.
    return bool((total_variance - within_variance > 0.05 * total_variance + 9).any())
