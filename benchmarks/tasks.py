"""Adaptation tasks on several kinds of image. Each takes the data directory."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from amean.config.params import Data
from amean.data.benchmarks import read_benchmark
from amean.data.digits_mini import list_font_files
from amean.data.domain import Domain
from amean.data.images import decode_image
from benchmarks.fashion_mnist import read_clothes

Labelled = list[tuple[Image.Image, str]]
Rng = np.random.Generator
_SOURCE_SIZE, _TARGET_SIZE = 2000, 1500
_TEXTURES = "brick grass gravel immunohistochemistry hubble_deep_field retina chelsea coffee moon"


class LabeledTask(NamedTuple):
    source: Labelled
    target: Labelled


def _sample_blend(domains: dict[str, Domain], source: str, image_size: int) -> LabeledTask:
    """Up to 2,000 images of the source, and up to 1,500 of the other domains."""
    rng = np.random.default_rng(0)

    def sample(name: str, count: int) -> Labelled:
        split = domains[name].train
        indices = rng.permutation(len(split.labels))[:count].tolist()
        return [
            (Image.fromarray(decode_image(split.image_sources[r], image_size)), split.labels[r])
            for r in indices
        ]

    others = [name for name in domains if name != source]
    blended = [item for name in others for item in sample(name, _TARGET_SIZE // len(others))]
    return LabeledTask(sample(source, _SOURCE_SIZE), blended)


def read_office(data_dir: Path) -> dict[str, Domain]:
    return read_benchmark(Data(benchmark="office31", image_size=32), data_dir)


def read_digits(data_dir: Path) -> dict[str, Domain]:
    names = ["mnist", "mnist_m", "svhn", "usps"]
    return read_benchmark(Data(benchmark="digit_five", image_size=32, domains=names), data_dir)


def build_office_task(data_dir: Path, source: str, image_size: int) -> LabeledTask:
    return _sample_blend(read_office(data_dir), source, image_size)


def build_digits_task(data_dir: Path, source: str, image_size: int) -> LabeledTask:
    return _sample_blend(read_digits(data_dir), source, image_size)


def build_clothes_task(data_dir: Path, source: str, image_size: int) -> LabeledTask:
    return _sample_blend(read_clothes(), source, image_size)


def _subsample_task(
    build_task: Callable[[Path], LabeledTask], classes: int, per_class: int, data_dir: Path
) -> LabeledTask:
    source, target = build_task(data_dir)
    kept = sorted({label for _, label in source})[:classes]
    subset = [item for name in kept for item in [i for i in source if i[1] == name][:per_class]]
    return LabeledTask(subset, [item for item in target if item[1] in kept])


def _reduce_task(build_task: Callable[[Path], LabeledTask], data_dir: Path) -> LabeledTask:
    """240 source and 150 target images. Both lists are shuffled within each domain."""
    source, target = build_task(data_dir)
    return LabeledTask(source[:240], target[:: len(target) // 150])


def _upsample_task(build_task: Callable[[Path], LabeledTask], data_dir: Path) -> LabeledTask:
    return LabeledTask(
        *([(i.resize((96, 96)), name) for i, name in samples] for samples in build_task(data_dir))
    )


def _corrupt_image(image: Image.Image, kind: int, rng: Rng) -> Image.Image:
    """Noisy, blurred and compressed, or faded."""
    pixels = np.asarray(image)
    if kind == 0:
        pixels = pixels + rng.normal(0, 22, pixels.shape)
    elif kind == 1:
        file = io.BytesIO()
        image.filter(ImageFilter.GaussianBlur(0.9)).save(file, "JPEG", quality=30)
        pixels = np.asarray(Image.open(file))
    else:
        pixels = pixels * np.array([0.5, 0.55, 0.45]) + np.array([110, 90, 100])
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _generate_task(draw: Callable[[str, Rng], Image.Image], names: Iterable[str]) -> LabeledTask:
    rng, classes = np.random.default_rng(0), list(names)
    generated = [
        (draw(name, rng), name)
        for name in rng.choice(classes, _SOURCE_SIZE + _TARGET_SIZE).tolist()
    ]
    target = [
        (_corrupt_image(image, i % 3, rng), name)
        for i, (image, name) in enumerate(generated[_SOURCE_SIZE:])
    ]
    return LabeledTask(generated[:_SOURCE_SIZE], target)


def build_textures_task(data_dir: Path) -> LabeledTask:
    """Patches of scikit-image's sample images. Each image is a class."""
    image_sources = {n: Image.fromarray(getattr(skimage.data, n)()) for n in _TEXTURES.split()}

    def patch(name: str, rng: Rng) -> Image.Image:
        image_size = int(rng.integers(40, 64))
        x, y = (int(rng.integers(length - image_size)) for length in image_sources[name].size)
        cut = (
            image_sources[name]
            .crop((x, y, x + image_size, y + image_size))
            .convert("RGB")
            .resize((32, 32))
        )
        return cut.rotate(90 * int(rng.integers(4)))

    return _generate_task(patch, image_sources)


