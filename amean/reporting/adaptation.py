"""The HTML report of `adapt`, `update`, `evaluate` and `predict --report`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amean.data.bit_depth import ValueRanges
from amean.data.images import ImageSource, decode_image
from amean.files import compute_digest
from amean.inference.batch import Batch
from amean.inference.summary import Summary
from amean.reporting.labeling_tool import LabelingData, build_tool_data
from amean.reporting.page import sample_indices, write_page
from amean.reporting.thumbnails import Thumbnails
from amean.reporting.verdict import Verdict
from amean.uncertainty.issues import NEAR_DUPLICATE, WRONG_LABEL, Issue

_GRID_SIZE = 24
_UNKNOWN_GRID_SIZE = 12
_MAX_MATRIX_SIZE = 100


@dataclass(frozen=True, kw_only=True)
class AdaptationReportData:
    batch: Batch
    indices: np.ndarray
    """The image index of each row of `batch`."""
    thumbnails: Thumbnails
    summary: Summary
    verdict: Verdict
    notes: list[str]
    skipped: dict[str, str]
    issues: Sequence[Issue] = ()
    labeling: LabelingData | None = None


def write_batch_page(
    file: Path,
    batch: Batch,
    image_sources: Sequence[ImageSource],
    decoder_version: int,
    value_ranges: ValueRanges,
    **fields: Any,
) -> None:
    """The page of `predict`. `fields` are the other fields of `AdaptationReportData`."""

    def load_pixels(index: int, size: int) -> np.ndarray | None:
        if getattr(image_sources[index], "ndim", None) == 1:  # an embedding
            return None
        return decode_image(image_sources[index], size, decoder_version, value_ranges)

    indices = np.arange(len(image_sources))
    thumbnails = Thumbnails(indices.astype("S"), load_pixels)
    data = AdaptationReportData(batch=batch, indices=indices, thumbnails=thumbnails, **fields)
    write_adaptation_page(file, data)


def write_adaptation_page(file: Path, data: AdaptationReportData) -> None:
    batch, thumbnails = data.batch, data.thumbnails
    classes = np.array(batch.classes, dtype=object)
    labels, source_only_labels = classes[batch.labels], classes[batch.source_only_labels]
    is_changed = batch.labels != batch.source_only_labels
    # Showing the prediction for an image of the scoring sample would bias its label.
    is_shown = np.ones(len(labels), dtype=bool)
    is_shown[data.labeling.sample_rows if data.labeling else []] = False

    def build_grid(rows: np.ndarray, size: int = _GRID_SIZE) -> list[dict[str, Any]]:
        return [
            {
                "uri": thumbnails.get_uri(data.indices[row]),
                "name": batch.names[row],
                "label": labels[row],
                "source_only_label": source_only_labels[row],
                "confidence": batch.confidence[row],
            }
            for row in rows[is_shown[rows]][:size]
        ]

    def sample_grid(rows: np.ndarray, size: int = _GRID_SIZE) -> list[dict[str, Any]]:
        return build_grid(sample_indices(rows[is_shown[rows]], size))

    def describe_group(rows: np.ndarray, grid_size: int) -> dict[str, Any]:
        return {
            "size": len(rows),
            "changed": is_changed[rows].mean(),
            "classes": Counter(labels[rows]).most_common(),
            "grid": sample_grid(rows, grid_size),
        }

    review = None
    if data.labeling:
        review = build_tool_data(data.labeling, batch, data.indices, thumbnails)
        review["firstQueue"] = data.verdict.queue
    transitions = Counter(zip(source_only_labels[is_changed], labels[is_changed], strict=True))
    write_page(
        file,
        "adaptation.html",
        data=data,
        batch=batch,
        summary=data.summary,
        review=review if review and review["queues"] else None,
        nonce=compute_digest(batch.classes, batch.names[:100]),
        get_uri=thumbnails.get_uri,
        grid_size=_GRID_SIZE,
        wrong_labels=[issue for issue in data.issues if issue.issue == WRONG_LABEL],
        duplicates=[issue for issue in data.issues if issue.issue == NEAR_DUPLICATE],
        sub_targets={
            index: describe_group(np.flatnonzero(batch.sub_targets == index), _GRID_SIZE)
            for index in np.unique(batch.sub_targets).tolist()
        },
        unknown_groups=[describe_group(rows, _UNKNOWN_GRID_SIZE) for rows in batch.unknown_groups],
        least_certain=build_grid(np.argsort(batch.confidence, kind="stable")),
        changed_count=int(is_changed.sum()),
        changed_grid=sample_grid(np.flatnonzero(is_changed)),
        transitions=[(*pair, count) for pair, count in transitions.most_common(12)],
        draw_matrix=len(classes) <= _MAX_MATRIX_SIZE,
    )
