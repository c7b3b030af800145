"""Reduce the start-up time of commands."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Exclude the objects that the block creates from garbage collection, until exit.

    The collector would otherwise traverse torch's and MLflow's objects repeatedly.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # triton reports frozen objects as leaks
