"""Statistics of whether a target sample belongs to none of the source's classes."""

import torch
from torch import Tensor

from amean.estimator.knn_graph import KnnGraph, find_neighbors, limit_neighbor_count

UNKNOWN_STATISTICS = ("reverse_density", "margin", "relative_margin")
_SOURCE_NEIGHBOR_COUNT = 3
_TARGET_NEIGHBOR_COUNT = 10
_ITERATION_COUNT = 8


def compute_unknown_statistics(
    source: Tensor, source_weights: Tensor, target: Tensor, class_count: int
) -> Tensor:
    """(N_t, 3) statistics of unit-length points, smoothed over the target's kNN graph.

    1. The log density of reverse neighbors: how often source samples have this one among their
       nearest target samples, scaled to a mean of 1.
    2. The similarity to the nearest source samples, less half that to the nearest target samples.
    3. That margin, less its upper quartile over the target.
    """
    neighbor_count = limit_neighbor_count(len(target), class_count, _TARGET_NEIGHBOR_COUNT)
    graph = KnnGraph(target, min(max(neighbor_count, 2), len(target) - 1))
    reverse_count = min(len(target), max(3, len(target) // (2 * class_count)))
    density = target.new_zeros(len(target))
    for points, weights in zip(source.split(512), source_weights.split(512), strict=True):
        hits = (points @ target.T).topk(reverse_count, sorted=False).indices
        density.index_add_(0, hits.flatten(), weights.repeat_interleave(reverse_count))
    to_source = find_neighbors(target, source, min(_SOURCE_NEIGHBOR_COUNT, len(source)))[0].mean(1)
    to_target = graph.similarities.mean(1).nan_to_num()
    log_density = (density * len(target) / reverse_count + 0.1).log()
    statistics = torch.stack([log_density, to_source - to_target / 2], 1)
    smoothed = graph.propagate_labels(statistics, _ITERATION_COUNT)
    return torch.cat([smoothed, smoothed[:, 1:] - smoothed[:, 1].quantile(0.75)], 1)
