"""The subcommands that work on a directory of results. `evaluate` imports no torch."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import amean

ResultDirectory = Annotated[Path, Argument(metavar="DIR", help="The output of adapt or update.")]
NewClasses = Annotated[
    list[str] | None,
    Option("--new-class", metavar="NAME", help="A class that only labels have. May be repeated."),
]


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
