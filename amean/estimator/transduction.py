"""Label the target by alternating domain alignment, LDA and label propagation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.estimator.knn_graph import KnnGraph, limit_neighbor_count
from amean.estimator.lda import ShrinkageLda, compute_class_means, fit_lda
from amean.estimator.selection import select_most_confident
from amean.estimator.sub_targets import SubTargets

_BALANCE_ITERATION_COUNT = 10
_PROPAGATION_ITERATION_COUNT = 8
_RESTART = 0.3
_VARIETY_EXPONENT = 4
_ATTENUATION = 0.5
"""Classes are closer together in a target than in the source. At 1, merging them would fit best."""
MEMBERS = {"pooled": (False, 0.5), "aligned": (True, 0.0), "centered": (True, 1.0)}
"""Whether a member aligns each sub-target, and how much of its mean it removes at the start."""


@dataclass(frozen=True, kw_only=True)
class TransductionSettings:
    """The parameters of `BlendedTargetClassifier` that have these names."""

    members: Sequence[str]
    n_rounds: int
    first_fraction: float
    last_fraction: float
    n_neighbors: int
    shrinkage: float
    source_weight: float
    label_weight: float
    probe_weight: float
    text_weight: float
    balance: float
    fit_sharpness: float


class Samples(NamedTuple):
    points: Tensor
    """(N, E) projected features, relative to the source's class-balanced mean."""
    labels: Tensor
    """-1 for an unlabelled target sample."""


def balance_logits(logits: Tensor, strength: float) -> Tensor:
    """Add a class bias b that moves the mean prediction m partly toward uniform.

    This is unbalanced Sinkhorn scaling, with the fixed point b = -s / (1 - s) log(C m).
    """
    class_count, bias = logits.shape[1], logits.new_zeros(logits.shape[1])
    for _ in range(_BALANCE_ITERATION_COUNT):
        marginal = (logits + bias).softmax(1).mean(0).clamp_min(1e-6)
        bias -= (strength * (class_count * marginal).log() + (1 - strength) * bias) / 2
    return logits + bias


