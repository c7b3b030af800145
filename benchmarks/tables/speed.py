"""The rows of `reports/speed.csv` and `reports/speed_gpu.csv`."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    rows = pd.concat(map(pd.read_csv, sorted(REPORTS.glob("speed*.csv"))), ignore_index=True)
    return pd.DataFrame(
        {
            "Case": rows["case"],
            "Device": rows.device,
            "Baseline": rows.baseline,
            "Its seconds": rows.baseline_seconds.map("{:.3g}".format),
            "amean's seconds": rows.seconds.map("{:.3g}".format),
            "Ratio": rows.speedup.map("{:.1f}".format),
        }
    )
