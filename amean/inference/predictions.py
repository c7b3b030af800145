"""A model's outputs as a record per image."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from amean.config.calibration import UNKNOWN_THRESHOLD
from amean.inference.metadata import ModelMetadata

if TYPE_CHECKING:
    import pandas as pd

    from amean.uncertainty.outputs import Outputs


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
    accepted: bool | None = None
    """Whether the label is certified. None unless `evaluate` has stored a threshold."""


def build_predictions(
    metadata: ModelMetadata, names: Sequence[str], outputs: "Outputs"
) -> list[Prediction]:
    """An uncalibrated model leaves the last four fields None."""
    classes, spec, threshold = metadata.classes, metadata.uncertainty, metadata.acceptance_threshold
    labels = [classes[index] for index in outputs.labels.tolist()]
    columns = zip(names, labels, outputs.confidence.tolist(), strict=True)
    if spec is None:
        return [Prediction(*values) for values in columns]
    extras = (outputs.sub_targets, outputs.source_only_labels, outputs.unknown_scores)
    return [
        Prediction(
            name,
            ""
            if (is_rejected := spec.reject_unknown and unknown_score >= UNKNOWN_THRESHOLD)
            else label,
            confidence,
            sub_target if spec.has_partition else None,
            classes[source_only_label],
            unknown_score,
            None if threshold is None else confidence >= threshold and not is_rejected,
        )
        for (name, label, confidence), sub_target, source_only_label, unknown_score in zip(
            columns, *(values.tolist() for values in extras), strict=True
        )
    ]


def build_data_frame(predictions: Iterable[Prediction]) -> "pd.DataFrame":
    """The columns of `predictions.csv`."""
    import pandas as pd

    frame = pd.DataFrame(list(predictions), columns=Prediction._fields)
    return frame.drop(columns="accepted") if frame.accepted.isna().all() else frame
