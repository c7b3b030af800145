"""The default model and its review list on a task's features, without any files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.commands.fit_inputs import build_training_data, classify_inputs
from amean.commands.inputs import DecodedListing, Inputs
from amean.commands.result_analysis import Fit, analyze_fit
from amean.commands.result_state import ResultState
from amean.data.embedding_rows import EmbeddingSpec
from amean.data.image_set import ImageSet, compute_pixel_digest
from amean.hardware import choose_hardware
from amean.inference.model import Model
from amean.networks.feature_cache import get_inner_blocks
from amean.runs.model_fitting import ModelFitter
from amean.training.run_config import build_run_config
from amean.uncertainty.outputs import Outputs
from benchmarks.adapt_tasks import Samples, load_features, split_task


class TaskFit(NamedTuple):
    state: ResultState
    is_correct: np.ndarray
    """Per target image."""
    fit: Fit
    model: Model

    def classify_samples(self, samples: Samples) -> Outputs:
        with torch.no_grad():
            outputs: Outputs = self.model(torch.from_numpy(np.array(samples.images)))
        return outputs


def fit_task(source: Samples, target: Samples, labeled_rows: Sequence[int] = ()) -> TaskFit:
    """What `adapt` computes, with the true labels of the target's `labeled_rows` to train on."""
    features = np.array([*source.images, *target.images])
    digests = np.array([compute_pixel_digest(row) for row in features], "S32")
    spec = EmbeddingSpec(features.shape[1], inner_blocks=get_inner_blocks(DEFAULT_PRETRAINED))

    def list_rows(rows: np.ndarray, offset: int, samples: Samples | None) -> DecodedListing:
        labels = samples.labels[rows].tolist() if samples else []
        return DecodedListing(offset + rows, [str(row) for row in rows], labels)

    source_size = len(source.labels)
    inputs = Inputs(
        images=ImageSet(features, digests, embedding_spec=spec),
        source=list_rows(np.arange(source_size), 0, source),
        target=list_rows(np.arange(len(target.labels)), source_size, None),
        sample=None,
        classes=np.unique(source.labels).tolist(),
        skipped={},
        notes=[],
        train_labels=list_rows(np.array(labeled_rows), source_size, target)
        if labeled_rows
        else None,
    )
    config = build_run_config("amean_plus", DEFAULT_PRETRAINED)
    fitter = ModelFitter(config, build_training_data(inputs, {}), choose_hardware("cpu", "fp32"))
    fitted = fitter.fit_model(Path())
    fit = classify_inputs(inputs, fitter, fitted)
    state = analyze_fit(inputs, fit, [], {}, None)
    is_correct = np.array(inputs.classes)[state.batch.labels] == target.labels
    return TaskFit(state, is_correct, fit, fitted.model)


@cache
def fit_unlabeled_task(data_dir: Path, data: str, source: str) -> tuple[Samples, Samples, TaskFit]:
    samples = split_task(load_features(data_dir, data), source)
    return *samples, fit_task(*samples)
