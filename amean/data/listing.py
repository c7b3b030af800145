"""List images, with or without labels, from a directory, a manifest, a table or memory."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from amean.data import label_studio
from amean.data import labels as class_names
from amean.data.directories import list_subdirectories, require_within_limit, scan_directory
from amean.data.embedding_rows import EmbeddingSpec
from amean.data.embeddings import is_embedding_table, read_embeddings
from amean.data.formats import is_image_name
from amean.data.frame_entries import FrameReader, convert_to_source
from amean.data.frames import FrameLike, describe_origin, is_frame, open_frame
from amean.data.images import ImageSource
from amean.data.labels import format_truncated_list as format_truncated_list
from amean.data.layouts import infer_layout
from amean.data.manifest import Entry, read_manifest
from amean.data.path_resolution import PathBase, resolve_paths
from amean.errors import DataError

PathLike = str | os.PathLike[str]
Label = str | int | float | None
_Image = ImageSource | PathLike | bytes
ImageCollection = Sequence[_Image] | Mapping[str, _Image] | np.ndarray
Images = PathLike | FrameLike | ImageCollection
"""A directory, a manifest, a table, an image file, or images in memory."""
LabeledImages = PathLike | FrameLike | tuple[ImageCollection, Sequence[Label] | np.ndarray]
"""A directory of class directories, a manifest, a table, or `(images, labels)`."""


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
    new_classes: list[str] = field(default_factory=list)
    """The labels that a `new_class` column declares."""
    embedding_spec: EmbeddingSpec | None = None
    """If present, each of `image_sources` is an embedding: a 1-D float32 array."""

    @property
    def encoder(self) -> str | None:
        """None for images, and empty for embeddings of an unknown encoder."""
        return self.embedding_spec.encoder if self.embedding_spec else None

    def describe_image(self, index: int) -> str:
        """Identify an image in messages: by its file path or, in memory, by its name."""
        source = self.image_sources[index]
        return os.fspath(source) if isinstance(source, Path) else f"image {self.names[index]}"


@dataclass(frozen=True)
class _Rows:
    """A list as it was read. Its labels are not normalised yet."""

    entries: list[Entry]
    unit: str
    """What `Entry.line_number` counts."""
    images: Sequence[ImageSource] | None = None
    """By `Entry.line_number`. None if the entries' paths are to be resolved."""
    embedding_spec: EmbeddingSpec | None = None


def list_images(
    images: Images | LabeledImages,
    *,
    labelled: bool,
    skip_unlabeled: bool = False,
    known_classes: Collection[str] = (),
    target: PathBase | None = None,
) -> Listing:
    """List `images`. Only with `skip_unlabeled` can the result be empty.

    Args:
        skip_unlabeled: omit entries with a missing label instead of raising `DataError`.
        known_classes: the classes of other inputs, to which labels are matched by name.
        target: a base for a list's paths, besides its own directory and the working directory.
    """
    origin = describe_origin(images)
    path = Path(images) if isinstance(images, str | os.PathLike) else None
    if path and not path.exists():
        raise DataError(f"{path} does not exist")
    if path and path.is_dir():
        listing = _list_directory(path, labelled, known_classes)
    elif path and is_image_name(path.name) and not labelled:
        listing = Listing([path.name], [path], [])
    else:
        rows = _read_rows(images, origin, labelled, target.images if target else ())
        require_within_limit(len(rows.entries), origin)
        entries, notes = rows.entries, []
        if labelled:
            entries = _normalize_labels(rows, origin, skip_unlabeled, known_classes)
            if (count := sum(bool(entry.label) for entry in rows.entries) - len(entries)) > 0:
                notes.append(f"Skipped {count:,} label(s) such as NA in {origin}")
        new_classes = list(dict.fromkeys(entry.label for entry in entries if entry.is_new_class))
        if rows.images is None:
            paths = [entry.path for entry in entries]
            sources = resolve_paths(paths, origin, path.parent if path else Path(), target)
            entries, sources = _remove_duplicates(entries, sources, origin, rows.unit)
            if count := len(paths) - len(entries):
                notes.append(f"{origin} repeats {count:,} image(s); each is used once")
        else:
            sources = [rows.images[entry.line_number] for entry in entries]
        names = [entry.path for entry in entries]
        labels = [entry.label for entry in entries] if labelled else []
        listing = Listing(names, sources, labels, notes, [], new_classes, rows.embedding_spec)
    if not listing.names and not skip_unlabeled:
        raise DataError(f"{origin} holds no images")
    return match_known_classes(listing, known_classes, origin)


