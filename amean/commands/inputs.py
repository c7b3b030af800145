"""List, decode and validate the images that `adapt` and `predict` are given."""

import os
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amean.data.image_set import (
    ImageSet,
    build_unreadable_error,
    decode_image_set,
    describe_label_conflicts,
)
from amean.data.images import DECODER_VERSION, ImageSource
from amean.data.labels import fold_class_name, format_truncated_list
from amean.data.listing import Images, Label, LabeledImages, Listing, get_source_key, list_images
from amean.data.value_ranges import describe_value_ranges, measure_value_ranges
from amean.errors import DataError
from amean.files import get_cache_directory

SKIP_HINT = "With --skip-unreadable they are left out and listed."

TargetLabels = LabeledImages | Mapping[str, Label] | Mapping[int, Label]
"""Labelled images, or labels by the name or the index of a target image."""


class InputListings(NamedTuple):
    source: Listing
    """All sources, concatenated."""
    target: Listing
    sample: Listing | None
    """Target images with labels for scoring."""
    train_labels: Listing | None
    """Target images with labels for training."""

    @property
    def classes(self) -> list[str]:
        """Sorted: those of the sources and of `train_labels`."""
        return sorted({*self.source.labels, *(self.train_labels or self.source).labels})


@dataclass(frozen=True)
class DecodedListing:
    """The readable images of one listing, in its order."""

    indices: np.ndarray
    """Into the `ImageSet`."""
    names: list[str]
    labels: list[str]
    domains: list[str] = field(default_factory=list)
    """Each image's source or domain directory. Empty if there is only one."""


@dataclass(frozen=True)
class Inputs:
    images: ImageSet
    source: DecodedListing
    target: DecodedListing
    sample: DecodedListing | None
    classes: list[str]
    """Sorted: those of the sources and of `train_labels`."""
    skipped: dict[str, str]
    """The reason for each unreadable image."""
    notes: list[str]
    train_labels: DecodedListing | None = None


def wrap_in_list[T](inputs: T | Sequence[T]) -> list[T]:
    """A list, or a tuple of paths, is several inputs. Anything else is one."""
    is_tuple_of_paths = isinstance(inputs, tuple) and all(
        isinstance(item, str | os.PathLike) for item in inputs
    )
    return list(inputs) if isinstance(inputs, list) or is_tuple_of_paths else [inputs]  # type: ignore


def list_inputs(
    source: LabeledImages,
    target: Images,
    labels: TargetLabels | None = None,
    *,
    extra_sources: Sequence[LabeledImages] = (),
    train_labels: TargetLabels | None = None,
    new_classes: Collection[str] = (),
) -> InputListings:
    """List every input, and match class names across them. No image is decoded."""
    source_listing = _list_sources([source, *extra_sources])
    classes = set(_get_source_classes(source_listing.labels))
    target_listing = list_images(target, labelled=False)
    train_listing = sample_listing = None
    if train_labels is not None:
        train_listing = _list_labels(train_labels, target, target_listing, classes)
        classes |= {*train_listing.labels}
        if not train_listing.names:
            source_listing.notes.append("--train-labels has no label filled in, and is ignored")
            train_listing = None
    if labels is not None:
        sample_listing = list_target_labels(labels, target, target_listing, classes)
    return InputListings(source_listing, target_listing, sample_listing, train_listing)


def _list_sources(sources: Sequence[LabeledImages]) -> Listing:
    """Concatenate the sources. A file in several of them is used once per label."""
    if len(sources) == 1:
        return list_images(sources[0], labelled=True)
    merged = Listing([], [], [])
    seen = set()
    for number, source in enumerate(sources, 1):
        listing = list_images(source, labelled=True, known_classes={*merged.labels})
        origin = os.fspath(source) if isinstance(source, str | os.PathLike) else f"source {number}"
        merged.notes.extend(listing.notes)
        if merged.labels and {*merged.labels}.isdisjoint(listing.labels):
            merged.notes.append(f"{origin} shares no class name with the sources before it")
        for index, label in enumerate(listing.labels):
            key = get_source_key(listing.image_sources[index]), label
            if key not in seen:
                seen.add(key)
                merged.names.append(listing.describe_image(index))
                merged.image_sources.append(listing.image_sources[index])
                merged.labels.append(label)
                merged.domains.append("/".join([origin, *listing.domains[index : index + 1]]))
    return merged


def list_target_labels(
    labels: TargetLabels,
    target: Images,
    target_listing: Listing,
    classes: Collection[str],
    new_classes: Collection[str] = (),
) -> Listing:
    """List labelled target images for scoring. Entries without a label are omitted."""
    listing = _list_labels(labels, target, target_listing, classes)
    if not listing.names:
        origin = os.fspath(labels) if isinstance(labels, str | os.PathLike) else "labels"
        raise DataError(f"{origin} holds no labelled image")
    return listing


def _list_labels(
    labels: TargetLabels, target: Images, target_listing: Listing, classes: Collection[str]
) -> Listing:
    known_images = dict(zip(target_listing.names, target_listing.image_sources, strict=True))
    roots = []
    if isinstance(target, str | os.PathLike):
        roots = [Path(target) if os.path.isdir(target) else Path(target).parent]
    if isinstance(labels, Mapping):
        names = dict(enumerate(target_listing.names))
        by_name = {names.get(key, str(key)): label for key, label in labels.items()}  # type: ignore[arg-type]
        if unknown := [name for name in by_name if name not in known_images]:
            raise DataError(
                f"labels for images not in the target: {format_truncated_list(unknown)}"
            )
        labels = {name: known_images[name] for name in by_name}, list(by_name.values())
    return list_images(
        labels,
        labelled=True,
        roots=roots,
        skip_unlabeled=True,
        known_classes=classes,
        known_images=known_images,
    )


