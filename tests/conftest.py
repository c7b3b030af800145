import os
import shutil

import pytest
import torch
from hypothesis import settings

from amean.errors import AmeanError
from tests import helpers

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_stores(tmp_path_factory):
    """No test reads or writes the user's cache, MLflow store or studies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AMEAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "DVC_ROOT", "AMEAN_STORAGE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _seeded_in_own_directory(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    """`<domain>/<class>/*.png`: three classes of bars, on three backgrounds."""
    root = tmp_path_factory.mktemp("domains")
    helpers.write_domains(root)
    return root


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A weights file for timm's smallest ResNet, so that tests download nothing."""
    import timm
    from safetensors.torch import save_file

    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(helpers.TINY).state_dict(), file)
    return file


@pytest.fixture
def in_process(monkeypatch):
    """Run jobs in the test's process, which saves the start of a worker."""

    def run_jobs(function, jobs, devices, report_progress):
        for job in jobs:
            try:
                function(job, devices[0], report_progress)
            except AmeanError as error:
                yield job, error
            else:
                yield job, None

    monkeypatch.setattr("amean.executors.dispatch.run_jobs", run_jobs)


@pytest.fixture(scope="session")
def empty_mlflow_store(tmp_path_factory):
    from amean.runs.mlflow_store import StoreClient

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    StoreClient(f"sqlite:///{path}")
    return path


@pytest.fixture
def mlflow_store(empty_mlflow_store, tmp_path):
    """An empty `mlflow.db` in the working directory. Creating the schema takes seconds."""
    shutil.copy(empty_mlflow_store, tmp_path)
