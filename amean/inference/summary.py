"""Statistics of a model's outputs on a batch: the content of `metrics.json`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from amean.config.calibration import UNKNOWN_THRESHOLD, load_calibration
from amean.evaluation.sample import SampleScore
from amean.uncertainty.acceptance import Certificate
from amean.uncertainty.accuracy import AccuracyEstimate, estimate_accuracy, is_recognized

if TYPE_CHECKING:  # `evaluate` does not import torch
    from amean.inference.metadata import ModelMetadata
    from amean.uncertainty.drift import Drift
    from amean.uncertainty.outputs import Outputs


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
    drift: "Drift | None"
    """None for the target of `adapt`, for under 10 images, and for an uncalibrated model."""
    is_recognized: bool = True
    """False where the images may not have the source's classes at all."""
    train_label_count: int = 0
    certificate: Certificate | None = None
    """Present after `evaluate` with `min_precision`."""

    def as_text(self) -> str:
        """A measured accuracy replaces the estimates."""
        lines = [self.score.as_text() if self.score else f"Estimated accuracy: {self.estimate}"]
        if len(self.sub_target_estimates) > 1 and not self.score:
            lines += [
                f"  sub-target {index}, {self.sub_target_sizes[index]:,} images: {estimate}"
                for index, estimate in self.sub_target_estimates.items()
            ]
        if self.train_label_count:
            lines.append(f"Trained on {self.train_label_count:,} target label(s)")
        if self.unknown_count:
            lines.append(f"{self.unknown_count:,} images are probably of no known class")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        values = asdict(self.estimate) | {"images": self.image_count}
        values["unknown_images"] = self.unknown_count
        values |= {"recognized": self.is_recognized, "train_labels": self.train_label_count}
        values["sub_targets"] = [
            {"sub_target": index, "images": self.sub_target_sizes[index], **asdict(estimate)}
            for index, estimate in self.sub_target_estimates.items()
        ]
        if score := self.score:
            low, high = score.interval
            values |= {"scored_images": score.images, "accuracy": score.accuracy}
            values |= {"accuracy_low": low, "accuracy_high": high}
            values["source_only_accuracy"] = score.source_only_accuracy
            values["random_sample"] = score.is_random
            for key, groups in (("by_class", score.by_class), ("by_directory", score.by_directory)):
                values[key] = {name: group._asdict() for name, group in groups.items()}
        if certificate := self.certificate:
            values["min_precision"] = certificate.min_precision
            values["acceptance_threshold"] = certificate.threshold
            values["accepted_images"] = certificate.accepted_count
            values["additional_labels"] = certificate.additional_label_count
        if self.drift:
            values["drift"] = asdict(self.drift)
        return values


def summarize_outputs(
    metadata: "ModelMetadata",
    outputs: "Outputs",
    score: SampleScore | None,
    drift: "Drift | None" = None,
) -> Summary:
    """The interval is 0 to 100 where the calibration does not hold: after drift, or if absent."""
    spec, confidence = metadata.uncertainty, outputs.confidence.numpy()
    is_unknown, recognition = (
        outputs.unknown_scores.numpy() >= UNKNOWN_THRESHOLD,
        outputs.recognition.numpy(),
    )
    has_label = ~is_unknown if spec and spec.reject_unknown else np.ones_like(is_unknown)
    is_calibrated = spec is not None and not (drift and drift.detected)
    errors = load_calibration()["interval"] if is_calibrated else None
    partition = outputs.sub_targets.numpy()
    masks = {int(index): partition == index for index in np.unique(partition)}
    masks = masks if spec and spec.has_partition else {}

    def estimate_subset(mask: np.ndarray) -> AccuracyEstimate:
        mean = float(recognition[mask].mean())
        return estimate_accuracy(confidence[mask & has_label], errors, recognition=mean)

    return Summary(
        image_count=len(confidence),
        unknown_count=int(is_unknown.sum()),
        estimate=estimate_subset(np.ones_like(has_label)),
        sub_target_estimates={index: estimate_subset(mask) for index, mask in masks.items()},
        sub_target_sizes={index: int(mask.sum()) for index, mask in masks.items()},
        score=score,
        drift=drift,
        is_recognized=is_recognized(recognition),
    )
