"""The effect of target labels and of a second source, and the drift test's error rates.

    python -m benchmarks.review DATA_DIR [labels | sources | drift ...] [--data DATA_SET ...]

It appends to `reports/review_NAME.csv`, and skips the rows that those files have. Labels come from
the benchmarks' own, and only the images that were not labelled are scored. `labels` starts from the
runs of `benchmarks.adapt_accuracy`, so run that first.
"""

import argparse
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import torch

from amean.exits import report_errors
from amean.hardware import reuse_memory
from amean.inference.predictions import Prediction
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.outputs import Outputs
from benchmarks.adapt_accuracy import (
    append_row,
    fit_default,
    get_outcome_path,
    read_finished,
    run_adapt,
)
from benchmarks.adapt_tasks import DOMAINS, Samples, build_task, load_samples

REPORTS = Path("reports")
DRAW_COUNT = 5
_SOURCE_PAIRS = (
    ("aerial", "aid", "nwpu"),
    ("aerial", "nwpu", "rsscn7"),
    ("aerial", "rsscn7", "ucmerced"),
    ("office31", "amazon", "dslr"),
    ("office31", "dslr", "webcam"),
)
_DRIFT_TASKS = (
    ("aerial", "nwpu", "aid"),
    ("aerial", "aid", "rsscn7"),
    ("aerial", "rsscn7", "ucmerced"),
    ("office31", "amazon", "webcam"),
    ("office31", "webcam", "amazon"),
)
"""Data set, source, and the domain that is withheld from the target."""
_BATCH_SIZE, _BATCH_COUNT = 50, 40


def find_correct(predictions: list[Prediction], target: Samples) -> np.ndarray:
    return np.asarray([prediction.label for prediction in predictions] == target.labels)


def iterate_label_cases() -> Iterator[tuple[str, str, str, int, int]]:
    """Yield (data set, source, selection, labels per class, draw), the slowest runs last."""
    photographs = ("aerial", "plants", "office31")
    cases = [(data, "review", count, 0) for data in photographs for count in (2, 5)]
    cases += [("plants", "random", 20, 0)]  # half of the target: a bound on what labels can do
    cases += [
        (data, "random", count, draw)
        for count in (2, 5)
        for draw in range(DRAW_COUNT)
        for data in photographs
    ]
    for data, selection, count, draw in [*cases, ("digits", "review", 5, 0)]:
        for source_name in DOMAINS[data]:
            yield data, source_name, selection, count, draw


def measure_labels(data_dir: Path, file: Path, data_sets: Collection[str]) -> None:
    key = ["data", "source", "selection", "per_class", "draw"]
    for row in iterate_label_cases():
        if row[0] not in data_sets or row in read_finished(file, key):
            continue
        data, name, selection, per_class, draw = row
        source, target = build_task(data_dir, data, name, "whole")
        outcome = np.load(get_outcome_path(data, name, "whole"))
        before, order = outcome["is_correct"], outcome["review"]
        if selection == "random":
            order = np.random.default_rng(draw).permutation(len(before))
        indices = order[: per_class * len(set(source.labels))].tolist()
        labels = {index: str(target.labels[index]) for index in indices}
        if data == "digits":
            predictions = run_adapt(source, target, labels)[0].predictions
        else:
            predictions = fit_default(source, target, labels).predictions
        results = {"before": before, "after": find_correct(predictions, target)}
        scores = {k: 100 * np.delete(v, indices).mean() for k, v in results.items()}
        append_row(file, dict(zip(key, row, strict=True)) | scores)


def measure_sources(data_dir: Path, file: Path, data_sets: Collection[str]) -> None:
    """The target is the other domains' images of the classes that both sources have.

    The sources keep `all` their classes, or only those `shared` ones.
    """
    key = ["data", "first", "second", "classes"]
    for row in ((*pair, classes) for classes in ("shared", "all") for pair in _SOURCE_PAIRS):
        data, *names, classes = row
        is_repeat = (data, classes) == ("office31", "all")  # its domains share every class
        if data not in data_sets or is_repeat or row in read_finished(file, key):
            continue
        sources = [load_samples(data_dir, data, part) for part in (names[:1], names[1:], names)]
        target = load_samples(data_dir, data, [d for d in DOMAINS[data] if d not in names])
        shared_classes = np.intersect1d(sources[0].labels, sources[1].labels)
        target = target.select(np.isin(target.labels, shared_classes))
        if classes == "shared":
            sources = [source.select(np.isin(source.labels, shared_classes)) for source in sources]
        fits = (fit_default(source, target) for source in sources)
        scores = [100 * find_correct(fit.predictions, target).mean() for fit in fits]
        columns = [*key, "first_alone", "second_alone", "both"]
        append_row(file, dict(zip(columns, [*row, *scores], strict=True)))


def measure_drift(data_dir: Path, file: Path, data_sets: Collection[str]) -> None:
    key, rng = ["data", "source", "new_domain"], np.random.default_rng(0)
    for row in _DRIFT_TASKS:
        if row[0] not in data_sets or row in read_finished(file, key):
            continue
        source, samples = build_task(data_dir, row[0], row[1], "whole")
        is_new = samples.domains == row[2]
        is_held_out = ~is_new & (rng.random(len(is_new)) < 0.3)
        fit = fit_default(source, samples.select(~is_new & ~is_held_out), batch=samples)
        rates = {}
        for name, mask in (("new_domain_alarms", is_new), ("held_out_alarms", is_held_out)):
            rates[name] = 0.0
            for _ in range(_BATCH_COUNT):
                indices = torch.from_numpy(rng.permutation(np.flatnonzero(mask))[:_BATCH_SIZE])
                detector = DriftDetector()
                detector.update(Outputs(*(values[indices] for values in fit.outputs)))
                drift = detector.compute_drift()
                rates[name] += 100 * bool(drift and drift.detected) / _BATCH_COUNT
        append_row(file, dict(zip(key, row, strict=True)) | rates)


def main() -> None:
    functions = {"labels": measure_labels, "sources": measure_sources, "drift": measure_drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("names", nargs="*", choices=functions)
    parser.add_argument("--data", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options = parser.parse_args()
    reuse_memory()
    for name in options.names or functions:
        functions[name](options.data_dir, REPORTS / f"review_{name}.csv", options.data)


if __name__ == "__main__":
    with report_errors():
        main()
