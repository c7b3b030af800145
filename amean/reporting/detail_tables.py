"""One backbone's detail tables: the paper's metrics by source and sub-target, and the settings."""

import pandas as pd

from amean.config.params import Params
from amean.pipeline.resolution import collect_overrides
from amean.reporting.records import FinishedRun
from amean.reporting.study import format_value
from amean.reporting.table import Table, format_number

_METRIC_DESCRIPTIONS = {
    "acc_btda": ("pooled accuracy in BTDA", "At the last step."),
    "acc_equal": ("equal-weight accuracy in BTDA", "Each sub-target counts equally."),
    "acc_mtda": ("pooled accuracy in MTDA", "One model for each true sub-target."),
    "acc_oracle": (
        "pooled accuracy at the best step (oracle)",
        "The step is chosen with the target's test labels, as in published tables.",
    ),
}


def _format_mean_and_std(values: pd.Series) -> str:
    return format_number(values.mean(), values.std())


def build_metric_tables(backbone: str, seed_metrics: pd.DataFrame) -> list[Table]:
    """Each has a column per source, and one for their mean over the seeds that cover them all."""
    sources, tables = list(seed_metrics.source.unique()), []
    for metric, (title, note) in _METRIC_DESCRIPTIONS.items():
        header = ["method", *sources, *["mean"] * (len(sources) > 1)]
        table = Table(
            f"{backbone}: {title}", f"{note} Mean ± standard deviation over seeds.", header
        )
        for method, runs in seed_metrics.dropna(subset=metric).groupby("method", sort=False):
            values = runs.pivot(index="seed", columns="source", values=metric).reindex(
                columns=sources
            )
            columns = [values[source] for source in sources]
            columns += [values.mean(axis=1, skipna=False)] * (len(sources) > 1)
            table.add_row(str(method), *map(_format_mean_and_std, columns))
        tables.append(table)
    return [table for table in tables if table.rows]


def build_sub_target_table(backbone: str, source: str, results: pd.DataFrame) -> Table:
    columns = [
        key for key in results.groupby(["setting", "target"]).groups if key[0] != "source_only"
    ]
    columns = columns or [("btda", target) for target in results.target.unique()]
    header = ["method", *(f"{target}, {setting.upper()}" for setting, target in columns)]
    title = f"{backbone}: accuracy per sub-target, from {source}"
    table = Table(title, "At the last step. Source-only is one model in every column.", header)
    for method, runs in results.groupby("method", sort=False):
        cells = (
            runs[runs.setting.isin([setting, "source_only"]) & (runs.target == target)].accuracy
            for setting, target in columns
        )
        table.add_row(str(method), *map(_format_mean_and_std, cells))
    return table


def list_tuned_methods(params: Params, runs: list[FinishedRun]) -> set[str]:
    return {
        finished.run.method
        for finished in runs
        if any(o.kind == "tuned" for o in collect_overrides(params, finished.run).values())
    }


def build_settings_table(params: Params, backbone: str, runs: list[FinishedRun]) -> Table:
    """Sources share a row where their settings are equal."""
    note = (
        "As resolved for the runs on the blend. A value that is not a built-in default is marked."
    )
    table = Table(f"{backbone}: settings", note, ["method", "sources", "settings"])
    marks = {"preset": " (preset)", "tuned": " (tuned)", "params": " (changed)", "run": ""}
    sources_by_row: dict[tuple[str, str], dict[str, None]] = {}
    for finished in (f for f in runs if f.run.setting != "mtda"):
        run, overrides = finished.run, collect_overrides(params, finished.run)
        items = []
        for key, value in finished.record["model"]["settings"].items():
            mark = marks[overrides[key].kind] if key in overrides else ""
            section, _, name = key.partition(".")
            # Source-only's row has the training settings that all methods share.
            is_shown = run.method == "source_only" or section != "train" or "tuned" in mark
            if name and is_shown:
                items.append(f"{key if section == 'train' else name}={format_value(value)}{mark}")
        sources_by_row.setdefault((run.method, ", ".join(items)), {})[run.source] = None
    for (method, settings), sources in sources_by_row.items():
        table.add_row(method, ", ".join(sources), settings)
    return table
