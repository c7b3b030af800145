"""A player's optimizer and its learning rate schedule."""

import math
from typing import Any

import torch
from torch import Tensor

from amean.config.settings import TrainSettings
from amean.methods.base import Player
from amean.networks.capture import step_optimizer
from amean.networks.pretrained import Pretrained


def compute_lr_factor(settings: TrainSettings, step: Tensor) -> Tensor:
    """Return the factor of the learning rate after `step` steps. Both are 0-dimensional."""
    total = settings.steps
    if settings.lr_schedule == "inverse":
        return (1 + 0.001 * step) ** -0.75
    if settings.lr_schedule == "cosine":
        return (step * (math.pi / 2 / total)).cos().square()
    if settings.lr_schedule == "trapezoid":  # rises over 2% of the steps, and falls over 50%
        return ((step + 1) * (50 / total)).minimum((total - step) * (2 / total)).clamp(max=1)
    return torch.ones_like(step, dtype=torch.float)


class PlayerOptimizer:
    """A fused optimizer whose learning rates are tensors on `device`, for a graph to update."""

    def __init__(self, player: Player, settings: TrainSettings, device: torch.device) -> None:
        self.parameters = [p for m in player.modules for p in m.parameters() if p.requires_grad]
        layers = (layer for module in player.modules for layer in module.modules())
        pretrained = {id(p) for m in layers if isinstance(m, Pretrained) for p in m.parameters()}
        groups: list[dict[str, Any]] = [
            {"params": members, "initial_lr": settings.lr * player.lr_scale * scale}
            for scale, is_pretrained in ((1.0, False), (settings.pretrained_lr_scale, True))
            if (members := [p for p in self.parameters if (id(p) in pretrained) == is_pretrained])
        ]
        self._learning_rates = [torch.zeros((), device=device) for _ in groups]
        options: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": True}
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.Adam(groups, betas=(settings.momentum, 0.999), **options)
            if settings.optimizer == "adam"
            else torch.optim.SGD(groups, momentum=settings.momentum, **options)
        )
        if settings.optimizer == "sgd" and settings.momentum:
            # Fused SGD fails on a parameter whose first gradient comes in a later phase.
            for parameter in self.parameters:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def minimize_loss(self, loss: Tensor, lr_factor: Tensor) -> None:
        """Take one step, with gradients for this player's parameters only."""
        for group, lr in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group["lr"] = torch.mul(lr_factor, group["initial_lr"], out=lr)
        try:
            torch.autograd.backward(loss, inputs=self.parameters)
            step_optimizer(self.optimizer)
        finally:  # the gradients of an aborted capture were never computed
            self.optimizer.zero_grad()
