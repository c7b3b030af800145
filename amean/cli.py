"""The `amean` command. Each subcommand imports its own code, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import amean
from amean.commands import embed_cli, label_cli, project_cli
from amean.commands.options import StrictCommand, parse_settings
from amean.commands.shared_cli import (
    Device,
    NewClasses,
    Overwrite,
    PrecisionOption,
    SkipUnreadable,
    TrainLabels,
    prepare_process,
)
from amean.config.schema import parse_scalar
from amean.errors import ConfigError
from amean.exits import report_errors

app = typer.Typer(
    help="Adapt an image classifier to an unlabelled blend of domains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
register_command = app.command(cls=StrictCommand)

ModelReference = Annotated[
    str, Argument(help="A model directory, an MLflow run ID, or a models:/ or runs:/ URI.")
]
Labels = Annotated[
    list[Path] | None, Option(help="Labelled target images to score. May be repeated.")
]
DRIFT_EXIT_STATUS = 3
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
    prepare_process("adapt")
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
    print(result.as_text())


@register_command
def predict(
    model: ModelReference,
    images: Annotated[Path, Argument(help="A tree of images, a list of paths, or one image.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    report: Annotated[Path | None, Option(help="An HTML report to write.")] = None,
    metrics: Annotated[Path | None, Option(help="A JSON file of the batch's figures.")] = None,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help=f"Exit with status {DRIFT_EXIT_STATUS} after drift.")
    ] = False,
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

    files = {"--out": out, "--report": report, "--metrics": metrics}
    options_by_file: dict[Path, str] = {}
    for option, file in files.items():
        if file:
            output.require_writable_output(file, overwrite, directory=False)
            if (other := options_by_file.setdefault(file.resolve(), option)) != option:
                raise ConfigError(f"{option} and {other} are both {file}")
    prepare_process("predict")
    skipped: dict[str, str] | None = {} if skip_unreadable else None
    from amean.commands.result_files import write_predictions
    from amean.files import write_json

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
    values = stream.summary.to_json()
    if stream.has_threshold:
        values["accepted_images"] = stream.accepted_count
        print(f"Accepted {stream.accepted_count:,} of {stream.summary.image_count:,} images")
    if metrics:
        write_json(metrics, values)
    print("Wrote " + " and ".join(str(file) for file in files.values() if file))
    if fail_on_drift and (drift := stream.summary.drift) and drift.detected:
        raise typer.Exit(DRIFT_EXIT_STATUS)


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
    label_cli.update,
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
