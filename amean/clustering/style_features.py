"""Low-level image statistics that depend on an image's style more than on its class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.data.task import IndexedDataset
from amean.data.transforms import as_channels, resize

_MAX_IMAGE_SIZE = 64


def _compute_rms(images: Tensor) -> Tensor:
    return images.square().mean((1, 2, 3)).sqrt()


def _compute_chunk_features(stored: Tensor) -> Tensor:
    image_size = min(_MAX_IMAGE_SIZE, max(8, stored.shape[1]))
    images = resize(as_channels(stored), image_size) / 127.5 - 1
    grey = images.mean(1, keepdim=True)
    colour = images - grey
    border = torch.cat([grey[:, 0, [0, -1]].flatten(1), grey[:, 0, :, [0, -1]].flatten(1)], dim=1)
    contrast = grey.std((1, 2, 3)) + 0.02
    offsets = [border.mean(1), *colour.mean((2, 3))[:, [0, 2]].T]
    magnitudes = [border.std(1) + 0.05, contrast, _compute_rms(colour) + 0.02]
    for kernel_size in (3, 5):
        blurred = F.avg_pool2d(grey, kernel_size, 1, kernel_size // 2, count_include_pad=False)
        magnitudes.append(_compute_rms(grey - blurred) / contrast + 0.01)
        grey = blurred
    return torch.stack([*offsets, *map(torch.log, magnitudes)], dim=1)


def compute_style_features(images: IndexedDataset) -> Tensor:
    """(N, 8) on the host: background level, tint, clutter, contrast, saturation and sharpness."""
    value_count = images.sample_shape.numel()
    with torch.autocast(images.device.type, enabled=False):
        return torch.cat(
            [*map(_compute_chunk_features, images.chunks(1 + 1_000_000 // value_count))]
        ).cpu()
