"""Select the pseudo-labels to train on, and their sampling weights."""

import torch
from torch import Tensor

from amean.estimator.knn_graph import KnnGraph
from amean.estimator.selection import select_most_confident

_MIN_RELATIVE_CONFIDENCE = 0.55
"""As a fraction of the class's mean confidence on the source."""
_PURITY_EXPONENT = 4


def sample_per_group(groups: Tensor, max_count: int) -> Tensor:
    """Sorted indices of up to `max_count` random members of each group."""
    shuffled = torch.randperm(len(groups))
    members = shuffled[groups[shuffled].argsort(stable=True)].split(groups.bincount().tolist())
    return torch.cat([indices[:max_count] for indices in members]).sort().values


def average_by_class(values: Tensor, labels: Tensor, class_count: int) -> Tensor:
    return labels.bincount(values, class_count) / labels.bincount(None, class_count).clamp_min(1)


class Selector:
    """Compares each class in the target with its statistics on the source.

    A class that overlaps others has low confidence and purity on the source too.
    """

    def __init__(self, probabilities: Tensor, graph: KnnGraph, true_labels: Tensor) -> None:
        self._class_count = class_count = probabilities.shape[1]
        confidence, labels = probabilities.max(1)
        purity, errors = graph.compute_purity(labels), (labels != true_labels).float()
        self._confidence = average_by_class(confidence, labels, class_count)
        self._purity = average_by_class(purity, labels, class_count).clamp_min(1e-3)
        self._source_error_rate = average_by_class(errors, labels, class_count).clamp(max=0.5)

    def select_labels(
        self, probabilities: Tensor, graph: KnnGraph, fraction: float, boost: float
    ) -> tuple[Tensor, Tensor]:
        """The label and sampling weight of each image of one sub-target. Weight 0 excludes it.

        A rarely predicted class is oversampled by up to `boost`, against collapse onto frequent
        classes. An absent class is predicted only for scattered outliers, so low kNN purity
        lowers the weight again.
        """
        confidence, labels = probabilities.max(1)
        selected = select_most_confident(confidence, labels, fraction)
        selected &= confidence > _MIN_RELATIVE_CONFIDENCE * self._confidence[labels]
        counts = labels.bincount(selected.float(), self._class_count).clamp_min(1)
        size_biased_mean = counts.square().sum() / counts.sum()  # absent classes do not lower it
        oversampling = (size_biased_mean / counts).clamp(1 / boost, boost)
        oversampling **= 1 - 2 * self._source_error_rate
        purity = average_by_class(graph.compute_purity(labels), labels, self._class_count)
        relative_purity = (purity / self._purity).clamp(max=1)
        return labels, selected * (oversampling * relative_purity**_PURITY_EXPONENT)[labels]
