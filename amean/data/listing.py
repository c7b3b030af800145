"""List images, with or without labels, from a directory, a manifest or memory."""

import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from amean.data import labels as class_names
from amean.data.directories import list_subdirectories, require_within_limit, scan_directory
from amean.data.formats import is_image_name
from amean.data.images import ImageSource
from amean.data.labels import format_truncated_list as format_truncated_list
from amean.data.layouts import infer_layout
from amean.data.manifest import Entry, read_manifest
from amean.errors import DataError

PathLike = str | os.PathLike[str]
Label = str | int | float | None
ImageCollection = (
    Sequence[ImageSource | PathLike] | Mapping[str, ImageSource | PathLike] | np.ndarray
)
Images = PathLike | ImageCollection
"""A directory, a manifest, an image file, or images in memory."""
LabeledImages = PathLike | tuple[ImageCollection, Sequence[Label] | np.ndarray]
"""A directory of class directories, a manifest, or `(images, labels)`."""

_ROOT_SAMPLE_SIZE = 50


@dataclass(frozen=True)
class Listing:
    names: list[str]
    """Paths relative to the directory or as in the manifest. In memory: keys or indices."""
    image_sources: list[ImageSource]
    labels: list[str]
    """Empty for an unlabelled listing."""
    notes: list[str] = field(default_factory=list)
    domains: list[str] = field(default_factory=list)
    """Each image's source or domain directory. Empty if there is only one."""

    def describe_image(self, index: int) -> str:
        """Identify an image in messages: by its file path or, in memory, by its name."""
        source = self.image_sources[index]
        return os.fspath(source) if isinstance(source, Path) else f"image {self.names[index]}"


def list_images(
    images: Images | LabeledImages,
    *,
    labelled: bool,
    roots: Sequence[Path] = (),
    skip_unlabeled: bool = False,
    known_classes: Collection[str] = (),
    known_images: Mapping[str, ImageSource] | None = None,
) -> Listing:
    """List `images`. Only with `skip_unlabeled` can the result be empty.

    Args:
        roots: base directories for a manifest's paths, besides its own and the working directory.
        skip_unlabeled: omit entries with a missing label instead of raising `DataError`.
        known_classes: the classes of other inputs, to which labels are matched by name.
        known_images: images by name, for a manifest's paths that are in memory or not found.
    """
    origin = os.fspath(images) if isinstance(images, str | os.PathLike) else "the input in memory"
    if not isinstance(images, str | os.PathLike):
        listing = _list_memory(images, labelled, skip_unlabeled, known_classes)
    elif not (path := Path(images)).exists():
        raise DataError(f"{path} does not exist")
    elif path.is_dir():
        listing = _list_directory(path, labelled, known_classes)
    elif is_image_name(path.name) and not labelled:
        listing = Listing([path.name], [path], [])
    else:
        entries = read_manifest(path, labelled, known_images or ())
        filled_count = sum(bool(entry.label) for entry in entries)
        if labelled:
            entries = _normalize_labels(entries, path, skip_unlabeled, known_classes)
        listing = _locate_entries(path, entries, labelled, roots, known_images or {})
        if (missing_count := filled_count - len(entries)) > 0:
            listing.notes.append(f"Skipped {missing_count:,} label(s) such as NA in {path}")
    if not listing.names and not skip_unlabeled:
        raise DataError(f"{origin} holds no images")
    if matches := class_names.match_class_names(listing.labels, known_classes):
        pairs = format_truncated_list([f"{label} = {name}" for label, name in matches.items()])
        listing = replace(
            listing,
            labels=[matches.get(label, label) for label in listing.labels],
            notes=[*listing.notes, f"Classes of {origin} matched by spelling: {pairs}"],
        )
    return listing


def _list_directory(root: Path, labelled: bool, known_classes: Collection[str]) -> Listing:
    contents = scan_directory(root)
    paths, notes = contents.image_paths, []
    files: list[ImageSource] = [root / path for path in paths]
    if contents.other_paths:
        notes.append(
            f"Not images, left out of {root}: {format_truncated_list(contents.other_paths)}"
        )
    if not labelled or not paths:
        return Listing(paths, files, [], notes)
    layout = infer_layout(root, paths, known_classes)
    empty_names = {directory.name for directory in list_subdirectories(root)}
    if empty_names := empty_names - {path.partition("/")[0] for path in paths}:
        notes.append(
            f"Class directories without images in {root}: "
            f"{format_truncated_list(sorted(empty_names))}"
        )
    domains = layout.domains if any(layout.domains) else []
    return Listing(paths, files, layout.labels, notes + layout.notes, domains)


