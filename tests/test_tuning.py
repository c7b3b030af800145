import os
import shutil
import threading
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import psutil
import pytest
from optuna.trial import TrialState
from typer.testing import CliRunner

import amean
from amean.cli import app
from amean.commands.tune import tune_project
from amean.config.loading import load_params
from amean.errors import ConfigError
from amean.files import read_json
from amean.pipeline.grid import build_tuning_run
from amean.pipeline.resolution import resolve_run_config
from amean.runs.tracking import Tracker
from amean.tuning.apply import apply_settings
from amean.tuning.results import load_study_result
from amean.tuning.scoring import ScoreCallback
from amean.tuning.selection import select_best_trial
from amean.tuning.space import resolve_space
from amean.tuning.storage import open_storage
from amean.tuning.study import run_study
from benchmarks import servers
from tests.helpers import REPOSITORY, TINY, prepare_project, save_image, write_params

pytestmark = pytest.mark.usefixtures("mlflow_store")

SPACE = {"amean.gamma": {"low": 0.01, "high": 3.0, "log": True}, "amean.k": {"choices": [1, 2]}}
CURRENT = {"amean.gamma": 0.03, "amean.k": 2}
SMALL = {"tune__trials": 3, "tune__space": SPACE, "tune__objective": "agreement"}
SMALL |= {"train__steps": 8, "presets__folders__defaults": {"quick": CURRENT}}


def prepare_study(domains, **overrides):
    return prepare_project(domains, **SMALL | overrides)


def replace_tune(params, **overrides):
    return replace(params, tune=replace(params.tune, **overrides))


def test_target_labels_and_resuming_change_no_trial(domains, in_process):
    params, dataset = prepare_study(domains)
    expected = run_study(params, dataset)
    assert expected["trials"][0]["settings"] == CURRENT
    assert len({trial["settings"]["amean.gamma"] for trial in expected["trials"]}) == 3
    assert "oracle" not in expected["best"]["scores"]

    path, target = dataset.directory / "labels.npy", dataset.get_indices(["red", "blue"])
    labels = np.load(path)
    labels[target] = np.random.default_rng(0).permutation(labels[target])
    np.save(path, labels)
    run_study(replace_tune(params, study="shuffled", trials=2), dataset)
    shuffled = run_study(replace_tune(params, study="shuffled"), dataset)

    params, dataset = prepare_study(domains, presets__folders__data__unlabelled=["red", "blue"])
    assert (dataset.get_labels(target) == -1).all()
    unlabelled = run_study(replace_tune(params, study="unlabelled"), dataset)
    for actual in (shuffled, unlabelled):
        assert (actual["trials"], actual["best"]) == (expected["trials"], expected["best"])


