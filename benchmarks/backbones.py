"""The backbone that `adapt` chooses, beside the alternative. Writes `reports/backbones.csv`.

    python -m benchmarks.backbones

It takes `data_dir` from `params.yaml`, runs on the CPU with seed 0, and skips the tasks that the
file already has.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from filelock import FileLock

import amean
from amean.config.loading import load_params
from amean.executors.local import list_worker_devices, run_jobs
from amean.exits import report_errors
from amean.files import get_cache_directory, read_json
from benchmarks.tasks import TASKS

FILE = Path("reports/backbones.csv")
ALTERNATIVES = {"quicknet": "siglip2_base", "siglip2_base-frozen": "quicknet"}


def run_job(task: str, device: str, advance: Callable[[int], None]) -> None:
    rows = []
    with TemporaryDirectory() as temporary_directory:
        source, target = Path(temporary_directory, "source"), Path(temporary_directory, "target")
        labeled_sets = TASKS[task](Path(load_params().data_dir))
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
    done = set(pd.read_csv(FILE).task) if FILE.exists() else set()
    tasks = [task for task in TASKS if task not in done]
    devices = list_worker_devices("cpu", load_params().workers)
    for _, error in list(run_jobs(run_job, tasks, devices, lambda _: None)) if tasks else []:
        if error:
            raise error
    table = pd.read_csv(FILE).sort_values(["task", "backbone"])
    table.to_csv(FILE, index=False, float_format="%.2f")
    print(table.round(1).to_string(index=False))


if __name__ == "__main__":
    with report_errors():
        main()
