"""The `amean` command. Each subcommand imports its own code, so that `--help` is quick."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import amean
from amean.commands import embed_cli, label_cli, project_cli
from amean.commands.label_cli import NewClasses
from amean.commands.options import StrictCommand, parse_settings
from amean.config.schema import parse_scalar
from amean.config.settings import Precision
from amean.errors import ConfigError
from amean.exits import report_errors
from amean.startup import freeze_imports

app = typer.Typer(
    help="Adapt an image classifier to an unlabelled blend of domains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
register_command = app.command(cls=StrictCommand)

Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
PrecisionOption = Annotated[Precision, Option(help="auto is bf16 where the hardware has it.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out and list unreadable images.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
ModelReference = Annotated[
    str, Argument(help="A model directory, an MLflow run ID, or a models:/ or runs:/ URI.")
]
Labels = Annotated[
    list[Path] | None, Option(help="Labelled target images to score. May be repeated.")
]
TrainLabels = Annotated[
    list[Path] | None,
    Option(help="Labelled target images to train on, such as review.csv. May be repeated."),
]
CHOSEN = "chosen from the data"


@register_command
def adapt(
    source: Annotated[Path, Argument(help="A directory per class, or a list of paths and labels.")],
    target: Annotated[Path, Argument(help="Any tree of images, or a list of paths.")],
    out: Annotated[Path, Option(help="The directory for the model, predictions and report.")],
    sources: Annotated[
        list[Path] | None, Option("--source", help="A further source. May be repeated.")
    ] = None,
    train_labels: TrainLabels = None,
    labels: Labels = None,
    new_classes: NewClasses = None,
    class_descriptions: Annotated[
        list[Path] | None, Option(help="A table of class,description. May be repeated.")
    ] = None,
    reject_unknown: Annotated[
        bool, Option("--reject-unknown", help="Leave images of no known class unlabelled.")
    ] = False,
    study: Annotated[str | None, Option(help="Use the best settings of this study.")] = None,
    method: Annotated[
        str | None,
        Option(help="amean, source_only, zero_shot, mcc, ...", show_default="amean_plus"),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(help="siglip2_base, quicknet, dinov2_small, any timm model.", show_default=CHOSEN),
    ] = None,
    frozen: Annotated[
        bool | None,
        Option("--frozen/--fine-tune", help="For a pretrained backbone.", show_default=CHOSEN),
    ] = None,
    weights: Annotated[Path | None, Option(help="A local file of the backbone's weights.")] = None,
    k: Annotated[
        str | None, Option(metavar="auto|N", help="Sub-targets to find.", show_default="auto")
    ] = None,
    steps: Annotated[int | None, Option(help="Training steps.", show_default=CHOSEN)] = None,
    seed: int = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as amean_plus.rounds=30.")
    ] = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    skip_unreadable: SkipUnreadable = False,
    overwrite: Overwrite = False,
    track: Annotated[bool, Option(help="Log the run to MLflow.")] = True,
) -> None:
    """Train a classifier for TARGET, and label its images."""
    project_cli.delegate_to_project()
    overrides = parse_settings(settings or [])
    _prepare_process("adapt")
    result = amean.adapt(
        source,
        target,
        out,
        sources=sources or (),
        train_labels=train_labels,
        new_classes=new_classes or (),
        class_descriptions=class_descriptions,
        reject_unknown=reject_unknown,
        study=study,
        method=method,
        backbone=backbone,
        frozen=frozen,
        weights=weights,
        k=parse_scalar(k) if k else None,
        steps=steps,
        seed=seed,
        settings=overrides,
        labels=labels,
        device=device,
        precision=precision,
        skip_unreadable=skip_unreadable,
        overwrite=overwrite,
        track=track,
    )
    print(result.summary.as_text())
    print(f"Labelled {len(result.predictions):,} images: see {out / 'report.html'}")
    print(f"\n{result.verdict}")


def _prepare_process(command: str) -> None:
    with freeze_imports():
        import_module(f"amean.commands.{command}")
        from amean.hardware import reuse_memory

    reuse_memory()


@register_command
def predict(
    model: ModelReference,
    images: Annotated[Path, Argument(help="A tree of images, a list of paths, or one image.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    report: Annotated[Path | None, Option(help="An HTML report to write.")] = None,
    labels: Labels = None,
    new_classes: NewClasses = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    skip_unreadable: SkipUnreadable = False,
    overwrite: Overwrite = False,
) -> None:
    """Label images with a saved model."""
    project_cli.delegate_to_project()
    from amean.commands import output

    output.require_writable_output(out, overwrite, directory=False)
    if report and report.resolve() == out.resolve():
        raise ConfigError(f"--report and --out are both {out}")
    _prepare_process("predict")
    skipped: dict[str, str] | None = {} if skip_unreadable else None
    from amean.commands.result_files import write_predictions

    stream = amean.predict(
        model,
        images,
        labels=labels,
        new_classes=new_classes or (),
        report=report,
        overwrite=overwrite,
        device=device,
        precision=precision,
        skipped=skipped,
    )
    write_predictions(out, stream, has_threshold=stream.has_threshold)
    skipped_file = out.with_suffix(".skipped.csv")
    if skipped:
        output.write_skipped(skipped_file, skipped)
        print(f"Left out {len(skipped):,} unreadable image(s): see {skipped_file}")
    elif overwrite:
        skipped_file.unlink(missing_ok=True)
    print(stream.summary.as_text())
    print(f"Wrote {out}" + (f" and {report}" if report else ""))


@register_command
def export(
    model: ModelReference,
    out: Annotated[Path, Option(help="The ONNX file, or with --mlflow the directory, to write.")],
    mlflow: Annotated[bool, Option("--mlflow", help="Write an MLflow model.")] = False,
    all_outputs: Annotated[
        bool, Option("--all-outputs", help="Add the other columns of predictions.csv to ONNX.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX or as an MLflow model, with its preprocessing inside."""
    project_cli.delegate_to_project()
    amean.export(model, out, mlflow=mlflow, all_outputs=all_outputs, overwrite=overwrite)
    print(f"Wrote {out}")


for command in (
    label_cli.evaluate,
    embed_cli.embed,
    project_cli.tune,
    project_cli.config,
    project_cli.init,
):
    register_command(command)


def main() -> None:
    with report_errors():
        app()
