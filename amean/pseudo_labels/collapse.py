"""Detect, without labels, that adaptation has merged classes."""

import torch
from torch import Tensor

MIN_PERPLEXITY_RATIO = 0.7


def compute_label_perplexity(labels: Tensor) -> float:
    """exp(entropy) of the class frequencies: C if they are equal, and 1 for a single class."""
    return float(torch.special.entr(labels.bincount() / len(labels)).sum().exp())


def select_reference_indices(confidence: Tensor) -> Tensor:
    """Indices of the more confident half of the unadapted predictions.

    The other half includes classes that the target lacks, whose disappearance is not a collapse.
    """
    return confidence.argsort(descending=True, stable=True)[: -(-len(confidence) // 2)]


def has_collapsed(labels: Tensor, initial_labels: Tensor) -> bool:
    """Whether the label perplexity has fallen below 0.7 times that of `initial_labels`."""
    if not len(labels):
        return False
    threshold = MIN_PERPLEXITY_RATIO * compute_label_perplexity(initial_labels)
    return compute_label_perplexity(labels) < threshold