def match_known_classes(listing: Listing, known_classes: Collection[str], origin: str) -> Listing:
    """Replace each label that is another spelling of a known class, and add a note on them."""
    if not (matches := class_names.match_class_names(listing.labels, known_classes)):
        return listing
    pairs = format_truncated_list([f"{label} = {name}" for label, name in matches.items()])
    return replace(
        listing,
        labels=[matches.get(label, label) for label in listing.labels],
        notes=[*listing.notes, f"Classes of {origin} matched by spelling: {pairs}"],
    )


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


def _read_rows(table: Any, origin: str, labelled: bool, known_names: Collection[str]) -> _Rows:
    if is_frame(table):
        reader, spec = FrameReader(open_frame(table), origin), None
        images: list[ImageSource] | None
        if is_embedding_table(table):
            embeddings = read_embeddings(table)
            names, images = embeddings.names, list(embeddings.vectors)
            spec = EmbeddingSpec(
                embeddings.vectors.shape[1],
                embeddings.encoder,
                embeddings.weights_fingerprint,
                embeddings.inner_blocks,
            )
        else:
            names, images = reader.read_images()
        return _Rows(reader.read_entries(names, labelled), "row index", images, spec)
    if not isinstance(table, str | os.PathLike):
        return _read_memory(table, labelled, is_target_subset=bool(known_names))
    if label_studio.is_label_studio_export(file := Path(table)):
        tasks = label_studio.read_export(file, known_names)
        return _Rows(
            [Entry(n, path, label if labelled else "") for n, path, label in tasks], "task"
        )
    return _Rows(read_manifest(file, labelled, known_names), "line")


def _read_memory(images: Any, labelled: bool, is_target_subset: bool) -> _Rows:
    """`is_target_subset` allows the rows of a target of embeddings."""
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
    sources = [convert_to_source(image) for _, image in items]
    if not is_target_subset and any(getattr(source, "ndim", 2) < 2 for source in sources):
        raise DataError(
            "an image needs two or three dimensions: pass one image as [image], "
            "and embeddings as a DataFrame with the column 'embedding'"
        )
    values = [None] * len(names)
    if labelled:
        if len(labels) != len(names) or getattr(labels, "ndim", 1) != 1:
            raise DataError(
                f"expected {len(names):,} labels, one per image, got {np.shape(labels)}"
            )
        values = labels.tolist() if hasattr(labels, "tolist") else labels
    texts = ("" if label is None else str(label) for label in values)
    return _Rows(list(map(Entry, range(len(names)), names, texts)), "index", sources)


def _normalize_labels(
    rows: _Rows, origin: str, skip_unlabeled: bool, known_classes: Collection[str]
) -> list[Entry]:
    """Spell each class one way, and omit or reject missing labels."""
    labels = {entry.label for entry in rows.entries}
    names = {label: class_names.normalize_class_name(label) for label in labels}
    missing = {
        label for label in labels if class_names.is_missing_label(names[label], known_classes)
    }
    if missing and not skip_unlabeled:
        details = [
            f"{rows.unit} {number}: {path} has no label" + (f" ({label!r})" if label else "")
            for number, path, label, _ in rows.entries
            if label in missing
        ]
        raise DataError(f"{origin}, {format_truncated_list(details, 5)}. Label or remove them.")
    classes = class_names.merge_numeric_spellings(names[label] for label in labels - missing)
    classes |= {name: name for name in known_classes}
    return [
        Entry(number, path, classes[names[label]], is_new_class)
        for number, path, label, is_new_class in rows.entries
        if label not in missing
    ]


def _remove_duplicates(
    entries: list[Entry], sources: list[ImageSource], origin: str, unit: str
) -> tuple[list[Entry], list[ImageSource]]:
    unique: dict[Path | int, tuple[Entry, ImageSource]] = {}
    for entry, source in zip(entries, sources, strict=True):
        first, _ = unique.setdefault(get_source_key(source), (entry, source))
        if first.label != entry.label:
            raise DataError(
                f"{origin}: {entry.path} is {first.label!r} on {unit} {first.line_number} "
                f"and {entry.label!r} on {unit} {entry.line_number}"
            )
    return [entry for entry, _ in unique.values()], [source for _, source in unique.values()]


def get_source_key(image_source: ImageSource) -> Path | int:
    """A hashable key that is equal for two references to one file or one object."""
    return image_source.absolute() if isinstance(image_source, Path) else id(image_source)
