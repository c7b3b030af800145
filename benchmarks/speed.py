"""Time amean and its baselines in turn. Writes `reports/speed.csv`, or `speed_gpu.csv` on a GPU.

    python -m benchmarks.speed [GROUP ...]

Run it on idle cores, as `make bench`. A row of another group stays in the file only while the code
and the hardware that produced it are unchanged.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from amean.config.schema import require_known
from amean.exits import report_errors
from amean.files import compute_digest
from amean.hardware import choose_hardware
from amean.runs.fingerprint import compute_code_fingerprint

GROUPS = ("steps", "peers", "photographs", "workers")
"""Modules of this package that define `iterate_rows(temporary_directory)`."""


def get_device_name() -> str:
    device = choose_hardware().device
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    return str(torch.cpu.get_capabilities().get("cpu_name")) if device.type == "cpu" else "MPS"


def compute_benchmark_fingerprint() -> str:
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    library = compute_code_fingerprint("amean.training.loop", "amean.commands.predict")
    return compute_digest(library, get_device_name(), *sources)[:8]


def main() -> None:
    is_cpu = choose_hardware().device.type == "cpu"
    path = Path("reports/speed.csv" if is_cpu else "reports/speed_gpu.csv")
    groups, fingerprint = sys.argv[1:] or GROUPS, compute_benchmark_fingerprint()
    for group in groups:
        require_known(group, GROUPS, "GROUP", "group")
    for group in groups:
        with TemporaryDirectory() as name:
            os.environ["AMEAN_CACHE"] = str(Path(name, "cache"))
            rows = list(import_module(f"benchmarks.{group}").iterate_rows(Path(name)))
        table = pd.DataFrame(rows, columns=["case", "baseline", "baseline_seconds", "seconds"])
        table["speedup"] = table.baseline_seconds / table.seconds
        print(table.round(4).to_string(index=False), flush=True)
        table = table.assign(group=group, device=get_device_name(), fingerprint=fingerprint)
        if path.exists():
            previous = pd.read_csv(path, dtype={"fingerprint": str}).reindex(columns=table.columns)
            is_current = (previous.fingerprint == fingerprint) & (previous.group != group)
            table = pd.concat([previous[is_current], table])
        path.parent.mkdir(exist_ok=True)
        table.to_csv(path, index=False, float_format="%.4g")


if __name__ == "__main__":
    with report_errors():
        main()
