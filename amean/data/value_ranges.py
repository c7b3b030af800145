"""Measure one scale for a set of images with more than 8 bits per sample."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from amean.data import bit_depth, formats
from amean.data.bit_depth import ValueRanges, ValueStatistics
from amean.data.images import ImageSource

_HEADER_LENGTH = 25
_DEEP_HEADER = re.compile(rb"\x89PNG.{20}\x10|II|MM|P[25f]", re.DOTALL)
"""A PNG of bit depth 16, a TIFF, a PGM or a PFM. Testing it is cheaper than `Image.open`."""


def measure_value_ranges(
    image_sources: Iterable[ImageSource], fixed_ranges: ValueRanges | None = None
) -> dict[str, list[float]]:
    """Return the range of each sample type among the images. It is empty for 8-bit images.

    Args:
        fixed_ranges: a model's ranges. If there is one, they are returned and nothing is read.
    """
    if fixed_ranges:
        return {sample_type: list(limits) for sample_type, limits in fixed_ranges.items()}
    statistics: list[ValueStatistics] = []
    for image_source in image_sources:
        with suppress(Exception):  # decoding reports unreadable images
            statistics += _measure_image(image_source)
    return bit_depth.choose_value_ranges(statistics)


def describe_value_ranges(value_ranges: ValueRanges) -> list[str]:
    return [
        f"Images with {sample_type} samples of more than 8 bits share one scale: "
        f"{low:g} is black and {high:g} is white"
        for sample_type, (low, high) in value_ranges.items()
    ]


def _measure_image(image_source: ImageSource) -> list[ValueStatistics]:
    if isinstance(image_source, np.ndarray):
        if image_source.dtype != np.uint16:
            return []
        return _measure_gray_image(Image.fromarray(image_source.reshape(image_source.shape[:2])))
    if isinstance(image_source, Image.Image):
        return _measure_gray_image(image_source)
    if not _DEEP_HEADER.match(formats.read_header(image_source, _HEADER_LENGTH)):
        return []
    file = formats.verify_png_chunks(image_source)
    with formats.open_image_file(file) as image:
        formats.require_single_page(image)
        if not bit_depth.has_16_bit_color(image):
            return _measure_gray_image(image)
        with bit_depth.open_color_values(image, lambda: formats.open_image_file(file)) as reader:
            return list(bit_depth.measure_values(image, reader))


def _measure_gray_image(image: Image.Image) -> list[ValueStatistics]:
    return list(bit_depth.measure_values(image)) if bit_depth.has_deep_gray(image) else []
