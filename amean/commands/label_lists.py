"""List the images of `--train-labels` and `--labels`, and validate their classes."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from amean.data.embedding_rows import require_compatible_inputs
from amean.data.frames import describe_origin, is_frame
from amean.data.labels import (
    describe_unknown_labels,
    format_truncated_list,
    match_class_names,
    normalize_class_name,
)
from amean.data.listing import (
    Images,
    Label,
    LabeledImages,
    Listing,
    get_source_key,
    list_images,
    match_known_classes,
)
from amean.data.path_resolution import PathBase
from amean.errors import DataError

_LabelList = LabeledImages | Mapping[str, Label] | Mapping[int, Label]
TargetLabels = _LabelList | Sequence[_LabelList]
"""Labelled images, labels by the name or the index of a target image, or a list of those."""


def wrap_in_list(inputs: Any) -> list[Any]:
    """A list, or a tuple of paths and tables, is several inputs. Anything else is one."""
    is_several = isinstance(inputs, list) or (
        isinstance(inputs, tuple)
        and all(isinstance(item, str | os.PathLike) or is_frame(item) for item in inputs)
    )
    return list(inputs) if is_several else [inputs]


def list_target_labels(
    labels: TargetLabels,
    target: Images | None,
    target_listing: Listing,
    classes: Collection[str],
    new_classes: Collection[str] = (),
) -> Listing:
    """Like `list_train_labels`, for scoring, which needs at least one label."""
    listing = list_train_labels(labels, target, target_listing, classes, new_classes)
    if not listing.names:
        origins = ", ".join(describe_origin(item, "labels") for item in wrap_in_list(labels))
        raise DataError(f"{origins or 'labels'} holds no labelled image")
    return listing


def list_train_labels(
    labels: TargetLabels,
    target: Images | None,
    target_listing: Listing,
    classes: Collection[str],
    new_classes: Collection[str] = (),
) -> Listing:
    """Merge the lists of `labels`, omitting entries without a label. No image is read.

    A target image has its name in the target, and no other image has such a name. Every label
    must match one of `classes`, of `new_classes`, or of those that a `new_class` column declares.
    """
    directory = None
    if isinstance(target, str | os.PathLike):
        directory = Path(target) if os.path.isdir(target) else Path(target).parent
    images = dict(zip(target_listing.names, target_listing.image_sources, strict=True))
    base = PathBase(directory, images)
    known_classes = set(classes)
    _declare_classes(known_classes, [new_classes] if isinstance(new_classes, str) else new_classes)
    items, listings = wrap_in_list(labels), []
    for number, item in enumerate(items, 1):
        origin = describe_origin(item, "labels")
        if len(items) > 1 and not isinstance(item, str | os.PathLike):
            origin += f" (list {number})"
        if isinstance(item, Mapping) and not is_frame(item):
            item = _pair_with_images(item, target_listing, base)
        listing = list_images(
            item, labelled=True, skip_unlabeled=True, known_classes=known_classes, target=base
        )
        listings.append((origin, listing))
    _declare_classes(known_classes, [name for _, item in listings for name in item.new_classes])
    listings = [(o, match_known_classes(item, known_classes, o)) for o, item in listings]
    for origin, listing in listings:
        if unknown := describe_unknown_labels(listing.labels, listing.names, known_classes):
            raise DataError(
                f"{origin} has labels that match no class:{unknown}\n"
                "Correct or empty them, or declare a class with --new-class NAME."
            )
    return _merge_listings(listings, target_listing)


def _declare_classes(classes: set[str], names: Collection[str]) -> None:
    """Add each of `names` that is no other spelling of a class."""
    for name in (normalize_class_name(str(name)) for name in names):
        if name and not match_class_names([name], classes):
            classes.add(name)


def _pair_with_images(
    labels: Mapping[Any, Label], target_listing: Listing, base: PathBase
) -> LabeledImages:
    names_by_index = dict(enumerate(target_listing.names))
    names = [names_by_index.get(key, str(key)) for key in labels]
    if unknown := [name for name in names if name not in base.images]:
        raise DataError(f"labels for images not in the target: {format_truncated_list(unknown)}")
    return [base.images[name] for name in names], list(labels.values())


def _merge_listings(listings: Sequence[tuple[str, Listing]], target: Listing) -> Listing:
    """Use each image once. Raises `DataError` if one has two labels."""
    rows_by_key = {get_source_key(image): row for row, image in enumerate(target.image_sources)}
    rows_by_file_name = defaultdict(list)
    for key, row in rows_by_key.items():
        if isinstance(key, Path):
            rows_by_file_name[key.name].append((key, row))

    def find_target_row(key: Path | int) -> int | None:
        if key in rows_by_key or not isinstance(key, Path):
            return rows_by_key.get(key)
        real_path, candidates = os.path.realpath(key), rows_by_file_name[key.name]
        return next((row for file, row in candidates if os.path.realpath(file) == real_path), None)

    merged = Listing([], [], [], embedding_spec=target.embedding_spec)
    first_labels: dict[object, tuple[str, str]] = {}
    for origin, listing in listings:
        merged.notes.extend(listing.notes)
        other_names = []
        for name, image, label in zip(
            listing.names, listing.image_sources, listing.labels, strict=True
        ):
            if (target_row := find_target_row(get_source_key(image))) is not None:
                name, image = target.names[target_row], target.image_sources[target_row]
            else:
                other_names.append(name)
                name = os.path.abspath(image) if isinstance(image, Path) else f"{name} of {origin}"
            identity = name if isinstance(image, Path) else id(image)
            if identity not in first_labels:
                first_labels[identity] = label, origin
                merged.names.append(name)
                merged.image_sources.append(image)
                merged.labels.append(label)
            elif first_labels[identity][0] != label:
                first_label, first_origin = first_labels[identity]
                raise DataError(
                    f"{name} is {first_label!r} in {first_origin} and {label!r} in {origin}: "
                    "correct or empty one of the labels"
                )
        if other_names:
            if target.embedding_spec and not listing.embedding_spec:
                raise DataError(
                    f"{origin} names paths that the target's embeddings lack: "
                    f"{format_truncated_list(other_names)}"
                )
            specs = {"the target": target.embedding_spec, origin: listing.embedding_spec}
            require_compatible_inputs(specs)
    return merged
