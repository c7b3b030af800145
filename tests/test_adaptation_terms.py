"""These tests fail if a method's adaptation terms are removed or have no effect."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from amean.losses.mmd import compute_gram_matrix, joint_mmd, mmd, multi_kernel
from amean.losses.prediction import class_confusion
from amean.training.loop import train
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from tests.helpers import CPU, FROZEN, LENET, are_states_equal, copy_state, make_bars_task, run_step
from tests.method_cases import QUICKNET, TRAINED_METHODS, make_phased_config

TARGET_TERMS = {
    "adda": {"domain"},
    "amean": {"domain", "sub_target", "entropy", "diversity", "vat_target"},
    "amean_plus": {"pseudo_label"},
    "cdan": {"domain"},
    "dan": {"mmd_features", "mmd_logits"},
    "dirt_t": {"teacher", "entropy", "vat_target"},
    "fixmatch": {"pseudo_label"},
    "gta": {"domain"},
    "jan": {"joint_mmd"},
    "mcc": {"confusion"},
    "revgrad": {"domain"},
    "rtn": {"entropy", "tensor_mmd"},
    "vada": {"domain", "entropy", "vat_target"},
}
ADAPTING_METHODS = [name for name in TRAINED_METHODS if name != "source_only"]


def make_advanced_trainer(method, backbone, step_count=14, **train_overrides):
    config = make_phased_config(method, backbone, **train_overrides)
    trainer = Trainer(make_bars_task(frozen=backbone is FROZEN)[0], config, CPU)
    for _ in range(step_count):
        run_step(trainer)
    return trainer


@pytest.mark.parametrize("method", ADAPTING_METHODS)
def test_each_adaptation_term_has_a_gradient_at_the_target_inputs(method):
    trainer = make_advanced_trainer(method, FROZEN)
    if method == "amean":  # the frozen recipe has no diversity term
        trainer.method.settings = replace(trainer.method.settings, diversity_weight=0.3)
    batch = trainer.sample_batch()
    batch.inputs.requires_grad_()
    active_terms = set()
    for update in trainer.method.updates(batch):
        for name, loss in update.terms.items():
            options = {"retain_graph": True, "materialize_grads": True}
            if torch.autograd.grad(loss, batch.inputs, **options)[0][6:].any():
                active_terms.add(name)
    assert active_terms >= TARGET_TERMS[method]


@pytest.mark.parametrize("method", ADAPTING_METHODS)
def test_the_target_changes_a_network_without_batch_norm(method):
    config, task = make_phased_config(method, FROZEN, steps=6), make_bars_task(frozen=True)[0]
    other_task = replace(task, target=make_bars_task(frozen=True, seed=5)[0].target)
    assert not are_states_equal(
        *(copy_state(train(each, config, CPU).network) for each in (task, other_task))
    )


@pytest.mark.parametrize(
    ("method", "compute_statistic"),
    [
        (
            "dan",
            lambda features, logits: mmd(multi_kernel(compute_gram_matrix(features)), "biased"),
        ),
        ("jan", lambda features, logits: joint_mmd(features, logits.softmax(1))),
        ("mcc", lambda features, logits: class_confusion(logits[48:], 2.5)),
    ],
)
def test_a_method_lowers_its_statistic_below_source_only(method, compute_statistic):
    task = make_bars_task(frozen=True)[0]
    task.target._data = task.target._data + 60 * torch.rand(64)  # a shift of the target's features
    values = []
    for name in (method, "source_only"):
        overrides = {"train.steps": 60, "train.batch_size": 24, "train.lr": 0.005}
        network = train(task, build_run_config(name, FROZEN, overrides=overrides), CPU).network
        outputs = zip(network.outputs(task.source), network.outputs(task.target), strict=True)
        values.append(compute_statistic(*map(torch.cat, outputs)))
    assert values[0] < 0.7 * values[1]


def test_fixmatch_fits_only_confident_predictions_on_unaugmented_images():
    trainer = make_advanced_trainer("fixmatch", LENET, source_part=0)
    method, batch = trainer.method, trainer.sample_batch()
    clean_logits = method.network.logits(trainer.task.target.subset(batch.target_index))
    confidence, labels = clean_logits.softmax(1).max(1)
    threshold = confidence.sort().values[2:4].mean().item()
    method.settings = replace(method.settings, threshold=threshold, warmup=0, pseudo_label_weight=1)
    output, mask = method.network(batch.inputs), confidence > threshold
    expected = F.cross_entropy(output.logits[6:][mask], labels[mask]) / 2
    torch.testing.assert_close(method.losses(batch, output)["pseudo_label"], expected)
    assert not torch.allclose(output.logits[8:], clean_logits[2:], atol=1e-4)


def test_the_source_phase_has_only_the_class_loss():
    trainer = make_advanced_trainer("amean", FROZEN, 4)
    assert trainer.flush_losses().keys() == {"class"}
    assert trainer.method.uses_target(4)
    run_step(trainer)
    assert trainer.flush_losses()["sub_target"] == 0  # progress restarts at 0


def test_separate_statistics_normalize_each_domain_alone_and_record_the_target():
    trainer = make_advanced_trainer("revgrad", QUICKNET, 0, source_part=0, separate_statistics=True)
    method, batch = trainer.method, trainer.sample_batch()
    initial_state = copy_state(method.network)
    logits = method.forward_batch(batch).logits
    actual_state = copy_state(method.network)
    method.network.load_state_dict(initial_state)
    torch.testing.assert_close(logits[6:], method.network(batch.target).logits)
    assert are_states_equal(actual_state, copy_state(method.network))
    torch.testing.assert_close(logits[:6], method.network(batch.source).logits)
