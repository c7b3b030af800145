"""The backbone trial's choice and CPU time on each set of photographs."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    rows = pd.read_csv(REPORTS / "backbone_trials.csv")
    return pd.DataFrame(
        {
            "Set": f"`{name}`",
            "Sources": len(group),
            "SigLIP 2 chosen": group.backbone.str.startswith("siglip2").sum(),
            "CPU seconds, by source": ", ".join(group.seconds.map("{:.1f}".format)),
        }
        for name, group in rows.groupby("data", sort=False)
    )
