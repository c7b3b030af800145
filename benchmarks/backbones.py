"""The backbone that `adapt` chooses, beside the alternative. Writes `reports/backbones.csv`.

    python -m benchmarks.backbones DATA_DIR [--all]

It runs three reduced tasks, and with `--all` 18 full ones too, on the CPU with seed 0. Tasks that
the file already has are skipped.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from filelock import FileLock

import amean
from amean.executors.local import list_worker_devices, run_jobs
from amean.exits import report_errors
from amean.files import get_cache_directory, read_json
from benchmarks.tasks import REDUCED_TASKS, TASKS

FILE = Path("reports/backbones.csv")
ALTERNATIVES = {"quicknet": "siglip2_base", "siglip2_base-frozen": "quicknet"}


def run_job(job: tuple[Path, str], device: str, advance: Callable[[int], None]) -> None:
    (data_dir, task), rows = job, []
    with TemporaryDirectory() as temporary_directory:
        source, target = Path(temporary_directory, "source"), Path(temporary_directory, "target")
        labeled_sets = (TASKS | REDUCED_TASKS)[task](data_dir)
        for directory, images in zip((source, target), labeled_sets, strict=True):
            for index, (image, label) in enumerate(images):
                (directory / label).mkdir(parents=True, exist_ok=True)
                image.save(directory / label / f"{index}.png")
        requested = None
        for chosen in (True, False):
            out = Path(temporary_directory, str(chosen))
            score = amean.adapt(
                source, target, out, backbone=requested, labels=target, device=device, track=False
            ).score
            assert score
            backbone = read_json(out / "model.json")["backbone"]
            rows.append((task, backbone, chosen, score.accuracy, score.accuracy - score.gain))
            requested = ALTERNATIVES[backbone]
    with FileLock(get_cache_directory() / "backbones.lock"):
        table = pd.DataFrame(
            rows, columns=["task", "backbone", "chosen", "accuracy", "source_only"]
        )
        table.to_csv(FILE, mode="a", header=not FILE.exists(), index=False, float_format="%.2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    done = set(pd.read_csv(FILE).task) if FILE.exists() else set()
    tasks = [*REDUCED_TASKS, *(TASKS if arguments.all else ())]
    jobs = [(arguments.data_dir, task) for task in tasks if task not in done]
    devices = list_worker_devices("cpu", "auto")
    for _, error in list(run_jobs(run_job, jobs, devices, lambda _: None)) if jobs else []:
        if error:
            raise error
    table = pd.read_csv(FILE).sort_values(["task", "backbone"])
    table.to_csv(FILE, index=False, float_format="%.2f")
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    with report_errors():
        main()
