"""Build a backbone, its input layer and its classifier from the backbone's name."""

from torch import Tensor, nn

from amean.config.settings import Backbone
from amean.networks import siglip, small
from amean.networks.classifier import Classifier
from amean.networks.inputs import Pixels, UnitNorm
from amean.networks.pretrained import Pretrained, build_input_layer, load_pretrained

BOTTLENECK = 256
_SMALL = {"lenet": small.lenet, "convnet": small.convnet, "quicknet": small.quicknet}


class _Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor


def load_backbone(backbone: Backbone, *, with_weights: bool = True) -> Pretrained:
    if backbone.name not in siglip.IMAGE_SIZES:
        return load_pretrained(backbone, with_weights=with_weights)
    encoder = siglip.build_image_encoder(backbone, with_weights=with_weights)
    return Pretrained(encoder, siglip.ARCHITECTURE["embed_dim"])


def build_backbone_input(backbone: Backbone) -> Pixels:
    if backbone.name not in siglip.IMAGE_SIZES:
        return build_input_layer(backbone)
    return Pixels(siglip.IMAGE_SIZES[backbone.name], crop=backbone.mode == "fine-tuned")


def build_classifier(
    backbone: Backbone, class_count: int, feature_dim: int, *, with_weights: bool = True
) -> Classifier:
    """The network that training updates.

    Under a frozen backbone it is only a head, on cached features of `feature_dim` dimensions.
    """
    if backbone.mode == "scratch":
        return _SMALL[backbone.name](class_count)
    inputs: nn.Module
    trunk: nn.Module
    if backbone.mode == "frozen":
        inputs, trunk = UnitNorm(), _Scale(feature_dim**0.5)
    else:
        trunk = load_backbone(backbone, with_weights=with_weights)
        inputs, feature_dim = build_backbone_input(backbone), trunk.feature_dim
    bottleneck = nn.Linear(feature_dim, BOTTLENECK), nn.ReLU()
    head = nn.Sequential(nn.Dropout(), nn.Linear(BOTTLENECK, class_count))
    return Classifier(inputs, nn.Sequential(trunk, *bottleneck), head, BOTTLENECK, class_count)


def build_linear_classifier(class_count: int, feature_dim: int) -> Classifier:
    """A linear map of unit-length frozen features, as `zero_shot` uses."""
    head = nn.Linear(feature_dim, class_count, bias=False)
    return Classifier(UnitNorm(), nn.Identity(), head, feature_dim, class_count)


def get_stored_size(backbone: Backbone) -> int:
    """The image size to decode at: the input size, plus a crop margin when fine-tuning."""
    if backbone.mode == "scratch":
        return small.IMAGE_SIZE
    image_size = build_backbone_input(backbone).image_size
    return image_size if backbone.mode == "frozen" else 32 * round(image_size / 28)
