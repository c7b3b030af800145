"""Resolve the relative paths of a list against one base directory."""

import filecmp
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from amean.data.images import ImageSource
from amean.errors import DataError

_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class PathBase:
    directory: Path | None
    images: Mapping[str, ImageSource] = field(default_factory=dict)
    """A target's images by name. They need not be files, nor exist."""

    def find_image(self, path: str) -> ImageSource | None:
        if (image := self.images.get(path)) is not None:
            return image
        if self.directory and os.path.exists(file := self.directory / path):
            return self.images.get(path.removeprefix("./"), file)
        posix_path = path.replace("\\", "/").removeprefix("./")
        for name in (unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD")):
            if name in self.images:
                return self.images[name]
            if self.directory and os.path.exists(self.directory / name):
                return self.directory / name
        return None


def resolve_paths(
    paths: Sequence[str], origin: str, list_directory: Path, target: PathBase | None
) -> list[ImageSource]:
    """Resolve in `target`, `list_directory` or the working directory: whichever has the most.

    Raises `DataError` if another of them has over half as many, and a path is a different image
    there. A path that is not found becomes a missing file, which decoding reports.
    """
    bases = [*([target] if target else []), PathBase(list_directory), PathBase(Path())]
    sample = paths[:: len(paths) // _SAMPLE_SIZE + 1]
    images = [[base.find_image(path) for path in sample] for base in bases]
    counts = [sum(image is not None for image in found) for found in images]
    best = counts.index(max(counts))
    # A list in the target's own directory is about the target, whatever the working directory.
    is_in_target = best == 0 and target and _is_same_file(target.directory, list_directory)
    for found, count in zip(images, counts, strict=True):
        if found is not images[best] and 2 * count > counts[best] and not is_in_target:
            for path, first, second in zip(sample, images[best], found, strict=True):
                if _are_different_files(first, second):
                    remedy = ", or move the list into the target if it labels that" * bool(target)
                    raise DataError(
                        f"{origin} is ambiguous: {path} may be {first} or {second}, which differ. "
                        f"Write absolute paths{remedy}."
                    )
    base = bases[best]
    located = ((path, base.find_image(path)) for path in paths)
    directory = base.directory or list_directory
    return [directory / path if image is None else image for path, image in located]


def _is_same_file(first: Path | None, second: Path) -> bool:
    return first is not None and os.path.realpath(first) == os.path.realpath(second)


def _are_different_files(first: ImageSource | None, second: ImageSource | None) -> bool:
    if not (isinstance(first, Path) and isinstance(second, Path)):
        return False
    try:
        return not (first.samefile(second) or filecmp.cmp(first, second, shallow=False))
    except OSError:
        return False
