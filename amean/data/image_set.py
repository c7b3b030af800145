"""Images decoded once into a memory-mapped array."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from amean.data.bit_depth import ValueRanges
from amean.data.images import DECODER_VERSION, ImageSource, UnreadableImageError, decode_image
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from amean.files import compute_digest
from amean.progress import progress_bar

if TYPE_CHECKING:
    from amean.data.embedding_rows import EmbeddingSpec

_CHUNK_SIZE = 256
_MAX_THREADS = 8
"""Each thread may hold a full-resolution image."""
_MAX_LISTED_CONFLICTS = 10


@dataclass(frozen=True)
class ImageSet:
    pixels: np.ndarray
    """(N, size, size, 3) uint8, or (N, D) float32 embeddings."""
    digests: np.ndarray
    """(N,) digests of the pixels."""
    value_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The scale that images of more than 8 bits were decoded with."""
    embedding_spec: "EmbeddingSpec | None" = None
    """Present if `pixels` holds embeddings."""
    embedded_size: int = 0
    """The size of the images that the embeddings were computed from. 0 if it is unknown."""

    @property
    def size(self) -> int:
        return self.embedded_size if self.embedding_spec else int(self.pixels.shape[1])

    def fingerprint(self, indices: np.ndarray) -> str:
        return compute_digest(self.digests[indices].tobytes())

    def sort_by_content(self, indices: np.ndarray) -> np.ndarray:
        """Sort `indices` by digest, so that the order is independent of paths."""
        return np.asarray(indices[np.argsort(self.digests[indices], kind="stable")])


def decode_chunks(
    image_sources: Sequence[ImageSource],
    image_size: int,
    version: int = DECODER_VERSION,
    value_ranges: ValueRanges | None = None,
) -> Iterator[list[np.ndarray | DataError]]:
    """Decode in order, 256 images at a time. An unreadable image yields the reason as an error.

    An embedding, which is a 1-D array, is yielded as it is.
    """

    def decode_batch(batch: Sequence[ImageSource]) -> list[np.ndarray | DataError]:
        results: list[np.ndarray | DataError] = []
        for image_source in batch:
            if isinstance(image_source, np.ndarray) and image_source.ndim == 1:
                results.append(image_source)
                continue
            try:
                results.append(decode_image(image_source, image_size, version, value_ranges))
            except UnreadableImageError as error:
                results.append(DataError(error.reason))
        return results

    # Decoding small images is bound by the interpreter, where threads only contend for the GIL.
    thread_count, batch_size = min(os.cpu_count() or 1, _MAX_THREADS), 2
    if image_size <= 64:
        thread_count, batch_size = 1, _CHUNK_SIZE
    with ThreadPoolExecutor(thread_count) as pool:
        for start in range(0, len(image_sources), _CHUNK_SIZE):
            offsets = range(start, start + _CHUNK_SIZE, batch_size)
            batches = [image_sources[offset : offset + batch_size] for offset in offsets]
            yield [result for batch in pool.map(decode_batch, batches) for result in batch]


def compute_pixel_digest(pixels: np.ndarray) -> str:
    """The digest that identifies a decoded image, as in `ImageSet.digests`."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:32]


def decode_image_set(
    image_sources: Sequence[ImageSource],
    image_size: int,
    array_file: Path,
    version: int = DECODER_VERSION,
    value_ranges: dict[str, list[float]] | None = None,
) -> tuple[ImageSet, dict[int, str]]:
    """Decode into the `.npy` file `array_file`. `value_ranges` is measured if it is None.

    Returns:
        The images, and the reason for each unreadable index, whose pixels are zero.
    """
    if value_ranges is None:
        value_ranges = measure_value_ranges(image_sources)
    image_count = len(image_sources)
    digests = np.zeros(image_count, dtype="S32")
    failures: dict[int, str] = {}
    shape = (image_count, image_size, image_size, 3)
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    # A full disk raises OSError in write(), but SIGBUS in a memory map.
    with array_file.open("wb") as stream, progress_bar("Reading images", image_count) as advance:
        np.lib.format.write_array_header_1_0(stream, header)
        chunks = decode_chunks(image_sources, image_size, version, value_ranges)
        for index, result in enumerate(result for chunk in chunks for result in chunk):
            if isinstance(result, DataError):
                failures[index] = str(result)
                stream.write(bytes(image_size * image_size * 3))
            else:
                digests[index] = compute_pixel_digest(result)
                stream.write(result.data)
            advance(1)
    return ImageSet(np.load(array_file, mmap_mode="c"), digests, value_ranges), failures


def build_unreadable_error(reasons: dict[str, str], hint: str) -> DataError:
    lines = "".join(f"\n  {path}: {reason}" for path, reason in reasons.items())
    return DataError(f"{len(reasons)} image(s) cannot be read:{lines}\n{hint}")


def describe_label_conflicts(
    digests: Iterable[bytes], labels: Iterable[str], names: Iterable[str]
) -> list[str]:
    """Return one note on the images whose identical pixels have several labels, if any do."""
    names_by_label: defaultdict[bytes, dict[str, str]] = defaultdict(dict)
    for digest, label, name in zip(digests, labels, names, strict=True):
        if digest and label:
            names_by_label[digest].setdefault(label, name)
    conflicts = [group for group in names_by_label.values() if len(group) > 1]
    if not conflicts:
        return []
    examples = "; ".join(
        " = ".join(f"{name} ({label})" for label, name in list(group.items())[:3])
        for group in conflicts[:_MAX_LISTED_CONFLICTS]
    )
    suffix = "; ..." if len(conflicts) > _MAX_LISTED_CONFLICTS else ""
    return [f"{len(conflicts):,} image(s) appear under more than one class: {examples}{suffix}"]
