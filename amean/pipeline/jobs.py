"""Turn the runs of the grid into jobs, each with its key and its MLflow name and tags."""

from collections.abc import Sequence

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.executors.dispatch import choose_job_hardware
from amean.files import compute_digest
from amean.pipeline import runner
from amean.pipeline.resolution import collect_overrides, resolve_run_config
from amean.pipeline.run_spec import RunSpec
from amean.runs.run_key import compute_run_key
from amean.runs.run_names import format_run_name
from amean.runs.training import TrackingSpec


def build_jobs(
    params: Params, dataset: PreparedDataset, runs: Sequence[RunSpec]
) -> list[runner.Job]:
    """A variant that overrides nothing has the key of the plain run, and shares its result."""
    hardware, dataset_fingerprint = choose_job_hardware(params), dataset.compute_fingerprint()
    directory, jobs = dataset.directory.resolve(), []
    for run in runs:
        config = resolve_run_config(params, run)
        data = compute_digest(dataset_fingerprint, run.source, run.targets, run.setting)
        run_key = compute_run_key(config, data, runner.__name__)
        key = compute_digest(run_key, str(hardware))
        tracking = build_tracking_spec(params, run, {"key": key})
        jobs.append(
            runner.Job(
                run,
                config,
                run_key,
                key,
                directory,
                dataset_fingerprint,
                hardware.precision,
                tracking,
            )
        )
    return jobs


def build_tracking_spec(params: Params, run: RunSpec, tags: dict[str, str]) -> TrackingSpec:
    overrides, labels = collect_overrides(params, run), []
    tags = tags | {"preset": params.preset}
    if any(override.kind == "tuned" for override in overrides.values()):
        labels.append("tuned")
        tags["tuned"] = "true"
    if params.schedule != "quick":
        labels.append(params.schedule)
    if run.variant:
        tags["variant"] = run.variant
    changed = {key: item.value for key, item in overrides.items() if item.kind == "params"}
    name = format_run_name(run.name, changed, labels)
    setting = "ablation" if run.variant else run.setting
    return TrackingSpec(params.preset, name, run.source, ", ".join(run.targets), setting, tags)
