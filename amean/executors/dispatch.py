"""Submit jobs to the configured executor, and retry those whose process died."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch

from amean.config.settings import Precision
from amean.errors import ConfigError, JobDiedError
from amean.executors.local import JobFunction, list_worker_devices, run_jobs
from amean.hardware import Hardware, choose_hardware

if TYPE_CHECKING:
    from amean.config.params import Params
    from amean.runs.tracking import Tracker

_MAX_ATTEMPTS = 3


class ExecutionSettings(Protocol):
    """The keys of `params.yaml` that say where jobs run."""

    @property
    def device(self) -> str: ...
    @property
    def precision(self) -> Precision: ...
    @property
    def executor(self) -> str: ...
    @property
    def slurm(self) -> Mapping[str, Any]: ...


def choose_job_hardware(params: ExecutionSettings) -> Hardware:
    """Return the jobs' hardware. A cluster's GPUs cannot be probed from the submitting host."""
    if params.executor == "local":
        return choose_hardware(params.device, params.precision)
    if params.device == "cuda" or (params.device == "auto" and _requests_gpu(params.slurm)):
        return Hardware(torch.device("cuda"), bf16=params.precision != "fp32")
    if params.device not in ("auto", "cpu"):
        raise ConfigError(f"device: on Slurm, expected auto, cpu or cuda, got {params.device!r}")
    return choose_hardware("cpu", params.precision)


def _requests_gpu(options: Mapping[str, Any]) -> bool:
    """Whether submitit's options, or sbatch's in `additional_parameters`, allocate a GPU."""
    requests = []
    for key, value in (*options.items(), *(options.get("additional_parameters") or {}).items()):
        name, items = key.replace("-", "_"), str(value or 0).split(",")
        if re.fullmatch(r"(num_)?gpus(_per_(node|socket|task))?", name):
            requests += items
        elif name in ("gres", "tres_per_task"):
            requests += [item for item in items if re.match(r"(gres[:/])?(gpu|mps|shard)\b", item)]
    return any(not re.fullmatch(r"(.*[:=])?0", request) for request in requests)


def require_server(params: ExecutionSettings, url: str | None, remedy: str) -> None:
    """On a cluster, reject a store that is a file."""
    scheme, separator, _ = (url or "").partition("://")
    is_file = scheme.startswith(("sqlite", "file")) if separator else scheme != "databricks"
    if params.executor == "slurm" and is_file:
        raise ConfigError(
            "executor: slurm cannot use SQLite, whose locks do not hold between machines, so that "
            f"jobs would corrupt it. {remedy}"
        )


def open_tracker(params: "Params") -> "Tracker":
    from amean.runs.tracking import Tracker

    remedy = "Set MLFLOW_TRACKING_URI to an MLflow server that the nodes can reach."
    require_server(params, os.environ.get("MLFLOW_TRACKING_URI"), remedy)
    tracker = Tracker(params.preset)
    tracker.terminate_orphaned_runs()
    return tracker


def submit_jobs[J](
    params: ExecutionSettings,
    tracker: "Tracker | None",
    function: JobFunction[J],
    jobs: Sequence[J],
    max_concurrency: int | str,
    report_progress: Callable[[int], None],
    get_job_size: Callable[[J], int],
) -> Iterator[tuple[J, BaseException | None]]:
    """Yield each job as it ends, with its error if any. `function` must be idempotent.

    Args:
        tracker: ends the MLflow runs of jobs that died. None does not import MLflow.
        get_job_size: a job's share of the progress, for an executor that reports whole jobs.
    """

    def submit_once(jobs: Sequence[J]) -> Iterator[tuple[J, BaseException | None]]:
        if params.executor == "local":
            devices = list_worker_devices(params.device, max_concurrency)
            yield from run_jobs(function, jobs, devices, report_progress)
            return
        from amean.executors.slurm import run_on_slurm

        limit = {"array_parallelism": max_concurrency} if isinstance(max_concurrency, int) else {}
        device = choose_job_hardware(params).device.type
        for job, error in run_on_slurm(function, jobs, device, {**params.slurm, **limit}, tracker):
            report_progress(get_job_size(job))
            yield job, error

    try:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            died: list[J] = []
            for job, error in submit_once(jobs) if jobs else ():
                if isinstance(error, JobDiedError) and attempt < _MAX_ATTEMPTS:
                    died.append(job)
                else:
                    yield job, error
            # A dying worker breaks the whole pool. In reverse, the job that killed it comes last.
            jobs = [job for job in reversed(jobs) if any(job is other for other in died)]
    finally:
        if tracker:
            tracker.terminate_orphaned_runs()
