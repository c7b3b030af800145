"""The probability that a source label is wrong, from leave-one-out predictions."""

import torch
from torch import Tensor
from torch.nn import functional as F

_NOISE_RATE = 0.05
"""The prior probability of a wrong label."""


def compute_leave_one_out_scores(points: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Ridge regression's predictions (f_i - h_i y_i) / (1 - h_i), for the leverages h_i."""
    solved = torch.linalg.solve(points.T @ points + ridge * torch.eye(points.shape[1]), points.T).T
    leverage = (solved * points).sum(1, keepdim=True)
    return torch.as_tensor((solved @ (points.T @ targets) - leverage * targets) / (1 - leverage))


def estimate_label_errors(points: Tensor, labels: Tensor, shrinkage: float) -> Tensor:
    """(N,) posterior probabilities, if a wrong label is any other class with equal probability.

    The temperature of the leave-one-out scores maximizes the likelihood of the labels.
    """
    one_hot, ridge = F.one_hot(labels).float(), max(shrinkage * len(points) / points.shape[1], 1.0)
    scores = compute_leave_one_out_scores(F.normalize(points), one_hot, ridge)
    agreement = torch.stack(
        [
            (scale * scores).softmax(1).gather(1, labels[:, None])[:, 0]
            for scale in 2 ** torch.arange(0, 7, 0.5)
        ]
    )
    if_wrong = _NOISE_RATE * (1 - agreement) / max(1, one_hot.shape[1] - 1)
    likelihood = if_wrong + (1 - _NOISE_RATE) * agreement
    errors = (if_wrong / likelihood.clamp_min(1e-20))[likelihood.log().sum(1).argmax()]
    return errors * (labels.bincount()[labels] > 1)  # a class of one sample cannot be predicted
