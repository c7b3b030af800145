"""From a directory of JPEG files to labels on ResNet-50, against ImageFolder with a DataLoader.

Both load their weights within the time. The baseline has a loader process for each core.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms

import amean
from amean.config.settings import Precision
from amean.hardware import choose_hardware
from benchmarks.steps import list_precisions
from benchmarks.synthetic_data import write_random_resnet
from benchmarks.timing import Job, Row, time_jobs

_SIZES = {"0.3": (640, 480, 96), "12": (4000, 3000, 32)}
"""By megapixels: width, height and image count."""


def _write_images(directory: Path, width: int, height: int, count: int) -> Path:
    """Write two classes of noisy JPEG images, dark and light."""
    rng = np.random.default_rng(0)
    noise = rng.integers(16, size=(height, width, 3), dtype=np.uint8)
    for index in range(count):
        coarse = rng.integers(120, size=(24, 32, 3), dtype=np.uint8) + 120 * (index % 2)
        pixels = np.asarray(Image.fromarray(coarse).resize((width, height))) // 8 * 7 + noise
        (directory / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / str(index % 2) / f"{index}.jpg", quality=90)
    return directory


def _build_amean_job(model: Path, directory: Path, precision: Precision) -> Job:
    return lambda: list(amean.predict(model, directory, precision=precision))


def _build_baseline_job(weights: Path, directory: Path, precision: Precision) -> Job:
    hardware = choose_hardware(precision=precision)
    device = hardware.device
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalize])

    def job() -> list[torch.Tensor]:
        network = timm.create_model("resnet50")
        network.load_state_dict(load_file(weights))
        network.to(device).eval()
        images: Dataset[object] = datasets.ImageFolder(directory, steps)
        loader = DataLoader(
            images, 16, num_workers=os.cpu_count() or 1, multiprocessing_context="fork"
        )
        with torch.no_grad(), hardware.autocast():
            return [network(batch.to(device)).argmax(1).cpu() for batch, _ in loader]

    return job


def iterate_rows(temporary_directory: Path) -> Iterator[Row]:
    weights, source = (
        write_random_resnet(temporary_directory),
        _write_images(temporary_directory / "source", 320, 240, 16),
    )
    model = temporary_directory / "model"
    amean.adapt(
        source,
        source,
        model,
        method="source_only",
        backbone="resnet50",
        weights=weights,
        steps=2,
        track=False,
    )
    for name, (width, height, count) in _SIZES.items():
        directory = _write_images(temporary_directory / name, width, height, count)
        for precision in list_precisions():
            setups = [
                partial(_build_baseline_job, weights, directory, precision),
                partial(_build_amean_job, model, directory, precision),
            ]
            baseline_seconds, seconds = time_jobs(setups, warmup_count=1)
            case = f"predict, {count} photographs of {name} MP, {precision}"
            yield case, f"ImageFolder and DataLoader, {precision}", baseline_seconds, seconds
