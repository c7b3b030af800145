"""Convert 16-bit, 32-bit and floating-point images to 8 bits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from amean.errors import DataError

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_STRIP_PIXELS = 1 << 22
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_FULL_RANGES = {"integer": (0, 65_535), "float": (0, 1)}

Box = tuple[int, int, int, int]
ValueReader = Callable[[Box], np.ndarray]
ValueRanges = Mapping[str, Sequence[float]]
"""The values that become 0 and 255, by sample type: `integer` or `float`."""


class ValueStatistics(NamedTuple):
    sample_type: str
    min_value: float
    max_value: float
    is_scaled: bool
    """Whether all values are multiples of 257: 8-bit data that was scaled to 16 bits."""


def iterate_strips(image: Image.Image) -> Iterator[Box]:
    """Yield full-width crop boxes of about 4 megapixels, to bound temporary memory."""
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield 0, top, image.width, min(top + row_count, image.height)


def has_deep_gray(image: Image.Image) -> bool:
    """Whether the mode is I, I;16 or F."""
    return image.mode.startswith(("I", "F"))


def _get_sample_type(image: Image.Image) -> str:
    return "float" if image.mode == "F" else "integer"


def _has_12_bit_samples(image: Image.Image) -> bool:
    return bool(_get_tiff_tag(image, ExifTags.Base.BitsPerSample) == (12,))


def _get_tiff_tag(image: Image.Image, tag: int) -> object:
    return image.tag_v2.get(tag) if isinstance(image, TiffImagePlugin.TiffImageFile) else None


def measure_values(
    image: Image.Image, read_values: ValueReader | None = None
) -> Iterator[ValueStatistics]:
    """Yield the statistics of each strip of a gray image, or of what `read_values` returns."""
    if _has_12_bit_samples(image):
        yield ValueStatistics("integer", 0, 4_095, is_scaled=False)
        return
    for box in iterate_strips(image):
        values = read_values(box) if read_values else _read_gray_values(image, box)
        is_scaled = not (values % 257).any()
        yield ValueStatistics(
            _get_sample_type(image), values.min().item(), values.max().item(), is_scaled
        )


def choose_value_ranges(statistics: Iterable[ValueStatistics]) -> dict[str, list[float]]:
    """Return one range for each sample type that occurs.

    Integers of up to 16 bits span 0 to 2^b - 1, for the smallest b in `_BIT_DEPTHS` that holds
    them all. Floats span 0 to 1 if that holds them. Other values span their minimum to maximum.
    """
    items, ranges = list(statistics), {}
    for sample_type in sorted({item.sample_type for item in items}):
        group = [item for item in items if item.sample_type == sample_type]
        low, high = min(item.min_value for item in group), max(item.max_value for item in group)
        full_range = _FULL_RANGES[sample_type]
        if low < 0 or high > full_range[1]:
            high = high if high > low else low + 1
        elif sample_type == "float" or all(item.is_scaled for item in group):
            low, high = full_range
        else:
            low, high = 0, next(2**bits - 1 for bits in _BIT_DEPTHS if high < 2**bits)
        ranges[sample_type] = [float(low), float(high)]
    return ranges


def _read_gray_values(image: Image.Image, box: Box) -> np.ndarray:
    values = np.asarray(image.crop(box))
    if not np.isfinite(values).all():
        raise DataError("pixel values that are NaN or infinite")
    return values


def _scale_strips(
    image: Image.Image, read_values: ValueReader, version: int, value_ranges: ValueRanges
) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield each strip as uint8, under the rule of decoder `version`."""
    sample_type = _get_sample_type(image)
    low, high = full_range = _FULL_RANGES[sample_type]
    value_range = value_ranges.get(sample_type, full_range)
    if version < 3:
        statistics = list(measure_values(image, read_values))
        if any(item.min_value < low or item.max_value > high for item in statistics):
            raise DataError(f"pixel values outside 0 to {high:,}: save it with 8 or 16 bits")
        value_range = choose_value_ranges(statistics)[sample_type] if version > 1 else full_range
    black, white = value_range
    photometric = _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation)
    inside_count = outside_count = 0
    for box in iterate_strips(image):
        values = read_values(box).astype(np.float32)
        offsets = white - values if version > 1 and photometric == 0 else values - black
        levels = np.rint(offsets * (255 / (white - black)))
        clipped = levels.clip(0, 255)
        inside_count += int(np.count_nonzero(clipped == levels))
        outside_count += int(np.count_nonzero(clipped != levels))
        yield box, clipped.astype(np.uint8)
    if outside_count > inside_count:
        raise DataError(
            f"most pixel values are outside {black:g} to {white:g}, the model's value range"
        )


