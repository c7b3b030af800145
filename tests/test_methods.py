import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from torchvision.models import alexnet

from amean.config.settings import Backbone, Recipe
from amean.losses.prediction import entropy
from amean.networks.build import get_stored_size
from amean.training.loop import train
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from tests import helpers
from tests.helpers import (
    CPU,
    FROZEN,
    LENET,
    TINY,
    are_states_equal,
    copy_state,
    make_bars_task,
    run_step,
)
from tests.method_cases import TRAINED_METHODS

CONVNET = Backbone("convnet", "scratch")


def make_short_config(*arguments, **settings):
    """Adaptation starts at step 0."""
    config = helpers.make_short_config(*arguments, **settings)
    return replace(config, train=replace(config.train, source_part=0.0))


def make_trainer(method, backbone=LENET, **settings):
    return Trainer(make_bars_task()[0], make_short_config(method, backbone, **settings), CPU)


def compute_first_terms(trainer, progress=0.0):
    """The terms of all of a step's updates, with none of them applied."""
    step_index = torch.tensor(round(progress * trainer.config.train.steps))
    batch = replace(trainer.sample_batch(), step=step_index, progress=torch.tensor(progress))
    terms = [update.terms for update in trainer.method.updates(batch)]
    return batch, {name: value for part in terms for name, value in part.items()}


def compute_gradient(loss, module):
    parts = torch.autograd.grad(
        loss, [*module.parameters()], retain_graph=True, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("kind", ["lenet", "convnet", "quicknet", "frozen", "fine-tuned"])
@pytest.mark.parametrize("method", TRAINED_METHODS)
def test_every_method_trains_on_every_kind_of_backbone(method, kind, tiny_weights):
    fine_tuned = Backbone(TINY, "fine-tuned", str(tiny_weights))
    backbone = {"frozen": FROZEN, "fine-tuned": fine_tuned}.get(kind) or Backbone.parse(kind)
    image_size = get_stored_size(fine_tuned) if backbone is fine_tuned else 32
    task, _, _ = make_bars_task(frozen=kind == "frozen", image_size=image_size, target_size=12)
    trainer = Trainer(task, make_short_config(method, backbone), CPU)
    start = next(trainer.method.network.extractor.parameters()).clone()
    for _ in range(4):
        run_step(trainer)
    assert all(map(math.isfinite, trainer.flush_losses().values()))
    network = trainer.method.predictor(4)
    assert not torch.equal(start, next(network.extractor.parameters()))
    assert network.logits(task.target).shape == (12, 3)


@pytest.mark.parametrize("method", TRAINED_METHODS)
def test_every_method_solves_an_easy_task_in_bf16(method):
    task, labels, _ = make_bars_task(frozen=True)
    config = build_run_config(
        method, FROZEN, overrides={"train.steps": 100, "train.batch_size": 24}
    )
    network = train(task, config, replace(CPU, bf16=True)).network
    assert (network.logits(task.target).argmax(1).numpy() == labels).mean() > 0.9


@pytest.mark.parametrize("method", TRAINED_METHODS)
def test_every_method_takes_a_step_under_the_paper_schedule(method):
    overrides = {"train.batch_size": 2} | ({"amean.k": 1} if method == "amean" else {})
    config = build_run_config(method, LENET, Recipe("lenet", "paper"), overrides=overrides)
    trainer = Trainer(make_bars_task()[0], config, CPU)
    run_step(trainer)
    assert trainer.flush_losses()["class"] == pytest.approx(math.log(3), abs=0.2)


def test_alexnet_fine_tunes_from_a_named_file(tmp_path):
    weights = alexnet().state_dict()
    save_file(weights, tmp_path / "alexnet.safetensors")
    backbone = Backbone("alexnet", "fine-tuned", str(tmp_path / "alexnet.safetensors"))
    trainer = Trainer(
        make_bars_task(image_size=256, target_size=6)[0],
        make_short_config("revgrad", backbone),
        CPU,
    )
    first = next(trainer.method.network.parameters())
    assert torch.equal(first, weights["features.0.weight"])
    assert trainer.sample_batch().inputs.shape == (12, 3, 227, 227)
    run_step(trainer)
    learning_rates = [
        float(group["lr"]) for group in trainer.optimizers["all"].optimizer.param_groups
    ]
    assert learning_rates == pytest.approx([1e-2, 1e-3])
    assert not torch.equal(first, weights["features.0.weight"])


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("convnet", ("alternating", 200_000, 100, 0.01, 1, True, 0.01, 0.01, 10_000)),
        ("alexnet", ("joint", 40_000, 32, 0.1, 0.01, False, 0.01, 0.01, 2000)),
        ("fine-tuned", ("joint", 40_000, 12, 1, 1, True, 0.1, 0, 4000)),
    ],
)
def test_paper_schedule_has_the_published_settings(family, expected):
    config = build_run_config("amean", LENET, Recipe(family, "paper"))
    s, t = config.settings, config.train
    weights = (s.domain_weight, s.gamma, s.gamma_rises, s.entropy_weight, s.vat_target_weight)
    assert (s.scheme, t.steps, t.batch_size, *weights, s.refresh_every) == expected
    assert (s.vat_source_weight, s.meta_learner, t.distortion) == (1, "published", "none")


