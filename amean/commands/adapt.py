"""`amean adapt`: from labelled and unlabelled images to a model, its predictions and a report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

from amean.commands import auto_config, output
from amean.commands.backbone_selection import select_backbone
from amean.commands.checkpoint_directory import open_checkpoint_directory
from amean.commands.class_descriptions import ClassDescriptions, load_class_descriptions
from amean.commands.fit_inputs import build_training_data, classify_inputs, configure_run
from amean.commands.inputs import Inputs, TargetLabels, decode_inputs, list_inputs
from amean.commands.request import Request, resolve_request
from amean.commands.results import Adaptation, list_image_sources, write_results
from amean.commands.temporary_files import open_temporary_directory
from amean.config.schema import validate_value
from amean.config.settings import EMBEDDINGS, Backbone, Precision
from amean.data.listing import Images, LabeledImages
from amean.hardware import choose_hardware
from amean.inference.summary import Summary
from amean.inference.weight_files import BACKBONE_FILE, WEIGHTS_FILE
from amean.networks.build import get_stored_size
from amean.runs.model_fitting import ModelFitter
from amean.runs.run_names import format_run_name
from amean.runs.training import TrackingSpec, track_run
from amean.training.run_config import RunConfig

if TYPE_CHECKING:
    from amean.runs.run_logger import RunLogger

PathLike = str | os.PathLike[str]


def adapt(
    source: LabeledImages,
    target: Images,
    out: PathLike,
    *,
    sources: Sequence[LabeledImages] = (),
    train_labels: TargetLabels | None = None,
    labels: TargetLabels | None = None,
    new_classes: Sequence[str] = (),
    class_descriptions: ClassDescriptions | None = None,
    reject_unknown: bool = False,
    study: str | None = None,
    method: str | None = None,
    backbone: str | None = None,
    frozen: bool | None = None,
    weights: PathLike | None = None,
    k: int | Literal["auto"] | None = None,
    steps: int | None = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    skip_unreadable: bool = False,
    overwrite: bool = False,
    track: bool = True,
) -> Adaptation:
    """Train a classifier for `target`, and write it to `out` with its predictions and a report.

    Args:
        source: a directory per class, a list of paths and labels, or `(images, labels)`.
        target: a tree of images, a list of paths, or images in memory. Its labels are not read.
        sources: further sources. Classes are matched by name.
        train_labels: labelled target images to train on, such as a filled-in `review.csv`.
        labels: labelled target images to score. They have no effect on the model.
        new_classes: the classes in `train_labels` or `labels` that no source has.
        class_descriptions: text by class name, or a CSV file of `class,description`.
            Like `train_labels` and `labels`, it may also be a list of several.
        reject_unknown: leave the label empty where `unknown_score` is at least 0.7.
        study: a study of `amean tune`, whose best trial supplies the arguments left None.
        method: `amean_plus` if None, unless `settings` are another method's.
        frozen: whether a pretrained backbone stays frozen. Like `backbone`, `k` and `steps`, it
            is chosen from the data if None.
        settings: further settings, under keys such as `amean.gamma` and `train.lr`.
    """
    directory = Path(out)
    output.require_writable_output(directory, overwrite, directory=True)
    hardware = choose_hardware(device, validate_value(Precision, precision, "precision"))
    sources = list(sources) if isinstance(sources, list | tuple) else [cast(LabeledImages, sources)]
    listings = list_inputs(
        source,
        target,
        labels,
        extra_sources=sources,
        train_labels=train_labels,
        new_classes=new_classes,
    )
    descriptions = {}
    if class_descriptions is not None:
        descriptions = load_class_descriptions(class_descriptions, listings.classes)
    request = resolve_request(
        listings.source,
        hardware,
        study=study,
        method=method,
        backbone=backbone,
        frozen=frozen,
        weights=Path(weights) if weights else None,
        k=k,
        steps=steps,
        seed=seed,
        settings=settings or {},
        has_descriptions=class_descriptions is not None,
    )
    with open_temporary_directory() as temporary_directory:

        def decode_for(backbone: Backbone) -> Inputs:
            image_size = 0 if backbone == EMBEDDINGS else get_stored_size(backbone)
            if not listings.source.embedding_spec:
                image_sources = [*listings.source.image_sources, *listings.target.image_sources]
                image_size = auto_config.choose_size(backbone, image_sources)
            array_file = temporary_directory / f"{backbone.mode}.npy"
            return decode_inputs(listings, image_size, array_file, skip_unreadable)

        selected = request.backbone
        inputs = decode_for(selected)
        if request.needs_backbone_trial:
            selected, trial_notes = select_backbone(inputs, selected, hardware)
            inputs = inputs if selected == request.backbone else decode_for(selected)
            inputs.notes.extend(trial_notes)
        config = configure_run(request, selected, inputs, hardware)
        data = build_training_data(inputs, descriptions)
        fitter = ModelFitter(config, data, hardware)
        options = {
            "class_descriptions": descriptions,
            "reject_unknown": reject_unknown,
            "method": request.method,
            "weights": selected.weights and os.path.abspath(selected.weights),
            "seed": seed,
            "settings": {**request.study_settings, **request.overrides},
        }
        tracking = _build_tracking_spec(config, request, [source, *sources], target, directory)
        with (
            open_checkpoint_directory(config, data.fingerprint, hardware) as checkpoints,
            track_run(config, data, checkpoints, tracking if track else None) as logger,
        ):
            with output.stage_output(directory, overwrite) as staging_directory:
                fitted = fitter.fit_model(checkpoints, logger, reject_unknown=reject_unknown)
                fitted.model.save(staging_directory)
                fit = classify_inputs(inputs, fitter, fitted)
                result = write_results(
                    directory, staging_directory, inputs, list_image_sources(listings), fit, options
                )
            if logger:
                _log_results(
                    logger, directory, result.summary, has_own_weights=bool(selected.weights)
                )
    return result


def _build_tracking_spec(
    config: RunConfig,
    request: Request,
    sources: Sequence[LabeledImages],
    target: Images,
    directory: Path,
) -> TrackingSpec:
    def describe_input(images: object) -> str:
        return str(os.fspath(images)) if isinstance(images, str | os.PathLike) else "in memory"

    name = f"{directory.resolve().name}: {config.method} {config.backbone.label} #{config.seed}"
    name = format_run_name(name, request.overrides, ["tuned"] if request.study_settings else [])
    setting = "source_only" if config.method == "source_only" else "btda"
    source = "+".join(map(describe_input, sources))
    return TrackingSpec("adapt", name, source, describe_input(target), setting)


def _log_results(
    logger: "RunLogger", directory: Path, summary: Summary, *, has_own_weights: bool
) -> None:
    """Small files first. Published backbone weights are not uploaded: the model names them."""
    metrics = {"estimated_accuracy": summary.estimate.estimated_accuracy}
    if score := summary.score:
        metrics |= {"accuracy/pooled": score.accuracy, "gain": score.gain}
    logger.log_summary_metrics(metrics)
    for name in ("metrics.json", "predictions.csv", "report.html"):
        logger.attach_file(directory / name)
    for name in ("model.json", WEIGHTS_FILE, *[BACKBONE_FILE] * has_own_weights):
        if (directory / name).exists():
            logger.attach_file(directory / name, "model")
