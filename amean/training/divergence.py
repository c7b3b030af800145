"""Detect a run that has diverged or collapsed, from source data only."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from amean.data.sampling import GroupSampler
from amean.data.task import Task
from amean.errors import DivergedError
from amean.methods.base import Method
from amean.networks.classifier import Classifier
from amean.progress import console

_MAX_LOSS_RATIO = 100
"""The largest accepted mean class loss, as a multiple of a uniform prediction's loss, log C."""
_MIN_CHECKED_STEPS = 100
_CHECKED_SAMPLE_COUNT = 32


def check_divergence(method: Method[Any], losses: Mapping[str, float], step: int) -> None:
    """Raise `DivergedError` if the weights overflowed or the mean class loss exploded."""
    chance_loss = math.log(max(2, method.network.class_count))
    if losses.get("class", 0) > _MAX_LOSS_RATIO * chance_loss:
        raise DivergedError(
            f"the loss term 'class' reached {losses['class']:.3g} by step {step}, where a uniform "
            f"prediction has {chance_loss:.3g}: lower train.lr"
        )
    if not torch.nn.utils.get_total_norm(method.parameters()).isfinite():
        raise DivergedError(f"the weights overflowed at step {step}: lower train.lr")


def report_constant_predictions(network: Classifier, task: Task, step_count: int) -> None:
    """Print a warning if the network gives one class to a class-balanced sample of the source.

    It is no error, because a benchmark must be able to record that a method collapsed.
    """
    if step_count < _MIN_CHECKED_STEPS:
        return
    generator = torch.Generator().manual_seed(0)
    indices = GroupSampler(task.source_labels).sample_batch(_CHECKED_SAMPLE_COUNT, generator)
    if len(network.logits(task.source.subset(indices)).argmax(1).unique()) == 1:
        console.print(
            f"Training collapsed: after {step_count} steps, the network predicts one class for "
            "source images of different classes. Lower train.lr or the method's loss weights."
        )
