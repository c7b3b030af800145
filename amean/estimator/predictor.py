"""The fitted state of `BlendedTargetClassifier`, as a module that can be stored and exported.

The transduction's probabilities are stored on anchors, which are embedded target samples. They
hold near their anchor, and give way to an LDA and a kernel mean elsewhere, so the probabilities are
a continuous function of one sample's features.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.estimator.lda import TEMPERATURE, ShrinkageLda
from amean.estimator.projection import Projection
from amean.estimator.text_prior import TextPrior

NEIGHBOR_COUNT = 10
_BANDWIDTH = 0.05
_NEIGHBOR_WEIGHT = 0.4
_ISOLATION_MARGIN = 2.0


class Scores(NamedTuple):
    logits: Tensor
    """(N, C)"""
    source_only_logits: Tensor
    text_logits: Tensor
    label_weights: Tensor
    """(N, C): one-hot at a labelled target sample, and zero at every other anchor."""
    unknown_logits: Tensor
    """Log-odds of an unknown class, given that the sub-target is recognized."""
    recognition: Tensor
    """The probability that the sample's sub-target has the source's classes at all."""
    sub_targets: Tensor
    embeddings: Tensor
    """(N, E), whitened and of unit length."""
    residuals: Tensor
    """(N, E) embedding, less the mean embedding of the nearest anchors."""

    @property
    def probabilities(self) -> Tensor:
        return self.apply_labels(self.logits.softmax(1))

    @property
    def unknown_scores(self) -> Tensor:
        is_known = self.recognition * (-self.unknown_logits).sigmoid()
        return (1 - is_known) * (1 - self.label_weights.sum(1))

    def apply_labels(self, probabilities: Tensor) -> Tensor:
        """Mix (N, C) `probabilities` with the user's labels, which prevail at their samples."""
        return (1 - self.label_weights.sum(1, keepdim=True)) * probabilities + self.label_weights


class Predictor(nn.Module):
    """`amean.estimator.fitting` computes the buffers. A stored model's are its `state_dict`."""

    mean: Tensor
    components: Tensor
    """With `mean`, the projection into the whitened space of the final labels."""
    class_means: Tensor
    source_only_mean: Tensor
    source_only_whitening: Tensor
    source_only_class_means: Tensor
    text_embeddings: Tensor
    text_bias: Tensor
    text_weight: Tensor
    is_adapted: Tensor
    """If False, the logits are Source-only's."""
    anchors: Tensor
    anchor_probabilities: Tensor
    anchor_labels: Tensor
    """(A, C) the user's one-hot label, or zeros."""
    anchor_radii: Tensor
    """The cosine distance halfway to the nearest other anchor."""
    anchor_unknown_logits: Tensor
    anchor_recognition: Tensor
    anchor_sub_targets: Tensor
    anchor_density: Tensor
    """The mean similarity to the nearest other anchors."""
    isolation_scale: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Predictor.__annotations__:
            self.register_buffer(name, state[name])

    def forward(self, features: Tensor) -> Scores:
        primary = features[:, : self.source_only_mean.shape[0]]
        text_logits = TextPrior(self.text_embeddings, self.text_bias).compute_logits(primary)
        embeddings = F.normalize(Projection(self.mean, self.components).transform(features))
        base_logits = embeddings @ self.class_means.T / TEMPERATURE + self.text_weight * text_logits
        source_only = ShrinkageLda(self.source_only_whitening, self.source_only_class_means)
        source_only_logits = source_only.compute_logits(primary - self.source_only_mean)
        is_new_class = self.source_only_class_means.abs().sum(1) == 0
        source_only_logits = source_only_logits.masked_fill(is_new_class, -2 / TEMPERATURE)

        nearest, indices = (embeddings @ self.anchors.T).topk(
            min(NEIGHBOR_COUNT + 1, self.anchors.shape[0])
        )
        # A weight falls to 0 as its anchor leaves the nearest ones, so the result is continuous.
        kernel = ((nearest - nearest[:, :1]) / _BANDWIDTH).exp()
        weights = F.normalize(kernel - kernel[:, -1:] + 1e-9, p=1)
        isolation = (weights * self.anchor_density[indices]).sum(1) - nearest.mean(1)
        neighbor_mean = (weights[:, :, None] * self.anchor_probabilities[indices]).sum(1)
        inferred = (1 - _NEIGHBOR_WEIGHT) * base_logits.softmax(
            1
        ) + _NEIGHBOR_WEIGHT * neighbor_mean
        # Differences resolve anchors whose cosine similarity rounds to 1.
        differences = embeddings[:, None] - self.anchors[indices]
        distance, rank = (differences.square().sum(2) / 2).min(1, keepdim=True)
        first = indices.gather(1, rank)[:, 0]
        # It is 0 wherever another anchor can be the nearest.
        proximity = (2 - 2 * distance / self.anchor_radii[first][:, None]).clamp(0, 1)
        probabilities = (1 - proximity) * inferred + proximity * self.anchor_probabilities[first]
        logits = (probabilities + 1e-6).log()
        return Scores(
            logits=torch.where(self.is_adapted, logits, source_only_logits),
            source_only_logits=source_only_logits,
            text_logits=text_logits,
            label_weights=proximity * self.anchor_labels[first],
            unknown_logits=(weights * self.anchor_unknown_logits[indices]).sum(1)
            + (isolation / self.isolation_scale - _ISOLATION_MARGIN).relu(),
            recognition=(weights * self.anchor_recognition[indices]).sum(1),
            sub_targets=self.anchor_sub_targets[first],
            embeddings=embeddings,
            residuals=differences.mean(1),
        )
