"""Train one run of the grid, or resume it, and write its files."""

import csv
import io
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from amean.config.settings import Precision
from amean.data.manifest import escape_cell
from amean.data.store import PreparedDataset
from amean.errors import DataError
from amean.evaluation.scoring import count_confusions
from amean.files import compute_file_digest, read_json, write_atomically, write_json
from amean.hardware import Hardware, choose_hardware
from amean.inference.metadata import build_model_metadata
from amean.inference.weight_files import save_weights
from amean.networks.feature_cache import compute_weights_fingerprint
from amean.pipeline.evaluation_callback import EvaluationCallback
from amean.pipeline.record_encoding import decode_predictions, encode_predictions
from amean.pipeline.run_spec import RunSpec
from amean.runs import project
from amean.runs.training import TrackingSpec, remove_checkpoint, run_training, track_run
from amean.runs.training_data import TrainingData, load_inputs
from amean.training.callbacks import ProgressCallback
from amean.training.run_config import RunConfig

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger

RECORD_FORMAT = 1


@dataclass(frozen=True)
class Job:
    run: RunSpec
    config: RunConfig
    run_key: str
    """Independent of the hardware."""
    key: str
    """The digest of `run_key` and the hardware. It names the run directory."""
    dataset_directory: Path
    dataset_fingerprint: str
    precision: Precision
    tracking: TrackingSpec

    @property
    def directory(self) -> Path:
        return project.get_run_directory(self.key)

    @property
    def record_path(self) -> Path:
        """Written last, so it exists only for a finished run."""
        return self.directory / project.RECORD_FILE


def run_job(job: Job, device: str, report_progress: Callable[[int], None]) -> None:
    """Leave a finished run in the job's directory and in MLflow."""
    dataset, run = PreparedDataset(job.dataset_directory), job.run
    if dataset.compute_fingerprint() != job.dataset_fingerprint:
        raise DataError(f"{job.dataset_directory} changed after the stage started: run it again")
    data = TrainingData.from_dataset(
        dataset,
        dataset.get_indices([run.source]),
        dataset.get_indices(run.targets),
        with_domain_labels=run.overrides.get("amean.partition") == "explicit",
    )
    job.directory.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(job.directory / "lock"),
        track_run(job.config, data, job.directory, job.tracking) as logger,
    ):
        if job.record_path.exists():  # finished, but this MLflow store lacks it
            report_progress(job.config.train.steps)
        else:
            hardware = choose_hardware(device, job.precision)
            _train(job, dataset, data, hardware, report_progress, logger)
        remove_checkpoint(job.directory)
        if logger:
            _attach_results(logger, job, dataset, read_json(job.record_path))


def _train(
    job: Job,
    dataset: PreparedDataset,
    data: TrainingData,
    hardware: Hardware,
    report_progress: Callable[[int], None],
    logger: "RunLogger | None",
) -> None:
    config, backbone = job.config, job.config.backbone
    inputs = load_inputs(
        dataset.images, backbone, hardware, with_inner_blocks=config.uses_estimator
    )
    evaluation = EvaluationCallback(dataset, job.run, inputs, hardware)
    callbacks = [evaluation, ProgressCallback(report_progress)]
    result = run_training(config, data, hardware, job.directory, callbacks, logger)

    save_weights(result.network, job.directory / project.WEIGHTS_FILE)
    arrays = evaluation.compute_activations(result.network) if job.run.setting != "mtda" else {}
    if result.partition is not None:
        arrays["partition"] = result.partition.cpu().numpy()
    with write_atomically(job.directory / "arrays.npz") as temporary_path:
        np.savez(temporary_path, **arrays)
    features = data.describe_features(backbone, hardware)
    record: dict[str, Any] = {
        "format": RECORD_FORMAT,
        "key": job.key,
        "hardware": str(hardware),
        "seconds": round(result.seconds, 2),
        "model": asdict(build_model_metadata(config, data.class_names, dataset.images, features)),
        "weights": {"file": backbone.weights, "digest": compute_weights_fingerprint(backbone)},
        "network_digest": compute_file_digest(job.directory / project.WEIGHTS_FILE),
        "scores": evaluation.scores,
        "predictions": encode_predictions(evaluation.predictions),
        "curves": result.curves,
    }
    write_json(job.record_path, record)


def _attach_results(
    logger: "RunLogger", job: Job, dataset: PreparedDataset, record: dict[str, Any]
) -> None:
    test_indices = dataset.get_indices(job.run.targets, test=True)
    counts = count_confusions(dataset, test_indices, decode_predictions(record["predictions"]))
    names, text = [escape_cell(name) for name in dataset.classes], io.StringIO()
    rows = ([name, *row] for name, row in zip(names, counts.tolist(), strict=True))
    csv.writer(text).writerows([["true \\ predicted", *names], *rows])
    logger.log_curves(record["curves"])
    logger.attach_bytes("confusion_matrix.csv", text.getvalue().encode(errors="replace"))
    logger.attach_json(project.RECORD_FILE, record, "model")
    logger.attach_file(job.directory / project.WEIGHTS_FILE, "model")
    logger.log_summary_metrics({"training_seconds": record["seconds"]})
