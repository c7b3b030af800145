"""Accuracy from each of two sources, and from both."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import format_table


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "review_sources.csv")
    return format_table(
        table.set_axis(
            ["Data", "First", "Second", "Classes", "First alone", "Second alone", "Both"], axis=1
        )
    )
