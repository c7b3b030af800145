"""Every supported format and mode decodes to the reference pixels."""

import io
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from amean.data.augmentation import apply_weak_augmentation, is_colour_predictive
from amean.data.images import decode_image
from amean.data.task import IndexedDataset
from amean.data.transforms import random_crop
from amean.errors import DataError
from tests.helpers import CPU

COLOURS = np.array([[[255, 0, 0], [0, 160, 0]], [[0, 0, 255], [255, 255, 255]]], dtype=np.uint8)
CLEAN = COLOURS.repeat(16, 0).repeat(16, 1)
GREY = np.arange(1024).reshape(32, 32).astype(np.uint8)


def round_trip(image, image_format, size=32, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return decode_image(buffer, size)


@pytest.mark.parametrize(
    ("image_format", "mode", "options", "tolerance"),
    [
        ("png", "RGB", {}, 0),
        ("bmp", "RGB", {}, 0),
        ("tiff", "RGB", {"compression": "tiff_lzw"}, 0),
        ("webp", "RGB", {"lossless": True}, 0),
        ("jpeg", "RGB", {"quality": 98, "subsampling": 0}, 3),
        ("jpeg", "CMYK", {"quality": 98}, 3),
        ("tiff", "CMYK", {}, 0),
        ("png", "RGBA", {}, 0),
    ],
)
def test_formats_and_modes(image_format, mode, options, tolerance):
    decoded = round_trip(Image.fromarray(CLEAN).convert(mode), image_format, **options)
    assert np.abs(decoded.astype(int) - CLEAN).max() <= tolerance


@pytest.mark.parametrize("image_format", ["png", "gif"])
def test_palette(image_format):
    assert (round_trip(Image.fromarray(CLEAN).quantize(4), image_format) == CLEAN).all()


@pytest.mark.parametrize(
    ("image_format", "values"),
    [
        ("png", GREY),
        ("png", GREY.astype(np.uint16) * 257),
        ("tiff", GREY.astype(np.uint16) * 257),
        ("tiff", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("tiff", GREY.astype(np.float32) / 255),
    ],
)
def test_grey_at_any_depth(image_format, values):
    assert (round_trip(Image.fromarray(values), image_format) == GREY[..., None]).all()


def test_transparent_pixels_become_white_regardless_of_their_color():
    rgba = np.dstack([CLEAN, np.full((32, 32), 255, np.uint8)])
    rgba[16:, 16:] = (9, 9, 9, 0)
    assert (round_trip(Image.fromarray(rgba), "png") == CLEAN).all()
    palette = Image.fromarray(rgba[..., :3]).quantize(4)
    assert (round_trip(palette, "png", transparency=palette.getpixel((31, 31))) == CLEAN).all()


@pytest.mark.parametrize("image_format", ["png", "tiff", "jpeg"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(image_format, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 98, "subsampling": 0} if image_format == "jpeg" else {}
    decoded = round_trip(
        Image.fromarray(np.rot90(CLEAN, quarter_turns)), image_format, exif=exif, **options
    )
    assert np.abs(decoded.astype(int) - CLEAN).max() <= 3


@given(st.integers(2, 40), st.integers(2, 40))
def test_any_aspect_ratio_is_resized_without_cropping(row_repeats, column_repeats):
    decoded = round_trip(
        Image.fromarray(COLOURS.repeat(row_repeats, 0).repeat(column_repeats, 1)), "png", 8
    )
    assert (decoded[::7, ::7] == COLOURS).all()


def test_corrupt_files_raise_with_the_reason():
    buffer = io.BytesIO()
    Image.fromarray(GREY).save(buffer, "jpeg")
    with pytest.raises(DataError, match="truncated"):
        decode_image(io.BytesIO(buffer.getvalue()[:-40]), 8)
    with pytest.raises(DataError, match="not an image"):
        decode_image(io.BytesIO(b""), 8)
    with pytest.raises(DataError, match="outside 0 to 1"):
        round_trip(Image.fromarray(GREY.astype(np.float32)), "tiff")


@pytest.mark.parametrize("image_size", [13_100, 60_000])
def test_the_pixel_limit_is_checked_from_the_header(image_size):
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = build_chunk(b"IHDR" + struct.pack(">IIBBBBB", image_size, image_size, 8, 0, 0, 0, 0))
    with pytest.raises(DataError, match="limit of 170,000,000 pixels"):
        decode_image(io.BytesIO(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT")), 8)


def test_each_image_gets_its_own_true_crop():
    image = torch.arange(6 * 6 * 3).view(6, 6, 3)
    corners = set()
    for crop in random_crop(image.expand(200, -1, -1, -1), 4):
        top, left = divmod(int(crop[0, 0, 0]) // 3, 6)
        assert torch.equal(crop, image[top : top + 4, left : left + 4])
        corners.add((top, left))
    assert len(corners) == 9


def test_colour_is_kept_where_it_tells_the_class():
    colours = np.random.default_rng(0).integers(0, 256, (400, 1, 1, 3), dtype=np.uint8)
    images = IndexedDataset(colours.repeat(8, 1).repeat(8, 2), np.arange(400), CPU.device)
    assert is_colour_predictive(images, torch.from_numpy(colours[:, 0, 0].argmax(1)))
    assert not is_colour_predictive(images, torch.arange(400) % 10)

    red = torch.tensor([200, 30, 30], dtype=torch.uint8).expand(100, 8, 8, 3)
    assert (apply_weak_augmentation(red, keep_colour=True).argmax(3) == 0).all()
    assert (apply_weak_augmentation(red, keep_colour=False).argmax(3) != 0).any()


@pytest.mark.parametrize("size", [(1600, 1200), (1602, 802), (801, 1200), (400, 160)])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_gives_the_pixels_of_its_lossless_copy(size, orientation):
    noise = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    exif, jpeg = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(noise).resize(size).save(jpeg, "jpeg", exif=exif)
    copy = ImageOps.exif_transpose(Image.open(jpeg))
    difference = np.abs(decode_image(jpeg, 32).astype(int) - round_trip(copy, "bmp"))
    assert difference.mean() < 0.6
    assert difference.max() <= 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_scan_of_mapped_images_does_not_keep_them_resident():
    def read_resident_kilobytes():
        return int(Path("/proc/self/status").read_text().split("RssFile:")[1].split()[0])

    np.save("pixels.npy", np.ones((400, 200, 200, 3), np.uint8))
    images = IndexedDataset(np.load("pixels.npy", mmap_mode="c"), np.arange(400), CPU.device)
    before = read_resident_kilobytes()
    assert sum(int(chunk.min()) for chunk in images.chunks(40)) == 10
    assert read_resident_kilobytes() - before < 16_000  # the file has 48,000
