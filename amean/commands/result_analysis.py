"""Derive the duplicates, the scoring sample, the review list and the score from a fitted model."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from amean.commands.inputs import DecodedListing, Inputs
from amean.commands.result_state import ResultState, index_labels_by_row
from amean.data.labels import format_truncated_list
from amean.inference.batch import build_batch
from amean.inference.scoring import Scoring, score_groups, score_target
from amean.inference.summary import summarize_outputs
from amean.uncertainty import duplicates
from amean.uncertainty.issues import list_near_duplicates, list_wrong_labels
from amean.uncertainty.review import MAX_POOL_SIZE, choose_review_size, rank_for_review
from amean.uncertainty.scoring_sample import draw_scoring_sample

if TYPE_CHECKING:
    from amean.inference.metadata import ModelMetadata
    from amean.uncertainty.outputs import Outputs

_EXAMPLE_COUNT, _MAX_CLASSES_WITH_ALL_EXAMPLES = 3, 200


@dataclass(frozen=True, kw_only=True)
class Fit:
    metadata: "ModelMetadata"
    outputs: "Outputs"
    """A row per image of `Inputs.target`."""
    sample_outputs: "Outputs | None" = None
    """A row per image of `Inputs.sample`."""
    features: np.ndarray | None
    """By image index: a frozen backbone's features, or the input embeddings. Otherwise None."""
    inner_block_count: int = 0
    source_label_scores: np.ndarray | None = None
    """Per image of `Inputs.source`, the probability that its label is wrong."""
    notes: list[str] = field(default_factory=list)


def analyze_fit(
    inputs: Inputs,
    fit: Fit,
    files: list[str],
    options: dict[str, Any],
    previous: ResultState | None,
) -> ResultState:
    """`previous` is the state that `update` started from. Its sample and its labels carry over."""
    source, target, digests = inputs.source, inputs.target, inputs.images.digests
    labeled = [part for part in (source, inputs.train_labels) if part]
    trained_indices = np.concatenate([part.indices for part in labeled])
    if fit.features is None:
        points = duplicates.build_pixel_points(inputs.images.pixels)
        radius_ratio = duplicates.PIXEL_RADIUS_RATIO
    else:
        final_dim = fit.features.shape[1] // (1 + fit.inner_block_count)
        points = duplicates.build_points(fit.features[:, :final_dim])
        radius_ratio = duplicates.choose_radius_ratio(final_dim)
    source_order = np.argsort(digests[source.indices], kind="stable")
    radius = radius_ratio * duplicates.measure_typical_distance(
        points,
        source.indices[source_order],
        np.array(source.labels)[source_order],
        inputs.images.sort_by_content(target.indices),
    )

    def group_images(part: DecodedListing) -> tuple[np.ndarray, np.ndarray]:
        """Group IDs by image index, and whether each group of `part` has a training image."""
        indices = np.r_[trained_indices, part.indices]
        group_ids = np.zeros(len(digests), dtype=np.int64)
        group_ids[indices] = duplicates.group_near_duplicates(points, indices, digests, radius)
        return group_ids, np.isin(group_ids[part.indices], group_ids[trained_indices])

    group_ids, is_trained = group_images(target)
    target_digests, target_group_ids = digests[target.indices], group_ids[target.indices]
    sample = draw_scoring_sample(
        target_digests,
        target_group_ids,
        is_trained,
        choose_review_size(len(set(source.labels))),
        previous.sample.cutoff if previous else None,
    )
    batch = build_batch(fit.metadata, target.names, fit.outputs)
    pool = sample.order[sample.size :][:MAX_POOL_SIZE]
    embeddings = np.asarray(fit.outputs.embeddings)
    ranking = rank_for_review(
        embeddings[pool],
        batch.confidence[pool],
        embeddings[np.flatnonzero(is_trained)[:MAX_POOL_SIZE]],
        choose_review_size(len(batch.classes)),
    )

    labels: dict[bytes, str] = {}
    if inputs.sample:
        labels = dict(
            zip(digests[inputs.sample.indices].tolist(), inputs.sample.labels, strict=True)
        )
    elif previous:
        old_digests = previous.digests[previous.target_indices]
        labels = {old_digests[row]: label for row, label in previous.scoring_labels.items()}
    scoring_labels = index_labels_by_row(labels, target_digests)
    scoring = Scoring(None, None, [])
    if inputs.sample and not np.isin(digests[inputs.sample.indices], target_digests).all():
        assert fit.sample_outputs is not None
        sample_group_ids, is_sample_trained = group_images(inputs.sample)
        scoring = score_groups(
            build_batch(fit.metadata, inputs.sample.names, fit.sample_outputs),
            dict(enumerate(inputs.sample.labels)),
            sample_group_ids[inputs.sample.indices],
            is_sample_trained,
        )
    elif scoring_labels:
        scoring = score_target(batch, scoring_labels, target_group_ids, sample.order)

    issues = list_near_duplicates({"source": source, "target": target}, group_ids, points)
    if fit.source_label_scores is not None:
        issues = list_wrong_labels(source, fit.source_label_scores) + issues
    notes = [*inputs.notes, *fit.notes]
    predicted = {batch.classes[index] for index in np.unique(batch.labels[~batch.is_rejected])}
    if absent := sorted(set(batch.classes) - predicted):
        notes.append(f"Classes predicted for no target image: {format_truncated_list(absent, 30)}")
    train_label_count = len(set(digests[labeled[-1].indices])) if inputs.train_labels else 0
    summary = summarize_outputs(fit.metadata, fit.outputs, scoring.score)
    return ResultState(
        digests=digests,
        files=files,
        embedding_spec=inputs.embedding_spec,
        source=source,
        train_labels=inputs.train_labels,
        target_indices=target.indices,
        options=options,
        batch=batch,
        summary=replace(summary, train_label_count=train_label_count),
        group_ids=target_group_ids,
        sample=sample,
        scoring_labels=scoring_labels,
        review_rows=pool[ranking].tolist(),
        examples=_select_examples(batch.classes, labeled, points, group_ids),
        issues=issues,
        notes=notes,
        scoring_notes=scoring.notes,
        skipped=inputs.skipped,
        thumbnails=previous.thumbnails if previous else {},
    )


def _select_examples(
    classes: list[str], labeled: list[DecodedListing], points: np.ndarray, group_ids: np.ndarray
) -> list[list[int]]:
    """The images nearest to each class's mean, from the first of `labeled` that has the class."""
    members: dict[str, list[int]] = {}
    for part in labeled:
        earlier_classes = set(members)
        for index, label in zip(part.indices.tolist(), part.labels, strict=True):
            if label not in earlier_classes:
                members.setdefault(label, []).append(index)
    count = _EXAMPLE_COUNT if len(classes) <= _MAX_CLASSES_WITH_ALL_EXAMPLES else 1
    examples = []
    for name in classes:
        indices = np.array(members[name])
        indices = indices[np.argsort(-points[indices] @ points[indices].mean(0), kind="stable")]
        first_of_groups = np.sort(np.unique(group_ids[indices], return_index=True)[1])
        examples.append(indices[first_of_groups[:count]].tolist())
    return examples
