"""The target accuracy of `adapt` on both backbones, and the one that the trial chose."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    rows = pd.read_csv(REPORTS / "backbones.csv")
    rows["backbone"] = rows.backbone.str.removesuffix("-frozen")
    table = rows.pivot(index="task", columns="backbone", values="accuracy").map("{:.1f}".format)
    table["Chosen"] = rows[rows.chosen].set_index("task").backbone
    return table.rename_axis("Task").reset_index()
