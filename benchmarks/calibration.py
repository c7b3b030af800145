"""Refit every calibration constant, and score the result with each data set left out in turn.

    python -m benchmarks.calibration DATA_DIR

It writes `amean/config/calibration.json`, and the left-out scores to `reports/calibration.csv` and
`reports/recognition.csv`. It needs the digits' models of `benchmarks.adapt_accuracy`. Fits are
cached: after a change to the estimator, delete `benchmarks/calibration` in amean's cache.
"""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

from amean.config.calibration import UNKNOWN_THRESHOLD
from amean.estimator.fitting import apply_logistic_model, calibrate_anchors
from amean.estimator.open_set import UNKNOWN_STATISTICS
from amean.estimator.predictor import Scores
from amean.estimator.recognition import RECOGNITION_LEVELS, RECOGNITION_STATISTICS
from amean.uncertainty.accuracy import estimate_accuracy, is_recognized
from amean.uncertainty.confidence import EVIDENCE_NAMES, Calibrator, compute_evidence
from benchmarks.adapt_accuracy import get_digit_model_directory
from benchmarks.adapt_tasks import DOMAINS, PHOTOGRAPH_SETS, iterate_tasks
from benchmarks.calibration_tasks import (
    VARIANTS,
    Outcome,
    UnrelatedPair,
    fit_digits,
    fit_photographs,
    list_unrelated_pairs,
)

FILE = Path("amean/config/calibration.json")
_BIN_COUNT, _ROWS_PER_TASK = 15, 200
_MIN_OPEN_SET_ACCURACY = 0.85
_TAIL = 0.04
"""The fraction of tasks beyond each end of the interval."""
_EVIDENCE = {
    "frozen": ("estimator", "source_only", "text", "unknown", "log_class_count"),
    "trained": ("network", "estimator", "source_only", "unknown"),
}
Coefficients = dict[str, float]
Calibration = dict[str, Coefficients]
Rows = tuple[str, Tensor, Tensor]
"""A task's data set, inputs and outcomes."""


def fit_logistic_model(tasks: Sequence[Rows], names: Sequence[str]) -> Coefficients:
    """Every data set has the same weight, and so has every task within one."""
    task_counts, parts = Counter(data for data, *_ in tasks), []
    for data, inputs, outcomes in tasks:
        rows = np.random.default_rng(0).permutation(len(inputs))[:_ROWS_PER_TASK]
        weights = np.full(len(rows), 1000 / len(rows) / task_counts[data])
        parts.append((inputs.numpy()[rows], outcomes.numpy()[rows], weights))
    model = LogisticRegression(max_iter=1000).fit(*map(np.concatenate, zip(*parts, strict=True)))
    values = np.r_[model.intercept_, model.coef_[0]].astype(float).round(3).tolist()
    return dict(zip(["intercept", *names], values, strict=True))


def fit_unknown_model(outcomes: Sequence[Outcome]) -> Coefficients:
    """Tasks whose known classes are confused are left out: nothing separates unknown ones there."""
    tasks = []
    for data, _, variant, fit, activations, labels in outcomes:
        if variant in ("whole", "unknown classes") and get_kind(data) == "frozen":
            scores = fit.predictor(activations.features)
            if (scores.logits.argmax(1) == labels)[
                labels >= 0
            ].float().mean() > _MIN_OPEN_SET_ACCURACY:
                anchor_indices = (scores.embeddings @ fit.predictor.anchors.T).argmax(1)
                tasks.append((data, fit.unknown_statistics[anchor_indices], labels < 0))
    return fit_logistic_model(tasks, UNKNOWN_STATISTICS)


def fit_recognition_models(
    outcomes: Sequence[Outcome], pairs: Sequence[UnrelatedPair]
) -> Calibration:
    calibration = {}
    for kind, (index, level) in product(_EVIDENCE, enumerate(RECOGNITION_LEVELS)):
        tasks = [
            (f"not {p.data}", p.statistics[None], torch.zeros(1))
            for p in pairs
            if get_kind(p.data) == kind
        ]
        for outcome in outcomes:
            if get_kind(outcome.data) == kind and outcome.labels.min() >= 0:
                statistics = outcome.fit.recognition_statistics[:, index].unique(dim=0)
                tasks.append((outcome.data, statistics, torch.ones(len(statistics))))
        calibration[f"{kind}_{level}"] = fit_logistic_model(tasks, RECOGNITION_STATISTICS)
    return calibration


def compute_scores(outcome: Outcome, calibration: Calibration) -> tuple[Tensor, Scores]:
    """The logits that decide the labels, and the estimator's scores under `calibration`."""
    fit, (features, logits, source_only_logits) = outcome.fit, outcome.activations
    buffers = calibrate_anchors(
        fit.unknown_statistics, fit.recognition_statistics, calibration, get_kind(outcome.data)
    )
    fit.predictor.load_state_dict(buffers, strict=False)
    scores = fit.predictor(features)
    if not logits.numel():
        return scores.logits, scores
    return logits, scores._replace(source_only_logits=source_only_logits)


