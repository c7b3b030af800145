"""Statistics of a model's outputs on a batch: the content of `metrics.json`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from amean.evaluation.sample import SampleScore, score_sample
from amean.inference.model import Model, ModelMetadata
from amean.pseudo_labels.open_set import UNKNOWN_THRESHOLD
from amean.uncertainty.accuracy import AccuracyEstimate, estimate_accuracy
from amean.uncertainty.drift import Drift
from amean.uncertainty.estimator import Outputs


@dataclass(frozen=True, kw_only=True)
class Summary:
    image_count: int
    unknown_count: int
    """Images with an `unknown_score` of at least 0.7."""
    estimate: AccuracyEstimate
    """Over the images that get a label."""
    sub_target_estimates: dict[int, AccuracyEstimate]
    sub_target_sizes: dict[int, int]
    score: SampleScore | None
    drift: Drift | None
    """None for the target of `adapt`, for under 10 images, and for an uncalibrated model."""

    def as_text(self) -> str:
        lines = [self.score.as_text()] if self.score else []
        lines.append(f"Estimated accuracy: {self.estimate}")
        if len(self.sub_target_estimates) > 1:
            lines += [
                f"  sub-target {index}, {self.sub_target_sizes[index]:,} images: {estimate}"
                for index, estimate in self.sub_target_estimates.items()
            ]
        if not self.estimate.is_reliable and not self.score:
            lines.append("The interval is wide: label a random sample, and pass it to --labels")
        if self.unknown_count:
            lines.append(f"{self.unknown_count:,} images are probably of no known class")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        values = asdict(self.estimate) | {"images": self.image_count}
        values["unknown_images"] = self.unknown_count
        values["sub_targets"] = [
            {"sub_target": index, "images": self.sub_target_sizes[index], **asdict(estimate)}
            for index, estimate in self.sub_target_estimates.items()
        ]
        if score := self.score:
            low, high = score.interval
            values |= {"scored_images": score.images, "accuracy": score.accuracy}
            values |= {"accuracy_low": low, "accuracy_high": high}
            values["source_only_accuracy"] = score.source_only_accuracy
        return values


def summarize_outputs(
    description: ModelMetadata,
    outputs: Outputs,
    score: SampleScore | None,
    drift: Drift | None = None,
) -> Summary:
    """The interval is 0 to 100 where the calibration does not hold: after drift, or if absent."""
    spec, confidence = description.uncertainty, outputs.confidence.numpy()
    is_unknown = outputs.unknown_scores.numpy() >= UNKNOWN_THRESHOLD
    has_label = ~is_unknown if spec and spec.reject_unknown else np.ones_like(is_unknown)
    calibrated = spec is not None and not (drift and drift.detected)
    partition = outputs.sub_targets.numpy()
    masks = {int(index): partition == index for index in np.unique(partition)}
    masks = masks if spec and spec.has_partition else {}
    return Summary(
        image_count=len(confidence),
        unknown_count=int(is_unknown.sum()),
        estimate=estimate_accuracy(confidence[has_label], calibrated=calibrated),
        sub_target_estimates={
            index: estimate_accuracy(confidence[mask & has_label], calibrated=calibrated)
            for index, mask in masks.items()
        },
        sub_target_sizes={index: int(mask.sum()) for index, mask in masks.items()},
        score=score,
        drift=drift,
    )


def score_held_out(
    model: Model, digests: np.ndarray, labels: Sequence[str], outputs: Outputs, notes: list[str]
) -> SampleScore | None:
    """Score the images whose labels `model` was not trained on. Exclusions go to `notes`."""
    held_out = ~model.find_training_images(digests)
    if excluded_count := int((~held_out).sum()):
        notes.append(
            f"{excluded_count:,} of the {len(labels):,} images of --labels are also in the source "
            "or in --train-labels, and are left out of the score"
        )
    if not held_out.any():
        return None
    spec = model.description.uncertainty
    return score_sample(
        model.description.classes,
        [label for label, is_scored in zip(labels, held_out, strict=True) if is_scored],
        outputs.labels.numpy()[held_out],
        outputs.source_only_labels.numpy()[held_out],
        has_baseline=spec is not None,
    )
