"""The certificate's and the interval's error rates and efficiency."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import summarize_sets


def build_table() -> pd.DataFrame:
    tasks = pd.read_csv(REPORTS / "certification.csv")
    oracle_counts = tasks.oracle_accepted.where(tasks.accuracy >= 85)
    tasks = tasks.assign(
        share=100 * tasks.accepted / oracle_counts,
        plain_share=100 * tasks.plain_accepted / oracle_counts,
        relative_width=100 * tasks.width / tasks.wilson_width,
    )
    columns = {
        "Most violations": ("violations", "max"),
        "Accepted, of the oracle's": ("share", "mean"),
        "By a plain sequence": ("plain_share", "mean"),
        "Lowest coverage": ("coverage", "min"),
        "Width, of Wilson's with 1.5 times the labels": ("relative_width", "mean"),
    }
    return summarize_sets(tasks, columns)
