"""Hooks for progress bars, logging and evaluation."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from amean.networks.classifier import Classifier


class Callback:
    """An observer of a run. It can stop the run by raising, but returns nothing to it."""

    def on_step_end(self, steps: int) -> None:
        """Called after `steps` further steps."""

    def on_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Called with mean losses, or with cluster sizes and the method's metrics."""

    def evaluate(self, step: int, network: "Classifier") -> None:
        """Called with the current predictor at each evaluation step."""

    def on_partition(self, step: int, partition: "Tensor") -> None:
        """Called with the (N_t,) cluster IDs that apply from `step` on."""

    def on_checkpoint(self) -> None:
        """Called before a checkpoint is saved, to persist the callback's own state."""


class ProgressCallback(Callback):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance

    def on_step_end(self, steps: int) -> None:
        self._advance(steps)
