"""Device placement, on a simulated CUDA device. `tests/test_cuda.py` needs a real one."""

from dataclasses import replace

import pytest
import torch

import amean
from amean.data.sampling import GroupSampler
from amean.hardware import Hardware
from amean.methods.amean import LIGHT_CONFIG, Amean
from amean.training.checkpoint import restore_checkpoint, save_checkpoint
from amean.training.loop import train
from amean.training.trainer import Trainer
from tests.helpers import FROZEN, TINY, are_states_equal, copy_state, make_bars_task, run_step
from tests.method_cases import QUICKNET, TRAINED_METHODS, make_phased_config
from tests.simulated_cuda import DEVICE, simulate_cuda

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py uses the real device"),
    pytest.mark.filterwarnings("ignore:.*CUDA is not available"),
]
HARDWARE = Hardware(DEVICE, bf16=False)


@pytest.fixture(autouse=True)
def _shorten_meta_learner(monkeypatch):
    monkeypatch.setattr("amean.methods.amean.LIGHT_CONFIG", replace(LIGHT_CONFIG, update_count=1))


def build_arguments(method, backbone):
    task = make_bars_task(frozen=backbone is FROZEN, device=DEVICE)[0]
    return task, make_phased_config(method, backbone, steps=7, compile="none"), HARDWARE


@pytest.mark.parametrize(
    ("method", "backbone"),
    [
        *((name, FROZEN) for name in TRAINED_METHODS),
        *((name, QUICKNET) for name in ("amean", "amean_plus", "fixmatch", "gta")),
    ],
)
def test_training_keeps_its_tensors_on_one_device(method, backbone):
    with simulate_cuda():
        network = train(*build_arguments(method, backbone)).network
        assert {tensor.device for tensor in network.state_dict().values()} == {DEVICE}


@pytest.mark.parametrize("free_bytes", [(2**34, 0), (0, 2**34)])
def test_a_run_resumes_with_the_same_batches_after_free_memory_changed(free_bytes, tmp_path):
    def train_until(step, free_bytes, checkpoint):
        with simulate_cuda(free_bytes):
            trainer = Trainer(*build_arguments("amean", FROZEN))
            assert trainer.task.source.is_resident == bool(free_bytes)
            restore_checkpoint(trainer, checkpoint)
            while trainer.step < step:
                run_step(trainer)
            save_checkpoint(trainer, checkpoint)
        return copy_state(trainer.method)

    train_until(3, free_bytes[0], tmp_path / "interrupted.pt")
    resumed = train_until(7, free_bytes[1], tmp_path / "interrupted.pt")
    assert are_states_equal(resumed, train_until(7, free_bytes[0], tmp_path / "uninterrupted.pt"))


@pytest.mark.parametrize("backbone", ["lenet", TINY])
def test_a_model_adapted_on_the_device_predicts_on_either(backbone, domains, tiny_weights):
    options = {"weights": tiny_weights, "frozen": True} if backbone == TINY else {}
    options |= {"steps": 4, "settings": {"train.batch_size": 6}, "track": False}
    target, hardware = domains / "red", {"device": "cuda", "precision": "fp32"}
    with simulate_cuda():
        amean.adapt(domains / "black", target, "model", backbone=backbone, **options, **hardware)
        on_device = [prediction.label for prediction in amean.predict("model", target, **hardware)]
    on_host = amean.predict("model", target, device="cpu", precision="fp32")
    assert on_device == [prediction.label for prediction in on_host]


def sample_without_device(self, count, generator):
    return torch.randint(48, (count,), generator=generator)


@pytest.mark.parametrize(
    ("owner", "name", "faulty_function"),
    [
        (Hardware, "move_module", lambda self, network: network),
        (GroupSampler, "sample_batch", sample_without_device),
        (Amean, "refresh", lambda self, step: setattr(self, "cluster_ids", self.partition)),
        (Amean, "refresh", lambda self, step: self.cluster_ids.numpy()),
        (Amean, "refresh", lambda self, step: self.partition.add_(self.cluster_ids.sum())),
    ],
    ids=["host weights", "wrong generator", "host table", "NumPy", "host accumulator"],
)
def test_the_simulation_detects_a_planted_fault(owner, name, faulty_function, monkeypatch):
    monkeypatch.setattr(owner, name, faulty_function)
    with simulate_cuda(), pytest.raises(RuntimeError, match="on the same device"):
        train(*build_arguments("amean", FROZEN))
