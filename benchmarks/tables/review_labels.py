"""Accuracy on the unlabelled remainder, before and after training on target labels."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES, format_numbers


def build_table() -> pd.DataFrame:
    runs = pd.read_csv(REPORTS / "review_labels.csv")
    key = {"data": "Data", "selection": "Selection", "per_class": "Labels per class"}
    columns = {"Runs": ("draw", "size"), "Before": ("before", "mean"), "After": ("after", "mean")}
    table = runs.groupby(list(key)).agg(**columns).reset_index().replace({"data": DATA_NAMES})
    table["Errors removed, %"] = 100 * (table.After - table.Before) / (100 - table.Before)
    return format_numbers(table.rename(columns=key))
