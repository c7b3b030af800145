"""Near-duplicates, the scoring sample, its interval, and the certificate."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from amean.evaluation.regression_estimate import estimate_target_accuracy
from amean.evaluation.sample import compute_wilson_interval
from amean.inference.scoring import score_target
from amean.uncertainty import duplicates
from amean.uncertainty.acceptance import estimate_additional_labels, find_threshold
from amean.uncertainty.scoring_sample import draw_scoring_sample
from tests.result_helpers import make_batch


def make_digests(count):
    return np.array([hashlib.md5(b"%d" % index).hexdigest() for index in range(count)], "S32")


def draw_sample(digests, trained=(), cutoff=None):
    is_trained = np.isin(digests, trained)
    return draw_scoring_sample(digests, np.arange(len(digests)), is_trained, 50, cutoff)


def make_outcomes(count, seed=0):
    rng = np.random.default_rng(seed)
    confidence = expit(rng.normal(4, 2.5, count))
    return confidence, rng.random(count) > confidence


@pytest.mark.parametrize("scene_count", [5, 600], ids=["exact", "trees"])
def test_frames_of_a_scene_form_one_group(scene_count):
    rng = np.random.default_rng(0)
    scene_ids = np.arange(10 * scene_count) % scene_count
    scenes = rng.normal(size=(scene_count, 32))[scene_ids]
    points = duplicates.build_points(scenes + rng.normal(0, 0.05, scenes.shape))
    indices = rng.permutation(len(points))
    groups = duplicates.group_near_duplicates(points, indices, make_digests(len(points)), 0.1)
    assert len(set(groups)) == len(set(zip(groups, scene_ids[indices], strict=True))) == scene_count


def test_a_dense_class_is_not_a_group_but_its_copies_are():
    points = duplicates.build_points(10 + np.random.default_rng(0).normal(size=(300, 64)))
    digests = make_digests(300)
    digests[1] = digests[0]
    groups = duplicates.group_near_duplicates(points, np.arange(300), digests, 0.008)
    assert groups[0] == groups[1]
    assert len(set(groups)) > 290


def test_shifted_noisy_frames_are_grouped_by_their_pixels():
    rng = np.random.default_rng(0)
    scenes = rng.integers(20, 230, (12, 9, 9, 3)).repeat(16, 1).repeat(16, 2)
    frames = np.concatenate([scenes[:, i : i + 128, i : i + 128] for i in range(3)])
    points = duplicates.build_pixel_points(frames + rng.integers(-5, 5, frames.shape))
    rows = np.arange(36)
    distance = duplicates.measure_typical_distance(points, rows[:12], rows[:12] % 2, rows)
    radius = duplicates.PIXEL_RADIUS_RATIO * distance
    groups = duplicates.group_near_duplicates(points, rows, make_digests(36), radius)
    assert len(set(groups)) == 12
    assert (groups == np.tile(groups[:12], 3)).all()


@given(st.integers(1, 900), st.randoms())
def test_sample_survives_reordering_training_and_growth(count, random):
    digests = make_digests(count)
    sample = draw_sample(digests)
    expected = digests[sample.rows].tolist()
    assert len(expected) == min(400, count - min(100, count // 2))
    shuffled = np.array(random.sample(digests.tolist(), count))
    reviewed = digests[sample.order[sample.size :][:50]]
    assert shuffled[draw_sample(shuffled, reviewed).rows].tolist() == expected
    grown = make_digests(2 * count)
    rows = draw_sample(grown, reviewed, sample.cutoff).rows
    assert grown[rows[rows < count]].tolist()[: len(expected)] == expected


def test_a_sample_that_was_trained_on_is_replaced():
    digests = make_digests(1000)
    first = draw_sample(digests).rows
    assert draw_sample(digests, digests[first[:10]]).rows.tolist() == first[10:].tolist()
    second = draw_sample(digests, digests[first]).rows
    assert len(set(second) - set(first)) == 400


def test_large_groups_are_not_favoured():
    group_ids = np.r_[np.arange(10_000) // 20, 500 + np.arange(500)]
    sample = draw_scoring_sample(make_digests(10_500), group_ids, np.zeros(10_500, bool), 50)
    assert len(set(group_ids[sample.order])) == len(sample.order) == 1000
    assert 0.4 < (group_ids[sample.rows] < 500).mean() < 0.6


@pytest.mark.parametrize("sample_size", [100, 200, 400])
def test_an_insufficient_precision_is_rarely_certified(sample_size):
    """The worst case: every threshold's error rate is just above 5%."""
    rng, confidence = np.random.default_rng(0), np.linspace(1, 0.5, 2000)
    thresholds = [
        find_threshold(
            confidence, rng.permutation(2000)[:sample_size], rng.random(sample_size) < 0.051, 0.95
        )
        for _ in range(400)
    ]
    assert np.mean([threshold is not None for threshold in thresholds]) < 0.125


