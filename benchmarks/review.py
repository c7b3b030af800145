"""The effect of target labels, of wrong source labels and of a second source; the drift test.

    python -m benchmarks.review DATA_DIR [labels | flips | sources | drift | update ...]

It appends to `reports/review_NAME.csv`, and skips the rows that those files have. Labels come from
the benchmarks' own. `flips` needs cleanlab, which is not a dependency.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

import amean
from amean.exits import report_errors
from amean.hardware import reuse_memory
from amean.uncertainty.drift import DriftDetector
from amean.uncertainty.issues import WRONG_LABEL
from amean.uncertainty.outputs import Outputs
from benchmarks.adapt_accuracy import append_row, read_finished
from benchmarks.adapt_tasks import Samples, iterate_tasks, load_features, load_images, split_task
from benchmarks.review_fits import fit_task, fit_unlabeled_task

Row = dict[str, object]
_FINAL_FEATURE_DIM = 768
_FLIP_RATE = 0.08
_ONE_CLASS_LABEL_COUNT = 12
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


def standardize_features(*sample_sets: Samples) -> list[np.ndarray]:
    """The backbone's final features, scaled by the statistics of all sets."""
    arrays = [np.array(samples.images)[:, :_FINAL_FEATURE_DIM] for samples in sample_sets]
    return [*map(StandardScaler().fit(np.concatenate(arrays)).transform, arrays)]


def run_margin_sampling(source: Samples, target: Samples) -> tuple[np.ndarray, list[int]]:
    """Logistic regression, after four rounds of a label per class. Return its hits and the rows."""
    source_features, target_features = standardize_features(source, target)
    classifier, rows = LogisticRegression(max_iter=200, tol=1e-3), list[int]()
    for round_index in range(5):
        features = np.concatenate([source_features, target_features[rows]])
        classifier.fit(features, np.concatenate([source.labels, target.labels[rows]]))
        if round_index < 4:
            margins = np.diff(np.sort(classifier.predict_proba(target_features))[:, -2:])[:, 0]
            margins[rows] = np.inf
            rows += np.argsort(margins)[: len(classifier.classes_)].tolist()
    return classifier.predict(target_features) == target.labels, rows


def measure_labels(data_dir: Path, data: str, source_name: str) -> Row:
    """Each comparison is on the images that none of its sides had a label for."""
    source, target, first = fit_unlabeled_task(data_dir, data, source_name)
    class_count, reviewed, rows = len(set(source.labels)), first, list[int]()
    for _ in range(2):
        rows += reviewed.state.review_rows[:class_count]
        reviewed = fit_task(source, target, rows)
    is_margin_correct, margin_rows = run_margin_sampling(source, target)
    outcomes = {
        "before": first.is_correct,
        "reviewed": reviewed.is_correct,
        "margin": is_margin_correct,
    }
    row: Row = {k: 100 * np.delete(v, rows + margin_rows).mean() for k, v in outcomes.items()}

    def measure_gain(is_correct: np.ndarray, labeled_rows: list[int]) -> float:
        return 100 * float(np.delete(1.0 * is_correct - first.is_correct, labeled_rows).mean())

    row["review_gain"] = measure_gain(reviewed.is_correct, rows)
    order = np.random.default_rng(0).permutation(len(target.labels))
    one_class = order[target.labels[order] == target.labels[order[0]]][:_ONE_CLASS_LABEL_COUNT]
    for name, drawn in (("random_gain", order[: 2 * class_count]), ("one_class_gain", one_class)):
        row[name] = measure_gain(
            fit_task(source, target, drawn.tolist()).is_correct, drawn.tolist()
        )
    return row


def measure_flips(data_dir: Path, data: str, source_name: str) -> Row:
    """`found` is the share of the flips among as many top-ranked rows as there are flips."""
    source, target, clean = fit_unlabeled_task(data_dir, data, source_name)
    generator, (classes, labels) = np.random.default_rng(0), np.unique(source.labels, False, True)
    flip_count = round(_FLIP_RATE * len(labels))
    is_flipped = generator.permutation(len(labels)) < flip_count
    labels = (labels + is_flipped * generator.integers(1, len(classes), len(labels))) % len(classes)
    task = fit_task(source._replace(labels=classes[labels]), target)
    listed = [issue.image_index for issue in task.state.issues if issue.issue == WRONG_LABEL]
    probabilities = cross_val_predict(
        LogisticRegression(max_iter=200, tol=1e-3),
        standardize_features(source)[0],
        labels,
        method="predict_proba",
    )
    quality = import_module("cleanlab.rank").get_label_quality_scores(labels, probabilities)
    return {
        "clean": 100 * clean.is_correct.mean(),
        "flipped": 100 * task.is_correct.mean(),
        "found": 100 * is_flipped[listed[:flip_count]].sum() / flip_count,
        "cleanlab_found": 100 * is_flipped[np.argsort(quality)[:flip_count]].mean(),
        "average_precision": 100
        * average_precision_score(is_flipped, task.fit.source_label_scores),
        "cleanlab_average_precision": 100 * average_precision_score(is_flipped, -quality),
        "listed_without_flips": 100
        * sum(issue.issue == WRONG_LABEL for issue in clean.state.issues)
        / len(labels),
    }


