"""Decode an image of any mode and size to upright, opaque 8-bit RGB."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageStat

from amean.data import bit_depth, formats
from amean.data.bit_depth import ValueRanges
from amean.errors import DataError

DECODER_VERSION = 3
"""Stored with each model. Increment it with any change to the pixels of a readable file.

1: always composites on white, scales 16-bit values by 1/65,535, and reads a TIFF's first page.
2: chooses the background and the bit depth per file, applies WhiteIsZero, and rejects multi-page
   TIFF files.
3: scales all images of more than 8 bits by the model's `value_ranges`.
"""

_LARGE_IMAGE_PIXELS = 1 << 24
_LARGE_IMAGE_LOCK = threading.Lock()
"""Decoder threads take turns on large images, so that peak memory is that of one."""
_BACKGROUND_SAMPLE_SIZE = 512
_MIN_CONTRAST_RATIO = 0.25

ImageSource = Path | IO[bytes] | np.ndarray | Image.Image


class UnreadableImageError(DataError):
    """An image cannot be decoded. The arguments are its name and the reason."""

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.reason}"

    @property
    def reason(self) -> str:
        return str(self.args[1])


def read_image(
    image: ImageSource | str | os.PathLike[str],
    version: int = DECODER_VERSION,
    value_ranges: ValueRanges | None = None,
) -> np.ndarray:
    """Return the (H, W, 3) uint8 RGB pixels that `predict` resizes: upright and opaque.

    Args:
        image: a path, a binary stream, a Pillow image or an (H, W[, C]) array.
        version: the model's `preprocessing.decoder_version`.
        value_ranges: the model's `preprocessing.value_ranges`, for images of more than 8 bits.
            Without it, integers span 0 to 65,535 and floats 0 to 1.
    """
    image_source = Path(image) if isinstance(image, str | os.PathLike) else image
    return decode_image(image_source, None, version, value_ranges)


def decode_image(
    image_source: ImageSource,
    image_size: int | None,
    version: int = DECODER_VERSION,
    value_ranges: ValueRanges | None = None,
) -> np.ndarray:
    """Like `read_image`, resized bilinearly to (image_size, image_size, 3) unless that is None."""
    if not 1 <= version <= DECODER_VERSION:
        raise DataError(f"decoder_version must be 1 to {DECODER_VERSION}, got {version}")
    try:
        with ExitStack() as stack:
            image = _load_upright(image_source, image_size, version, value_ranges or {}, stack)
            return np.asarray(_convert_to_rgb(image, image_size, version))
    except Exception as error:  # Pillow's decoders raise many unrelated types for corrupt files
        raise _build_error(image_source, error) from error


def get_image_size(image_source: ImageSource) -> tuple[int, int]:
    """Return (width, height) before EXIF rotation. Of a file, only the header is read."""
    try:
        if isinstance(image_source, np.ndarray):
            return _convert_array(image_source).size
        if isinstance(image_source, Image.Image):
            return image_source.size
        with formats.open_image_file(image_source) as image:
            return image.size
    except Exception as error:
        raise _build_error(image_source, error) from error


def _build_error(image_source: ImageSource, error: Exception) -> UnreadableImageError:
    name = image_source if isinstance(image_source, Path) else "image in memory"
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, MemoryError):
        reason = "not enough memory to decode it: save a smaller copy"
    return UnreadableImageError(name, reason)


def _convert_array(array: np.ndarray) -> Image.Image:
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise DataError(f"expected shape (H, W) or (H, W, C) with C <= 4, got {array.shape}")
    if array.dtype.kind == "f":
        if not 0 <= array.min() <= array.max() <= 1:
            raise DataError("floating-point pixel values outside 0 to 1")
        array = np.rint(array * 255).astype(np.uint8)
    if array.dtype != np.uint8 and not (array.ndim == 2 and array.dtype in (np.uint16, np.bool_)):
        raise DataError(f"expected dtype uint8, float or grayscale uint16, got {array.dtype}")
    return Image.fromarray(array)


def _load_upright(
    image_source: ImageSource,
    image_size: int | None,
    version: int,
    value_ranges: ValueRanges,
    stack: ExitStack,
) -> Image.Image:
    """Return the image with 8 bits per channel. `stack` closes the files that are opened."""
    if isinstance(image_source, np.ndarray):
        image = _convert_array(image_source)
    elif isinstance(image_source, Image.Image):
        image = image_source
    else:
        file = formats.verify_png_chunks(image_source) if version > 1 else image_source
        image = stack.enter_context(formats.open_image_file(file))
        if image_size:
            formats.request_scaled_decoding(image, image_size)
        if image.width * image.height > _LARGE_IMAGE_PIXELS:
            stack.enter_context(_LARGE_IMAGE_LOCK)
        if version > 1:
            formats.require_single_page(image)
            if bit_depth.has_16_bit_color(image):
                bit_depth.reduce_color_depth(
                    image, lambda: formats.open_image_file(file), version, value_ranges
                )
    image.load()
    transposition = (
        None if isinstance(image_source, np.ndarray) else formats.get_transposition(image)
    )
    if bit_depth.has_deep_gray(image):
        image = bit_depth.reduce_gray_depth(image, version, value_ranges)
    return image if transposition is None else image.transpose(transposition)


def _composite(image: Image.Image, background: str) -> Image.Image:
    if image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _choose_background(image: Image.Image) -> str:
    """White, unless the contrast on white is below `_MIN_CONTRAST_RATIO` of that on black.

    Contrast is the square root of the pixel variance, summed over the channels.
    """
    width, height = (min(length, _BACKGROUND_SAMPLE_SIZE) for length in image.size)
    sample = image.resize((width, height), Image.Resampling.NEAREST).convert("RGBA")
    if sample.getchannel("A").getextrema() == (255, 255):
        return "white"
    on_white, on_black = (
        sum(ImageStat.Stat(_composite(sample, color)).var) for color in ("white", "black")
    )
    return "black" if on_white < _MIN_CONTRAST_RATIO**2 * on_black else "white"


def _convert_to_rgb(image: Image.Image, image_size: int | None, version: int) -> Image.Image:
    has_alpha = image.has_transparency_data
    background = _choose_background(image) if has_alpha and version > 1 else "white"
    if image.width * image.height > _LARGE_IMAGE_PIXELS and (has_alpha or image.mode != "RGB"):
        # Pillow resizes horizontally first, so doing that pass per strip gives the same pixels.
        width = image_size or image.width
        result = Image.new("RGB", (width, image.height))
        for box in bit_depth.iterate_strips(image):
            strip = _composite(image.crop(box), background)
            result.paste(strip.resize((width, strip.height), Image.Resampling.BILINEAR), box[:2])
    else:
        result = _composite(image, background)
    if image_size is None:
        return result
    return result.resize((image_size, image_size), Image.Resampling.BILINEAR)
