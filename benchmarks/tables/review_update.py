"""The duration of `update` with new labels."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._review import format_table


def build_table() -> pd.DataFrame:
    columns = {
        "command": "`amean update`, s",
        "imports": "Importing torch and scikit-learn alone, s",
        "function": "`amean.update` in a running process, s",
    }
    table = pd.read_csv(REPORTS / "review_update.csv")
    return format_table(table[list(columns)].rename(columns=columns))
