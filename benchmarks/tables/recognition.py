"""How often a target is reported as not having the source's classes."""

import pandas as pd

from benchmarks.tables import REPORTS


def build_table() -> pd.DataFrame:
    pairs = pd.read_csv(REPORTS / "recognition.csv", dtype={"class_count": str})
    tasks = pd.read_csv(REPORTS / "calibration.csv")
    is_noise, is_trained = pairs.target_data == "noise", pairs.data == "digits"
    groups = {
        **{
            f"another set, {count} source classes": pairs[
                ~is_noise & ~is_trained & (pairs.class_count == count)
            ]
            for count in ("2", "3", "all")
        },
        "noise": pairs[is_noise & ~is_trained],
        "photographs, on `quicknet` from digits": pairs[~is_noise & is_trained],
        "noise, on `quicknet` from digits": pairs[is_noise & is_trained],
        "a real task that scores over 70%": tasks[tasks.accuracy > 70],
        "any other real task": tasks[tasks.accuracy <= 70],
    }
    rows = [
        (name, f"{(~group.recognized).sum()} of {len(group)}") for name, group in groups.items()
    ]
    return pd.DataFrame(rows, columns=["Target", "Unrecognized"])
