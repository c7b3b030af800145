"""Score a batch on the user's labels, and certify a threshold where they are a random sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from amean.data.labels import format_truncated_list
from amean.evaluation.regression_estimate import estimate_target_accuracy
from amean.evaluation.sample import SampleScore, score_sample
from amean.inference.batch import Batch
from amean.uncertainty.acceptance import Certificate, estimate_additional_labels, find_threshold
from amean.uncertainty.scoring_sample import find_labeled_prefix


class Scoring(NamedTuple):
    score: SampleScore | None
    """None if every labelled image was trained on."""
    certificate: Certificate | None
    notes: list[str]


def score_groups(
    batch: Batch, labels: Mapping[int, str], group_ids: np.ndarray, is_trained: np.ndarray
) -> Scoring:
    """Score one image per near-duplicate group, except those that were trained on.

    Args:
        labels: by row of `batch`.
        group_ids, is_trained: per row of `batch`.
    """
    rows, notes = _select_scored_rows(labels, group_ids, is_trained)
    return Scoring(_score_rows(batch, list(rows.values()), labels) if rows else None, None, notes)


def score_target(
    batch: Batch,
    labels: Mapping[int, str],
    group_ids: np.ndarray,
    order: np.ndarray,
    min_precision: float | None = None,
) -> Scoring:
    """Like `score_groups`. Labels for a prefix of `order` are extended to the whole target.

    An unlabelled row within the prefix may have been omitted because it is hard, so it counts as an
    error in the certificate, and as either outcome in the interval.

    Args:
        order: `ScoringSample.order`.
    """
    rows, notes = _select_scored_rows(labels, group_ids, ~np.isin(group_ids, group_ids[order]))
    is_labeled = np.isin(group_ids[order], list(rows))
    prefix_size = find_labeled_prefix(is_labeled)
    # A group is scored by its own row of `order`, unless only another member has a label.
    order = order.copy()
    order[is_labeled] = [
        row if row in labels else rows[group_ids[row]] for row in order[is_labeled].tolist()
    ]
    positions = np.flatnonzero(is_labeled[: prefix_size or None])
    scored_rows = order[positions].tolist()
    true_labels = np.array([labels[row] for row in scored_rows], dtype=object)
    classes = np.array(batch.classes, dtype=object)
    is_correct = classes[batch.labels[scored_rows]] == true_labels
    score = _score_rows(batch, scored_rows, labels) if rows else None

    certificate = None
    if min_precision is not None:
        is_error = np.ones(len(order), dtype=bool)
        is_error[positions] = ~is_correct
        certificate = _certify_threshold(batch, order, is_error[:prefix_size], min_precision)
    if score is None:
        return Scoring(None, certificate, notes)
    if not prefix_size:
        notes.append(
            "The labels are not those of the first rows of random_sample.csv, so they may be "
            "biased: the accuracy holds for the labelled images only, and certifies nothing"
        )
        return Scoring(score, certificate, notes)
    if unused_count := len(rows) - len(positions):
        notes.append(
            f"{unused_count:,} label(s) are not scored: they do not continue the first "
            f"{prefix_size:,} rows of random_sample.csv"
        )
    if gaps := [batch.names[row] for row in order[:prefix_size][~is_labeled[:prefix_size]]]:
        notes.append(
            f"{len(gaps):,} of the first {prefix_size:,} rows of random_sample.csv have no label, "
            f"and count as possible errors: {format_truncated_list(gaps)}"
        )

    predictors = batch.confidence[order], list_categories(batch)[order], positions
    accuracy, (low, high) = estimate_target_accuracy(*predictors, is_correct)
    is_baseline_correct = classes[batch.source_only_labels[scored_rows]] == true_labels
    gap_fraction = len(gaps) / prefix_size
    score = replace(
        score,
        accuracy=accuracy,
        source_only_accuracy=estimate_target_accuracy(*predictors, is_baseline_correct)[0],
        interval=(low * (1 - gap_fraction), high + (100 - high) * gap_fraction),
        is_random=True,
    )
    return Scoring(score, certificate, notes)


def list_categories(batch: Batch) -> np.ndarray:
    """(N, 3) what predicts an error besides the confidence."""
    is_changed = batch.labels != batch.source_only_labels
    return np.column_stack([batch.labels, is_changed, batch.sub_targets.clip(0)])


def _certify_threshold(
    batch: Batch, order: np.ndarray, is_error: np.ndarray, min_precision: float
) -> Certificate:
    """`is_error` covers a prefix of `order`. A rejected image is never accepted."""
    has_label = ~batch.is_rejected[order]
    confidence, is_error = batch.confidence[order][has_label], is_error[has_label[: len(is_error)]]
    threshold = find_threshold(confidence, np.arange(len(is_error)), is_error, min_precision)
    if threshold is None:
        label_count = estimate_additional_labels(
            confidence[: len(is_error)], is_error, min_precision, len(confidence)
        )
        return Certificate(
            min_precision=min_precision, threshold=None, additional_label_count=label_count
        )
    accepted_count = int(((batch.confidence >= threshold) & ~batch.is_rejected).sum())
    return Certificate(
        min_precision=min_precision, threshold=threshold, accepted_count=accepted_count
    )


def _select_scored_rows(
    labels: Mapping[int, str], group_ids: np.ndarray, is_trained: np.ndarray
) -> tuple[dict[int, int], list[str]]:
    """A labelled row by group ID, and notes on the rows that are left out."""
    held_out = [row for row in labels if not is_trained[row]]
    rows = {int(group_ids[row]): row for row in reversed(held_out)}
    notes = []
    if trained_count := len(labels) - len(held_out):
        notes.append(
            f"{trained_count:,} of the {len(labels):,} images of --labels are also in the source "
            "or in --train-labels, or are near-duplicates of such, and are left out of the score"
        )
    if len(rows) < len(held_out):
        notes.append(
            f"Near-duplicates count once: {len(held_out):,} labelled images count as {len(rows):,}"
        )
    return rows, notes


def _score_rows(batch: Batch, rows: list[int], labels: Mapping[int, str]) -> SampleScore:
    return score_sample(
        batch.classes,
        [labels[row] for row in rows],
        batch.labels[rows],
        batch.source_only_labels[rows],
        has_baseline=batch.is_calibrated,
        directories=_list_directories(batch.names, rows),
    )


def _list_directories(names: Sequence[str], rows: list[int]) -> list[str]:
    """Each row's first directory below the one that all names share. Empty if there is none."""
    pairs = zip(min(names).split("/")[:-1], max(names).split("/")[:-1], strict=False)
    start = sum(len(first) + 1 for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    parts = [names[row][start:].partition("/") for row in rows]
    directories = [directory if separator else "." for directory, separator, _ in parts]
    return directories if set(directories) != {"."} else []
