"""Strong augmentation of small images, which extends `amean.data.augmentation`.

Most of it changes the background and the strokes, so it applies only if colour does not predict the
class. Images are (N, 3, H, W) in [-1, 1], in random order: a slice is a random sample.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.data.augmentation import (
    apply_random_affine,
    apply_random_blur,
    apply_random_colour_mixing,
    jitter_brightness_contrast,
    sample_uniform,
    use_stored_layout,
)

_MAX_CELL_COUNT = 8


def _sample_noise_field(images: Tensor, cell_count: Tensor | int, chroma_scale: float) -> Tensor:
    """Return Gaussian noise on a square grid of `cell_count` cells a side, upsampled bilinearly.

    The interpolation is a matrix product, so that no shape depends on `cell_count`.
    """
    image_size, device = images.shape[-1], images.device
    noise = torch.randn(len(images), 4, _MAX_CELL_COUNT, _MAX_CELL_COUNT, device=device)
    coarse = torch.add(noise[:, :1], noise[:, 1:], alpha=chroma_scale)
    centres = (torch.arange(image_size, device=device) + 0.5) * cell_count / image_size - 0.5
    positions = centres.clamp_min(0).clamp_max(cell_count - 1)
    distances = positions[:, None] - torch.arange(_MAX_CELL_COUNT, device=device)
    weights = (1 - distances.abs()).clamp_min(0)
    return weights @ coarse @ weights.T


def add_edge_distractors(images: Tensor) -> Tensor:
    """Add strips of other images' foregrounds at the left and right edges."""
    image_size, device = images.shape[-1], images.device
    border = torch.cat([images[..., 0], images[..., -1], images[:, :, 0], images[:, :, -1]], dim=2)
    foreground = images - border.sort(2).values[:, :, border.shape[2] // 2, None, None]
    shift, width = image_size * torch.randint(13, 22, (), device=device) // 32, image_size * 9 // 32
    columns = shift + torch.arange(width, device=device)
    mask = sample_uniform(images, 0, 1, 2, 1, 1, 1) < 0.7
    left, right = foreground[..., columns], foreground[..., (image_size - 1 - columns).flip(0)]
    result = images.clone()
    result[..., :width] += mask[:, 0] * left.roll(1, 0)
    result[..., -width:] += mask[:, 1] * right.roll(2, 0)
    return result.clamp(-1, 1)


def apply_random_morphology(images: Tensor) -> Tensor:
    """Blend each image with its 3 x 3 dilation or erosion."""
    sign = sample_uniform(images, -1, 1, 1, 1, 1).sign()
    filtered = sign * F.max_pool2d(sign * images, 3, stride=1, padding=1)
    return images.lerp(filtered, sample_uniform(images, 0.3, 1, 1, 1, 1))


def apply_random_solarization(images: Tensor) -> Tensor:
    """Return |image - threshold| - 1, with a random threshold that varies smoothly in space."""
    cell_count = torch.randint(2, _MAX_CELL_COUNT + 1, (), device=images.device)
    noise = _sample_noise_field(images, cell_count, 0.4) * sample_uniform(images, 0, 0.5, 1, 1, 1)
    colour = sample_uniform(images, -0.6, 0.6, 1, 1, 1) + sample_uniform(images, -0.5, 0.5, 3, 1, 1)
    return (images - (noise + colour).clamp(-1, 1)).abs() - 1


def add_random_shading(images: Tensor, max_strength: float) -> Tensor:
    """Add low-frequency noise, of up to `max_strength` times the image's standard deviation."""
    variance = (images - images.mean((2, 3), keepdim=True)).square().mean((1, 2, 3), keepdim=True)
    strength = (
        max_strength * variance.sqrt() * sample_uniform(images, -0.3, 1, 1, 1, 1).clamp_min(0)
    )
    return images.addcmul(strength, _sample_noise_field(images, 4, 0.5))


@use_stored_layout
def apply_strong_augmentation(
    images: Tensor, *, keep_colour: bool, add_distractors: bool
) -> Tensor:
    if keep_colour:
        return add_random_shading(
            jitter_brightness_contrast(apply_random_blur(apply_random_affine(images))), 0.3
        )
    if add_distractors:
        images[::2] = add_edge_distractors(images[::2])
    images = apply_random_affine(images).contiguous(memory_format=torch.channels_last)
    images[: len(images) // 4 + 1] = apply_random_morphology(images[: len(images) // 4 + 1])
    images = apply_random_blur(images)
    coloured = apply_random_colour_mixing(images)
    coloured[::3] = apply_random_solarization(images[::3])
    return add_random_shading(coloured, 0.7)
