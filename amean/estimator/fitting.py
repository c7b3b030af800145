"""Fit a `Predictor` to the features of the source and the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.calibration import load_calibration
from amean.estimator import MIN_TARGET_SIZE
from amean.estimator.knn_graph import KnnGraph
from amean.estimator.label_noise import estimate_label_errors
from amean.estimator.lda import compute_balanced_weights, fit_lda
from amean.estimator.open_set import UNKNOWN_STATISTICS, compute_unknown_statistics
from amean.estimator.predictor import NEIGHBOR_COUNT, Predictor
from amean.estimator.projection import fit_projection
from amean.estimator.recognition import (
    MIN_SAMPLE_COUNT,
    RECOGNITION_LEVELS,
    RECOGNITION_STATISTICS,
    compute_recognition,
    compute_recognition_statistics,
)
from amean.estimator.sub_targets import SubTargets, discover_sub_targets
from amean.estimator.text_prior import fit_text_prior
from amean.estimator.transduction import Samples, Transduction, TransductionSettings

_MIN_RADIUS = 1e-9
"""Above the rounding error of an embedding, as a cosine distance."""


@dataclass(frozen=True, kw_only=True)
class Settings(TransductionSettings):
    n_components: int
    block_weights: Sequence[float]
    style_block: int
    n_sub_targets: int | None
    fallback_weight: float
    downweight_label_errors: bool


class Fit(NamedTuple):
    predictor: Predictor
    source_label_errors: Tensor
    unknown_statistics: Tensor
    """(A, 3) by anchor."""
    recognition_statistics: Tensor
    """(A, 2, 2) by anchor: those of the whole target, and those of its sub-target."""


def apply_logistic_model(
    coefficients: Mapping[str, float], statistics: Tensor, names: Sequence[str]
) -> Tensor:
    """The logits for `statistics`, whose last dimension follows `names`."""
    weights = statistics.new_tensor([coefficients[name] for name in names])
    return statistics @ weights + coefficients["intercept"]


def calibrate_anchors(
    unknown: Tensor,
    recognition: Tensor,
    calibration: Mapping[str, Mapping[str, float]],
    kind: str = "frozen",
) -> dict[str, Tensor]:
    """The buffers of `Predictor` that depend on fitted constants, from the statistics of `Fit`.

    `kind` is "frozen" for an encoder's features, and "trained" for a network's.
    """
    logits = torch.stack(
        [
            apply_logistic_model(calibration[f"{kind}_{level}"], statistics, RECOGNITION_STATISTICS)
            for level, statistics in zip(RECOGNITION_LEVELS, recognition.unbind(1), strict=True)
        ]
    )
    return {
        "anchor_unknown_logits": apply_logistic_model(
            calibration["unknown"], unknown, UNKNOWN_STATISTICS
        ),
        "anchor_recognition": compute_recognition(logits.amin(0)),
    }


def fit_predictor(
    source: Samples,
    target: Samples,
    class_count: int,
    class_embeddings: Tensor | None,
    partition: Tensor | None,
    settings: Settings,
) -> Fit:
    """`source` and `target` hold features in random order. The target's become the anchors.

    It draws from torch's global generator.
    """
    target_size = len(target.labels)
    is_adapted = target_size >= max(MIN_TARGET_SIZE, class_count)
    if not is_adapted:  # the source supplies the anchors
        unlabeled = torch.full_like(source.labels, -1)
        target = Samples(
            torch.cat([target.points, source.points]), torch.cat([target.labels, unlabeled])
        )
        partition, settings = torch.zeros_like(target.labels), replace(settings, n_rounds=0)
    s, block_shape = settings, (len(settings.block_weights), -1)
    source_blocks, target_blocks = (x.points.unflatten(1, block_shape) for x in (source, target))
    primary, target_primary = source_blocks[:, 0], target_blocks[:, 0]
    weights = compute_balanced_weights(source.labels)
    source_only_mean = weights @ primary
    source_only = fit_lda(
        primary - source_only_mean, source.labels, weights, class_count, s.shrinkage
    )
    text = fit_text_prior(class_embeddings, primary, source.labels, class_count)

    features = torch.cat([source.points, target.points])
    projection = fit_projection(features, s.n_components, s.block_weights)
    projection = projection._replace(mean=weights @ source.points)
    points, target_points = projection.transform(features).tensor_split([len(weights)])
    label_errors = estimate_label_errors(points, source.labels, s.shrinkage)
    if s.downweight_label_errors:
        trust = (1 - label_errors).clamp_min(1e-3)
        weights = F.normalize(trust / source.labels.bincount(trust)[source.labels], p=1, dim=0)
    if partition is None:
        style = source_blocks[:, s.style_block], target_blocks[:, s.style_block]
        sub_targets = discover_sub_targets(*style, s.n_sub_targets, s.shrinkage)
    else:
        sub_targets = SubTargets(partition[None], partition)

    transduction = Transduction(
        source._replace(points=points),
        weights,
        target._replace(points=target_points),
        sub_targets,
        text.compute_logits(target_primary),
        s,
    )
    probabilities = transduction.compute_probabilities()
    fallback = source_only.compute_logits(target_primary - source_only_mean).softmax(1)
    disagreement = 1 - transduction.members.amin(0).sum(1, keepdim=True)
    fallback_weights = s.fallback_weight * sub_targets.average(disagreement)
    probabilities = F.normalize(probabilities + fallback_weights * fallback, p=1)

    labels = probabilities.argmax(1).where(target.labels < 0, target.labels)
    lda = transduction.fit_joint_lda(target_points, labels, torch.ones(len(labels)))
    anchors, probe = lda.transform(target_points), transduction.probe
    aligned = probe.transform(transduction.align_domains(probabilities))
    unknown = compute_unknown_statistics(probe.transform(points), weights, aligned, class_count)
    recognition = _compute_recognition_by_anchor(primary, target_primary, sub_targets.labels)
    if not is_adapted and target_size >= MIN_SAMPLE_COUNT:
        recognition[:target_size] = compute_recognition_statistics(
            primary, target_primary[:target_size]
        )
    state = {
        "mean": projection.mean,
        "components": projection.components @ lda.whitening,
        "class_means": lda.class_means,
        "source_only_mean": source_only_mean,
        "source_only_whitening": source_only.whitening,
        "source_only_class_means": source_only.class_means,
        "text_embeddings": text.embeddings,
        "text_bias": text.bias,
        "text_weight": torch.tensor(float(s.text_weight)),
        "anchors": anchors,
        "anchor_probabilities": probabilities,
        "anchor_labels": F.one_hot(target.labels + 1, class_count + 1)[:, 1:].float(),
        "is_adapted": torch.tensor(is_adapted),
        "anchor_sub_targets": sub_targets.labels,
    }
    state |= _describe_neighborhoods(anchors)
    state |= calibrate_anchors(unknown, recognition, load_calibration())
    return Fit(Predictor(state), label_errors, unknown, recognition)


def _compute_recognition_by_anchor(source: Tensor, target: Tensor, partition: Tensor) -> Tensor:
    statistics = compute_recognition_statistics(source, target).repeat(len(target), 2, 1)
    for cluster_id in partition.unique():
        if MIN_SAMPLE_COUNT <= (members := partition == cluster_id).sum() < len(target):
            statistics[members, 1] = compute_recognition_statistics(source, target[members])
    return statistics


def _describe_neighborhoods(anchors: Tensor) -> dict[str, Tensor]:
    """The buffers of `Predictor` that depend on the distances between anchors."""
    graph = KnnGraph(anchors, min(NEIGHBOR_COUNT, len(anchors) - 1))
    density = graph.similarities.mean(1)
    distances = [(anchors - anchors[rows]).square().sum(1) / 2 for rows in graph.neighbor_indices.T]
    deviations = density[graph.neighbor_indices].mean(1) - density
    return {
        "anchor_density": density,
        "isolation_scale": deviations.std().clamp_min(0.02),
        "anchor_radii": (torch.stack(distances).amin(0) / 4).clamp_min(_MIN_RADIUS),
    }
