"""The cost of tuning without target labels. Writes `reports/tuning/`.

    python -m benchmarks.objectives DATA_DIR [TASK ...]

For each task, every objective selects from the same trials: the defaults and 29 random settings,
none pruned. They run as an oracle study, which records the label-free scores and the accuracy.
A task is named DATA_SET/SOURCE. An interrupted command resumes, and the tasks that are not named
keep their rows.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from amean.config.loading import load_params
from amean.config.params import Data, MethodGridSpec, Params, Preset
from amean.config.schema import require_known
from amean.data.store import PreparedDataset
from amean.executors.local import get_thread_budget
from amean.exits import report_errors
from amean.pipeline.preparation import prepare_dataset
from amean.tuning.selection import select_best_trial
from amean.tuning.study import run_study
from benchmarks.accuracy import DOMAINS

OBJECTIVES = ["reference", "agreement", "information", "nuclear_norm", "source", "blend"]
_DIGITS = list(DOMAINS["digits"])


class DataSet(NamedTuple):
    subdirectory: str
    data: Data
    backbone: str
    sources: Sequence[str]


_FOLDERS = Data(benchmark="folders", image_size=160)
DATA_SETS = {
    "office31": DataSet(
        "", Data(benchmark="office31", image_size=256), "resnet50-frozen", DOMAINS["office31"]
    ),
    "aerial": DataSet("aerial", _FOLDERS, "siglip2_base-frozen", DOMAINS["aerial"]),
    "plants": DataSet("plants", _FOLDERS, "siglip2_base-frozen", DOMAINS["plants"]),
    "digits": DataSet(
        "", Data(benchmark="digit_five", image_size=32, domains=_DIGITS), "lenet", _DIGITS
    ),
}
TASKS = [f"{name}/{source}" for name, data_set in DATA_SETS.items() for source in data_set.sources]


def run_trials(params: Params, data_dir: Path, name: str, source: str) -> list[dict[str, Any]]:
    subdirectory, data, backbone, _ = DATA_SETS[name]
    options: dict[str, Any] = {"objective": "oracle", "sampler": "random", "prune": False}
    params = replace(
        params,
        preset=name,
        presets={name: Preset(data=data, grid=[MethodGridSpec(backbone=backbone, seeds=[0])])},
        data_dir=str(data_dir / subdirectory),
        tune=replace(params.tune, trials=30, jobs=get_thread_budget(), **options),
    )
    dataset = PreparedDataset(prepare_dataset(params))
    return [
        {"data": name, "backbone": backbone, "source_domain": source, "trial": trial["number"]}
        | trial["settings"]
        | {f"score_{objective}": value for objective, value in trial["scores"].items()}
        for trial in run_study(params, dataset, source, with_reference=True)["trials"]
        if trial["complete"]
    ]


def simulate_short_studies(scores: pd.Series, accuracy: pd.Series, margin: float) -> list[float]:
    """Return the selected accuracies of 1,000 studies of the defaults and nine other trials."""
    rng = np.random.default_rng(0)
    samples = (
        [scores.index[0], *rng.choice(scores.index[1:], 9, replace=False)] for _ in range(1000)
    )
    return [accuracy[select_best_trial(scores[sample].to_dict(), margin)] for sample in samples]


def compare_objectives(trials: pd.DataFrame, margin: float) -> pd.Series:
    accuracy = trials.score_oracle
    row = {"defaults": accuracy.iloc[0], "oracle": accuracy.max()}
    for name in OBJECTIVES:
        scores = trials[f"score_{name}"]
        short_studies = simulate_short_studies(scores, accuracy, margin)
        row[name] = accuracy[select_best_trial(scores.to_dict(), margin)]
        row[f"ten_trials_mean_{name}"] = fmean(short_studies)
        row[f"ten_trials_min_{name}"] = min(short_studies)
        row[f"spearman_{name}"] = accuracy.corr(scores, "spearman")
    return pd.Series(row)


def main(data_dir: str, *tasks: str) -> None:
    params, directory = load_params(), Path("reports/tuning")
    directory.mkdir(parents=True, exist_ok=True)
    for task in tasks or TASKS:
        require_known(task, TASKS, "TASK", "task")
        name, source = task.split("/")
        trials = pd.DataFrame(run_trials(params, Path(data_dir), name, source))
        if (directory / "trials.csv").exists():
            others = pd.read_csv(directory / "trials.csv").query(
                "data != @name or source_domain != @source"
            )
            trials = pd.concat([others, trials], ignore_index=True)
        groups = trials.groupby(["data", "backbone", "source_domain"], sort=False)
        table = groups.apply(compare_objectives, params.tune.margin)
        trials.to_csv(directory / "trials.csv", index=False, float_format="%.5g")
        table.to_csv(directory / "objectives.csv", float_format="%.2f")
        print(table.round(2).T.to_string())


if __name__ == "__main__":
    with report_errors():
        main(*sys.argv[1:])
