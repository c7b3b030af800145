"""Pseudo-labels from an EMA teacher, for a new sample of the target in each round."""

import torch
from torch import Tensor, nn

from amean.clustering.density_modes import find_modes
from amean.clustering.style_features import compute_style_features
from amean.data.task import IndexedDataset, Task
from amean.estimator.knn_graph import KnnGraph, limit_neighbor_count
from amean.networks.classifier import Classifier
from amean.pseudo_labels.collapse import has_collapsed, select_reference_indices
from amean.pseudo_labels.overlap import compute_class_overlap, compute_partial_label_targets
from amean.pseudo_labels.selection import Selector, sample_per_group

_MIN_POOL_SIZE = 3600
_POOL_SIZE_PER_CLASS = 60
_MAX_POOL_SIZE = 20_000
_REFERENCE_SAMPLE_SIZE = 400
_ITERATION_COUNT = 2


class TeacherLabeler(nn.Module):
    """Keeps a pseudo-label and a sampling weight per target image, on the host."""

    step_labels: Tensor
    overlap: Tensor
    _state_names: tuple[str, ...] = (
        "labels", "weights", "first_labels", "first_weights", "reference_mask", "collapse_counts"
    )  # fmt: skip

    def __init__(
        self, task: Task, k: int | None, neighbor_count: int, boost: float, guard: bool
    ) -> None:
        super().__init__()
        self.task, self.k = task, k
        self.neighbor_count, self.boost, self.guard = neighbor_count, boost, guard
        self.labels = torch.zeros(len(task.target), dtype=torch.long)
        self.weights = torch.zeros(len(task.target))
        """The relative sampling probability of each image."""
        self.first_labels, self.first_weights = self.labels.clone(), self.weights.clone()
        self.reference_mask = torch.zeros(len(task.target), dtype=torch.bool)
        """The images on which collapse is measured."""
        self.collapse_counts = torch.zeros(1, dtype=torch.long)
        """By sub-target, the number of updates that found it collapsed."""
        self.has_labels = False
        self.register_buffer("step_labels", self.labels.clone())
        """The copy of `labels` on the training device, which a step reads."""
        self.register_buffer("overlap", torch.eye(task.class_count))
        device = task.target.device
        self.compute_device = device if device.type == "cuda" else torch.device("cpu")
        """The device of the kNN graph. MPS lacks sparse tensors."""

    def get_targets(self, indices: Tensor, logits: Tensor) -> Tensor:
        return compute_partial_label_targets(logits, self.overlap[self.step_labels[indices]])

    def _propagate(self, teacher: Classifier, images: IndexedDataset) -> tuple[Tensor, KnnGraph]:
        features, logits = (
            torch.cat(chunks).to(self.compute_device)
            for chunks in zip(*teacher.stream(images), strict=True)
        )
        count = limit_neighbor_count(len(images), self.task.class_count, self.neighbor_count)
        graph = KnnGraph(features - features.mean(0), count)
        return graph.propagate_labels(logits.softmax(1), _ITERATION_COUNT).cpu(), graph

    def _predict_labels(self, teacher: Classifier, indices: Tensor) -> Tensor:
        return teacher.logits(self.task.target.subset(indices)).argmax(1).cpu()

    def update_labels(
        self, teacher: Classifier, fraction: float, partition: Tensor | None
    ) -> Tensor:
        """Select `fraction` of each class. Return `partition`, discovering it if None."""
        task, is_first = self.task, partition is None
        pool_size = min(
            max(_MIN_POOL_SIZE, _POOL_SIZE_PER_CLASS * task.class_count), _MAX_POOL_SIZE
        )
        if partition is None:
            indices = sample_per_group(torch.zeros_like(self.labels), pool_size)
            predicted = indices, self._predict_labels(teacher, indices)
            partition = find_modes(compute_style_features(task.target_images), self.k, predicted)
        indices = sample_per_group(task.source_labels, pool_size // (3 * task.class_count) + 1)
        probabilities, graph = self._propagate(teacher, task.source.subset(indices))
        selector = Selector(probabilities, graph, task.source_labels[indices])
        self.overlap.copy_(compute_class_overlap(probabilities, task.source_labels[indices]))
        # Equal pool shares, so that a large sub-target does not dominate the others.
        pool = sample_per_group(partition, pool_size // len(partition.unique()))
        self.weights = torch.zeros_like(self.weights)
        for cluster_id in partition.unique():
            indices = pool[partition[pool] == cluster_id]
            probabilities, graph = self._propagate(teacher, task.target.subset(indices))
            selection = selector.select_labels(probabilities, graph, fraction, self.boost)
            self.labels[indices], self.weights[indices] = selection
            if is_first:
                sample = torch.randperm(len(indices))[:_REFERENCE_SAMPLE_SIZE]
                reference = select_reference_indices(probabilities[sample].amax(1))
                self.reference_mask[indices[sample[reference]]] = True
        if is_first:
            self.first_labels, self.first_weights = self.labels.clone(), self.weights.clone()
        reference_labels = self._predict_labels(teacher, self.reference_mask.nonzero()[:, 0])
        self._revert_collapsed(partition, reference_labels)
        self.has_labels = bool(self.weights.any())
        self.step_labels.copy_(self.labels)
        return partition

    def _revert_collapsed(self, partition: Tensor, reference_labels: Tensor) -> None:
        """Restore the first labels of each sub-target whose `reference_labels` have collapsed."""
        cluster_ids = partition[self.reference_mask]
        first_labels = self.first_labels[self.reference_mask]
        masks = (cluster_ids == cluster_id for cluster_id in range(int(partition.max()) + 1))
        collapsed = torch.tensor(
            [self.guard and has_collapsed(reference_labels[m], first_labels[m]) for m in masks]
        )
        self.collapse_counts = self.collapse_counts + collapsed
        self.labels = torch.where(collapsed[partition], self.first_labels, self.labels)
        self.weights = torch.where(collapsed[partition], self.first_weights, self.weights)

    def get_extra_state(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._state_names}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        vars(self).update(state)
        self.has_labels = bool(self.weights.any())
