"""A model's outputs for a set of images as NumPy arrays, which are read without torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from amean.config.calibration import UNKNOWN_THRESHOLD
from amean.uncertainty.unknown_groups import cluster_unknown_images

if TYPE_CHECKING:
    from amean.inference.metadata import ModelMetadata
    from amean.uncertainty.outputs import Outputs


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Each array has a row per name."""

    classes: list[str]
    names: list[str]
    labels: np.ndarray
    """Indices into `classes`, like `source_only_labels`."""
    confidence: np.ndarray
    source_only_labels: np.ndarray
    sub_targets: np.ndarray
    is_rejected: np.ndarray
    """Whether the label is left empty."""
    unknown_groups: list[np.ndarray]
    """Rows of the images that are probably of no known class, by similarity."""
    is_calibrated: bool
    has_partition: bool
    model_summary: str


def build_batch(metadata: "ModelMetadata", names: list[str], outputs: "Outputs") -> Batch:
    spec = metadata.uncertainty
    is_unknown = np.asarray(outputs.unknown_scores) >= UNKNOWN_THRESHOLD
    unknown_rows = np.flatnonzero(is_unknown)
    groups = cluster_unknown_images(np.asarray(outputs.embeddings)[unknown_rows])
    method = metadata.settings["method"]
    return Batch(
        classes=metadata.classes,
        names=names,
        labels=np.asarray(outputs.labels),
        confidence=np.asarray(outputs.confidence),
        source_only_labels=np.asarray(outputs.source_only_labels),
        sub_targets=np.asarray(outputs.sub_targets),
        is_rejected=is_unknown & bool(spec and spec.reject_unknown),
        unknown_groups=[unknown_rows[group] for group in groups],
        is_calibrated=spec is not None,
        has_partition=bool(spec and spec.has_partition),
        model_summary=f"{method} on {metadata.backbone}, seed {metadata.seed}",
    )
