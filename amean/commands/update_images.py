"""The features or pixels that `update` fits to: stored ones, and those of new images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from amean.commands.inputs import decode_listings
from amean.commands.result_state import FEATURES_FILE, ResultState
from amean.commands.update_inputs import Image
from amean.data.embedding_rows import EmbeddingSpec, require_compatible_inputs
from amean.data.image_set import ImageSet, decode_image_set
from amean.data.labels import format_truncated_list
from amean.data.listing import Listing, get_source_key
from amean.errors import DataError
from amean.hardware import Hardware
from amean.inference.model import Model
from amean.networks.feature_cache import load_frozen_features

_CHUNK_SIZE = 4096


class ImageStore:
    def __init__(
        self,
        directory: Path,
        state: ResultState,
        model: Model,
        hardware: Hardware,
        temporary_directory: Path,
        skip_unreadable: bool,
    ) -> None:
        self._state, self._model, self._hardware = state, model, hardware
        self._temporary_directory, self._skip_unreadable = temporary_directory, skip_unreadable
        self._directory = directory
        self._new_image_sets: list[ImageSet] = []
        self.skipped: dict[str, str] = {}

    def add_images(self, listing: Listing) -> list[Image]:
        """Decode as the model does, and return the readable images."""
        require_compatible_inputs(
            {str(self._directory): self._state.embedding_spec, "the input": listing.embedding_spec}
        )
        preprocessing = self._model.metadata.preprocessing
        image_set, (part,), skipped = decode_listings(
            [listing],
            preprocessing.image_size,
            self._temporary_directory / f"new-{len(self._new_image_sets)}.npy",
            self._skip_unreadable,
            preprocessing.decoder_version,
            preprocessing.value_ranges,
        )
        self._new_image_sets.append(image_set)
        self.skipped |= skipped
        sources = list({get_source_key(item): item for item in listing.image_sources}.values())
        labels = part.labels or [""] * len(part.names)
        return [
            Image(name, image_set.digests[index], sources[index], label)
            for index, name, label in zip(part.indices, part.names, labels, strict=True)
        ]

    def build_image_set(self, images: Sequence[Image]) -> ImageSet:
        """A row per image: its features under a frozen backbone, and else its pixels."""
        metadata = self._model.metadata
        digests = np.array([image.digest for image in images], "S32")
        if not (spec := metadata.features):
            return self._decode_again(images, digests)
        features = np.empty((len(digests), spec.feature_dim), np.float32)
        is_missing = np.ones(len(digests), dtype=bool)

        def copy_rows(known_digests: np.ndarray, vectors: np.ndarray) -> None:
            rows = np.flatnonzero(is_missing & np.isin(digests, known_digests))
            order = np.argsort(known_digests)
            for chunk in np.split(rows, range(_CHUNK_SIZE, len(rows), _CHUNK_SIZE)):
                positions = np.searchsorted(known_digests, digests[chunk], sorter=order)
                features[chunk] = vectors[order[positions]]
            is_missing[rows] = False

        copy_rows(self._state.digests, self._load_features(spec.feature_dim))
        for image_set in self._new_image_sets:
            if image_set.embedding_spec:
                copy_rows(image_set.digests, image_set.pixels)
            elif (is_new := np.isin(image_set.digests, digests[is_missing])).any():
                copy_rows(image_set.digests[is_new], self._compute_features(image_set, is_new))
        return ImageSet(
            features,
            digests,
            metadata.preprocessing.value_ranges,
            EmbeddingSpec(
                spec.feature_dim, spec.encoder, spec.weights_fingerprint, tuple(spec.inner_blocks)
            ),
            metadata.preprocessing.image_size,
        )

    def _load_features(self, feature_dim: int) -> np.ndarray:
        file = self._directory / FEATURES_FILE
        try:
            features: np.ndarray = np.load(file, mmap_mode="r")
            if features.shape != (len(self._state.digests), feature_dim):
                raise ValueError(f"unexpected shape {features.shape}")
        except (OSError, ValueError, EOFError) as error:
            raise DataError(f"cannot read {file} ({error}): run `amean adapt` again") from error
        return features

    def _compute_features(self, image_set: ImageSet, mask: np.ndarray) -> np.ndarray:
        if not mask.all():
            file = self._temporary_directory / "selected.npy"
            file.unlink(missing_ok=True)
            pixels = np.lib.format.open_memmap(
                file, "w+", np.uint8, (int(mask.sum()), *image_set.pixels.shape[1:])
            )
            for position, index in enumerate(np.flatnonzero(mask)):
                pixels[position] = image_set.pixels[index]
            image_set = replace(image_set, pixels=pixels, digests=image_set.digests[mask])
        spec = self._model.metadata.features
        assert spec is not None
        return load_frozen_features(
            image_set,
            self._model.backbone,
            self._hardware,
            self._model.load_encoder,
            weights_fingerprint=spec.weights_fingerprint,
            inner_blocks=spec.inner_blocks,
        )

    def _decode_again(self, images: Sequence[Image], digests: np.ndarray) -> ImageSet:
        reason = f"{self._model.metadata.backbone} trains on pixels, so update reads every image"
        sources = [image.image_source for image in images if image.image_source is not None]
        if len(sources) < len(images):
            raise DataError(
                f"{reason}, but {self._directory} was fitted to images in memory: call `adapt` "
                "with `train_labels`"
            )
        preprocessing = self._model.metadata.preprocessing
        image_set, _ = decode_image_set(
            sources,
            preprocessing.image_size,
            self._temporary_directory / "images.npy",
            preprocessing.decoder_version,
            preprocessing.value_ranges,
        )
        if changed := [str(sources[i]) for i in np.flatnonzero(image_set.digests != digests)]:
            raise DataError(
                f"{reason}, but {len(changed):,} have moved or changed: "
                f"{format_truncated_list(changed)}. Restore the source's, and pass the target's "
                "new directory as NEW_IMAGES."
            )
        return image_set
