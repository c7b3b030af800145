"""Convert a command's inputs to training data, and a fitted model to the results' inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from amean.commands.inputs import Inputs
from amean.commands.result_analysis import Fit
from amean.runs.model_fitting import FittedModel, ModelFitter
from amean.runs.training_data import TrainingData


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