def _create_canvas(image_size: int, rng: Rng) -> tuple[Image.Image, tuple[int, ...]]:
    """A light background, and a dark foreground color."""
    background, foreground = (tuple(rng.integers(low, low + 100, 3).tolist()) for low in (150, 0))
    return Image.new("RGB", (image_size, image_size), background), foreground


def build_letters_task(data_dir: Path) -> LabeledTask:
    fonts = [ImageFont.truetype(file, size) for file in list_font_files() for size in (18, 22, 26)]

    def letter(name: str, rng: Rng) -> Image.Image:
        image, foreground = _create_canvas(32, rng)
        x, y = rng.uniform(11, 21, 2)
        ImageDraw.Draw(image).text(
            (x, y), name, foreground, fonts[rng.integers(len(fonts))], anchor="mm"
        )
        angle, background = rng.uniform(-30, 30), image.getpixel((0, 0))
        return image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=background)

    return _generate_task(letter, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")


def build_polygons_task(data_dir: Path) -> LabeledTask:
    """Of three to seven corners, anywhere and at any angle."""

    def polygon(name: str, rng: Rng) -> Image.Image:
        image, foreground = _create_canvas(192, rng)
        circle = (*rng.uniform(70, 122, 2).tolist(), rng.uniform(40, 70))
        ImageDraw.Draw(image).regular_polygon(circle, int(name), rng.uniform(0, 360), foreground)
        return image.reduce(4)

    return _generate_task(polygon, "34567")


TASKS: dict[str, Callable[[Path], LabeledTask]] = {
    "Office-31 at 32, from amazon": partial(build_office_task, source="amazon", image_size=32),
    "Office-31 at 32, from webcam": partial(build_office_task, source="webcam", image_size=32),
    "textures": build_textures_task,
    "digits, from MNIST": partial(build_digits_task, source="mnist", image_size=32),
    "digits, from SVHN": partial(build_digits_task, source="svhn", image_size=32),
    "clothes, from striped": partial(build_clothes_task, source="striped", image_size=32),
    "Office-31 at 48, from dslr": partial(build_office_task, source="dslr", image_size=48),
    "Office-31 at 64, four classes": partial(
        _subsample_task, partial(build_office_task, source="amazon", image_size=64), 4, _SOURCE_SIZE
    ),
    "digits, ten of each": partial(
        _subsample_task, partial(build_digits_task, source="usps", image_size=32), 10, 10
    ),
    "digits at 96, from MNIST-M": partial(build_digits_task, source="mnist_m", image_size=96),
    "clothes at 96, from grainy": partial(build_clothes_task, source="grainy", image_size=96),
    "letters": build_letters_task,
    "polygons": build_polygons_task,
    # The rule that chooses the backbone was developed on the tasks above, and not on these.
    "Office-31 at 40, ten classes": partial(
        _subsample_task,
        partial(build_office_task, source="webcam", image_size=40),
        10,
        _SOURCE_SIZE,
    ),
    "clothes, from plain": partial(build_clothes_task, source="plain", image_size=32),
    "digits at 96, from USPS": partial(build_digits_task, source="usps", image_size=96),
    "letters at 96": partial(_upsample_task, build_letters_task),
    "letters, ten of each": partial(_subsample_task, build_letters_task, 26, 10),
}
REDUCED_TASKS: dict[str, Callable[[Path], LabeledTask]] = {
    f"{name}, reduced": partial(_reduce_task, TASKS[name])
    for name in ("digits at 96, from MNIST-M", "clothes, from plain", "digits, from MNIST")
}
