import numpy as np
import pytest
import torch
from amean.pseudo_labels.knn_graph import KnnGraph
from amean.pseudo_labels.lda import fit_lda
from amean.pseudo_labels.text_prior import fit_text_prior
from amean.pseudo_labels.transduction import LabeledFeatures, Transduction, balance_logits
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from amean.data.sampling import WeightedSampler
from amean.pseudo_labels.collapse import (
    compute_label_perplexity,
    has_collapsed,
    select_reference_indices,
)
from amean.pseudo_labels.overlap import compute_class_overlap, compute_partial_label_targets
from amean.pseudo_labels.selection import Selector, sample_per_group, select_most_confident

GROUPS = st.lists(st.integers(0, 4), min_size=1, max_size=40).map(torch.tensor)


def test_propagation_reaches_the_closed_form_over_scikit_learns_neighbours():
    points, start = torch.rand(40, 6), torch.rand(40, 3).softmax(1)
    found = NearestNeighbors(n_neighbors=4, metric="cosine").fit(points.numpy())
    links = torch.from_numpy(found.kneighbors_graph(mode="distance").toarray()).float()
    links = (links > 0) * (1 - links) ** 3
    walk = F.normalize(links + links.T, p=1)
    expected = torch.linalg.solve(torch.eye(40) - 0.8 * walk, 0.2 * start)
    torch.testing.assert_close(KnnGraph(points, 4).propagate_labels(start, 100), expected)


@given(st.integers(1, 30), st.integers(0, 5), st.integers(0, 3))
def test_propagation_keeps_probabilities_even_between_identical_points(
    count, neighbor_count, iteration_count
):
    graph = KnnGraph(torch.randint(2, (count, 2)).float(), min(neighbor_count, count - 1))
    smoothed = graph.propagate_labels(torch.randn(count, 4).softmax(1), iteration_count)
    torch.testing.assert_close(smoothed.sum(1), torch.ones(count))


@given(GROUPS, st.sampled_from([0.0, 0.25, 0.5, 1.0]))
def test_each_group_keeps_its_most_confident_part(groups, fraction):
    confidence = torch.rand(len(groups))
    kept = select_most_confident(confidence, groups, fraction)
    for group in groups.unique():
        ranked = confidence[groups == group].sort(descending=True).values.tolist()
        chosen = confidence[kept & (groups == group)].sort(descending=True).values.tolist()
        assert chosen == ranked[: int(np.ceil(fraction * len(ranked)))]


@given(GROUPS, st.integers(1, 5))
def test_a_sample_has_up_to_max_count_of_each_group(groups, max_count):
    indices = sample_per_group(groups, max_count)
    assert len(indices.unique()) == len(indices)
    assert torch.equal(groups[indices].bincount(), groups.bincount().clamp(max=max_count))


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = torch.tensor([0.0, 1, 0, 3, 0])
    drawn = WeightedSampler(weights).sample_batch(20_000, torch.Generator().manual_seed(0))
    torch.testing.assert_close(drawn.bincount(None, 5) / 20_000, weights / 4, atol=0.01, rtol=0)


def make_clusters(sizes):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    true_labels = F.one_hot(labels, len(sizes)).float()
    return (
        (5 * true_labels).softmax(1),
        KnnGraph(true_labels + 0.1 * torch.randn_like(true_labels), 5),
        labels,
    )


def test_a_rare_class_is_boosted_and_an_absent_one_is_not():
    selector = Selector(*make_clusters([100, 100, 100]))
    probabilities, graph, true_labels = make_clusters([280, 20, 0])
    probabilities[:10] = probabilities[:10].flip(1)  # outliers, predicted as the absent class
    labels, weights = selector.select_labels(probabilities, graph, fraction=1.0, boost=3)
    assert torch.equal(labels[10:], true_labels[10:])
    assert weights[true_labels == 1].mean() == pytest.approx(3)
    assert weights[:10].sum() < 0.002 * weights.sum()


def test_classes_overlap_by_how_often_the_source_confuses_them():
    true_labels = torch.arange(4).repeat_interleave(100)
    predicted = true_labels.clone()
    predicted[:30], predicted[200:205] = 1, 3
    expected = torch.block_diag(torch.ones(2, 2), torch.tensor([[1, 0.25], [0.25, 1]]))
    torch.testing.assert_close(
        compute_class_overlap(F.one_hot(predicted).float(), true_labels), expected
    )


