"""Run the trials that a study lacks."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import optuna

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.errors import ConfigError
from amean.executors.dispatch import choose_job_hardware, open_tracker, require_server, submit_jobs
from amean.executors.local import JobFunction
from amean.networks.feature_cache import compute_weights_fingerprint
from amean.pipeline.grid import build_tuning_run
from amean.pipeline.resolution import resolve_run_config
from amean.pipeline.run_spec import RunSpec
from amean.progress import progress_bar
from amean.runs.fingerprint import compute_code_fingerprint
from amean.runs.run_key import list_entry_modules
from amean.runs.tracking import Tracker
from amean.runs.training_data import load_inputs
from amean.tuning.reference import (
    ReferenceJob,
    build_reference_job,
    run_reference_job,
    select_training_data,
)
from amean.tuning.results import build_study_result, store_study_result
from amean.tuning.selection import summarize_study
from amean.tuning.space import resolve_space
from amean.tuning.storage import (
    FINISHED_STATES,
    get_signature,
    get_storage_url,
    open_storage,
    open_study,
)
from amean.tuning.trial import TrialJob, run_trial


def run_study(
    params: Params,
    dataset: PreparedDataset,
    source: str | None = None,
    *,
    accept_other_code: bool = False,
    with_reference: bool = False,
) -> dict[str, Any]:
    """Bring the study up to `tune.trials`, and return its record.

    Args:
        accept_other_code: a finished study of the same data may come from other code.
        with_reference: record the `reference` score under any objective.
    """
    remedy = "Give a PostgreSQL URL as tune.storage, --storage or AMEAN_STORAGE."
    require_server(params, get_storage_url(params.tune.storage), remedy)
    if params.tune.objective == "oracle" and params.active_preset.data.unlabelled:
        raise ConfigError("tune.objective: oracle needs labels for every domain")
    tracker, hardware = open_tracker(params), choose_job_hardware(params)
    run = build_tuning_run(params, dataset.domains, source)
    tune = replace(params.tune, space=resolve_space(params, run))
    params = replace(params, tune=tune, precision=hardware.precision)
    backbone, reference = params.resolve_backbone(run.backbone), None
    if with_reference or tune.objective == "reference":
        reference = build_reference_job(dataset, run, backbone, hardware)
    storage = open_storage(tune.storage)
    # Applying a study's result must not outdate that study.
    untuned = params.remove_tuned_settings()
    untuned_signature = _compute_signature(untuned, dataset, run, reference)
    if any(
        get_signature(storage, t.study) == untuned_signature for t in params.active_preset.tuned
    ):
        params = untuned
    signature = _compute_signature(params, dataset, run, reference)
    name = "-".join(
        (tune.study or params.preset, run.backbone, run.source, run.method, tune.objective)
    )
    study = open_study(storage, name, signature, tune.trials if accept_other_code else None)

    scope = {"method": run.method, "backbone": run.backbone, "source": run.source}
    tags = scope | {"preset": params.preset, "setting": "study", "objective": tune.objective}
    run_name, previous_run_id = f"study {study.study_name}", study.user_attrs.get("mlflow_run")
    with tracker.open_run(run_name, signature["settings"], tags, previous_run_id) as logger:
        run_id = logger.run_id if logger else previous_run_id
        study.set_user_attr("mlflow_run", run_id)
        if slots := _list_missing_slots(study, tune.trials):
            if params.executor == "local":
                load_inputs(dataset.images, backbone, hardware)  # fills the feature cache once
            if reference and not reference.labels_path.exists():
                steps = reference.config.train.steps
                _run_jobs(
                    params, tracker, run_reference_job, [reference], "Reference labels", steps
                )
            paths = dataset.directory.resolve(), reference.labels_path if reference else None
            job = TrialJob(params, paths[0], run, study.study_name, run_id, paths[1])
            jobs = [replace(job, slot=slot) for slot in slots]
            _run_jobs(params, tracker, run_trial, jobs, f"Trials of {study.study_name}", 1)
        record = summarize_study(study, tune)
        settings = signature["settings"] | record["best"]["settings"]
        dotted_settings = {key: value for key, value in settings.items() if "." in key}
        result = build_study_result(run.method, backbone, dotted_settings)
        store_study_result(study, result, tune.study or params.preset, tune.objective)
        if logger:
            scores = record["best"]["scores"]
            logger.log_summary_metrics({f"score/{key}": value for key, value in scores.items()})
    return record | {"scope": scope | {"schedule": params.schedule}, "mlflow_run": run_id}


def _compute_signature(
    params: Params, dataset: PreparedDataset, run: RunSpec, reference: ReferenceJob | None
) -> dict[str, Any]:
    """Return everything that the trials depend on."""
    tune, config = params.tune, resolve_run_config(params, run)
    return {
        "data": select_training_data(dataset, run).fingerprint,
        "labels": dataset.compute_fingerprint() if tune.objective == "oracle" else None,
        "space": {name: asdict(dimension) for name, dimension in tune.space.items()},
        "settings": config.describe(),
        "objective": tune.objective,
        "sampler": [tune.sampler, tune.prune],
        "precision": params.precision,
        "weights": compute_weights_fingerprint(config.backbone),
        "reference": reference.key if reference else None,
        "code": compute_code_fingerprint(*list_entry_modules(run.method, run_trial.__module__)),
    }


def _list_missing_slots(study: optuna.Study, trial_count: int) -> list[int]:
    finished = study.get_trials(deepcopy=False, states=FINISHED_STATES)
    slots = {trial.user_attrs.get("slot", index) for index, trial in enumerate(finished)}
    return [slot for slot in range(trial_count) if slot not in slots]


def _run_jobs[J](
    params: Params,
    tracker: Tracker,
    function: JobFunction[J],
    jobs: Sequence[J],
    title: str,
    job_size: int,
) -> None:
    with progress_bar(title, job_size * len(jobs)) as advance:
        concurrency = params.tune.jobs
        for _, error in submit_jobs(
            params, tracker, function, jobs, concurrency, advance, lambda _: job_size
        ):
            if error:
                raise error
