"""Pack a benchmark into one file, for a GPU node without the data, a network or DVC.

    python -m benchmarks.pack FILE BENCHMARK DATA_DIR [--domains NAME ...] [--backbone NAME-frozen]

The file is a ZIP archive of a prepared data set, whose images are lossless WebP mosaics. With a
frozen backbone, it holds fp16 features, and 16 x 16 thumbnails for the meta-learner.
"""

import argparse
import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from amean.config.params import Data
from amean.config.settings import Backbone
from amean.data.benchmarks import read_benchmark
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.data.transforms import as_channels, resize
from amean.exits import report_errors
from amean.files import read_json, write_json
from amean.hardware import choose_hardware
from amean.networks.feature_cache import load_network_inputs

_MOSAIC_LENGTH = 500
"""Images per mosaic, which is one column: WebP's height limit is 16,383 pixels."""
_THUMBNAIL_SIZE = 16


def write_pack(path: Path, directory: Path, backbone: Backbone | None = None) -> None:
    """Pack the prepared data set in `directory`."""
    images = PreparedDataset(directory).images
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        if backbone:
            features = load_network_inputs(images, backbone, choose_hardware())
            with archive.open("features.npy", "w", force_zip64=True) as member:
                np.save(member, features.astype(np.float16))
        metadata = read_json(directory / "index.json") | {"backbone": backbone and backbone.label}
        write_json(directory / "index.json", metadata)
        for file in sorted(directory.iterdir()):
            if file.name != "images.npy":
                archive.write(file, file.name)
        for start in range(0, len(images.pixels), _MOSAIC_LENGTH):
            pixels = images.pixels[start : start + _MOSAIC_LENGTH]
            if backbone:
                thumbnails = resize(as_channels(torch.from_numpy(pixels)), _THUMBNAIL_SIZE)
                pixels = thumbnails.round().byte().permute(0, 2, 3, 1).numpy()
            buffer = io.BytesIO()
            Image.fromarray(np.concatenate(pixels)).save(buffer, "WEBP", lossless=True, quality=25)
            archive.writestr(f"mosaics/{start:09}.webp", buffer.getvalue(), zipfile.ZIP_STORED)


def extract_pack(path: Path, directory: Path) -> None:
    """Restore the prepared data set, and `features.npy` if the pack has features."""

    def decode_mosaic(file: Path) -> np.ndarray:
        with Image.open(file) as mosaic:
            return np.asarray(mosaic.convert("RGB")).reshape(-1, mosaic.width, mosaic.width, 3)

    with zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
    with ThreadPoolExecutor() as executor:
        mosaics = executor.map(decode_mosaic, sorted((directory / "mosaics").iterdir()))
        np.save(directory / "images.npy", np.concatenate(list(mosaics)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("benchmark")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--domains", nargs="+")
    parser.add_argument("--backbone", type=Backbone.parse)
    parser.add_argument("--image-size", type=int, default=32)
    options = parser.parse_args()
    data = Data(benchmark=options.benchmark, image_size=options.image_size, domains=options.domains)
    with TemporaryDirectory() as name:
        write_prepared_dataset(Path(name), read_benchmark(data, options.data_dir), data.image_size)
        options.file.parent.mkdir(parents=True, exist_ok=True)
        write_pack(options.file, Path(name), options.backbone)


if __name__ == "__main__":
    with report_errors():
        main()
