"""The cost of adapt beside the backbone, by image count."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables.trust_accuracy import format_numbers


def build_table() -> pd.DataFrame:
    table = pd.read_csv(REPORTS / "scale.csv")
    return format_numbers(
        table.set_axis(["Images", "CPU seconds", "Peak memory, GB", "ms per image"], axis=1)
    )
