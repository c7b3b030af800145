"""Accuracy, calibration and unknown classes of `amean adapt` without flags.

    python -m benchmarks.adapt_accuracy DATA_DIR [DATA_SET ...]

It appends a row per task to `reports/trust.csv`, and skips the tasks that the file has. It also
caches each task's outcome, which `benchmarks.calibration` and `benchmarks.review` read.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from amean.commands.fitting import Fitter, build_training_data
from amean.pseudo_labels.open_set import UNKNOWN_THRESHOLD
from sklearn.metrics import roc_auc_score

import amean
from amean.commands import auto_config
from amean.commands.inputs import Inputs, decode_inputs, list_inputs
from amean.commands.results import Adaptation
from amean.commands.temporary_files import open_temporary_directory
from amean.config.settings import Backbone, Recipe
from amean.data.image_set import ImageSet, compute_pixel_digest
from amean.exits import report_errors
from amean.files import get_cache_directory
from amean.hardware import choose_hardware, reuse_memory
from amean.inference.model import Model
from amean.inference.predictions import Prediction, build_predictions
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import load_network_inputs
from amean.training.run_config import build_run_config
from amean.uncertainty.accuracy import estimate_accuracy
from amean.uncertainty.outputs import Outputs
from benchmarks.adapt_tasks import (
    DOMAINS,
    SMALL_IMAGE_SETS,
    SUBSETS,
    Samples,
    build_task,
    choose_backbone,
    iterate_tasks,
)

FILE = Path("reports/trust.csv")
_BIN_COUNT = 15


def run_adapt(
    source: Samples, target: Samples, train_labels: Mapping[int, str] | None = None
) -> tuple[Adaptation, Model]:
    with TemporaryDirectory() as directory:
        result = amean.adapt(
            source.as_labeled(), target.images, directory, train_labels=train_labels, track=False
        )
        return result, Model.load(Path(directory))


class Fit(NamedTuple):
    inputs: Inputs
    model: Model
    outputs: Outputs
    predictions: list[Prediction]


def fit_default(
    source: Samples,
    target: Samples,
    train_labels: Mapping[int, str] | None = None,
    method: str = "amean_plus",
    batch: Samples | None = None,
    backbone: Backbone = auto_config.DEFAULT_PRETRAINED,
) -> Fit:
    """What `adapt` computes on photographs, without its backbone trial and its output files.

    The outputs are those of `batch` if it is given, and else of the target.
    """
    hardware = choose_hardware()
    listings = list_inputs(
        source.as_labeled(),
        target.images,
        batch.as_labeled() if batch else None,
        train_labels=train_labels,
    )
    schedule = auto_config.choose_schedule(Recipe(backbone.family), len(source.images), hardware)
    schedule |= {"train.steps": 1} if method == "zero_shot" else {}
    config = build_run_config(method, backbone, overrides=schedule)
    with open_temporary_directory() as directory:
        inputs = decode_inputs(listings, get_stored_size(backbone), directory / "pixels.npy", False)
        fitter = Fitter(build_training_data(inputs, {}), backbone, hardware)
        model = fitter.fit_model(config, directory, None, reject_unknown=False).model
        part = inputs.sample or inputs.target
        outputs = fitter.classify_images(model, part.indices)
    predictions = build_predictions(model.metadata, part.names, outputs)
    return Fit(inputs, model, outputs, predictions)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """The expected calibration error over 15 bins of equal width."""
    bins = np.minimum((confidence * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))


def compute_auroc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    return float(roc_auc_score(is_positive, scores)) if len(set(is_positive)) == 2 else np.nan


def append_row(file: Path, row: Mapping[str, object]) -> None:
    table = pd.DataFrame([row])
    table.to_csv(file, mode="a", header=not file.exists(), index=False, float_format="%.3f")


def read_finished(file: Path, key: list[str]) -> set[tuple[Any, ...]]:
    return set(pd.read_csv(file)[key].itertuples(False, None)) if file.exists() else set()


def get_outcome_path(data: str, source_name: str, variant: str) -> Path:
    """A file with the task's `is_correct`, `review` order and calibration `evidence`."""
    return get_cache_directory() / "trust" / f"{data},{source_name},{variant}.npz"


