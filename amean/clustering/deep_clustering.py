"""The steps of deep embedded clustering (Xie et al., 2016) that need no network."""

import torch
from torch import Tensor

_MAX_POINTS = 4096
_RESTART_COUNT = 20
_ITERATION_COUNT = 20


def compute_soft_assignment(embeddings: Tensor, centroids: Tensor) -> Tensor:
    """q_ij proportional to 1 / (1 + |z_i - mu_j|^2): a Student-t with one degree of freedom."""
    kernel = 1 / (1 + (embeddings[:, None] - centroids).square().sum(2))
    return kernel / kernel.sum(1, keepdim=True)


def compute_target_distribution(q: Tensor) -> Tensor:
    """p_ij proportional to q_ij^2 / sum_i q_ij."""
    weights = q.square() / q.sum(0)
    return weights / weights.sum(1, keepdim=True)


def compute_k_means_centroids(points: Tensor, k: int) -> Tensor:
    """Return the (k, D) centroids of the best of 20 k-means++ runs on a sample of the points.

    The runs are one batch on the device of `points`. With under k distinct points, some coincide.
    """
    sample = points[torch.randperm(len(points), device=points.device)[:_MAX_POINTS]]

    def compute_distances(centroids: Tensor) -> Tensor:
        """(restarts, N, centroids) squared distances."""
        return torch.cdist(sample.expand(_RESTART_COUNT, -1, -1), centroids).square()

    centroids = sample[torch.randint(len(sample), (_RESTART_COUNT, 1), device=points.device)]
    for _ in range(k - 1):
        distances = compute_distances(centroids).amin(2)
        # The argmax of weight / Exp(1) is a sample in proportion to the weights.
        indices = (distances / torch.empty_like(distances).exponential_()).argmax(1, keepdim=True)
        centroids = torch.cat([centroids, sample[indices]], dim=1)
    cluster_ids = torch.arange(k, device=points.device)[:, None]
    for _ in range(_ITERATION_COUNT):
        nearest = compute_distances(centroids).min(2).indices
        membership = (nearest[:, None] == cluster_ids).to(sample.dtype)
        sizes = membership.sum(2, keepdim=True)
        centroids = torch.where(sizes > 0, membership @ sample / sizes.clamp_min(1), centroids)
    return centroids[compute_distances(centroids).amin(2).sum(1).argmin()]


def match_cluster_ids(cluster_ids: Tensor, previous_ids: Tensor, k: int) -> Tensor:
    """Permute the IDs to maximize agreement with `previous_ids` (Hungarian algorithm)."""
    from scipy.optimize import linear_sum_assignment

    overlap = (k * cluster_ids + previous_ids).bincount(minlength=k * k).view(k, k)
    _, permutation = linear_sum_assignment(overlap.numpy(), maximize=True)
    return torch.from_numpy(permutation)[cluster_ids]
