"""The fitted estimators and unrelated pairs that `benchmarks.calibration` fits its constants to."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from joblib import Memory
from safetensors.torch import load_file
from torch import Tensor

from amean.data.images import decode_image
from amean.estimator.classifier import BlendedTargetClassifier
from amean.estimator.fitting import Fit
from amean.estimator.recognition import compute_recognition_statistics
from amean.files import get_cache_directory
from amean.hardware import choose_hardware
from amean.inference.loading import build_networks
from amean.inference.metadata import read_metadata
from amean.inference.model import Activations, Model
from amean.networks.siglip import ARCHITECTURE
from benchmarks.adapt_accuracy import get_digit_model_directory
from benchmarks.adapt_tasks import (
    BLENDS,
    PHOTOGRAPH_SETS,
    Samples,
    compute_features,
    embed_classes,
    iterate_tasks,
    load_features,
    load_images,
    split_task,
)
from benchmarks.estimator_ablation import build_default_estimator

VARIANTS = ("whole", *BLENDS, "unknown classes", "two classes", "outside embeddings", "new images")
_FEATURE_DIM = ARCHITECTURE["embed_dim"]
_MAX_VARIANT_SIZE, _UNRELATED_SIZE, _DIGIT_COUNT = 700, 60, 2000
memory = Memory(get_cache_directory() / "benchmarks" / "calibration", verbose=0)


class Outcome(NamedTuple):
    data: str
    source: str
    variant: str
    fit: Fit
    activations: Activations
    labels: Tensor
    """The true class indices, with -1 for a class that the source lacks."""


class UnrelatedPair(NamedTuple):
    data: str
    target_data: str
    class_count: str
    statistics: Tensor


def subsample(samples: Samples, count: int, seed: int = 0) -> Samples:
    return samples.select(np.random.default_rng(seed).permutation(len(samples.labels)) < count)


def select_classes(samples: Samples, classes: np.ndarray) -> Samples:
    return samples.select(np.isin(samples.labels, classes))


def encode_labels(source: Samples, target: Samples) -> Tensor:
    return torch.tensor(pd.Index(np.unique(source.labels)).get_indexer(target.labels))


def draw_noise(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(
        256, size=(_UNRELATED_SIZE, size, size, 3), dtype=np.uint8
    )


@memory.cache  # type: ignore[untyped-decorator]
def fit_photographs(data_dir: Path, data: str, source_name: str, variant: str) -> Outcome:
    source, target = split_task(load_features(data_dir, data), source_name, variant)
    if variant != "whole":
        source, target = (subsample(samples, _MAX_VARIANT_SIZE) for samples in (source, target))
    if variant == "two classes":
        classes = np.random.default_rng(0).permutation(np.unique(target.labels))[:2]
        source, target = select_classes(source, classes), select_classes(target, classes)
    X, X_target = np.array(source.images), np.array(target.images)
    estimator, names = build_default_estimator(), embed_classes(source.labels)
    labels, is_scored = encode_labels(source, target), np.ones(len(X_target), dtype=bool)
    if variant == "outside embeddings":
        estimator, X, X_target = (
            BlendedTargetClassifier(),
            X[:, :_FEATURE_DIM],
            X_target[:, :_FEATURE_DIM],
        )
    if variant == "new images":
        is_scored = np.random.default_rng(0).random(len(X_target)) < 1 / 3
    fitted_rows = ~is_scored if variant == "new images" else is_scored
    fit = estimator.fit_predictor(
        X,
        source.labels,
        X_target[fitted_rows],
        None,
        None if variant == "outside embeddings" else names,
        None,
    )
    features = torch.from_numpy(X_target[is_scored])
    return Outcome(
        data,
        source_name,
        variant,
        fit,
        Activations(features, features[:, :0], features[:, :0]),
        labels[torch.from_numpy(is_scored)],
    )


@memory.cache  # type: ignore[untyped-decorator]
def fit_digits(data_dir: Path, source_name: str) -> tuple[Outcome, list[UnrelatedPair]]:
    """Refit the estimator of a model of `benchmarks.adapt_accuracy`, to a sample of its images."""
    directory, hardware = get_digit_model_directory(source_name), choose_hardware("cpu", "fp32")
    metadata, state = read_metadata(directory), load_file(directory / "model.safetensors")
    model = Model(metadata, None, *build_networks(metadata, state))
    model.load_state_dict(state, strict=False)
    hardware.move_module(model)
    source, target = split_task(load_images(data_dir, "digits"), source_name)
    target = target._replace(
        domains=pd.read_csv(directory / "predictions.csv").sub_target.to_numpy()
    )
    source, target = subsample(source, _DIGIT_COUNT // 2), subsample(target, _DIGIT_COUNT)
    labeled, activations = (
        model.compute_activations(np.array(s.images), hardware) for s in (source, target)
    )
    fit = BlendedTargetClassifier(block_weights=(1.0, 1.0)).fit_predictor(
        labeled.features.numpy(),
        source.labels,
        activations.features.numpy(),
        None,
        None,
        target.domains,
    )
    unrelated = {"noise": draw_noise(32)}
    for data in PHOTOGRAPH_SETS:
        images = subsample(load_images(data_dir, data), _UNRELATED_SIZE).images
        unrelated[data] = np.array([decode_image(image, 32) for image in images])
    pairs = []
    for name, pixels in unrelated.items():
        features = labeled.features, model.compute_activations(pixels, hardware).features
        statistics = compute_recognition_statistics(*(values.chunk(2, 1)[0] for values in features))
        pairs.append(UnrelatedPair("digits", name, "all", statistics))
    return Outcome(
        "digits", source_name, "whole", fit, activations, encode_labels(source, target)
    ), pairs


@memory.cache  # type: ignore[untyped-decorator]
def list_unrelated_pairs(data_dir: Path) -> list[UnrelatedPair]:
    return list(_iterate_unrelated_pairs(data_dir))


def _iterate_unrelated_pairs(data_dir: Path) -> Iterator[UnrelatedPair]:
    """Every source with two, three and all of its classes, against every other set and noise."""
    noise = compute_features(list(draw_noise(160)))
    for seed, (data, source_name) in enumerate(iterate_tasks()):
        source = split_task(load_features(data_dir, data), source_name)[0]
        targets = {
            name: np.array(subsample(load_features(data_dir, name), _UNRELATED_SIZE, seed).images)
            for name in PHOTOGRAPH_SETS
            if name != data
        }
        classes = np.random.default_rng(seed).permutation(np.unique(source.labels))
        for name, count in (("2", 2), ("3", 3), ("all", None)):
            features = np.array(
                subsample(select_classes(source, classes[:count]), _MAX_VARIANT_SIZE).images
            )
            for target_data, target in (targets | {"noise": noise}).items():
                points = (
                    torch.from_numpy(values[:, :_FEATURE_DIM]) for values in (features, target)
                )
                yield UnrelatedPair(
                    data, target_data, name, compute_recognition_statistics(*points)
                )
