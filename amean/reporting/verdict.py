"""What a result means, and the one thing to do next."""

import math
import shlex
from pathlib import Path
from typing import Literal, NamedTuple

from amean.inference.summary import Summary

DEFAULT_MIN_PRECISION = 0.95
_MIN_USEFUL_ACCURACY = 85
"""In percent. Below it, few images can be accepted, and labels are better spent on training."""
_SUGGESTED_SAMPLE_SIZE = 200


class Verdict(NamedTuple):
    finding: str
    next_step: str
    command: str
    level: Literal["good", "uncertain", "poor"]
    queue: Literal["review", "sample"] | None = None
    """The list of images that the next step labels."""

    def __str__(self) -> str:
        return f"{self.finding}\nNext: {self.next_step}\n  {self.command}"


def format_update_command(directory: Path) -> str:
    quoted = shlex.quote(str(directory))
    return f"amean update {quoted} --train-labels ~/Downloads/review.csv --out {quoted}"


def format_evaluate_command(directory: Path, summary: Summary, labels: Path | None = None) -> str:
    file = shlex.quote(str(labels)) if labels else "~/Downloads/random_sample.csv"
    precision = summary.certificate.min_precision if summary.certificate else DEFAULT_MIN_PRECISION
    return (
        f"amean evaluate {shlex.quote(str(directory))} --labels {file} --min-precision {precision}"
    )


def describe_accuracy(summary: Summary) -> tuple[str, Literal["good", "uncertain", "poor"]]:
    score, estimate = summary.score, summary.estimate
    if score:
        low, high = math.floor(score.interval[0]), math.ceil(score.interval[1])
        subject = "the labels" if score.is_random else "the labels that you checked"
        return (
            f"{score.accuracy:.0f}% of {subject} are right ({low} to {high}%), measured on "
            f"{score.images:,} images.",
            "good" if score.accuracy >= _MIN_USEFUL_ACCURACY else "poor",
        )
    if not summary.is_recognized:
        text = "Do not use these labels: the images may not have the source's classes at all."
        return text, "poor"
    low = math.floor(estimate.estimated_accuracy_low)
    bounds = f"{low} to {math.ceil(estimate.estimated_accuracy_high)}%"
    if estimate.is_reliable:
        return f"Probably {bounds} of the labels are right, but none was checked.", "uncertain"
    text = f"Do not rely on these labels yet: anything from {bounds} of them may be right."
    return text, "poor" if estimate.estimated_accuracy < _MIN_USEFUL_ACCURACY else "uncertain"


def build_target_verdict(
    summary: Summary, directory: Path, review_size: int, sample_size: int, labels: Path | None
) -> Verdict:
    """The verdict of `adapt`, `update` and `evaluate`.

    Args:
        labels: a file with the labels of `summary.score`.
    """
    finding, level = describe_accuracy(summary)
    score, certificate = summary.score, summary.certificate
    quoted = shlex.quote(str(directory))
    predict_command = f"amean predict {quoted} NEW_IMAGES --out labels.csv --fail-on-drift"

    def ask_for_sample(rows: str, purpose: str) -> Verdict:
        step = f"Label {rows} of the scoring sample, save random_sample.csv, and {purpose}:"
        return Verdict(finding, step, format_evaluate_command(directory, summary), level, "sample")

    if certificate and certificate.threshold is not None:
        finding = f"{certificate.describe(summary.image_count)} Overall, {finding}"
        step = "Send the rows of predictions.csv that are not accepted to people. For new images:"
        return Verdict(finding, step, predict_command, "good")
    if certificate:
        finding, level = f"{certificate.describe(summary.image_count)} {finding}", "poor"
    if score and score.is_random:
        needs_training = score.accuracy < _MIN_USEFUL_ACCURACY or certificate is not None
        count = certificate.additional_label_count if certificate else None
        if count and score.images + count <= sample_size and score.accuracy >= _MIN_USEFUL_ACCURACY:
            return ask_for_sample(f"about {count:,} more images", "certify again")
        if not needs_training:
            step = "Find the images whose labels can be accepted without review:"
            command = format_evaluate_command(directory, summary, labels)
            return Verdict(finding, step, command, level)
    else:
        # Training comes first where it is clearly needed. After a round of it, measuring does.
        accuracy = score.accuracy if score else summary.estimate.estimated_accuracy
        needs_training = accuracy < _MIN_USEFUL_ACCURACY and not summary.train_label_count
        needs_training &= summary.is_recognized and certificate is None
    if review_size and (needs_training or not sample_size):
        step = f"Label the {review_size:,} review images, save review.csv, and train on them:"
        return Verdict(finding, step, format_update_command(directory), level, "review")
    if sample_size and not (score and score.is_random):
        count = min(sample_size, _SUGGESTED_SAMPLE_SIZE if summary.is_recognized else 30)
        return ask_for_sample(f"the first {count:,} images", "measure the accuracy")
    step = "No image is left to label. Add more images to the target:"
    return Verdict(finding, step, f"amean update {quoted} NEW_IMAGES --out {quoted}", level)


def build_batch_verdict(summary: Summary, model: str, images: str) -> Verdict:
    """The verdict of `predict`, whose arguments `model` and `images` are."""
    finding, level = describe_accuracy(summary)
    arguments = f"{shlex.quote(model)} {shlex.quote(images)}"
    update_command = f"amean update {arguments} --out {shlex.quote(model.rstrip('/') + '-updated')}"
    if summary.drift and summary.drift.detected:
        finding = (
            "This batch has drifted from the images that the model was adapted to, so nothing is "
            "accepted." + (f" {finding}" if summary.score else "")
        )
        return Verdict(finding, "Adapt the model to this batch too:", update_command, "poor")
    step = "To label images of this batch for training or scoring, add it to the target:"
    return Verdict(finding, step, update_command, level)
