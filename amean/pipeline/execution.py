"""Finish a list of jobs, training only those that no earlier command has finished."""

import traceback
from collections.abc import Sequence

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.errors import AmeanError
from amean.evaluation.scoring import compute_pooled_accuracy
from amean.executors.dispatch import choose_job_hardware, open_tracker, submit_jobs
from amean.exits import describe_expected_error
from amean.files import read_json
from amean.pipeline.runner import Job, run_job
from amean.progress import console, progress_bar
from amean.runs.tracking import Tracker, get_linked_run_id
from amean.runs.training_data import load_inputs


def run_pending_jobs(params: Params, jobs: Sequence[Job]) -> Tracker:
    """Afterwards, each job has a record and, unless tracking failed, a finished MLflow run."""
    tracker = open_tracker(params)

    def is_finished(job: Job) -> bool:
        run_id = get_linked_run_id(job.directory, params.preset)
        return job.record_path.exists() and tracker.get_status(run_id) == "FINISHED"

    pending = list({job.key: job for job in jobs if not is_finished(job)}.values())
    console.print(f"{len(jobs)} run(s), of which {len(pending)} to do")
    if pending:
        _run_jobs(params, tracker, pending)
    return tracker


def _run_jobs(params: Params, tracker: Tracker, jobs: list[Job]) -> None:
    hardware, images = (
        choose_job_hardware(params),
        PreparedDataset(jobs[0].dataset_directory).images,
    )
    for backbone in {job.config.backbone for job in jobs if params.executor == "local"}:
        load_inputs(images, backbone, hardware)  # fills the feature cache once, on every core
    # The longest jobs start first, so that the workers finish at about the same time.
    jobs = sorted(jobs, key=lambda job: (job.config.backbone.family == "lenet", job.run.setting))
    failures = []
    with progress_bar(f"Training on {hardware}", sum(map(_get_step_count, jobs))) as advance:
        for job, error in submit_jobs(
            params, tracker, run_job, jobs, params.workers, advance, _get_step_count
        ):
            if error:
                failures.append(f"\n  {job.run.name}: {_format_error(error)}")
            else:
                accuracy = compute_pooled_accuracy(read_json(job.record_path)["scores"])
                console.print(f"{job.run.name}: {accuracy:.1f}%")
    if failures:
        raise AmeanError(f"{len(failures)} run(s) failed; the others are kept:{''.join(failures)}")


def _get_step_count(job: Job) -> int:
    return job.config.train.steps


def _format_error(error: BaseException) -> str:
    return describe_expected_error(error) or "".join(traceback.format_exception(error))
