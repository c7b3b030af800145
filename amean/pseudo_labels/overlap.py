"""Partial-label targets, so that only source labels separate overlapping classes.

Between such classes, self-training preserves its initial decision boundary or lets it drift.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_FULL_OVERLAP = 0.05
"""The symmetric confusion rate at which two classes have an overlap of 1."""
_SHARPENING_EXPONENT = 4


def compute_class_overlap(probabilities: Tensor, true_labels: Tensor) -> Tensor:
    """(C, C), from 0 to 1, by how often labelled images of two classes are confused."""
    class_count = probabilities.shape[1]
    votes = F.normalize(probabilities**_SHARPENING_EXPONENT, p=1, eps=1e-30)
    counts = torch.zeros(class_count, class_count).index_add_(0, true_labels, votes)
    confusion = F.normalize(counts, p=1)
    symmetric = (confusion + confusion.T) / 2
    return (symmetric / _FULL_OVERLAP).square().clamp(max=1).fill_diagonal_(1)


def compute_partial_label_targets(logits: Tensor, overlap: Tensor) -> Tensor:
    """The network's prediction, restricted to the classes that overlap each pseudo-label.

    Cross-entropy with it has the gradient of -log sum_c overlap_c p_c. Both are (N, C).
    """
    return (logits.detach() + overlap.log()).softmax(1)
