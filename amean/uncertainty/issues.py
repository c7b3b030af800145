"""List the source labels that are probably wrong, and the near-duplicates."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

WRONG_LABEL, NEAR_DUPLICATE = "wrong_label", "near_duplicate"
_PROBABLE_SCORE, _POSSIBLE_SCORE = 0.5, 0.05


class ImageList(Protocol):
    @property
    def indices(self) -> np.ndarray: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def labels(self) -> list[str]: ...


class Issue(NamedTuple):
    path: str
    issue: str
    score: float
    """The probability of a wrong label, or the cosine similarity to the related image."""
    set: str
    """`source` or `target`."""
    label: str
    image_index: int
    related_path: str = ""
    related_set: str = ""
    related_index: int = -1


def list_wrong_labels(source: ImageList, scores: np.ndarray) -> list[Issue]:
    """`scores` has a value per source image. The most probable come first.

    The scores assume few wrong labels, so each probable one admits one that is only possible.
    """
    count = min(2 * (scores >= _PROBABLE_SCORE).sum(), (scores >= _POSSIBLE_SCORE).sum())
    rows = np.argsort(-scores, kind="stable")[:count]
    return [
        Issue(
            source.names[row],
            WRONG_LABEL,
            float(scores[row]),
            "source",
            source.labels[row],
            int(source.indices[row]),
        )
        for row in rows
    ]


def list_near_duplicates(
    sets: Mapping[str, ImageList], group_ids: np.ndarray, points: np.ndarray
) -> list[Issue]:
    """Relate each image to the first one of its group, the most similar pairs first.

    Args:
        group_ids, points: by image index.
    """
    sizes = np.bincount(group_ids[np.concatenate([images.indices for images in sets.values()])])
    first_members: dict[int, tuple[str, str, int]] = {}
    issues = []
    for set_name, images in sets.items():
        for row in np.flatnonzero(sizes[group_ids[images.indices]] > 1):
            name, index = images.names[row], int(images.indices[row])
            if related := first_members.get(group_ids[index]):
                score = min(float(points[index] @ points[related[2]]), 1.0)
                label = images.labels[row] if images.labels else ""
                issues.append(Issue(name, NEAR_DUPLICATE, score, set_name, label, index, *related))
            else:
                first_members[group_ids[index]] = name, set_name, index
    return sorted(issues, key=lambda issue: -issue.score)
