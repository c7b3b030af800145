"""The estimator beside other classifiers on the same features."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES, format_numbers

ALTERNATIVES = r"logistic regression|zero-shot|label spreading|skada .*"


def read_tasks() -> pd.DataFrame:
    return pd.read_csv(REPORTS / "estimator.csv").replace({"data": DATA_NAMES})


def summarize_classifiers(tasks: pd.DataFrame) -> pd.DataFrame:
    """Means over each set's sources, and their mean over the sets that every classifier ran on."""
    whole = tasks[tasks.variant == "whole"]
    table = whole.pivot_table("accuracy", "classifier", "data", sort=False).dropna(axis=1)
    return format_numbers(
        table.assign(Mean=table.mean(axis=1)).rename_axis("Classifier").reset_index()
    )


def build_table() -> pd.DataFrame:
    tasks = read_tasks()
    return summarize_classifiers(
        tasks[tasks.classifier.str.fullmatch(rf"default|seed \d|{ALTERNATIVES}")]
    )
