"""A pipeline stage on `digits_mini`, with two workers against one."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, check_call

import yaml

from amean.commands.init import init_project
from benchmarks.timing import Row


def _time_stage(directory: Path, worker_count: int) -> float:
    """Return the seconds of a stage of 12 runs, with start-up. Each worker has one thread."""
    init_project(directory)
    params = yaml.safe_load((directory / "params.yaml").read_text(encoding="utf-8"))
    params["presets"]["digits_mini"]["grid"] = [{"backbone": "lenet", "seeds": [0, 1, 2]}]
    params |= {"workers": worker_count, "device": "cpu"}
    (directory / "params.yaml").write_text(yaml.safe_dump(params), encoding="utf-8")
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": str(worker_count), "OMP_NUM_THREADS": "1"}

    def run_module(*arguments: str) -> None:
        command = [sys.executable, "-m", *arguments]
        check_call(command, cwd=directory, env=environment, stdout=DEVNULL, stderr=DEVNULL)

    run_module("stages.prepare")
    start_time = time.perf_counter()
    run_module("stages.train", "digits_mini", "source_only")
    return time.perf_counter() - start_time


def iterate_rows(temporary_directory: Path) -> Iterator[Row]:
    one, two = (_time_stage(temporary_directory / str(count), count) for count in (1, 2))
    yield "12 runs, two workers", "one single-threaded worker", one, two
