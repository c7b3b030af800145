"""Score predictions on a sample that the user labelled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_MAX_TEXT_MATRIX_SIZE = 40
_MAX_TEXT_GROUP_COUNT = 40


class GroupScore(NamedTuple):
    """The accuracy on part of a sample and its 95% Wilson interval, in percent."""

    images: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float

    def __str__(self) -> str:
        interval = f"{self.accuracy_low:.1f} to {self.accuracy_high:.1f}"
        return f"{self.accuracy:.1f}% of {self.images:,} ({interval})"


@dataclass(frozen=True)
class SampleScore:
    images: int
    """Near-duplicates count once."""
    accuracy: float
    """In percent. An image of a class that the model lacks counts as wrong."""
    source_only_accuracy: float
    """Equal to `accuracy` unless `has_baseline`."""
    interval: tuple[float, float]
    """The 95% interval of `accuracy`."""
    true_classes: list[str]
    """The model's classes, then those that only the sample has."""
    confusion: np.ndarray
    """Counts, with a row per true class and a column per class of the model."""
    has_baseline: bool = True
    is_random: bool = False
    """Whether the labels are a prefix of the scoring sample, and so describe the whole target."""
    by_class: dict[str, GroupScore] = field(default_factory=dict)
    """By true class."""
    by_directory: dict[str, GroupScore] = field(default_factory=dict)
    """By top-level directory of the target. Empty if it has only one."""

    @property
    def gain(self) -> float:
        return self.accuracy - self.source_only_accuracy

    def as_text(self) -> str:
        """The figures, and the confusion matrix or, if it is too wide, its largest errors."""
        headline = f"Accuracy on {self.images:,} labelled images: {self.accuracy:.1f}% "
        headline += "(95% interval {:.1f} to {:.1f}".format(*self.interval)
        if self.has_baseline:
            headline += f"; Source-only {self.source_only_accuracy:.1f}%, gain {self.gain:+.1f}"
        lines = [headline + ")"]
        for title, scores in (("directory", self.by_directory), ("true class", self.by_class)):
            lowest = sorted(scores, key=lambda name: scores[name].accuracy)[:_MAX_TEXT_GROUP_COUNT]
            lines += [f"By {title}, lowest first:"] * bool(scores)
            lines += [f"  {name}: {scores[name]}" for name in lowest]
        if len(self.true_classes) > _MAX_TEXT_MATRIX_SIZE:
            lines.append("Largest confusions (the report has the matrix):")
            lines += [
                f"  {true} predicted as {name}: {n}" for true, name, n in self.list_errors(10)
            ]
            return "\n".join(lines)
        lines.append("Confusion matrix: a row per true class, and predicted ones in the same order")
        width, digits = max(map(len, self.true_classes)), len(str(self.confusion.max())) + 1
        for name, row in zip(self.true_classes, self.confusion, strict=True):
            lines.append(f"  {name:<{width}} " + "".join(f"{count:>{digits}}" for count in row))
        return "\n".join(lines)

    def list_errors(self, max_count: int) -> list[tuple[str, str, int]]:
        """The most frequent errors, as true class, predicted class and count."""
        cells = zip(*np.nonzero(self.confusion), strict=True)
        names = self.true_classes
        errors = [(names[t], names[p], int(self.confusion[t, p])) for t, p in cells if t != p]
        return sorted(errors, key=lambda error: -error[2])[:max_count]


def compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    """The 95% interval in percent. `count` may be an effective sample size."""
    trial_count = max(round(count), 1)
    low, high = _compute_count_interval(round(proportion * trial_count), trial_count)
    return 100 * min(low, proportion), 100 * max(high, proportion)


@lru_cache(maxsize=4096)
def _compute_count_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    # The interval does not depend on `p`. At the observed value, no p-value is searched for.
    test = binomtest(success_count, trial_count, p=success_count / trial_count)
    low, high = test.proportion_ci(method="wilson")
    return float(low), float(high)


def score_sample(
    classes: Sequence[str],
    labels: Sequence[str],
    adapted: np.ndarray,
    source_only: np.ndarray,
    *,
    has_baseline: bool = True,
    directories: Sequence[str] = (),
) -> SampleScore:
    """`labels` are names, and the predictions are indices into `classes`."""
    names = [*classes, *sorted(set(labels) - set(classes))]
    class_indices = {name: index for index, name in enumerate(names)}
    true_labels = np.array([class_indices[label] for label in labels])
    confusion = np.zeros((len(names), len(classes)), dtype=int)
    np.add.at(confusion, (true_labels, adapted), 1)
    is_correct = adapted == true_labels
    return SampleScore(
        images=len(true_labels),
        accuracy=100 * float(is_correct.mean()),
        source_only_accuracy=100 * float((source_only == true_labels).mean()),
        interval=compute_wilson_interval(float(is_correct.mean()), len(is_correct)),
        true_classes=names,
        confusion=confusion,
        has_baseline=has_baseline,
        by_class=_score_groups(labels, is_correct),
        by_directory=_score_groups(directories, is_correct) if directories else {},
    )


def _score_groups(keys: Sequence[str], is_correct: np.ndarray) -> dict[str, GroupScore]:
    correct_counts = Counter(key for key, value in zip(keys, is_correct, strict=True) if value)
    scores = {}
    for key, count in sorted(Counter(keys).items()):
        proportion = correct_counts[key] / count
        interval = compute_wilson_interval(proportion, count)
        scores[key] = GroupScore(count, 100 * proportion, *interval)
    return scores
