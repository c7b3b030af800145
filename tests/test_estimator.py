"""`BlendedTargetClassifier` on synthetic features."""

import subprocess
import sys

import numpy as np
import pytest
import sklearn
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch.nn import functional as F

from amean import BlendedTargetClassifier
from amean.estimator.label_noise import compute_leave_one_out_scores
from amean.estimator.lda import fit_lda
from amean.estimator.text_prior import LOGIT_SCALE, fit_text_prior
from amean.estimator.transduction import balance_logits
from amean.training.estimation import build_estimator
from amean.training.run_config import build_run_config
from tests.helpers import FROZEN, REPOSITORY
from tests.synthetic_features import MEANS, draw_blend, draw_features, embed_features

LABELS = np.arange(200) % 5
SOURCE = draw_features(LABELS, seed=1)
TARGET, TRUTH, DOMAINS = draw_blend()


@pytest.fixture(scope="module")
def fitted():
    return BlendedTargetClassifier().fit(SOURCE, LABELS, X_target=TARGET)


def test_scikit_learns_checks_pass():
    check_estimator(BlendedTargetClassifier())


def test_adaptation_beats_source_only_and_each_part_of_it_is_needed(fitted):
    def compute_accuracy(**parameters):
        classifier = BlendedTargetClassifier(**parameters).fit(SOURCE, LABELS, X_target=TARGET)
        return np.mean(classifier.target_labels_ == TRUTH)

    source_only = np.mean(fitted.source_only_labels_ == TRUTH)
    assert source_only < 0.75
    assert source_only >= LogisticRegression().fit(SOURCE, LABELS).score(TARGET, TRUTH) - 0.05
    assert np.mean(fitted.target_labels_ == TRUTH) > 0.97
    assert compute_accuracy(n_rounds=0, members=("aligned",)) < 0.8
    assert compute_accuracy(n_sub_targets=1, n_rounds=1) < 0.95
    assert adjusted_rand_score(DOMAINS, fitted.sub_targets_) > 0.95


def test_new_samples_of_the_target_are_classified_as_well(fitted):
    features, labels, _ = draw_blend(seed=7)
    assert fitted.score(features, labels) > 0.95


def test_the_fitted_attributes_equal_the_predictions(fitted):
    assert np.array_equal(fitted.target_labels_, fitted.predict(TARGET))
    np.testing.assert_allclose(fitted.target_probabilities_, fitted.predict_proba(TARGET))
    np.testing.assert_allclose(fitted.target_probabilities_.sum(1), 1, atol=1e-5)


def test_probabilities_are_continuous_between_anchors(fitted):
    def find_largest_step(count):
        path = np.linspace(TARGET[0], TARGET[1], count)
        return np.abs(np.diff(fitted.predict_proba(path), axis=0)).max()

    assert find_largest_step(10_000) < min(0.01, find_largest_step(1000) / 5)


def test_a_pipeline_transforms_the_target(fitted):
    steps = [("scale", StandardScaler()), ("classify", BlendedTargetClassifier())]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_target"])
        assert pipeline.fit(SOURCE, LABELS, X_target=TARGET).score(TARGET, TRUTH) > 0.97


@settings(max_examples=3)
@given(st.integers(0, 100))
def test_the_order_of_rows_has_no_effect(fitted, seed):
    source_order, order = (
        np.random.default_rng(seed).permutation(len(x)) for x in (SOURCE, TARGET)
    )
    shuffled = BlendedTargetClassifier().fit(
        SOURCE[source_order], LABELS[source_order], TARGET[order]
    )
    np.testing.assert_allclose(
        shuffled.target_probabilities_, fitted.target_probabilities_[order], atol=1e-4
    )


def test_target_labels_hold_add_classes_and_do_not_reach_source_only(fitted):
    y_target = np.full(len(TARGET) + 1, None)
    y_target[[0, 1, -1]] = TRUTH[0] + 1, 9, 3
    target = np.r_[TARGET, TARGET[:1] + 1e-4]
    classifier = BlendedTargetClassifier().fit(SOURCE, LABELS, target, y_target)
    assert classifier.classes_.tolist() == [0, 1, 2, 3, 4, 9]
    assert classifier.predict(target[[0, 1, -1]]).tolist() == [TRUTH[0] + 1, 9, 3]
    assert np.array_equal(classifier.source_only_labels_[:-1], fitted.source_only_labels_)


def test_correct_labels_of_one_class_do_not_hurt(fitted):
    y_target = np.where((TRUTH == 2) & (np.arange(len(TRUTH)) < 60), TRUTH, None)
    labels = BlendedTargetClassifier().fit(SOURCE, LABELS, TARGET, y_target).target_labels_
    assert np.mean(labels == TRUTH) >= np.mean(fitted.target_labels_ == TRUTH) - 0.005


def test_a_class_of_the_target_labels_alone_spreads_to_its_other_samples():
    labels = np.arange(240) % 6
    y_target = np.where((labels == 5) & (np.arange(240) < 18), labels, None)
    classifier = BlendedTargetClassifier().fit(SOURCE, LABELS, draw_features(labels), y_target)
    assert np.mean(classifier.target_labels_ == labels) > 0.97


