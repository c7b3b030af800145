"""Accuracy on four digit sets with `lenet`, without augmentation."""

import pandas as pd

from benchmarks.tables._accuracy import build_source_table


def build_table() -> pd.DataFrame:
    return build_source_table("unaugmented")