class Transduction:
    """An ensemble whose members differ in how they explain a cluster's mean.

    It differs from the source's through style and through class proportions. `aligned` starts from
    no style shift, `centered` from equal proportions, and `pooled` from one shift for all clusters.
    """

    def __init__(
        self,
        source: Samples,
        source_weights: Tensor,
        target: Samples,
        sub_targets: SubTargets,
        text_logits: Tensor,
        settings: TransductionSettings,
    ) -> None:
        self.source, self.target, self.sub_targets = source, target, sub_targets
        self.settings, self._source_weights = settings, source_weights
        self._text_logits, self._class_count = text_logits, text_logits.shape[1]
        self._is_labeled = target.labels >= 0
        self._known = F.one_hot(target.labels[self._is_labeled], self._class_count).float()
        arguments = source.points, source.labels, source_weights, self._class_count
        self.probe = fit_lda(*arguments, settings.shrinkage)
        """The LDA of the source alone."""
        self._class_means = compute_class_means(*arguments)
        self._in_source = source.labels.bincount(minlength=self._class_count) > 0

    def compute_probabilities(self) -> Tensor:
        """(N_t, C) mean of the members, each weighted by its local fit to the source's classes."""
        self.members = torch.stack(
            [self._run_member(*MEMBERS[name]) for name in self.settings.members]
        )
        errors = torch.stack([self._compute_fit_error(member) for member in self.members])
        return ((-self.settings.fit_sharpness * errors).softmax(0) * self.members).sum(0)

    def fit_joint_lda(self, points: Tensor, labels: Tensor, is_selected: Tensor) -> ShrinkageLda:
        """The LDA of the source, and of the target's labelled and selected `points`."""
        s = self.settings
        weights = is_selected / len(labels) + self._is_labeled * s.label_weight / self._class_count
        return fit_lda(
            torch.cat([self.source.points, points]),
            torch.cat([self.source.labels, labels]),
            torch.cat([s.source_weight * self._source_weights, weights]),
            self._class_count,
            s.shrinkage,
        )

    def align_target(self, probabilities: Tensor, sub_targets: SubTargets) -> Tensor:
        """Subtract from each sub-target its mean residual, mean_i sum_c p_ic (x_i - mu_c).

        Unlike the difference of the domain means, it is unbiased under label shift.
        """
        mass = (probabilities * self._in_source).sum(1, keepdim=True)
        residuals = mass * self.target.points - probabilities @ self._class_means
        average = sub_targets.average
        return self.target.points - average(residuals) / average(mass).clamp_min(1e-6)

    def align_domains(self, probabilities: Tensor) -> Tensor:
        """Align a cluster by itself only as far as it has the target's variety of labels.

        A cluster with few labels may be an unknown class, which its own alignment would hide.
        """
        votes = F.one_hot(probabilities.argmax(1), self._class_count).float()
        local, overall = (
            torch.special.entr(shares).sum(1, keepdim=True).exp()
            for shares in (self.sub_targets.average(votes), votes.mean(0, keepdim=True))
        )
        pooled = self.align_target(probabilities, self.sub_targets.merge())
        aligned = self.align_target(probabilities, self.sub_targets)
        return pooled.lerp(aligned, (local / overall).clamp(max=1) ** _VARIETY_EXPONENT)

    def _run_member(self, uses_sub_targets: bool, centering: float) -> Tensor:
        s, points, sub_targets = self.settings, self.target.points, self.sub_targets
        if not uses_sub_targets:
            sub_targets = sub_targets.merge()
        probe_logits = self.probe.compute_logits(points - centering * sub_targets.average(points))
        probabilities = self._clamp_labels((probe_logits + self._text_logits).softmax(1))
        # The source says nothing against a class that only the target's labels have.
        probe_logits = probe_logits.where(self._in_source, probe_logits.amax(1, keepdim=True))
        prior = s.probe_weight * probe_logits + s.text_weight * self._text_logits
        sample_count = len(points) + len(self.source.points)
        neighbor_count = limit_neighbor_count(sample_count, self._class_count, s.n_neighbors)
        restart = torch.where(self._is_labeled, 1.0, _RESTART)[:, None]
        partitions = sub_targets.partitions
        for index, fraction in enumerate(
            torch.linspace(s.first_fraction, s.last_fraction, s.n_rounds)
        ):
            confidence, labels = probabilities.max(1)
            groups = partitions[len(partitions) // 2] * self._class_count + labels
            is_selected = select_most_confident(confidence, groups, float(fraction))
            points = self.align_target(probabilities, sub_targets)
            lda = self.fit_joint_lda(points, labels, is_selected)
            if index % 2 == 0:
                graph = KnnGraph(lda.transform(points), min(neighbor_count, len(points) - 1))
            logits = balance_logits(lda.compute_logits(points) + prior, s.balance * centering)
            seeds = self._clamp_labels(logits.softmax(1))
            probabilities = graph.propagate_labels(seeds, _PROPAGATION_ITERATION_COUNT, restart)
        return probabilities

    def _clamp_labels(self, probabilities: Tensor) -> Tensor:
        return probabilities.index_put((self._is_labeled,), self._known)

    def _compute_fit_error(self, probabilities: Tensor) -> Tensor:
        """(N_t, 1) local mean squared distance from the aligned samples to their class means.

        It is measured in the source's whitened space, in units of the class means' variance.
        """
        means, whitening = self._class_means, self.probe.whitening
        residuals = self.target.points - _ATTENUATION * means[probabilities.argmax(1)]
        residuals = (residuals - self.sub_targets.average(residuals)) @ whitening
        scale = (means @ whitening).square().sum(1).mean().clamp_min(1e-12)
        return self.sub_targets.average(residuals.square().sum(1, keepdim=True)) / scale
