"""Write metrics, inputs and artifacts to one MLflow run."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from amean.runs.mlflow_store import StoreClient, entities

_FLUSH_INTERVAL_SECONDS = 10
_MAX_BATCH_SIZE = 1000


class RunLogger:
    """Buffers metrics. A (name, step) pair that the run already holds is not logged again."""

    def __init__(self, client: StoreClient, run_id: str) -> None:
        self.client, self.run_id = client, run_id
        names = client.get_run(run_id).data.metrics
        points = (point for name in names for point in client.get_metric_history(run_id, name))
        self._logged = {(point.key, point.step) for point in points}
        self._buffer: list[object] = []
        self._flush_time = time.monotonic()

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if (name, step) not in self._logged:
                self._logged.add((name, step))
                self._append_metric(name, value, step)
        if time.monotonic() - self._flush_time > _FLUSH_INTERVAL_SECONDS:
            self.flush()

    def log_curves(self, curves: Mapping[str, Mapping[str, float]]) -> None:
        for name, curve in curves.items():
            for step, value in curve.items():
                self.log_metrics(int(step), {name: value})

    def log_summary_metrics(self, metrics: Mapping[str, float]) -> None:
        """Log metrics that have no curve. A new value supersedes an earlier one."""
        current = self.client.get_run(self.run_id).data.metrics
        for name, value in metrics.items():
            if current.get(name) != value:
                self._append_metric(name, value, 0)
        self.flush()

    def _append_metric(self, name: str, value: float, step: int) -> None:
        self._buffer.append(entities.Metric(name, value, int(time.time() * 1000), step))

    def flush(self) -> None:
        for start in range(0, len(self._buffer), _MAX_BATCH_SIZE):
            batch = self._buffer[start : start + _MAX_BATCH_SIZE]
            self.client.log_batch(self.run_id, metrics=batch)
        self._buffer, self._flush_time = [], time.monotonic()

    def set_tag(self, name: str, value: str) -> None:
        self.client.set_tag(self.run_id, name, value.encode(errors="replace").decode())

    def log_dataset(self, name: str, digest: str, role: str, image_count: int) -> None:
        name = name.encode(errors="replace").decode()[-250:]
        origin, profile = json.dumps({"uri": name}), json.dumps({"num_rows": image_count})
        dataset = entities.Dataset(name, digest, "local", origin, profile=profile)
        context = entities.InputTag("mlflow.data.context", role)
        self.client.log_inputs(self.run_id, [entities.DatasetInput(dataset, [context])])

    def attach_bytes(
        self, name: str, content: bytes, artifact_directory: str | None = None
    ) -> None:
        with TemporaryDirectory() as directory:
            Path(directory, name).write_bytes(content)
            self.attach_file(Path(directory, name), artifact_directory)

    def attach_json(self, name: str, value: object, artifact_directory: str | None = None) -> None:
        self.attach_bytes(name, json.dumps(value, indent=1).encode(), artifact_directory)

    def attach_file(self, path: Path, artifact_directory: str | None = None) -> None:
        self.client.log_artifact(self.run_id, str(path), artifact_directory)
