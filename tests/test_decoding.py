"""Transparency, bit depths, pages, corrupt metadata and decoder versions."""

import io
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from amean.data import bit_depth, formats, images
from amean.data.images import decode_image, read_image
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from tests.helpers import run_command

GRAY = np.arange(1024).reshape(32, 32).astype(np.uint8)
RGB = np.dstack([GRAY, GRAY.T, 255 - GRAY])
STROKE = np.zeros((32, 32), np.uint8)
STROKE[4:28, 14:18] = 255


def encode(pixels, image_format="png", **options):
    stream = io.BytesIO()
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(stream, image_format, **options)
    return stream


def build_png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def build_png(width, height, depth, color_type, scanlines, *extra_chunks):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    bodies = [header, *extra_chunks, b"IDAT" + zlib.compress(scanlines), b"IEND"]
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(map(build_png_chunk, bodies)))


def build_16_bit_png(values):
    height, width, channel_count = values.shape
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return build_png(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channel_count], scanlines)


def build_16_bit_tiff(values, photometric, byte_order="<", compress=False):
    height, width, channel_count = values.shape
    data = values.astype(f"{byte_order}u2").tobytes()
    data = zlib.compress(data) if compress else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if compress else 1, 262: photometric}
    tags |= {273: 8 + 2 + 9 * 12 + 4, 277: channel_count, 278: height, 279: len(data)}
    entries = [
        struct.pack(f"{byte_order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()
    ]
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HIH", 42, 8, 9)
    return io.BytesIO(header + b"".join(entries) + bytes(4) + data)


def read_set(*files):
    value_ranges = measure_value_ranges(files)
    return np.stack([read_image(file, value_ranges=value_ranges) for file in files])


def scale_to_bits(pixels, bits):
    return np.rint(np.atleast_3d(pixels) / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize(("color", "background"), [(255, 0), (235, 0), (128, 255), (0, 255)])
def test_strokes_on_transparency_stay_visible(color, background):
    file = encode(np.dstack([np.full((32, 32, 3), color, np.uint8), STROKE]))
    assert (read_image(file) == np.where(STROKE, color, background)[..., None]).all()
    assert (read_image(file, version=1) == np.where(STROKE, color, 255)[..., None]).all()


def test_a_light_image_with_transparent_corners_stays_on_white():
    page = np.dstack([255 - STROKE, np.full((32, 32), 255, np.uint8)])
    page[:3, :3, 1] = 0
    assert (read_image(encode(page)) == 255 - STROKE[..., None]).all()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_16_bit_png_of_any_effective_depth(bits, channel_count):
    expected = GRAY[..., None] if channel_count < 3 else RGB
    values = scale_to_bits(expected, bits)
    if channel_count in (2, 4):
        values = np.dstack([values, np.full((32, 32), 65_535, np.uint16)])
    assert (read_set(build_16_bit_png(values)) == expected).all()
    assert (read_image(build_16_bit_png(values), version=2) == expected).all()


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("bits", [12, 16])
def test_16_bit_tiff_in_color_and_with_white_is_zero(bits, byte_order, compress):
    color = build_16_bit_tiff(scale_to_bits(RGB, bits), 2, byte_order, compress)
    assert (read_set(color) == RGB).all()
    inverted = build_16_bit_tiff(scale_to_bits(255 - GRAY, bits), 0, byte_order, compress)
    assert (read_set(inverted) == GRAY[..., None]).all()


def test_a_dark_image_scaled_from_8_to_16_bits_stays_dark():
    assert (read_set(encode((GRAY // 32).astype(np.uint16) * 257))[..., 0] == GRAY // 32).all()


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (np.uint16, [250, 1000, 4000], [16, 62, 249]),
        (np.int32, [-1000, 0, 254_000], [0, 1, 255]),
        (np.float32, [0.2, 0.4], [51, 102]),
        (np.float32, [280, 290, 331], [0, 50, 255]),
    ],
)
def test_a_set_has_one_scale_that_keeps_absolute_intensity(dtype, values, expected):
    files = [encode(np.full((4, 4), value, dtype), "tiff") for value in values]
    assert read_set(encode(GRAY[:4, :4]), *files)[1:, 0, 0, 0].tolist() == expected


def test_values_outside_the_range_are_clipped_unless_they_are_the_majority():
    value_ranges = {"integer": [0, 1023]}
    pixels = read_image(np.uint16([[0, 1023, 5000]]), value_ranges=value_ranges)
    assert pixels[0, :, 0].tolist() == [0, 255, 255]
    with pytest.raises(DataError, match="most pixel values are outside 0 to 1023"):
        read_image(np.uint16([[0, 5000, 5000]]), value_ranges=value_ranges)


def test_16_bit_transparency():
    file = encode(np.where(STROKE, 0, 1000).astype(np.uint16), transparency=1000)
    assert (read_image(file)[..., 0] == 255 - STROKE).all()


def test_version_1_keeps_its_pixels_and_an_unknown_version_is_rejected():
    values = scale_to_bits(GRAY, 12)
    assert (read_image(build_16_bit_png(values), version=1) == np.rint(values / 257)).all()
    inverted = build_16_bit_tiff(scale_to_bits(GRAY, 16), photometric=0)
    assert (read_image(inverted, version=1) == GRAY[..., None]).all()
    with pytest.raises(DataError, match="decoder_version must be 1 to 3, got 4"):
        read_image(inverted, version=4)


def test_a_multi_page_tiff_is_rejected_but_a_thumbnail_is_no_page():
    pages = encode(GRAY, "tiff", save_all=True, append_images=[Image.fromarray(STROKE)] * 2)
    with pytest.raises(DataError, match="a TIFF with 3 pages"):
        read_image(pages)
    assert (read_image(pages, version=1) == GRAY[..., None]).all()
    thumbnail = Image.fromarray(GRAY[::4, ::4])
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    pyramid = encode(GRAY, "tiff", save_all=True, append_images=[thumbnail])
    assert (read_image(pyramid) == GRAY[..., None]).all()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "mistyped_tag", [(282, 2, 3, b"72\0\0"), (271, 3, 2, b"\1\0\2\0"), (296, 9, 1, b"\xff" * 4)]
)
def test_orientation_is_applied_despite_a_mistyped_exif_tag(mistyped_tag, version):
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", *mistyped_tag)
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    decoded = read_image(encode(np.rot90(STROKE), "jpeg", exif=exif, quality=100), version)
    assert np.abs(decoded[..., 0].astype(int) - STROKE).max() <= 2


@given(st.sampled_from(["png", "webp"]), st.sampled_from([b"", b"II*\0", b"MM\0*"]), st.binary())
def test_corrupt_exif_does_not_hide_the_pixels(image_format, header, garbage):
    file = encode(RGB, image_format, exif=b"Exif\0\0" + header + garbage, lossless=True)
    assert (read_image(file) == RGB).all()


def test_a_png_with_a_wrong_exif_checksum_is_read():
    content = encode(RGB, exif=b"Exif\0\0II*\0original").getvalue()
    assert (read_image(io.BytesIO(content.replace(b"original", b"modified"))) == RGB).all()


def test_heic_is_read_upright():
    pillow_heif.register_heif_opener()
    pixels = np.dstack([np.tril(np.full((64, 64), 255, np.uint8))] * 3)
    image = Image.fromarray(np.rot90(pixels))
    image.getexif()[0x0112] = 6
    image.save("phone.HEIC", quality=-1, exif=image.getexif().tobytes())
    assert np.abs(read_image("phone.HEIC").astype(int) - pixels).max() <= 2


def test_heic_without_its_library_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(formats, "_register_heif_opener", formats._register_heif_opener.__wrapped__)
    Path("phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(DataError, match=r"phone\.heic: .*pip install pillow-heif"):
        read_image("phone.heic")


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("image_size", [None, 7, 50])
def test_conversion_in_strips_gives_the_same_pixels(mode, image_size, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(41, 29, 4), dtype=np.uint8)
    image = Image.fromarray(noise).convert("L" if mode == "I;16" else mode).convert(mode)
    expected = decode_image(image, image_size)
    monkeypatch.setattr(images, "_LARGE_IMAGE_PIXELS", 0)
    monkeypatch.setattr(bit_depth, "_STRIP_PIXELS", 100)
    assert (decode_image(image, image_size) == expected).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets RLIMIT_AS")
def test_a_transparent_png_of_169_megapixels_needs_under_400_mb():
    scanlines = (b"\0" + bytes(812) + b"\xff" * 813) * 13_000
    palette = b"PLTE" + bytes([0, 0, 0, 200, 0, 0])
    file = build_png(13_000, 13_000, 1, 3, scanlines, palette, b"tRNS\0")
    Path("large.png").write_bytes(file.getvalue())
    script = """
import resource
from pathlib import Path
from amean.data.images import decode_image
from amean.errors import DataError

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
for spare in (50_000_000, 400_000_000):
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
    try:
        print(decode_image(Path("large.png"), 8)[0, ::7].tolist())
    except DataError as error:
        print(error)
"""
    assert run_command("python", "-c", script).splitlines() == [
        "large.png: not enough memory to decode it: save a smaller copy",
        "[[255, 255, 255], [200, 0, 0]]",
    ]


def test_images_in_memory_decode_like_files_and_are_not_modified():
    exif = Image.Exif()
    exif[0x0112] = 6
    opened = Image.open(encode(np.rot90(RGB), exif=exif))
    for image in (RGB, RGB / 255, np.asfortranarray(RGB), Image.fromarray(RGB), opened, opened):
        assert (read_image(image) == RGB).all()
    for invalid, message in [
        (RGB.transpose(2, 0, 1), r"got \(3, 32, 32\)"),
        (RGB.astype(np.int64), "got int64"),
        (RGB.astype(np.float32), "outside 0 to 1"),
    ]:
        with pytest.raises(DataError, match=message):
            read_image(invalid)


@settings(max_examples=300)
@given(
    image_format=st.sampled_from(["png", "bmp", "tiff", "webp", "gif", "ppm", "jpeg"]),
    seed=st.integers(0, 2**32),
    damage=st.sampled_from(["none", "truncate", "overwrite"]),
)
@pytest.mark.filterwarnings("ignore")
def test_a_file_gives_its_pixels_or_an_error_that_names_it(image_format, seed, damage):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=(*rng.integers(1, 16, 2), 3), dtype=np.uint8)
    content = bytearray(encode(pixels, image_format, lossless=True).getvalue())
    expected = np.asarray(Image.open(io.BytesIO(content))) if image_format == "jpeg" else pixels
    offset = rng.integers(len(content))
    if damage == "truncate":
        del content[offset:]
    elif damage == "overwrite":
        content[offset] ^= int(rng.integers(1, 256))
    file = Path(f"image.{image_format}")
    file.write_bytes(content)
    try:
        decoded, message = decode_image(file, 16), None
    except DataError as error:
        decoded, message = None, str(error)
    if message:
        assert damage != "none"
        assert message.startswith(f"{file}: ")
    elif damage == "overwrite" and image_format != "png":  # no checksum: another valid image
        assert (decoded.shape, decoded.dtype) == ((16, 16, 3), np.uint8)
    else:
        resized = Image.fromarray(expected).resize((16, 16), Image.Resampling.BILINEAR)
        assert (decoded == np.asarray(resized)).all()
