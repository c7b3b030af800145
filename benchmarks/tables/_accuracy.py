"""Summaries of the files that `benchmarks.accuracy` and `benchmarks.search` write."""

import pandas as pd
from scipy import stats

from benchmarks.tables import REPORTS


def load_pooled_accuracy(suite: str, directory: str = "accuracy") -> pd.DataFrame:
    """Return a row per source, method, variant, setting and seed, pooled over the sub-targets."""
    rows = pd.read_csv(REPORTS / directory / f"{suite}.csv", dtype={"variant": str})
    rows = rows.fillna({"variant": ""})
    keys = ["source", "method", "variant", "setting", "seed"]
    runs = rows.assign(correct=rows.n * rows.accuracy).groupby(keys)
    accuracy = runs.correct.sum(min_count=1) / runs.n.sum()
    return runs[["ami_domain", "ami_class"]].mean().assign(accuracy=accuracy).reset_index()


def list_methods(runs: pd.DataFrame) -> list[str]:
    """Return the methods of `runs` in table order: Source-only, then alphabetically."""
    return sorted(set(runs.method), key=lambda name: (name != "source_only", name))


def format_mean(values: pd.Series) -> str:
    """Format the mean and, for several seeds, the sample standard deviation."""
    return f"{values.mean():.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def format_paired_difference(first: pd.Series, second: pd.Series) -> str:
    """Format mean(first - second), paired by seed, with its 95% Student-t interval."""
    differences = (first - second).dropna()
    text = f"{differences.mean():+.1f}"
    if len(differences) < 2:
        return text
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{text} [{low:+.1f}, {high:+.1f}]"


def average_sources(runs: pd.DataFrame) -> pd.Series:
    """Return the mean accuracy over the sources, for each seed that has all of them."""
    return runs.pivot_table("accuracy", "seed", "source").dropna().mean(axis=1)


def build_source_table(suite: str) -> pd.DataFrame:
    """Return a row per method and a column per source, with the mean gain over Source-only."""
    runs = load_pooled_accuracy(suite)
    baseline = average_sources(runs[runs.method == "source_only"])
    rows = []
    for method in list_methods(runs):
        selected = runs[runs.method == method]
        means = average_sources(selected)
        by_source = {
            name: format_mean(group.accuracy) for name, group in selected.groupby("source")
        }
        gain = "" if method == "source_only" else format_paired_difference(means, baseline)
        summary = {"Mean": format_mean(means), "Gain": gain, "Seeds": len(means)}
        rows.append({"Method": f"`{method}`"} | by_source | summary)
    return pd.DataFrame(rows)


def build_ablation_table(suite: str) -> pd.DataFrame:
    """Return a row per partition variant, with its difference from no partition."""
    runs = load_pooled_accuracy(suite)
    names = runs.variant.where(runs.variant != "", runs.setting)
    baseline = average_sources(runs[names == "none"])
    labels = {"source_only": "Source-only", "none": "AMEAN, no partition", "mtda": "AMEAN, MTDA"}
    rows = []
    for name in dict.fromkeys([*(name for name in labels if name in set(names)), *names]):
        selected = runs[names == name]
        means, agreement = average_sources(selected), selected[["ami_domain", "ami_class"]].mean()
        has_partition = name not in labels
        rows.append(
            {
                "Run": labels.get(name, f"AMEAN, {name}"),
                "Accuracy": format_mean(means),
                "Against no partition": ""
                if name == "none"
                else format_paired_difference(means, baseline),
                "AMI with domains": f"{agreement.ami_domain:.2f}" if has_partition else "",
                "AMI with classes": f"{agreement.ami_class:.2f}" if has_partition else "",
                "Seeds": len(means),
            }
        )
    return pd.DataFrame(rows)
