"""Compute a trial's scores while it trains."""

from collections.abc import Callable, Mapping
from statistics import fmean

import numpy as np
import torch

from amean.data.store import PreparedDataset
from amean.data.task import IndexedDataset
from amean.evaluation.scoring import mark_correct
from amean.hardware import Hardware
from amean.losses import scores
from amean.networks.classifier import Classifier
from amean.pipeline.run_spec import RunSpec
from amean.runs.history import Evaluator
from amean.runs.training_data import load_inputs
from amean.training.run_config import RunConfig

_MAX_SCORED_IMAGES = 4000


def compute_blend(values: Mapping[str, float]) -> float:
    return fmean(values[name] for name in ("agreement", "information", "nuclear_norm"))


def split_source(dataset: PreparedDataset, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the training indices, and every tenth image of each class for validation."""
    indices = dataset.get_indices([source])
    labels = dataset.get_labels(indices)
    validation = np.concatenate([indices[labels == label][1::10] for label in np.unique(labels)])
    return indices[~np.isin(indices, validation)], validation if len(validation) else indices


class ScoreCallback(Evaluator):
    """Scores the network from half of the steps on. Only `with_oracle` reads target labels."""

    scores: dict[str, float]

    def __init__(
        self,
        dataset: PreparedDataset,
        run: RunSpec,
        config: RunConfig,
        hardware: Hardware,
        reference_labels: np.ndarray | None,
        with_oracle: bool,
        on_scores: Callable[[float, dict[str, float]], None],
    ) -> None:
        """`on_scores` receives the completed fraction of the steps, and the scores."""
        self._dataset, self._run, self._config, self._device = dataset, run, config, hardware.device
        self._inputs = load_inputs(
            dataset.images, config.backbone, hardware, with_inner_blocks=config.uses_estimator
        )
        self._reference_labels, self._with_oracle = reference_labels, with_oracle
        self._on_scores = on_scores
        self._target_indices = dataset.get_indices(run.targets)[:_MAX_SCORED_IMAGES]
        self._validation_indices = split_source(dataset, run.source)[1][:_MAX_SCORED_IMAGES]
        self._cluster_ids: torch.Tensor | None = None

    def evaluate(self, step: int, network: Classifier) -> None:
        progress = step / self._config.train.steps
        if progress >= 0.5:  # earlier, most loss weights are still in their warm-up
            self.scores = self._compute_scores(network)
            self.log_metrics(step, {f"score/{name}": v for name, v in self.scores.items()})
            self._on_scores(progress, self.scores)

    def _compute_accuracy(self, network: Classifier, indices: np.ndarray) -> float:
        logits = network.logits(IndexedDataset(self._inputs, indices, self._device))
        classes = self._dataset.get_domain_classes(self._run.source)
        predictions = classes[logits.argmax(1).cpu().numpy()]
        return float(mark_correct(self._dataset, indices, predictions).mean())

    def _cluster_features(self, features: torch.Tensor, cluster_count: int) -> torch.Tensor:
        """A frozen backbone's own features are clustered instead, because no trial changes them."""
        if self._config.backbone.mode != "frozen":
            return scores.compute_cluster_ids(features, cluster_count)
        if self._cluster_ids is None:
            frozen_features = torch.from_numpy(self._inputs[self._target_indices])
            self._cluster_ids = scores.compute_cluster_ids(frozen_features, cluster_count)
        return self._cluster_ids

    def _compute_scores(self, network: Classifier) -> dict[str, float]:
        samples = IndexedDataset(self._inputs, self._target_indices, self._device)
        features, logits = network.outputs(samples)
        values = {
            "agreement": scores.agreement(
                self._cluster_features(features, logits.shape[1]), logits
            ),
            "information": scores.information(logits),
            "nuclear_norm": scores.nuclear_norm(logits),
            "source": self._compute_accuracy(network, self._validation_indices),
        }
        values["blend"] = compute_blend(values)
        if self._reference_labels is not None:
            matches = logits.argmax(1).numpy() == self._reference_labels[: len(logits)]
            values["reference"] = float(matches.mean())
        if self._with_oracle:
            test_indices = self._dataset.get_indices(self._run.targets, test=True)
            values["oracle"] = 100 * self._compute_accuracy(network, test_indices)
        return values
