import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import amean
from amean.errors import AmeanError
from amean.files import read_json
from amean.pipeline.execution import run_pending_jobs
from amean.pipeline.preparation import prepare
from amean.pipeline.record_encoding import decode_predictions
from amean.runs.mlflow_store import MlflowClient
from amean.runs.tracking import Tracker, get_linked_run_id
from tests.helpers import build_job, prepare_project, run_and_read_weights, write_params

pytestmark = pytest.mark.usefixtures("mlflow_store")


def get_run_id(job):
    return get_linked_run_id(job.directory, "folders")


@pytest.mark.parametrize("method", ["amean", "amean_plus"])
def test_shuffled_target_class_and_domain_labels_give_identical_weights(method, domains):
    params, dataset = prepare_project(domains, amean__refresh_every=6)
    first = build_job(params, method)
    weights = run_and_read_weights(first)
    target, rng = dataset.get_indices(["blue", "red"]), np.random.default_rng(0)
    for name in ("labels.npy", "tags.npy"):
        values = np.load(dataset.directory / name)
        values[target] = rng.permutation(values[target])
        np.save(dataset.directory / name, values)
    second = build_job(params, method)
    assert run_and_read_weights(second) == weights
    assert read_json(first.record_path)["scores"] != read_json(second.record_path)["scores"]


def test_a_class_that_only_the_target_has_changes_no_weight(domains):
    shutil.copytree(domains, "domains")
    first = build_job(prepare_project("domains")[0], "revgrad")
    weights = run_and_read_weights(first)
    Path("domains/red/down").rename("domains/red/a new class")
    second = build_job(prepare_project("domains")[0], "revgrad")
    assert (run_and_read_weights(second), second.key != first.key) == (weights, True)


def test_a_run_is_logged_with_its_inputs_and_artifacts_and_loads_by_its_id(domains, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "some-name")
    params, dataset = prepare_project(domains, amean__refresh_every=6, precision="fp32")
    job = build_job(params)
    run_and_read_weights(job)
    client, run_id = Tracker("folders").client, get_run_id(job)
    run = client.get_run(run_id)
    tags = {"method": "amean", "setting": "btda", "source": "black", "dvc_experiment": "some-name"}
    assert tags.items() <= run.data.tags.items()
    differences = "refresh_every=6, steps=12, batch_size=6, evaluations=2"
    assert run.info.run_name == f"[{differences}] amean btda lenet from black #0"
    assert {"seed", "data", "amean.gamma", "train.lr"} <= run.data.params.keys()
    assert {item.dataset.name for item in run.inputs.dataset_inputs} == {"black", "blue, red"}
    artifacts = {item.path for item in client.list_artifacts(run_id)}
    assert artifacts == {"settings.json", "confusion_matrix.csv", "model"}
    for name, steps in {"cluster_size/0": [0, 6], "accuracy/pooled": [6, 12]}.items():
        assert [point.step for point in client.get_metric_history(run_id, name)] == steps
    assert len(client.get_metric_history(run_id, "loss/class")) == 12

    recorded = decode_predictions(read_json(job.record_path)["predictions"])
    in_red = dataset.get_domain_labels(dataset.get_indices(["blue", "red"], test=True)) == 2
    expected = sorted(dataset.classes[index] for index in recorded[in_red])
    client.create_registered_model("bars")
    client.create_model_version("bars", f"{run.info.artifact_uri}/model", run_id)

    def predict_labels(reference):
        return sorted(p.label for p in amean.predict(reference, domains / "red", precision="fp32"))

    assert predict_labels(run_id) == expected
    weights = (job.directory / "network.safetensors").read_bytes()
    (job.directory / "network.safetensors").write_bytes(weights[:-1000] + bytes(1000))
    with pytest.raises(AmeanError, match=r"network\.safetensors is damaged"):
        predict_labels(run_id)
    shutil.rmtree(".runs")
    for reference in (run_id, f"runs:/{run_id}/model", "models:/bars/1"):
        assert predict_labels(reference) == expected
    with pytest.raises(AmeanError, match="not found"):
        predict_labels("0" * 32)


