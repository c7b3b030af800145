"""What `evaluate` and `update` need of an earlier run, stored in its directory without pickles."""

import json
import zipfile
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amean.commands.inputs import DecodedListing
from amean.data.embedding_rows import EmbeddingSpec
from amean.data.images import ImageSource
from amean.data.listing import Listing
from amean.errors import DataError
from amean.evaluation.sample import GroupScore, SampleScore
from amean.inference.batch import Batch
from amean.inference.summary import Summary
from amean.uncertainty.acceptance import Certificate
from amean.uncertainty.accuracy import AccuracyEstimate
from amean.uncertainty.issues import Issue
from amean.uncertainty.scoring_sample import ScoringSample

STATE_FILE, FEATURES_FILE = "state.npz", "features.npy"
_STATE_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class ResultState:
    """An image index refers to `digests`, `files` and the rows of `features.npy`."""

    digests: np.ndarray
    files: list[str]
    """Absolute paths. Empty for an image in memory and for an embedding."""
    embedding_spec: EmbeddingSpec | None
    source: DecodedListing
    train_labels: DecodedListing | None
    target_indices: np.ndarray
    """The image index of each row of `batch`."""
    options: dict[str, Any]
    """The settings of `adapt` that `model.json` lacks, or has only as they were resolved."""
    batch: Batch
    summary: Summary
    group_ids: np.ndarray
    """The near-duplicate group of each row."""
    sample: ScoringSample
    scoring_labels: dict[int, str]
    """By row."""
    review_rows: list[int]
    examples: list[list[int]]
    """Image indices per class."""
    issues: list[Issue]
    notes: list[str]
    scoring_notes: list[str]
    skipped: dict[str, str]
    thumbnails: dict[str, str]

    def build_target_listing(self) -> Listing:
        """For resolving label files by name. The files need not exist."""
        files = (self.files[index] for index in self.target_indices.tolist())
        sources: list[ImageSource] = [Path(file) if file else np.empty(0) for file in files]
        return Listing(self.batch.names, sources, [], embedding_spec=self.embedding_spec)

    def find_train_labels(self) -> dict[int, str]:
        """The training labels of the target's images, by row."""
        if not (listing := self.train_labels):
            return {}
        labels = dict(zip(self.digests[listing.indices].tolist(), listing.labels, strict=True))
        return index_labels_by_row(labels, self.digests[self.target_indices])


def index_labels_by_row(labels: dict[bytes, str], digests: np.ndarray) -> dict[int, str]:
    """Convert labels by pixel digest to labels by row of `digests`."""
    rows = np.flatnonzero(np.isin(digests, np.array(list(labels), dtype=digests.dtype)))
    return {row: labels[digests[row]] for row in rows.tolist()}


_RECORD_TYPES: dict[str, Any] = {
    record_type.__name__: record_type
    for record_type in (
        AccuracyEstimate, Batch, Certificate, DecodedListing, EmbeddingSpec, GroupScore, Issue,
        ResultState, SampleScore, ScoringSample, Summary, tuple, dict,
    )
}  # fmt: skip
"""Stored by name, with their fields' names: give any new field a default."""


def save_state(directory: Path, state: ResultState) -> None:
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key := f"array_{len(arrays)}"] = value
            return {"array": key}
        if isinstance(value, list):
            return value if not value or isinstance(value[0], str) else [*map(encode_value, value)]
        if is_dataclass(value) or hasattr(value, "_fields"):
            names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
            values = {name: encode_value(getattr(value, name)) for name in names}
            return {"type": type(value).__name__, "fields": values}
        if isinstance(value, dict):
            return {"type": "dict", "items": [[k, encode_value(v)] for k, v in value.items()]}
        if isinstance(value, tuple):
            return {"type": "tuple", "items": [*map(encode_value, value)]}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(encode_value(state))
    content = np.frombuffer(text.encode(), np.uint8)
    np.savez(directory / STATE_FILE, format_version=_STATE_FORMAT, content=content, **arrays)


def load_state(directory: Path) -> ResultState:
    file = directory / STATE_FILE
    if not file.is_file():
        raise DataError(
            f"{directory} has no {STATE_FILE}: name a directory that `amean adapt` wrote, and run "
            "adapt again if an older version wrote it"
        )

    def decode_value(value: dict[str, Any]) -> Any:
        if value.keys() == {"array"}:
            return arrays[value["array"]]
        if value.keys() == {"type", "items"}:
            return _RECORD_TYPES[value["type"]](value["items"])
        if value.keys() == {"type", "fields"}:
            return _RECORD_TYPES[value["type"]](**value["fields"])
        return value

    try:
        with np.load(file) as arrays:
            if arrays["format_version"] > _STATE_FORMAT:
                raise DataError(f"{directory} was written by a newer amean: upgrade to open it")
            state: ResultState = json.loads(arrays["content"].tobytes(), object_hook=decode_value)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{file} is damaged ({error}): run `amean adapt` again") from error
    return state