def test_certificate_and_interval_use_the_confidences():
    (confidence, is_error), rng = make_outcomes(1500), np.random.default_rng(0)
    risks = is_error[np.argsort(-confidence)].cumsum() / np.arange(1, 1501)
    accuracy, results = 100 - 100 * is_error.mean(), []
    for _ in range(150):
        rows = rng.permutation(1500)[:200]
        is_accepted = confidence >= (find_threshold(confidence, rows, is_error[rows], 0.95) or 2)
        categories = np.zeros((1500, 1), int)
        _, (low, high) = estimate_target_accuracy(confidence, categories, rows, ~is_error[rows])
        is_violated = is_error[is_accepted].sum() > 0.05 * is_accepted.sum()
        results.append((is_accepted.sum(), is_violated, low <= accuracy <= high, high - low))
    accepted_count, violation_rate, coverage, width = np.mean(results, axis=0)
    assert accepted_count > 0.7 * np.flatnonzero(risks <= 0.05).max()
    assert violation_rate <= 0.1
    assert coverage >= 0.9
    assert width < np.ptp(compute_wilson_interval(accuracy / 100, 300))


def test_the_fewest_labels_that_certify_and_the_advice_below_them():
    confidence, is_error = np.full(1000, 0.99), np.zeros(1000, bool)
    assert find_threshold(confidence, np.arange(45), is_error[:45], 0.95) == 0.98995
    assert find_threshold(confidence, np.arange(44), is_error[:44], 0.95) is None
    assert find_threshold(confidence, np.arange(0), is_error[:0], 0.95) is None
    assert estimate_additional_labels(confidence[:20], is_error[:20], 0.95, 1000) == 30
    assert estimate_additional_labels(confidence[:20], is_error[:20], 0.95, 40) is None
    assert estimate_additional_labels(confidence[:99], np.arange(99) % 3 == 0, 0.95, 1000) is None


def score_rows(rows, batch=None, group_ids=None, order=None):
    """Every label agrees with its prediction."""
    batch = batch or make_batch(600)
    labels = {row: batch.classes[batch.labels[row]] for row in rows}
    all_rows = np.arange(len(batch.names))
    group_ids, order = (all_rows if a is None else a for a in (group_ids, order))
    return score_target(batch, labels, group_ids, order, 0.95)


@pytest.mark.parametrize(
    "rows",
    [range(400, 600), range(0, 400, 2), [row for row in range(400) if row % 10]],
    ids=["reviewed", "half", "errors omitted"],
)
def test_selected_labels_certify_nothing(rows):
    score, certificate, notes = score_rows(rows)
    assert certificate.threshold is None
    assert not score.is_random or score.interval[0] < 90
    assert "random_sample.csv" in notes[-1]


def test_a_prefix_certifies_and_other_labels_are_ignored():
    batch = replace(make_batch(600), is_rejected=np.arange(600) % 6 == 0)
    score, certificate, notes = score_rows([*range(100), *range(500, 550)], batch)
    assert (score.images, score.is_random) == (100, True)
    assert 490 < certificate.accepted_count <= 500
    assert notes[0].startswith("50 label(s) are not scored")
    assert {name: group.images for name, group in score.by_directory.items()} == {"a": 50, "b": 50}


def test_near_duplicates_count_once_and_trained_ones_never():
    group_ids, order = np.arange(60) // 10, np.arange(5, 50, 10)
    score, certificate, notes = score_rows(range(60), make_batch(60), group_ids, order)
    assert score.images == 5
    assert score.interval == pytest.approx((56.55, 100), abs=0.01)
    assert certificate.threshold is None
    assert notes[0].startswith("10 of the 60 images")
