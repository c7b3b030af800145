"""The choice of device and of numeric precision."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

import torch

from amean.config.settings import Precision
from amean.errors import ConfigError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.bf16)

    def move_module[Network: torch.nn.Module](self, network: Network) -> Network:
        """Move `network` to the device, channels-last. On CUDA, disable TF32 for the process.

        TF32 has a 10-bit mantissa, and what runs outside autocast relies on fp32's 23 bits.
        """
        if self.device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    @property
    def precision(self) -> Precision:
        return "bf16" if self.bf16 else "fp32"

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"


def choose_hardware(device: str = "auto", precision: Precision = "auto") -> Hardware:
    """`auto` takes CUDA, then MPS, then the CPU, and bf16 where the chip computes it natively."""
    device_counts = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.mps.is_available()),
        "cpu": 1,
    }
    if device == "auto":
        device = next(device_type for device_type, count in device_counts.items() if count)
    device_type, _, index = device.partition(":")
    if device_type not in device_counts or not (index or "0").isdecimal():
        raise ConfigError(f"device: expected auto, cpu, mps, cuda or cuda:N, got {device!r}")
    if int(index or 0) >= device_counts[device_type]:
        raise ConfigError(f"device: this machine has no {device}")
    bf16 = _has_native_bf16(torch.device(device)) if precision == "auto" else precision == "bf16"
    return Hardware(torch.device(device), bf16)


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Disable autocast in `function`, on the host and on CUDA."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        accelerator = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
        with torch.autocast("cpu", enabled=False), torch.autocast(accelerator, enabled=False):
            return function(*args, **kwargs)

    return wrapper


def reuse_memory() -> None:
    """Have glibc keep freed tensors for the next step, up to 1 GB, instead of unmapping them.

    Faulting them in again takes up to a fifth of a CPU step. This acts on the whole process, so
    only the commands and workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
