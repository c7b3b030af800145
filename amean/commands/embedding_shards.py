"""The jobs of `amean embed`. A shard is a file with the embeddings of consecutive images."""

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from torch import nn

from amean.config.settings import Backbone, Precision
from amean.data.image_set import ImageSet, compute_pixel_digest, decode_chunks
from amean.data.images import DECODER_VERSION, ImageSource
from amean.errors import DataError
from amean.files import compute_digest, write_atomically
from amean.hardware import choose_hardware
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import (
    build_frozen_encoder,
    get_inner_blocks,
    load_frozen_features,
)

SHARD_SIZE = 256


@dataclass(frozen=True)
class EncoderSpec:
    """Everything that an image's embedding depends on."""

    backbone: Backbone
    weights_fingerprint: str
    precision: Precision
    value_ranges: dict[str, list[float]]


@dataclass(frozen=True)
class Shard:
    file: Path
    start: int
    """The index of the first image in the listing."""
    image_sources: Sequence[ImageSource]

    def read_vectors(self) -> np.ndarray:
        """A row per readable image."""
        with np.load(self.file) as arrays:
            return np.asarray(arrays["vectors"])

    def read_failures(self) -> dict[int, str]:
        """The reason for each unreadable image, by index in the listing."""
        with np.load(self.file) as arrays:
            return dict(zip(arrays["indices"].tolist(), arrays["reasons"].tolist(), strict=True))

    def is_complete(self) -> bool:
        """An unreadable image is retried, since its cause may have been transient."""
        return self.file.exists() and not self.read_failures()


@dataclass(frozen=True)
class EmbeddingJob:
    spec: EncoderSpec
    shards: Sequence[Shard]

    @property
    def image_count(self) -> int:
        return sum(len(shard.image_sources) for shard in self.shards)


def list_shards(
    image_sources: Sequence[ImageSource], spec: EncoderSpec, directory: Path
) -> list[Shard]:
    """A shard's file name changes with `spec`, and with any of its image files."""
    spec_key = [repr(spec), get_inner_blocks(spec.backbone), DECODER_VERSION]
    shards = []
    for start in range(0, len(image_sources), SHARD_SIZE):
        sources = [
            source.absolute() if isinstance(source, Path) else source
            for source in image_sources[start : start + SHARD_SIZE]
        ]
        key = compute_digest(spec_key, start, [_get_file_version(source) for source in sources])
        shards.append(Shard(directory / f"{key}.npz", start, sources))
    return shards


def _get_file_version(source: ImageSource) -> object:
    """An image that is not a file has a unique version, and resumes from the feature cache."""
    if not isinstance(source, Path) or not os.path.exists(source):
        return uuid.uuid4().hex
    status = source.stat()
    return [str(source), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@lru_cache(maxsize=1)
def load_encoder(backbone: Backbone, weights_fingerprint: str) -> nn.Module:
    """Memoised, since a worker runs many jobs. `weights_fingerprint` is part of the key."""
    return build_frozen_encoder(backbone, inner_blocks=get_inner_blocks(backbone))


def run_embedding_job(job: EmbeddingJob, device: str, advance: Callable[[int], None]) -> None:
    spec, hardware = job.spec, choose_hardware(device, job.spec.precision)
    image_size = get_stored_size(spec.backbone)
    for shard in job.shards:
        if not shard.is_complete():  # a retried job keeps its earlier shards
            chunks = decode_chunks(shard.image_sources, image_size, value_ranges=spec.value_ranges)
            results = [result for chunk in chunks for result in chunk]
            pixels = [result for result in results if not isinstance(result, DataError)]
            errors = {i: e for i, e in enumerate(results, shard.start) if isinstance(e, DataError)}
            digests = np.array([compute_pixel_digest(image) for image in pixels], "S32")
            vectors = load_frozen_features(
                ImageSet(np.array(pixels), digests),
                spec.backbone,
                hardware,
                partial(load_encoder, spec.backbone, spec.weights_fingerprint),
                weights_fingerprint=spec.weights_fingerprint,
                show_progress=False,
            )
            with write_atomically(shard.file) as temporary_file:
                reasons = [str(error) for error in errors.values()]
                np.savez(temporary_file, vectors=vectors, indices=list(errors), reasons=reasons)
        advance(len(shard.image_sources))
