"""The estimator on harder targets."""

import pandas as pd

from benchmarks.tables._formatting import format_numbers
from benchmarks.tables.estimator_alternatives import read_tasks


def build_table() -> pd.DataFrame:
    tasks = read_tasks().query("variant != 'whole'")
    columns = {
        "Tasks": ("source", "size"),
        "Source-only": ("source_only", "mean"),
        "Adapted": ("accuracy", "mean"),
        "With a domain over 2 points lower": ("min_domain_gain", lambda gains: (gains < -2).sum()),
        "Worst domain's gain": ("min_domain_gain", "min"),
    }
    table = tasks.groupby(["classifier", "variant"], sort=False).agg(**columns)
    return format_numbers(table.rename_axis(["Classifier", "Target"]).reset_index())