def _get_source_classes(labels: list[str]) -> list[str]:
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise DataError(
            f"the source needs images of two or more classes, and has: "
            f"{format_truncated_list(classes) or 'none'}. "
            "Name the directory that directly holds the class directories."
        )
    return classes


def decode_listings(
    listings: Sequence[Listing],
    image_size: int,
    array_file: Path,
    skip_unreadable: bool,
    version: int = DECODER_VERSION,
    value_ranges: dict[str, list[float]] | None = None,
) -> tuple[ImageSet, list[DecodedListing], dict[str, str]]:
    """Decode each distinct file once, into `array_file`.

    Returns:
        The images, each listing's readable ones, and the reason for each unreadable image. Without
        `skip_unreadable`, one `DataError` names all of those.
    """
    index_by_key: dict[Path | int, int] = {}
    image_sources: list[ImageSource] = []
    descriptions, listing_indices = [], []
    for listing in listings:
        indices = []
        for row, image_source in enumerate(listing.image_sources):
            indices.append(index_by_key.setdefault(get_source_key(image_source), len(index_by_key)))
            if indices[-1] == len(image_sources):
                image_sources.append(image_source)
                descriptions.append(listing.describe_image(row))
        listing_indices.append(indices)
    required_bytes = len(image_sources) * image_size * image_size * 3
    free_bytes = shutil.disk_usage(array_file.parent).free
    if required_bytes > free_bytes:
        raise DataError(
            f"the decoded images need {required_bytes / 1e9:.1f} GB, and {get_cache_directory()} "
            f"has {free_bytes / 1e9:.1f} GB free: set AMEAN_CACHE to a directory on a larger disk"
        )
    images, failures = decode_image_set(
        image_sources, image_size, array_file, version, value_ranges
    )
    skipped = {descriptions[index]: reason for index, reason in failures.items()}
    if skipped and not skip_unreadable:
        raise build_unreadable_error(skipped, SKIP_HINT)
    parts = [
        _select_readable(listing, indices, failures)
        for listing, indices in zip(listings, listing_indices, strict=True)
    ]
    return images, parts, skipped


def _select_readable(
    listing: Listing, indices: list[int], failures: Collection[int]
) -> DecodedListing:
    rows = [row for row, index in enumerate(indices) if index not in failures]
    columns = (listing.names, listing.labels, listing.domains)
    return DecodedListing(
        np.array(indices, dtype=np.int64)[rows],
        *([column[row] for row in rows] if column else [] for column in columns),
    )


def decode_inputs(
    listings: InputListings, image_size: int, array_file: Path, skip_unreadable: bool
) -> Inputs:
    """Decode and validate every input before any training."""
    present = {role: listing for role, listing in listings._asdict().items() if listing}
    # The scoring sample must have no effect on the model.
    value_ranges = measure_value_ranges(
        image_source
        for role in present.keys() - {"sample"}
        for image_source in present[role].image_sources
    )
    images, part_list, skipped = decode_listings(
        list(present.values()), image_size, array_file, skip_unreadable, value_ranges=value_ranges
    )
    parts = dict(zip(present, part_list, strict=True))
    for role, name in (
        ("target", "the target"),
        ("sample", "--labels"),
        ("train_labels", "--train-labels"),
    ):
        if role in parts and not parts[role].names:
            raise DataError(f"none of the images of {name} can be read")
    source, train_labels = parts["source"], parts.get("train_labels")
    classes = sorted({*_get_source_classes(source.labels), *(train_labels or source).labels})
    notes = [note for listing in present.values() for note in listing.notes]
    notes += describe_value_ranges(value_ranges)
    inputs = Inputs(
        images, source, parts["target"], parts.get("sample"), classes, skipped, notes, train_labels
    )
    labelled = [part for part in part_list if part.labels]
    conflicts = describe_label_conflicts(
        images.digests[np.concatenate([part.indices for part in labelled])].tolist(),
        (label for part in labelled for label in part.labels),
        (name for part in labelled for name in part.names),
    )
    return replace(inputs, notes=notes + _describe_classes(listings.source, inputs) + conflicts)


def _describe_classes(source_listing: Listing, inputs: Inputs) -> list[str]:
    counts, classes = Counter(inputs.source.labels), set(inputs.classes)
    spellings = Counter(map(fold_class_name, classes))
    findings = {
        "Different classes, though spelled alike": {
            name for name in classes if spellings[fold_class_name(name)] > 1
        },
        "Source classes without a readable image": {*source_listing.labels} - {*counts},
        "Source classes with a single image": {name for name in counts if counts[name] == 1},
        "Classes added by --train-labels": classes - {*counts},
    }
    if inputs.sample:
        sample_classes = set(inputs.sample.labels)
        findings["Labels that the source lacks, scored as wrong"] = sample_classes - classes
        findings["Classes that the labelled sample lacks"] = classes - sample_classes
    return [
        f"{description}: {format_truncated_list(sorted(names), 30)}"
        for description, names in findings.items()
        if names
    ]
