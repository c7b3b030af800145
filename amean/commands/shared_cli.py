"""The options and the start-up that several subcommands share."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from amean.config.settings import Precision
from amean.startup import freeze_imports

Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
PrecisionOption = Annotated[Precision, Option(help="auto is bf16 where the hardware has it.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out and list unreadable images.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
TrainLabels = Annotated[
    list[Path] | None,
    Option(help="Labelled target images to train on, such as review.csv. May be repeated."),
]
NewClasses = Annotated[
    list[str] | None,
    Option("--new-class", metavar="NAME", help="A class that only labels have. May be repeated."),
]


def prepare_process(command: str) -> None:
    with freeze_imports():
        import_module(f"amean.commands.{command}")
        from amean.hardware import reuse_memory

    reuse_memory()
