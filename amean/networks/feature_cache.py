"""Features of a frozen backbone, computed once per image and cached by pixel digest."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from amean.config.settings import EMBEDDINGS, Backbone
from amean.data.image_set import ImageSet
from amean.data.task import release_mapped_pages
from amean.errors import DataError
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks import siglip
from amean.networks.build import build_backbone_input, load_backbone
from amean.networks.inputs import Pixels
from amean.networks.pretrained import TIMM_NAMES, resolve_published_revision
from amean.networks.vector_cache import VectorCache
from amean.networks.weights import compute_weights_file_digest
from amean.progress import console, progress_bar

_CACHE_VERSION = 3
"""Increment it with any change that maps the same pixels to other features."""
_CPU_BATCH_SIZE = 8
_COMMIT_SIZE = 64
_READ_SIZE = 4096
_MIN_ANNOUNCED_SECONDS = 10


def get_inner_blocks(backbone: Backbone) -> tuple[int, ...]:
    """The numbers of the blocks whose pooled outputs follow the final features."""
    return siglip.INNER_BLOCKS if siglip.supports_zero_shot(backbone) else ()


def build_frozen_encoder(
    backbone: Backbone, *, with_weights: bool = True, inner_blocks: Sequence[int] = ()
) -> nn.Sequential:
    """Map (N, H, W, 3) uint8 images to (N, (1 + len(inner_blocks)) * D) features."""
    network = load_backbone(backbone, with_weights=with_weights)
    if inner_blocks:
        network = siglip.InnerBlockFeatures(network, inner_blocks)
    return nn.Sequential(build_backbone_input(backbone), network).requires_grad_(False).eval()


def compute_weights_fingerprint(backbone: Backbone) -> str:
    """The digest of the weights file, or the revision of the published weights."""
    if backbone.weights:
        file = Path(backbone.weights)
        return compute_weights_file_digest(file) if file.is_file() else backbone.weights
    if backbone.mode == "scratch" or backbone == EMBEDDINGS:
        return "none"
    if backbone.name in siglip.IMAGE_SIZES:
        return siglip.REVISION
    return resolve_published_revision(backbone.name)


def open_feature_cache(
    backbone: Backbone,
    hardware: Hardware,
    *,
    weights_fingerprint: str | None = None,
    inner_blocks: Sequence[int] | None = None,
) -> VectorCache:
    """The keys are pixel digests, and the values are rows of `load_frozen_features`."""
    key = compute_digest(
        _CACHE_VERSION,
        TIMM_NAMES.get(backbone.name, backbone.name),
        weights_fingerprint or compute_weights_fingerprint(backbone),
        list(get_inner_blocks(backbone) if inner_blocks is None else inner_blocks),
        hardware.bf16,
    )
    return VectorCache(f"features-{key}")


def load_network_inputs(images: ImageSet, backbone: Backbone, hardware: Hardware) -> np.ndarray:
    """The trained network's input per image: final features of a frozen `backbone`, else pixels."""
    if backbone.mode != "frozen":
        return images.pixels
    features = load_frozen_features(images, backbone, hardware)
    feature_dim = features.shape[1] // (1 + len(get_inner_blocks(backbone)))
    return np.ascontiguousarray(features[:, :feature_dim])


def load_frozen_features(
    images: ImageSet,
    backbone: Backbone,
    hardware: Hardware,
    build_encoder: Callable[[], nn.Module] | None = None,
    *,
    weights_fingerprint: str | None = None,
    inner_blocks: Sequence[int] | None = None,
    show_progress: bool = True,
) -> np.ndarray:
    """(N, (1 + len(inner_blocks)) * D) float32: the final features, then those of each block.

    Args:
        build_encoder: returns the result of `build_frozen_encoder` for `inner_blocks`. It is called
            only if an image is not cached. By default, the weights of `backbone` are loaded.
        weights_fingerprint: identifies the encoder's weights. By default, those of `backbone`.
        inner_blocks: by default, `get_inner_blocks(backbone)`.
    """
    blocks = get_inner_blocks(backbone) if inner_blocks is None else inner_blocks
    cache = open_feature_cache(
        backbone, hardware, weights_fingerprint=weights_fingerprint, inner_blocks=blocks
    )
    build_encoder = build_encoder or partial(build_frozen_encoder, backbone, inner_blocks=blocks)
    indices: dict[bytes, list[int]] = {}
    for index, digest in enumerate(images.digests):
        indices.setdefault(bytes(digest), []).append(index)
    keys = list(indices)

    def compute_missing_features() -> Iterator[dict[bytes, np.ndarray]]:
        if indices:
            missing = np.array([duplicates[0] for duplicates in indices.values()])
            encoder = hardware.move_module(build_encoder())
            chunks = _compute_features(encoder, cache, images, missing, hardware)
            if show_progress:
                chunks = _report_progress(chunks, len(missing), backbone, hardware)
            yield from chunks

    cached = (cache.read_vectors(keys[i : i + _READ_SIZE]) for i in range(0, len(keys), _READ_SIZE))
    features = np.empty((0, 0), np.float32)
    for vectors in chain(cached, compute_missing_features()):
        for key, vector in vectors.items():
            if not len(features):
                features = np.empty((len(images.digests), len(vector)), np.float32)
            features[indices.pop(key)] = vector
    return features


def _compute_features(
    encoder: nn.Module,
    cache: VectorCache,
    images: ImageSet,
    indices: np.ndarray,
    hardware: Hardware,
) -> Iterator[dict[bytes, np.ndarray]]:
    """The first chunk is a single CPU batch, which times the backbone."""
    first_size = _CPU_BATCH_SIZE if hardware.device.type == "cpu" else _COMMIT_SIZE
    for chunk in np.split(indices, range(first_size, len(indices), _COMMIT_SIZE)):
        outputs = apply_in_batches(encoder, torch.from_numpy(images.pixels[chunk]), hardware)
        if not outputs.isfinite().all():
            raise DataError("the backbone's weights are damaged: its outputs are not finite")
        vectors = dict(zip(map(bytes, images.digests[chunk]), outputs.numpy(), strict=True))
        cache.write_vectors(vectors)
        release_mapped_pages(images.pixels)
        yield vectors


def _report_progress(
    chunks: Iterator[dict[bytes, np.ndarray]],
    image_count: int,
    backbone: Backbone,
    hardware: Hardware,
) -> Iterator[dict[bytes, np.ndarray]]:
    """On a GPU no duration is announced, since the first chunk would time the warm-up."""
    start = time.perf_counter()
    with progress_bar(f"Features of {backbone.name}", image_count) as advance:
        for index, vectors in enumerate(chunks):
            if index == 0 and hardware.device.type == "cpu":
                seconds = (time.perf_counter() - start) * image_count / _CPU_BATCH_SIZE
                _announce_duration(backbone, image_count, seconds)
            advance(len(vectors))
            yield vectors


def _announce_duration(backbone: Backbone, image_count: int, seconds: float) -> None:
    if seconds < _MIN_ANNOUNCED_SECONDS:
        return
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    is_siglip = backbone.name in siglip.IMAGE_SIZES
    hint = ". --backbone dinov2_small is faster, and less accurate" * is_siglip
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
