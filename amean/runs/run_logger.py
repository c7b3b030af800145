"""Write metrics, inputs and artifacts to one MLflow run. A failure is a warning, never an error."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from amean.runs.failure_guard import FailureGuard
from amean.runs.mlflow_store import StoreClient, entities

_FLUSH_INTERVAL_SECONDS = 10
_MAX_BATCH_SIZE = 1000


class RunLogger:
    """Only the constructor raises. Metrics stay in a buffer until the store accepts them.

    A (name, step) pair that the run already holds is not logged again.
    """

    def __init__(self, client: StoreClient, run_id: str) -> None:
        self._client, self.run_id = client, run_id
        self._initial_data = client.get_run(run_id).data
        self._summary_metrics = dict(self._initial_data.metrics)
        histories = (client.get_metric_history(run_id, name) for name in self._summary_metrics)
        self._logged = {(point.key, point.step) for history in histories for point in history}
        self._buffer: list[object] = []
        self._flush_time = time.monotonic()
        self._guard, self._is_complete = FailureGuard(), True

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
        for name, value in metrics.items():
            if self._summary_metrics.get(name) != value:
                self._summary_metrics[name] = value
                self._append_metric(name, value, 0)
        self.flush()

    def _append_metric(self, name: str, value: float, step: int) -> None:
        self._buffer.append(entities.Metric(name, value, int(time.time() * 1000), step))

    def flush(self, *, force: bool = False) -> None:
        def send_batches() -> None:
            while batch := self._buffer[:_MAX_BATCH_SIZE]:
                self._client.log_batch(self.run_id, metrics=batch)
                del self._buffer[:_MAX_BATCH_SIZE]

        if self._buffer:
            self._guard.try_call(send_batches, force=force)
        self._flush_time = time.monotonic()

    def _send(self, request: Callable[[], object]) -> None:
        if self._guard.try_call(lambda: [request()]) is None:  # a request may itself return None
            self._is_complete = False

    def log_params(self, params: Mapping[str, object]) -> None:
        """Log those that the run lacks, because MLflow rejects a change of value."""
        existing = self._initial_data.params
        if missing := [entities.Param(k, str(v)) for k, v in params.items() if k not in existing]:
            self._send(lambda: self._client.log_batch(self.run_id, params=missing))

    def set_tag(self, name: str, value: str) -> None:
        self._send(lambda: self._client.set_tag(self.run_id, name, replace_surrogates(value)))

    def log_dataset(self, name: str, digest: str, role: str, image_count: int) -> None:
        name = replace_surrogates(name)[-250:]
        origin, profile = json.dumps({"uri": name}), json.dumps({"num_rows": image_count})
        dataset = entities.Dataset(name, digest, "local", origin, profile=profile)
        inputs = [entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", role)])]
        self._send(lambda: self._client.log_inputs(self.run_id, inputs))

    def attach_bytes(
        self, name: str, content: bytes, artifact_directory: str | None = None
    ) -> None:
        def upload_content() -> None:
            with TemporaryDirectory() as directory:
                (path := Path(directory, name)).write_bytes(content)
                self._client.log_artifact(self.run_id, str(path), artifact_directory)

        self._send(upload_content)

    def attach_json(self, name: str, value: object, artifact_directory: str | None = None) -> None:
        self.attach_bytes(name, json.dumps(value, indent=1).encode(), artifact_directory)

    def attach_file(self, path: Path, artifact_directory: str | None = None) -> None:
        self._send(lambda: self._client.log_artifact(self.run_id, str(path), artifact_directory))

    def attach_directory(self, path: Path) -> None:
        self._send(lambda: self._client.log_artifacts(self.run_id, str(path)))

    def end_run(self, status: str, error: str | None = None) -> None:
        """Set the final status. FINISHED becomes FAILED if the store lacks anything logged."""
        self.flush(force=True)
        if status == "FINISHED" and (self._buffer or not self._is_complete):
            status = "FAILED"
            error = f"the results are complete, but this run is not. {self._guard.messages[-1]}"

        def send_status() -> None:
            if error:
                self._client.set_tag(self.run_id, "error", replace_surrogates(error)[:1000])
            elif "error" in self._initial_data.tags:
                self._client.delete_tag(self.run_id, "error")
            self._client.set_terminated(self.run_id, status)

        self._guard.try_call(send_status, force=True)


def replace_surrogates(text: str) -> str:
    """Replace what UTF-8 cannot encode, such as the undecodable bytes of a file name."""
    return text.encode(errors="replace").decode()
