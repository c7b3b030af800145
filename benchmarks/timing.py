"""Time jobs in turn, each in its own process, so that none inherits another's global settings."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median

import torch

from amean.hardware import reuse_memory

Row = tuple[str, str, float, float]
"""The case, its baseline, the baseline's seconds, and amean's seconds."""
Job = Callable[[], object]
Setup = Callable[[], Job]
"""A picklable function that builds a job, and is not timed."""

_ROUND_COUNT = 3
_current_job: list[Job] = []


def _set_up_job(setup: Setup, warmup_count: int) -> None:
    reuse_memory()  # for baselines too: it is a setting of the C library, open to any program
    _current_job[:] = [setup()]
    _time_job(warmup_count)


def _time_job(repeat_count: int) -> float:
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        _current_job[0]()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return (time.perf_counter() - start_time) / repeat_count


def time_jobs(setups: Sequence[Setup], repeat_count: int = 1, warmup_count: int = 2) -> list[float]:
    """Return each job's median seconds per call over three interleaved rounds."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        executors = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in setups]
        pairs = zip(executors, setups, strict=True)
        for future in [worker.submit(_set_up_job, setup, warmup_count) for worker, setup in pairs]:
            future.result()
        rounds = [
            [executor.submit(_time_job, repeat_count).result() for executor in executors]
            for _ in range(_ROUND_COUNT)
        ]
    return [median(times) for times in zip(*rounds, strict=True)]
