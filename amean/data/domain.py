"""The return types of the benchmark readers."""

from collections.abc import Sequence
from dataclasses import dataclass

from amean.data.images import ImageSource


@dataclass(frozen=True)
class Split:
    image_sources: Sequence[ImageSource]
    labels: Sequence[str]
    """Empty for an unlabelled domain."""


@dataclass(frozen=True)
class Domain:
    train: Split
    test: Split | None = None
    """Without a test split, the training images are also evaluated."""