def _list_memory(
    images: Any, labelled: bool, skip_unlabeled: bool, known_classes: Collection[str]
) -> Listing:
    labels: Any = None
    if labelled:
        if not (isinstance(images, tuple) and len(images) == 2 and hasattr(images[1], "__len__")):
            raise DataError("labelled images in memory must be a tuple (images, labels)")
        images, labels = images
    if getattr(images, "ndim", 0) == 3 and images.shape[2] in (3, 4):
        raise DataError(f"an array of shape {images.shape} is one image: pass [image]")
    if isinstance(images, Image.Image) or not hasattr(images, "__len__"):
        raise DataError(f"expected a path or a sequence of images, got {type(images).__name__}")
    require_within_limit(len(images), "the input in memory")
    items = list(images.items() if isinstance(images, Mapping) else enumerate(images))
    names = [
        os.fspath(image)
        if isinstance(key, int) and isinstance(image, str | os.PathLike)
        else str(key)
        for key, image in items
    ]
    sources = [_convert_to_source(image) for _, image in items]
    if not labelled:
        return Listing(names, sources, [])
    if len(labels) != len(names) or getattr(labels, "ndim", 1) != 1:
        raise DataError(f"expected {len(names):,} labels, one per image, got {np.shape(labels)}")
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    entries = [
        Entry(index, names[index], "" if label is None else str(label))
        for index, label in enumerate(values)
    ]
    entries = _normalize_labels(entries, None, skip_unlabeled, known_classes)
    return Listing(
        [entry.path for entry in entries],
        [sources[entry.line_number] for entry in entries],
        [entry.label for entry in entries],
    )


def _convert_to_source(image: Any) -> ImageSource:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    # `np.asarray` also converts CPU tensors, and returns an array itself.
    return image if isinstance(image, Image.Image) or hasattr(image, "read") else np.asarray(image)


def _normalize_labels(
    entries: list[Entry], origin: Path | None, skip_unlabeled: bool, known_classes: Collection[str]
) -> list[Entry]:
    """Spell each class one way, and omit or reject missing labels. `origin` is the manifest."""
    names = {label: class_names.normalize_class_name(label) for _, _, label in entries}
    missing = {
        label
        for label, name in names.items()
        if class_names.is_missing_label(name, known_classes, skip_unlabeled)
    }
    if missing and not skip_unlabeled:
        unlabeled = [entry for entry in entries if entry.label in missing]
        unit = "line" if origin else "index"
        details = [
            f"{unit} {line_number}: {path} has no label" + (f" ({label!r})" if label else "")
            for line_number, path, label in unlabeled
        ]
        raise DataError(
            f"{origin or 'labels'}, {format_truncated_list(details, 5)}. Label or remove them."
        )
    classes = class_names.merge_numeric_spellings(names[label] for label in names.keys() - missing)
    classes |= {name: name for name in known_classes}
    return [
        Entry(line_number, path, classes[names[label]])
        for line_number, path, label in entries
        if label not in missing
    ]


def _locate_entries(
    file: Path,
    entries: list[Entry],
    labelled: bool,
    roots: Sequence[Path],
    known_images: Mapping[str, ImageSource],
) -> Listing:
    """Resolve the paths against the base directory in which most of a sample of them exist."""
    sample = entries[:: len(entries) // _ROOT_SAMPLE_SIZE + 1]
    root = max(
        [file.parent, *roots, Path()],
        key=lambda root: sum(os.path.exists(_locate_file(root, entry.path)) for entry in sample),
    )
    unique: dict[Path | int, tuple[Entry, ImageSource]] = {}
    for entry in entries:
        source: ImageSource = _locate_file(root, entry.path)
        known = known_images.get(entry.path, known_images.get(entry.path.removeprefix("./")))
        if known is not None and not (isinstance(known, Path) and os.path.exists(str(source))):
            source = known
        first, _ = unique.setdefault(get_source_key(source), (entry, source))
        if first.label != entry.label:
            raise DataError(
                f"{file}: {entry.path} is {first.label!r} on line {first.line_number} "
                f"and {entry.label!r} on line {entry.line_number}"
            )
    duplicate_count = len(entries) - len(unique)
    return Listing(
        [entry.path for entry, _ in unique.values()],
        [source for _, source in unique.values()],
        [entry.label for entry, _ in unique.values()] if labelled else [],
        [f"{file} repeats {duplicate_count:,} image(s); each is used once"] * bool(duplicate_count),
    )


def get_source_key(image_source: ImageSource) -> Path | int:
    """A hashable key that is equal for two references to one file or one object."""
    return image_source.absolute() if isinstance(image_source, Path) else id(image_source)


def _locate_file(root: Path, path: str) -> Path:
    """Also try forward slashes for backslashes, and both Unicode normal forms of accents."""
    if os.path.exists(root / path):
        return root / path
    posix_path = path.replace("\\", "/")
    candidates = [root / unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD")]
    return next(filter(os.path.exists, candidates), root / path)
