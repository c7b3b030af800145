"""The samples that a run trains on, and their conversion to a `Task`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from amean.config.settings import Backbone
from amean.data.image_set import ImageSet
from amean.data.store import PreparedDataset
from amean.data.task import Task
from amean.errors import DataError
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks.feature_cache import compute_weights_fingerprint, load_network_inputs
from amean.networks.text_embeddings import embed_class_names

_last_features: dict[str, np.ndarray] = {}


def load_inputs(images: ImageSet, backbone: Backbone, hardware: Hardware) -> np.ndarray:
    """Return the pixels or, for a frozen backbone, the features. The last features are memoised."""
    if backbone.mode != "frozen":
        return images.pixels
    weights = compute_weights_fingerprint(backbone)
    key = compute_digest(images.digests.tobytes(), backbone.label, weights, str(hardware))
    if key not in _last_features:
        _last_features.clear()
        _last_features[key] = load_network_inputs(images, backbone, hardware)
    return _last_features[key]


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

    def build_task(self, backbone: Backbone, hardware: Hardware) -> Task:
        frozen, domain_labels = backbone.mode == "frozen", self.target_domain_labels
        task = Task.from_arrays(
            self.images.pixels,
            load_inputs(self.images, backbone, hardware) if frozen else None,
            self.source_indices,
            self.source_labels,
            self.target_indices,
            hardware.device,
        )
        mask = self.target_sample_mask
        return replace(
            task,
            class_embeddings=embed_class_names(backbone, self.class_names, self.class_descriptions),
            target_sample_mask=None if mask is None else torch.from_numpy(mask),
            target_domain_labels=None if domain_labels is None else torch.from_numpy(domain_labels),
        )
