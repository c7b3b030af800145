"""Convert 16-bit, 32-bit and floating-point images to 8 bits."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from amean.errors import DataError

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_STRIP_PIXELS = 1 << 22
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}

Box = tuple[int, int, int, int]


def iterate_strips(image: Image.Image) -> Iterator[Box]:
    """Yield full-width crop boxes of about 4 megapixels, to bound temporary memory."""
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield 0, top, image.width, min(top + row_count, image.height)


def _infer_white_level(read_values: Callable[[Box], np.ndarray], image: Image.Image) -> int:
    """2^b - 1 for the smallest b in `_BIT_DEPTHS` that holds every value.

    Values that are all multiples of 257 are 8-bit data already scaled to 16 bits.
    """
    max_value, is_scaled = 0, True
    for values in map(read_values, iterate_strips(image)):
        max_value = max(max_value, int(values.max()))
        is_scaled = is_scaled and not (values % 257).any()
    bit_depth = next((bits for bits in _BIT_DEPTHS if max_value < 1 << bits), 16)
    return 65_535 if is_scaled else (1 << bit_depth) - 1


def _scale_values(values: np.ndarray, white_level: int) -> np.ndarray:
    return np.asarray(np.rint(values.astype(np.float32) * (255 / white_level)), dtype=np.uint8)


def reduce_gray_depth(image: Image.Image, version: int) -> Image.Image:
    """Map mode I, I;16 or F to L or LA. Pillow's own conversion clips at 255."""

    def read_values(box: Box) -> np.ndarray:
        return np.asarray(image.crop(box))

    white_level = max_value = 1 if image.mode == "F" else 65_535
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    is_inverted = version > 1 and tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    transparent_value = image.info.get("transparency") if version > 1 else None
    if version > 1 and tags.get(ExifTags.Base.BitsPerSample) == (12,):
        white_level = 4_095
    elif version > 1 and image.mode != "F":
        white_level = _infer_white_level(read_values, image)
    result = Image.new("L" if transparent_value is None else "LA", image.size)
    for box in iterate_strips(image):
        values = read_values(box)
        if not 0 <= values.min() <= values.max() <= max_value:
            raise DataError(f"pixel values outside 0 to {max_value:,}: save it with 8 or 16 bits")
        gray = _scale_values(white_level - values if is_inverted else values, white_level)
        if transparent_value is not None:
            gray = np.dstack([gray, (values != transparent_value) * np.uint8(255)])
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


def reduce_color_depth(image: Image.Image, reopen: Callable[[], Image.Image]) -> Image.Image:
    """Rescale a 16-bit colour image that uses at most 14 bits. Return any other unchanged.

    Pillow keeps only the high byte of each sample. Decoding the file again in the opposite
    byte order yields the low bytes.
    """
    if any(np.asarray(image.crop(box))[..., :3].max() >= 1 << 6 for box in iterate_strips(image)):
        return image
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

        white_level = _infer_white_level(read_values, image)
        for box in iterate_strips(image):
            strip = np.array(image.crop(box))
            strip[..., :3] = _scale_values(read_values(box), white_level)
            image.paste(Image.fromarray(strip), box)
    return image
