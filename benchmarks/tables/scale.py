"""The cost of the commands beside the backbone."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import format_numbers


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "scale.csv")
    return format_numbers(table.set_axis(["Command", "Seconds", "Peak memory, GB"], axis=1))
