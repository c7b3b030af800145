"""Write the CSV files of a batch: its predictions, and the lists of images to label."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np
from torch.nn import functional as F

from amean.commands.inputs import Inputs
from amean.commands.output import write_table
from amean.data.manifest import escape_path_cell
from amean.data.tables import escape_cell, read_table
from amean.errors import DataError
from amean.inference.model import Model
from amean.inference.predictions import Prediction
from amean.uncertainty.estimator import Outputs
from amean.uncertainty.review import MAX_POOL_SIZE, choose_review_size, rank_for_review

RANDOM_SAMPLE_SIZE = 100


def write_predictions(file: Path, predictions: Iterable[Prediction]) -> None:
    rows = (
        (
            escape_path_cell(p.path),
            escape_cell(p.label),
            f"{p.confidence:.4f}",
            p.sub_target,
            escape_cell(p.source_only_label or ""),
            None if p.unknown_score is None else f"{p.unknown_score:.4f}",
        )
        for p in predictions
    )
    write_table(file, Prediction._fields, rows)


def select_review_images(
    model: Model, inputs: Inputs, outputs: Outputs, is_labeled: np.ndarray
) -> list[int]:
    """Positions in the target, best first. Copies of an image are listed once."""
    digests = inputs.images.digests[inputs.target.indices]
    distinct = np.unique(digests, return_index=True)[1]  # digest order is a random order
    pool = distinct[~is_labeled[distinct]][:MAX_POOL_SIZE].tolist()
    assert model.estimator is not None
    points = F.normalize(outputs.embeddings @ model.estimator.whitening.cpu())
    labeled = points[np.flatnonzero(is_labeled)[:MAX_POOL_SIZE].tolist()]
    size = choose_review_size(len(inputs.classes))
    ranking = rank_for_review(points[pool], outputs.confidence[pool], labeled, size)
    return [int(pool[index]) for index in ranking]


def write_review_files(
    directory: Path, inputs: Inputs, outputs: Outputs, review: list[int], is_labeled: np.ndarray
) -> None:
    paths = [escape_path_cell(name) for name in inputs.target.names]
    rows = [(paths[i], "", escape_cell(inputs.classes[outputs.labels[i]])) for i in review]
    write_table(directory / "review.csv", ("path", "label", "suggested_label"), rows)
    # It has no suggestions: they would bias the labels toward the predictions being scored.
    sample = np.random.default_rng(0).permutation(np.flatnonzero(~is_labeled))[:RANDOM_SAMPLE_SIZE]
    write_table(
        directory / "random_sample.csv", ("path", "label"), [(paths[i], "") for i in sample]
    )


def preserve_filled_files(directory: Path, staging_directory: Path) -> list[str]:
    """Stage a numbered copy of each list in `directory` that has labels. Return notes."""
    notes = []
    for file in (directory / "review.csv", directory / "random_sample.csv"):
        if file.is_file() and _has_labels(file):
            names = (f"{file.stem}.{number}.csv" for number in count(1))
            name = next(name for name in names if not (directory / name).exists())
            shutil.copyfile(file, staging_directory / name)
            notes.append(f"The labels that were filled in to {file.name} are kept in {name}")
    return notes


def _has_labels(file: Path) -> bool:
    """A file that is not as `adapt` wrote it has been edited, and so counts as labelled."""
    try:
        header, rows = read_table(file)
    except DataError:
        return True
    return header[:2] != ["path", "label"] or any(row[1] for row in rows)
