"""Select samples within groups."""

import numpy as np
import torch
from torch import Tensor

_MIN_SAMPLES_PER_CLASS = 4


def select_most_confident(confidence: Tensor, groups: Tensor, fraction: float) -> Tensor:
    """A mask of the most confident `fraction` of each group, rounded up."""
    order = confidence.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    sizes = groups.bincount()
    rank = torch.empty_like(order)
    starts = sizes.cumsum(0) - sizes
    rank[order] = torch.arange(len(order), device=order.device) - starts[groups[order]]
    return rank < fraction * sizes[groups]


def select_per_class(labels: np.ndarray, max_count: int) -> np.ndarray:
    """Sorted indices: all if there are at most `max_count`, else each class's first equal share."""
    if len(labels) <= max_count:
        return np.arange(len(labels))
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    share = max(_MIN_SAMPLES_PER_CLASS, max_count // len(np.unique(labels)))
    return np.asarray(np.sort(order[ranks < share]))
