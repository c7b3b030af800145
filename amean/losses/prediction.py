"""Losses on class scores. Logits are (N, C), and results are in nats."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def entropies(logits: Tensor) -> Tensor:
    """H_i = -sum_c p_ic log p_ic, of shape (N,)."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1)


def entropy(logits: Tensor) -> Tensor:
    """The mean of `entropies` (Grandvalet and Bengio, 2004)."""
    return entropies(logits).mean()


def compute_marginal_divergence(logits: Tensor) -> Tensor:
    """KL(mean_i p_i || uniform) = log C - H(mean_i p_i), in [0, log C] (Krause et al., 2010)."""
    log_marginal = logits.log_softmax(dim=1).logsumexp(dim=0) - math.log(len(logits))
    return (log_marginal.exp() * log_marginal).sum() + math.log(logits.shape[1])


def compute_information_losses(
    logits: Tensor, entropy_weight: float, diversity_weight: float, factor: Tensor
) -> dict[str, Tensor]:
    """Return the weighted entropy and, if it has a weight, marginal divergence, times `factor`."""
    losses = {"entropy": factor * entropy_weight * entropy(logits)}
    if diversity_weight:
        losses["diversity"] = factor * diversity_weight * compute_marginal_divergence(logits)
    return losses


def compute_kl_divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """The mean of KL(softmax(reference) || softmax(logits)), with the reference held fixed."""
    log_reference = reference.detach().log_softmax(dim=1)
    return F.kl_div(
        logits.log_softmax(dim=1), log_reference, reduction="batchmean", log_target=True
    )


def confusion(logits: Tensor) -> Tensor:
    """Cross-entropy against the uniform distribution: -mean_ic log p_ic, at least log C."""
    return -logits.log_softmax(dim=1).mean()


def certainty_weights(logits: Tensor) -> Tensor:
    """w_i proportional to 1 + exp(-H_i), summing to 1, without gradient (Long et al., 2018)."""
    weights = 1 + (-entropies(logits.detach())).exp()
    return weights / weights.sum()


def class_confusion(logits: Tensor, temperature: float) -> Tensor:
    """Minimum class confusion (Jin et al., 2020): 1 - mean_j M_jj / sum_k M_jk.

    M = P^T diag(w) P, with P = softmax(logits / temperature) and w its certainty weights.
    """
    softened = logits / temperature
    p = softened.softmax(dim=1)
    weighted = len(p) * certainty_weights(softened)[:, None] * p
    # Rows of P sum to 1, so neither the diagonal nor the row sums need M itself.
    return 1 - ((weighted * p).sum(0) / weighted.sum(0).clamp_min(torch.finfo().tiny)).mean()
