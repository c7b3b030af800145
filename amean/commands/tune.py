"""`amean tune` and the `tune` stage."""

from typing import Any

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.pipeline.preparation import prepare_dataset
from amean.reporting.study import draw_study_figures, format_value
from amean.runs.tracking import Tracker
from amean.tuning.study import run_study


def tune_project(
    params: Params, source: str | None, *, accept_other_code: bool = False
) -> dict[str, Any]:
    """Run a study on the active preset, and return its record."""
    dataset = PreparedDataset(prepare_dataset(params))
    record = run_study(params, dataset, source, accept_other_code=accept_other_code)
    return attach_study_figures(params, record)


def attach_study_figures(params: Params, record: dict[str, Any]) -> dict[str, Any]:
    if logger := Tracker(params.preset).get_logger(record.pop("mlflow_run")):
        for caption, png in draw_study_figures(record).items():
            logger.attach_bytes(f"{caption.split()[0].lower()}.png", png)
    return record


def format_study_summary(record: dict[str, Any]) -> str:
    best, objective = record["best"], record["objective"]
    lines = [
        f"{record['study']}: trial {best['number']} is selected from {len(record['trials'])}, "
        f"with {objective} {best['scores'][objective]:.4g}",
        *(f"  {name}={format_value(value)}" for name, value in best["settings"].items()),
    ]
    return "\n".join(lines)
