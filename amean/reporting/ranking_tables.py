"""The ranked tables that lead a report, and the sentence that states their result."""

import os
from collections.abc import Collection
from statistics import fmean
from typing import Any, Literal
from urllib.parse import urlsplit

from amean.evaluation.intervals import Estimate
from amean.evaluation.ranking import Difference, RankedMethod
from amean.reporting.comparison import Comparison
from amean.reporting.records import FinishedRun
from amean.reporting.table import Cell, Table, format_number

_INTERVAL_NOTE = (
    "Pooled accuracy in percent at the last step, with 95% intervals over images and seeds. "
    "Differences are paired. * marks one that holds after Holm's correction over the table's "
    "pairs. With one seed, an interval covers the images only, and nothing is marked."
)


def format_estimate(estimate: Estimate, sign: str = "") -> str:
    low, high = estimate.interval
    if not sign:
        low, high = max(low, 0), min(high, 100)
    return f"{estimate.mean:{sign}z.1f} ({low:z.1f} to {high:z.1f})"


def _format_difference(
    difference: Difference | None, highlight: Literal["ant", "rnt"] | None = None
) -> Cell:
    if difference is None:
        return Cell("")
    estimate, is_significant = difference
    text = format_estimate(estimate, "+") + " *" * is_significant
    return Cell(text, highlight if is_significant and estimate.mean < 0 else None)


def build_mlflow_url(experiment_id: str | None, run_id: str | None = None) -> str:
    """Link to a run, or to the list of runs, on the tracking server or a local `mlflow ui`."""
    url = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    origin = "http://127.0.0.1:5000"
    if url.scheme in ("http", "https"):  # without its credentials
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    if experiment_id is None:  # tracking failed
        return origin
    page = f"experiments/{experiment_id}/runs/{run_id or ''}".rstrip("/")
    return f"{origin}/#/{page}?workflowType=machine_learning"


def _link_runs(runs: list[FinishedRun], with_source: bool) -> Cell:
    def build_link(finished: FinishedRun) -> tuple[str, str]:
        label = f"{finished.run.source} " * with_source + f"#{finished.run.seed}"
        return label, build_mlflow_url(**finished.record["mlflow"])

    return Cell("", links=tuple(map(build_link, runs)))


def _describe_task(comparison: Comparison) -> str:
    return f"from {', '.join(comparison.sources)}; {comparison.image_count:,} test images"


def _compute_mean_seconds(comparison: Comparison, entry: RankedMethod) -> float:
    return fmean(finished.record["seconds"] for finished in comparison.runs[entry.name])


def build_ranking_table(backbone: str, comparison: Comparison, tuned: Collection[str]) -> Table:
    note = f"{_INTERVAL_NOTE} Significant ANT is blue, and significant RNT (BTDA less MTDA) red."
    header = ["rank", "method", "accuracy", "against Source-only", "against the best", "RNT"]
    header += ["seeds", "training time", "MLflow runs"]
    table = Table(f"{backbone}: {_describe_task(comparison)}", note, header)
    for rank, entry in enumerate(comparison.ranking, 1):
        table.add_row(
            str(rank),
            entry.name + " (tuned)" * (entry.name in tuned),
            format_estimate(entry.accuracy),
            _format_difference(entry.versus_baseline, "ant"),
            _format_difference(entry.versus_best),
            _format_difference(entry.versus_mtda, "rnt"),
            str(len(entry.seeds)),
            f"{_compute_mean_seconds(comparison, entry):,.0f} s",
            _link_runs(comparison.runs[entry.name], len(comparison.sources) > 1),
        )
    return table


def build_ablation_table(
    backbone: str, method: str, baseline: str, comparison: Comparison
) -> Table:
    note = (
        f"{_INTERVAL_NOTE} AMI is the last partition's adjusted mutual information with the true "
        "domains and with the classes. An explicit partition is given the domains."
    )
    header = ["variant", "accuracy", f"against {baseline}", "seeds", "AMI, domains", "AMI, classes"]
    table = Table(f"{backbone}: ablation of {method}, {_describe_task(comparison)}", note, header)
    for entry in comparison.ranking:
        runs = comparison.runs[entry.name]
        table.add_row(
            entry.name,
            format_estimate(entry.accuracy),
            _format_difference(entry.versus_baseline),
            str(len(entry.seeds)),
            *(
                format_number(fmean(f.get_last_value(name) for f in runs), digits=2)
                for name in ("ami_domain", "ami_class")
            ),
        )
    return table


def describe_winner(backbone: str, comparison: Comparison, tuned: Collection[str]) -> str:
    best, *others = comparison.ranking
    name = best.name + " (tuned)" * (best.name in tuned)
    text = f"On {backbone}, {name} ranks first, at {format_estimate(best.accuracy)}."
    tied = [e.name for e in others if e.versus_best and not e.versus_best.is_significant]
    if tied:
        return f"{text} These runs do not separate it from {', '.join(tied)}."
    return f"{text} It is significantly above every other method." if others else text


def list_ranking_rows(
    backbone: str, comparison: Comparison, tuned: Collection[str]
) -> list[dict[str, Any]]:
    """Return the rows of `ranking.csv`."""
    rows = []
    for rank, entry in enumerate(comparison.ranking, 1):
        row: dict[str, Any] = {"backbone": backbone, "sources": " ".join(comparison.sources)}
        row |= {"rank": rank, "method": entry.name, "tuned": entry.name in tuned}
        row |= {"images": comparison.image_count, "seeds": len(entry.seeds)}
        row["seconds"] = _compute_mean_seconds(comparison, entry)
        accuracy = (entry.accuracy.mean, *entry.accuracy.interval)
        row |= zip(("accuracy", "accuracy_low", "accuracy_high"), accuracy, strict=True)
        differences = (entry.versus_baseline, entry.versus_best, entry.versus_mtda)
        for name, difference in zip(("gain", "versus_best", "rnt"), differences, strict=True):
            values: tuple[Any, ...] = (None,) * 4
            if difference:
                values = (difference[0].mean, *difference[0].interval, difference.is_significant)
            columns = (name, f"{name}_low", f"{name}_high", f"{name}_significant")
            row |= zip(columns, values, strict=True)
        rows.append(row)
    return rows
