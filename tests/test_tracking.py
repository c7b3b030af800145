"""The MLflow store survives interruptions, and another tool's store and runs stay untouched."""

import shutil
import socket
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory

from amean.errors import AmeanError
from amean.runs import mlflow_store as store_module
from amean.runs.tracking import Tracker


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


def test_another_tools_older_store_is_not_migrated(mlflow_store):
    tracker = Tracker("experiment")
    tracker.client.create_run(tracker.experiment_id)
    set_previous_schema_revision()
    content = Path("mlflow.db").read_bytes()
    with pytest.raises(AmeanError, match=r"another MLflow version's schema.*--no-track"):
        Tracker("adapt")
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


def test_only_our_own_dead_runs_are_terminated(mlflow_store):
    tracker, host = Tracker("experiment"), {"host": socket.gethostname()}
    ours = host | {"setting": "btda", "process": "1@99999999999"}
    tag_sets = [host, host | {"process": "trainer"}, ours | {"host": "another"}, ours]
    runs = [tracker.client.create_run(tracker.experiment_id, tags=tags) for tags in tag_sets]
    tracker.terminate_orphaned_runs()
    assert [tracker.get_status(run.info.run_id) for run in runs] == ["RUNNING"] * 3 + ["KILLED"]


def test_a_full_or_corrupt_store_is_named(mlflow_store):
    def limit_pages(connection, cursor, *arguments):
        cursor.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk

    tracker = Tracker("experiment")
    params = {f"name{index}": "x" * 5000 for index in range(50)}
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", limit_pages)
    try:
        with pytest.raises(AmeanError, match=r"mlflow\.db.*disk is full"):
            tracker.open_run("run", params, {}).__enter__()
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", limit_pages)
    Path("mlflow.db").write_bytes(b"not a database" * 100)
    store_module._verified_uris.clear()
    with pytest.raises(AmeanError, match=r"mlflow\.db.*not a database"):
        Tracker("experiment")
