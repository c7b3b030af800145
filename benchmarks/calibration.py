"""Refit the frozen calibration to the cached outcomes of `benchmarks.adapt_accuracy`.

    python -m benchmarks.calibration

It prints the coefficients of a fit to all tasks. `reports/calibration.csv` scores each data set
under a fit to the others, which estimates the calibration's error on new data.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from amean.uncertainty.calibration import FROZEN_CALIBRATION
from amean.uncertainty.estimator import EVIDENCE_NAMES
from sklearn.linear_model import LogisticRegression

from benchmarks.adapt_accuracy import FILE, compute_calibration_error, get_outcome_path
from benchmarks.adapt_tasks import SUBSETS

_NAMES = [name for name in FROZEN_CALIBRATION if name != "intercept"]


class Outcome(NamedTuple):
    data: str
    is_subset: bool
    evidence: np.ndarray
    is_correct: np.ndarray


def load_outcomes() -> list[Outcome]:
    tasks = pd.read_csv(FILE).query("backbone.str.endswith('frozen')")
    columns = [EVIDENCE_NAMES.index(name) for name in _NAMES]
    outcomes = []
    for data, source, variant in tasks[["data", "source", "variant"]].to_numpy():
        arrays = np.load(get_outcome_path(data, source, variant))
        evidence = arrays["evidence"][:, columns]
        outcomes.append(Outcome(data, variant in SUBSETS, evidence, arrays["is_correct"]))
    return outcomes


def fit_calibration(outcomes: list[Outcome]) -> LogisticRegression:
    """Every data set has the same weight, and the subsets count as one."""
    names, is_subset, evidence, is_correct = zip(*outcomes, strict=True)
    groups = list(zip(names, is_subset, strict=True))
    weights = [
        np.full(len(values), 1000 / len(values) / groups.count(group))
        for group, values in zip(groups, is_correct, strict=True)
    ]
    return LogisticRegression(max_iter=1000).fit(
        *map(np.concatenate, (evidence, is_correct, weights))
    )


def main() -> None:
    outcomes, rows = load_outcomes(), []
    for data in dict.fromkeys(outcome.data for outcome in outcomes):
        model = fit_calibration([outcome for outcome in outcomes if outcome.data != data])
        for *_, evidence, is_correct in (outcome for outcome in outcomes if outcome.data == data):
            confidence = model.predict_proba(evidence)[:, 1]
            gap = 100 * (confidence.mean() - is_correct.mean())
            rows.append((data, gap, compute_calibration_error(confidence, is_correct)))
    table = pd.DataFrame(rows, columns=["data", "gap", "calibration_error"])
    table.to_csv(FILE.with_name("calibration.csv"), index=False, float_format="%.3f")
    model = fit_calibration(outcomes)
    print(pd.Series([*model.intercept_, *model.coef_[0]], ["intercept", *_NAMES]).round(2))


if __name__ == "__main__":
    main()
