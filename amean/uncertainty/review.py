"""Order target images for labelling, by greedy uncertainty-weighted facility location."""

import heapq

import numpy as np

MAX_POOL_SIZE = 5000
_IMAGES_PER_CLASS = 5
_MIN_REVIEW_SIZE, _MAX_REVIEW_SIZE = 50, 500
_COVERAGE_WEIGHT = 1.0


def choose_review_size(class_count: int) -> int:
    return min(max(_IMAGES_PER_CLASS * class_count, _MIN_REVIEW_SIZE), _MAX_REVIEW_SIZE)


def rank_for_review(
    points: np.ndarray, confidence: np.ndarray, labeled: np.ndarray, count: int
) -> list[int]:
    """Greedily maximize sum_j w_j max_{i in S} max(0, cos(x_i, x_j)), over S of `count` images.

    The objective is submodular, so every prefix is within 1 - 1/e of the best set of its size.
    w_j = e_j + mean(e)^2 for the error probability e: coverage counts for more as the model
    becomes unreliable.

    Args:
        points: (N, E) unit-length embeddings of the unlabelled images.
        labeled: (M, E) those of the images that already have labels. They start in S.
    """
    if not len(points):
        return []
    errors = 1 - confidence
    weights = errors + _COVERAGE_WEIGHT * errors.mean() ** 2
    similarities = points @ points.T
    coverage = (labeled @ points.T).max(0, initial=0)

    def compute_gain(index: int) -> float:
        return float((similarities[index] - coverage).clip(0) @ weights)

    # Lazy evaluation: gains only fall, so a stale gain is an upper bound.
    heap = [(-compute_gain(index), index) for index in range(len(points))]
    heapq.heapify(heap)
    selected: list[int] = []
    while heap and len(selected) < count:
        index = heapq.heappop(heap)[1]
        entry = (-compute_gain(index), index)
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            selected.append(index)
            coverage = np.maximum(coverage, similarities[index])
    return selected
