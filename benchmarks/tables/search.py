"""The equal-budget search: each method's first, median and best trial, as means over the tasks."""

import pandas as pd

from benchmarks.tables._accuracy import list_methods, load_pooled_accuracy

_ROUNDS = {"`lenet`": ["lenet"], "frozen": ["frozen", "frozen_partial"]}


def build_table() -> pd.DataFrame:
    rows = []
    for backbone, names in _ROUNDS.items():
        runs = pd.concat(load_pooled_accuracy(n, "search").assign(round=n) for n in names)
        runs["trial"] = runs.variant.replace("", "0").str.split().str[0].astype(int)
        for method in list_methods(runs):
            by_task = runs[runs.method == method].pivot(
                index="trial", columns=["round", "source"], values="accuracy"
            )
            means = by_task.mean(axis=1, skipna=False)
            rows.append(
                {
                    "Backbone": backbone,
                    "Method": f"`{method}`",
                    "Trials": len(means),
                    "Trial 0": f"{means[0]:.1f}",
                    "Median": f"{means.median():.1f}",
                    "Best": f"{means.max():.1f}",
                    "Best trial": means.idxmax(),
                }
            )
    return pd.DataFrame(rows)
