"""Open image files with Pillow: supported formats, limits, pages and EXIF orientation."""

import io
import math
import struct
import warnings
import zlib
from functools import cache
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from amean.errors import DataError

MAX_PIXELS = 170_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_SUPPORTED = "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm pbm avif heic heif hif"
_UNSUPPORTED = "jp2 jxl dng cr2 cr3 nef arw dcm svg psd"
# Unsupported formats count as images, so that they are reported instead of ignored.
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_SUPPORTED} {_UNSUPPORTED}".split())

_MIN_OVERSAMPLING = 3
"""The minimum ratio of a scaled JPEG's width and height to `image_size`."""
_PNG_SIGNATURE_LENGTH = 8
_TIFF_REDUCED_OR_MASK = 0b101
"""The NewSubfileType bits of a thumbnail or pyramid level, and of a transparency mask."""
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here; Pillow warns from about half of it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow's warnings about EXIF tags name no file, and only the orientation tag is used.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")

ImageFile = Path | IO[bytes]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@cache
def _register_heif_opener() -> bool:
    """Return whether pillow-heif is installed."""
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def open_image_file(file: ImageFile) -> Image.Image:
    """Read the header. Raises `DataError` for an unknown format or more than MAX_PIXELS."""
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels"
    try:
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            if not _register_heif_opener():
                raise
            image = Image.open(file, formats=["HEIF"])
    except UnidentifiedImageError:
        if str(file).lower().endswith(_HEIF_SUFFIXES) and not _register_heif_opener():
            raise DataError("reading HEIC requires `pip install pillow-heif`") from None
        raise DataError(f"not an image in one of {', '.join(_FORMATS)}, HEIC") from None
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise DataError(too_large)
    return image


def read_header(file: ImageFile, byte_count: int) -> bytes:
    if isinstance(file, Path):
        with file.open("rb", buffering=0) as stream:
            return stream.read(byte_count)
    file.seek(0)
    return file.read(byte_count)


def verify_png_chunks(file: ImageFile) -> ImageFile:
    """Check the CRC of each chunk of a PNG, which Pillow skips for the pixel data.

    Returns the file's content without corrupt metadata chunks, or `file` if it is no PNG.
    Raises `DataError` if a chunk that determines the pixels is corrupt.
    """
    if isinstance(file, Path):
        with file.open("rb") as stream:
            verified = verify_png_chunks(stream)
            return file if verified is stream else verified
    file.seek(0)
    signature = file.read(_PNG_SIGNATURE_LENGTH)
    if not signature.startswith(b"\x89PNG"):
        return file
    content = memoryview(file.read())
    chunks: list[bytes | memoryview] = [signature]
    while len(content) >= 12:  # length, type and CRC take 4 bytes each
        length, chunk_type = struct.unpack(">I4s", content[:8])
        chunk, content = content[: length + 12], content[length + 12 :]
        if zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            chunks.append(chunk)
        elif chunk_type not in (b"eXIf", b"iCCP", b"iTXt", b"tEXt", b"zTXt", b"IEND"):
            raise DataError(f"truncated or corrupt PNG: the CRC of chunk {chunk_type!r} is wrong")
        if chunk_type == b"IEND":
            break
    return io.BytesIO(b"".join(chunks))


def require_single_page(image: Image.Image) -> None:
    """Reject a TIFF with further pages, other than masks and reduced copies of the first."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.is_animated:
        return
    page_count = 1
    for index in range(1, image.n_frames):
        image.seek(index)
        page_count += not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_REDUCED_OR_MASK
    image.seek(0)
    if page_count > 1:
        raise DataError(f"a TIFF with {page_count:,} pages: save each page as a separate file")


def request_scaled_decoding(image: Image.Image, image_size: int) -> None:
    """Decode a JPEG at 1/2, 1/4 or 1/8 scale. The scale divides both sides, so nothing shifts."""
    scale = math.gcd(*image.size, 8)
    while scale > 1 and min(image.size) < _MIN_OVERSAMPLING * image_size * scale:
        scale //= 2
    if scale > 1 and image.format in ("JPEG", "MPO"):
        image.draft(None, (image.width // scale, image.height // scale))


def get_transposition(image: Image.Image) -> Image.Transpose | None:
    """The operation that makes a loaded image upright. Unreadable EXIF data means none."""
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's EXIF parser raises many unrelated types
        return None