def fit_calibration(outcomes: Sequence[Outcome], pairs: Sequence[UnrelatedPair]) -> Calibration:
    calibration = {"unknown": fit_unknown_model(outcomes)} | fit_recognition_models(outcomes, pairs)
    tasks: dict[str, list[Rows]] = {kind: [] for kind in _EVIDENCE}
    for outcome in outcomes:
        logits, scores = compute_scores(outcome, calibration)
        kind = get_kind(outcome.data)
        evidence = compute_evidence(logits, scores)[
            :, [*map(EVIDENCE_NAMES.index, _EVIDENCE[kind])]
        ]
        tasks[kind].append((outcome.data, evidence, logits.argmax(1) == outcome.labels))
    calibration |= {
        kind: fit_logistic_model(tasks[kind], names) for kind, names in _EVIDENCE.items()
    }

    # The interval must hold on a new data set, so its errors come from fits that leave one out.
    errors, names = [], _EVIDENCE["frozen"]
    for data in dict.fromkeys(data for data, *_ in tasks["frozen"]):
        model = fit_logistic_model([task for task in tasks["frozen"] if task[0] != data], names)
        for _, evidence, is_correct in (task for task in tasks["frozen"] if task[0] == data):
            mean = float(apply_logistic_model(model, evidence, names).sigmoid().mean())
            errors.append(logit(mean) - logit((int(is_correct.sum()) + 1) / (len(is_correct) + 2)))
    upper, lower = np.quantile(errors, [_TAIL, 1 - _TAIL]).round(3).tolist()
    return calibration | {"interval": {"lower": lower, "upper": -upper}}


def get_kind(data: str) -> str:
    return "trained" if data == "digits" else "frozen"


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """The expected calibration error over 15 bins of equal width."""
    bins = np.minimum((confidence * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))


def compute_auroc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    return float(roc_auc_score(is_positive, scores)) if len(set(is_positive)) == 2 else np.nan


def score_outcome(outcome: Outcome, calibration: Calibration) -> dict[str, object]:
    logits, scores = compute_scores(outcome, calibration)
    confidence, labels = Calibrator.from_calibration(calibration[get_kind(outcome.data)])(
        logits, scores
    ).max(1)
    is_correct, is_unknown = (labels == outcome.labels).numpy(), (outcome.labels < 0).numpy()
    recognized = is_recognized(scores.recognition.numpy())
    estimate = estimate_accuracy(
        confidence.numpy(), calibration["interval"], recognition=float(scores.recognition.mean())
    )
    is_rejected = pd.Series(100 * (scores.unknown_scores.numpy() >= UNKNOWN_THRESHOLD))
    return {
        **dict(zip(("data", "source", "variant"), outcome, strict=False)),
        "accuracy": 100 * is_correct.mean(),
        "estimate": estimate.estimated_accuracy,
        "estimate_low": estimate.estimated_accuracy_low,
        "estimate_high": estimate.estimated_accuracy_high,
        "recognized": recognized,
        "calibration_error": compute_calibration_error(confidence.numpy(), is_correct),
        "error_auroc": compute_auroc(is_correct, confidence.numpy()),
        "unknown_auroc": compute_auroc(is_unknown, scores.unknown_scores.numpy()),
        "known_rejected": is_rejected[~is_unknown].mean(),
        "unknown_rejected": is_rejected[is_unknown].mean(),
    }


def main() -> None:
    data_dir = Path(sys.argv[1])
    outcomes = [
        fit_photographs(data_dir, *task, variant)
        for task in iterate_tasks()
        for variant in VARIANTS
    ]
    pairs = list_unrelated_pairs(data_dir)
    digit_sources = [
        s for s in DOMAINS["digits"] if (get_digit_model_directory(s) / "model.json").exists()
    ]
    digit_pairs = {}
    for source in digit_sources:
        outcome, digit_pairs[source] = fit_digits(data_dir, source)
        outcomes.append(outcome)
        pairs += digit_pairs[source]
    FILE.write_text(json.dumps(fit_calibration(outcomes, pairs), indent=1) + "\n")

    # The digits are the only set for trained networks, so there one source is left out at a time.
    rows, pair_rows = [], []
    for name in (*PHOTOGRAPH_SETS, *digit_sources):
        scored_pairs = digit_pairs.get(name) or [pair for pair in pairs if pair.data == name]
        excluded = {id(pair) for pair in scored_pairs}
        calibration = fit_calibration(
            [o for o in outcomes if name not in (o.data, o.source)],
            [pair for pair in pairs if id(pair) not in excluded and pair.target_data != name],
        )
        rows += [score_outcome(o, calibration) for o in outcomes if name in (o.data, o.source)]
        for pair in scored_pairs:
            score = apply_logistic_model(
                calibration[f"{get_kind(pair.data)}_target"],
                pair.statistics,
                RECOGNITION_STATISTICS,
            )
            pair_rows.append((*pair[:3], bool(score >= 0)))
    pd.DataFrame(rows).to_csv("reports/calibration.csv", index=False, float_format="%.3f")
    pd.DataFrame(pair_rows, columns=[*UnrelatedPair._fields[:3], "recognized"]).to_csv(
        "reports/recognition.csv", index=False
    )


if __name__ == "__main__":
    main()
