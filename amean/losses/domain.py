"""Losses of a discriminator between source and target."""

import torch
from torch import Tensor
from torch.nn import functional as F


def binary_loss(logits: Tensor, label: float) -> Tensor:
    """Mean binary cross-entropy of logits that all have the same label."""
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


def domain_loss(logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """(BCE(source, 1) + BCE(target, 0)) / 2. Negate the logits to swap the labels.

    Args:
        logits: (2N,) or (2N, 1), the source half first.
        weights: (2N,), summing to 1 over each half; equal if omitted.
    """
    source, target = logits.flatten().chunk(2)
    losses = F.softplus(torch.cat([-source, target]))
    return losses.mean() if weights is None else (weights * losses).sum() / 2


def compute_sigmoid_ramp(progress: Tensor | float, length: float = 1.0) -> Tensor:
    """2 / (1 + exp(-10 u)) - 1, with u = compute_linear_warmup(progress, length)."""
    warmup_factor = compute_linear_warmup(progress, length)
    return (5 * warmup_factor).tanh() if length else warmup_factor


def compute_linear_warmup(progress: Tensor | float, length: float) -> Tensor:
    """min(1, progress / length), or 1 if `length` is 0."""
    progress = torch.as_tensor(progress, dtype=torch.float)
    return (progress / length).clamp(max=1) if length else torch.ones_like(progress)
