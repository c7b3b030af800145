"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) in four synthetic styles."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from amean.data.digit_five import read_idx
from amean.data.domain import Domain, Split

FILES = [
    f"{split}-{content}-ubyte.gz"
    for split in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]
CLASS_NAMES = (
    "t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag",
    "ankle boot",
)  # fmt: skip
_DOMAIN_SIZE = 5000


def _add_noise(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(60 + 0.5 * images + rng.normal(0, 25, images.shape))


def _add_stripes(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    across, down, phase = rng.uniform(-1, 1, (3, len(images), 1, 1))
    stripes = np.sin(across * np.arange(28) + down * np.arange(28)[:, None] + 3 * phase)
    return np.asarray(np.maximum(images, 55 + 55 * stripes))


def _extract_outlines(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(255 - ndimage.morphological_gradient(images, size=(1, 2, 2)) * 1.5)


STYLES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "plain": lambda images, rng: images,
    "grainy": _add_noise,
    "striped": _add_stripes,
    "outlined": _extract_outlines,
}


def read_clothes() -> dict[str, Domain]:
    """No image is in two domains. The files are in `FASHION_MNIST`, or where Debian puts them."""
    directory = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    (image_sources, labels), _ = read_idx(*(directory / name for name in FILES))
    domains, rng = {}, np.random.default_rng(0)
    for index, (name, apply_style) in enumerate(STYLES.items()):
        part = slice(index * _DOMAIN_SIZE, (index + 1) * _DOMAIN_SIZE)
        styled = apply_style(np.array(image_sources[part], dtype=float), rng)
        images = styled.clip(0, 255).astype(np.uint8)
        domains[name] = Domain(Split(list(images), [str(label) for label in labels[part]]))
    return domains
