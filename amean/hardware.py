"""The choice of device and of numeric precision."""

import ctypes
import platform
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps

import torch

from amean.config.settings import Precision
from amean.errors import ConfigError
from amean.progress import console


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
    resolved = torch.device(list_devices(device)[0])
    bf16 = _has_native_bf16(resolved) if precision == "auto" else precision == "bf16"
    return Hardware(resolved, bf16)


def list_devices(device: str) -> list[str]:
    """Return the usable devices that `device` stands for, which may be several GPUs.

    `auto` and `cuda` skip a GPU that CUDA cannot use, and print the reason.
    """
    if not re.fullmatch(r"auto|(cpu|mps|cuda)(:[0-9]+)?", device):
        raise ConfigError(f"device: expected auto, cpu, mps, cuda or cuda:N, got {device!r}")
    device_type, _, index = device.partition(":")
    if device_type in ("cpu", "mps"):
        if int(index or 0) or (device_type == "mps" and not torch.mps.is_available()):
            raise ConfigError(f"device: this machine has no {device}")
        return [device_type]
    gpu_indices = [i for i in range(torch.cuda.device_count()) if not index or i == int(index)]
    problems = {f"cuda:{i}": _find_cuda_problem(i) for i in gpu_indices}
    usable = [name for name, problem in problems.items() if not problem]
    reasons = [f"{name} is unusable: {problem}" for name, problem in problems.items() if problem]
    if not usable and device != "auto":
        reason = f"this machine has no {device} that torch {torch.__version__} can use"
        raise ConfigError(f"device: {reasons[0] if reasons else reason}")
    usable = usable or ["mps" if torch.mps.is_available() else "cpu"]
    for reason in reasons:
        _print_once(f"Using {', '.join(usable)}, because {reason}")
    return usable


@cache
def _print_once(message: str) -> None:
    console.print(message)


@cache
def _find_cuda_problem(index: int) -> str | None:
    """Return why a GPU cannot compute. `device_count` asks NVML, which lists such GPUs too.

    No kernel is launched, because that would create a context in every GPU's memory.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            major, minor = torch.cuda.get_device_capability(index)  # initializes the driver
    except Exception as error:  # RuntimeError, AssertionError or DeferredCudaCallError
        return str(error).strip().partition("\n")[0]
    # A binary runs on later minor versions, and PTX on all later versions. ROCm lists neither.
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets or any(
        (int(x), int(y)) <= (major, minor) and (kind == "compute" or int(x) == major)
        for kind, x, y in targets
    ):
        return None
    return (
        f"torch {torch.__version__} has no kernels for its compute capability, {major}.{minor}. "
        "Install a build that does, from https://pytorch.org/get-started/"
    )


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
