"""Tests that need a CUDA device. `make gpu` runs them."""

from dataclasses import replace
from itertools import product

import pytest
import torch

import amean
from amean.config.settings import Backbone
from amean.hardware import choose_hardware
from amean.methods.revgrad import RevGrad
from amean.networks.capture import WARMUP_CALLS, CapturedFunction
from amean.training.callbacks import Callback
from amean.training.concurrent import run_concurrently
from amean.training.loop import iterate_training, train
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from tests.helpers import FROZEN, LENET, copy_state, make_bars_task, run_step
from tests.method_cases import QUICKNET, TRAINED_METHODS, make_phased_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def hardware():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield choose_hardware("cuda", "fp32")


def run_steps(config, hardware, compilation):
    config = replace(config, train=replace(config.train, compile=compilation))
    task = make_bars_task(frozen=config.backbone is FROZEN, device=hardware.device)[0]
    trainer = Trainer(task, config, hardware)
    for _ in range(config.train.steps):
        run_step(trainer)
    return trainer


def assert_same_weights(actual, expected):
    torch.testing.assert_close(copy_state(actual), copy_state(expected), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "backbone"),
    [
        (method, backbone)
        for method, backbone in product(TRAINED_METHODS, (QUICKNET, FROZEN))
        if not build_run_config(method, backbone).uses_estimator
    ],
)
def test_captured_steps_match_eager_steps(method, backbone, hardware):
    config = make_phased_config(method, backbone)
    eager, captured = (run_steps(config, hardware, mode) for mode in ("none", "auto"))
    assert captured.graph.is_captured
    assert captured.flush_losses() == pytest.approx(eager.flush_losses(), rel=1e-3, abs=1e-5)
    assert_same_weights(*(t.method.predictor(t.step) for t in (captured, eager)))


def test_concurrent_runs_match_single_runs(hardware):
    task = make_bars_task(device=hardware.device)[0]
    configs = [replace(make_phased_config("amean", LENET), seed=seed) for seed in range(3)]

    def iterate_with_seed(config):
        for result in iterate_training(task, config, hardware):
            yield result and (config.seed, result)

    results = dict(run_concurrently(map(iterate_with_seed, configs), hardware.device, 3))
    for config in configs:
        assert_same_weights(results[config.seed].network, train(task, config, hardware).network)


def test_destroying_a_graph_leaves_another_graph_on_its_stream_intact(hardware):
    left, right = torch.randn(2, 16, 2**16, device=hardware.device)  # split-K needs a workspace
    product = torch.empty(16, 16, device=hardware.device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graphs = [CapturedFunction(hardware.device) for _ in range(2)]
        for graph in graphs * (WARMUP_CALLS + 1):
            graph.run(lambda: torch.mm(left, right.T, out=product))
        del graph, graphs[1]
        canaries = [torch.zeros(2**23, device=hardware.device) for _ in range(8)]
        graphs[0].run(pytest.fail)
        assert not any(canary.any() for canary in canaries)
        torch.testing.assert_close(product, left @ right.T)


@pytest.mark.parametrize("is_resident", [True, False])
def test_a_captured_run_resumes_whether_or_not_the_data_still_fits(
    is_resident, hardware, tmp_path, monkeypatch
):
    class Interrupt(Callback):
        def on_metrics(self, step, metrics):
            if step == 14:
                raise KeyboardInterrupt

    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    arguments = make_bars_task(device=hardware.device)[0], make_phased_config("amean"), hardware
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, [Interrupt()], tmp_path / "checkpoint.pt")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (2**30 * is_resident, 2**30))
        task = make_bars_task(device=hardware.device)[0]
    assert task.source.is_resident == is_resident
    resumed = train(task, *arguments[1:], checkpoint=tmp_path / "checkpoint.pt")
    assert_same_weights(resumed.network, train(*arguments).network)


@pytest.mark.parametrize("backbone", [FROZEN, Backbone("quicknet", "scratch")])
@pytest.mark.parametrize("method", ["amean", "amean_plus"])
def test_default_settings_solve_an_easy_task(method, backbone):
    hardware = choose_hardware("cuda")
    task, labels, _ = make_bars_task(frozen=backbone is FROZEN, device=hardware.device)
    config = build_run_config(method, backbone, overrides={"train.steps": 300})
    predicted = train(task, config, hardware).network.logits(task.target).argmax(1).cpu().numpy()
    assert (predicted == labels).mean() > 0.9


def test_a_model_adapted_on_cuda_gives_its_labels_on_the_cpu(domains):
    source = domains / "black"
    adapted = amean.adapt(source, source, "model", steps=300, device="cuda", track=False)
    on_cpu = amean.predict("model", source, device="cpu")
    true_labels = {p.path: p.path.partition("/")[0] for p in adapted.predictions}
    assert {p.path: p.label for p in adapted.predictions} == true_labels
    assert {p.path: p.label for p in on_cpu} == true_labels


def test_fp32_disables_tf32():
    torch.backends.cudnn.allow_tf32 = True
    layer, images = torch.nn.Conv2d(64, 64, 3), torch.randn(32, 64, 16, 16)
    expected = layer(images)
    actual = choose_hardware("cuda", "fp32").move_module(layer)(images.cuda()).cpu()
    assert (actual - expected).norm() < 1e-5 * expected.norm()  # TF32's error is about 3e-4


@pytest.mark.parametrize(
    "synchronize", [lambda batch: float(batch.progress), lambda batch: torch.cuda.synchronize()]
)
def test_a_failed_capture_falls_back_to_eager_steps(synchronize, hardware, monkeypatch, capsys):
    config, losses = make_phased_config("revgrad", LENET), RevGrad.losses
    expected = run_steps(config, hardware, "none")

    def synchronize_and_compute_losses(self, batch, output):
        synchronize(batch)
        return losses(self, batch, output)

    monkeypatch.setattr(RevGrad, "losses", synchronize_and_compute_losses)
    actual = run_steps(config, hardware, "auto")
    assert not actual.graph.is_captured
    assert "CUDA graph capture failed" in capsys.readouterr().err
    assert_same_weights(actual.method, expected.method)
