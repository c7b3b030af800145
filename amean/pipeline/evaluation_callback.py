"""Score a run of the grid on the test images. Nothing flows back into training."""

import re
from typing import Any

import numpy as np
from torch import Tensor

from amean.data.store import PreparedDataset
from amean.data.task import IndexedDataset
from amean.evaluation import scoring
from amean.hardware import Hardware
from amean.networks.classifier import Classifier
from amean.pipeline.run_spec import RunSpec
from amean.runs.history import Evaluator

_EMBEDDED_IMAGES_PER_DOMAIN = 200


class EvaluationCallback(Evaluator):
    predictions: np.ndarray
    """Each test image's predicted index in `dataset.classes`, at the latest evaluation."""
    scores: dict[str, dict[str, float]]
    """By sub-target, at the latest evaluation."""

    def __init__(
        self, dataset: PreparedDataset, run: RunSpec, inputs: np.ndarray, hardware: Hardware
    ) -> None:
        self._dataset, self._run, self._inputs, self._hardware = dataset, run, inputs, hardware
        self._test_indices = dataset.get_indices(run.targets, test=True)
        self._test_samples = IndexedDataset(inputs, self._test_indices, hardware.device)

    def evaluate(self, step: int, network: Classifier) -> None:
        dataset = self._dataset
        output_indices = network.logits(self._test_samples).argmax(1).cpu().numpy()
        self.predictions = dataset.get_domain_classes(self._run.source)[output_indices]
        self.scores = scoring.compute_sub_target_scores(
            dataset, self._test_indices, self.predictions
        )
        metrics = {
            "accuracy/pooled": scoring.compute_pooled_accuracy(self.scores),
            "accuracy/equal": scoring.compute_equal_weight_accuracy(self.scores),
        }
        for name, score in self.scores.items():
            # MLflow restricts the characters of a metric name; the index keeps substitutes unique.
            is_valid = re.fullmatch(r"[\w-]{1,100}", name, re.ASCII)
            suffix = name if is_valid else f"domain {dataset.domains.index(name)}"
            metrics[f"sub_target_accuracy/{suffix}"] = score["accuracy"]
        self.log_metrics(step, metrics)

    def on_partition(self, step: int, partition: Tensor) -> None:
        indices, cluster_ids = self._dataset.get_indices(self._run.targets), partition.cpu().numpy()
        self.log_metrics(
            step, scoring.compute_partition_agreement(self._dataset, indices, cluster_ids)
        )

    def compute_activations(self, network: Classifier) -> dict[str, Any]:
        """Return the features of a sample of every domain, with its true classes and domains."""
        domains = (self._run.source, *self._run.targets)
        samples = [self._dataset.get_indices([name], test=True) for name in domains]
        indices = np.concatenate([sample[:_EMBEDDED_IMAGES_PER_DOMAIN] for sample in samples])
        with self._hardware.autocast():
            outputs = network.outputs(IndexedDataset(self._inputs, indices, self._hardware.device))
        features = outputs.features.half().numpy()
        return {"features": features, **scoring.get_true_labels(self._dataset, indices)}