def test_amean_joint_terms_and_their_reversed_gradient():
    options = {"domain_weight": 0.3, "gamma": 0.8, "entropy_weight": 0.2, "warmup": 0}
    trainer = make_trainer("amean", k=2, reversal_ramp=0, **options)
    trainer.refresh()
    method = trainer.method
    batch, terms = compute_first_terms(trainer, progress=0.5)
    features, logits = method.network(batch.inputs)
    domain_logits = method.discriminator(features)
    is_source = torch.tensor([1.0] * 6 + [0.0] * 6)
    expected = {
        "class": F.cross_entropy(logits[:6], batch.labels),
        "entropy": 0.2 * entropy(logits[6:]),
        "domain": 0.3 * F.binary_cross_entropy_with_logits(domain_logits[:, 0], is_source),
        "sub_target": 0.4
        * F.cross_entropy(domain_logits[6:, 1:], method.partition[batch.target_index]),
    }
    for name, value in expected.items():
        torch.testing.assert_close(terms[name], value)
    for name in ("domain", "sub_target"):
        for module, sign in ((method.network, -1), (method.discriminator, 1)):
            unreversed = compute_gradient(expected[name], module)
            torch.testing.assert_close(compute_gradient(terms[name], module), sign * unreversed)


def test_amean_alternating_terms():
    trainer = make_trainer("amean", k=3, scheme="alternating", domain_weight=0.3, gamma=0.8)
    trainer.refresh()
    method = trainer.method
    batch, terms = compute_first_terms(trainer, progress=0.5)
    domain_logits = method.discriminator(torch.cat(method.network(batch.inputs), dim=1))
    is_source, cluster_ids = (
        torch.tensor([1.0] * 6 + [0.0] * 6),
        method.partition[batch.target_index],
    )
    expected = {
        "discriminator": F.binary_cross_entropy_with_logits(domain_logits[:, 0], is_source),
        "discriminator_sub_target": F.cross_entropy(domain_logits[6:, 1:], cluster_ids),
        "discriminator_confusion": F.cross_entropy(
            domain_logits[:6, 1:], torch.full((6, 3), 1 / 3)
        ),
        "domain": 0.3 * F.binary_cross_entropy_with_logits(domain_logits[:, 0], 1 - is_source),
        "sub_target": -0.4 * entropy(domain_logits[6:, 1:]),
    }
    for name, value in expected.items():
        torch.testing.assert_close(terms[name], value)
    assert not compute_gradient(terms["discriminator"], method.network).any()


@pytest.mark.parametrize(
    ("partition", "steps"), [("dynamic", [0, 4, 8]), ("static", [0]), ("none", [])]
)
def test_amean_refreshes_every_m_steps(partition, steps):
    method = make_trainer("amean", refresh_every=4, partition=partition).method
    assert [index for index in range(10) if method.refreshes_at(index)] == steps


def test_amean_samples_equally_from_an_explicit_partition():
    domain_labels = torch.tensor([7] * 46 + [9] * 2)
    task = replace(make_bars_task()[0], target_domain_labels=domain_labels)
    trainer = Trainer(
        task, make_short_config("amean", partition="explicit", balance_sub_targets=True), CPU
    )
    assert sorted(domain_labels[trainer.sample_batch().target_index].tolist()) == [7, 7, 7, 9, 9, 9]


