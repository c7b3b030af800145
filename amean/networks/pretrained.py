"""Networks with ImageNet or self-supervised weights, without their own classifier."""

import re
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from amean.config.settings import SMALL_NETWORKS, Backbone
from amean.errors import ConfigError, DataError
from amean.networks.inputs import Pixels
from amean.networks.weights import StateDict, load_checkpoint

TIMM_NAMES = {
    "resnet50": "resnet50.tv_in1k",
    "dinov2_small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_base": "vit_base_patch14_dinov2.lvd142m",
}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PAPER_CROP_SIZE = 227
_ALEXNET_FEATURE_DIM = 4096


class Pretrained(nn.Module):
    """Maps normalised images to (N, feature_dim) features. It has its own learning rate."""

    def __init__(self, network: nn.Module, feature_dim: int) -> None:
        super().__init__()
        self.network = network
        self.feature_dim = feature_dim

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.network(inputs)
        return features


def build_input_layer(backbone: Backbone) -> Pixels:
    """The backbone's input size and normalisation. Needs no weights."""
    config = _IMAGENET if backbone.name == "alexnet" else _get_timm_config(backbone.name)
    is_fine_tuned = backbone.mode == "fine-tuned"
    image_size = config.get("input_size", (224,))[-1]
    if is_fine_tuned and backbone.name in ("alexnet", "resnet50"):
        image_size = _PAPER_CROP_SIZE
    return Pixels(int(image_size), config["mean"], config["std"], crop=is_fine_tuned)


def load_pretrained(backbone: Backbone, *, with_weights: bool = True) -> Pretrained:
    """Build the backbone. Raises `DataError` unless its weights set every parameter."""
    if with_weights and backbone.weights and not Path(backbone.weights).is_file():
        raise DataError(f"the weights file {backbone.weights} does not exist")
    build = _build_alexnet if backbone.name == "alexnet" else partial(_build_timm, backbone.name)
    try:
        if not with_weights or not backbone.weights:
            network = build(with_weights)
        elif backbone.weights.endswith(".npz") and backbone.name != "alexnet":
            network = _build_timm(backbone.name, Path(backbone.weights))
        else:
            network = load_checkpoint(Path(backbone.weights), build)
    except ConfigError:
        raise
    except Exception as error:  # network, hub and checkpoint failures share no base class
        origin = backbone.weights or "the network; pass a local weights file instead"
        raise DataError(f"cannot load {backbone.name}'s weights from {origin}: {error}") from error
    if backbone.name == "alexnet":
        return Pretrained(network, _ALEXNET_FEATURE_DIM)
    feature_dim: Any = getattr(network, "head_hidden_size", None) or network.num_features
    return Pretrained(network, feature_dim)


def validate_backbone(backbone: Backbone) -> None:
    """Check the name, the weights and the output shape, before any image is decoded."""
    image_size = build_input_layer(backbone).image_size
    if not backbone.weights and backbone.name in ("alexnet", *TIMM_NAMES):
        return
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        pretrained = load_pretrained(backbone).eval()
        try:
            shape = tuple(pretrained(torch.zeros(1, 3, image_size, image_size)).shape)
        except Exception as error:  # a model's own input checks raise any type
            raise ConfigError(
                f"backbone: {backbone.name} fails on a {image_size}x{image_size} RGB image: {error}"
            ) from error
    if shape != (1, pretrained.feature_dim):
        raise ConfigError(
            f"backbone: {backbone.name} must return one vector of {pretrained.feature_dim} "
            f"features per image, but returns shape {shape}"
        )


def _resolve_timm_name(name: str) -> str:
    """Return the name in timm's registry, from which a stored model is rebuilt offline."""
    registry_name = re.sub(r"^hf[-_]hub:timm/", "", TIMM_NAMES.get(name, name))
    if ":" in registry_name or "@" in registry_name:
        raise ConfigError(
            f"backbone: {name!r} is not in timm's registry. Name its architecture, such as "
            "resnet50, and pass its weights file with --weights"
        )
    if (architecture := registry_name.partition(".")[0]).endswith("_enc"):
        raise ConfigError(
            f"backbone: {name!r} returns a feature per token. Use a pooled model, such as "
            f"{architecture.removesuffix('_enc')}"
        )
    return registry_name


def _get_timm_config(name: str) -> dict[str, Any]:
    import timm

    timm_name = _resolve_timm_name(name)
    try:
        config = timm.models.get_pretrained_cfg(timm_name) if timm.is_model(timm_name) else None
    except (RuntimeError, ValueError):  # a known architecture with an unknown tag, or a path
        config = None
    if config is None:
        names = [*SMALL_NETWORKS, "alexnet", *TIMM_NAMES, "siglip2_base"]
        raise ConfigError(f"backbone: {name!r} is not {', '.join(names)} or a timm model's name")
    # DINOv2's default of 518 pixels costs five times as much as 224.
    values: dict[str, Any] = config.to_dict()
    return values | ({"input_size": (3, 224, 224)} if "dinov2" in timm_name else {})


def _build_timm(name: str, weights: bool | StateDict | Path) -> nn.Module:
    """`weights` is False for none, True for the published ones, or the Path of a JAX archive."""
    import timm

    timm_name, config = _resolve_timm_name(name), _get_timm_config(name)
    options: dict[str, Any] = (
        {"img_size": config["input_size"][-1]} if "dinov2" in timm_name else {}
    )
    if weights is True and not any(config.get(key) for key in ("url", "file", "hf_hub_id")):
        raise ConfigError(f"backbone: {name} has no published weights: pass a file with --weights")
    if isinstance(weights, Path):
        options["pretrained_cfg_overlay"] = {"file": str(weights)}
    elif not isinstance(weights, bool):
        options["pretrained_cfg_overlay"] = {"state_dict": weights}
    network: nn.Module = timm.create_model(
        timm_name, pretrained=weights is not False, num_classes=0, **options
    )
    return network


def _build_alexnet(weights: bool | StateDict) -> nn.Module:
    from torchvision.models import alexnet

    network: Any = alexnet(weights="IMAGENET1K_V1" if weights is True else None)
    network.classifier[-1] = nn.Identity()
    if not isinstance(weights, bool):
        network.load_state_dict(weights, strict=False)
    return cast(nn.Module, network)
