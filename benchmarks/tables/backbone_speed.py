"""The CPU time of SigLIP 2 in `adapt`, beside the plain `transformers` loop."""

import pandas as pd

from benchmarks.tables import REPORTS
from benchmarks.tables.trust_accuracy import format_numbers


def build_table() -> pd.DataFrame:
    row = pd.read_csv(REPORTS / "backbone_speed.csv").iloc[0]
    plain, ours = row.plain_per_image, row.amean_per_image
    cases = [
        ("File to features, ms per image", 1000 * plain, 1000 * ours),
        (f"{row.images:,} images, s", row.images * plain, row.images * ours + row.cached_run),
    ]
    table = pd.DataFrame(cases, columns=["Case", "Plain loop, fp32", f"amean, {row.hardware}"])
    table["Ratio"] = (table.iloc[:, 1] / table.iloc[:, 2]).map("{:.2f}".format)
    return format_numbers(table, 0)
