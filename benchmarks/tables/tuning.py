"""The accuracy of the trial that each tuning objective selects."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES, format_numbers

_OBJECTIVES = ("reference", "agreement", "information", "nuclear_norm", "blend", "source")


def build_table() -> pd.DataFrame:
    tasks = pd.read_csv(REPORTS / "tuning" / "objectives.csv")
    names = {"oracle": "Oracle"} | {name: f"`{name}`" for name in _OBJECTIVES}
    gains = tasks[list(names)].sub(tasks.defaults, axis=0)
    gains.index = tasks.data.map(DATA_NAMES) + " from " + tasks.source_domain
    short_gains = tasks.filter(like="ten_trials_min_").sub(tasks.defaults, axis=0).min()
    summary = {
        "Mean": gains.mean(),
        "Share of the oracle's gain, %": 100 * gains.sum() / gains.oracle.sum(),
        "Worst ten-trial study": short_gains.rename(lambda name: name.split("min_")[1]),
    }
    table = pd.concat([gains, pd.DataFrame(summary).T]).rename(columns=names)
    return format_numbers(table.rename_axis("Task").reset_index())