def measure_sources(data_dir: Path, data: str, first: str, second: str, classes: str) -> Row:
    """The target is the other domains' images of the classes that both sources have.

    The sources keep `all` their classes, or only those `shared` ones.
    """
    samples = load_features(data_dir, data)
    masks = [samples.domains == first, samples.domains == second]
    masks.append(masks[0] | masks[1])
    is_shared = np.isin(samples.labels, np.intersect1d(*(samples.labels[m] for m in masks[:2])))
    target = samples.select(~masks[2] & is_shared)
    return {
        name: 100
        * fit_task(
            samples.select(mask & (is_shared | (classes == "all"))), target
        ).is_correct.mean()
        for name, mask in zip(("first_alone", "second_alone", "both"), masks, strict=True)
    }


def measure_drift(data_dir: Path, data: str, source_name: str, new_domain: str) -> Row:
    source, samples = split_task(load_features(data_dir, data), source_name)
    generator, is_new = np.random.default_rng(0), samples.domains == new_domain
    is_held_out = ~is_new & (generator.random(len(is_new)) < 0.3)
    outputs = fit_task(source, samples.select(~is_new & ~is_held_out)).classify_samples(samples)

    def detect_drift(mask: np.ndarray) -> bool:
        rows = generator.permutation(np.flatnonzero(mask))[:_BATCH_SIZE].tolist()
        detector = DriftDetector()
        detector.update(Outputs(*(values[rows] for values in outputs)))
        return bool((drift := detector.compute_drift()) and drift.detected)

    return {
        name: 100 * np.mean([detect_drift(mask) for _ in range(_BATCH_COUNT)])
        for name, mask in (("new_domain_alarms", is_new), ("held_out_alarms", is_held_out))
    }


def measure_update(data_dir: Path, data: str, source_name: str) -> Row:
    """Median wall-clock seconds over three rounds, each of which adds a label per class."""
    source, target = split_task(load_images(data_dir, data), source_name)
    labels = dict(zip(map(str, target.images), target.labels, strict=True))
    seconds: dict[str, list[float]] = {}

    def time_call(name: str, function: Callable[..., object], *args: Any, **options: Any) -> None:
        start_time = time.perf_counter()
        function(*args, **options)
        seconds.setdefault(name, []).append(time.perf_counter() - start_time)

    with TemporaryDirectory() as temporary_directory:
        out, file = Path(temporary_directory, "out"), Path(temporary_directory, "labels.csv")
        amean.adapt(source.as_labeled(), target.images, out, backbone="siglip2_base", track=False)

        def write_labels() -> None:
            lines = (out / "review.csv").read_text().splitlines()[1 : 1 + len(set(source.labels))]
            paths = [line.partition(",")[0] for line in lines]
            file.write_text("path,label\n" + "".join(f"{path},{labels[path]}\n" for path in paths))

        for _ in range(3):
            write_labels()
            time_call("function", amean.update, out, out=out, train_labels=file)
            write_labels()
            command = ["-m", "amean", "update", out, "--train-labels", file, "--out", out]
            for name, arguments in (
                ("command", command),
                ("imports", ["-c", "import torch, sklearn"]),
            ):
                time_call(name, subprocess.run, [sys.executable, *arguments], check=True)
    return {name: median(values) for name, values in seconds.items()}


def main() -> None:
    tasks = list(iterate_tasks())
    # The domains of Office-31 share every class.
    pairs = [(*pair, "shared") for pair in _SOURCE_PAIRS]
    pairs += [(*pair, "all") for pair in _SOURCE_PAIRS if pair[0] != "office31"]
    benchmarks: dict[str, tuple[Callable[..., Row], list[str], Sequence[tuple[str, ...]]]] = {
        "labels": (measure_labels, ["source"], tasks),
        "flips": (measure_flips, ["source"], tasks),
        "sources": (measure_sources, ["first", "second", "classes"], pairs),
        "drift": (measure_drift, ["source", "new_domain"], _DRIFT_TASKS),
        "update": (measure_update, ["source"], [("aerial", "rsscn7")]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("names", nargs="*", choices=benchmarks)
    options = parser.parse_args()
    reuse_memory()
    for name in options.names or benchmarks:
        measure_case, columns, cases = benchmarks[name]
        file, key = Path(f"reports/review_{name}.csv"), ["data", *columns]
        for case in cases:
            if case not in read_finished(file, key):
                row = measure_case(options.data_dir, *case)
                append_row(file, dict(zip(key, case, strict=True)) | row)


if __name__ == "__main__":
    with report_errors():
        main()