def test_source_only_ignores_the_target():
    config = make_short_config("source_only", CONVNET)
    tasks = make_bars_task()[0], make_bars_task(seed=5, target_size=7)[0]
    assert are_states_equal(*(copy_state(train(task, config, CPU).network) for task in tasks))


def test_rtn_predicts_without_the_residual_but_trains_with_it():
    trainer = make_trainer("rtn")
    method, target = trainer.method, trainer.task.target
    before = method.predictor(0).logits(target)
    for parameter in method.residual.parameters():
        parameter.data.normal_()
    assert torch.equal(method.predictor(0).logits(target), before)
    assert compute_gradient(compute_first_terms(trainer)[1]["class"], method.residual).any()


def test_adda_freezes_the_source_encoder_and_the_classifier():
    trainer = make_trainer("adda", CONVNET)
    method = trainer.method
    run_step(trainer), run_step(trainer)
    source, head = copy_state(method.network), copy_state(method.network.head)
    run_step(trainer), run_step(trainer)
    assert are_states_equal(source, copy_state(method.network))
    assert are_states_equal(head, copy_state(method.predictor(4).head))
    assert not are_states_equal(source, copy_state(method.predictor(4)))


def test_gta_losses_with_zeroed_heads():
    task = replace(make_bars_task()[0], class_count=10)
    trainer = Trainer(task, make_short_config("gta", class_weight=0.1, domain_weight=0.03), CPU)
    for layer in (trainer.method.critic[-1], trainer.method.network.head[-1]):
        layer.weight.data.zero_(), layer.bias.data.zero_()
    totals = {
        u.player: sum(u.terms.values()).item()
        for u in trainer.method.updates(trainer.sample_batch())
    }
    expected = {"critic": 4.3820, "generator": 2.9957, "head": 2.3026, "extractor": 2.5536}
    assert totals == pytest.approx(expected, abs=1e-3)


def test_gta_updates_one_module_at_a_time_and_reaches_target_features():
    trainer = make_trainer("gta")
    players = {name: player.modules[0] for name, player in trainer.method.players().items()}

    def weights():
        return {
            name: torch.cat([p.flatten() for p in m.parameters()]) for name, m in players.items()
        }

    batch = trainer.sample_batch()
    batch.inputs.requires_grad_()
    for update in trainer.method.updates(batch):
        if update.player == "extractor":
            (input_gradient,) = torch.autograd.grad(
                update.terms["domain"], batch.inputs, retain_graph=True
            )
            assert input_gradient[6:].any()
        before = weights()
        trainer.optimizers[update.player].minimize_loss(sum(update.terms.values()), torch.ones(()))
        assert [n for n, w in weights().items() if not torch.equal(w, before[n])] == [update.player]


def test_vada_evaluates_a_moving_average():
    trainer = make_trainer("vada", average_decay=0.05)
    method = trainer.method
    start = copy_state(method.network)
    run_step(trainer)
    for name, value in method.predictor(1).named_parameters():
        torch.testing.assert_close(
            value, 0.05 * start[name] + 0.95 * copy_state(method.network)[name]
        )


def test_dirt_t_teacher_is_a_snapshot_of_the_average():
    trainer = make_trainer("dirt_t", steps=8, refine_part=0.75, teacher_every=3)
    method = trainer.method
    run_step(trainer), run_step(trainer)
    discriminator = copy_state(method.discriminator)
    trainer.flush_losses()
    for _ in range(2):
        average = copy_state(method.average)
        for _ in range(3):
            run_step(trainer)
            assert are_states_equal(average, copy_state(method.teacher))
        assert not are_states_equal(average, copy_state(method.average))
    assert set(trainer.flush_losses()) == {"teacher", "entropy", "diversity", "vat_target"}
    assert are_states_equal(discriminator, copy_state(method.discriminator))


@pytest.mark.parametrize("widest", [1, 4096])
def test_cdan_sends_no_domain_gradient_to_the_classifier(widest):
    trainer = make_trainer("cdan", widest_product=widest)
    loss = compute_first_terms(trainer, progress=0.5)[1]["domain"]
    assert not compute_gradient(loss, trainer.method.network.head).any()
    assert compute_gradient(loss, trainer.method.network.extractor).any()
