"""Unknown-class detection, with a quarter of the source's classes removed."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables._formatting import DATA_NAMES, format_numbers


def build_table() -> pd.DataFrame:
    tasks = pd.read_csv(REPORTS / "calibration.csv").replace({"data": DATA_NAMES})
    means = tasks.groupby(["variant", "data"]).mean(numeric_only=True)
    columns = {
        "AUROC": means.unknown_auroc["unknown classes"],
        "Unknown rejected, %": means.unknown_rejected["unknown classes"],
        "Rejected with no class removed, %": means.known_rejected["whole"],
    }
    return format_numbers(pd.DataFrame(columns).rename_axis("Left out").reset_index(), 2)
