"""Find the images, names and labels among the columns of a `Frame`."""

import io
import os
from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from amean.data.formats import is_image_name
from amean.data.frames import Frame
from amean.data.images import ImageSource
from amean.data.manifest import (
    PATH_HEADERS,
    Entry,
    find_label_column,
    is_true,
    normalize_header,
)
from amean.errors import DataError

_SAMPLE_ROW_COUNT = 16
_IMAGE_HEADERS = ("image", "img")


def convert_to_source(image: Any) -> ImageSource:
    """Accept a path, encoded bytes, a `{bytes, path}` struct, a stream, or pixels."""
    if isinstance(image, Mapping) and ("bytes" in image or image.get("path")):
        image = image.get("bytes") or image.get("path") or b""
    if isinstance(image, bytes | bytearray):
        return io.BytesIO(image)
    if isinstance(image, str | os.PathLike):
        return Path(image)
    # `np.asarray` also converts CPU tensors, and returns an array itself.
    return image if isinstance(image, Image.Image) or hasattr(image, "read") else np.asarray(image)


def _is_image_object(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value or "path" in value
    return isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) > 1


class FrameReader:
    """Entries are numbered by row index."""

    def __init__(self, frame: Frame, origin: str) -> None:
        self._frame, self._origin = frame, origin
        self._header = [normalize_header(name) for name in frame.column_names]
        samples = (frame.read_values(c, _SAMPLE_ROW_COUNT) for c in range(len(self._header)))
        self._first_values = [next((v for v in row if v is not None), None) for row in samples]

    def read_images(self) -> tuple[list[str], list[ImageSource] | None]:
        """Return each row's name and image. The images are None if the names are their paths."""
        values = list(enumerate(self._first_values))
        image_column = self._select_column([c for c, value in values if _is_image_object(value)])
        path_column = self._find_path_column(image_column)
        paths = None if path_column is None else self._frame.read_text(path_column)
        if image_column is None:
            if paths is None:
                raise self._build_column_error()
            if "" in paths:
                raise DataError(f"{self._origin}, row index {paths.index('')}: the path is empty")
            return paths, None
        cells = self._frame.read_values(image_column, None)
        images = [convert_to_source(b"" if cell is None else cell) for cell in cells]
        if paths is None:
            paths = [str(c.get("path") or "") if isinstance(c, Mapping) else "" for c in cells]
            if all(paths) and all(isinstance(image, Path) for image in images):
                return paths, None
        is_unique = len({*paths} - {""}) == len(paths)
        return paths if is_unique else [str(index) for index in range(len(paths))], images

    def read_entries(self, names: list[str], labelled: bool) -> list[Entry]:
        labels, flags = [""] * len(names), [""] * len(names)
        if labelled and names:
            candidates = [
                column
                for column, value in enumerate(self._first_values)
                if isinstance(value, str | Number)
                and not is_image_name(str(value))
                and self._header[column] not in PATH_HEADERS
            ]
            label_column = find_label_column(self._origin, self._header, candidates)
            labels = self._frame.read_text(label_column)
            if not isinstance(self._first_values[label_column], str | Number | None):
                raise DataError(f"{self._origin}: expected one class per row, got {labels[0]}")
            if "new class" in self._header:
                flags = self._frame.read_text(self._header.index("new class"))
        return list(map(Entry, range(len(names)), names, labels, map(is_true, flags)))

    def _find_path_column(self, image_column: int | None) -> int | None:
        columns = [column for column in range(len(self._header)) if column != image_column]
        named = [column for column in columns if self._header[column] in PATH_HEADERS]
        values = self._first_values
        with_suffix = [
            column
            for column in columns
            if isinstance(values[column], str | os.PathLike) and is_image_name(str(values[column]))
        ]
        preferred = [column for column in named if column in with_suffix]
        return self._select_column(preferred or with_suffix or named)

    def _select_column(self, columns: list[int]) -> int | None:
        preferred = [c for c in columns if self._header[c] in ("path", *_IMAGE_HEADERS)]
        if len(columns := preferred[:1] or columns) > 1:
            raise self._build_column_error()
        return next(iter(columns), None)

    def _build_column_error(self) -> DataError:
        return DataError(
            f"{self._origin}: cannot tell which column has the images "
            f"({', '.join(self._frame.column_names)}); name it 'path', or 'image' if it holds "
            "encoded images, or 'embedding'"
        )
