"""The data of the page's labelling tool."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amean.data.manifest import escape_path_cell
from amean.files import compute_digest
from amean.inference.batch import Batch
from amean.reporting.thumbnails import LARGE_SIZE, Thumbnails

_HELP_TEXTS = {
    "review": "These labels would help most, best first, so stop whenever you like. Enter accepts "
    "the suggestion, in blue.",
    "sample": "Label these in order, and stop whenever you like. They are never trained on, and "
    "have no suggestions, which would bias the score.",
}


@dataclass(frozen=True, kw_only=True)
class LabelingData:
    source_classes: list[str]
    examples: list[list[int]]
    """Image indices per class of the model."""
    review_rows: list[int]
    sample_rows: list[int]
    train_labels: Mapping[int, str]
    """By row. The saved `review.csv` repeats them, so that it is complete for `adapt` too."""
    scoring_labels: Mapping[int, str]
    """By row."""
    digests: np.ndarray
    """By image index, like `files`."""
    files: list[str]
    commands: Mapping[str, str]
    """What to run on the saved file of `review` and of `sample`."""


def build_tool_data(
    data: LabelingData, batch: Batch, indices: np.ndarray, thumbnails: Thumbnails
) -> dict[str, Any]:
    """`indices` maps the rows of `batch` to image indices."""
    thumbnails.prefetch_images(indices[data.review_rows + data.sample_rows].tolist(), LARGE_SIZE)

    def describe_image(row: int, label: str) -> dict[str, Any]:
        uri, file = thumbnails.get_uri(indices[row], LARGE_SIZE), data.files[indices[row]]
        return {
            "path": escape_path_cell(batch.names[row]),
            "name": batch.names[row],
            "digest": data.digests[indices[row]].decode(),
            "uri": uri,
            "fileUrl": Path(file).as_uri() if file and uri else "",
            "label": label,
        }

    review = {
        "name": "review",
        "title": "Review",
        "file": "review.csv",
        "images": [
            describe_image(row, "") | {"suggestion": batch.classes[batch.labels[row]]}
            for row in data.review_rows
        ],
        "previous": [
            {"path": escape_path_cell(batch.names[row]), "label": label}
            for row, label in data.train_labels.items()
        ],
    }
    sample = {
        "name": "sample",
        "title": "Scoring sample",
        "file": "random_sample.csv",
        "images": [describe_image(r, data.scoring_labels.get(r, "")) for r in data.sample_rows],
        "previous": [],
    }
    return {
        "key": compute_digest(data.source_classes),
        "classes": batch.classes,
        "sourceClasses": data.source_classes,
        "examples": [list(filter(None, map(thumbnails.get_uri, row))) for row in data.examples],
        "queues": [
            queue | {"help": _HELP_TEXTS[name], "command": data.commands[name]}
            for name, queue in (("review", review), ("sample", sample))
            if queue["images"]
        ],
    }
