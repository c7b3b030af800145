"""Accuracy of `amean adapt` without flags, beside Source-only on the same backbone."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES, format_numbers


def build_table() -> pd.DataFrame:
    tasks = pd.read_csv(REPORTS / "adapt_accuracy.csv").replace({"data": DATA_NAMES})
    columns = {
        "Tasks": ("source", "size"),
        "Source-only": ("source_only", "mean"),
        "`amean adapt`": ("accuracy", "mean"),
        "Worst domain's gain": ("min_domain_gain", "min"),
    }
    table = tasks.groupby(["data", "backbone"], sort=False).agg(**columns)
    return format_numbers(table.rename_axis(["Data", "Backbone"]).reset_index())
