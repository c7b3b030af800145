"""Train `convnet` briefly on real digits, and estimate the GPU-hours of a full `paper` table.

    python -m benchmarks.paper_cost PACK

It writes `reports/paper_cost.csv` and `reports/paper_start.csv`. The table is Digit-five on `lenet`
and `convnet`, with one seed: for each of 5 sources and each method, one BTDA and 4 MTDA runs.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from amean.config.settings import Backbone, Recipe
from amean.data.task import Task
from amean.errors import DataError
from amean.exits import report_errors
from amean.hardware import Hardware, choose_hardware
from amean.methods import get_method_class, list_method_names
from amean.networks.capture import WARMUP_CALLS
from amean.training.loop import train
from amean.training.run_config import RunConfig, build_run_config
from amean.training.trainer import Trainer
from benchmarks.experiments import Split, load_split, score_network
from benchmarks.pack import extract_pack
from benchmarks.speed import get_device_name

_SOURCE_COUNT = 5
_BLEND_SIZE = 82_291
"""Target images from one of Digit-five's large domains. A refresh's cost is proportional to it."""
_SHORT_STEP_COUNT = 3000
_TIMED_STEP_COUNT = 20


def _build_paper_config(method: str, backbone: str) -> RunConfig:
    parsed = Backbone.parse(backbone)
    return build_run_config(
        method, parsed, Recipe(parsed.family, "paper", 3), overrides={"train.compile": "auto"}
    )


def _time_calls(function: Callable[[], object], call_count: int = 1) -> float:
    """Return the seconds per call, including the queued device work."""
    device_module = torch.get_device_module(choose_hardware().device)
    device_module.synchronize()
    start_time = time.perf_counter()
    for _ in range(call_count):
        function()
    device_module.synchronize()
    return (time.perf_counter() - start_time) / call_count


def _estimate_run(config: RunConfig, task: Task, hardware: Hardware) -> tuple[float, float]:
    """Return a run's seconds in steps and in refreshes, from a sample of each phase."""
    trainer = Trainer(task, config, hardware)
    method, step_seconds = trainer.method, 0.0
    refresh_steps = [step for step in range(config.train.steps) if method.refreshes_at(step)]
    refresh_seconds = 0.0
    quarter = config.train.steps // 4  # every built-in phase starts at a multiple of it
    for step in range(0, config.train.steps, quarter):
        trainer.step = step
        if refresh_steps and step == refresh_steps[0]:
            refresh_seconds = len(refresh_steps) * _time_calls(trainer.refresh)
        _time_calls(trainer.train_step, WARMUP_CALLS + 1)
        step_seconds += quarter * _time_calls(trainer.train_step, _TIMED_STEP_COUNT)
    return step_seconds, refresh_seconds


def _iterate_costs(task: Task, hardware: Hardware) -> Iterator[dict[str, Any]]:
    for backbone, method in product(("lenet", "convnet"), list_method_names()):
        if not get_method_class(method).supports_backbone(Backbone.parse(backbone)):
            continue
        config = _build_paper_config(method, backbone)
        step_seconds, refresh_seconds = _estimate_run(config, task, hardware)
        if method == "amean":  # in MTDA, k is 1 and the meta-learner does not run
            seconds = _SOURCE_COUNT * step_seconds
            seconds += refresh_seconds * _BLEND_SIZE / len(task.target)
        else:
            run_count = 1 if method == "source_only" else _SOURCE_COUNT
            seconds = run_count * (step_seconds + refresh_seconds)
        yield {
            "backbone": backbone,
            "method": method,
            "step_milliseconds": 1000 * step_seconds / config.train.steps,
            "gpu_hours": _SOURCE_COUNT * seconds / 3600,
        }


def _iterate_short_runs(split: Split, hardware: Hardware) -> Iterator[dict[str, Any]]:
    for method in ("source_only", "amean"):
        config = _build_paper_config(method, "convnet")
        config = replace(config, train=replace(config.train, steps=_SHORT_STEP_COUNT))
        start_time = time.perf_counter()
        scores = score_network(train(split.task, config, hardware).network, split, hardware)
        accuracies = {name: score["accuracy"] for name, score in scores.items()}
        yield {"method": method, "seconds": time.perf_counter() - start_time} | accuracies


def main() -> None:
    pack, hardware = Path(sys.argv[1]), choose_hardware("cuda")
    if not pack.is_file():
        raise DataError(f"{pack} does not exist: create it with `python -m benchmarks.pack`")
    with TemporaryDirectory() as name:
        extract_pack(pack, Path(name))
        split = load_split(Path(name), "mnist", None, hardware.device)
        tables = {
            "paper_start": pd.DataFrame(_iterate_short_runs(split, hardware)),
            "paper_cost": pd.DataFrame(_iterate_costs(split.task, hardware)),
        }
    Path("reports").mkdir(exist_ok=True)
    for name, table in tables.items():
        print(table.round(2).to_string(index=False))
        table.assign(device=get_device_name()).round(3).to_csv(f"reports/{name}.csv", index=False)
    hours = tables["paper_cost"].gpu_hours.sum()
    print(f"A full `paper` table of Digit-five costs {hours:.0f} GPU-hours on {get_device_name()}.")


if __name__ == "__main__":
    with report_errors():
        main()
