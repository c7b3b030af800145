"""Summarize a report that has a row per task."""

from collections.abc import Mapping

import pandas as pd


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    table = table.map(lambda x: f"{x:.1f}" if isinstance(x, float) else x, na_action="ignore")
    return table.replace({"nan": "", "-0.0": "0.0"})


def summarize_sets(tasks: pd.DataFrame, columns: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """A row per data set, then each column's aggregate over those rows."""
    table = tasks.groupby("data", sort=False).agg(**columns).rename(lambda name: f"`{name}`")
    table.loc["all sets"] = [table[name].agg(function) for name, (_, function) in columns.items()]
    return format_table(table.rename_axis("Data").reset_index())
