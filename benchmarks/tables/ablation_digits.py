"""The partition ablation on unaugmented digits."""

import pandas as pd

from benchmarks.tables._accuracy import build_ablation_table


def build_table() -> pd.DataFrame:
    return build_ablation_table("ablation_digits")
