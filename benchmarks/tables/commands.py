"""The pipeline's command times."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "commands.csv", index_col="case").map("{:.1f} s".format)
    names = {"case": "Command", "seconds": "Time", "baseline_seconds": "Release 0.1.0"}
    return table.reset_index().rename(columns=names)
