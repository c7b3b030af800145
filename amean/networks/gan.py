"""The generator and the two-headed critic of Generate To Adapt."""

from itertools import pairwise

from torch import nn


def build_image_generator(input_dim: int, width: int, image_size: int) -> nn.Module:
    """(N, input_dim) to (N, 3, image_size, image_size) in [-1, 1], for a size of 32 or 64."""
    widths = [8 * width] * (image_size // 32) + [4 * width, 2 * width, width]
    # The first transposed convolution, from 1 x 1 to 2 x 2, is a dense layer.
    layers: list[nn.Module] = [
        nn.Linear(input_dim, 4 * widths[0], bias=False),
        nn.Unflatten(1, (widths[0], 2, 2)),
    ]
    for in_channels, out_channels in pairwise([*widths, 3]):
        upsampling = nn.ConvTranspose2d(
            in_channels, out_channels, 4, stride=2, padding=1, bias=False
        )
        layers += [nn.BatchNorm2d(in_channels), nn.ReLU(), upsampling]
    return nn.Sequential(*layers, nn.Tanh())


def build_image_critic(output_dim: int, width: int, image_size: int) -> nn.Module:
    widths = [3, width, 2 * width] + [4 * width] * (image_size // 32) + [2 * width]
    pools = [2] * (len(widths) - 2) + [4]
    layers: list[nn.Module] = []
    for (in_channels, out_channels), pool in zip(pairwise(widths), pools, strict=True):
        convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.MaxPool2d(pool), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1], output_dim))


def build_dense_network(input_dim: int, width: int, output_dim: int) -> nn.Module:
    """Build the generator or the critic for cached features."""
    return nn.Sequential(
        nn.Linear(input_dim, width), nn.LeakyReLU(0.2), nn.Linear(width, output_dim)
    )
