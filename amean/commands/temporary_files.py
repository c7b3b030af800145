"""Temporary directories in the cache."""

from contextlib import AbstractContextManager
from pathlib import Path

from amean.files import get_cache_directory, open_locked_directory


def open_temporary_directory() -> AbstractContextManager[Path]:
    """A directory that is removed on exit or, after SIGKILL, by the next call."""
    return open_locked_directory(get_cache_directory() / "scratch")