@given(st.integers(1, 6), st.integers(2, 5))
def test_partial_label_targets_maximize_the_likelihood_of_the_overlapping_classes(count, classes):
    logits = torch.randn(count, classes, requires_grad=True)
    own = F.one_hot(torch.randint(classes, (count,)), classes).float()
    overlap = torch.maximum(own, torch.randn(count, classes).clamp(0, 1))
    actual = F.cross_entropy(logits, compute_partial_label_targets(logits, overlap))
    likelihood = -(overlap * logits.softmax(1)).sum(1).log().mean()
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, logits) for loss in (actual, likelihood))
    )
    assert torch.equal(compute_partial_label_targets(logits, own), own)


def test_lda_whitens_the_shrunk_within_class_covariance():
    labels = torch.arange(300) % 3
    points = F.one_hot(labels, 8) + torch.randn(300, 8) @ torch.randn(8, 8)
    lda = fit_lda(points, labels, torch.full([300], 1 / 300), 3)
    covariance = sum(points[labels == c].T.cov(correction=0) for c in range(3)) / 3
    covariance += 0.15 * covariance.trace() / 8 * torch.eye(8)
    whitened = lda.whitening.T @ covariance @ lda.whitening
    torch.testing.assert_close(whitened, torch.eye(8), atol=1e-4, rtol=0)


def make_features(labels, shift=0.0, noise=0.25):
    means = torch.randn(12, 32, generator=torch.Generator().manual_seed(0))
    return 2 + means[labels] + shift * means[-1] + noise * torch.randn(len(labels), 32)


def run_transduction(labels, target, class_embeddings=None):
    features = make_features(labels)
    labeled = LabeledFeatures(features=features, labels=labels, is_target=labels < 0)
    transduction = Transduction(labeled, target, class_embeddings)
    transduction.refine([0.3, 0.6, 0.9], torch.zeros(len(target), dtype=torch.long), 7)
    return transduction


def test_transduction_is_robust_to_a_domain_shift_with_a_dominant_class():
    true_labels = torch.tensor([0] * 120 + [1, 2, 3, 4] * 20)
    result = run_transduction(torch.arange(150) % 5, make_features(true_labels, shift=1.0))
    assert (result.probabilities.argmax(1) == true_labels).float().mean() > 0.98


def test_samples_of_an_unknown_class_are_excluded_from_the_fit():
    true_labels = torch.arange(240) % 8
    result = run_transduction(torch.arange(210) % 7, make_features(true_labels))
    assert torch.equal(result.is_known, true_labels < 7)


def test_class_names_count_as_far_as_they_classify_the_source():
    labels = torch.arange(100) % 5
    features = make_features(labels) - 2
    embeddings = F.normalize(make_features(torch.arange(5), noise=0) - 2)
    assert fit_text_prior(embeddings, features, labels, 5).weight == pytest.approx(1)
    assert fit_text_prior(embeddings.roll(1, 0), features, labels, 5).weight == 0
    torch.manual_seed(1)
    misleading = run_transduction(labels, features + 2, embeddings.roll(1, 0))
    torch.manual_seed(1)
    assert torch.equal(
        misleading.probabilities, run_transduction(labels, features + 2).probabilities
    )


def test_balancing_reaches_its_fixed_point():
    logits = torch.randn(200, 4) + torch.tensor([2.0, 0, 0, -1])
    balanced = balance_logits(logits, 0.3)
    expected = -0.3 / 0.7 * (4 * balanced.softmax(1).mean(0)).log()
    torch.testing.assert_close((balanced - logits)[0], expected, atol=0.01, rtol=0)


def test_merged_classes_are_a_collapse_and_dropped_low_confidence_labels_are_not():
    assert compute_label_perplexity(torch.arange(12) % 4) == pytest.approx(4)
    before = torch.cat([torch.arange(60) % 2, 2 + torch.arange(40) % 8])
    reference = select_reference_indices(
        torch.cat([torch.full((60,), 0.9), torch.full((40,), 0.3)])
    )
    assert not has_collapsed((before % 2)[reference], before[reference])
    assert has_collapsed(0 * before[reference], before[reference])
