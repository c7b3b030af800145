"""The training loop of the pipeline, tuning and `amean adapt`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from amean.data.task import Task
from amean.hardware import Hardware
from amean.networks.classifier import Classifier
from amean.training.callbacks import Callback
from amean.training.checkpoint import restore_checkpoint, save_checkpoint
from amean.training.divergence import report_constant_predictions
from amean.training.estimation import run_estimator
from amean.training.run_config import RunConfig
from amean.training.trainer import Trainer

CHECKPOINT_SECONDS = 60.0
_MIN_FLUSH_COUNT = 25
_MAX_FLUSH_INTERVAL = 200


@dataclass(frozen=True)
class TrainingResult:
    network: Classifier
    partition: Tensor | None
    metrics: dict[str, float]


def train(
    task: Task,
    config: RunConfig,
    hardware: Hardware,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
) -> TrainingResult:
    """Train to the last step, resuming from `checkpoint` if that file exists.

    The caller derives the checkpoint's name from the config, the data and the code, and deletes it.
    """
    *_, result = iterate_training(task, config, hardware, callbacks, checkpoint)
    assert result is not None
    return result


def iterate_training(
    task: Task,
    config: RunConfig,
    hardware: Hardware,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
) -> Iterator[TrainingResult | None]:
    """Train like `train`. Yield None before each wait for queued steps, and finally the result."""
    if config.uses_estimator:
        yield TrainingResult(*run_estimator(task, config, hardware, callbacks), {})
        return
    trainer = Trainer(task, config, hardware)
    method, step_count = trainer.method, config.train.steps
    if checkpoint:
        restore_checkpoint(trainer, checkpoint)
    for callback in callbacks:
        callback.on_step_end(trainer.step)
    evaluation_steps = _space_evenly(step_count, config.train.evaluations)
    flush_count = max(_MIN_FLUSH_COUNT, step_count // _MAX_FLUSH_INTERVAL)
    flush_steps = evaluation_steps | _space_evenly(step_count, flush_count)
    checkpoint_time = time.monotonic()

    while trainer.step < step_count:
        if is_refresh_step := method.refreshes_at(trainer.step):
            trainer.refresh()
        if method.partition is not None and (is_refresh_step or trainer.step == 0):
            sizes = enumerate(method.partition.bincount().tolist())
            metrics = {f"cluster_size/{cluster_id}": size for cluster_id, size in sizes}
            for callback in callbacks:
                callback.on_metrics(trainer.step, metrics | method.get_metrics())
                callback.on_partition(trainer.step, method.partition)
        trainer.train_step()
        step = trainer.step
        for callback in callbacks:
            callback.on_step_end(1)
        if step not in flush_steps and not method.refreshes_at(step):
            continue
        yield None
        losses = {f"loss/{name}": value for name, value in trainer.flush_losses().items()}
        for callback in callbacks:
            callback.on_metrics(step, losses)
            if step in evaluation_steps:
                with hardware.autocast():
                    callback.evaluate(step, method.predictor(step))
        is_due = time.monotonic() - checkpoint_time >= CHECKPOINT_SECONDS
        if checkpoint and step < step_count and is_due:
            for callback in callbacks:
                callback.on_checkpoint()
            save_checkpoint(trainer, checkpoint)
            checkpoint_time = time.monotonic()
    network = method.predictor(step_count).eval()
    with hardware.autocast():
        report_constant_predictions(network, task, step_count)
    yield TrainingResult(network, method.partition, method.get_metrics())


def _space_evenly(step_count: int, point_count: int) -> set[int]:
    """Return `point_count` evenly spaced steps, of which the last is `step_count`."""
    point_count = min(point_count, step_count)
    return {step_count * index // point_count for index in range(1, point_count + 1)}
