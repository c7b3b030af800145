"""The HTML report of `amean adapt` and of `amean predict --report`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from amean.data.images import ImageSource, decode_image
from amean.data.manifest import escape_path_cell
from amean.files import compute_digest
from amean.inference.model import ModelMetadata
from amean.inference.summary import Summary
from amean.pseudo_labels.open_set import UNKNOWN_THRESHOLD
from amean.reporting.page import encode_thumbnail, sample_indices, write_page
from amean.uncertainty.estimator import Outputs
from amean.uncertainty.unknown_groups import cluster_unknown_images

_GRID_SIZE = 36
_UNKNOWN_GRID_SIZE = 12
_THUMBNAIL_SIZE, _REVIEW_IMAGE_SIZE = 96, 256
_CANDIDATE_COUNT = 5
_MAX_MATRIX_SIZE = 100


@dataclass(frozen=True, kw_only=True)
class AdaptationReportData:
    description: ModelMetadata
    hardware: str
    names: list[str]
    image_sources: Mapping[str, ImageSource]
    """By name."""
    outputs: Outputs
    """A row per name."""
    summary: Summary
    notes: list[str]
    skipped: dict[str, str]
    review: list[int] = field(default_factory=list)
    """Indices of the images to label, best first."""
    previous_labels: Mapping[str, str] = field(default_factory=dict)
    """Training labels by name. The page's CSV repeats them, so that labels accumulate."""


def write_adaptation_page(file: Path, data: AdaptationReportData) -> None:
    outputs, classes = data.outputs, np.array(data.description.classes, dtype=object)
    labels = classes[outputs.labels.numpy()]
    source_only_labels = classes[outputs.source_only_labels.numpy()]
    confidence, changed = outputs.confidence.numpy(), labels != source_only_labels

    @cache
    def encode_image(index: int, image_size: int) -> str:
        version = data.description.preprocessing.decoder_version
        pixels = decode_image(data.image_sources[data.names[index]], image_size, version)
        return encode_thumbnail(pixels, image_size)

    def build_grid(indices: Iterable[int]) -> list[dict[str, Any]]:
        return [
            {
                "uri": encode_image(index, _THUMBNAIL_SIZE),
                "name": data.names[index],
                "label": labels[index],
                "source_only_label": source_only_labels[index],
                "confidence": confidence[index],
            }
            for index in indices
        ]

    def describe_group(members: np.ndarray, grid_size: int) -> dict[str, Any]:
        return {
            "size": len(members),
            "changed": changed[members].mean(),
            "classes": Counter(labels[members]).most_common(),
            "grid": build_grid(sample_indices(members, grid_size)),
        }

    partition = outputs.sub_targets.numpy()
    unknown = np.flatnonzero(outputs.unknown_scores.numpy() >= UNKNOWN_THRESHOLD)
    unknown_groups = cluster_unknown_images(outputs.embeddings.numpy()[unknown])
    candidate_count = min(_CANDIDATE_COUNT, len(classes))
    review_items = [
        {
            "path": escape_path_cell(data.names[index]),
            "name": data.names[index],
            "uri": encode_image(index, _REVIEW_IMAGE_SIZE),
            "candidates": outputs.probabilities[index].topk(candidate_count).indices.tolist(),
        }
        for index in data.review
    ]
    previous = [[escape_path_cell(name), label] for name, label in data.previous_labels.items()]
    transitions = Counter(zip(source_only_labels[changed], labels[changed], strict=True))
    write_page(
        file,
        "adaptation.html",
        data=data,
        summary=data.summary,
        settings=data.description.settings,
        spec=data.description.uncertainty,
        review={
            "key": compute_digest(data.description.classes, [i["uri"] for i in review_items]),
            "classes": data.description.classes,
            "images": review_items,
            "previous": previous,
        },
        sub_targets={
            index: describe_group(np.flatnonzero(partition == index), _GRID_SIZE)
            for index in np.unique(partition).tolist()
        },
        unknown_groups=[describe_group(unknown[g], _UNKNOWN_GRID_SIZE) for g in unknown_groups],
        least_certain=build_grid(np.argsort(confidence, kind="stable")[:_GRID_SIZE]),
        changed_count=int(changed.sum()),
        changed_grid=build_grid(sample_indices(np.flatnonzero(changed), _GRID_SIZE)),
        transitions=[(*pair, count) for pair, count in transitions.most_common(12)],
        draw_matrix=len(classes) <= _MAX_MATRIX_SIZE,
    )