def reduce_gray_depth(image: Image.Image, version: int, value_ranges: ValueRanges) -> Image.Image:
    """Map mode I, I;16 or F to L or LA. Pillow's own conversion clips at 255."""

    def read_values(box: Box) -> np.ndarray:
        return _read_gray_values(image, box)

    transparent_value = image.info.get("transparency") if version > 1 else None
    result = Image.new("L" if transparent_value is None else "LA", image.size)
    for box, gray in _scale_strips(image, read_values, version, value_ranges):
        if transparent_value is not None:
            gray = np.dstack([gray, (read_values(box) != transparent_value) * np.uint8(255)])
        result.paste(Image.fromarray(gray), box)
    return result


def _get_raw_mode(arguments: object) -> str:
    """The raw mode among a tile's decoder arguments."""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def has_16_bit_color(image: Image.Image) -> bool:
    """Whether a file that is not loaded yet has several channels of 16 bits each."""
    tiles = image.tile if isinstance(image, ImageFile.ImageFile) else []
    raw_modes = ("RGB;16", "RGBA;16", "RGBX;16", "LA;16")
    return (
        image.format in ("PNG", "TIFF")
        and bool(tiles)
        and all(_get_raw_mode(tile.args).startswith(raw_modes) for tile in tiles)
    )


@contextmanager
def open_color_values(
    image: Image.Image, reopen: Callable[[], Image.Image]
) -> Iterator[ValueReader]:
    """Provide a reader of the (H, W, 3) uint16 values of a 16-bit colour image.

    Pillow keeps only the high byte of each sample. Decoding the file again in the opposite
    byte order yields the low bytes.
    """
    image.load()
    with reopen() as low_bytes:
        assert isinstance(low_bytes, ImageFile.ImageFile)
        raw_mode = _get_raw_mode(low_bytes.tile[0].args)
        # Pillow has no LA;16L. Unpacked as RGBA, channel 1 is the low byte of the gray value.
        is_gray = raw_mode == "LA;16B"
        swapped = "RGBA" if is_gray else raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
        channels = [1, 1, 1] if is_gray else [0, 1, 2]
        low_bytes.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if type(tile.args) is tuple else swapped)
            for tile in low_bytes.tile
        ]

        def read_values(box: Box) -> np.ndarray:
            high = np.asarray(image.crop(box), dtype=np.uint16)[..., :3]
            return np.asarray(high << 8 | np.asarray(low_bytes.crop(box))[..., channels])

        yield read_values


def reduce_color_depth(
    image: Image.Image, reopen: Callable[[], Image.Image], version: int, value_ranges: ValueRanges
) -> None:
    """Rescale a 16-bit colour image in place. Version 2 keeps the high bytes above 14 bits."""
    high_bytes = (np.asarray(image.crop(box))[..., :3] for box in iterate_strips(image))
    if version == 2 and any(values.max() >= 1 << 6 for values in high_bytes):
        return
    with open_color_values(image, reopen) as read_values:
        for box, colors in _scale_strips(image, read_values, version, value_ranges):
            strip = np.array(image.crop(box))
            strip[..., :3] = colors
            image.paste(Image.fromarray(strip), box)
