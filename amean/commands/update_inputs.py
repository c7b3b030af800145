"""Merge new images and labels into those of an earlier run, by pixel digest."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from amean.commands.label_lists import TargetLabels, list_train_labels, wrap_in_list
from amean.commands.result_state import ResultState
from amean.data.images import ImageSource
from amean.data.labels import format_truncated_list
from amean.data.listing import Listing
from amean.errors import DataError


class Image(NamedTuple):
    name: str
    digest: bytes
    image_source: ImageSource | None
    """None for a stored image that was in memory, or an embedding."""
    label: str = ""


Decoder = Callable[[Listing], list[Image]]
"""Identifies the readable images of a listing."""


@dataclass(frozen=True)
class MergedInputs:
    source: list[Image]
    target: list[Image]
    train_labels: list[Image]
    notes: list[str]


def merge_inputs(
    state: ResultState,
    new_listing: Listing | None,
    prefix: str,
    labels: TargetLabels | None,
    new_classes: Collection[str],
    decode_images: Decoder,
) -> MergedInputs:
    """`prefix` is the directory under which new images are named if their names are taken."""

    def list_stored(indices: Iterable[int], names: list[str], labels: list[str]) -> list[Image]:
        return [
            Image(name, state.digests[i], Path(state.files[i]) if state.files[i] else None, label)
            for i, name, label in zip(indices, names, labels or [""] * len(names), strict=True)
        ]

    source, train = (
        list_stored(part.indices, part.names, part.labels) if part else []
        for part in (state.source, state.train_labels)
    )
    old_images = list_stored(state.target_indices, state.batch.names, [])
    new_images = decode_images(new_listing) if new_listing else []
    target, notes = _merge_targets(old_images, new_images, prefix)

    stored_labels = {image.digest: image for image in train}
    merged_labels, classes = dict(stored_labels), set(state.batch.classes)
    label_lists = [] if labels is None else wrap_in_list(labels)
    for label_list in label_lists:
        images, list_notes = _read_labels(
            label_list, state, old_images, new_images, classes, new_classes, decode_images
        )
        notes += list_notes
        classes |= {image.label for image in images}
        merged_labels |= {image.digest: image for image in images}
    if label_lists:
        added_count = len(merged_labels) - len(stored_labels)
        corrected_count = sum(merged_labels[d].label != i.label for d, i in stored_labels.items())
        notes.append(f"Training labels: {added_count:,} new, {corrected_count:,} corrected")
        if not added_count and not corrected_count:
            notes[-1] += ". Is it the right file? A browser renames a second download"
    by_digest = {image.digest: image for image in target}
    train = [by_digest.get(d, i)._replace(label=i.label) for d, i in merged_labels.items()]
    return MergedInputs(source, target, train, notes)


def _merge_targets(
    old_images: list[Image], new_images: list[Image], prefix: str
) -> tuple[list[Image], list[str]]:
    """A new image replaces the stored ones with its content (moved) or its file (overwritten)."""
    if not new_images:
        return old_images, []
    digests = {image.digest for image in new_images}
    files = {_get_file(image) for image in new_images} - {None}
    kept = [i for i in old_images if i.digest not in digests and _get_file(i) not in files]
    added_count = len(digests - {image.digest for image in old_images})
    notes = [f"Added {added_count:,} image(s) to the target"]
    names = {image.name for image in kept}
    if not names.isdisjoint(image.name for image in new_images):
        prefixes = (f"{prefix}/" if n == 1 else f"{prefix}-{n}/" for n in count(1))
        prefix = next(p for p in prefixes if names.isdisjoint(p + i.name for i in new_images))
        new_images = [image._replace(name=prefix + image.name) for image in new_images]
        notes.append(f"The new images are listed under {prefix}, since their names were taken")
    return kept + new_images, notes


def _get_file(image: Image) -> str | None:
    return os.path.abspath(image.image_source) if isinstance(image.image_source, Path) else None


def _read_labels(
    labels: TargetLabels,
    state: ResultState,
    old_images: Sequence[Image],
    new_images: Sequence[Image],
    classes: Collection[str],
    new_classes: Collection[str],
    decode_images: Decoder,
) -> tuple[list[Image], list[str]]:
    """A name means the stored image, if there is one, and otherwise the new one."""
    stored = state.build_target_listing()
    images = {image.name: image for image in old_images}
    others = [image for image in new_images if image.name not in images]
    ambiguous_names = {i.name for i in new_images if images.get(i.name, i).digest != i.digest}
    images |= {image.name: image for image in others}
    sources = stored.image_sources + [i.image_source for i in others if i.image_source is not None]
    target = Listing(list(images), sources, [], embedding_spec=state.embedding_spec)
    listing = list_train_labels([labels], None, target, classes, new_classes)  # type: ignore[list-item]
    # The stored review.csv, which repeats the training labels, can only mean stored images.
    review_names = {stored.names[row] for row in [*state.review_rows, *state.find_train_labels()]}
    if ambiguous := sorted(ambiguous_names.intersection(listing.names) - review_names):
        raise DataError(
            f"--train-labels is ambiguous: both a stored and a new image are named "
            f"{format_truncated_list(ambiguous)}. Add the labels and the images in two updates."
        )
    rows = list(zip(listing.names, listing.image_sources, listing.labels, strict=True))
    labeled = [images[name]._replace(label=label) for name, _, label in rows if name in images]
    if unknown := [row for row in rows if row[0] not in images]:
        names, other_sources, other_labels = map(list, zip(*unknown, strict=True))
        labeled += decode_images(
            Listing(names, other_sources, other_labels, embedding_spec=state.embedding_spec)
        )
    return labeled, listing.notes
