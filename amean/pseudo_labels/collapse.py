"""Detect, without labels, that adaptation has merged classes."""

from collections.abc import Mapping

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


def describe_training_collapses(method_metrics: Mapping[str, float]) -> list[str]:
    """A note for each sub-target that the method found collapsing during training."""
    return [
        f"Sub-target {name.partition('/')[2]} began to collapse, and reverted to its first labels"
        for name, count in method_metrics.items()
        if name.startswith("collapses/") and count
    ]


def describe_collapse(logits: Tensor, source_only_logits: Tensor) -> list[str]:
    """A note if the adapted labels of the whole target have collapsed."""
    confidence, source_only_labels = source_only_logits.softmax(1).max(1)
    reference = select_reference_indices(confidence)
    labels, initial_labels = logits.argmax(1)[reference], source_only_labels[reference]
    if not has_collapsed(labels, initial_labels):
        return []
    return [
        f"Adaptation collapsed: its labels spread over {compute_label_perplexity(labels):.1f} "
        "classes, and Source-only's more confident ones over "
        f"{compute_label_perplexity(initial_labels):.1f}. The model is Source-only"
    ]
