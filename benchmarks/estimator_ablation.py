"""Ablate `BlendedTargetClassifier`, and compare it with alternatives on the same features.

    python -m benchmarks.estimator_ablation DATA_DIR [NAME ...]

It appends a row per classifier and task to `reports/estimator.csv`, and skips the rows that it
has. The default also runs on the harder blends, and with other seeds. The ablations leave out
Office-31, the largest set.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from amean.commands.auto_config import DEFAULT_PRETRAINED
from amean.estimator.classifier import BlendedTargetClassifier
from amean.networks.siglip import ARCHITECTURE, INNER_BLOCKS
from amean.training.estimation import build_estimator
from amean.training.run_config import build_run_config
from benchmarks.adapt_accuracy import append_row, read_finished
from benchmarks.adapt_tasks import (
    BLENDS,
    PHOTOGRAPH_SETS,
    Samples,
    embed_classes,
    iterate_tasks,
    load_features,
    score_labels,
    split_task,
)

FILE = Path("reports/estimator.csv")
_FEATURE_DIM = ARCHITECTURE["embed_dim"]
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "seed 1": {"random_state": 1},
    "seed 2": {"random_state": 2},
    "one sub-target": {"n_sub_targets": 1},
    "member `aligned` alone": {"members": ("aligned",)},
    "member `centered` alone": {"members": ("centered",)},
    "plain mean of the members": {"fit_sharpness": 0.0},
    "no inner blocks": {"block_weights": (1.0, 0.0, 0.0, 0.0), "style_block": 0},
    "no class names": {"has_names": False},
    "no propagation": {"n_neighbors": 0},
    "no probe term": {"probe_weight": 0.0},
    "no balancing": {"balance": 0.0},
    "no fallback": {"fallback_weight": 0.0},
    "equal source weights": {"downweight_label_errors": False},
    "one round": {"n_rounds": 1},
}
_ALSO_ON_BLENDS = ("default", "no fallback")


def build_default_estimator() -> BlendedTargetClassifier:
    """As `amean adapt` builds it."""
    return build_estimator(build_run_config("amean_plus", DEFAULT_PRETRAINED), len(INNER_BLOCKS))


def run_estimator(
    source: Samples, target: Samples, has_names: bool = True, **parameters: Any
) -> tuple[np.ndarray, np.ndarray]:
    estimator = build_default_estimator().set_params(**parameters)
    names = embed_classes(source.labels) if has_names else None
    estimator.fit(
        np.array(source.images), source.labels, np.array(target.images), class_embeddings=names
    )
    return estimator.target_labels_, estimator.source_only_labels_


def build_logistic_regression() -> LogisticRegression:
    return LogisticRegression(C=100, class_weight="balanced", max_iter=300)


def run_label_spreading(X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> np.ndarray:
    """Each domain is centered, without which few edges would join the two."""
    points = normalize(np.r_[X - X.mean(0), X_target - X_target.mean(0)])
    model = LabelSpreading("knn", n_neighbors=10, alpha=0.8).fit(
        points, np.r_[y, np.full(len(X_target), -1)]
    )
    return np.asarray(model.transduction_[len(X) :])


def run_skada(
    adapter_name: str, options: dict[str, Any], X: np.ndarray, y: np.ndarray, X_target: np.ndarray
) -> np.ndarray:
    import skada

    pipeline = skada.make_da_pipeline(
        getattr(skada, adapter_name)(**options), build_logistic_regression()
    )
    domains = np.r_[np.ones(len(X), int), np.full(len(X_target), -2)]
    pipeline.fit(np.r_[X, X_target], np.r_[y, np.full(len(X_target), -1)], sample_domain=domains)
    return np.asarray(pipeline.predict(X_target, sample_domain=domains[len(X) :]))


ALTERNATIVES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "logistic regression": lambda X, y, X_target: (
        build_logistic_regression().fit(X, y).predict(X_target)
    ),
    "label spreading": run_label_spreading,
    "skada CORAL": partial(run_skada, "CORALAdapter", {"reg": 0.9}),
    "skada subspace alignment": partial(
        run_skada, "SubspaceAlignmentAdapter", {"n_components": 64}
    ),
    "skada optimal transport": partial(run_skada, "OTMappingAdapter", {}),
}


def measure_task(name: str, source: Samples, target: Samples) -> dict[str, float]:
    """Alternatives get the unit-length final features, and are their own `source_only`."""
    if name in ABLATIONS:
        return score_labels(*run_estimator(source, target, **ABLATIONS[name]), target)
    X, X_target = (normalize(np.array(s.images)[:, :_FEATURE_DIM]) for s in (source, target))
    classes, y = np.unique(source.labels, return_inverse=True)
    if name == "zero-shot":
        labels = classes[(X_target @ embed_classes(classes).T).argmax(1)]
    else:
        with warnings.catch_warnings(action="ignore"):
            labels = classes[ALTERNATIVES[name](X, y, X_target)]
    return score_labels(labels, labels, target)


def main() -> None:
    data_dir, *names = sys.argv[1:]
    key = ["classifier", "variant", "data", "source"]
    finished = read_finished(FILE, key)
    for name in names or [*ABLATIONS, "zero-shot", *ALTERNATIVES]:
        is_ablation = name in ABLATIONS and not name.startswith(("default", "seed"))
        for variant in ("whole", *BLENDS) if name in _ALSO_ON_BLENDS else ("whole",):
            for data, source_name in iterate_tasks(PHOTOGRAPH_SETS[is_ablation:]):
                if (row := (name, variant, data, source_name)) not in finished:
                    task = split_task(load_features(Path(data_dir), data), source_name, variant)
                    append_row(FILE, dict(zip(key, row, strict=True)) | measure_task(name, *task))


if __name__ == "__main__":
    main()
