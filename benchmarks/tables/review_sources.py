"""Accuracy from each of two sources, and from both."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import format_numbers


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "review_sources.csv")
    return format_numbers(
        table.set_axis(
            ["Data", "First", "Second", "Classes", "First alone", "Second alone", "Both"], axis=1
        )
    )
