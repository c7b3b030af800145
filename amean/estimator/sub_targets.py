"""Discover sub-targets by k-means on style features, at several cluster counts."""

import warnings
from typing import NamedTuple

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

from amean.estimator.lda import fit_lda
from amean.estimator.projection import fit_projection

CLUSTER_COUNTS = (2, 3, 4, 6, 8)
_WHITENED_DIM = 128
_STYLE_DIM = 8
_MIN_MEAN_CLUSTER_SIZE = 20
_MIN_SILHOUETTE = 0.25
"""Below it, a partition has no substantial structure (Kaufman and Rousseeuw, 1990)."""
_SILHOUETTE_SAMPLE_SIZE = 500


class SubTargets(NamedTuple):
    partitions: Tensor
    """(K, N) cluster IDs. The shift of a sample is averaged over its K clusters."""
    labels: Tensor
    """(N,) the partition that is reported, with IDs in decreasing order of size."""

    def merge(self) -> "SubTargets":
        """The whole target as one cluster."""
        return SubTargets(0 * self.partitions[:1], 0 * self.labels)

    def average(self, values: Tensor) -> Tensor:
        """(N, D) means of `values` over each sample's cluster, averaged over the partitions."""
        membership = torch.cat([F.one_hot(ids).float() for ids in self.partitions], 1)
        means = membership.T @ values / membership.sum(0).clamp_min(1)[:, None]
        return membership @ means / len(self.partitions)


def compute_style_coordinates(source: Tensor, target: Tensor, shrinkage: float) -> Tensor:
    """(N_t, 8) principal components of the target, whitened by the source's covariance.

    Whitening suppresses what varies within the source, which includes the class.
    """
    projection = fit_projection(torch.cat([source, target]), _WHITENED_DIM)
    points, weights = projection.transform(source), torch.full([len(source)], 1 / len(source))
    lda = fit_lda(
        points - points.mean(0), weights.new_zeros(len(source)).long(), weights, 1, shrinkage
    )
    whitened = projection.transform(target) @ lda.whitening
    return fit_projection(whitened, _STYLE_DIM).transform(whitened)


def discover_sub_targets(
    source: Tensor, target: Tensor, count: int | None, shrinkage: float
) -> SubTargets:
    """Partition the target into `count` clusters or, if None, into each of `CLUSTER_COUNTS`.

    The reported partition has the highest silhouette, or is a single cluster.
    """
    single = torch.zeros(len(target), dtype=torch.long)
    counts = [k for k in CLUSTER_COUNTS if k * _MIN_MEAN_CLUSTER_SIZE <= len(target)]
    counts = counts if count is None else [min(count, len(target))]
    if max(counts, default=1) == 1:
        return SubTargets(single[None], single)
    style = compute_style_coordinates(source, target, shrinkage).double().numpy()
    # With several threads, k-means sums in an order that varies between runs.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        seed = int(torch.randint(2**31, ()))
        partitions = [KMeans(k, n_init=3, random_state=seed).fit_predict(style) for k in counts]
    best = partitions[0]
    if count is None:
        sample = slice(_SILHOUETTE_SAMPLE_SIZE)
        scores = [
            silhouette_score(style[sample], ids[sample]) if ids[sample].std() else 0
            for ids in partitions
        ]
        best = partitions[scores.index(max(scores))] * (max(scores) >= _MIN_SILHOUETTE)
    labels = torch.from_numpy(best).long()
    ranks = labels.bincount().argsort(descending=True, stable=True).argsort()
    return SubTargets(torch.stack([torch.from_numpy(p).long() for p in partitions]), ranks[labels])
