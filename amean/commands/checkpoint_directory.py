"""The directory from which an interrupted `amean adapt` resumes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from amean.files import compute_digest, get_cache_directory
from amean.hardware import Hardware
from amean.runs.run_key import compute_run_key
from amean.training.run_config import RunConfig


@contextmanager
def open_checkpoint_directory(
    config: RunConfig, data_fingerprint: str, hardware: Hardware
) -> Iterator[Path]:
    """Yield the locked directory of the run's key. It is removed when the block succeeds."""
    run_key = compute_run_key(config, data_fingerprint, "amean.commands.adapt")
    directory = get_cache_directory() / "checkpoints" / compute_digest(run_key, str(hardware))
    with FileLock(directory.with_suffix(".lock")):  # an identical command waits here
        directory.mkdir(exist_ok=True)
        yield directory
        shutil.rmtree(directory)
