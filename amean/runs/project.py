"""The paths of a project's files."""

import os
from pathlib import Path

from amean.errors import AmeanError

RECORD_FILE, WEIGHTS_FILE = "record.json", "network.safetensors"
BATCH_VARIABLE = "AMEAN_BATCH"
"""Names the Slurm submission that a process belongs to."""


def get_root() -> Path:
    """Return the project's root, also while DVC runs an experiment in a temporary copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def get_database_url(name: str) -> str:
    """Return the URL of a SQLite file in the project's root."""
    from sqlalchemy import URL

    if not os.access(get_root(), os.W_OK):
        raise AmeanError(f"cannot keep {name} in {get_root()}, which is not writable")
    return URL.create("sqlite", database=(get_root() / name).as_posix()).render_as_string()


def get_run_directory(key: str) -> Path:
    """A run's files are outside the stages' outputs, which DVC deletes before a rerun."""
    return get_root() / ".runs" / key


def get_prepared_directory(preset: str) -> Path:
    return Path("data", "prepared", preset)


def get_stage_file(preset: str, stage: str) -> Path:
    """A training stage's output: the records of its runs, by run name."""
    return Path("runs", preset, f"{stage}.json")


def get_weights_directory(preset: str, stage: str) -> Path:
    """A training stage's second output: a directory per run, with its record and weights."""
    return Path("models", preset, stage)


def get_report_directory(preset: str) -> Path:
    return Path("reports", preset)
