"""The scoring sample: target images in a random order that depends only on their content."""

from typing import NamedTuple

import numpy as np

SAMPLE_SIZE = 400
_MAX_GROWN_SAMPLE_SIZE = 2000
_GAP_PENALTY = 4
_MIN_PREFIX_SIZE = 30


class ScoringSample(NamedTuple):
    order: np.ndarray
    """A target row per near-duplicate group without a training label. Any prefix is random."""
    size: int
    """The first `size` rows are listed for labelling, and are never offered for review."""
    cutoff: int
    """The largest listed sort key."""

    @property
    def rows(self) -> np.ndarray:
        return self.order[: self.size]


def draw_scoring_sample(
    digests: np.ndarray,
    group_ids: np.ndarray,
    is_trained: np.ndarray,
    review_size: int,
    previous_cutoff: int | None = None,
) -> ScoringSample:
    """Order the groups by a key of their pixel digests, and list up to 400.

    Two rounds of review, or half of a small target, are left for training.

    Args:
        is_trained: per target row, whether its group has a labelled training image.
        previous_cutoff: that of the model being updated. Its rows stay listed, and the same
            fraction of any new images joins them.
    """
    by_digest = np.argsort(digests, kind="stable")
    rows = by_digest[np.unique(group_ids[by_digest], return_index=True)[1]]
    # The digest's first digits chose the group's row, and so would favour large groups.
    keys = np.array([int(digest[-15:], 16) for digest in digests[rows]], dtype=np.int64)
    rows, keys = rows[np.argsort(keys)], np.sort(keys)

    def choose_size(group_count: int) -> int:
        return min(SAMPLE_SIZE, group_count - min(2 * review_size, group_count // 2))

    size = choose_size(len(rows))
    if previous_cutoff is not None:
        size = max(size, min(int((keys <= previous_cutoff).sum()), _MAX_GROWN_SAMPLE_SIZE))
    untrained = np.flatnonzero(~is_trained[rows])
    untrained_size = int((untrained < size).sum())
    if 2 * untrained_size < size:  # the sample was used for training
        untrained_size = max(untrained_size, choose_size(len(untrained)))
        size = int(untrained[untrained_size - 1]) + 1 if untrained_size else size
    return ScoringSample(rows[untrained], untrained_size, int(keys[size - 1]))


def find_labeled_prefix(is_labeled: np.ndarray) -> int:
    """The length of the prefix of `ScoringSample.order` that the labels cover, or 0 for none.

    A prefix may have a few gaps. Labels that lie mostly elsewhere are not a random sample.
    """
    scores = np.cumsum(np.r_[0, np.where(is_labeled, 1, -_GAP_PENALTY)])
    length = int(scores.argmax())
    is_sample = is_labeled[:length].sum() >= min(_MIN_PREFIX_SIZE, is_labeled.sum() / 2)
    return length if is_sample else 0
