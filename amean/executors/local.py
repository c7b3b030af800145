"""Run jobs in local processes, spread over the cores or the GPUs."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import Synchronized
from typing import Any

import torch
from joblib import cpu_count

from amean.errors import JobDiedError
from amean.executors.processes import get_worker_context
from amean.hardware import list_devices, reuse_memory

type JobFunction[J] = Callable[[J, str, Callable[[int], None]], None]
"""Takes a job, a device, and a function to call with each increment of progress."""

_worker_state: dict[str, Any] = {}


def get_thread_budget() -> int:
    """Return the threads that all workers share: `OMP_NUM_THREADS`, or the physical cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    core_count: int = cpu_count(only_physical_cores=True)
    return min(int(limit) or core_count, core_count) if limit.isdecimal() else core_count


def list_worker_devices(device: str, worker_count: int | str) -> list[str]:
    """Return a device per worker. `auto` is one worker per thread of the budget, or per GPU."""
    devices = list_devices(device)
    if not isinstance(worker_count, int):
        worker_count = get_thread_budget() if devices == ["cpu"] else len(devices)
    return [devices[index % len(devices)] for index in range(worker_count)]


def run_jobs[J](
    function: JobFunction[J],
    jobs: Sequence[J],
    devices: list[str],
    report_progress: Callable[[int], None],
) -> Iterator[tuple[J, BaseException | None]]:
    """Yield each job as it ends, with its error if it failed. A failure stops no other job.

    A worker's thread count depends on `devices` and never on the number of jobs, because the
    order of a parallel sum changes the last bits of a result.
    """
    context = get_worker_context()
    started_count, progress = context.Value("q", 0), context.Value("q", 0)
    thread_count = max(1, get_thread_budget() // len(devices))
    finished = threading.Event()

    def forward_progress() -> None:
        reported, is_last = 0, False
        while not is_last:
            is_last = finished.wait(0.25)
            current = progress.get_obj().value  # no lock: a killed worker may still hold it
            report_progress(current - reported)
            reported = current

    progress_thread = threading.Thread(target=forward_progress, daemon=True)
    progress_thread.start()
    arguments = (devices, thread_count, dict(os.environ), started_count, progress)
    pool = ProcessPoolExecutor(min(len(devices), len(jobs)), context, _initialize_worker, arguments)
    try:
        futures = {pool.submit(_run_in_worker, function, job): job for job in jobs}
        for future in as_completed(futures):
            error = future.exception()
            if isinstance(error, BrokenProcessPool):
                error = JobDiedError("a worker process died, possibly out of memory")
            yield futures[future], error
    except BaseException:
        for process in multiprocessing.active_children():
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        finished.set()
        progress_thread.join()


def _initialize_worker(
    devices: list[str],
    thread_count: int,
    environment: dict[str, str],
    started_count: "Synchronized[int]",
    progress: "Synchronized[int]",
) -> None:
    os.environ.clear()  # a fork server keeps the variables that it started with
    os.environ.update(environment)
    with started_count.get_lock():
        _worker_state.update(device=devices[started_count.value % len(devices)], progress=progress)
        started_count.value += 1
    torch.set_num_threads(thread_count)
    reuse_memory()
    parent = multiprocessing.parent_process()
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: BaseProcess) -> None:
    """Keep a worker from training on as an orphan after its command was killed."""
    parent.join()
    os._exit(1)


def _add_progress(increment: int) -> None:
    with _worker_state["progress"].get_lock():
        _worker_state["progress"].value += increment


def _run_in_worker[J](function: JobFunction[J], job: J) -> None:
    function(job, _worker_state["device"], _add_progress)
