"""The partition ablation on `aerial`."""

import pandas as pd

from benchmarks.tables._accuracy import build_ablation_table


def build_table() -> pd.DataFrame:
    return build_ablation_table("ablation_aerial")
