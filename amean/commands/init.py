"""`amean init`: write a project that runs the pipeline."""

import shutil
import subprocess
from pathlib import Path

from amean.errors import AmeanError

PROJECT_FILES = (
    "params.yaml",
    "dvc.yaml",
    "stages",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
    "data/raw/README.md",
)
_PACKAGE = Path(__file__).parents[1]


def get_template_directory() -> Path:
    """A wheel carries the project files in `_project`; a checkout has them beside the package."""
    return _PACKAGE / "_project" if (_PACKAGE / "_project").is_dir() else _PACKAGE.parent


def init_project(directory: Path) -> None:
    """The project gets a copy of the library, so that an upgrade changes no experiment."""
    origin = get_template_directory()
    sources = {name: origin / name for name in PROJECT_FILES} | {"amean": _PACKAGE}
    if directory.is_file():
        raise AmeanError(f"{directory} is not a directory")
    if existing := [name for name in sources if (directory / name).exists()]:
        raise AmeanError(f"{directory} already has {', '.join(existing)}; nothing was written")
    if not shutil.which("git"):
        raise AmeanError("DVC keeps a project in a git repository: install git")
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "_project")
            shutil.copytree(source, directory / name, ignore=ignored)
        else:
            shutil.copyfile(source, directory / name)
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
