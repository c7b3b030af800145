"""The domain discriminator, and the gradient reversal layer."""

from typing import Any

import torch
from torch import Tensor, nn

from amean.config.settings import Family


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, strength: Tensor | float) -> Tensor:
        ctx.factor = -strength
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.factor * gradients[0], None


def reverse_gradient(inputs: Tensor, strength: Tensor | float) -> Tensor:
    """The identity, whose gradient is multiplied by `-strength` (Ganin and Lempitsky, 2015)."""
    reversed_inputs: Tensor = _Reversal.apply(inputs, strength)
    return reversed_inputs


class Discriminator(nn.Sequential):
    """An MLP with `output_dim` logits. Slices of the logits are heads that share its trunk."""

    def __init__(self, family: Family, input_dim: int, width: int, output_dim: int = 1) -> None:
        trunk: list[nn.Module]
        if family in ("lenet", "quicknet"):
            trunk = [nn.ReLU()]
        elif family == "convnet":
            trunk = [nn.BatchNorm1d(width), nn.ReLU()]
        else:
            trunk = [nn.ReLU(), nn.Dropout(), nn.Linear(width, width), nn.ReLU(), nn.Dropout()]
        super().__init__(nn.Linear(input_dim, width), *trunk, nn.Linear(width, output_dim))

    def forward(self, input: Tensor) -> Tensor:
        logits: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return logits.float()
