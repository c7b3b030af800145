"""The samples that a run trains on, and their conversion to a `Task`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from amean.config.settings import EMBEDDINGS, Backbone
from amean.data.image_set import ImageSet
from amean.data.store import PreparedDataset
from amean.data.task import Task
from amean.errors import DataError
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.inference.metadata import FeatureSpec
from amean.networks.feature_cache import (
    compute_weights_fingerprint,
    get_inner_blocks,
    load_frozen_features,
)
from amean.networks.text_embeddings import embed_class_names
from amean.training.run_config import RunConfig

_last_features: dict[str, np.ndarray] = {}


def load_inputs(
    images: ImageSet, backbone: Backbone, hardware: Hardware, *, with_inner_blocks: bool = False
) -> np.ndarray:
    """Return the pixels or, for a frozen backbone, the features. The last features are memoised."""
    if backbone.mode != "frozen":
        return images.pixels
    features = images.pixels
    if features.ndim > 2:
        weights = compute_weights_fingerprint(backbone)
        key = compute_digest(images.digests.tobytes(), backbone.label, weights, str(hardware))
        if key not in _last_features:
            _last_features.clear()
            _last_features[key] = load_frozen_features(images, backbone, hardware)
        features = _last_features[key]
    block_count = 1 if with_inner_blocks else 1 + len(_get_inner_blocks(images, backbone))
    return features[:, : features.shape[1] // block_count]


def _get_inner_blocks(images: ImageSet, backbone: Backbone) -> tuple[int, ...]:
    spec = images.embedding_spec
    return spec.inner_blocks if spec else get_inner_blocks(backbone)


@dataclass(frozen=True)
class TrainingData:
    """Indices into `images`. There is no field for the target's class labels."""

    images: ImageSet
    source_indices: np.ndarray
    source_labels: np.ndarray
    """Indices into `class_names`."""
    class_names: list[str]
    target_indices: np.ndarray
    target_domain_labels: np.ndarray | None = None
    """For the explicit-partition ablation only."""
    target_sample_mask: np.ndarray | None = None
    """Whether each source sample is a target image that the user labelled for training."""
    class_descriptions: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def from_dataset(
        cls,
        dataset: PreparedDataset,
        source_indices: np.ndarray,
        target_indices: np.ndarray,
        *,
        with_domain_labels: bool = False,
    ) -> "TrainingData":
        """The classes are those of the source samples; a class of the target alone is unknown."""
        classes, labels = np.unique(dataset.get_labels(source_indices), return_inverse=True)
        if len(classes) < 2:
            raise DataError("a source needs images of two or more classes")
        names = [dataset.classes[index] for index in classes]
        domains = dataset.get_domain_labels(target_indices) if with_domain_labels else None
        return cls(dataset.images, source_indices, labels, names, target_indices, domains)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the source images with their labels, and of the target images."""
        images = [self.images.fingerprint(i) for i in (self.source_indices, self.target_indices)]
        parts: list[object] = [images, [self.class_names[label] for label in self.source_labels]]
        if self.target_sample_mask is not None:
            parts.append(self.target_sample_mask.tobytes())
        if self.class_descriptions:
            parts.append(dict(self.class_descriptions))
        return compute_digest(*parts)

    def remove_target_labels(self) -> "TrainingData":
        """The same data, without the labels that the user gave to target images."""
        if (mask := self.target_sample_mask) is None:
            return self
        indices, labels = self.source_indices[~mask], self.source_labels[~mask]
        return replace(self, source_indices=indices, source_labels=labels, target_sample_mask=None)

    def get_target_labels(self) -> dict[int, int]:
        """The labels that the user gave to target images, by image index."""
        if (mask := self.target_sample_mask) is None:
            return {}
        return dict(
            zip(self.source_indices[mask].tolist(), self.source_labels[mask].tolist(), strict=True)
        )

    def describe_features(self, backbone: Backbone, hardware: Hardware) -> FeatureSpec | None:
        if backbone.mode != "frozen":
            return None
        table = self.images.embedding_spec if backbone == EMBEDDINGS else None
        return FeatureSpec(
            feature_dim=load_inputs(self.images, backbone, hardware, with_inner_blocks=True).shape[
                1
            ],
            inner_blocks=list(_get_inner_blocks(self.images, backbone)),
            encoder=table.encoder if table else backbone.label,
            weights_fingerprint=table.weights_fingerprint
            if table
            else compute_weights_fingerprint(backbone),
        )

    def build_task(self, config: RunConfig, hardware: Hardware) -> Task:
        backbone, domain_labels = config.backbone, self.target_domain_labels
        inputs = load_inputs(
            self.images, backbone, hardware, with_inner_blocks=config.uses_estimator
        )
        task = Task.from_arrays(
            self.images.pixels,
            inputs if backbone.mode == "frozen" else None,
            self.source_indices,
            self.source_labels,
            self.target_indices,
            hardware.device,
        )
        return replace(
            task,
            class_count=len(self.class_names),
            class_embeddings=embed_class_names(backbone, self.class_names, self.class_descriptions),
            inner_block_count=len(_get_inner_blocks(self.images, backbone)) * config.uses_estimator,
            target_domain_labels=None if domain_labels is None else torch.from_numpy(domain_labels),
        )