@pytest.mark.parametrize("count", [None, 1, 10])
def test_a_missing_or_tiny_target_gives_source_only(fitted, count):
    classifier = BlendedTargetClassifier().fit(SOURCE, LABELS, count and TARGET[:count])
    assert np.array_equal(classifier.predict(TARGET), fitted.source_only_labels_)


def test_a_target_beyond_max_samples_is_labelled_whole():
    classifier = BlendedTargetClassifier(max_samples=150).fit(SOURCE, LABELS, TARGET)
    assert len(classifier.predictor_.anchors) == 150
    assert np.mean(classifier.target_labels_ == TRUTH) > 0.9


def test_flipped_source_labels_get_the_highest_scores():
    labels = np.where(np.arange(200) < 16, (LABELS + 1) % 5, LABELS)
    scores = BlendedTargetClassifier().fit(SOURCE, labels, TARGET).source_label_scores_
    assert scores[:16].min() > scores[16:].max()
    assert scores[:16].mean() > 0.5 > 10 * scores[16:].mean()


def test_an_unrelated_target_is_unknown(fitted):
    classifier = BlendedTargetClassifier().fit(
        embed_features(SOURCE), LABELS, embed_features(TARGET, 1)
    )
    assert classifier.unknown_scores_.min() > 0.7
    assert np.mean(fitted.unknown_scores_ > 0.7) < 0.02


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"block_weights": (1,) * 5}, {}, "blocks of equal width"),
        ({"style_block": 1}, {}, "style_block=1"),
        ({"members": ("other",)}, {}, "members="),
        ({}, {"X_target": TARGET[:, :5]}, "5 features"),
        ({}, {"X_target": TARGET, "y_target": np.full(len(TARGET), -1)}, "None or NaN"),
        ({}, {"y_target": TRUTH}, "X_target, which is None"),
        ({}, {"class_embeddings": MEANS}, "must have shape"),
    ],
)
def test_bad_arguments_are_named(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        BlendedTargetClassifier(**parameters).fit(SOURCE, LABELS, **arguments)


def test_every_parameter_is_documented_and_is_the_default_of_amean_plus():
    parameters = BlendedTargetClassifier().get_params()
    manual = (REPOSITORY / "docs/estimator.md").read_text(encoding="utf-8")
    assert len(parameters) <= 25
    assert all(
        f"`{name}`" in manual and f"{name}:" in BlendedTargetClassifier.__doc__
        for name in parameters
    )
    assert build_estimator(build_run_config("amean_plus", FROZEN)).get_params() == parameters


def test_it_imports_nothing_about_images_or_training():
    code = "import amean, sys; amean.BlendedTargetClassifier; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.split(".")[1] for name in modules if name.startswith("amean.")}
    assert packages <= {"estimator", "hardware", "config", "errors", "progress"}


def test_lda_whitens_the_shrunk_within_class_covariance():
    labels = torch.arange(300) % 3
    points = F.normalize(F.one_hot(labels, 8) + torch.randn(300, 8) @ torch.randn(8, 8))
    lda = fit_lda(points, labels, torch.full([300], 1 / 300), 3, 0.15)
    covariance = sum(points[labels == c].T.cov(correction=0) for c in range(3)) / 3
    covariance += 0.15 * covariance.trace() / 8 * torch.eye(8)
    whitened = lda.whitening.T @ covariance @ lda.whitening
    torch.testing.assert_close(whitened, torch.eye(8), atol=1e-4, rtol=0)


def test_leave_one_out_scores_equal_refits_of_scikit_learn():
    points, targets = torch.randn(12, 4), torch.randn(12, 3)
    refits = [
        Ridge(2.0, fit_intercept=False)
        .fit(np.delete(points.numpy(), i, 0), np.delete(targets.numpy(), i, 0))
        .predict(points[[i]].numpy())[0]
        for i in range(12)
    ]
    np.testing.assert_allclose(
        compute_leave_one_out_scores(points, targets, 2.0), refits, atol=1e-4
    )


def test_class_names_count_as_far_as_they_classify_the_source():
    features, labels = torch.from_numpy(SOURCE), torch.from_numpy(LABELS)
    embeddings = F.normalize(torch.from_numpy(MEANS[:5]))
    torch.testing.assert_close(
        fit_text_prior(embeddings, features, labels, 5).embeddings, LOGIT_SCALE * embeddings
    )
    assert not fit_text_prior(embeddings.roll(1, 0), features, labels, 5).embeddings.any()


def test_balancing_reaches_its_fixed_point():
    logits = torch.randn(200, 4) + torch.tensor([2.0, 0, 0, -1])
    balanced = balance_logits(logits, 0.3)
    expected = -0.3 / 0.7 * (4 * balanced.softmax(1).mean(0)).log()
    torch.testing.assert_close((balanced - logits)[0], expected, atol=0.01, rtol=0)
