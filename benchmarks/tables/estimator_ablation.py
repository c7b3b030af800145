"""The estimator with one part removed."""

import pandas as pd

from benchmarks.tables.estimator_alternatives import ALTERNATIVES, read_tasks, summarize_classifiers


def build_table() -> pd.DataFrame:
    tasks = read_tasks()
    return summarize_classifiers(tasks[~tasks.classifier.str.fullmatch(rf"seed \d|{ALTERNATIVES}")])
