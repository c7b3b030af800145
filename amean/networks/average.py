"""The exponential moving average (EMA) of a network's weights."""

from copy import deepcopy

import torch
from torch import Tensor

from amean.networks.classifier import Classifier


def create_frozen_copy(network: Classifier) -> Classifier:
    return deepcopy(network).requires_grad_(False).eval()


@torch.no_grad()
def update_ema(average: Classifier, network: Classifier, decay: float, step: Tensor) -> None:
    """average <- d average + (1 - d) network, with d = min(decay, (1 + step) / (10 + step))."""
    averaged, current = (
        [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
        for module in (average, network)
    )
    weight = (9 / (10 + step)).clamp(min=1 - decay).to(averaged[0].device)
    for averaged_tensor, current_tensor in zip(averaged, current, strict=True):
        averaged_tensor.lerp_(current_tensor, weight)
