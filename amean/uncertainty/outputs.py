"""What a model says about a batch of images."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Outputs(NamedTuple):
    labels: Tensor
    probabilities: Tensor
    """(N, C). The label has the largest, which is its confidence."""
    source_only_labels: Tensor
    unknown_scores: Tensor
    recognition: Tensor
    """The probability that the image's sub-target has the source's classes at all."""
    sub_targets: Tensor
    embeddings: Tensor
    """(N, E), of unit length."""
    residuals: Tensor
    """(N, E) embedding, less the mean embedding of the nearest anchors."""

    @property
    def confidence(self) -> Tensor:
        return self.probabilities.amax(1)

    def drop_details(self, *, keep_embeddings: bool) -> Self:
        """A copy without residuals, in which `probabilities` keeps only its maximum."""
        empty = self.residuals.new_empty(len(self.labels), 0)
        embeddings = self.embeddings if keep_embeddings else empty
        confidence = self.confidence[:, None]
        return self._replace(probabilities=confidence, embeddings=embeddings, residuals=empty)


def concatenate_outputs(batches: Sequence[Outputs]) -> Outputs:
    return Outputs(*map(torch.cat, zip(*batches, strict=True)))
