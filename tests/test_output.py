"""The output directory survives mount points, permissions, signals and a full disk."""

import errno
import os
from pathlib import Path

import pytest

from amean.commands import output
from amean.commands.output import require_writable_output, stage_output, write_table
from amean.errors import AmeanError
from tests.helpers import run_command

OUT = Path("out")
OLD = {"model.json": "old", "model.safetensors": "old", "skipped.csv": "old", "mine.txt": "old"}
NEW = {"model.json": "new", "model.safetensors": "new"}


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def publish(contents=NEW, overwrite=True):
    with stage_output(OUT, overwrite) as staging_directory:
        write_files(staging_directory, contents)


def raise_os_error(code):
    raise OSError(code, os.strerror(code))


def test_a_mount_point_receives_the_output(monkeypatch):
    (OUT / "lost+found").mkdir(parents=True)
    mount_point, rename = OUT.resolve(), os.replace

    def rename_within_file_system(source, destination):
        is_inside = [mount_point in Path(path).resolve().parents for path in (source, destination)]
        if is_inside[0] != is_inside[1]:
            raise_os_error(errno.EXDEV)
        rename(source, destination)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, rename_within_file_system)
    publish(overwrite=False)
    assert read_files(OUT) == NEW
    assert os.listdir() == ["out"]


def test_a_file_that_is_a_mount_point_is_overwritten(monkeypatch):
    Path("table.csv").write_text("old")
    monkeypatch.setattr(os, "replace", lambda *paths: raise_os_error(errno.EBUSY))
    write_table(Path("table.csv"), ["a"], [["b"]])
    assert read_files(Path()) == {"table.csv": "a\nb\n"}


def test_a_read_only_directory_is_rejected_in_advance(monkeypatch):
    OUT.mkdir()
    open_file = os.open

    def open_read_only(path, *arguments, **options):
        if Path(path).resolve().is_relative_to(OUT.resolve()):
            raise_os_error(errno.EROFS)
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    for out, is_directory in [(OUT, True), (OUT / "a/b", True), (OUT / "table.csv", False)]:
        with pytest.raises(AmeanError, match=r"cannot write out.*Read-only file system"):
            require_writable_output(out, overwrite=True, directory=is_directory)


def test_a_full_disk_keeps_the_earlier_output(monkeypatch):
    write_files(OUT, OLD)
    monkeypatch.setattr("shutil.copyfile", lambda *paths: raise_os_error(errno.ENOSPC))
    with pytest.raises(AmeanError, match=r"cannot write .*out: No space left"):
        publish()
    assert read_files(OUT) == OLD


def test_an_interrupt_between_renames_completes_them(monkeypatch):
    write_files(OUT, OLD)
    replace_file = output.replace_file

    def replace_and_interrupt(*paths):
        replace_file(*paths)
        monkeypatch.setattr(output, "replace_file", replace_file)
        raise KeyboardInterrupt

    monkeypatch.setattr(output, "replace_file", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        publish()
    assert read_files(OUT) == NEW | {"mine.txt": "old"}


def test_a_staged_directory_replaces_the_earlier_one():
    write_files(OUT, {"code/old.py": "old"})
    publish({"code/new.py": "new"})
    assert read_files(OUT) == {"code/new.py": "new"}


@pytest.mark.parametrize("phase", ["training", "copying"])
def test_sigkill_leaves_nothing_after_a_rerun(phase):
    script = f"""
import os, shutil, signal
from pathlib import Path
from amean.commands.output import stage_output

shutil.copyfile = kill = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
with stage_output(Path("out"), False) as directory:
    (directory / "model.json").touch()
    if {phase == "training"}:
        kill()
"""
    run_command("python", "-c", script, check=False)
    assert bool(os.listdir()) == (phase == "copying")
    publish(overwrite=False)
    assert os.listdir() == ["out"]
    assert read_files(OUT) == NEW
