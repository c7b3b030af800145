"""Image transforms that act on a whole batch at once."""

import torch
from torch import Tensor
from torch.nn import functional as F


def as_channels(images: Tensor) -> Tensor:
    """(N, H, W, 3) uint8 to (N, 3, H, W) floats from 0 to 255, channels-last in memory."""
    return images.permute(0, 3, 1, 2).float()


def resize(images: Tensor, image_size: int) -> Tensor:
    """Resize (N, C, H, W) floats to a square, by area averaging for a factor of 2 or more."""
    if images.shape[-2:] == (image_size, image_size):
        return images
    if images.shape[-1] >= 2 * image_size:
        if images.is_mps:  # before torch 2.16, MPS pools only by whole factors
            return F.adaptive_avg_pool2d(images.cpu(), image_size).to(images.device)
        return F.adaptive_avg_pool2d(images, image_size)
    return F.interpolate(images, size=(image_size, image_size), mode="bilinear")


def random_crop(images: Tensor, image_size: int) -> Tensor:
    """Crop at an independent random offset from each of the square (N, H, W, 3) images."""
    count, device = len(images), images.device
    top, left = torch.randint(images.shape[1] - image_size + 1, (2, count), device=device)
    windows = images.unfold(1, image_size, 1).unfold(2, image_size, 1).permute(0, 1, 2, 4, 5, 3)
    return windows[torch.arange(count, device=device), top, left].contiguous()


def centre_crop(images: Tensor, image_size: int) -> Tensor:
    start = (images.shape[1] - image_size) // 2
    return images[:, start : start + image_size, start : start + image_size]
