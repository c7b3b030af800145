"""Run `BlendedTargetClassifier` under a run's configuration: `amean_plus` on frozen features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from amean.data.task import Task
from amean.estimator.predictor import Predictor
from amean.hardware import Hardware, full_precision
from amean.networks.classifier import Classifier, Output
from amean.training.callbacks import Callback
from amean.training.run_config import RunConfig

if TYPE_CHECKING:
    from amean.estimator.classifier import BlendedTargetClassifier

_INNER_BLOCK_WEIGHT = 0.7


def build_estimator(config: RunConfig, inner_block_count: int = 0) -> "BlendedTargetClassifier":
    """The first inner block is shallow, and serves only to find sub-targets."""
    from amean.estimator.classifier import BlendedTargetClassifier  # imports scikit-learn

    estimator = BlendedTargetClassifier(random_state=config.seed)
    if inner_block_count:
        weights = (1.0, 0.0, *[_INNER_BLOCK_WEIGHT] * (inner_block_count - 1))
        estimator.set_params(block_weights=weights, style_block=1)
    if config.uses_estimator:
        s = config.settings
        estimator.set_params(
            n_sub_targets=s.k,
            n_rounds=s.rounds,
            first_fraction=s.first_part,
            last_fraction=s.last_part,
            n_neighbors=s.neighbours,
            fallback_weight=estimator.fallback_weight * s.guard,
        )
    return estimator


class EstimatorNetwork(Classifier):
    """A fitted estimator with the interface of a trained network."""

    def __init__(self, predictor: Predictor) -> None:
        class_count, embedding_dim = predictor.class_means.shape
        super().__init__(nn.Identity(), nn.Identity(), nn.Identity(), embedding_dim, class_count)
        self.predictor = predictor

    @full_precision
    def forward(self, inputs: Tensor) -> Output:
        scores = self.predictor(inputs)
        return Output(scores.embeddings, scores.logits)


def run_estimator(
    task: Task, config: RunConfig, hardware: Hardware, callbacks: Sequence[Callback]
) -> tuple[Classifier, Tensor]:
    """Return the network and the partition. Callbacks see one evaluation, at the last step."""
    source, target = (
        torch.cat(list(x.chunks(4096))).cpu().numpy() for x in (task.source, task.target)
    )
    estimator = build_estimator(config, task.inner_block_count).fit(
        source, task.source_labels.numpy(), target, class_embeddings=task.class_embeddings
    )
    network = hardware.move_module(EstimatorNetwork(estimator.predictor_)).eval()
    partition, step = torch.from_numpy(estimator.sub_targets_), config.train.steps
    sizes = {
        f"cluster_size/{index}": size for index, size in enumerate(partition.bincount().tolist())
    }
    for callback in callbacks:
        callback.on_metrics(0, sizes)
        callback.on_partition(0, partition)
        callback.on_step_end(step)
        callback.evaluate(step, network)
    return network, partition
