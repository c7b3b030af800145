"""Networks with ImageNet or self-supervised weights, without their own classifier."""

import re
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from amean.config.settings import SMALL_NETWORKS, Backbone
from amean.errors import ConfigError, DataError
from amean.networks.hub import fetch_model_file
from amean.networks.inputs import Pixels
from amean.networks.weights import StateDict, compute_weights_file_digest, load_checkpoint

TIMM_NAMES = {
    "resnet50": "resnet50.tv_in1k",
    "dinov2_small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_base": "vit_base_patch14_dinov2.lvd142m",
}
_PINNED_REVISIONS = {
    "resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
}
_ALEXNET_SHA256_PREFIX = "7be5be79"
"""Of `IMAGENET1K_V1`. torchvision verifies it after the download."""
_SAFETENSORS_NAMES = {
    "pytorch_model.bin": "model.safetensors",
    "open_clip_pytorch_model.bin": "open_clip_model.safetensors",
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
    except Exception as error:  # network, hub and checkpoint failures share no base class
        if isinstance(error, ConfigError) or (
            isinstance(error, DataError) and not backbone.weights
        ):
            raise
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


def resolve_published_revision(name: str) -> str:
    """Identify the weights that `load_pretrained` loads for `name`: a commit hash or a digest.

    A model without a pinned revision is downloaded, and then stays at the cached revision.
    """
    if name == "alexnet":
        return _ALEXNET_SHA256_PREFIX
    if revision := _PINNED_REVISIONS.get(_resolve_timm_name(name)):
        return revision
    config = _get_timm_config(name)
    if config.get("hf_hub_id"):
        return _fetch_hub_weights(name).partition("@")[2]
    if not config.get("url"):
        raise ConfigError(f"backbone: {name} has no published weights: pass a file with --weights")
    from timm.models._hub import download_cached_file

    try:
        return compute_weights_file_digest(Path(download_cached_file(config["url"])))
    except OSError as error:
        raise DataError(
            f"cannot download {config['url']}: {error}. Pass a local copy with --weights"
        ) from error


def _fetch_hub_weights(name: str) -> str:
    """Cache the file that timm loads, and return `REPOSITORY@REVISION`."""
    config = _get_timm_config(name)
    repository, _, revision = config["hf_hub_id"].partition("@")
    revision = _PINNED_REVISIONS.get(_resolve_timm_name(name), revision)
    filename = config.get("hf_hub_filename") or "pytorch_model.bin"
    preferred = _SAFETENSORS_NAMES.get(filename, re.sub(r"\.bin$", ".safetensors", filename))
    file = fetch_model_file(repository, preferred, filename, revision=revision or None)
    return f"{repository}@{file.revision}"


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
    if weights is True and config.get("hf_hub_id"):
        options["pretrained_cfg_overlay"] = {"hf_hub_id": _fetch_hub_weights(name)}
    elif weights is True:
        resolve_published_revision(name)  # raises unless the weights can be downloaded
    elif isinstance(weights, Path):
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
