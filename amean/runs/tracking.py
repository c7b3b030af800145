"""The lifecycle of MLflow runs: start, resume, end, and termination after a kill."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any

import psutil

from amean.errors import RunNotFoundError, TrainingStopped
from amean.files import read_json, write_json
from amean.runs import project
from amean.runs.failure_guard import FailureGuard
from amean.runs.mlflow_store import StoreClient, entities, get_tracking_uri, lock_store
from amean.runs.run_logger import RunLogger, replace_surrogates

_LINKS_FILE = "mlflow.json"
_PAGE_SIZE = 100
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


class Tracker:
    """An experiment in `MLFLOW_TRACKING_URI`, or in the project's `mlflow.db`.

    A failure of the store is a warning: the methods then return None, or do nothing.
    """

    client: StoreClient
    """Unset if the store could not be opened. Its methods raise."""

    def __init__(self, experiment: str) -> None:
        self.experiment, self._guard = resolve_experiment_name(experiment), FailureGuard()
        self.experiment_id = self._guard.try_call(self._open_store)

    def _try_call[T](self, function: Callable[[], T]) -> T | None:
        return self._guard.try_call(function) if self.experiment_id else None

    def _open_store(self) -> str:
        self.client = StoreClient(get_tracking_uri())
        with lock_store(self.client.uri):
            return self._open_experiment()

    def _open_experiment(self) -> str:
        is_default_store = not os.environ.get("MLFLOW_TRACKING_URI")
        location = (project.get_root() / "mlartifacts").as_uri() if is_default_store else None
        if existing := self.client.get_experiment_by_name(self.experiment):
            if existing.lifecycle_stage == "deleted":
                self.client.restore_experiment(existing.experiment_id)
            previous = existing.artifact_location
            if location in (None, previous) or not re.fullmatch("file:.*/mlartifacts", previous):
                return str(existing.experiment_id)
            # The project was moved or copied, and MLflow cannot change an artifact location.
            name = f"{self.experiment} (before move {existing.experiment_id})"
            self.client.rename_experiment(existing.experiment_id, name)
        return str(self.client.create_experiment(self.experiment, location, _EXPERIMENT_TAGS))

    def terminate_orphaned_runs(self) -> None:
        """Mark as KILLED each of amean's runs whose process on this host has exited."""
        host = socket.gethostname()
        self._terminate_runs(lambda tags: tags["host"] == host and not _is_alive(tags["process"]))

    def terminate_batch(self, batch: str) -> None:
        """Mark as KILLED the runs that a finished Slurm submission left running."""
        self._terminate_runs(lambda tags: tags.get("batch") == batch)

    def _terminate_runs(self, is_orphaned: Callable[[Mapping[str, str]], bool]) -> None:
        def terminate_matches() -> None:
            experiments = _collect_pages(self.client.search_experiments)
            for ids in batched((item.experiment_id for item in experiments), _PAGE_SIZE):
                search = partial(self.client.search_runs, list(ids), "status = 'RUNNING'")
                for run in _collect_pages(search):
                    if _is_our_run(run.data.tags) and is_orphaned(run.data.tags):
                        self.client.set_terminated(run.info.run_id, "KILLED")

        self._try_call(terminate_matches)

    def get_status(self, run_id: str | None) -> str | None:
        """Return None unless the run is an undeleted run of this experiment."""
        return self._try_call(lambda: self._fetch_status(run_id))

    def _fetch_status(self, run_id: str | None) -> str | None:
        try:
            info = self.client.get_run(run_id).info if run_id else None
        except RunNotFoundError:
            return None
        if info and (info.experiment_id, info.lifecycle_stage) == (self.experiment_id, "active"):
            return str(info.status)
        return None

    def has_finished_run(self, key: str) -> bool:
        """Whether a FINISHED run has this digest as its tag `key`."""
        query = f"tags.key = '{key}' and status = 'FINISHED'"
        return bool(self._try_call(lambda: self.client.search_runs([self.experiment_id], query)))

    def get_logger(self, run_id: str | None) -> RunLogger | None:
        """Return a logger that adds to an existing run, and leaves its status unchanged."""
        if not (run_id and self.get_status(run_id)):
            return None
        return self._try_call(lambda: RunLogger(self.client, run_id))

    @contextmanager
    def open_run(
        self,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        resume_id: str | None = None,
    ) -> Iterator[RunLogger | None]:
        """Start a run, or resume `resume_id`. The block's outcome sets the final status."""
        logger = self._try_call(lambda: self._start_run(name, tags, resume_id))
        if logger is None:
            yield None
            return
        status, message = "KILLED", None
        try:
            logger.log_params(params)
            yield logger
            status = "FINISHED"
        except TrainingStopped as reason:
            status = "FINISHED"
            logger.set_tag("pruned", str(reason))
            raise
        except Exception as error:
            status, message = "FAILED", str(error)
            raise
        finally:
            logger.end_run(status, message)

    def _start_run(self, name: str, tags: Mapping[str, str], resume_id: str | None) -> RunLogger:
        owner = {"host": socket.gethostname(), "process": _get_process_tag(os.getpid())}
        if project.BATCH_VARIABLE in os.environ:
            owner["batch"] = os.environ[project.BATCH_VARIABLE]
        if resume_id and self._fetch_status(resume_id):
            self.client.log_batch(resume_id, tags=[entities.RunTag(*tag) for tag in owner.items()])
            self.client.update_run(resume_id, "RUNNING")
            return RunLogger(self.client, resume_id)
        all_tags = {**tags, **owner, **_get_source_tags()}
        encodable = {key: replace_surrogates(value) for key, value in all_tags.items()}
        run_name = replace_surrogates(name)[:250]
        run = self.client.create_run(self.experiment_id, tags=encodable, run_name=run_name)
        return RunLogger(self.client, run.info.run_id)

    @contextmanager
    def open_linked_run(
        self, directory: Path, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Iterator[RunLogger | None]:
        """Like `open_run`, but resume the run that `directory` is linked to, and link a new one."""
        links = _read_links(directory)
        with self.open_run(name, params, tags, links.get(self.experiment)) as logger:
            if logger:
                write_json(directory / _LINKS_FILE, links | {self.experiment: logger.run_id})
            yield logger


def resolve_experiment_name(default: str) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or default


def get_linked_run_id(directory: Path, experiment: str) -> str | None:
    """Return the ID of the MLflow run that was last started for a run directory."""
    return _read_links(directory).get(resolve_experiment_name(experiment))


def _collect_pages(search: Callable[..., Any]) -> list[Any]:
    """Return all results of a paged search. A change between pages would shift their offsets."""
    page = search(max_results=_PAGE_SIZE)
    results = list(page)
    while page.token:
        results += (page := search(max_results=_PAGE_SIZE, page_token=page.token))
    return results


def _read_links(directory: Path) -> dict[str, str]:
    path = directory / _LINKS_FILE
    return dict(read_json(path)) if path.exists() else {}


def _get_process_tag(pid: int) -> str:
    """Return `PID@START_TIME`, which distinguishes a process from a later one with its PID."""
    try:
        process = psutil.Process(pid)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return "" if is_zombie else f"{pid}@{process.create_time() - psutil.boot_time():.0f}"
    except psutil.NoSuchProcess:
        return ""


def _is_our_run(tags: Mapping[str, str]) -> bool:
    has_process_tag = re.fullmatch(r"\d+@\d+", tags.get("process", ""))
    return bool(has_process_tag) and {"host", "setting"} <= tags.keys()


def _is_alive(process_tag: str) -> bool:
    return process_tag == _get_process_tag(int(process_tag.partition("@")[0]))


def _get_source_tags() -> dict[str, str]:
    """Return the command, the DVC experiment and the git state that a new run comes from."""
    stage = os.environ.get("DVC_STAGE")
    command = f"dvc repro {stage}" if stage else Path(sys.argv[0]).name or "python"
    tags = {"mlflow.source.name": command, "mlflow.source.type": "LOCAL"}
    if experiment := os.environ.get("DVC_EXP_NAME"):
        tags["dvc_experiment"] = experiment
    return tags | _get_git_tags(Path.cwd())


@cache
def _get_git_tags(directory: Path) -> dict[str, str]:
    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, cwd=directory, text=True, stderr=subprocess.PIPE)

    try:
        commit = run_git("rev-parse", "HEAD").strip()
        is_dirty = bool(run_git("status", "--porcelain", "--", "*.py"))
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {"mlflow.source.git.commit": commit, "uncommitted_code": str(is_dirty).lower()}
