from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from amean.clustering.deep_clustering import (
    compute_k_means_centroids,
    compute_soft_assignment,
    compute_target_distribution,
    match_cluster_ids,
)
from amean.clustering.meta_learner import LIGHT_CONFIG, MetaLearner, get_published_config
from amean.clustering.partitioner import TargetPartitioner, concatenate_blocks, subtract_class_means
from amean.data.sampling import GroupSampler
from amean.networks.small import lenet
from tests.helpers import make_bars_task

groupings = st.lists(st.integers(0, 3), min_size=1, max_size=30).map(torch.tensor)


def make_planted_clusters():
    groups = torch.tensor([0] * 120 + [1] * 60 + [2] * 20)
    return torch.randn(3, 40)[groups] + 0.7 * torch.randn(200, 40), groups


def test_student_t_assignment_and_its_sharpening():
    q = compute_soft_assignment(torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [2.0]]))
    torch.testing.assert_close(q, torch.tensor([[5 / 6, 1 / 6], [1 / 2, 1 / 2]]))
    torch.testing.assert_close(
        compute_target_distribution(q), torch.tensor([[25 / 27, 2 / 27], [1 / 3, 2 / 3]])
    )


@pytest.mark.parametrize(
    "learner_config", [LIGHT_CONFIG, replace(get_published_config(True), hidden_dims=(128, 256))]
)
def test_recovers_planted_groups(learner_config):
    inputs, groups = make_planted_clusters()
    learner = MetaLearner(40, 3, learner_config)
    for first in (True, False):
        assert adjusted_rand_score(groups, learner.partition(inputs, first=first)) == 1


def test_refinement_sharpens_the_clusters(monkeypatch):
    def compute_confidence():
        torch.manual_seed(0)
        inputs, learner = make_planted_clusters()[0], MetaLearner(40, 3, LIGHT_CONFIG)
        learner.partition(inputs, first=True)
        return learner.compute_assignment(inputs).max(1).values.mean()

    refined = compute_confidence()
    monkeypatch.setattr("amean.clustering.meta_learner._KL_WEIGHT", 0.0)
    assert refined > compute_confidence()


def test_first_partition_finds_backgrounds_from_pixels_alone():
    task, _, domain_labels = make_bars_task(target_size=120)
    cluster_ids = TargetPartitioner(task, lenet(3), 2, LIGHT_CONFIG, 1.0).partition(
        None, first=True
    )
    assert adjusted_rand_score(domain_labels, cluster_ids) == 1


def test_blocks_share_the_variance_by_weight_and_not_by_width():
    inputs = (
        concatenate_blocks([1000 * torch.randn(50, 90), torch.randn(50, 10)], [1.0, 3.0])
        .square()
        .mean(0)
    )
    assert (inputs[:90].sum().item(), inputs[90:].sum().item()) == pytest.approx((25, 75), rel=1e-4)


@given(groupings, st.permutations(range(4)))
def test_matching_undoes_any_permutation_of_ids(groups, permutation):
    assert torch.equal(match_cluster_ids(torch.tensor(permutation)[groups], groups, 4), groups)


@given(groupings)
def test_sampler_samples_non_empty_groups_equally(groups):
    present = groups.unique()
    indices = GroupSampler(groups).sample_batch(24, torch.Generator().manual_seed(0))
    assert groups[indices].bincount()[present].tolist() == [24 // len(present)] * len(present)


@pytest.mark.parametrize("inputs", [torch.zeros(1, 8), torch.zeros(40, 8), torch.eye(8)[:2]])
def test_fewer_distinct_samples_than_clusters(inputs):
    groups = MetaLearner(8, 5, LIGHT_CONFIG).partition(inputs, first=True)
    assert len(groups.unique()) == len(inputs.unique(dim=0))


def test_removing_class_means_reveals_styles_that_classes_dominate():
    labels, styles = torch.arange(300) % 3, torch.arange(300) % 2
    inputs = (
        5 * torch.randn(3, 40)[labels] + torch.randn(2, 40)[styles] + 0.3 * torch.randn(300, 40)
    )
    scores = [
        adjusted_rand_score(styles, MetaLearner(40, 2, LIGHT_CONFIG).partition(each, first=True))
        for each in (inputs, subtract_class_means(inputs, labels, 4))
    ]
    assert scores == pytest.approx([0, 1], abs=0.05)


def test_k_means_reaches_the_inertia_of_scikit_learn():
    points = 3 * torch.randn(5, 4)[torch.arange(400) % 5] + torch.randn(400, 4)
    inertia = torch.cdist(points, compute_k_means_centroids(points, 5)).amin(1).square().sum()
    expected = KMeans(5, n_init=10, random_state=0).fit(points.numpy()).inertia_
    assert inertia.item() == pytest.approx(expected, rel=1e-3)
