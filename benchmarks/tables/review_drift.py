"""The drift test's alarm rates."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import format_table


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "review_drift.csv")
    return format_table(
        table.set_axis(
            ["Data", "Source", "New domain", "Alarms on it, %", "Alarms on held-out images, %"],
            axis=1,
        )
    )
