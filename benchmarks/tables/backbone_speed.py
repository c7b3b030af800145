"""The CPU time of SigLIP 2 features, beside the plain `transformers` loop."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    rows = pd.read_csv(REPORTS / "backbone_speed.csv")
    return pd.DataFrame(
        {
            "Pixels": rows.image_size,
            "Instruction set": rows.instruction_set,
            "Plain loop, ms per image": (1000 * rows.plain_seconds).map("{:.0f}".format),
            "amean, ms per image": (1000 * rows.amean_seconds).map("{:.0f}".format),
            "Ratio": (rows.plain_seconds / rows.amean_seconds).map("{:.2f}".format),
        }
    )
