"""Cluster points by the modes of their density, which also determines the cluster count."""

import warnings
from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

_MAX_POINTS = 4096
_COMPONENT_COUNT = 12
_MIN_MEMBERS = 16
_MIN_GROUP_FRACTION = 0.02
_VARIANCE_FLOOR = 0.01
"""Differences between style features below this variance are treated as noise."""
_MAX_DENSITY_RATIO = 0.5
_MIN_CLASS_OVERLAP = 0.2

Group = tuple[int, ...]


def compute_density_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Return the minimum density between two clusters over the lower density at their medians.

    It is a kernel density estimate along Fisher's discriminant: 1 means one mode, and 0 a gap.
    """
    scatter = sum(np.cov(cluster.T, bias=True) for cluster in (first, second)) / 2
    scatter = scatter + _VARIANCE_FLOOR * np.eye(first.shape[1])
    direction = np.linalg.solve(scatter, first.mean(0) - second.mean(0))
    ends = [np.median(cluster @ direction) for cluster in (first, second)]
    projections = np.concatenate([first, second]) @ direction
    bandwidth = (
        1.3 * np.sqrt(direction @ scatter @ direction) * min(len(first), len(second)) ** -0.2 + 1e-9
    )
    grid = np.linspace(ends[0], ends[1], 21)
    density = np.exp(-(((grid[:, None] - projections) / bandwidth) ** 2) / 2).sum(1) + 1e-9
    return float(density.min() / density[[0, -1]].min())


def _fit_components(points: np.ndarray, sample: np.ndarray, count: int) -> np.ndarray:
    """Over-segment the points with a Gaussian mixture, and return their component IDs."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(count, reg_covar=_VARIANCE_FLOOR, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(mixture.fit(points[sample]).predict(points))


def _merge_groups(
    groups: list[Group], compute_similarity: Callable[[Group, Group], float], k: int | None
) -> None:
    while len(groups) > (k or 1):
        first, second = max(combinations(groups, 2), key=lambda pair: compute_similarity(*pair))
        if k is None and compute_similarity(first, second) < _MAX_DENSITY_RATIO:
            return
        groups[:] = [*(g for g in groups if g not in (first, second)), first + second]


def find_modes(
    style_features: Tensor, k: int | None = None, predicted: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Return (N,) cluster IDs, in decreasing order of size.

    Mixture components merge until `k` remain or, without `k`, until every density ratio is below
    0.5. `predicted` holds the indices and predicted classes of some points. Clusters with almost no
    class in common also merge, because their styles may differ only through their classes.
    """
    from threadpoolctl import threadpool_limits

    points = style_features.double().numpy()
    sample = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
    min_count = max(_MIN_MEMBERS, _MIN_GROUP_FRACTION * len(sample))
    count = min(max(_COMPONENT_COUNT, k or 0), len(sample) // (2 if k else _MIN_MEMBERS))
    if k == 1 or count < 2:
        return torch.zeros(len(points), dtype=torch.long)

    @cache
    def get_members(group: Group) -> np.ndarray:
        return sample[np.isin(components[sample], group)]

    @cache
    def compute_similarity(first: Group, second: Group) -> float:
        indices = get_members(first), get_members(second)
        distance = float(np.linalg.norm(points[indices[0]].mean(0) - points[indices[1]].mean(0)))
        proximity = 1e-3 / (1 + distance)  # breaks ties, so that the nearest merge first
        if min(map(len, indices)) < min_count:
            return 2 + proximity
        density_ratio = compute_density_ratio(points[indices[0]], points[indices[1]])
        if k is None and predicted is not None and density_ratio < _MAX_DENSITY_RATIO:
            predicted_indices, classes = (tensor.numpy() for tensor in predicted)
            group_classes = [
                classes[np.isin(components[predicted_indices], group)] for group in (first, second)
            ]
            distributions = [
                np.bincount(c, None, classes.max() + 1) / max(1, len(c)) for c in group_classes
            ]
            if np.minimum(*distributions).sum() < _MIN_CLASS_OVERLAP:
                return _MAX_DENSITY_RATIO + proximity
        return density_ratio + proximity

    with threadpool_limits(1):  # the order of a parallel sum would make runs differ
        components = _fit_components(points, sample, count)
        groups: list[Group] = [(int(component),) for component in np.unique(components[sample])]
        _merge_groups(groups, compute_similarity, k)
    cluster_ids = np.zeros(count, dtype=np.int64)
    for index, group in enumerate(sorted(groups, key=lambda group: -len(get_members(group)))):
        cluster_ids[list(group)] = index
    return torch.from_numpy(cluster_ids[components])
