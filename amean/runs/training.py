"""`run_training`: the one run function of the pipeline, tuning trials and `amean adapt`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from amean.hardware import Hardware
from amean.networks.classifier import Classifier
from amean.runs.failure_guard import FailureGuard
from amean.runs.history import Curves, Evaluator, History
from amean.runs.training_data import TrainingData
from amean.training.callbacks import Callback
from amean.training.loop import train
from amean.training.run_config import RunConfig

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger
    from amean.runs.tracking import Tracker

_CHECKPOINT_FILE, _HISTORY_FILE = "checkpoint.pt", "history.json"


@dataclass(frozen=True)
class TrackingSpec:
    """How a run appears in MLflow."""

    experiment: str
    name: str
    source: str
    target: str
    setting: str
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunResult:
    network: Classifier
    partition: Tensor | None
    """Each target image's sub-target, if the method has a partition."""
    method_metrics: dict[str, float]
    curves: Curves
    seconds: float


def run_training(
    config: RunConfig,
    data: TrainingData,
    hardware: Hardware,
    directory: Path,
    callbacks: Sequence[Callback] = (),
    logger: "RunLogger | None" = None,
) -> RunResult:
    """Train to the last step, resuming the checkpoint in `directory`.

    Args:
        directory: named after the run's key. The caller locks it, and calls `remove_checkpoint`
            once the results are stored.
        logger: from `track_run`, which the caller leaves once the results are stored and uploaded.
    """
    directory.mkdir(parents=True, exist_ok=True)
    task = data.build_task(config, hardware)
    history = History(directory / _HISTORY_FILE, logger)
    for callback in callbacks:
        if isinstance(callback, Evaluator):
            callback.log_metrics = history.on_metrics
    result = train(task, config, hardware, [history, *callbacks], directory / _CHECKPOINT_FILE)
    return RunResult(
        result.network, result.partition, result.metrics, history.curves, history.seconds
    )


def remove_checkpoint(directory: Path) -> None:
    for name in (_CHECKPOINT_FILE, _HISTORY_FILE):
        (directory / name).unlink(missing_ok=True)


@contextmanager
def track_run(
    config: RunConfig, data: TrainingData, directory: Path, spec: TrackingSpec | None
) -> "Iterator[RunLogger | None]":
    """Start or resume the MLflow run that belongs to `directory`, and end it with the block.

    No failure of MLflow raises, here or in the logger. The run is FINISHED only if the block
    succeeds and the store has accepted everything logged.

    Yields:
        None if the run could not be started, or if `spec` is None, which does not import MLflow.
    """
    tracker = FailureGuard().try_call(lambda: _open_tracker(spec.experiment)) if spec else None
    if spec is None or tracker is None:
        yield None
        return
    settings = config.describe()
    tags = {name: str(settings[name]) for name in ("method", "backbone", "seed")}
    tags |= {"source": spec.source, "target": spec.target, "setting": spec.setting, **spec.tags}
    params = settings | {"data": data.fingerprint}
    with tracker.open_linked_run(directory, spec.name, params, tags) as logger:
        if logger:
            inputs = {"source": data.source_indices, "target": data.target_indices}
            for role, indices in inputs.items():
                logger.log_dataset(tags[role], data.images.fingerprint(indices), role, len(indices))
            logger.attach_json("settings.json", settings)
        yield logger


def _open_tracker(experiment: str) -> "Tracker":
    from amean.runs.tracking import Tracker  # a GPU node may lack MLflow

    tracker = Tracker(experiment)
    tracker.terminate_orphaned_runs()
    return tracker
