"""The certificate's and the interval's error rates, over simulated scoring samples.

    python -m benchmarks.certification DATA_DIR

It appends to `reports/certification.csv`, and skips the tasks that the file has.
Labels are the benchmarks' own.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from amean.evaluation.regression_estimate import estimate_target_accuracy
from amean.evaluation.sample import compute_wilson_interval
from amean.exits import report_errors
from amean.inference.scoring import list_categories
from amean.uncertainty.acceptance import SIGNIFICANCE_LEVEL, compute_allowed_errors, find_threshold
from benchmarks.adapt_accuracy import append_row, read_finished
from benchmarks.adapt_tasks import iterate_tasks
from benchmarks.review_fits import TaskFit, fit_unlabeled_task

FILE = Path("reports/certification.csv")
DRAW_COUNT, LABEL_COUNT, MIN_PRECISION = 1000, 200, 0.95


def find_plain_threshold(confidence: np.ndarray, is_error: np.ndarray) -> float | None:
    """The baseline: a fixed sequence over every threshold, from the first one that could pass."""
    order = np.argsort(-confidence)
    counts = np.arange(1, len(order) + 1)
    allowed = compute_allowed_errors(counts, MIN_PRECISION, SIGNIFICANCE_LEVEL)
    tested = np.flatnonzero(allowed >= 0)
    pass_count = np.cumprod((is_error[order].cumsum() <= allowed)[tested]).sum()
    return float(confidence[order[tested[pass_count - 1]]]) if pass_count else None


def simulate_samples(task: TaskFit) -> dict[str, float]:
    """Precision is over all accepted images. The interval counts near-duplicates once."""
    batch, groups = task.state.batch, task.state.sample.order
    confidence, is_correct = batch.confidence[groups], task.is_correct[groups]
    categories, accuracy = list_categories(batch)[groups], 100 * is_correct.mean()
    ranked = task.is_correct[np.argsort(-batch.confidence)]
    precisions = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    oracle_count = np.flatnonzero(np.r_[True, precisions >= MIN_PRECISION]).max()
    label_count = min(LABEL_COUNT, task.state.sample.size)
    generator, draws = np.random.default_rng(0), []

    def select_accepted(threshold: float | None) -> np.ndarray:
        return np.asarray(
            task.is_correct[batch.confidence >= (2 if threshold is None else threshold)]
        )

    for _ in range(DRAW_COUNT):
        rows = generator.permutation(len(groups))[:label_count]
        is_error = ~is_correct[rows]
        accepted = select_accepted(find_threshold(confidence, rows, is_error, MIN_PRECISION))
        _, (low, high) = estimate_target_accuracy(confidence, categories, rows, ~is_error)
        wilson = compute_wilson_interval(1 - is_error.mean(), 1.5 * label_count)
        draws.append(
            {
                "violations": 100 * (accepted.sum() < MIN_PRECISION * len(accepted)),
                "accepted": len(accepted),
                "plain_accepted": len(
                    select_accepted(find_plain_threshold(confidence[rows], is_error))
                ),
                "coverage": 100 * (low <= accuracy <= high),
                "width": high - low,
                "wilson_width": wilson[1] - wilson[0],
            }
        )
    return {
        "images": len(ranked),
        "labels": label_count,
        "accuracy": accuracy,
        "oracle_accepted": oracle_count,
        **pd.DataFrame(draws).mean(),
    }


def write_report(data_dir: Path) -> None:
    for data, source in iterate_tasks():
        if (data, source) not in read_finished(FILE, ["data", "source"]):
            task = fit_unlabeled_task(data_dir, data, source)[2]
            append_row(FILE, {"data": data, "source": source} | simulate_samples(task))


if __name__ == "__main__":
    with report_errors():
        write_report(Path(sys.argv[1]))
