"""List, decode and validate the images that `adapt` and `predict` are given."""

import os
import shutil
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amean.commands.label_lists import TargetLabels as TargetLabels
from amean.commands.label_lists import list_target_labels as list_target_labels
from amean.commands.label_lists import list_train_labels as list_train_labels
from amean.commands.label_lists import wrap_in_list
from amean.data.embedding_rows import EmbeddingSpec, require_compatible_inputs, store_embeddings
from amean.data.image_set import (
    ImageSet,
    build_unreadable_error,
    decode_image_set,
    describe_label_conflicts,
)
from amean.data.images import DECODER_VERSION, ImageSource
from amean.data.labels import fold_class_name, format_truncated_list
from amean.data.listing import Images, LabeledImages, Listing, get_source_key, list_images
from amean.data.value_ranges import describe_value_ranges, measure_value_ranges
from amean.errors import DataError
from amean.files import get_cache_directory

SKIP_HINT = "With --skip-unreadable they are left out and listed."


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
    embedding_spec: EmbeddingSpec | None = None
    """If present, `images.pixels` holds embeddings."""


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
    specs = {
        "the source": source_listing.embedding_spec,
        "the target": target_listing.embedding_spec,
    }
    spec = require_compatible_inputs(specs)
    source_listing = replace(source_listing, embedding_spec=spec)
    target_listing = replace(target_listing, embedding_spec=spec)
    train_listing = sample_listing = None
    if train_labels is not None and wrap_in_list(train_labels):
        train_listing = list_train_labels(
            train_labels, target, target_listing, classes, new_classes
        )
        classes |= {*train_listing.labels}
        if not train_listing.names:
            source_listing.notes.append("--train-labels has no label filled in, and is ignored")
            train_listing = None
    if labels is not None and wrap_in_list(labels):
        sample_listing = list_target_labels(labels, target, target_listing, classes, new_classes)
    return InputListings(source_listing, target_listing, sample_listing, train_listing)


def _list_sources(sources: Sequence[LabeledImages]) -> Listing:
    """Concatenate the sources. A file in several of them is used once per label."""
    if len(sources) == 1:
        return list_images(sources[0], labelled=True)
    merged = Listing([], [], [])
    seen, specs = set(), {}
    for number, source in enumerate(sources, 1):
        listing = list_images(source, labelled=True, known_classes={*merged.labels})
        origin = os.fspath(source) if isinstance(source, str | os.PathLike) else f"source {number}"
        specs[origin] = listing.embedding_spec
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
    return replace(merged, embedding_spec=require_compatible_inputs(specs))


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

    Embeddings are stored as they are. The listings then refer to the stored rows, which frees the
    tables that they were read into.

    Returns:
        The images, each listing's readable ones, and the reason for each unreadable image. Without
        `skip_unreadable`, one `DataError` names all of those.
    """
    index_by_key: dict[Path | int, int] = {}
    image_sources: list[ImageSource] = []
    locations, listing_indices = [], []
    for listing in listings:
        indices = []
        for row, image_source in enumerate(listing.image_sources):
            indices.append(index_by_key.setdefault(get_source_key(image_source), len(index_by_key)))
            if indices[-1] == len(image_sources):
                image_sources.append(image_source)
                locations.append((listing, row))
        listing_indices.append(indices)
    spec = listings[0].embedding_spec
    required_bytes = len(image_sources) * (4 * spec.feature_dim if spec else 3 * image_size**2)
    free_bytes = shutil.disk_usage(array_file.parent).free
    if required_bytes > free_bytes:
        raise DataError(
            f"the decoded images need {required_bytes / 1e9:.1f} GB, and {get_cache_directory()} "
            f"has {free_bytes / 1e9:.1f} GB free: set AMEAN_CACHE to a directory on a larger disk"
        )
    if spec:
        images, failures = store_embeddings(image_sources, array_file), dict[int, str]()
        images = replace(images, embedding_spec=spec, embedded_size=image_size)
        rows = list(images.pixels)
        for listing, indices in zip(listings, listing_indices, strict=True):
            listing.image_sources[:] = [rows[index] for index in indices]
    else:
        images, failures = decode_image_set(
            image_sources, image_size, array_file, version, value_ranges
        )
    skipped = {
        Listing.describe_image(*locations[index]): reason for index, reason in failures.items()
    }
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
    value_ranges = {}
    if not listings.source.embedding_spec:
        # The scoring sample must have no effect on the model.
        measured = [listing for role, listing in present.items() if role != "sample"]
        value_ranges = measure_value_ranges(i for item in measured for i in item.image_sources)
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
        images,
        source,
        parts["target"],
        parts.get("sample"),
        classes,
        skipped,
        notes,
        train_labels,
        listings.source.embedding_spec,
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
