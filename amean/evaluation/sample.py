"""Score predictions on a sample that the user labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAX_TEXT_MATRIX_SIZE = 40
_NORMAL_QUANTILE = 1.959964


@dataclass(frozen=True)
class SampleScore:
    images: int
    accuracy: float
    """In percent. An image of a class that the model lacks counts as wrong."""
    source_only_accuracy: float
    """Equal to `accuracy` unless `has_baseline`."""
    true_classes: list[str]
    """The model's classes, then those that only the sample has."""
    confusion: np.ndarray
    """Counts, with a row per true class and a column per class of the model."""
    has_baseline: bool = True

    @property
    def gain(self) -> float:
        return self.accuracy - self.source_only_accuracy

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval of `accuracy`, in percent."""
        proportion, correction = self.accuracy / 100, _NORMAL_QUANTILE**2 / self.images
        center = proportion + correction / 2
        radius = (correction * (proportion * (1 - proportion) + correction / 4)) ** 0.5
        low, high = ((center + sign * radius) / (1 + correction) for sign in (-1, 1))
        return 100 * max(low, 0.0), 100 * min(high, 1.0)

    def as_text(self) -> str:
        """The figures, and the confusion matrix or, if it is too wide, its largest errors."""
        headline = f"Accuracy on {self.images:,} labelled images: {self.accuracy:.1f}% "
        headline += "(95% interval {:.1f} to {:.1f}".format(*self.interval)
        if self.has_baseline:
            headline += f"; Source-only {self.source_only_accuracy:.1f}%, gain {self.gain:+.1f}"
        lines = [headline + ")"]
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


def score_sample(
    classes: Sequence[str],
    labels: Sequence[str],
    adapted: np.ndarray,
    source_only: np.ndarray,
    *,
    has_baseline: bool = True,
) -> SampleScore:
    """`labels` are names, and the predictions are indices into `classes`."""
    names = [*classes, *sorted(set(labels) - set(classes))]
    class_indices = {name: index for index, name in enumerate(names)}
    true_labels = np.array([class_indices[label] for label in labels])
    confusion = np.zeros((len(names), len(classes)), dtype=int)
    np.add.at(confusion, (true_labels, adapted), 1)
    accuracy, baseline = (100 * float((p == true_labels).mean()) for p in (adapted, source_only))
    return SampleScore(len(true_labels), accuracy, baseline, names, confusion, has_baseline)
