"""Fit a user's model: the estimator, the networks that its method trains, and the calibration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from amean.config.calibration import load_calibration
from amean.config.settings import EMBEDDINGS
from amean.estimator.fitting import Fit, calibrate_anchors
from amean.estimator.selection import select_per_class
from amean.hardware import Hardware
from amean.inference.metadata import UncertaintySpec, build_model_metadata
from amean.inference.model import Activations, Model
from amean.networks.classifier import Classifier
from amean.networks.feature_cache import build_frozen_encoder
from amean.networks.text_embeddings import embed_class_names
from amean.progress import progress_bar
from amean.pseudo_labels.collapse import describe_collapse, describe_training_collapses
from amean.runs.training import RunResult, run_training
from amean.runs.training_data import TrainingData, load_inputs
from amean.training.callbacks import ProgressCallback
from amean.training.estimation import build_estimator
from amean.training.run_config import RunConfig, build_baseline_config
from amean.uncertainty.confidence import Calibrator
from amean.uncertainty.outputs import Outputs

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger

_CHUNK_SIZE = 512
_MAX_SAMPLE_COUNT = 6000
"""Of each domain, that a trained network's estimator is fitted to."""


class FittedModel(NamedTuple):
    model: Model
    notes: list[str]
    label_errors: np.ndarray
    """By image index, the probability that a source label is wrong."""
    estimator_fit: Fit


