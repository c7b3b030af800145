"""The frozen calibration's error on a data set that was left out of its fit."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables.trust_accuracy import DATA_NAMES, format_numbers


def build_table() -> pd.DataFrame:
    tasks = pd.read_csv(REPORTS / "calibration.csv").replace({"data": DATA_NAMES})
    columns = {
        "Tasks": ("gap", "size"),
        "Median gap": ("gap", "median"),
        "Lowest": ("gap", "min"),
        "Highest": ("gap", "max"),
        "Median ECE": ("calibration_error", lambda errors: f"{errors.median():.3f}"),
    }
    table = tasks.groupby("data", sort=False).agg(**columns).rename_axis("Left out")
    return format_numbers(table.reset_index())
