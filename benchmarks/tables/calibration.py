"""Confidence and the accuracy interval, on a data set that was left out of their fit."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES


def build_table() -> pd.DataFrame:
    table, rows = pd.read_csv(REPORTS / "calibration.csv").replace({"data": DATA_NAMES}), []
    for name, tasks in [*table.groupby("data", sort=False), ("all", table)]:
        gaps = tasks.estimate - tasks.accuracy
        covered = tasks.accuracy.between(tasks.estimate_low, tasks.estimate_high)
        rows.append(
            {
                "Left out": name,
                "Median gap": f"{gaps.median():+.1f}",
                "Range": f"{gaps.min():+.0f} to {gaps.max():+.0f}",
                "Median ECE": f"{tasks.calibration_error.median():.3f}",
                "Error AUROC": f"{tasks.error_auroc.mean():.2f}",
                "Intervals that cover": f"{covered.sum()} of {len(tasks)}",
                "Median width": f"{(tasks.estimate_high - tasks.estimate_low).median():.0f}",
            }
        )
    return pd.DataFrame(rows)
