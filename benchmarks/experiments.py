"""Train and score many runs on a packed benchmark, several at once on one GPU.

This needs neither DVC nor MLflow. Target labels are read only to score the final network.
"""

import argparse
import csv
import json
import math
import multiprocessing
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from amean.config.settings import Backbone, Precision, Recipe
from amean.data.store import PreparedDataset
from amean.data.task import IndexedDataset, Task
from amean.errors import DivergedError
from amean.evaluation import scoring
from amean.hardware import Hardware, choose_hardware, reuse_memory
from amean.methods import get_method_class
from amean.networks.classifier import Classifier
from amean.runs.training_data import TrainingData
from amean.training.concurrent import run_concurrently
from amean.training.loop import iterate_training
from amean.training.run_config import RunConfig, build_run_config
from benchmarks.pack import extract_pack

COLUMNS = (
    *("experiment", "dataset", "backbone", "source", "method", "variant", "setting", "seed"),
    *("target", "n", "accuracy", "ami_domain", "ami_class", "hardware"),
)


@dataclass(frozen=True, kw_only=True)
class Run:
    experiment: str
    dataset: str
    """The name of a pack, without `.zip`."""
    backbone: str
    source: str
    method: str
    seed: int = 0
    variant: str = ""
    target: str | None = None
    """The single target domain of an MTDA run. None blends all domains but the source."""
    precision: Precision = "auto"
    overrides: Mapping[str, object] = field(default_factory=dict)


class Split(NamedTuple):
    dataset: PreparedDataset
    task: Task
    target_indices: np.ndarray
    test_indices: np.ndarray
    test_inputs: IndexedDataset
    source_classes: np.ndarray


@cache
def load_split(directory: Path, source: str, target: str | None, device: torch.device) -> Split:
    """Load a closed-set task: target images of classes that the source lacks are left out."""
    dataset = PreparedDataset(directory)
    targets = [target] if target else [name for name in dataset.domains if name != source]
    classes = dataset.get_domain_classes(source)
    target_indices, test_indices = (
        indices[np.isin(dataset.get_labels(indices), classes)]
        for indices in (dataset.get_indices(targets), dataset.get_indices(targets, test=True))
    )
    data = TrainingData.from_dataset(dataset, dataset.get_indices([source]), target_indices)
    pixels, feature_path = dataset.images.pixels, directory / "features.npy"
    features = np.load(feature_path).astype(np.float32) if feature_path.exists() else None
    task = Task.from_arrays(
        pixels, features, data.source_indices, data.source_labels, target_indices, device
    )
    test_inputs = IndexedDataset(pixels if features is None else features, test_indices, device)
    return Split(dataset, task, target_indices, test_indices, test_inputs, classes)


def score_network(network: Classifier, split: Split, hardware: Hardware) -> scoring.Scores:
    with hardware.autocast():
        predictions = network.logits(split.test_inputs).argmax(1).cpu().numpy()
    return scoring.compute_sub_target_scores(
        split.dataset, split.test_indices, split.source_classes[predictions]
    )


def _build_config(run: Run, split: Split) -> RunConfig:
    backbone, overrides = Backbone.parse(run.backbone), {"train.compile": "auto", **run.overrides}
    if run.target:
        fixed = get_method_class(run.method).mtda_overrides
        overrides |= {f"{run.method}.{key}": value for key, value in fixed.items()}
    domain_count = len(np.unique(split.dataset.get_domain_labels(split.target_indices)))
    recipe = Recipe(backbone.family, sub_targets=domain_count)
    return build_run_config(run.method, backbone, recipe, seed=run.seed, overrides=overrides)


def _iterate_run(run: Run, split: Split, hardware: Hardware) -> Iterator[list[Any] | None]:
    """Train, then yield a row per sub-target. The accuracy of a diverged run is NaN."""
    dataset, task, config = split.dataset, split.task, _build_config(run, split)
    if run.overrides.get("amean.partition") == "explicit":
        domain_labels = torch.from_numpy(dataset.get_domain_labels(split.target_indices))
        task = replace(task, target_domain_labels=domain_labels)
    setting = "source_only" if run.method == "source_only" else "mtda" if run.target else "btda"
    row = vars(run) | {"setting": setting, "hardware": str(hardware)}
    try:
        for result in iterate_training(task, config, hardware):
            if result is None:
                yield None
    except DivergedError:
        yield [row | {"target": run.target, "n": len(split.test_indices), "accuracy": math.nan}]
        return
    assert result is not None
    if run.experiment.startswith("ablation") and result.partition is not None:
        partition = result.partition.numpy()
        row |= scoring.compute_partition_agreement(dataset, split.target_indices, partition)
    scores = score_network(result.network, split, hardware)
    yield [row | {"target": name} | score for name, score in scores.items()]


def run_shard(runs: Sequence[Run], directory: Path, output: Path, stream_count: int) -> None:
    """Append the rows of `runs` to files in `output`. `directory` holds the extracted packs."""
    device = choose_hardware().device

    def iterate_runs() -> Iterator[Iterator[list[Any] | None]]:
        for run in runs:
            split = load_split(directory / run.dataset, run.source, run.target, device)
            yield _iterate_run(run, split, choose_hardware(precision=run.precision))

    for rows in run_concurrently(iterate_runs(), device, stream_count):
        with (output / f"{rows[0]['experiment']}.csv").open(
            "a", newline="", encoding="utf-8"
        ) as stream:
            csv.DictWriter(stream, COLUMNS, extrasaction="ignore", lineterminator="\n").writerows(
                {key: round(v, 3) if isinstance(v, float) else v for key, v in row.items()}
                for row in rows
            )


def build_parser(description: str | None, output_directory: str) -> argparse.ArgumentParser:
    """Return a parser with the options that `run_experiments` reads."""
    parser, has_gpu = argparse.ArgumentParser(description=description), torch.cuda.is_available()
    parser.add_argument("--packs", type=Path, default=Path("data/packs"), help="their directory")
    parser.add_argument("--out", type=Path, default=Path(output_directory), help="a directory")
    parser.add_argument("--append", action="store_true", help="keep the rows of earlier runs")
    parser.add_argument("--processes", type=int, default=4 if has_gpu else 1, help="workers")
    parser.add_argument("--streams", type=int, default=8 if has_gpu else 1, help="runs per worker")
    return parser


def run_experiments(runs: Sequence[Run], options: argparse.Namespace) -> None:
    """Write `EXPERIMENT.csv` files to `options.out`, with each run's rows as it finishes."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # hardware queues; the default is 8
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(options.processes, context, initializer=reuse_memory)
    with TemporaryDirectory() as name, executor:
        for dataset in {run.dataset for run in runs}:
            extract_pack(options.packs / f"{dataset}.zip", Path(name, dataset))
        options.out.mkdir(parents=True, exist_ok=True)
        for path in {options.out / f"{run.experiment}.csv" for run in runs}:
            if not (options.append and path.exists()):
                path.write_text(",".join(COLUMNS) + "\n", encoding="utf-8")
        shards = [runs[index :: options.processes] for index in range(options.processes)]
        arguments = Path(name), options.out, options.streams
        for future in [executor.submit(run_shard, shard, *arguments) for shard in shards]:
            future.result()


def format_overrides(overrides: Mapping[str, object]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in overrides.items())
