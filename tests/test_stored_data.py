"""What earlier releases stored opens with the same predictions. See `fixtures/README.md`."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import pytest

import amean
from amean.commands.tune import tune_project
from amean.config.loading import load_params
from amean.files import read_json
from amean.pipeline.resolution import validate_methods, validate_runs
from amean.runs.mlflow_store import open_existing_store
from amean.runs.tracking import get_linked_run_id
from tests.helpers import FIXTURES, read_csv


@pytest.fixture(autouse=True)
def _unpacked_fixtures(tmp_path):
    for archive in FIXTURES.glob("*.tar.xz"):
        shutil.unpack_archive(archive, tmp_path)


def assert_predictions(labels, confidences, expected_path):
    expected = read_csv(expected_path)
    assert list(labels) == [row["label"] for row in expected]
    assert list(confidences) == pytest.approx([float(r["confidence"]) for r in expected], abs=1e-3)


def assert_model_predicts(reference, images, expected_path):
    predictions = list(amean.predict(reference, images, device="cpu", precision="fp32"))
    labels, confidences = [p.label for p in predictions], [p.confidence for p in predictions]
    assert_predictions(labels, confidences, expected_path)


@pytest.mark.parametrize("name", ["scratch", "frozen", "calibrated", "frozen_3", "quicknet_3"])
def test_a_model_directory(name):
    assert_model_predicts(name, "images", f"{name}/expected.csv")


def test_an_mlflow_model(monkeypatch):
    assert_model_predicts("mlflow_model", "images", "project/expected.csv")
    monkeypatch.setattr("sys.path", list(sys.path))  # MLflow prepends the model's code
    paths = sorted(map(str, Path("images").iterdir()))
    labels = mlflow.pyfunc.load_model("mlflow_model").predict(paths).label
    assert list(labels) == [row["label"] for row in read_csv("project/expected.csv")]


def test_a_pipeline_run_by_its_mlflow_id(monkeypatch):
    monkeypatch.chdir("project")
    (record,) = read_json(Path("runs/folders/amean.json")).values()
    run_id = get_linked_run_id(Path(".runs", record["key"]), "folders")
    assert_model_predicts(run_id, "../images", "expected.csv")
    history = open_existing_store().get_metric_history(run_id, "accuracy/pooled")
    assert {str(point.step): point.value for point in history} == record["curves"][
        "accuracy/pooled"
    ]


def test_a_finished_study_gives_its_result_and_is_not_continued(monkeypatch, in_process):
    monkeypatch.chdir("project")
    expected, params = read_json(Path("runs/folders/tune-black.json")), load_params()
    record = tune_project(params, "black", accept_other_code=True)
    assert {key: record[key] for key in expected} == expected
    params = replace(params, tune=replace(params.tune, trials=1))
    assert tune_project(params, "black")["study"] == expected["study"] + "-2"


def test_the_default_params():
    params = load_params(FIXTURES / "params.yaml")
    validate_methods(params)
    validate_runs(params, ["mnist", "uci"])
    assert list(params.presets) == [
        "digits_mini",
        "digit_five",
        "office31",
        "office_home",
        "folders",
    ]
