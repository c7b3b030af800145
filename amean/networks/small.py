"""Networks that train from scratch on 32 x 32 images."""

from itertools import pairwise

from torch import Tensor, nn

from amean.networks.classifier import Classifier
from amean.networks.inputs import SmallPixels

IMAGE_SIZE = 32


class _Flatten(nn.Module):
    """Flatten in channels-last order, which copies nothing."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class _Unflatten(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.view(-1, 8, 8, 64).permute(0, 3, 1, 2)


def lenet(class_count: int) -> Classifier:
    """Backbone-1, after Ganin et al. (2016). Pooling before ReLU gives the same values faster."""
    extractor = nn.Sequential(
        nn.Conv2d(3, 32, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(32, 48, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        _Flatten(),
        nn.Linear(48 * 5 * 5, 100),
        nn.ReLU(),
    )
    head = nn.Sequential(nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, class_count))
    return Classifier(SmallPixels(IMAGE_SIZE), extractor, head, 100, class_count)


class _Magnitude(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.abs()


def quicknet(class_count: int) -> Classifier:
    """Five convolutions, sized to learn in a minute on a CPU.

    The first is followed by an absolute value, so it is initially invariant to inversion of the
    image. Its bias can remove that invariance.
    """
    layers = [nn.Conv2d(3, 24, 5, stride=2, padding=2), _Magnitude(), nn.BatchNorm2d(24)]
    for index, (in_channels, out_channels) in enumerate(pairwise((24, 32, 64, 96, 96))):
        layers.append(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False))
        layers += [nn.MaxPool2d(2)] * (index % 2 == 0)
        layers += [nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    extractor = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Classifier(
        SmallPixels(IMAGE_SIZE), extractor, nn.Linear(96, class_count), 96, class_count
    )


def _build_blocks(channels: int) -> list[nn.Module]:
    return [
        layer
        for width in (channels, 64, 64)
        for layer in (
            nn.Conv2d(width, 64, 3, padding=1, bias=False),
            nn.BatchNorm2d(64),
            nn.LeakyReLU(0.1, inplace=True),
        )
    ]


class _InstanceNorm(nn.Module):
    """`nn.InstanceNorm2d`, except that it keeps the channels-last layout."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((2, 3), keepdim=True)
        return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()


def convnet(class_count: int) -> Classifier:
    """Backbone-2, after Shu et al. (2018)."""
    extractor = nn.Sequential(
        _InstanceNorm(),
        *_build_blocks(3),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.5),
        *_build_blocks(64),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.5),
        _Flatten(),
    )
    head = nn.Sequential(
        _Unflatten(),
        *_build_blocks(64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, class_count),
    )
    return Classifier(SmallPixels(IMAGE_SIZE), extractor, head, 64 * 8 * 8, class_count)
