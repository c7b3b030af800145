"""The subcommands that work on a directory of results. `evaluate` imports no torch."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import amean
from amean.commands import project_cli
from amean.commands.shared_cli import (
    Device,
    NewClasses,
    Overwrite,
    PrecisionOption,
    SkipUnreadable,
    TrainLabels,
    prepare_process,
)

ResultDirectory = Annotated[Path, Argument(metavar="DIR", help="The output of adapt or update.")]


def evaluate(
    directory: ResultDirectory,
    labels: Annotated[
        list[Path], Option(help="Labelled target images: random_sample.csv. May be repeated.")
    ],
    min_precision: Annotated[
        float | None,
        Option(help="Accept the images that are certified to this precision, such as 0.95."),
    ] = None,
    new_classes: NewClasses = None,
) -> None:
    """Score the predictions in DIR, and certify which can be accepted."""
    result = amean.evaluate(
        directory, labels, min_precision=min_precision, new_classes=new_classes or ()
    )
    print(result.summary.as_text())
    print(f"Rewrote {directory / 'report.html'}\n\n{result.verdict}")


def update(
    directory: ResultDirectory,
    out: Annotated[Path, Option(help="The directory for the results. It may be DIR.")],
    images: Annotated[
        Path | None,
        Argument(metavar="[NEW_IMAGES]", help="Images to add, or the target's new location."),
    ] = None,
    train_labels: TrainLabels = None,
    new_classes: NewClasses = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    skip_unreadable: SkipUnreadable = False,
    overwrite: Overwrite = False,
) -> None:
    """Fit the model in DIR again, with further labels or images."""
    project_cli.delegate_to_project()
    prepare_process("update")
    result = amean.update(
        directory,
        images,
        out=out,
        train_labels=train_labels,
        new_classes=new_classes or (),
        device=device,
        precision=precision,
        skip_unreadable=skip_unreadable,
        overwrite=overwrite,
    )
    print(result.as_text())
