from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from amean.clustering.density_modes import find_modes
from amean.config.settings import Backbone
from amean.data.strong_augmentation import apply_strong_augmentation
from amean.training.loop import train
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from tests.helpers import CPU, FROZEN, make_bars_task, make_short_config, run_step

QUICKNET = Backbone("quicknet", "scratch")


def select_target(task, kept):
    indices = torch.from_numpy(np.flatnonzero(kept))
    return replace(
        task, target=task.target.subset(indices), target_images=task.target_images.subset(indices)
    )


def make_clusters(sizes):
    true_labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return 3 * torch.eye(8)[true_labels] + 0.3 * torch.randn(len(true_labels), 8), true_labels


@pytest.mark.parametrize("sizes", [[900], [100], [500, 500], [950, 50], [300, 200, 100, 400]])
def test_auto_finds_planted_groups_or_one(sizes):
    points, true_labels = make_clusters(sizes)
    found = find_modes(points)
    assert adjusted_rand_score(true_labels, found) == 1
    assert found.bincount().tolist() == sorted(sizes, reverse=True)


def test_a_long_skewed_cloud_is_one_group():
    assert not find_modes(torch.randn(2000, 8).exp() ** 0.5 * torch.arange(8)).any()


def test_groups_that_are_only_classes_are_one():
    points, true_labels = make_clusters([300, 300])
    indices = torch.arange(600)
    assert not find_modes(points, None, (indices, true_labels)).any()
    assert find_modes(points, None, (indices, indices % 3)).max() == 1


@given(st.integers(1, 60), st.none() | st.integers(1, 12), st.booleans())
def test_groups_are_numbered_without_gaps_up_to_k(count, k, alike):
    found = find_modes(torch.zeros(count, 8) if alike else torch.randn(count, 8), k)
    assert found.bincount().all()
    assert found.max() < (k or 12)


@pytest.mark.parametrize(("method", "backbone"), [("amean", FROZEN), ("amean_plus", QUICKNET)])
def test_k_auto_counts_the_backgrounds(method, backbone):
    task, _, domain_labels = make_bars_task(frozen=backbone is FROZEN, target_size=192)
    alone, config = (
        select_target(task, domain_labels == 1),
        # AMEAN clusters after its source phase, which must be long enough to fit the classes.
        make_short_config(method, backbone, steps=160 if method == "amean" else 4, k="auto"),
    )
    assert adjusted_rand_score(domain_labels, train(task, config, CPU).partition) == 1
    assert not train(alone, config, CPU).partition.any()


@given(st.integers(1, 7), st.booleans(), st.booleans())
def test_heavy_distortion_keeps_the_shape_and_leaves_its_input(count, keep_colour, add_distractors):
    images = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8)
    before = images.clone()
    changed = apply_strong_augmentation(
        images, keep_colour=keep_colour, add_distractors=add_distractors
    )
    assert (changed.shape, bool(changed.isfinite().all())) == (images.shape, True)
    assert torch.equal(images, before)


@pytest.mark.parametrize("backbone", [FROZEN, QUICKNET])
def test_a_missing_class_is_not_predicted(backbone):
    task, labels, _ = make_bars_task(frozen=backbone is FROZEN, target_size=144)
    two = labels != 1
    task = select_target(task, two)
    overrides = {"train.steps": 200, "train.batch_size": 12, "amean_plus.rounds": 4}
    network = train(
        task, build_run_config("amean_plus", backbone, overrides=overrides), CPU
    ).network
    assert (network.logits(task.target).argmax(1).numpy() == labels[two]).mean() > 0.95


@pytest.mark.parametrize("guard", [True, False])
def test_only_the_sub_target_that_collapses_reverts_to_its_first_labels(guard):
    task, labels, domain_labels = make_bars_task(target_size=96)
    config = make_short_config("amean_plus", QUICKNET, 400, warmup=0.875, rounds=2, guard=guard)
    trainer = Trainer(task, config, CPU)
    while trainer.step < 375:
        run_step(trainer)
    method, red = trainer.method, torch.from_numpy(domain_labels == 1)

    # From here on, the teacher calls every red image class 0.
    def note_colour(module, images):
        seen[:] = [images[0][..., 0].float().mean((1, 2)) > 150]

    def corrupt_logits(module, features, logits):
        return torch.where(seen[0][:, None], torch.tensor([9.0, 0, 0]), logits)

    seen = []
    method.teacher.inputs.register_forward_pre_hook(note_colour)
    method.teacher.head.register_forward_hook(corrupt_logits)
    trainer.refresh()
    right = (method.labeler.labels == torch.from_numpy(labels)).float()
    assert right[~red].mean() > 0.9
    assert (right[red].mean() > 0.9) == guard
    collapsed_key = f"collapses/{method.partition[red][0]}"
    assert {name for name, times in method.get_metrics().items() if times} == (
        {collapsed_key} if guard else set()
    )
