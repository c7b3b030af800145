"""Convert errors and signals to a command's exit status."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from amean.errors import AmeanError

# Most libraries report a failed allocation as a RuntimeError or an ImportError.
_GPU_MEMORY_PATTERN = (
    r"(CUDA|HIP|MPS)\b.{0,20}out of memory|CU(BLAS|DNN|SOLVER)_STATUS_ALLOC_FAILED"
)
_HOST_MEMORY_PATTERN = (
    r"[Cc]an(not|'t) allocate memory|DefaultCPUAllocator|std::bad_alloc|failed to map segment"
)


def describe_memory_error(error: BaseException) -> str | None:
    """Return one line with the remedy if a failed allocation caused `error`, and otherwise None."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if re.search(_GPU_MEMORY_PATTERN, str(cause)):
            return (
                "out of GPU memory: lower train.batch_size, choose a smaller or frozen backbone, "
                "run fewer jobs on the GPU, or set the device to cpu"
            )
        if isinstance(cause, MemoryError) or re.search(_HOST_MEMORY_PATTERN, str(cause)):
            return (
                "out of memory: choose a smaller backbone, lower train.batch_size or the number of "
                "workers, or raise the memory limit (`ulimit -v`, the container's or the job's)"
            )
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return None


def describe_expected_error(error: BaseException) -> str | None:
    """Return the message for the user, or None if `error` is a defect that needs a traceback."""
    is_expected = isinstance(error, AmeanError | OSError)
    return describe_memory_error(error) or (str(error) if is_expected else None)


@contextmanager
def report_errors() -> Iterator[None]:
    """Print an expected error without a traceback. SIGTERM unwinds the stack, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    except Exception as error:
        if (message := describe_expected_error(error)) is None:
            raise
        sys.exit(f"Error: {message}")
    except KeyboardInterrupt:
        sys.exit(130)
