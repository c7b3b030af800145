"""The estimator's invariants, on synthetic features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from amean.pseudo_labels.transduction import LabeledFeatures, label_target
from amean.uncertainty.estimator import Activations, assign_confidence
from amean.uncertainty.fitting import EstimatorData, fit_estimator
from amean.uncertainty.negative_transfer import compute_kappa
from amean.uncertainty.recalibration import (
    estimate_label_offset,
    estimate_source_offset,
    fit_logit_offset,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score
from torch.nn import functional as F

from amean.evaluation.sample import score_sample
from amean.uncertainty.accuracy import estimate_accuracy
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.review import rank_for_review
from amean.uncertainty.unknown_groups import cluster_unknown_images

MEANS = torch.randn(12, 48, generator=torch.Generator().manual_seed(0))
CLASS_COUNT = 7


def make_activations(labels, shift=0.0):
    features = MEANS[labels] + shift * MEANS[-1] + 0.5 * torch.randn(len(labels), 48)
    logits = 12 * F.normalize(features) @ F.normalize(MEANS[:CLASS_COUNT]).T
    return Activations(features, logits, logits)


def build_data(anchors, partition=None):
    labels = torch.arange(210) % CLASS_COUNT
    return EstimatorData(
        labeled=LabeledFeatures(
            features=make_activations(labels).features, labels=labels, is_target=labels < 0
        ),
        anchors=anchors,
        partition=partition,
        class_embeddings=None,
        guard=True,
        frozen=True,
        has_baseline=True,
    )


def fit_to(anchors, partition=None):
    return fit_estimator(build_data(anchors, partition))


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
    labels = torch.arange(360) % 9
    activations = make_activations(labels)
    outputs, is_unknown = fit_to(activations)[0](activations), labels >= CLASS_COUNT
    assert (
        outputs.unknown_scores[is_unknown].mean() > 0.7 > outputs.unknown_scores[~is_unknown].max()
    )
    assert outputs.confidence[is_unknown].mean() < 0.3
    assert outputs.confidence[~is_unknown].mean() > 0.9
    groups = cluster_unknown_images(outputs.embeddings[is_unknown].numpy())
    assert sorted(labels[is_unknown][group].unique().tolist() for group in groups) == [[7], [8]]


@pytest.mark.parametrize("is_new_class", [False, True])
def test_a_distant_sub_target_is_unknown_only_if_it_is_a_new_class(is_new_class):
    partition = (torch.arange(350) >= 280).long()
    labels = torch.where((partition == 1) & is_new_class, 8, torch.arange(350) % CLASS_COUNT)
    activations = make_activations(labels, shift=1.5 * partition[:, None] * (not is_new_class))
    scores = fit_to(activations, partition)[0](activations).unknown_scores
    assert scores[partition == 0].max() < 0.7
    assert scores[partition == 1].mean() > 0.7 if is_new_class else scores.max() < 0.7


def test_a_class_that_first_appears_in_a_later_batch_is_unknown():
    estimator = fit_to(make_activations(torch.arange(280) % CLASS_COUNT))[0]
    assert estimator(make_activations(torch.full([20], 8))).unknown_scores.mean() > 0.7


def test_only_the_sub_target_that_contradicts_source_only_is_reverted():
    labels, partition = torch.arange(280) % CLASS_COUNT, torch.arange(280) // 140
    features, logits, _ = make_activations(labels)
    adapted = torch.where(partition[:, None] == 1, logits.roll(1, 1), logits)
    activations = Activations(features, adapted, logits)
    estimator, reversions = fit_to(activations, partition)
    outputs = estimator(activations)
    assert list(reversions) == [1]
    assert torch.equal(outputs.labels, labels)
    assert torch.equal(outputs.sub_targets, partition)


def test_a_change_is_kept_only_where_the_second_transduction_confirms_it():
    labels = torch.arange(280) % CLASS_COUNT
    features, logits, _ = make_activations(labels)
    adapted, source_only = logits.clone(), logits.clone()
    adapted[:10], source_only[10:20] = logits[:10].roll(1, 1), logits[10:20].roll(1, 1)
    activations = Activations(features, adapted, source_only)
    estimator, reversions = fit_to(activations)
    assert not reversions
    assert estimator.anchor_reverted.nonzero()[:, 0].tolist() == list(range(10))
    assert torch.equal(estimator(activations).labels, labels)


@pytest.mark.parametrize("class_prior", ["uniform", "estimated"])
def test_a_large_target_is_labelled_in_blocks_and_in_order(class_prior, monkeypatch):
    monkeypatch.setattr("amean.pseudo_labels.transduction._MAX_BLOCK_SIZE", 100)
    labels = torch.randint(CLASS_COUNT, [250])
    data = build_data(make_activations(labels))
    probabilities = label_target(data.labeled, data.anchors.features, labels % 2, None, class_prior)
    assert torch.equal(probabilities.argmax(1), labels)


def test_a_small_target_without_class_names_is_not_adapted():
    activations = make_activations(torch.arange(70) % CLASS_COUNT)
    assert "too little evidence" in fit_to(activations)[1][0]


@pytest.mark.parametrize(
    ("class_count", "shift", "expected"), [(7, 0.0, False), (3, 0.0, False), (7, 0.5, True)]
)
def test_drift_is_a_new_domain_and_not_a_change_of_class_proportions(class_count, shift, expected):
    estimator, detector = fit_to(make_activations(torch.arange(700) % 7))[0], DriftDetector()
    for _ in range(2):
        detector.update(estimator(make_activations(torch.arange(30) % class_count, shift)))
    assert detector.compute_drift().detected == expected


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_kappa_matches_scikit_learn(pairs):
    first, second = torch.tensor(pairs).T
    expected = 1 if torch.equal(first, second) else max(0, cohen_kappa_score(first, second))
    assert compute_kappa(first, second) == pytest.approx(expected, abs=1e-6)


@given(st.floats(0.02, 0.999), st.integers(1, 500))
def test_the_interval_contains_the_estimate_and_narrows_with_more_images(confidence, count):
    small, large = (estimate_accuracy(np.full(n, confidence)) for n in (count, 100 * count))
    assert 0 <= small.estimated_accuracy_low <= large.estimated_accuracy_low
    assert large.estimated_accuracy_low < 100 * confidence < large.estimated_accuracy_high
    assert large.estimated_accuracy_high <= small.estimated_accuracy_high <= 100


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
    offset = fit_logit_offset(torch.full([5000], 0.5), torch.arange(5000) % 5 > 0, 0.5)
    assert offset == pytest.approx(np.log(4), abs=0.02)


@pytest.mark.parametrize("contradicts", [False, True])
def test_target_labels_that_contradict_the_model_lower_its_confidence(contradicts):
    labels, is_target = torch.arange(238) % CLASS_COUNT, torch.arange(238) >= 210
    labeled = make_activations(labels)
    if contradicts:
        labels[is_target] = torch.randint(CLASS_COUNT, [28])
    data = build_data(make_activations(torch.arange(210) % CLASS_COUNT))
    samples = LabeledFeatures(features=labeled.features, labels=labels, is_target=is_target)
    offset = estimate_label_offset(replace(data, labeled=samples), labeled)
    assert offset < -1 if contradicts else offset >= 0


def test_a_network_that_merges_two_source_classes_is_not_estimated_as_accurate():
    labels = torch.arange(210) % CLASS_COUNT
    features, logits, _ = make_activations(labels)
    merged = logits.index_fill(1, torch.tensor([0]), -20.0)
    merged[labels == 0, 1] = 12.0
    for values, accuracy in ((logits, 1), (merged, 6 / 7)):
        activations = Activations(features, values, values)
        estimator = fit_estimator(replace(build_data(activations), frozen=False))[0]
        estimator.intercept += estimate_source_offset(estimator, activations, labels)
        assert float(estimator(activations).confidence.mean()) == pytest.approx(accuracy, abs=0.06)