def compute_evidence(model: Model, target: Samples) -> np.ndarray:
    """The inputs of a frozen model's calibration, from cached features. Other models have none."""
    backbone, estimator = Backbone.parse(model.metadata.backbone), model.estimator
    if backbone.mode != "frozen" or estimator is None:
        return np.empty(0)
    pixels = np.array(target.images)
    images = ImageSet(pixels, np.array([compute_pixel_digest(image) for image in pixels], "S32"))
    features = torch.from_numpy(load_network_inputs(images, backbone, choose_hardware()))
    activations = model.cpu().apply_networks(features)
    return estimator.compute_evidence(activations, estimator.find_neighborhood(features)).numpy()


def measure_task(data_dir: Path, data: str, source_name: str, variant: str) -> dict[str, object]:
    """Accuracies are in percent, over the target images of the source's classes."""
    source, target = build_task(data_dir, data, source_name, variant)
    if data == "digits" or (variant == "whole" and data not in SMALL_IMAGE_SETS):
        result, model = run_adapt(source, target)
        predictions = result.predictions
        review = [predictions.index(prediction) for prediction in result.review]
    else:
        review = []
        _, model, _, predictions = fit_default(source, target, backbone=choose_backbone(variant))
    backbone = model.metadata.backbone
    table = pd.DataFrame(predictions)
    is_known = np.isin(target.labels, source.labels)
    is_correct = table.label.to_numpy() == target.labels
    baseline_correct = table.source_only_label.to_numpy() == target.labels
    gains = pd.Series(is_correct * 1.0 - baseline_correct)[is_known]
    path = get_outcome_path(data, source_name, variant)
    path.parent.mkdir(exist_ok=True)
    np.savez(path, is_correct=is_correct, review=review, evidence=compute_evidence(model, target))
    zero_shot = np.nan
    if (variant == "whole" or variant in SUBSETS) and backbone.startswith("siglip"):
        predictions = fit_default(source, target, method="zero_shot").predictions
        zero_shot = np.mean([p.label for p in predictions] == target.labels)
    confidence = table.confidence.to_numpy()
    estimate = estimate_accuracy(confidence)
    return {
        "backbone": backbone,
        "images": len(table),
        "accuracy": 100 * is_correct[is_known].mean(),
        "source_only": 100 * baseline_correct[is_known].mean(),
        "zero_shot": 100 * zero_shot,
        "min_sub_target_gain": 100 * gains.groupby(target.domains[is_known]).mean().min(),
        "estimate": estimate.estimated_accuracy,
        "estimate_low": estimate.estimated_accuracy_low,
        "estimate_high": estimate.estimated_accuracy_high,
        "calibration_error": compute_calibration_error(confidence, is_correct),
        "error_auroc": compute_auroc(is_correct, confidence),
        "unknown_auroc": compute_auroc(~is_known, table.unknown_score.to_numpy()),
        "known_rejected": 100 * (table.unknown_score[is_known] >= UNKNOWN_THRESHOLD).mean(),
        "unknown_rejected": 100 * (table.unknown_score[~is_known] >= UNKNOWN_THRESHOLD).mean(),
    }


def main() -> None:
    data_dir, *data_sets = sys.argv[1:]
    reuse_memory()
    key = ["data", "source", "variant"]
    for task in iterate_tasks(data_sets or list(DOMAINS)):
        if task not in read_finished(FILE, key):
            measured = measure_task(Path(data_dir), *task)
            append_row(FILE, dict(zip(key, task, strict=True)) | measured)
    print(
        pd.read_csv(FILE).groupby(["variant", "data"]).mean(numeric_only=True).round(2).to_string()
    )


if __name__ == "__main__":
    with report_errors():
        main()
