"""The reference labels: `amean_plus`'s predictions for the target, which no trial can change."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from amean.config.settings import Backbone, Precision
from amean.data.store import PreparedDataset
from amean.data.task import IndexedDataset
from amean.files import compute_digest, write_atomically
from amean.hardware import Hardware, choose_hardware
from amean.pipeline.run_spec import RunSpec
from amean.runs import project
from amean.runs.run_key import compute_run_key
from amean.runs.training import remove_checkpoint, run_training
from amean.runs.training_data import TrainingData, load_inputs
from amean.training.callbacks import ProgressCallback
from amean.training.run_config import RunConfig, build_run_config


@dataclass(frozen=True)
class ReferenceJob:
    config: RunConfig
    run: RunSpec
    dataset_directory: Path
    precision: Precision
    key: str

    @property
    def labels_path(self) -> Path:
        """An index into the source's classes for each training image of the target."""
        return project.get_run_directory(self.key) / "labels.npy"


def select_training_data(dataset: PreparedDataset, run: RunSpec) -> TrainingData:
    source, target = dataset.get_indices([run.source]), dataset.get_indices(run.targets)
    return TrainingData.from_dataset(dataset, source, target)


def build_reference_job(
    dataset: PreparedDataset, run: RunSpec, backbone: Backbone, hardware: Hardware
) -> ReferenceJob:
    """The labeller runs under its built-in defaults, on `quicknet` or on the frozen backbone."""
    is_pretrained = backbone.mode != "scratch"
    frozen = Backbone(backbone.name, "frozen", backbone.weights)
    config = build_run_config("amean_plus", frozen if is_pretrained else Backbone.parse("quicknet"))
    run_key = compute_run_key(config, select_training_data(dataset, run).fingerprint, __name__)
    key = compute_digest(run_key, str(hardware))
    return ReferenceJob(config, run, dataset.directory.resolve(), hardware.precision, key)


def run_reference_job(
    job: ReferenceJob, device: str, report_progress: Callable[[int], None]
) -> None:
    directory, hardware = job.labels_path.parent, choose_hardware(device, job.precision)
    with FileLock(directory / "lock"):
        if job.labels_path.exists():
            return
        data = select_training_data(PreparedDataset(job.dataset_directory), job.run)
        result = run_training(
            job.config, data, hardware, directory, [ProgressCallback(report_progress)]
        )
        inputs = load_inputs(data.images, job.config.backbone, hardware, with_inner_blocks=True)
        with hardware.autocast():
            logits = result.network.logits(
                IndexedDataset(inputs, data.target_indices, hardware.device)
            )
        with write_atomically(job.labels_path) as temporary_path:
            np.save(temporary_path, logits.argmax(1).cpu().numpy())
        remove_checkpoint(directory)
