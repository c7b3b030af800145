"""The MLflow store survives interruptions, and another tool's store and runs stay untouched."""

import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from unittest.mock import Mock

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory

import amean
from amean.errors import AmeanError
from amean.runs import mlflow_store as store_module
from amean.runs.tracking import Tracker, get_linked_run_id


def execute_sql(statement, path="mlflow.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def set_previous_schema_revision():
    scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    previous = list(scripts.walk_revisions())[1].revision
    execute_sql(f"UPDATE alembic_version SET version_num = '{previous}'")
    store_module._verified_uris.clear()


def test_an_interrupted_creation_leaves_no_store(empty_mlflow_store):
    def interrupt(connection, cursor, statement, *arguments):
        if "CREATE TABLE logged_models" in statement:
            raise KeyboardInterrupt

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            Tracker("experiment")
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    assert not Path("mlflow.db").exists()
    with (tracker := Tracker("experiment")).open_run("run", {}, {}) as logger:
        pass
    assert tracker.get_status(logger.run_id) == "FINISHED"


def test_another_tools_older_store_is_not_migrated(mlflow_store, capsys):
    tracker = Tracker("experiment")
    tracker.client.create_run(tracker.experiment_id)
    set_previous_schema_revision()
    content = Path("mlflow.db").read_bytes()
    assert Tracker("adapt").experiment_id is None
    assert "another MLflow version's schema" in capsys.readouterr().err
    assert Path("mlflow.db").read_bytes() == content


def test_our_own_older_store_is_migrated_on_a_copy(mlflow_store, monkeypatch):
    def upgrade(command):
        assert command[-4:-1] == ["mlflow", "db", "upgrade"]
        assert Path("mlflow.db").read_bytes() == outdated
        shutil.copyfile("current.db", sqlalchemy.make_url(command[-1]).database)
        return type("Process", (), {"returncode": 0})

    with Tracker("experiment").open_run("run", {}, {}) as logger:
        pass
    shutil.copyfile("mlflow.db", "current.db")
    set_previous_schema_revision()
    outdated = Path("mlflow.db").read_bytes()
    monkeypatch.setattr(store_module.subprocess, "run", upgrade)
    assert Tracker("experiment").get_status(logger.run_id) == "FINISHED"
    assert Path("mlflow.db").read_bytes() == Path("current.db").read_bytes()


def test_only_our_own_dead_runs_are_terminated_on_any_page(mlflow_store, monkeypatch):
    monkeypatch.setattr("amean.runs.tracking._PAGE_SIZE", 1)
    tracker, host = Tracker("experiment"), {"host": socket.gethostname()}
    ours = host | {"setting": "btda", "process": "1@99999999999"}
    tag_sets = [host, host | {"process": "trainer"}, ours | {"host": "another"}, ours, ours]
    runs = [tracker.client.create_run(tracker.experiment_id, tags=tags) for tags in tag_sets]
    Tracker("newer experiment").terminate_orphaned_runs()
    statuses = [tracker.get_status(run.info.run_id) for run in runs]
    assert statuses == ["RUNNING"] * 3 + ["KILLED"] * 2


def test_a_full_or_corrupt_store_is_named(mlflow_store, capsys):
    def limit_pages(connection, cursor, *arguments):
        cursor.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk

    tracker = Tracker("experiment")
    params = {f"name{index}": "x" * 5000 for index in range(50)}
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", limit_pages)
    try:
        with tracker.open_run("run", params, {}):
            assert re.search(r"mlflow\.db.*disk is full", capsys.readouterr().err)
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", limit_pages)
    Path("mlflow.db").write_bytes(b"not a database" * 100)
    store_module._verified_uris.clear()
    with Tracker("experiment").open_run("run", {}, {}) as logger:
        assert logger is None
    assert re.search(r"mlflow\.db.*not a database", capsys.readouterr().err)


def test_the_environment_names_the_experiment(mlflow_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/name/amean")
    with (tracker := Tracker("adapt")).open_linked_run(Path(), "run", {}, {}) as logger:
        assert get_linked_run_id(Path(), "adapt") == logger.run_id
    assert tracker.client.get_experiment(tracker.experiment_id).name == "/Users/name/amean"


def test_a_rejected_upload_leaves_the_output_of_an_untracked_run(
    mlflow_store, domains, monkeypatch, capsys
):
    log_artifact = store_module.MlflowClient.log_artifact

    def reject_weights(client, run_id, path, artifact_directory):
        if path.endswith(".safetensors"):
            raise OSError("413 Request Entity Too Large")
        log_artifact(client, run_id, path, artifact_directory)

    monkeypatch.setattr(store_module.MlflowClient, "log_artifact", reject_weights)
    options = {"method": "source_only", "backbone": "lenet", "steps": 2, "device": "cpu"}
    for name in ("tracked", "untracked"):
        amean.adapt(domains / "black", domains / "red", name, track=name == "tracked", **options)
    assert "413 Request Entity Too Large" in capsys.readouterr().err
    for name in ("model.safetensors", "predictions.csv"):
        assert Path("tracked", name).read_bytes() == Path("untracked", name).read_bytes()
    tracker = Tracker("adapt")
    (run,) = tracker.client.search_runs([tracker.experiment_id])
    assert (run.info.status, "413" in run.data.tags["error"]) == ("FAILED", True)
    artifacts = {item.path for item in tracker.client.list_artifacts(run.info.run_id)}
    assert {"predictions.csv", "report.html"} <= artifacts


def test_a_missing_client_library_is_named_once(mlflow_store, monkeypatch, capsys):
    for module in ("boto3", "botocore"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').resolve()}")
    Tracker("other").client.create_experiment("remote", "s3://bucket/prefix")
    with (tracker := Tracker("remote")).open_run("run", {}, {}) as logger:
        for name in ("first.json", "second.json"):
            logger.attach_json(name, {})
    assert capsys.readouterr().err.count("pip install boto3") == 1
    assert tracker.get_status(logger.run_id) == "FAILED"
    with pytest.raises(AmeanError, match="pip install boto3"):
        tracker.client.download_uri(f"runs:/{logger.run_id}/model", Path())


def test_metrics_survive_an_outage_that_is_not_polled(mlflow_store, monkeypatch, capsys):
    failing_call = Mock(side_effect=ConnectionError("http://name:secret@host/api refused"))
    with (tracker := Tracker("experiment")).open_run("run", {}, {}) as logger:
        with monkeypatch.context() as patch:
            patch.setattr(store_module.MlflowClient, "log_batch", failing_call)
            for step in range(5):
                logger.log_metrics(step, {"loss": step})
                logger.flush()
        assert failing_call.call_count == 2
    assert "http://name:***@host/api refused" in capsys.readouterr().err
    assert tracker.get_status(logger.run_id) == "FINISHED"
    assert len(tracker.client.get_metric_history(logger.run_id, "loss")) == 5
