"""Run one trial of a study.

A trial's `slot` is its position in an uninterrupted study. It seeds the sampler, and a retry keeps
the slot and the settings, so an interruption changes no trial.
"""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState

from amean.config.params import Dimension, Params
from amean.data.store import PreparedDataset
from amean.errors import AmeanError, DivergedError, TrainingStopped
from amean.files import compute_digest
from amean.hardware import choose_hardware
from amean.pipeline.jobs import build_tracking_spec
from amean.pipeline.resolution import resolve_run_config
from amean.pipeline.run_spec import RunSpec
from amean.runs import project
from amean.runs.run_key import compute_run_key
from amean.runs.training import run_training, track_run
from amean.runs.training_data import TrainingData
from amean.tuning.scoring import ScoreCallback, split_source
from amean.tuning.storage import FINISHED_STATES, open_storage

_MAX_STALL_COUNT = 10


@dataclass(frozen=True)
class TrialJob:
    params: Params
    """With an absolute `tune.space`."""
    dataset_directory: Path
    run: RunSpec
    study_name: str
    parent_run_id: str | None
    reference_path: Path | None
    slot: int = 0
    """Slot 0 has the current settings."""


def run_trial(job: TrialJob, device: str, report_progress: Callable[[int], None]) -> None:
    """Finish the job's slot, unless another process does."""
    tune = job.params.tune
    pruner = optuna.pruners.MedianPruner() if tune.prune else optuna.pruners.NopPruner()
    storage = open_storage(tune.storage)
    try:
        study = optuna.load_study(study_name=job.study_name, storage=storage, pruner=pruner)
        if not any(_try_slot(study, job, device) for _ in range(_MAX_STALL_COUNT)):
            raise AmeanError(
                f"a trial of {job.study_name} lost its heartbeat {_MAX_STALL_COUNT} times: "
                "lower tune.jobs, or use PostgreSQL as tune.storage"
            )
    finally:
        storage.engine.dispose()
    report_progress(1)


def _try_slot(study: optuna.Study, job: TrialJob, device: str) -> bool:
    """Return False if the attempt stalled for so long that another process marked it as failed."""
    attempts = _wait_for_attempts(study, job.slot)
    if any(attempt.state in FINISHED_STATES for attempt in attempts):
        return True
    study.sampler = _create_sampler(job, attempts)
    try:
        study.optimize(lambda trial: _run_attempt(job, device, trial), n_trials=1)
    except optuna.exceptions.UpdateFinishedTrialError:
        return False
    except ValueError as error:
        if "Cannot tell a FAIL trial" not in str(error):  # Optuna has no class for this error
            raise
        return False
    return True


def _wait_for_attempts(study: optuna.Study, slot: int) -> list[FrozenTrial]:
    """Return the slot's earlier trials, once each has finished or lost its heartbeat."""
    while True:
        optuna.storages.fail_stale_trials(study)
        attempts = [t for t in study.get_trials(deepcopy=False) if t.user_attrs.get("slot") == slot]
        if all(attempt.state != TrialState.RUNNING for attempt in attempts):
            return attempts
        time.sleep(1)


def _create_sampler(job: TrialJob, attempts: list[FrozenTrial]) -> optuna.samplers.BaseSampler:
    tune, samplers = job.params.tune, optuna.samplers
    sampler_class = samplers.TPESampler if tune.sampler == "tpe" else samplers.RandomSampler
    sampler = sampler_class(seed=int(compute_digest(tune.seed, job.slot)[:7], 16))
    sampled = (a.user_attrs["settings"] for a in attempts if "settings" in a.user_attrs)
    fixed = _get_current_settings(job) if job.slot == 0 else next(sampled, None)
    return samplers.PartialFixedSampler(fixed, sampler) if fixed else sampler


def _get_current_settings(job: TrialJob) -> dict[str, Any]:
    settings = resolve_run_config(job.params, job.run).describe()
    return {name: settings[name] for name in job.params.tune.space}


def _suggest_value(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        return trial.suggest_categorical(name, dimension.choices or [])
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=dimension.log)
    return trial.suggest_float(name, low, high, log=dimension.log)


def _run_attempt(job: TrialJob, device: str, trial: optuna.Trial) -> float:
    tune = job.params.tune
    trial.set_user_attr("slot", job.slot)
    settings = _get_current_settings(job) if job.slot == 0 else {}
    if settings:
        trial.set_user_attr("current", settings)
    for name, dimension in tune.space.items():
        if settings.get(name, dimension.extremes[0]) in dimension:  # a current value may be outside
            settings[name] = _suggest_value(trial, name, dimension)
    trial.set_user_attr("settings", settings)

    def report_scores(progress: float, scores: dict[str, float]) -> None:
        if progress < 1:
            trial.report(scores[tune.objective], round(100 * progress))
            if job.slot and trial.should_prune():
                raise TrainingStopped(f"below the median after {progress:.0%} of the steps")

    try:
        scores = score_settings(job, settings, device, f"trial {trial.number}", report_scores)
    except (TrainingStopped, DivergedError) as reason:
        # A diverged trial is pruned and not failed, so that TPE learns to avoid its settings.
        trial.set_user_attr("stopped", str(reason))
        raise optuna.TrialPruned(str(reason)) from None
    trial.set_user_attr("scores", scores)
    return scores[tune.objective]


def score_settings(
    job: TrialJob,
    settings: dict[str, Any],
    device: str,
    run_name: str,
    on_scores: Callable[[float, dict[str, float]], None],
) -> dict[str, float]:
    """Train with `settings` on nine tenths of the source, and return the final scores."""
    params, objective = job.params, job.params.tune.objective
    run = replace(job.run, overrides=settings | {"train.evaluations": 4})
    config, hardware = resolve_run_config(params, run), choose_hardware(device, params.precision)
    dataset = PreparedDataset(job.dataset_directory)
    source_indices = split_source(dataset, run.source)[0]
    data = TrainingData.from_dataset(dataset, source_indices, dataset.get_indices(run.targets))
    reference_labels = np.load(job.reference_path) if job.reference_path else None
    is_oracle = objective == "oracle"
    callback = ScoreCallback(dataset, run, config, hardware, reference_labels, is_oracle, on_scores)

    tags = {"study": job.study_name, "objective": objective}
    if job.parent_run_id:
        tags["mlflow.parentRunId"] = job.parent_run_id
    name = run_name + " (oracle)" * is_oracle
    tracking = replace(build_tracking_spec(params, run, tags), name=name, setting="trial")
    run_key = compute_run_key(config, data.fingerprint, __name__)
    key = compute_digest(run_key, str(hardware), job.study_name, job.slot)
    directory = project.get_run_directory(key)
    with FileLock(project.get_run_directory("trials") / f"{key}.lock"):
        try:
            with track_run(config, data, directory, tracking) as logger:
                run_training(config, data, hardware, directory, [callback], logger)
        except (TrainingStopped, DivergedError):
            shutil.rmtree(directory)
            raise
        shutil.rmtree(directory)
    return callback.scores
