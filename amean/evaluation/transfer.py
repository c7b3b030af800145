"""The paper's metrics, from a table with a row per run and sub-target."""

import pandas as pd

TASK_COLUMNS = ["backbone", "source"]
METRIC_COLUMNS = ["acc_btda", "acc_equal", "acc_mtda", "gain", "ant", "rnt"]


def compute_seed_metrics(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row per backbone, source, method and seed. What was not run is NaN.

    Acc_BTDA and Acc_MTDA weigh each sub-target by its number of test images.
    """
    keys = [*TASK_COLUMNS, "method", "seed"]

    def compute_accuracies(rows: pd.DataFrame) -> pd.DataFrame:
        runs = rows.assign(correct=rows.n * rows.accuracy).groupby(keys, sort=False)
        pooled = runs.correct.sum() / runs.n.sum()
        return pd.DataFrame({"acc_btda": pooled, "acc_equal": runs.accuracy.mean()})

    is_mtda = results.setting == "mtda"
    mtda = compute_accuracies(results[is_mtda]).acc_btda.rename("acc_mtda")
    table = results[keys].drop_duplicates().join(compute_accuracies(results[~is_mtda]), on=keys)
    return _add_transfer_metrics(table.join(mtda, on=keys), [*TASK_COLUMNS, "seed"])


def _add_transfer_metrics(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """gain = Acc_BTDA - Acc_Source-only, ANT = min(0, gain), RNT = Acc_BTDA - Acc_MTDA."""
    baseline = table[table.method == "source_only"].set_index(keys).acc_btda.rename("baseline")
    gain = table.acc_btda - table.join(baseline, on=keys).baseline
    return table.assign(gain=gain, ant=gain.clip(upper=0), rnt=table.acc_btda - table.acc_mtda)


def summarize_seeds(seed_metrics: pd.DataFrame) -> pd.DataFrame:
    """Return means over seeds, then sample standard deviations.

    Gain, ANT and RNT are computed from the mean accuracies, so a row adds up even where its
    settings ran with different seeds.
    """
    groups = seed_metrics.groupby([*TASK_COLUMNS, "method"], sort=False)
    means, std = groups[METRIC_COLUMNS].mean(), groups[METRIC_COLUMNS].std().add_suffix("_std")
    table = pd.concat([means, std, groups.size().rename("seeds")], axis=1).reset_index()
    return _add_transfer_metrics(table, TASK_COLUMNS)
