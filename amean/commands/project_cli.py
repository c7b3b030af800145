"""The command-line interface of the commands that work on a project."""

import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import amean
from amean.errors import ConfigError


def delegate_to_project(*, any_version: bool = False) -> None:
    """In a project, rerun the command on the project's copy of the library, as its stages do.

    Args:
        any_version: also delegate to the copy of another release.
    """
    package_file = Path("amean", "__init__.py")
    is_project = Path("dvc.yaml").exists() and package_file.exists()
    if not is_project or package_file.samefile(amean.__file__):
        return
    version_line = f'__version__ = "{amean.__version__}"'
    if any_version or version_line in package_file.read_text(encoding="utf-8"):
        # Unlike `-m amean`, this finds the copy under PYTHONSAFEPATH too.
        code = "import sys; sys.path.insert(0, ''); from amean.cli import main; main()"
        raise typer.Exit(subprocess.call([sys.executable, "-c", code, *sys.argv[1:]]))


def tune(
    source_images: Annotated[
        Path | None, Argument(metavar="[SOURCE]", help="As for adapt. Omit it in a project.")
    ] = None,
    target_images: Annotated[Path | None, Argument(metavar="[TARGET]")] = None,
    trials: Annotated[int | None, Option(help="In all, counting earlier ones.")] = None,
    jobs: Annotated[int | None, Option(help="Concurrent trials.")] = None,
    source: Annotated[str | None, Option(help="The source domain.")] = None,
    objective: Annotated[str | None, Option(help="oracle reads target labels.")] = None,
    study: Annotated[str | None, Option(help="The prefix of the study's name.")] = None,
    storage: Annotated[str | None, Option(help="A database URL.")] = None,
    apply: Annotated[bool, Option("--apply", help="Write the result to params.yaml.")] = False,
    backbone: Annotated[str | None, Option(help="With SOURCE and TARGET: as for adapt.")] = None,
    weights: Annotated[Path | None, Option(help="With SOURCE and TARGET: as for adapt.")] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="With SOURCE and TARGET: as for adapt.")
    ] = False,
) -> None:
    """Search settings without target labels. Defaults come from params.yaml's tune section."""
    delegate_to_project(any_version=source_images is None)
    options = {"trials": trials, "jobs": jobs, "objective": objective}
    options |= {"study": study, "storage": storage}
    if source_images:
        if not target_images or apply or source:
            raise ConfigError("SOURCE needs TARGET, and excludes --apply and --source")
        from amean.commands.tune import format_study_summary
        from amean.commands.tune_images import tune_images

        arguments = (options, backbone, weights, skip_unreadable)
        record = tune_images(source_images, target_images, *arguments)
        print(format_study_summary(record))
        name = shlex.quote(record["study"])
        print(f"To use them: amean adapt SOURCE TARGET --out DIR --study {name}")
    elif backbone or weights or skip_unreadable:
        raise ConfigError("in a project, params.yaml sets the backbone, weights and data options")
    else:
        _tune_project(options, source, apply)


def _tune_project(options: Mapping[str, object], source: str | None, apply: bool) -> None:
    from amean.config.loading import load_params
    from amean.config.schema import apply_overrides

    params = load_params()
    params = replace(params, tune=apply_overrides(params.tune, options, "tune"))

    from amean.commands.tune import format_study_summary, tune_project
    from amean.tuning.apply import apply_settings

    record = tune_project(params, source, accept_other_code=apply)
    print(format_study_summary(record))
    if not apply:
        print("Add --apply to write them to params.yaml.")
        return
    for key_path in apply_settings(Path("params.yaml"), params, record):
        print(f"Reset {key_path} to null, because it would override the tuned value.")
    print(f"Wrote them to presets.{params.preset}.tuned in params.yaml.")


def config() -> None:
    """Print each setting's value, origin and meaning, and the runs that dvc repro would train."""
    delegate_to_project(any_version=True)
    from amean.config.loading import load_params

    params = load_params()
    from amean.commands.config import format_config

    for line in format_config(params):
        print(line)


def init(directory: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a project in which `dvc repro` runs the experiments."""
    from amean.commands.init import init_project

    init_project(directory)
    print(f"Wrote {directory}. In it, run: dvc repro")
