"""Load the records that the training stages wrote, and convert them to tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.errors import AmeanError
from amean.evaluation.scoring import compute_equal_weight_accuracy, compute_pooled_accuracy
from amean.files import read_json
from amean.pipeline.grid import list_runs
from amean.pipeline.run_spec import RunSpec
from amean.runs import project


@dataclass(frozen=True)
class FinishedRun:
    run: RunSpec
    record: dict[str, Any]

    def get_curve(self, name: str) -> pd.Series:
        points = self.record["curves"].get(name, {})
        return pd.Series({int(step): v for step, v in points.items()}, dtype=float).sort_index()

    def get_last_value(self, name: str) -> float:
        curve = self.get_curve(name)
        return float("nan") if curve.empty else float(curve.iloc[-1])

    def load_arrays(self) -> dict[str, np.ndarray]:
        """Empty where the stage's output was pulled, without the run directory."""
        path = project.get_run_directory(self.record["key"]) / "arrays.npz"
        return dict(np.load(path)) if path.exists() else {}

    @property
    def key_columns(self) -> dict[str, Any]:
        names = ("backbone", "source", "method", "setting", "seed")
        return {name: getattr(self.run, name) for name in names}


def load_finished_runs(params: Params, dataset: PreparedDataset) -> list[FinishedRun]:
    """The runs are listed from the params, so one that left the grid is not reported."""
    runs = list_runs(params, dataset.domains)
    paths = {run.stage: project.get_stage_file(params.preset, run.stage) for run in runs}
    stages: dict[str, Any] = {
        stage: read_json(path) if path.exists() else {} for stage, path in paths.items()
    }
    for run in runs:
        if run.name not in stages[run.stage]:
            raise AmeanError(f"{paths[run.stage]} lacks the run '{run.name}': run `dvc repro`")
    return [FinishedRun(run, stages[run.stage][run.name]) for run in runs]


def tabulate_results(runs: list[FinishedRun]) -> pd.DataFrame:
    return pd.DataFrame(
        finished.key_columns | {"target": target} | score
        for finished in runs
        for target, score in finished.record["scores"].items()
    )


def tabulate_curves(runs: list[FinishedRun]) -> pd.DataFrame:
    """Return pooled accuracy against step, for the runs that are scored on the whole blend."""
    return pd.DataFrame(
        finished.key_columns | {"step": step, "accuracy": accuracy}
        for finished in runs
        if finished.run.setting != "mtda"
        for step, accuracy in finished.get_curve("accuracy/pooled").items()
    )


def tabulate_ablations(runs: list[FinishedRun]) -> pd.DataFrame:
    """Return a row per ablation run. The mutual informations are those of the last partition."""
    rows = [
        (
            *(finished.run.backbone, finished.run.source, finished.run.variant, finished.run.seed),
            compute_pooled_accuracy(finished.record["scores"]),
            compute_equal_weight_accuracy(finished.record["scores"]),
            finished.get_last_value("ami_domain"),
            finished.get_last_value("ami_class"),
            finished.run.method,
        )
        for finished in runs
        if finished.run.variant
    ]
    keys = ["backbone", "source", "variant", "seed"]
    metrics = ["acc_btda", "acc_equal", "ami_domain", "ami_class"]
    return pd.DataFrame(rows, columns=[*keys, *metrics, "method"])
