"""Scores of a trained model that need no target labels. Higher is better.

Features are (N, d) and logits (N, C), of N target images.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.losses.prediction import entropy


def information(logits: Tensor) -> float:
    """(H(mean p) - mean H(p)) / log C: confident and varied predictions (Bridle et al., 1991)."""
    marginal = logits.softmax(dim=1).mean(0)
    return float(torch.special.entr(marginal).sum() - entropy(logits)) / math.log(logits.shape[1])


def nuclear_norm(logits: Tensor) -> float:
    """The sum of the singular values of P, over its bound sqrt(N min(N, C)) (Cui et al., 2020)."""
    bound = math.sqrt(len(logits) * min(logits.shape))
    return float(torch.linalg.svdvals(logits.softmax(dim=1)).sum()) / bound


def compute_cluster_ids(features: Tensor, count: int) -> Tensor:
    """Return (N,) k-means cluster IDs of the L2-normalized features."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        k_means = KMeans(min(count, len(features)), n_init=4, random_state=0)
        return torch.from_numpy(k_means.fit_predict(F.normalize(features, dim=1).numpy()))


def agreement(groups: Tensor, logits: Tensor) -> float:
    """Adjusted mutual information of the predictions and the groups. One class for all scores 0."""
    from sklearn.metrics import adjusted_mutual_info_score

    predictions = logits.argmax(dim=1)
    if len(predictions.unique()) < 2:
        return 0.0
    return float(adjusted_mutual_info_score(groups.numpy(), predictions.numpy()))
