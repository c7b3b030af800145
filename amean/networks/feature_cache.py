"""Features of a frozen backbone, computed once per image and cached by pixel digest."""

import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from amean.config.settings import Backbone
from amean.data.image_set import ImageSet
from amean.data.task import release_mapped_pages
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks.build import build_backbone_input, load_backbone
from amean.networks.inputs import Pixels
from amean.networks.pretrained import TIMM_NAMES
from amean.networks.siglip import IMAGE_SIZES
from amean.networks.vector_cache import VectorCache
from amean.progress import console, progress_bar

_CACHE_VERSION = 2
"""Increment it with any change that maps the same pixels to other features."""
_CPU_BATCH_SIZE = 8
_COMMIT_SIZE = 64
_MIN_ANNOUNCED_SECONDS = 10


def build_frozen_encoder(backbone: Backbone, *, with_weights: bool = True) -> nn.Sequential:
    """Map (N, H, W, 3) uint8 images to (N, D) features."""
    network = load_backbone(backbone, with_weights=with_weights)
    return nn.Sequential(build_backbone_input(backbone), network).requires_grad_(False).eval()


def compute_weights_fingerprint(backbone: Backbone) -> str:
    if backbone.weights and Path(backbone.weights).is_file():
        return compute_digest(Path(backbone.weights).read_bytes())
    return backbone.weights or "published"


def open_feature_cache(backbone: Backbone, hardware: Hardware) -> VectorCache:
    name = TIMM_NAMES.get(backbone.name, backbone.name)
    key = compute_digest(_CACHE_VERSION, name, compute_weights_fingerprint(backbone), hardware.bf16)
    return VectorCache(f"features-{key}")


def load_network_inputs(images: ImageSet, backbone: Backbone, hardware: Hardware) -> np.ndarray:
    """The trained network's input per image: features if `backbone` is frozen, else pixels."""
    if backbone.mode != "frozen":
        return images.pixels
    cache = open_feature_cache(backbone, hardware)
    indices = {bytes(digest): index for index, digest in enumerate(images.digests)}
    features = cache.read_vectors(indices)
    if missing := [index for digest, index in indices.items() if digest not in features]:
        features |= _compute_features(cache, images, np.array(missing), backbone, hardware)
    return np.stack([features[bytes(digest)] for digest in images.digests])


def _compute_features(
    cache: VectorCache,
    images: ImageSet,
    indices: np.ndarray,
    backbone: Backbone,
    hardware: Hardware,
) -> dict[bytes, np.ndarray]:
    encoder = hardware.move_module(build_frozen_encoder(backbone))
    features: dict[bytes, np.ndarray] = {}
    # A single batch comes first, to time the backbone. On a GPU it would time the warm-up.
    chunks = np.split(indices, range(_CPU_BATCH_SIZE, len(indices), _COMMIT_SIZE))
    with progress_bar(f"Features of {backbone.name}", len(indices)) as advance:
        for chunk in chunks:
            start = time.perf_counter()
            outputs = apply_in_batches(encoder, torch.from_numpy(images.pixels[chunk]), hardware)
            if not features and hardware.device.type == "cpu":
                seconds = (time.perf_counter() - start) * len(indices) / _CPU_BATCH_SIZE
                _announce_duration(backbone, len(indices), seconds)
            computed = dict(zip(map(bytes, images.digests[chunk]), outputs.numpy(), strict=True))
            cache.write_vectors(computed)
            features |= computed
            release_mapped_pages(images.pixels)
            advance(len(chunk))
    return features


def _announce_duration(backbone: Backbone, image_count: int, seconds: float) -> None:
    if seconds < _MIN_ANNOUNCED_SECONDS:
        return
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    hint = ". --backbone dinov2_small is faster, and less accurate" * (backbone.name in IMAGE_SIZES)
    console.print(f"Expected time: about {duration} for {image_count:,} uncached images{hint}")


@torch.no_grad()
def apply_in_batches(network: nn.Module, images: Tensor, hardware: Hardware) -> Tensor:
    """Pad to a fixed batch size, so that an image's rounding does not depend on the others."""
    batch_size = _CPU_BATCH_SIZE * (1 if hardware.device.type == "cpu" else 8)
    image_size = next(layer.image_size for layer in network.modules() if isinstance(layer, Pixels))
    batch_size *= 16 if image_size <= 64 else 1
    padding = images.new_zeros(-len(images) % batch_size, *images.shape[1:])
    with hardware.autocast():
        batches = torch.cat([images, padding]).split(batch_size)
        outputs = [network(batch.to(hardware.device)).float() for batch in batches]
    return torch.cat(outputs)[: len(images)].cpu()
