"""Zero-shot class scores, weighted by how well the class names classify the source."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from amean.estimator.lda import compute_balanced_weights

LOGIT_SCALE = 100.0


class TextPrior(NamedTuple):
    embeddings: Tensor
    """(C, D) text embeddings, multiplied by the logit scale and by the prior's weight."""
    bias: Tensor
    """(C,) negated mean logit on the source. It cancels each prompt's popularity."""

    def compute_logits(self, features: Tensor) -> Tensor:
        return F.normalize(features) @ self.embeddings.T + self.bias


def fit_text_prior(
    class_embeddings: Tensor | None, features: Tensor, labels: Tensor, class_count: int
) -> TextPrior:
    """The weight is max(0, (a - 1/C) / (1 - 1/C)), for the balanced zero-shot accuracy a."""
    if class_embeddings is None:
        class_embeddings = features.new_zeros(class_count, features.shape[1])
    embeddings, weights = LOGIT_SCALE * class_embeddings, compute_balanced_weights(labels)
    logits = F.normalize(features) @ embeddings.T
    bias = -(weights @ logits)
    accuracy = weights @ ((logits + bias).argmax(1) == labels).float()
    weight = ((class_count * accuracy - 1) / (class_count - 1)).clamp(0, 1)
    return TextPrior(weight * embeddings, weight * bias)
