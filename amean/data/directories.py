"""Find the image files below a directory."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from amean.data.formats import is_image_name
from amean.errors import DataError

MAX_IMAGES = 2_000_000

_SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "$recycle.bin",
    "@eadir",
    "desktop.ini",
    "ehthumbs.db",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


@dataclass
class DirectoryContents:
    """Sorted paths, relative to the scanned directory, with forward slashes."""

    image_paths: list[str] = field(default_factory=list)
    other_paths: list[str] = field(default_factory=list)


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def list_subdirectories(root: Path) -> list[Path]:
    """The visible directories in `root`, except symbolic links to `root` or its ancestors."""
    directories = (path for path in root.iterdir() if is_visible(path.name) and path.is_dir())
    return sorted(path for path in directories if not root.resolve().is_relative_to(path.resolve()))


def scan_directory(root: Path) -> DirectoryContents:
    """Walk `root`, following symbolic links and visiting each real directory once."""
    contents = DirectoryContents()
    visited = {*root.resolve().parents, *Path(os.path.abspath(root)).parents}
    # Links are queued last, so that a directory is listed under its real name.
    pending = deque([(root, "")])
    while pending:
        directory, prefix = pending.popleft()
        real_directory = directory.resolve()
        if real_directory in visited:
            continue
        visited.add(real_directory)
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if not is_visible(entry.name):
                continue
            if os.path.isdir(entry):
                enqueue = pending.append if entry.is_symlink() else pending.appendleft
                enqueue((Path(entry), f"{prefix}{entry.name}/"))
            elif is_image_name(entry.name):
                contents.image_paths.append(prefix + entry.name)
                require_within_limit(len(contents.image_paths), root)
            else:
                contents.other_paths.append(prefix + entry.name)
    contents.image_paths.sort()
    contents.other_paths.sort()
    return contents


def require_within_limit(image_count: int, origin: Path | str) -> None:
    if image_count > MAX_IMAGES:
        raise DataError(f"{origin} holds more than the limit of {MAX_IMAGES:,} images")
