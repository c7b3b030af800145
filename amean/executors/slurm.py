"""Run jobs as Slurm arrays, through submitit. The nodes must share the project directory."""

import math
import os
import re
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import submitit
import torch
from submitit.core.utils import FailedJobError, pickle_load

from amean.errors import AmeanError, ConfigError, JobDiedError
from amean.executors.local import JobFunction
from amean.exits import describe_expected_error
from amean.files import get_cache_directory
from amean.hardware import reuse_memory
from amean.runs import project

if TYPE_CHECKING:
    from amean.runs.tracking import Tracker

_MAX_ARRAY_SIZE = 1000
"""Slurm's default limit is 1,001."""
_POLL_INTERVAL_SECONDS = 5
_MAX_REQUEUES_AT_TIME_LIMIT = 100


class _SlurmTask:
    """submitit requeues it on pre-emption and at the time limit; the run resumes its checkpoint."""

    def __call__[J](
        self, function: JobFunction[J], job: J, device: str, batch: str
    ) -> Exception | None:
        os.environ[project.BATCH_VARIABLE] = batch
        # The feature cache is SQLite, which only one machine may write to.
        os.environ["AMEAN_CACHE"] = str(get_cache_directory() / "nodes" / socket.gethostname())
        torch.set_num_threads(int(os.environ.get("SLURM_CPUS_PER_TASK", "1")))
        reuse_memory()
        try:
            function(job, device, lambda increment: None)
        except Exception as error:
            if (message := describe_expected_error(error)) is None:
                raise
            return AmeanError(message)
        return None

    def checkpoint(self, *arguments: Any) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, *arguments)


def parse_time_limit(value: object) -> int:
    """Convert one of sbatch's time formats to whole minutes, which submitit requires."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(value))
    if not match:
        raise ConfigError(f"slurm.time: expected minutes, HH:MM:SS or D-HH:MM, got {value!r}")
    fields = [int(field) for field in match[2].split(":")]
    seconds_per_field = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, seconds_per_field, strict=False))
    return int(match[1] or 0) * 24 * 60 + math.ceil(seconds / 60)


def list_queued_jobs(name: str) -> set[str] | None:
    """Return the IDs of pending and running jobs, or None if Slurm does not answer.

    submitit asks `sacct`, which many clusters lack. `--all` includes hidden partitions.
    """
    command = ["squeue", "--all", "--noheader", "--array", "--format=%i", f"--name={name}"]
    process = subprocess.run(command, capture_output=True, text=True)
    return None if process.returncode else set(process.stdout.split())


def _read_outcome(task: "submitit.Job[Exception | None]") -> BaseException | None:
    deadline = time.monotonic() + 3 * _POLL_INTERVAL_SECONDS  # a network file system may lag
    while not task.paths.result_pickle.exists():
        if time.monotonic() > deadline:
            stderr_tail = (task.stderr() or "")[-1000:]
            return JobDiedError(f"Slurm job {task.job_id} ended without a result. {stderr_tail}")
        time.sleep(1)
    state, result = pickle_load(task.paths.result_pickle)
    return result if state == "success" else AmeanError(result)


def run_on_slurm[J](
    function: JobFunction[J],
    jobs: Sequence[J],
    device: str,
    options: Mapping[str, Any],
    tracker: "Tracker | None",
) -> Iterator[tuple[J, BaseException | None]]:
    """Yield each job as it ends, with its error if it failed. Closing cancels the other jobs."""
    batch, parent_directory = f"amean-{uuid.uuid4().hex[:12]}", project.get_run_directory("slurm")
    parent_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent_directory, ignore_cleanup_errors=True) as directory:
        executor = _create_executor(Path(directory), batch, options)
        pending: dict[str, tuple[submitit.Job[Exception | None], J]] = {}
        try:
            for start in range(0, len(jobs), _MAX_ARRAY_SIZE):
                array = jobs[start : start + _MAX_ARRAY_SIZE]
                with executor.batch():
                    tasks = [
                        executor.submit(_SlurmTask(), function, j, device, batch) for j in array
                    ]
                pending |= {t.job_id: (t, job) for t, job in zip(tasks, array, strict=True)}
            while pending:
                time.sleep(_POLL_INTERVAL_SECONDS)
                queued = list_queued_jobs(batch)
                for job_id in [] if queued is None else sorted(pending.keys() - queued):
                    task, job = pending.pop(job_id)
                    yield job, _read_outcome(task)
        except FailedJobError as error:
            raise AmeanError(f"Slurm refused the jobs: {error}") from None
        finally:
            subprocess.run(["scancel", f"--name={batch}"], capture_output=True)
            if tracker:
                tracker.terminate_batch(batch)


def _create_executor(
    directory: Path, name: str, options: Mapping[str, Any]
) -> submitit.SlurmExecutor:
    parameters = {key: value for key, value in options.items() if value is not None}
    if "time" in parameters:
        parameters["time"] = parse_time_limit(parameters["time"])
    additional = {"requeue": True, **parameters.get("additional_parameters", {})}
    try:
        executor = submitit.SlurmExecutor(directory, max_num_timeout=_MAX_REQUEUES_AT_TIME_LIMIT)
    except RuntimeError:
        raise ConfigError("executor: slurm needs Slurm's commands on this machine") from None
    try:
        executor.update_parameters(
            **parameters | {"job_name": name, "additional_parameters": additional}
        )
    except ValueError as error:
        raise ConfigError(f"slurm: {error}") from None
    return executor
