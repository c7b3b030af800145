"""`amean_plus` beside Source-only on harder blends. Writes `reports/blends.csv`.

    python -m benchmarks.blends PRESET BACKBONE [SOURCE ...]
    python -m benchmarks.blends clothes quicknet plain

It takes `data_dir` from `params.yaml`, uses seed 0, and skips the rows that the file already has.
`clothes` reads Fashion-MNIST's files from `FASHION_MNIST`, by default where Debian puts them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from amean.config.loading import load_params
from amean.config.settings import Backbone
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.data.task import IndexedDataset
from amean.evaluation.scoring import compute_pooled_accuracy, compute_sub_target_scores
from amean.executors.local import list_worker_devices, run_jobs
from amean.exits import report_errors
from amean.files import get_cache_directory
from amean.hardware import choose_hardware
from amean.pipeline.preparation import prepare
from amean.runs import project
from amean.runs.training_data import TrainingData, load_inputs
from amean.training.loop import train
from amean.training.run_config import build_run_config
from benchmarks.fashion_mnist import read_clothes

FILE = Path("reports/blends.csv")
BLENDS = ("classes missing", "10 to 1", "own classes", "one at 5%", "no shift")
_KEY = ["data", "backbone", "source", "method", "blend"]


@dataclass(frozen=True)
class Job:
    dataset: Path
    backbone: str
    source: str
    method: str
    blends: tuple[str, ...]
    """Blends that share one model, which only Source-only can."""


def select_blend(dataset: PreparedDataset, source: str, blend: str, *, test: bool) -> np.ndarray:
    """The blend's indices. Which classes are rare or missing is drawn once."""
    if blend == "no shift":
        return dataset.get_indices([source])[1::2]
    indices = dataset.get_indices([name for name in dataset.domains if name != source], test=test)
    rng, classes = np.random.default_rng(0), len(dataset.classes)
    rank, draws = rng.permutation(classes)[dataset.get_labels(indices)], rng.random(len(indices))
    names, domain = np.unique(dataset.get_domain_labels(indices), return_inverse=True)
    share = np.mean(domain == 0)
    kept = {
        "whole": draws < 1,
        "classes missing": rank >= round(classes / 3),
        "10 to 1": draws < 0.1 ** (rank / (classes - 1)),
        "own classes": rank % len(names) == domain,
        "one at 5%": (domain > 0) | (draws < (1 - share) / share / 19),
    }
    return np.asarray(indices[kept[blend]])


def run_job(job: Job, device: str, advance: Callable[[int], None]) -> None:
    dataset, hardware, backbone = (
        PreparedDataset(job.dataset),
        choose_hardware(device),
        Backbone.parse(job.backbone),
    )
    config = build_run_config(job.method, backbone)
    inputs = load_inputs(
        dataset.images, backbone, hardware, with_inner_blocks=config.uses_estimator
    )
    source = dataset.get_indices([job.source])[:: 2 if job.blends == ("no shift",) else 1]
    target = select_blend(dataset, job.source, job.blends[0], test=False)
    task = TrainingData.from_dataset(dataset, source, target).build_task(config, hardware)
    network = train(task, config, hardware).network
    table = []
    for blend in job.blends:
        indices = select_blend(dataset, job.source, blend, test=True)
        with hardware.autocast():
            predicted = (
                network.logits(IndexedDataset(inputs, indices, hardware.device))
                .argmax(1)
                .cpu()
                .numpy()
            )
        accuracy = compute_pooled_accuracy(
            compute_sub_target_scores(
                dataset, indices, dataset.get_domain_classes(job.source)[predicted]
            )
        )
        table.append((job.dataset.name, job.backbone, job.source, job.method, blend, accuracy))
    with FileLock(get_cache_directory() / "blends.lock"):
        frame = pd.DataFrame(table, columns=[*_KEY, "accuracy"])
        frame.to_csv(FILE, mode="a", header=not FILE.exists(), index=False, float_format="%.2f")


def main() -> None:
    data, backbone, *sources = sys.argv[1:]
    params = replace(load_params(), preset=data)
    directory = project.get_prepared_directory(params.preset)
    if data == "clothes":
        write_prepared_dataset(directory, read_clothes(), 32)
    elif not directory.exists():
        prepare(params)
    blends = ("whole", *BLENDS) if data == "clothes" else BLENDS
    sharing: dict[str, list[tuple[str, ...]]] = {
        "amean_plus": [(b,) for b in blends],
        "source_only": [blends[:-1], blends[-1:]],
    }
    done = set(pd.read_csv(FILE)[_KEY].itertuples(index=False)) if FILE.exists() else set()
    jobs = [
        Job(directory.resolve(), backbone, source, method, shared_blends)
        for source in sources or PreparedDataset(directory).domains
        for method, groups in sharing.items()
        for shared_blends in groups
        if (data, backbone, source, method, shared_blends[0]) not in done
    ]
    devices = list_worker_devices(params.device, params.workers)
    outcomes = list(run_jobs(run_job, jobs, devices, lambda _: None)) if jobs else []
    for _, error in outcomes:
        if error:
            raise error
    table = pd.read_csv(FILE).sort_values(_KEY)
    table.to_csv(FILE, index=False, float_format="%.2f")
    print(table.pivot_table("accuracy", ["data", "backbone", "blend"], "method").round(1))


if __name__ == "__main__":
    with report_errors():
        main()
