"""A model's outputs as a record per image."""

from collections.abc import Sequence
from typing import NamedTuple

from amean.inference.model import ModelMetadata
from amean.pseudo_labels.open_set import UNKNOWN_THRESHOLD
from amean.uncertainty.estimator import Outputs


class Prediction(NamedTuple):
    path: str
    label: str
    """Empty if the model rejects unknown classes, and `unknown_score` is at least 0.7."""
    confidence: float
    """The estimated probability that the most likely class is right."""
    sub_target: int | None = None
    source_only_label: str | None = None
    unknown_score: float | None = None
    """The estimated probability that the image is of none of the model's classes."""


def build_predictions(
    description: ModelMetadata, names: Sequence[str], outputs: Outputs
) -> list[Prediction]:
    """A model without an uncertainty estimator leaves the last three fields None."""
    classes, spec = description.classes, description.uncertainty
    labels = [classes[index] for index in outputs.labels.tolist()]
    columns = zip(names, labels, outputs.confidence.tolist(), strict=True)
    if spec is None:
        return [Prediction(*values) for values in columns]
    extras = (outputs.sub_targets, outputs.source_only_labels, outputs.unknown_scores)
    return [
        Prediction(
            name,
            "" if spec.reject_unknown and unknown_score >= UNKNOWN_THRESHOLD else label,
            confidence,
            sub_target if spec.has_partition else None,
            classes[source_only_label],
            unknown_score,
        )
        for (name, label, confidence), sub_target, source_only_label, unknown_score in zip(
            columns, *(values.tolist() for values in extras), strict=True
        )
    ]
