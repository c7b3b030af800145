"""Inputs for timing. Nothing is downloaded."""

from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from amean.data.task import Task


def make_noise_task(count: int, image_size: int, device: torch.device) -> Task:
    pixels = np.random.default_rng(0).integers(
        256, size=(count, image_size, image_size, 3), dtype=np.uint8
    )
    indices = np.arange(count)
    return Task.from_arrays(pixels, None, indices, indices % 10, indices, device)


def write_random_resnet(directory: Path) -> Path:
    """Write randomly initialized `resnet50` weights, and return the file's path."""
    torch.manual_seed(0)
    save_file(timm.create_model("resnet50").state_dict(), directory / "resnet50.safetensors")
    return directory / "resnet50.safetensors"
