"""Convert a command's inputs to a run and its data, and a fitted model to the results' inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from amean.commands import auto_config
from amean.commands.inputs import Inputs
from amean.commands.request import Request
from amean.commands.result_analysis import Fit
from amean.config.settings import Backbone, Recipe
from amean.hardware import Hardware
from amean.progress import console
from amean.runs.model_fitting import FittedModel, ModelFitter
from amean.runs.training_data import TrainingData
from amean.training.run_config import RunConfig, build_baseline_config


def configure_run(
    request: Request, backbone: Backbone, inputs: Inputs, hardware: Hardware
) -> RunConfig:
    """Choose the schedule for `inputs`, and print their notes and the run's description."""
    source_size = len(inputs.source.indices)
    schedule = auto_config.choose_schedule(Recipe(backbone.family), source_size, hardware)
    config = request.build_config(backbone, schedule)
    adapts = config.method not in ("source_only", "zero_shot")
    if adapts and (reason := auto_config.check_target_size(inputs)):
        inputs.notes.append(reason)
        config = config if config.uses_estimator else build_baseline_config(config)
    console.print(*inputs.notes, _describe_run(config, inputs, hardware), sep="\n")
    return config


def _describe_run(config: RunConfig, inputs: Inputs, hardware: Hardware) -> str:
    spec, train = inputs.embedding_spec, config.train
    backbone = (
        spec.describe()
        if spec
        else f"backbone {config.backbone.label} at {inputs.images.size} pixels"
    )
    schedule = (
        "" if config.uses_estimator else f"{train.steps:,} steps, batch size {train.batch_size}, "
    )
    return (
        f"{len(inputs.source.indices):,} source images of {len(inputs.classes):,} classes, "
        f"{len(inputs.target.indices):,} target images\n"
        f"Method {config.method}, {backbone}, {schedule}on {hardware}"
    )


def build_training_data(inputs: Inputs, descriptions: Mapping[str, Sequence[str]]) -> TrainingData:
    """Samples are sorted by pixel digest, so that paths and their order have no effect."""
    parts = [part for part in (inputs.source, inputs.train_labels) if part]
    class_indices = {name: index for index, name in enumerate(inputs.classes)}
    labels = np.array([class_indices[name] for part in parts for name in part.labels])
    indices = np.concatenate([part.indices for part in parts])
    is_target = np.arange(len(indices)) >= len(inputs.source.indices)
    order = np.lexsort((labels, inputs.images.digests[indices]))
    return TrainingData(
        inputs.images,
        indices[order],
        labels[order],
        inputs.classes,
        inputs.images.sort_by_content(inputs.target.indices),
        target_sample_mask=is_target[order] if inputs.train_labels else None,
        class_descriptions=descriptions,
    )


def classify_inputs(inputs: Inputs, fitter: ModelFitter, fitted: FittedModel) -> Fit:
    model, sample = fitted.model, inputs.sample
    spec = model.metadata.features
    return Fit(
        metadata=model.metadata,
        outputs=fitter.classify_images(model, inputs.target.indices),
        sample_outputs=fitter.classify_images(model, sample.indices) if sample else None,
        features=fitter.inputs if spec else None,
        inner_block_count=len(spec.inner_blocks) if spec else 0,
        source_label_scores=fitted.label_errors[inputs.source.indices],
        notes=fitted.notes,
    )
