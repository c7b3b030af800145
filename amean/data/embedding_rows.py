"""Embeddings in place of images: a listing holds each as a 1-D array, a row of its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from amean.data.image_set import ImageSet, compute_pixel_digest
from amean.data.images import ImageSource
from amean.errors import DataError
from amean.progress import progress_bar

_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class EmbeddingSpec:
    feature_dim: int
    """The length of a row, including the inner blocks."""
    encoder: str = ""
    """Empty if it is unknown, like `weights_fingerprint`."""
    weights_fingerprint: str = ""
    inner_blocks: tuple[int, ...] = ()

    def is_compatible(self, other: "EmbeddingSpec") -> bool:
        """An unknown encoder is assumed to be the other one."""
        return (
            (self.feature_dim, self.inner_blocks) == (other.feature_dim, other.inner_blocks)
            and len({self.encoder, other.encoder} - {""}) < 2
            and len({self.weights_fingerprint, other.weights_fingerprint} - {""}) < 2
        )

    def describe(self) -> str:
        encoder = self.encoder or "an unnamed encoder"
        weights = (
            f" with weights {self.weights_fingerprint[:12]}" if self.weights_fingerprint else ""
        )
        blocks = f", including blocks {list(self.inner_blocks)}" if self.inner_blocks else ""
        return f"embeddings of {encoder}{weights} ({self.feature_dim:,} dimensions{blocks})"


def require_compatible_inputs(specs: Mapping[str, EmbeddingSpec | None]) -> EmbeddingSpec | None:
    """Return the most specific of `specs`, which are by input name. None stands for images."""
    name, spec = max(specs.items(), key=lambda item: bool(item[1] and item[1].encoder))
    for other_name, other in specs.items():
        if not (spec.is_compatible(other) if spec and other else spec is other):
            first, second = (item.describe() if item else "images" for item in (spec, other))
            remedy = "pass images throughout, or embeddings of one encoder"
            if spec and other and spec.is_compatible(replace(other, weights_fingerprint="")):
                remedy = (
                    "the weights differ, or the scales of 16-bit images do "
                    "(see `amean embed --scale-from`)"
                )
            raise DataError(f"{name} has {first}, but {other_name} has {second}: {remedy}")
    return spec


def store_embeddings(rows: Sequence[ImageSource], array_file: Path) -> ImageSet:
    """Write `rows` to `array_file` and map it, so that the process holds no second copy."""
    shape = len(rows), len(np.asarray(rows[0]))
    digests = np.zeros(len(rows), dtype="S32")
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    array_file.unlink(missing_ok=True)  # `rows` may map it
    with array_file.open("wb") as stream, progress_bar("Reading embeddings", len(rows)) as advance:
        np.lib.format.write_array_header_1_0(stream, header)
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = np.array(rows[start : start + _CHUNK_SIZE], dtype=np.float32)
            digests[start : start + len(chunk)] = list(map(compute_pixel_digest, chunk))
            stream.write(chunk.data)
            advance(len(chunk))
    return ImageSet(np.asarray(np.load(array_file, mmap_mode="c")), digests)