class ModelFitter:
    def __init__(
        self,
        config: RunConfig,
        data: TrainingData,
        hardware: Hardware,
        previous_model: Model | None = None,
    ) -> None:
        """`previous_model` supplies a frozen backbone, whose original weights may be gone."""
        self._previous_model = previous_model
        self.config, self.data, self.hardware = config, data, hardware
        backbone = config.backbone
        self._class_embeddings = embed_class_names(
            backbone, data.class_names, data.class_descriptions
        )
        self.inputs = load_inputs(data.images, backbone, hardware, with_inner_blocks=True)
        """By image index: a frozen backbone's features, or else the pixels."""
        self._feature_spec = (
            previous_model.metadata.features
            if previous_model
            else data.describe_features(backbone, hardware)
        )

    def fit_model(
        self,
        checkpoint_directory: Path,
        logger: "RunLogger | None" = None,
        *,
        reject_unknown: bool = False,
    ) -> FittedModel:
        config, data = self.config, self.data
        if config.uses_estimator:
            fitted = self._fit_estimator(self._build_model(config), None)
        else:
            fitted = self._fit_networks(checkpoint_directory, logger)
        model = fitted.model
        assert model.metadata.uncertainty is not None
        spec = replace(model.metadata.uncertainty, reject_unknown=reject_unknown)
        model.metadata = replace(model.metadata, uncertainty=spec)
        model.record_training_images(data.images.digests[data.source_indices])
        self.hardware.move_module(model)
        return fitted

    def classify_images(self, model: Model, indices: np.ndarray) -> Outputs:
        pixels = self.data.images.pixels

        def classify_chunk(chunk: np.ndarray) -> Outputs:
            load_images = (lambda mask: pixels[chunk[mask]]) if pixels.ndim > 2 else None
            outputs = model.classify(
                self.inputs[chunk], self.hardware, use_cache=True, load_images=load_images
            )
            return outputs.drop_details(keep_embeddings=True)

        # Filled in place, since concatenation would hold a large target's embeddings twice.
        template = classify_chunk(indices[:1])
        outputs = Outputs(*(v.new_empty(len(indices), *v.shape[1:]) for v in template))
        for rows in _iterate_chunks(np.arange(len(indices)), "Predicting"):
            for column, values in zip(outputs, classify_chunk(indices[rows]), strict=True):
                column[rows[0] : rows[-1] + 1] = values
        return outputs

    def _fit_networks(self, directory: Path, logger: "RunLogger | None") -> FittedModel:
        """Train the method and Source-only, which replaces a method that has collapsed."""
        config, source_data = self.config, self.data.remove_target_labels()
        baseline_config = build_baseline_config(config)
        result = self._train_network(config, self.data, directory / "network", logger)
        notes = describe_training_collapses(result.method_metrics)

        def train_baseline() -> Classifier:
            return self._train_network(baseline_config, source_data, directory / "baseline").network

        is_source_only = config.method == "source_only"
        needs_baseline = (
            source_data is not self.data if is_source_only else config.backbone.mode != "frozen"
        )
        baseline = train_baseline() if needs_baseline else None
        fitted = self._fit_estimator(
            self._build_model(config, result.network, baseline), result.partition
        )
        if config.method not in ("source_only", "zero_shot") and fitted.notes:
            if logger:
                logger.set_tag("collapsed", "true")
            notes += fitted.notes
            fitted = self._fit_estimator(
                self._build_model(baseline_config, baseline or train_baseline()), None
            )
        return fitted._replace(notes=notes)

    def _train_network(
        self,
        config: RunConfig,
        data: TrainingData,
        directory: Path,
        logger: "RunLogger | None" = None,
    ) -> RunResult:
        with progress_bar(f"Training {config.method}", config.train.steps) as advance:
            return run_training(
                config, data, self.hardware, directory, [ProgressCallback(advance)], logger
            )

    def _build_model(
        self,
        config: RunConfig,
        network: Classifier | None = None,
        baseline: Classifier | None = None,
    ) -> Model:
        spec = self._feature_spec
        load_encoder: Callable[[], torch.nn.Module] | None = None
        if self._previous_model:
            load_encoder = self._previous_model.load_encoder
        elif spec and config.backbone != EMBEDDINGS:
            load_encoder = partial(
                build_frozen_encoder, config.backbone, inner_blocks=spec.inner_blocks
            )
        metadata = build_model_metadata(config, self.data.class_names, self.data.images, spec)
        return self.hardware.move_module(Model(metadata, load_encoder, network, baseline))

    def _fit_estimator(self, model: Model, partition: torch.Tensor | None) -> FittedModel:
        """Attach the estimator and the calibration. A note says that the network has collapsed."""
        data, spec = self.data, self._feature_spec
        source = data.remove_target_labels()
        source_rows = (
            select_per_class(source.source_labels, _MAX_SAMPLE_COUNT)
            if model.network
            else slice(None)
        )
        source_indices, labels = (
            source.source_indices[source_rows],
            source.source_labels[source_rows],
        )
        # The target is sorted by digest, so a prefix is a random sample.
        indices = data.target_indices[: _MAX_SAMPLE_COUNT if model.network else None]
        target_labels = data.get_target_labels()
        indices = np.union1d(indices, np.array(list(target_labels), dtype=np.int64))
        y_target = (
            [target_labels.get(index) for index in indices.tolist()] if target_labels else None
        )

        estimator = build_estimator(self.config, len(spec.inner_blocks) if spec else 0)
        if model.baseline and not spec:
            # Recognition reads the baseline's block: adaptation makes any target familiar.
            estimator.set_params(block_weights=(1.0, 1.0))
        sub_targets = None
        if model.network is None:
            features, target_features = (
                self.inputs[source_indices],
                _select_rows(self.inputs, indices),
            )
        else:
            labeled, target = (
                self._compute_activations(model, i) for i in (source_indices, indices)
            )
            features, target_features = labeled.features.numpy(), target.features.numpy()
            sub_targets = np.zeros(len(data.images.digests), dtype=np.int64)
            sub_targets[data.target_indices] = 0 if partition is None else partition.cpu().numpy()
            sub_targets = sub_targets[indices]
        fit = estimator.fit_predictor(
            features, labels, target_features, y_target, self._class_embeddings, sub_targets
        )

        has_partition = partition is not None or model.network is None
        uncertainty = UncertaintySpec(
            has_baseline=model.baseline is not None, has_partition=has_partition
        )
        model.metadata = replace(model.metadata, uncertainty=uncertainty)
        calibration, kind = load_calibration(), model.metadata.calibration
        buffers = calibrate_anchors(
            fit.unknown_statistics, fit.recognition_statistics, calibration, kind
        )
        fit.predictor.load_state_dict(buffers, strict=False)
        model.predictor = fit.predictor
        model.calibrator = Calibrator.from_calibration(calibration[kind])
        notes = []
        if model.network is not None:
            model.calibrator.limit_to_source_accuracy(
                labeled.logits, model.compute_scores(labeled), torch.from_numpy(labels)
            )
            notes = describe_collapse(
                target.logits, model.compute_scores(target).source_only_logits
            )
        label_errors = np.zeros(len(data.images.digests))
        label_errors[source_indices] = estimator.source_label_scores_
        return FittedModel(model, notes, label_errors, fit)

    def _compute_activations(self, model: Model, indices: np.ndarray) -> Activations:
        chunks = _iterate_chunks(indices, "Calibrating")
        batches = [model.compute_activations(self.inputs[chunk], self.hardware) for chunk in chunks]
        return Activations(*(torch.cat(values).cpu() for values in zip(*batches, strict=True)))


def _iterate_chunks(indices: np.ndarray, title: str) -> Iterator[np.ndarray]:
    with progress_bar(title, len(indices)) as advance:
        for chunk in np.split(indices, range(_CHUNK_SIZE, len(indices), _CHUNK_SIZE)):
            yield chunk
            advance(len(chunk))


def _select_rows(array: np.ndarray, sorted_indices: np.ndarray) -> np.ndarray:
    """A view if the indices are consecutive, which saves a copy of a large target."""
    first, last = sorted_indices[[0, -1]]
    return array[first : last + 1] if last - first < len(sorted_indices) else array[sorted_indices]
