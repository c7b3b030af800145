"""Summarize a report that has a row per task."""

from collections.abc import Mapping

import pandas as pd

from benchmarks.tables._formatting import DATA_NAMES, format_numbers


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    return format_numbers(table).replace({"-0.0": "0.0"})


def summarize_sets(tasks: pd.DataFrame, columns: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """A row per data set, then each column's aggregate over those rows."""
    table = tasks.groupby("data", sort=False).agg(**columns).rename(DATA_NAMES)
    table.loc["all sets"] = [table[name].agg(function) for name, (_, function) in columns.items()]
    return format_table(table.rename_axis("Data").reset_index())
