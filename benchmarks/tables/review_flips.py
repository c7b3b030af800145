"""Accuracy with 8% of the source's labels flipped, and how well the flips are found."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import summarize_sets


def build_table() -> pd.DataFrame:
    columns = {
        "Accuracy": "clean",
        "With flips": "flipped",
        "Found: `issues.csv`": "found",
        "Found: cleanlab": "cleanlab_found",
        "AP: amean": "average_precision",
        "AP: cleanlab": "cleanlab_average_precision",
        "Listed without flips": "listed_without_flips",
    }
    tasks = pd.read_csv(REPORTS / "review_flips.csv")
    return summarize_sets(tasks, {title: (name, "mean") for title, name in columns.items()})
