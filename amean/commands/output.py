"""Write results so that a failure leaves earlier results intact."""

import csv
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from amean.commands.temporary_files import open_temporary_directory
from amean.data.directories import is_visible
from amean.data.manifest import escape_cell, escape_path_cell
from amean.errors import AmeanError
from amean.files import (
    open_locked_directory,
    remove_abandoned_directories,
    replace_file,
    write_atomically,
)

OWN_FILES = (
    "backbone.safetensors",
    "features.npy",
    "issues.csv",
    "label_studio_config.xml",
    "label_studio_review.json",
    "label_studio_sample.json",
    "metrics.json",
    "model.json",
    "model.safetensors",
    "predictions.csv",
    "random_sample.csv",
    "report.html",
    "review.csv",
    "skipped.csv",
    "state.npz",
)
_STAGING_PREFIX = ".amean-staging-"


def write_table(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically."""
    # `rows` may take hours to compute. An unnamed file leaves nothing behind after SIGKILL.
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline=""
    ) as spool:
        writer = csv.writer(spool)
        writer.writerow(header)
        writer.writerows(rows)
        spool.seek(0)
        with (
            write_atomically(file) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as stream,
        ):
            shutil.copyfileobj(spool, stream)


def write_skipped(file: Path, reasons: dict[str, str]) -> None:
    rows = ((escape_path_cell(path), escape_cell(reason)) for path, reason in reasons.items())
    write_table(file, ("path", "reason"), rows)


def require_writable_output(out: Path, overwrite: bool, *, directory: bool) -> None:
    """Raise `AmeanError` unless `out` can be written, as a directory or as a regular file."""
    if out.exists() and not (out.is_dir() if directory else out.is_file()):
        raise AmeanError(f"{out} is not a {'directory' if directory else 'regular file'}")
    is_empty = out.is_dir() and not any(is_visible(path.name) for path in out.iterdir())
    if out.exists() and not overwrite and not is_empty:
        raise AmeanError(f"{out} already exists: choose another name, or pass --overwrite")
    resolved = out.resolve()
    candidates = [resolved, *resolved.parents] if directory else resolved.parents
    nearest = next(path for path in candidates if path.exists())
    try:  # permission bits do not show a read-only mount, an ACL or NFS's root squashing
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise AmeanError(
            f"cannot write {out}: {nearest} is not a writable directory ({error.strerror})"
        ) from None


@contextmanager
def stage_output(
    out: Path, overwrite: bool, stale_names: Collection[str] = OWN_FILES
) -> Iterator[Path]:
    """Yield an empty directory in the cache, whose entries move to `out` if the block succeeds.

    Args:
        stale_names: files to delete from `out` unless they are replaced. Others are kept.
    """
    out = out.resolve()
    for parent_directory in (out, out.parent):
        remove_abandoned_directories(parent_directory, _STAGING_PREFIX)
    with open_temporary_directory() as temporary_directory:
        staging_directory = temporary_directory / "output"
        staging_directory.mkdir()
        yield staging_directory
        require_writable_output(out, overwrite, directory=True)  # another process may have won
        try:
            _publish_directory(staging_directory, out, stale_names)
        except OSError as error:
            raise AmeanError(f"cannot write {out}: {error.strerror or error}") from error


def _publish_directory(staging_directory: Path, out: Path, stale_names: Collection[str]) -> None:
    """Copy to the file system of `out`, which may be a mount point, and then only rename."""
    with open_locked_directory(out if out.exists() else out.parent, _STAGING_PREFIX) as directory:
        copy_directory = directory / "new"
        copy_directory.mkdir()
        for path in staging_directory.rglob("*"):
            if path.is_file():
                with write_atomically(copy_directory / path.relative_to(staging_directory)) as file:
                    shutil.copyfile(path, file)
        if not out.exists():
            copy_directory.rename(out)
            return
        obsolete = {*stale_names} - {path.name for path in copy_directory.iterdir()}

        def move_entries() -> None:
            for path in sorted(copy_directory.iterdir()):
                if (out / path.name).is_dir():
                    (out / path.name).rename(directory / f"old-{path.name}")
                replace_file(path, out / path.name)
            for name in obsolete:
                (out / name).unlink(missing_ok=True)

        try:
            move_entries()
        except (KeyboardInterrupt, SystemExit):  # never leave a mix of two models
            move_entries()
            raise
