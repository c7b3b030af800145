"""Accuracy of `amean adapt` without flags, from each source to the blend of the other domains.

    python -m benchmarks.adapt_accuracy DATA_DIR [DATA_SET ...]

It appends a row per task to `reports/adapt_accuracy.csv`, and skips the tasks that the file has.
The digits' models stay in the cache, where `benchmarks.calibration` reads them.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import amean
from amean.exits import report_errors
from amean.files import get_cache_directory
from amean.hardware import reuse_memory
from amean.inference.metadata import read_metadata
from benchmarks.adapt_tasks import DOMAINS, iterate_tasks, load_images, score_labels, split_task

FILE = Path("reports/adapt_accuracy.csv")


def append_row(file: Path, row: Mapping[str, object]) -> None:
    table = pd.DataFrame([row])
    table.to_csv(file, mode="a", header=not file.exists(), index=False, float_format="%.3f")


def read_finished(file: Path, key: list[str]) -> set[tuple[Any, ...]]:
    return set(pd.read_csv(file)[key].itertuples(False, None)) if file.exists() else set()


def get_digit_model_directory(source_name: str) -> Path:
    return get_cache_directory() / "benchmarks" / f"digits-{source_name}"


def measure_task(data_dir: Path, data: str, source_name: str) -> dict[str, object]:
    source, target = split_task(load_images(data_dir, data), source_name)
    with TemporaryDirectory() as temporary_directory:
        directory = (
            get_digit_model_directory(source_name)
            if data == "digits"
            else Path(temporary_directory)
        )
        result = amean.adapt(
            source.as_labeled(), target.images, directory, overwrite=True, track=False
        )
        backbone = read_metadata(directory).backbone
    table = result.to_pandas()
    scores = score_labels(table.label.to_numpy(), table.source_only_label.to_numpy(), target)
    return {
        "data": data,
        "source": source_name,
        "backbone": backbone,
        "images": len(table),
        **scores,
    }


def main() -> None:
    data_dir, *data_sets = sys.argv[1:]
    reuse_memory()
    for task in iterate_tasks(data_sets or list(DOMAINS)):
        if task not in read_finished(FILE, ["data", "source"]):
            append_row(FILE, measure_task(Path(data_dir), *task))
    print(pd.read_csv(FILE).groupby("data").mean(numeric_only=True).round(2).to_string())


if __name__ == "__main__":
    with report_errors():
        main()
