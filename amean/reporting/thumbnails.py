"""Thumbnails by pixel digest, so that a page can be rewritten without its images."""

import io
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from amean.reporting.page import encode_data_uri

SMALL_SIZE, LARGE_SIZE = 96, 256
_THREAD_COUNT = 4

PixelLoader = Callable[[int, int], np.ndarray | None]
"""Maps an image's index and a size to its pixels, or to None if there is no such image to show."""


class Thumbnails:
    def __init__(
        self,
        digests: np.ndarray,
        load_pixels: PixelLoader = lambda index, size: None,
        stored_uris: Mapping[str, str] | None = None,
    ) -> None:
        self._digests, self._load_pixels = digests, load_pixels
        self._stored_uris = stored_uris or {}
        self.used_uris: dict[str, str] = {}

    def get_uri(self, index: int, size: int = SMALL_SIZE) -> str:
        """A data URI, which is empty for an embedding and for an image that is not available."""
        key = f"{self._digests[index].decode()}-{size}"
        uri = self.used_uris.get(key) or self._stored_uris.get(key)
        if not uri and (pixels := self._load_pixels(index, size)) is not None:
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "jpeg", quality=80)
            uri = encode_data_uri(buffer.getvalue(), "jpeg")
        if uri:
            self.used_uris[key] = uri
        return uri or ""

    def prefetch_images(self, indices: Iterable[int], size: int) -> None:
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            list(pool.map(lambda index: self.get_uri(index, size), set(indices)))
