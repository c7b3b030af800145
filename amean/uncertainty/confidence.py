"""The calibrated probability that a given label is right: a logistic model of its evidence."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.estimator.predictor import Scores

EVIDENCE_NAMES = ("network", "estimator", "source_only", "text", "unknown", "log_class_count")
"""The coefficients of a stored model are in this order."""
_PROBABILITY_FLOOR = 0.02
_SOURCE_PRIOR_STD = 2.0


def compute_log_odds(probability: Tensor) -> Tensor:
    return ((probability + _PROBABILITY_FLOOR) / (1 - probability + _PROBABILITY_FLOOR)).log()


def compute_evidence(logits: Tensor, scores: Scores) -> Tensor:
    """(N, 6) evidence for the argmax of `logits`, in the order of `EVIDENCE_NAMES`."""
    labels, class_count = logits.argmax(1, keepdim=True), logits.shape[1]
    classifiers = (logits, scores.logits, scores.source_only_logits, scores.text_logits)
    probabilities = torch.cat([values.softmax(1).gather(1, labels) for values in classifiers], 1)
    unknown = F.softplus(scores.unknown_logits)[:, None]
    class_count = min(class_count, 32)  # the range of the calibration's tasks
    return torch.cat(
        [compute_log_odds(probabilities), unknown, torch.full_like(unknown, math.log(class_count))],
        1,
    )


class Calibrator(nn.Module):
    """A model stores its coefficients, so that a later calibration does not change it."""

    coefficients: Tensor
    intercept: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("coefficients", "intercept"):
            self.register_buffer(name, state[name])

    @classmethod
    def from_calibration(cls, values: Mapping[str, float]) -> "Calibrator":
        coefficients = torch.tensor([values.get(key, 0.0) for key in EVIDENCE_NAMES])
        return cls({"coefficients": coefficients, "intercept": torch.tensor(values["intercept"])})

    def forward(self, logits: Tensor, scores: Scores) -> Tensor:
        """(N, C) probabilities with the argmax of `logits`, or with the user's label.

        A row sums to `scores.recognition`, which is 1 unless the sub-target is unrecognized.
        """
        labels = logits.argmax(1, keepdim=True)
        confidence = (
            compute_evidence(logits, scores) @ self.coefficients + self.intercept
        ).sigmoid()
        # Label smoothing erases a trained network's ranking of the other classes.
        ranking = scores.logits.log_softmax(1).scatter(1, labels, 1.0)
        return scores.apply_labels(
            assign_confidence(ranking, confidence) * scores.recognition[:, None]
        )

    def limit_to_source_accuracy(self, logits: Tensor, scores: Scores, labels: Tensor) -> None:
        """Lower the intercept of a network that is overconfident even on its training images."""
        evidence = compute_evidence(logits, scores)
        evidence[:, EVIDENCE_NAMES.index("unknown")] = 0  # it would measure the domain shift
        log_odds = evidence @ self.coefficients + self.intercept
        self.intercept += min(0.0, fit_logit_offset(log_odds, logits.argmax(1) == labels))


def fit_logit_offset(log_odds: Tensor, is_correct: Tensor) -> float:
    """The MAP b in P(correct) = sigmoid(log_odds + b), for b ~ N(0, 2^2)."""
    offsets = torch.linspace(-8, 8, 321)
    logits = log_odds + offsets[:, None]
    log_likelihood = F.logsigmoid(torch.where(is_correct, logits, -logits)).sum(1)
    return float(offsets[(log_likelihood - offsets**2 / (2 * _SOURCE_PRIOR_STD**2)).argmax()])


def assign_confidence(logits: Tensor, confidence: Tensor) -> Tensor:
    """(N, C) distributions with `confidence` at the argmax of `logits`, and the same argmax.

    The other classes share the rest in proportion to exp(logits), mixed with as much of the
    uniform distribution as keeps each below the label. `confidence` is raised to at least 1.02/C.
    """
    class_count = logits.shape[1]
    is_label = torch.arange(class_count, device=logits.device) == logits.argmax(1, keepdim=True)
    confidence = confidence[:, None].clamp(1.02 / class_count, 1 - 1e-4)
    shares, uniform = logits.masked_fill(is_label, -1e30).softmax(1), 1 / (class_count - 1)
    headroom = 0.99 * confidence / (1 - confidence) - uniform
    mixing = (headroom / (shares.amax(1, keepdim=True) - uniform + 1e-6)).clamp(0, 1)
    others = (1 - confidence) * (mixing * shares + (1 - mixing) * uniform)
    return torch.where(is_label, confidence, others)
