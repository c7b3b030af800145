from dataclasses import replace

import pytest
import torch

from amean.config.defaults import get_default_training
from amean.config.settings import Backbone, Recipe
from amean.data.transforms import resize
from amean.errors import ConfigError, DivergedError
from amean.hardware import choose_hardware
from amean.training.callbacks import Callback
from amean.training.divergence import report_constant_predictions
from amean.training.loop import train
from amean.training.optimizers import compute_lr_factor
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from tests.helpers import (
    CPU,
    FROZEN,
    LENET,
    are_states_equal,
    copy_state,
    make_bars_task,
    make_short_config,
    make_trainer,
    run_step,
)


def train_weights(config, hardware=CPU, **options):
    return copy_state(train(make_bars_task()[0], config, hardware, **options).network)


@pytest.mark.parametrize("bf16", [False, True])
def test_a_seed_decides_the_weights(bf16):
    config, hardware = make_short_config("amean", steps=6, refresh_every=3), replace(CPU, bf16=bf16)
    first = train_weights(config, hardware)
    assert are_states_equal(first, train_weights(config, hardware))
    assert not are_states_equal(first, train_weights(replace(config, seed=1), hardware))


def test_evaluating_changes_nothing():
    class EvaluatingCallback(Callback):
        def evaluate(self, step, network):
            network.logits(make_bars_task()[0].target)

    config = make_short_config("revgrad", Backbone("convnet", "scratch"))
    assert are_states_equal(
        train_weights(config), train_weights(config, callbacks=[EvaluatingCallback()])
    )


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("amean", {"refresh_every": 3, "balance_sub_targets": True}),
        ("amean_plus", {"rounds": 3}),
        ("adda", {}),
        ("dirt_t", {"refine_part": 0.5, "teacher_every": 2}),
    ],
)
def test_a_run_resumes_from_any_checkpoint_to_the_same_weights(
    method, settings, tmp_path, monkeypatch
):
    class InterruptingCallback(Callback):
        def __init__(self, last_step):
            self.last_step = last_step

        def on_metrics(self, step, metrics):
            if step >= self.last_step:
                raise KeyboardInterrupt

    class CountingCallback(Callback):
        def on_step_end(self, steps):
            counts.append(steps)

    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    config, path, counts = (
        make_short_config(method, steps=8, **settings),
        tmp_path / "checkpoint.pt",
        [],
    )
    for last_step in (2, 4, 5, 7):
        with pytest.raises(KeyboardInterrupt):
            train_weights(config, callbacks=[InterruptingCallback(last_step)], checkpoint=path)
    assert are_states_equal(
        train_weights(config),
        train_weights(config, callbacks=[CountingCallback()], checkpoint=path),
    )
    assert counts == [6, 1, 1]


def test_nan_stops_the_run_with_its_step_and_term(monkeypatch):
    calls = iter([1.0, 1.0, float("nan")] + [1.0] * 200)  # after 50 steps on the source
    monkeypatch.setattr("amean.methods.revgrad.domain_loss", lambda x: x.mean() * next(calls))
    with pytest.raises(DivergedError, match=r"'domain' became nan at step 53\b"):
        train(make_bars_task(frozen=True)[0], make_short_config("revgrad", FROZEN, steps=200), CPU)


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed"])
def test_a_damaged_checkpoint_is_named_and_recomputed(damage, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    config, path = make_short_config("revgrad", steps=3), tmp_path / "checkpoint.pt"
    expected = train_weights(config, checkpoint=path)
    content, middle = path.read_bytes(), path.stat().st_size // 2
    zeroed = content[:middle] + bytes(1000) + content[middle + 1000 :]
    path.write_bytes({"empty": b"", "truncated": content[:middle], "zeroed": zeroed}[damage])
    assert are_states_equal(train_weights(config, checkpoint=path), expected)
    assert f"The checkpoint {path} is damaged" in capsys.readouterr().err


def test_an_exploding_finite_loss_stops_the_run():
    overrides = {"train.lr": 1e6, "train.steps": 50, "train.batch_size": 6}
    config = build_run_config("source_only", Backbone.parse("quicknet"), overrides=overrides)
    with pytest.raises(DivergedError, match=r"'class' reached .* lower train\.lr"):
        train_weights(config)


@pytest.mark.parametrize("is_collapsed", [False, True])
def test_a_network_that_predicts_one_class_is_reported(is_collapsed, capsys):
    trainer = make_trainer("source_only", FROZEN, steps=20)
    for _ in range(20):
        run_step(trainer)
    if is_collapsed:  # dead ReLU units
        trainer.method.network.extractor[1].bias.data.fill_(-1e3)
    report_constant_predictions(trainer.method.network, trainer.task, 100)
    assert ("Training collapsed" in capsys.readouterr().err) == is_collapsed


def test_balance_classes_samples_rare_classes_equally_often():
    task = replace(make_bars_task()[0], source_labels=torch.tensor([0] * 45 + [1, 1, 2]))
    overrides = {"train.balance_classes": True, "train.batch_size": 12}
    trainer = Trainer(task, build_run_config("source_only", LENET, overrides=overrides), CPU)
    assert trainer.sample_batch().labels.bincount().tolist() == [4, 4, 4]


def test_resize_avoids_pooling_by_a_fractional_factor_on_mps():
    class MpsTensor(torch.Tensor):
        is_mps = True

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.nn.functional.adaptive_avg_pool2d:
                raise RuntimeError("input sizes must be divisible by output sizes")
            result = super().__torch_function__(function, types, args, kwargs)
            return result.as_subclass(torch.Tensor) if function is torch.Tensor.cpu else result

    images = torch.rand(2, 3, 224, 224)
    assert torch.equal(resize(images.as_subclass(MpsTensor), 64), resize(images, 64))


def test_learning_rate_schedules():
    paper, quick = (get_default_training(Recipe("frozen", name)) for name in ("paper", "quick"))
    assert compute_lr_factor(paper, torch.tensor(15_000)) == pytest.approx(1 / 8)
    assert compute_lr_factor(quick, torch.tensor(quick.steps // 2)) == pytest.approx(1 / 2)


@pytest.mark.parametrize("device", ["tpu", "cuda:x", "cuda:99"])
def test_an_absent_device_is_refused(device):
    with pytest.raises(ConfigError, match=r"^device: "):
        choose_hardware(device)
