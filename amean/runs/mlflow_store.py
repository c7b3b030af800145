"""Open an MLflow store without corrupting it, and without migrating another tool's database."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
# MLflow's default of 7 retries blocks for four minutes on an unreachable server.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")

import sqlalchemy
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient
from mlflow import entities as entities
from mlflow.artifacts import download_artifacts
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from amean.errors import AmeanError, RunNotFoundError
from amean.files import compute_digest, get_cache_directory, write_atomically
from amean.runs import project

_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_CLIENT_PACKAGES = {
    "azure": "azure-storage-blob azure-identity",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "psycopg2": "psycopg2-binary",
}
"""The packages that provide a module, where the names differ."""
_verified_uris: set[str] = set()


def get_tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or project.get_database_url("mlflow.db")


def lock_store(uri: str) -> FileLock:
    """Serialise the creation of the schema and of experiments between local processes."""
    return FileLock(get_cache_directory() / f"mlflow-{compute_digest(uri)}.lock")


class StoreClient:
    """An `MlflowClient` whose failures are `AmeanError`s that name the store."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        with _translate_errors(uri):
            if uri.startswith(_DATABASE_SCHEMES):
                with lock_store(uri):
                    _prepare_database(uri)
            self._client = MlflowClient(uri, uri)

    def download_uri(self, uri: str, directory: Path) -> Path:
        with _translate_errors(self.uri):
            path = download_artifacts(
                uri, dst_path=str(directory), tracking_uri=self.uri, registry_uri=self.uri
            )
        return Path(path)

    def __getattr__(self, name: str) -> Any:
        return _translate_errors(self.uri)(getattr(self._client, name))


def open_existing_store() -> StoreClient:
    """Open the store for reading. Unlike `StoreClient`, this never creates `mlflow.db`."""
    if not (os.environ.get("MLFLOW_TRACKING_URI") or (project.get_root() / "mlflow.db").exists()):
        raise AmeanError(
            f"{project.get_root()} has no mlflow.db: run this from the project's root, or set "
            "MLFLOW_TRACKING_URI"
        )
    return StoreClient(get_tracking_uri())


@contextmanager
def _translate_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except AmeanError:
        raise
    except Exception as error:  # the client libraries of the stores share no base class
        missing = getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
        message = _redact_passwords(f"MLflow store {uri}: {_describe_error(error)}")
        raise (RunNotFoundError if missing else AmeanError)(message) from error


def _describe_error(error: Exception) -> str:
    """MLflow imports a store's client library on first use, and does not depend on it."""
    for cause in (error, error.__cause__, error.__context__):
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            module = cause.name.partition(".")[0]
            package = _CLIENT_PACKAGES.get(module, module)
            return f"its client library is not installed: run `pip install {package}`"
    return str(error).partition("\n")[0] or type(error).__name__


def _redact_passwords(text: str) -> str:
    return re.sub(r"(://[^/:\s]*):[^/\s]*@", r"\1:***@", text)


def _prepare_database(uri: str) -> None:
    """MLflow migrates, in place, any database that lacks one of its tables, so check first."""
    url = sqlalchemy.make_url(uri)
    path = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
    if path and not (path.exists() and path.stat().st_size):
        # MLflow's migrations are not transactional, so an interrupted creation would be corrupt.
        with write_atomically(path) as temporary_path:
            temporary_uri = url.set(database=str(temporary_path)).render_as_string()
            SqlAlchemyStore(temporary_uri, str(path.with_name("mlartifacts"))).engine.dispose()
    elif uri not in _verified_uris:
        _require_current_schema(url, path)
    _verified_uris.add(uri)


def _require_current_schema(url: sqlalchemy.URL, path: Path | None) -> None:
    migrations = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
        tables = sqlalchemy.inspect(connection).get_table_names()
        if revision == migrations.get_current_head() or not tables:
            return
        is_older = revision in {script.revision for script in migrations.walk_revisions()}
        can_migrate = is_older and _has_only_our_runs(connection)
    if not (path and can_migrate):
        raise AmeanError(
            f"{path or url} has another MLflow version's schema, and was left unchanged. Set "
            "MLFLOW_TRACKING_URI to another store, or upgrade this one with `mlflow db upgrade`."
        )
    with write_atomically(path) as temporary_path:
        shutil.copyfile(path, temporary_path)
        temporary_uri = url.set(database=str(temporary_path)).render_as_string()
        command = [sys.executable, "-m", "mlflow", "db", "upgrade", temporary_uri]
        if subprocess.run(command).returncode:
            raise AmeanError(f"`mlflow db upgrade` failed on a copy of {path}")


def _has_only_our_runs(connection: sqlalchemy.Connection) -> bool:
    our_runs = "SELECT count(*) FROM tags WHERE key = 'process' AND value LIKE '%@%'"
    queries = (our_runs, "SELECT count(*) FROM runs")
    own_count, run_count = (connection.exec_driver_sql(query).scalar_one() for query in queries)
    return bool(0 < own_count == run_count)
