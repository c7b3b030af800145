"""Start worker processes cheaply."""

import multiprocessing
import sys
from multiprocessing.context import BaseContext


def get_worker_context() -> BaseContext:
    """On Linux, workers are forked from one server that has imported their modules.

    The server starts immediately, so an early call overlaps its imports with the caller's.
    """
    if sys.platform != "linux":  # Windows has no fork, and macOS's libraries do not survive one
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["amean.executors.preload"])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")
