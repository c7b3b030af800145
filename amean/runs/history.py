"""A run's metric curves and training time, which are saved with each checkpoint."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from amean.files import read_json, write_json
from amean.training.callbacks import Callback

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger

Curves = dict[str, dict[str, float]]
"""Values by metric name, then by step. Steps are strings, as JSON requires."""


class Evaluator(Callback):
    """A callback that computes metrics. `run_training` binds `log_metrics` to the run's history."""

    log_metrics: Callable[[int, Mapping[str, float]], None]


class History(Callback):
    """Collects every metric, and forwards it to MLflow if the run is tracked."""

    def __init__(self, path: Path, logger: "RunLogger | None") -> None:
        self._path, self._logger = path, logger
        saved = read_json(path) if path.exists() else {}
        self.curves: Curves = saved.get("curves", {})
        self._start_time: float = time.monotonic() - saved.get("seconds", 0)
        if logger:
            logger.log_curves(self.curves)

    @property
    def seconds(self) -> float:
        """Wall time so far, summed over the processes that resumed the run."""
        return time.monotonic() - self._start_time

    def on_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.curves.setdefault(name, {})[str(step)] = value
        if self._logger:
            self._logger.log_metrics(step, metrics)

    def on_checkpoint(self) -> None:
        write_json(self._path, {"curves": self.curves, "seconds": self.seconds})
        if self._logger:
            self._logger.flush()
