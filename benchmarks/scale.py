"""CPU time and peak memory of `adapt` by image count. Writes `reports/scale.csv`. Linux only.

    python -m benchmarks.scale

The sets have Office-31's 4,110 images and 31 classes, and ten times as many images; a tenth are the
source. The images are synthetic, and synthetic features are put in a temporary cache beforehand, so
this measures everything but the backbone, whose cost per image is constant.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.data.image_set import compute_pixel_digest
from amean.data.images import decode_image
from amean.hardware import choose_hardware
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import open_feature_cache
from amean.networks.siglip import ARCHITECTURE

IMAGE_COUNTS = (4110, 41_100)
_CLASS_COUNT = 31


def write_images(root: Path, start: int, stop: int) -> None:
    """Write distinct images, and cache a noisy class mean as the features of each."""
    means = np.random.default_rng(0).normal(size=(_CLASS_COUNT, ARCHITECTURE["embed_dim"]))
    rng, features = np.random.default_rng(start + 1), {}
    for index in range(start, stop):
        label = index % _CLASS_COUNT
        directory = root / (f"target/{index // 5000}" if index % 10 else f"source/{label}")
        directory.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(
            256, size=(8, 9, 3), dtype=np.uint8
        )  # not square: stored at full size
        Image.fromarray(pixels).save(directory / f"{index}.bmp")
        digest = compute_pixel_digest(decode_image(pixels, get_stored_size(DEFAULT_PRETRAINED)))
        features[digest.encode()] = means[label] + 2 * rng.normal(size=means.shape[1])
    open_feature_cache(DEFAULT_PRETRAINED, choose_hardware("cpu")).write_vectors(features)


def measure_adapt(directory: Path) -> dict[str, float]:
    """Peak memory is the peak resident set, which includes cached pages of the decoded images."""
    arguments = "adapt source target --out model --frozen --device cpu --overwrite --no-track"
    process = subprocess.Popen([sys.executable, "-m", "amean", *arguments.split()], cwd=directory)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"amean {arguments} failed")
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_gb": usage.ru_maxrss / 2**20}


def main() -> None:
    rows = []
    with TemporaryDirectory() as directory:
        os.environ["AMEAN_CACHE"] = os.path.join(directory, "cache")
        for start, stop in zip((0, *IMAGE_COUNTS), IMAGE_COUNTS, strict=False):
            write_images(Path(directory), start, stop)
            rows.append({"images": stop} | measure_adapt(Path(directory)))
    table = pd.DataFrame(rows)
    table["ms_per_image"] = 1000 * table.cpu_seconds / table.images
    table.to_csv("reports/scale.csv", index=False, float_format="%.2f")
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
