"""The cost of SigLIP 2 in `amean adapt`, beside the plain `transformers` loop in fp32.

    python -m benchmarks.backbone_speed DATA_DIR

It writes `reports/backbone_speed.csv`, in CPU seconds. The two sides alternate on the same
`aerial` files, from file to features. `adapt` then runs from `aid` to the other domains, on cached
features, which times everything else: start-up, the trial, training, and writing the output. It
runs once more with 26 target labels.
"""

import os
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.data.images import decode_image
from amean.hardware import choose_hardware, reuse_memory
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import apply_in_batches, build_frozen_encoder
from amean.networks.siglip import REPOSITORY

_BATCH_SIZE, _BATCH_COUNT = 8, 5


@torch.inference_mode()
def measure_extraction(files: list[Path]) -> dict[str, float]:
    """The median CPU seconds per image of each side."""
    transformers = import_module("transformers")  # its types take mypy minutes to check
    processor = transformers.AutoImageProcessor.from_pretrained(REPOSITORY)
    reference = transformers.SiglipVisionModel.from_pretrained(REPOSITORY).eval()
    hardware = choose_hardware("cpu")
    encoder = hardware.move_module(build_frozen_encoder(DEFAULT_PRETRAINED))

    def run_plain(batch: list[Path]) -> None:
        reference(**processor([Image.open(f).convert("RGB") for f in batch], return_tensors="pt"))

    def run_amean(batch: list[Path]) -> None:
        pixels = np.stack([decode_image(f, get_stored_size(DEFAULT_PRETRAINED)) for f in batch])
        apply_in_batches(encoder, torch.from_numpy(pixels), hardware)

    seconds: dict[str, list[float]] = {"plain_per_image": [], "amean_per_image": []}
    for offset in range(_BATCH_COUNT):
        for name, function in zip(seconds, (run_plain, run_amean), strict=True):
            start = time.process_time()
            function(files[offset :: len(files) // _BATCH_SIZE][:_BATCH_SIZE])
            seconds[name].append((time.process_time() - start) / _BATCH_SIZE)
    return {name: float(np.median(values)) for name, values in seconds.items()}


def measure_cached_run(root: Path, files: list[Path], *, with_labels: bool) -> float:
    """CPU seconds of `adapt`. It needs the features that `benchmarks.adapt_accuracy` has cached."""
    files = [file for file in files if not file.is_relative_to(root / "aid")]
    before = os.times()
    with TemporaryDirectory() as directory:
        target, labels = Path(directory, "target.txt"), Path(directory, "labels.csv")
        target.write_text("".join(f"{file}\n" for file in files))
        labels.write_text("path,label\n" + "".join(f"{f},{f.parent.name}\n" for f in files[::50]))
        arguments = [root / "aid", target, "--out", Path(directory, "out"), "--no-track"]
        arguments += ["--train-labels", labels] if with_labels else []
        subprocess.run([sys.executable, "-m", "amean", "adapt", *map(str, arguments)], check=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    root = Path(sys.argv[1], "aerial").resolve()
    files = sorted(root.rglob("*.jpg"))
    reuse_memory()
    row: dict[str, object] = {"hardware": str(choose_hardware("cpu")), "images": len(files)}
    row |= measure_extraction(files)
    row["cached_run"] = measure_cached_run(root, files, with_labels=False)
    row["cached_run_with_labels"] = measure_cached_run(root, files, with_labels=True)
    pd.DataFrame([row]).to_csv("reports/backbone_speed.csv", index=False, float_format="%.4f")
    print(row)


if __name__ == "__main__":
    main()
