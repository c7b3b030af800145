"""Invariants of confidence, unknown classes, drift and review, on synthetic features."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from torch.nn import functional as F

from amean import BlendedTargetClassifier
from amean.config.calibration import load_calibration
from amean.evaluation.sample import score_sample
from amean.uncertainty.accuracy import estimate_accuracy
from amean.uncertainty.confidence import Calibrator, assign_confidence, fit_logit_offset
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.review import rank_for_review
from amean.uncertainty.unknown_groups import cluster_unknown_images
from tests.synthetic_features import MEANS, draw_features, embed_features

CLASS_COUNT = 7
LABELS = np.arange(210) % CLASS_COUNT
ERRORS = load_calibration()["interval"]


def fit_predictor(target):
    return BlendedTargetClassifier().fit(draw_features(LABELS, seed=1), LABELS, target).predictor_


def compute_scores(predictor, features):
    return predictor(torch.from_numpy(features))


def calibrate(scores):
    return Calibrator.from_calibration(load_calibration()["frozen"])(scores.logits, scores)


@given(st.integers(2, 40), st.floats(0, 1), st.sampled_from([0.01, 1, 100]))
def test_assigned_confidence_keeps_the_label_and_a_distribution(class_count, confidence, scale):
    logits = scale * torch.randn(8, class_count)
    probabilities = assign_confidence(logits, torch.full([8], confidence))
    expected = min(max(confidence, 1.02 / class_count), 0.9999)
    assert torch.equal(probabilities.argmax(1), logits.argmax(1))
    assert probabilities.amax(1).tolist() == pytest.approx([expected] * 8)
    assert probabilities.sum(1).tolist() == pytest.approx([1] * 8, abs=1e-5)
    assert probabilities.min() >= 0


def test_unknown_classes_get_high_scores_low_confidence_and_their_own_groups():
    labels = np.arange(360) % 9
    target, is_unknown = draw_features(labels), labels >= CLASS_COUNT
    scores = compute_scores(fit_predictor(target), target)
    confidence, predicted = calibrate(scores).max(1)
    assert torch.equal(predicted, scores.logits.argmax(1))
    assert scores.unknown_scores[is_unknown].mean() > 0.4
    assert scores.unknown_scores[~is_unknown].max() < 0.05
    assert confidence[is_unknown].mean() < 0.5
    assert confidence[~is_unknown].mean() > 0.9
    groups = cluster_unknown_images(scores.embeddings[is_unknown].numpy())
    assert sorted(np.unique(labels[is_unknown][group]).tolist() for group in groups) == [[7], [8]]


@pytest.mark.parametrize("is_related", [False, True])
def test_a_distant_sub_target_is_unrecognized_only_without_the_classes(is_related):
    is_distant = np.arange(350) >= 280
    target = draw_features(np.arange(350) % CLASS_COUNT, MEANS[-1] * is_distant[:, None])
    target = np.where(
        is_distant[:, None], embed_features(target, int(not is_related)), embed_features(target)
    )
    source = embed_features(draw_features(LABELS, seed=1))
    scores = compute_scores(
        BlendedTargetClassifier().fit(source, LABELS, target).predictor_, target
    )
    assert scores.unknown_scores[~is_distant].max() < 0.7
    if is_related:
        assert scores.unknown_scores.max() < 0.7
    else:
        assert scores.unknown_scores[is_distant].min() > 0.7
        assert calibrate(scores)[is_distant].max() < 0.3


def test_a_class_that_first_appears_in_a_later_batch_is_unknown():
    scores = compute_scores(fit_predictor(draw_features(LABELS)), draw_features(np.full(20, 8)))
    assert scores.unknown_scores.mean() > 0.7


@pytest.mark.parametrize(
    ("class_count", "shift", "expected"), [(7, 0.0, False), (3, 0.0, False), (7, 0.5, True)]
)
def test_drift_is_a_new_domain_and_not_a_change_of_class_proportions(class_count, shift, expected):
    predictor, detector = fit_predictor(draw_features(np.arange(700) % 7)), DriftDetector()
    for seed in (5, 6):
        batch = draw_features(np.arange(30) % class_count, shift * MEANS[-1], seed)
        detector.update(compute_scores(predictor, batch))
    assert detector.compute_drift().detected == expected


@given(st.floats(0.02, 0.999), st.integers(1, 500))
def test_the_interval_contains_the_estimate_and_narrows_with_more_images(confidence, count):
    small, large = (estimate_accuracy(np.full(n, confidence), ERRORS) for n in (count, 100 * count))
    assert 0 <= small.estimated_accuracy_low <= large.estimated_accuracy_low
    assert large.estimated_accuracy_low < 100 * confidence < large.estimated_accuracy_high
    assert large.estimated_accuracy_high <= small.estimated_accuracy_high <= 100


def test_the_interval_reaches_100_for_a_confident_sample_and_0_if_unrecognized():
    confidence = np.full(100, 0.95)
    assert estimate_accuracy(confidence, ERRORS).estimated_accuracy_high == 100
    unrecognized = estimate_accuracy(0.01 * confidence, ERRORS, recognition=0.01)
    assert (unrecognized.estimated_accuracy_low, unrecognized.estimated_accuracy_high) == (0, 100)


@given(st.integers(0, 40), st.integers(1, 40))
def test_the_score_interval_matches_scipy(correct_count, error_count):
    predicted = np.array([0] * correct_count + [1] * error_count)
    score = score_sample(["a", "b"], ["a"] * len(predicted), predicted, predicted)
    expected = binomtest(correct_count, len(predicted)).proportion_ci(method="wilson")
    assert score.interval == pytest.approx([100 * bound for bound in expected], abs=1e-3)


def test_every_prefix_of_the_review_covers_new_clusters_uncertain_ones_first():
    clusters = torch.arange(200) % 5
    points = F.normalize(torch.eye(8)[clusters] + 0.03 * torch.randn(200, 8))
    confidence = torch.tensor([0.9, 0.2, 0.99, 0.6, 0.1])[clusters]
    ranking = rank_for_review(points.numpy(), confidence.numpy(), points[[4]].numpy(), 300)
    assert clusters[ranking[:4]].tolist() == [1, 3, 0, 2]
    assert sorted(ranking) == list(range(200))


def test_the_offset_converges_to_the_difference_of_logits():
    offset = fit_logit_offset(torch.zeros(5000), torch.arange(5000) % 5 > 0)
    assert offset == pytest.approx(np.log(4), abs=0.03)


def test_a_network_that_merges_two_source_classes_is_not_estimated_as_accurate():
    features, labels = draw_features(LABELS), torch.from_numpy(LABELS)
    scores = compute_scores(fit_predictor(features), features)
    for predicted, accuracy in ((labels, 1), (labels.clamp_min(1), 6 / 7)):
        logits = 12.0 * F.one_hot(predicted, CLASS_COUNT)
        calibrator = Calibrator.from_calibration(load_calibration()["trained"])
        calibrator.limit_to_source_accuracy(logits, scores, labels)
        assert calibrator(logits, scores).amax(1).mean() == pytest.approx(accuracy, abs=0.06)
