"""A training stage: finish its runs, then write their records and weights as DVC outputs."""

import shutil

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.errors import AmeanError, ConfigError
from amean.files import read_json, write_json
from amean.pipeline import manifests
from amean.pipeline.execution import run_pending_jobs
from amean.pipeline.grid import list_runs
from amean.pipeline.jobs import build_jobs
from amean.runs import project
from amean.runs.tracking import get_linked_run_id


def run_training_stage(params: Params, stage: str) -> None:
    if params.active_preset.data.unlabelled:
        raise ConfigError(
            "data.unlabelled: the grid's runs are scored, which needs labels for every domain. "
            "Use `amean tune` and `amean adapt` on this data."
        )
    dataset = PreparedDataset(project.get_prepared_directory(params.preset))
    runs = [run for run in list_runs(params, dataset.domains) if run.stage == stage]
    jobs, manifest = (
        build_jobs(params, dataset, runs),
        manifests.read_manifest(params.preset, stage),
    )
    actual = {job.run.name: job.run_key for job in jobs}, [params.device, params.precision]
    if actual != (manifest.get("runs"), manifest.get("hardware")):
        # DVC would record these results under the earlier manifest.
        raise AmeanError("the params or the code changed after `prepare`: run `dvc repro` again")
    tracker = run_pending_jobs(params, jobs)

    records, weights_directory = {}, project.get_weights_directory(params.preset, stage)
    for job in jobs:
        run_id = get_linked_run_id(job.directory, params.preset)
        records[job.run.name] = read_json(job.record_path) | {
            "manifest": manifests.compute_manifest_digest(manifest),
            "generation": manifest["generation"],
            "mlflow": {"experiment_id": tracker.experiment_id, "run_id": run_id},
        }
        directory = weights_directory / job.key
        directory.mkdir(parents=True, exist_ok=True)
        for name in (project.RECORD_FILE, project.WEIGHTS_FILE):
            shutil.copyfile(job.directory / name, directory / name)
    write_json(project.get_stage_file(params.preset, stage), records)
    write_json(weights_directory / "index.json", {job.run.name: job.key for job in jobs})
    manifests.mark_trained(manifest, [job.key for job in jobs])
