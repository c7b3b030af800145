"""The CPU time of SigLIP 2 features, beside the plain `transformers` loop at the same resolution.

    python -m benchmarks.backbone_speed DATA_DIR

It writes `reports/backbone_speed.csv`. The two sides alternate on the same `aerial` files, from
file to features, in fp32 on one thread. amean's side includes the inner blocks' features.
"""

import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from amean.config.settings import Backbone
from amean.data.images import decode_image
from amean.hardware import choose_hardware, reuse_memory
from amean.networks import siglip
from amean.networks.feature_cache import apply_in_batches, build_frozen_encoder

_BATCH_SIZE, _BATCH_COUNT = 8, 7


@torch.inference_mode()
def measure_extraction(name: str, files: list[Path]) -> dict[str, float]:
    """The median CPU seconds per image of each side, after one batch of warm-up."""
    transformers = import_module("transformers")  # its types take mypy minutes to check
    image_size, hardware = siglip.IMAGE_SIZES[name], choose_hardware("cpu", "fp32")
    size = {"height": image_size, "width": image_size}
    options = {"revision": siglip.REVISION}
    processor = transformers.AutoImageProcessor.from_pretrained(siglip.REPOSITORY, **options)
    reference = transformers.SiglipVisionModel.from_pretrained(siglip.REPOSITORY, **options).eval()
    encoder = build_frozen_encoder(Backbone(name, "frozen"), inner_blocks=siglip.INNER_BLOCKS)
    encoder = hardware.move_module(encoder)

    def run_plain(batch: list[Path]) -> None:
        images = [Image.open(file).convert("RGB") for file in batch]
        inputs = processor(images, size=size, return_tensors="pt")
        reference(**inputs, interpolate_pos_encoding=image_size != reference.config.image_size)

    def run_amean(batch: list[Path]) -> None:
        pixels = np.stack([decode_image(file, image_size) for file in batch])
        apply_in_batches(encoder, torch.from_numpy(pixels), hardware)

    seconds: dict[str, list[float]] = {"plain_seconds": [], "amean_seconds": []}
    for offset in range(1 + _BATCH_COUNT):
        for side, function in zip(seconds, (run_plain, run_amean), strict=True):
            start = time.process_time()
            function(files[offset :: len(files) // _BATCH_SIZE][:_BATCH_SIZE])
            seconds[side].append((time.process_time() - start) / _BATCH_SIZE)
    return {side: float(np.median(values[1:])) for side, values in seconds.items()}


def main() -> None:
    files = sorted(Path(sys.argv[1], "aerial").rglob("*.jpg"))
    torch.set_num_threads(1)
    reuse_memory()
    table = pd.DataFrame(
        {
            "instruction_set": torch.backends.cpu.get_cpu_capability(),
            "image_size": image_size,
            "image_count": _BATCH_SIZE * _BATCH_COUNT,
            **measure_extraction(name, files),
        }
        for name, image_size in siglip.IMAGE_SIZES.items()
    )
    table.to_csv("reports/backbone_speed.csv", index=False, float_format="%.4f")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
