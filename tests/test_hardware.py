"""GPUs that CUDA cannot use, and failed allocations."""

import re
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from amean import hardware
from amean.errors import ConfigError, DataError
from amean.executors.local import list_worker_devices
from amean.exits import report_errors
from amean.training.checkpoint import restore_checkpoint, save_checkpoint
from tests.helpers import FROZEN, make_trainer

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old.\nDetails")


@pytest.fixture
def mock_gpus(monkeypatch):
    """Each GPU is a compute capability, or the error that initializing it raises."""

    def install_gpus(*gpus, architectures=("sm_75", "sm_86", "sm_100a", "compute_120")):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "get_device_capability", Mock(side_effect=gpus))

    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    hardware._find_cuda_problem.cache_clear()
    yield install_gpus
    hardware._find_cuda_problem.cache_clear()
    hardware._print_once.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "reason"), [(OLD_DRIVER, "driver .* too old"), ((7, 0), r"no kernels .* 7\.0")]
)
def test_an_unusable_gpu_is_skipped_unless_it_is_requested(gpu, reason, mock_gpus, capsys):
    mock_gpus(gpu)
    assert hardware.choose_hardware().device.type == "cpu"
    assert list_worker_devices("auto", 2) == ["cpu", "cpu"]
    assert re.fullmatch(f"Using cpu, because cuda:0 .*{reason}.*\n", capsys.readouterr().err)
    for device in ("cuda", "cuda:0"):
        with pytest.raises(ConfigError, match=reason):
            hardware.choose_hardware(device)


def test_workers_get_only_the_gpus_that_have_kernels(mock_gpus):
    mock_gpus((8, 0), (8, 9), (9, 0), (10, 0), (13, 0))
    assert list_worker_devices("cuda", "auto") == ["cuda:1", "cuda:3", "cuda:4"]
    assert list_worker_devices("cuda:3", "auto") == ["cuda:3"]
    assert hardware.choose_hardware("auto", "fp32").device == torch.device("cuda:1")


def test_a_rocm_gpu_is_usable(mock_gpus):
    mock_gpus((9, 4), architectures=["gfx942"])
    assert hardware.list_devices("auto") == ["cuda:0"]


def raise_wrapped_memory_error():
    raise DataError("the file is damaged") from MemoryError()


@pytest.mark.parametrize(
    ("allocate", "expected"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        (lambda: np.empty(2**60, dtype=np.uint8), "out of memory"),
        (raise_wrapped_memory_error, "out of memory"),
        (Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.\nA")), "out of GPU memory"),
        (Mock(side_effect=RuntimeError("CUDA error: out of memory")), "out of GPU memory"),
    ],
)
def test_a_failed_allocation_is_one_line_with_a_remedy(allocate, expected, monkeypatch):
    monkeypatch.setattr("signal.signal", Mock())
    with pytest.raises(SystemExit, match=f"^Error: {expected}: .*batch_size.*$"), report_errors():
        allocate()
    with pytest.raises(RuntimeError), report_errors():
        torch.empty(-1)


def test_a_checkpoint_that_does_not_fit_in_memory_is_kept(tmp_path, monkeypatch):
    trainer, path = make_trainer("source_only", FROZEN), tmp_path / "checkpoint.pt"
    save_checkpoint(trainer, path)
    monkeypatch.setattr(torch, "load", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        restore_checkpoint(trainer, path)
    assert path.exists()
