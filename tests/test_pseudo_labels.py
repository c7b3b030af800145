import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from amean.data.sampling import WeightedSampler
from amean.estimator.knn_graph import KnnGraph
from amean.estimator.selection import select_most_confident
from amean.pseudo_labels.collapse import (
    compute_label_perplexity,
    has_collapsed,
    select_reference_indices,
)
from amean.pseudo_labels.overlap import compute_class_overlap, compute_partial_label_targets
from amean.pseudo_labels.selection import Selector, sample_per_group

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


def test_merged_classes_are_a_collapse_and_dropped_low_confidence_labels_are_not():
    assert compute_label_perplexity(torch.arange(12) % 4) == pytest.approx(4)
    before = torch.cat([torch.arange(60) % 2, 2 + torch.arange(40) % 8])
    reference = select_reference_indices(
        torch.cat([torch.full((60,), 0.9), torch.full((40,), 0.3)])
    )
    assert not has_collapsed((before % 2)[reference], before[reference])
    assert has_collapsed(0 * before[reference], before[reference])
