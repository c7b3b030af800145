"""Layers that convert stored samples to network inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.data.transforms import as_channels, centre_crop, random_crop, resize


class Pixels(nn.Module):
    """(N, H, W, 3) uint8 to normalised (N, 3, image_size, image_size).

    With `crop`, a larger image is cropped, at random in training and centrally otherwise.
    Without, the whole image is resized.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        image_size: int,
        mean: Sequence[float] = (0.5, 0.5, 0.5),
        std: Sequence[float] = (0.5, 0.5, 0.5),
        crop: bool = False,
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.crop = crop
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.crop and images.shape[1] > self.image_size:
            images = (random_crop if self.training else centre_crop)(images, self.image_size)
        return (resize(as_channels(images), self.image_size) - self.mean) / self.std

    def to_signed_unit(self, inputs: Tensor) -> Tensor:
        """Undo the normalisation, giving values in [-1, 1]."""
        return ((inputs * self.std + self.mean) / 127.5 - 1).clamp(-1, 1)


class SmallPixels(Pixels):
    """If `colour_blind`, standardize each image to zero channel means and a deviation of 0.5.

    A VAT radius then has the same effect at any contrast.
    """

    colour_blind: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__(image_size)
        self.register_buffer("colour_blind", torch.tensor(False))

    def forward(self, images: Tensor) -> Tensor:
        normalized = super().forward(images)
        centred = normalized - normalized.mean((2, 3), keepdim=True)
        scale = 0.5 * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-3).rsqrt()
        return torch.where(self.colour_blind, centred * scale, normalized)


class UnitNorm(nn.Module):
    """Frozen features scaled to length 1, so a VAT radius is a fraction of the feature norm."""

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float(), dim=1)
