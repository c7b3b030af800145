"""Run pipeline jobs from a benchmark, outside DVC."""

from collections.abc import Sequence
from typing import Any

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.files import read_json
from amean.pipeline.execution import run_pending_jobs
from amean.pipeline.jobs import build_jobs
from amean.pipeline.run_spec import RunSpec


def collect_records(
    params: Params, dataset: PreparedDataset, runs: Sequence[RunSpec]
) -> dict[str, Any]:
    """Finish the runs, and return their records by run name."""
    jobs = build_jobs(params, dataset, runs)
    run_pending_jobs(params, jobs)
    return {job.run.name: read_json(job.record_path) for job in jobs}
