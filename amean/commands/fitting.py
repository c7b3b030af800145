"""Train a user's model: the adapted network, its Source-only baseline and the estimator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from amean.commands import collapse_detection
from amean.commands.auto_config import MIN_TARGET_SIZE
from amean.commands.inputs import Inputs
from amean.config.settings import Backbone
from amean.hardware import Hardware
from amean.inference.model import Model, build_model_metadata
from amean.networks.feature_cache import build_frozen_encoder
from amean.networks.text_embeddings import embed_class_names
from amean.progress import progress_bar
from amean.pseudo_labels.transduction import LabeledFeatures
from amean.runs.training import RunResult, TrackingSpec, run_training
from amean.runs.training_data import TrainingData, load_inputs
from amean.training.callbacks import ProgressCallback
from amean.training.run_config import RunConfig, build_run_config
from amean.uncertainty.estimator import Activations, Outputs, concatenate_batches
from amean.uncertainty.fitting import (
    MAX_ANCHOR_COUNT,
    MAX_LABELED_COUNT,
    EstimatorData,
    fit_estimator,
)
from amean.uncertainty.recalibration import estimate_label_offset, estimate_source_offset

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger

_CHUNK_SIZE = 512


class FittedModel(NamedTuple):
    model: Model
    notes: list[str]
    logger: "RunLogger | None"


def build_baseline_config(config: RunConfig) -> RunConfig:
    """Source-only, with the backbone, seed and schedule of `config`."""
    baseline = build_run_config("source_only", config.backbone, seed=config.seed)
    return replace(baseline, train=config.train)


def build_training_data(inputs: Inputs, descriptions: Mapping[str, Sequence[str]]) -> TrainingData:
    """Samples are sorted by pixel digest, so that paths and their order have no effect."""
    parts = [part for part in (inputs.source, inputs.train_labels) if part]
    class_indices = {name: index for index, name in enumerate(inputs.classes)}
    labels = np.array([class_indices[name] for part in parts for name in part.labels])
    indices = np.concatenate([part.indices for part in parts])
    is_target = np.arange(len(indices)) >= len(inputs.source.indices)
    order = np.lexsort((labels, inputs.images.digests[indices]))
    return TrainingData(
        inputs.images,
        indices[order],
        labels[order],
        inputs.classes,
        inputs.images.sort_by_content(inputs.target.indices),
        target_sample_mask=is_target[order] if inputs.train_labels else None,
        class_descriptions=descriptions,
    )


class Fitter:
    def __init__(self, data: TrainingData, backbone: Backbone, hardware: Hardware) -> None:
        self.data, self.backbone, self.hardware = data, backbone, hardware
        self._frozen = backbone.mode == "frozen"
        self._inputs = load_inputs(data.images, backbone, hardware)
        self._encoder = build_frozen_encoder(backbone) if self._frozen else torch.nn.Identity()

    def fit_model(
        self,
        config: RunConfig,
        checkpoint_directory: Path,
        tracking: TrackingSpec | None,
        reject_unknown: bool,
    ) -> FittedModel:
        result = self._train_network(config, checkpoint_directory, tracking)
        notes = collapse_detection.describe_training_collapses(result.method_metrics)
        baseline_config, baseline = build_baseline_config(config), None
        if config.method != "source_only":
            baseline = self._train_network(baseline_config, checkpoint_directory, None)
        model = self._build_model(config, result, baseline)

        # The target is sorted by digest, so a prefix of its distinct images is a random sample.
        digests = self.data.images.digests[self.data.target_indices]
        positions = np.unique(digests, return_index=True)[1][:MAX_ANCHOR_COUNT]
        anchor_indices = self.data.target_indices[positions]
        partition = None if result.partition is None else result.partition.cpu()[positions.tolist()]
        if partition is None and len(anchor_indices) < MIN_TARGET_SIZE:
            anchor_indices = np.r_[anchor_indices, self.data.source_indices[:MAX_LABELED_COUNT]]
        anchors = self._compute_activations(model, anchor_indices)

        if baseline and config.method != "zero_shot":
            message = collapse_detection.detect_collapse(anchors.logits, anchors.source_only_logits)
            if message:
                notes.append(message)
                config, model = baseline_config, self._build_model(baseline_config, baseline, None)
                anchors = self._compute_activations(model, anchor_indices)
                if result.logger:
                    result.logger.set_tag("collapsed", "true")

        positions = self._sample_labeled_positions()
        labeled = self._compute_activations(model, self.data.source_indices[positions])
        mask = self.data.target_sample_mask
        is_target = np.zeros(len(positions), dtype=bool) if mask is None else mask[positions]
        estimator_data = EstimatorData(
            labeled=LabeledFeatures(
                features=labeled.features,
                labels=torch.from_numpy(self.data.source_labels[positions]),
                is_target=torch.from_numpy(is_target),
            ),
            anchors=anchors,
            partition=partition,
            guard=getattr(config.settings, "guard", False),
            class_embeddings=embed_class_names(
                self.backbone, self.data.class_names, self.data.class_descriptions
            ),
            frozen=self._frozen,
            has_baseline=model.baseline is not None,
        )
        estimator, reversions = fit_estimator(estimator_data, reject_unknown=reject_unknown)
        notes += [
            f"Sub-target {i} keeps the Source-only labels: {r}" for i, r in reversions.items()
        ]
        estimator.intercept += estimate_source_offset(
            estimator, labeled, estimator_data.labeled.labels
        )
        if self._frozen and config.method == "amean_plus":
            estimator.intercept += estimate_label_offset(estimator_data, labeled)
        model.attach_estimator(estimator)
        model.record_training_images(self.data.images.digests[self.data.source_indices])
        return FittedModel(self.hardware.move_module(model), notes, result.logger)

    def classify_images(self, model: Model, indices: np.ndarray) -> Outputs:
        batches = [
            model.classify_activations(
                activations, self.hardware, partial(self._load_images, chunk)
            )
            for chunk, activations in self._iterate_activations(model, indices, "Predicting")
        ]
        return concatenate_batches(batches)

    def _train_network(
        self, config: RunConfig, checkpoint_directory: Path, tracking: TrackingSpec | None
    ) -> RunResult:
        directory = checkpoint_directory / config.method
        with progress_bar(f"Training {config.method}", config.train.steps) as advance:
            callbacks = [ProgressCallback(advance)]
            return run_training(config, self.data, self.hardware, directory, callbacks, tracking)

    def _build_model(
        self, config: RunConfig, result: RunResult, baseline: RunResult | None
    ) -> Model:
        description = build_model_metadata(config, self.data.class_names, self.data.images)
        baseline_network = baseline.network if baseline else None
        model = Model(description, self._encoder, result.network, baseline_network)
        return self.hardware.move_module(model)

    def _sample_labeled_positions(self) -> np.ndarray:
        """An equal number per class of the labelled samples, and every labelled target image."""
        labels, is_target = self.data.source_labels, self.data.target_sample_mask
        per_class = max(4, MAX_LABELED_COUNT // len(self.data.class_names))
        groups = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        positions = [group[:per_class] for group in groups]
        if is_target is not None:
            positions.append(np.flatnonzero(is_target)[:MAX_LABELED_COUNT])
        return np.unique(np.concatenate(positions))

    def _load_images(self, indices: np.ndarray, mask: Tensor) -> Tensor:
        return torch.from_numpy(self.data.images.pixels[indices[mask.numpy()]])

    def _compute_activations(self, model: Model, indices: np.ndarray) -> Activations:
        batches = [batch for _, batch in self._iterate_activations(model, indices, "Calibrating")]
        return Activations(*(values.cpu() for values in concatenate_batches(batches)))

    def _iterate_activations(
        self, model: Model, indices: np.ndarray, title: str
    ) -> Iterator[tuple[np.ndarray, Activations]]:
        """Under a frozen backbone this reads cached features, and no pixels."""
        with progress_bar(title, len(indices)) as advance:
            for chunk in np.split(indices, range(_CHUNK_SIZE, len(indices), _CHUNK_SIZE)):
                inputs = torch.from_numpy(self._inputs[chunk])
                if self._frozen:
                    yield chunk, model.apply_networks(inputs.to(self.hardware.device))
                else:
                    yield chunk, model.compute_activations(inputs, self.hardware)
                advance(len(chunk))