def test_interrupted_trials_resume_their_checkpoints_to_the_same_study(
    domains, in_process, monkeypatch
):
    def interrupt_once_per_trial(self, step, metrics):
        steps.append(step)
        if step == 6 and self._run.overrides not in interrupted:
            interrupted.append(self._run.overrides)
            raise KeyboardInterrupt

    params, dataset = prepare_study(domains)
    expected, steps, interrupted = run_study(params, dataset), [], []
    params = replace_tune(params, study="interrupted")
    monkeypatch.setattr("amean.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(ScoreCallback, "on_metrics", interrupt_once_per_trial)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run_study(params, dataset)
    assert run_study(params, dataset)["trials"] == expected["trials"]
    assert steps.count(3) == 3


def test_any_change_of_the_signature_starts_another_study(
    domains, in_process, tiny_weights, monkeypatch
):
    def get_study_version():
        record = run_study(*prepare_study("domains", **overrides))
        return record["study"].removeprefix(f"folders-{TINY}-frozen-black-amean-agreement")

    shutil.copytree(domains, "domains")
    shutil.copy(tiny_weights, "weights.safetensors")
    overrides = {"tune__trials": 1, "tune__backbone": f"{TINY}-frozen", "precision": "fp32"}
    overrides["weights"] = {TINY: "weights.safetensors"}
    assert [get_study_version(), get_study_version()] == ["", ""]
    weights = Path("weights.safetensors").read_bytes()
    edits = [
        lambda: overrides.update(tune__space=SPACE | {"amean.k": {"choices": [2, 3]}}),
        lambda: overrides.update(amean__gamma=0.5),
        lambda: overrides.update(precision="bf16"),
        lambda: Path("weights.safetensors").write_bytes(weights[:-4] + np.float32(0.125).tobytes()),
        lambda: save_image(np.zeros((4, 4), np.uint8), Path("domains/red/down/new.png")),
        lambda: monkeypatch.setattr(
            "amean.tuning.study.compute_code_fingerprint", lambda *_: "new"
        ),
    ]
    for version, edit in enumerate(edits, 2):
        edit()
        assert get_study_version() == f"-{version}"


def test_an_oracle_study_of_another_method_survives_divergence_and_nests(domains, in_process):
    space = {"train.lr": {"low": 1e29, "high": 1e30}, "revgrad.domain_weight": {"choices": [1.0]}}
    overrides = {"tune__space": space, "tune__method": "revgrad", "tune__objective": "oracle"}
    record = tune_project(prepare_study(domains, train__lr=0.002, **overrides)[0], None)
    assert [trial["complete"] for trial in record["trials"]] == [True, False, False]
    assert record["best"]["settings"]["train.lr"] == 0.002  # the current value, outside the space
    assert record["study"].endswith("-oracle")
    tracker = Tracker("folders")
    *trials, study = tracker.client.search_runs([tracker.experiment_id])
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {study.info.run_id}
    assert [run.info.status for run in (*trials, study)] == ["FAILED"] * 2 + ["FINISHED"] * 2
    assert {run.data.tags["objective"] for run in trials} == {"oracle"}
    figures = {file.path for file in tracker.client.list_artifacts(study.info.run_id)}
    assert {"history.png", "slices.png"} <= figures


def test_apply_adds_scoped_settings_and_keeps_the_other_lines():
    original = (REPOSITORY / "params.yaml").read_text()
    Path("params.yaml").write_text(original.replace("  gamma: null", "  gamma: 0.9"))
    scope = {"method": "amean", "backbone": "lenet", "source": "mnist", "schedule": "quick"}
    record = {"study": "study", "objective": "source", "scope": scope}
    for settings, reset in (({"amean.gamma": 0.25}, ["amean.gamma"]), ({"train.lr": 1e-5}, [])):
        result = record | {"best": {"settings": settings}}
        assert apply_settings(Path("params.yaml"), load_params(), result) == reset
    lines = iter(Path("params.yaml").read_text().splitlines())
    assert all(line in lines for line in original.splitlines())

    params = load_params()
    run = build_tuning_run(params, ["mnist", "uci"], "mnist")
    config = resolve_run_config(params, run)
    assert (config.settings.gamma, config.train.lr, params.oracle_settings) == (0.25, 1e-5, False)
    for other in ({"backbone": "convnet"}, {"source": "uci"}, {"method": "revgrad"}):
        assert resolve_run_config(params, replace(run, **other)).train.lr != 1e-5
    for other in ({"preset": "digit_five"}, {"schedule": "paper"}):
        assert resolve_run_config(replace(params, **other), run).train.lr != 1e-5


def test_an_applied_study_is_still_continued(domains, in_process):
    params, dataset = prepare_study(domains, tune__trials=1)
    record = run_study(params, dataset)
    record["best"]["settings"]["amean.gamma"] = 2.0
    apply_settings(Path("params.yaml"), params, record)
    assert run_study(load_params(), dataset)["study"] == record["study"]


@pytest.mark.parametrize("stalled_progress", [0.5, 1])
def test_a_trial_that_is_failed_during_a_stall_is_repeated(
    stalled_progress, domains, in_process, monkeypatch
):
    params, dataset = prepare_study(domains, tune__trials=1)
    storage = open_storage(None)

    def score_with_one_stall(job, settings, device, run_name, on_scores):
        study = optuna.load_study(study_name=job.study_name, storage=storage)
        for progress in (0.5, 1):
            if (run_name, progress) == ("trial 0", stalled_progress):
                study.tell(0, state=TrialState.FAIL)  # as `fail_stale_trials` does
            on_scores(progress, scores := defaultdict(float, {params.tune.objective: 0.5}))
        return scores

    monkeypatch.setattr("amean.tuning.trial.score_settings", score_with_one_stall)
    record = run_study(params, dataset)
    trials = optuna.load_study(study_name=record["study"], storage=storage).trials
    assert [trial.state for trial in trials] == [TrialState.FAIL, TrialState.COMPLETE]
    assert trials[0].params == trials[1].params


@pytest.fixture
def postgres_url():
    if not servers.POSTGRESQL_DIRECTORIES:
        assert not os.environ.get("CI"), "CI installs PostgreSQL"
        pytest.skip("needs Debian's postgresql")
    with servers.start_postgresql() as url:
        yield url


def test_two_jobs_on_postgresql_survive_a_killed_trial(domains, postgres_url):
    overrides = {"tune__jobs": 2, "tune__storage": postgres_url, "train__steps": 60}
    params, dataset = prepare_study(domains, **overrides)
    tracker, killed_ids = Tracker("folders"), []

    def kill_one_trial():
        query, deadline = "tags.setting = 'trial' and status = 'RUNNING'", time.monotonic() + 120
        while not killed_ids and time.monotonic() < deadline:
            children = {child.pid: child for child in psutil.Process().children(recursive=True)}
            for run in tracker.client.search_runs([tracker.experiment_id], query, max_results=1):
                if child := children.get(int(run.data.tags["process"].partition("@")[0])):
                    child.kill()
                    killed_ids.append(run.info.run_id)
            time.sleep(0.05)

    threading.Thread(target=kill_one_trial, daemon=True).start()
    record = run_study(params, dataset)
    assert tracker.get_status(killed_ids[0]) in ("KILLED", "FINISHED")  # a retry may resume it
    assert not tracker.client.search_runs([tracker.experiment_id], "status = 'RUNNING'")
    assert [trial["number"] for trial in record["trials"]] == [0, 1, 2]
    assert record["trials"][0]["settings"] == CURRENT
    trials = optuna.load_study(study_name=record["study"], storage=postgres_url).trials
    assert {trial.state for trial in trials} == {TrialState.COMPLETE, TrialState.FAIL}
    assert not Path("optuna.db").exists()


def test_a_study_opens_in_the_dashboard(domains, in_process):
    from optuna_dashboard import wsgi
    from werkzeug.test import Client

    record = run_study(*prepare_study(domains, tune__trials=1))
    response = Client(wsgi("sqlite:///optuna.db")).get("/api/studies/1").json
    assert (response["name"], len(response["trials"])) == (record["study"], 1)


def test_adapt_uses_a_study_of_plain_directories(domains, in_process, tiny_weights, monkeypatch):
    monkeypatch.setattr(
        "amean.commands.auto_config.choose_schedule", lambda *_: {"train.steps": 20}
    )
    source, target = str(domains / "black"), str(domains / "red")
    options = ["--backbone", TINY, "--weights", str(tiny_weights), "--objective", "reference"]
    arguments = ["tune", source, target, "--trials", "2", "--study", "mine", *options]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    name = f"mine-{TINY}-frozen-source-amean-reference"
    assert f"--study {name}" in output
    study = optuna.load_study(study_name=name, storage="sqlite:///optuna.db")
    assert all(0 <= trial.user_attrs["scores"]["reference"] <= 1 for trial in study.trials)
    assert load_study_result(name) == load_study_result("mine")

    amean.adapt(source, target, "model", study="mine", track=False)
    settings = read_json(Path("model/model.json"))["settings"]
    assert load_study_result(name).settings.items() <= settings.items()
    assert (settings["method"], settings["backbone"]) == ("amean", f"{TINY}-frozen")
    with pytest.raises(ConfigError, match=f"no such finished study among: {name}"):
        amean.adapt(source, target, "other", study="yours", track=False)


def get_ranges(space, **overrides):
    params = write_params(Path(), "", tune__space=space, **overrides)
    resolved = resolve_space(params, build_tuning_run(params, ["black", "red", "blue"], None))
    return {name: dimension.extremes for name, dimension in resolved.items()}


def test_ranges_follow_the_defaults_and_the_schedule():
    space = {
        "amean.vat_radius": {"low": 0.5, "high": 2, "relative": True},
        "amean.refresh_every": {"low": 0.1, "high": 3, "relative": "steps"},
        "amean.gamma": {"low": 0, "high": 1},
    }
    defaults = {"presets__folders__defaults": {"quick": {"amean.vat_radius": 2}}}
    ranges = get_ranges(space, amean__vat_radius=9, train__steps=150, **defaults)
    assert repr([*ranges.values()]) == "[[1.0, 4.0], [15, 150], [0.0, 1.0]]"
    with pytest.raises(ConfigError, match=r"tune\.space\.amean\.k: must be at least 1"):
        get_ranges({"amean.k": {"low": 0, "high": 2}})


def test_a_setting_that_cannot_act_is_not_tuned():
    space = {name: {"low": 200, "high": 900} for name in ("amean.refresh_every", "amean.gamma")}
    space["amean.vat_radius"] = {"low": 1, "high": 2}
    assert [*get_ranges(space, train__steps=150)] == ["amean.gamma", "amean.vat_radius"]
    assert [*get_ranges(space, train__steps=1000, amean__partition="none")] == ["amean.vat_radius"]


def test_the_current_settings_stay_unless_clearly_beaten():
    assert select_best_trial({0: 0.80, 1: 0.805, 2: 0.7}, margin=0.01) == 0
    assert select_best_trial({0: 0.80, 1: 0.82, 2: 0.83}, margin=0.01) == 2
