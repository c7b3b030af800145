"""Compute each stage's manifest from the run keys and the code that the stage imports."""

from collections.abc import Sequence
from dataclasses import asdict

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.files import compute_digest
from amean.pipeline.grid import build_tuning_run, list_runs, list_training_stages
from amean.pipeline.jobs import build_jobs
from amean.pipeline.manifests import Manifest
from amean.pipeline.runner import Job
from amean.runs import project
from amean.runs.fingerprint import PACKAGE_DIRECTORY, compute_code_fingerprint


def build_training_manifest(params: Params, jobs: Sequence[Job]) -> Manifest:
    """It holds the requested hardware, so that `auto` on another machine reuses pulled results."""
    if not jobs:
        return {}
    return {
        "code": compute_code_fingerprint("stages.train"),
        "hardware": [params.device, params.precision],
        "runs": {job.run.name: job.run_key for job in jobs},
    }


def build_manifests(params: Params) -> dict[str, Manifest]:
    dataset = PreparedDataset(project.get_prepared_directory(params.preset))
    jobs = build_jobs(params, dataset, list_runs(params, dataset.domains))
    manifests = {
        stage: build_training_manifest(params, [job for job in jobs if job.run.stage == stage])
        for stage in list_training_stages(params)
    }
    for source in params.tune.sources:
        run = build_tuning_run(params, dataset.domains, source)
        (job,) = build_jobs(params, dataset, [run])
        manifests[f"tune-{source}"] = {
            "code": compute_code_fingerprint("stages.tune", "amean.methods.amean_plus"),
            "hardware": [params.device, params.precision],
            "run": job.run_key,
            "tune": compute_digest(asdict(params.tune) | {"sources": None, "jobs": None}),
        }
    templates = sorted((PACKAGE_DIRECTORY / "reporting" / "templates").iterdir())
    manifests["metrics"] = {
        "code": compute_code_fingerprint("stages.metrics"),
        "templates": compute_digest(*(path.read_bytes() for path in templates)),
        "run_names": compute_digest([job.tracking.name for job in jobs]),
        "oracle_settings": params.oracle_settings,
        "studies": params.tune.sources,
    }
    return manifests
