"""Accuracy before and after two rounds of review, and the lowest gain from any correct labels."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import summarize_sets


def build_table() -> pd.DataFrame:
    columns = {
        "Before": ("before", "mean"),
        "Two labels per class, reviewed": ("reviewed", "mean"),
        "Margin sampling, four per class": ("margin", "mean"),
        "Lowest gain: reviewed": ("review_gain", "min"),
        "random": ("random_gain", "min"),
        "one class": ("one_class_gain", "min"),
    }
    return summarize_sets(pd.read_csv(REPORTS / "review_labels.csv"), columns)
