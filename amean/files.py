"""Atomic writes, temporary directories, digests and the per-user cache directory."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        replace_file(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(source: Path, destination: Path) -> None:
    """Rename atomically. A file that is a mount point cannot be replaced, so it is overwritten."""
    try:
        source.replace(destination)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(source, destination)
        source.unlink()


@contextmanager
def open_locked_directory(parent_directory: Path, prefix: str = "") -> Iterator[Path]:
    """Yield a private directory that is removed on exit or, after SIGKILL, by the next call."""
    parent_directory.mkdir(parents=True, exist_ok=True)
    remove_abandoned_directories(parent_directory, prefix)
    directory = parent_directory / f"{prefix}{uuid.uuid4().hex}"
    with FileLock(f"{directory}.lock"):
        try:
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            _remove_locked_directory(directory)


def remove_abandoned_directories(parent_directory: Path, prefix: str) -> None:
    """Remove the directories of `open_locked_directory` whose lock no process holds."""
    for path in parent_directory.glob(f"{prefix}{'[0-9a-f]' * 32}*"):
        directory = path.with_name(path.name.removesuffix(".lock"))
        with suppress(Timeout, OSError), FileLock(f"{directory}.lock", blocking=False):
            _remove_locked_directory(directory)


def _remove_locked_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        os.unlink(f"{directory}.lock")


def write_json(path: Path, value: object) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def compute_digest(*parts: object) -> str:
    """A truncated SHA-256 digest of bytes and JSON-serialisable values."""
    state = hashlib.sha256()
    for part in parts:
        encoded = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(hashlib.sha256(encoded).digest())
    return state.hexdigest()[:20]


def compute_file_digest(path: Path) -> str:
    """The SHA-256 digest of the file's content, read in blocks."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def get_cache_directory() -> Path:
    """`AMEAN_CACHE`, or `~/.cache/amean`. Everything in it can be recomputed."""
    directory = Path(os.environ.get("AMEAN_CACHE") or Path.home() / ".cache" / "amean")
    directory.mkdir(parents=True, exist_ok=True)
    return directory