def test_a_failed_run_discards_no_other(domains, in_process):
    params, _ = prepare_project(domains, baselines__revgrad__domain_weight=1e39)
    jobs = [build_job(params, "revgrad"), build_job(params, "source_only", "source_only")]
    with pytest.raises(AmeanError, match=r"(?s)1 run.*revgrad btda.*'domain' became inf at step 7"):
        run_pending_jobs(params, jobs)
    assert [Tracker("folders").get_status(get_run_id(j)) for j in jobs] == ["FAILED", "FINISHED"]
    assert jobs[1].record_path.exists()


@pytest.mark.parametrize(
    ("failing_call", "expected_status"),
    [
        ("get_experiment_by_name", None),
        ("create_run", None),
        ("log_batch", "FAILED"),
        ("log_artifact", "FAILED"),
        ("set_terminated", "RUNNING"),
    ],
)
def test_a_tracking_failure_changes_no_weight_and_is_repaired_by_the_next_command(
    failing_call, expected_status, domains, in_process, monkeypatch, capsys
):
    params, _ = prepare_project(domains, train__steps=2)
    job = build_job(params, "source_only", "source_only")
    expected_weights = run_and_read_weights(job)
    shutil.rmtree(job.directory)
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, failing_call, Mock(side_effect=OSError("413 Too Large")))
        run_pending_jobs(params, [job])
    assert "413 Too Large" in capsys.readouterr().err
    assert (job.directory / "network.safetensors").read_bytes() == expected_weights
    assert Tracker("folders").get_status(get_run_id(job)) == expected_status

    monkeypatch.delattr("amean.pipeline.runner.run_training")
    run = run_pending_jobs(params, [job]).client.get_run(get_run_id(job))
    assert (run.info.status, "error" in run.data.tags) == ("FINISHED", False)
    assert ("loss/class" in run.data.metrics, "train.lr" in run.data.params) == (True, True)


CRASH_SCRIPT = """
import os, signal
import amean.training.loop
from amean.config.loading import load_params
from amean.methods.amean import Amean
from tests.helpers import build_job, run_and_read_weights

amean.training.loop.CHECKPOINT_SECONDS = 0
refresh = Amean.refresh
crash = lambda: os.kill(os.getpid(), signal.SIGKILL)
Amean.refresh = lambda self, step: crash() if step else refresh(self, step)
run_and_read_weights(build_job(load_params()))
"""


def test_a_run_killed_in_a_refresh_resumes_in_a_moved_project(tmp_path, domains, monkeypatch):
    Path("original").mkdir()
    shutil.move("mlflow.db", "original")
    monkeypatch.chdir("original")
    params, _ = prepare_project(domains, amean__refresh_every=6)
    shutil.copytree(".", "../uninterrupted")
    assert subprocess.run([sys.executable, "-c", CRASH_SCRIPT]).returncode == -signal.SIGKILL
    killed_id, tracker = get_run_id(build_job(params)), Tracker("folders")
    assert tracker.get_status(killed_id) == "RUNNING"
    tracker.terminate_orphaned_runs()
    assert tracker.get_status(killed_id) == "KILLED"
    Path.cwd().rename(tmp_path / "moved")

    job, tracker = build_job(params), Tracker("folders")
    assert (job.directory / "checkpoint.pt").exists()
    weights, record, run_id = run_and_read_weights(job), read_json(job.record_path), get_run_id(job)
    assert tracker.get_status(run_id) == "FINISHED"
    steps = [point.step for point in tracker.client.get_metric_history(run_id, "loss/class")]
    assert sorted(steps) == list(range(1, 13))
    assert "/moved/mlartifacts/" in tracker.client.get_run(run_id).info.artifact_uri
    assert not (job.directory / "checkpoint.pt").exists()
    assert not (tmp_path / "original").exists()

    monkeypatch.chdir(tmp_path / "uninterrupted")
    job = build_job(params)
    assert run_and_read_weights(job) == weights
    assert read_json(job.record_path) | {"seconds": 0} == record | {"seconds": 0}


def test_a_terminated_stage_leaves_no_run_running(tmp_path, domains):
    params = write_params(tmp_path, domains, train__steps=1_000_000)
    prepare(params)
    job = build_job(params, "source_only", "source_only")
    stage = subprocess.Popen([sys.executable, "-m", "stages.train", "folders", "source_only"])
    while stage.poll() is None and not get_run_id(job):
        time.sleep(0.2)
    os.kill(stage.pid, signal.SIGTERM)
    assert stage.wait() == 128 + signal.SIGTERM
    assert Tracker("folders").get_status(get_run_id(job)) == "KILLED"
