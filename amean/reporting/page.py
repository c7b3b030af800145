"""HTML pages that open offline: images and styles are embedded."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from amean.files import write_atomically


def write_page(file: Path, template: str, **values: Any) -> None:
    """Every value is escaped, so users' names stay text."""
    environment = Environment(
        loader=PackageLoader("amean.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template(template).render(**values)
    with write_atomically(file) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_thumbnail(pixels: np.ndarray, image_size: int = 96) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((image_size, image_size))
    image.save(buffer, "webp", quality=80)
    return encode_data_uri(buffer.getvalue(), "webp")


def sample_indices(indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return a seeded random sample, so that thumbnails do not show one directory only."""
    return np.random.default_rng(0).permutation(indices)[:max_count]
