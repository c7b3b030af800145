"""The backbone trial's choice and CPU time on photographs. Writes `reports/backbone_trials.csv`.

    python -m benchmarks.backbone_trials DATA_DIR

The time excludes SigLIP 2's features, which `adapt` needs after the trial as well.
"""

import sys
import time
from pathlib import Path

import pandas as pd
import torch

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.commands.backbone_selection import select_backbone
from amean.commands.inputs import decode_inputs, list_inputs
from amean.commands.temporary_files import open_temporary_directory
from amean.hardware import choose_hardware, reuse_memory
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import load_frozen_features

_SOURCE_PATTERNS = {
    "office31": "*/images",
    "blood": "pbc",
    **dict.fromkeys(("aerial", "plants", "traffic_signs", "produce", "breast_ultrasound"), "*/"),
}


def measure_trial(source: Path) -> tuple[str, float]:
    """The label of the selected backbone, and the trial's CPU seconds."""
    hardware, image_size = choose_hardware("cpu", "fp32"), get_stored_size(DEFAULT_PRETRAINED)
    with open_temporary_directory() as directory:
        listings = list_inputs(source, source)
        inputs = decode_inputs(listings, image_size, directory / "pixels.npy", False)
        load_frozen_features(inputs.images, DEFAULT_PRETRAINED, hardware)
        start = time.process_time()
        selection = select_backbone(inputs, DEFAULT_PRETRAINED, hardware, read_cache=False)
        return selection.backbone.label, time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    reuse_memory()
    rows = []
    for name, pattern in _SOURCE_PATTERNS.items():
        root = Path(sys.argv[1], name)
        for source in sorted(root.glob(pattern)):
            rows.append((name, source.relative_to(root).parts[0], *measure_trial(source)))
    table = pd.DataFrame(rows, columns=["data", "source", "backbone", "seconds"])
    table.to_csv("reports/backbone_trials.csv", index=False, float_format="%.1f")
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    main()
