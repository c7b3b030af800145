"""The scikit-learn interface of the estimator: validation, sampling and the fitted attributes."""

from collections.abc import Iterator
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from amean.estimator.fitting import Fit, Settings, fit_predictor
from amean.estimator.predictor import Scores
from amean.estimator.selection import select_per_class
from amean.estimator.transduction import MEMBERS, Samples

_CHUNK_SIZE = 512
_FRACTION, _WEIGHT = [Interval(Real, 0, 1, closed="both")], [Interval(Real, 0, None, closed="left")]
_COUNT, _NUMBER = ([Interval(Integral, low, None, closed="left")] for low in (1, 0))


class BlendedTargetClassifier(ClassifierMixin, BaseEstimator):
    """Classify embeddings of an unlabelled blend of domains, given labelled ones of another.

    docs/estimator.md has the method, and the ablation of these parameters.

    Args:
        n_components: the number of principal components that the method works in.
        block_weights: the columns of X are this many blocks of equal width, such as the outputs
            of several layers, and these are their weights. The first is the encoder's output.
        style_block: the index of the block in which sub-targets are found.
        n_sub_targets: the number of sub-targets. "auto" averages over 2 to 8.
        members: the ensemble, from "pooled", "aligned" and "centered". They differ in what they
            assume at first about the shift and the class proportions of a sub-target.
        n_rounds: each member's rounds of alignment, LDA and label propagation.
        first_fraction: the fraction of each predicted class that the first round fits to.
        last_fraction: the fraction that the last round fits to.
        n_neighbors: the degree of the propagation graph. 0 disables propagation.
        shrinkage: the least shrinkage of a covariance, as a multiple of its mean variance.
        source_weight: the source's total weight in an LDA, where the whole target has 1.
        label_weight: the total weight of one labelled target sample per class.
        probe_weight: the weight of the source's own LDA in each round's logits.
        text_weight: the weight of the class names' logits in each round.
        balance: how far, from 0 to 1, the member "centered" moves class proportions toward uniform.
        fit_sharpness: how strongly a member that fits the source's class means better is
            preferred. 0 gives the plain mean.
        fallback_weight: the weight of Source-only in a sub-target, as a multiple of the members'
            disagreement there. 0 disables the fallback.
        downweight_label_errors: whether source samples with a probably wrong label count less.
        max_samples: at most so many samples of each domain are fitted to, besides the labelled
            target. Time is quadratic in it, and the others are classified as new samples are.
        random_state: the seed of sampling, PCA and k-means. The order of rows has no effect.

    Attributes:
        classes_: (C,) the classes of `y` and `y_target`, sorted.
        target_labels_: (N_t,) equal to `predict(X_target)`.
        target_probabilities_: (N_t, C) equal to `predict_proba(X_target)`.
        sub_targets_: (N_t,) cluster IDs, in decreasing order of size.
        source_only_labels_: (N_t,) labels by an LDA that sees nothing of the target.
        unknown_scores_: (N_t,) probabilities that a sample is of none of the classes.
        source_label_scores_: (N_s,) probabilities that a label of `y` is wrong. 0 for samples
            beyond `max_samples`.
        predictor_: the fitted state, as a `torch.nn.Module`.
    """

    __metadata_request__fit: ClassVar = {"X_target": True, "y_target": True}
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **dict.fromkeys(("n_components", "max_samples"), _COUNT),
        **dict.fromkeys(("style_block", "n_rounds", "n_neighbors"), _NUMBER),
        **dict.fromkeys(("first_fraction", "last_fraction", "balance"), _FRACTION),
        **dict.fromkeys(("shrinkage", "probe_weight", "text_weight"), _WEIGHT),
        **dict.fromkeys(("fit_sharpness", "fallback_weight"), _WEIGHT),
        **{
            name: [Interval(Real, 0, None, closed="neither")]
            for name in ("source_weight", "label_weight")
        },
        "members": [tuple, list],
        "block_weights": ["array-like"],
        "n_sub_targets": [*_COUNT, StrOptions({"auto"})],
        "downweight_label_errors": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        n_components: int = 384,
        block_weights: tuple[float, ...] = (1.0,),
        style_block: int = 0,
        n_sub_targets: int | str = "auto",
        members: tuple[str, ...] = ("pooled", "aligned", "centered"),
        n_rounds: int = 5,
        first_fraction: float = 0.3,
        last_fraction: float = 0.9,
        n_neighbors: int = 7,
        shrinkage: float = 0.1,
        source_weight: float = 0.35,
        label_weight: float = 0.2,
        probe_weight: float = 0.3,
        text_weight: float = 0.5,
        balance: float = 0.3,
        fit_sharpness: float = 100.0,
        fallback_weight: float = 1.0,
        downweight_label_errors: bool = True,
        max_samples: int = 6000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.block_weights = block_weights
        self.style_block = style_block
        self.n_sub_targets = n_sub_targets
        self.members = members
        self.n_rounds = n_rounds
        self.first_fraction = first_fraction
        self.last_fraction = last_fraction
        self.n_neighbors = n_neighbors
        self.shrinkage = shrinkage
        self.source_weight = source_weight
        self.label_weight = label_weight
        self.probe_weight = probe_weight
        self.text_weight = text_weight
        self.balance = balance
        self.fit_sharpness = fit_sharpness
        self.fallback_weight = fallback_weight
        self.downweight_label_errors = downweight_label_errors
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        y_target: Any = None,
        class_embeddings: Any = None,
        sub_targets: Any = None,
    ) -> Self:
        """Fit to the source `X` with labels `y`, and label the target.

        Args:
            X_target: (N_t, D). If None, the source is its own target. Then, and for under 16
                distinct rows or fewer than there are classes, the classifier is Source-only.
            y_target: (N_t,) labels of the target, with None or NaN where there is none. They hold
                in `predict`, and may add classes.
            class_embeddings: (C, D_0) unit-length text embeddings in the space of the first
                block, in the order of `classes_`.
            sub_targets: (N_t,) known domains, in place of discovered ones.
        """
        self.fit_predictor(X, y, X_target, y_target, class_embeddings, sub_targets)
        batches = [
            (s.probabilities, s.source_only_logits.argmax(1), s.sub_targets, s.unknown_scores)
            for s in self._iterate_scores(
                self._validate_features(X if X_target is None else X_target)
            )
        ]
        columns = [torch.cat(column).numpy() for column in zip(*batches, strict=True)]
        self.target_probabilities_, source_only, self.sub_targets_, self.unknown_scores_ = columns
        self.target_labels_ = self.classes_[self.target_probabilities_.argmax(1)]
        self.source_only_labels_ = self.classes_[source_only]
        return self

    def fit_predictor(
        self, X: Any, y: Any, X_target: Any, y_target: Any, class_embeddings: Any, sub_targets: Any
    ) -> Fit:
        """`fit`, without its last step of predicting every row of the target."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=[np.float32, np.float64])
        check_classification_targets(y)
        settings = self._build_settings(X.shape[1])
        if X_target is None and (y_target is not None or sub_targets is not None):
            raise ValueError("y_target and sub_targets describe X_target, which is None")
        X_target = X[:0] if X_target is None else self._validate_features(X_target)
        labels, target_labels = self._encode_labels(y, y_target, X_target)
        if class_embeddings is not None:
            class_embeddings = torch.tensor(check_array(class_embeddings, dtype=np.float32))
            expected = (len(self.classes_), X.shape[1] // len(self.block_weights))
            if (shape := tuple(class_embeddings.shape)) != expected:
                raise ValueError(f"class_embeddings must have shape {expected}, got {shape}")

        seed = int(check_random_state(self.random_state).randint(2**31))
        source_rows, target_rows = self._sample_rows(X, labels, X_target, target_labels, seed)
        partition = None
        if sub_targets is not None:
            check_consistent_length(X_target, sub_targets)
            cluster_ids = np.unique(column_or_1d(sub_targets), return_inverse=True)[1]
            partition = torch.from_numpy(cluster_ids[target_rows])
        with (
            torch.random.fork_rng(devices=[]),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            torch.default_generator.manual_seed(seed)
            fit = fit_predictor(
                Samples(_to_tensor(X[source_rows]), torch.from_numpy(labels[source_rows])),
                Samples(
                    _to_tensor(X_target[target_rows]), torch.from_numpy(target_labels[target_rows])
                ),
                len(self.classes_),
                class_embeddings,
                partition,
                settings,
            )
        self.predictor_ = fit.predictor
        self.source_label_scores_ = np.zeros(len(X))
        self.source_label_scores_[source_rows] = fit.source_label_errors.numpy()
        return fit

    def predict_proba(self, X: Any) -> np.ndarray:
        """(N, C) probabilities, in the order of `classes_`. They are not calibrated."""
        check_is_fitted(self)
        scores = self._iterate_scores(self._validate_features(X))
        return torch.cat([batch.probabilities for batch in scores]).numpy()

    def predict(self, X: Any) -> np.ndarray:
        indices = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[indices])

    def _iterate_scores(self, X: np.ndarray) -> Iterator[Scores]:
        for start in range(0, len(X), _CHUNK_SIZE):
            with torch.autocast("cpu", enabled=False):
                scores = self.predictor_(_to_tensor(X[start : start + _CHUNK_SIZE]))
            yield scores

    def _validate_features(self, X: Any) -> np.ndarray:
        return np.asarray(validate_data(self, X, reset=False, dtype=[np.float32, np.float64]))

    def _build_settings(self, feature_count: int) -> Settings:
        weights = np.asarray(self.block_weights, dtype=float)
        if weights.ndim != 1 or not weights.any() or feature_count % len(weights):
            raise ValueError(
                f"block_weights={self.block_weights} must have a nonzero weight, and divide the "
                f"{feature_count} features into blocks of equal width"
            )
        if not self.members or not set(self.members) <= set(MEMBERS):
            raise ValueError(f"members={self.members} must be one or more of {list(MEMBERS)}")
        if self.style_block >= len(weights):
            raise ValueError(f"style_block={self.style_block} must be below {len(weights)}")
        values = {field.name: getattr(self, field.name) for field in fields(Settings)}
        values["n_sub_targets"] = None if self.n_sub_targets == "auto" else self.n_sub_targets
        return Settings(**values)

    def _encode_labels(self, y: Any, y_target: Any, X_target: Any) -> tuple[np.ndarray, np.ndarray]:
        """Set `classes_`, and return class indices. An unlabelled target sample has -1."""
        self.classes_, target_labels = np.unique(y), np.full(len(X_target), -1)
        if len(self.classes_) < 2:
            raise ValueError("y needs samples of at least 2 classes, but has only 1 class")
        if y_target is not None:
            check_consistent_length(X_target, y_target)
            values = column_or_1d(np.asarray(y_target, dtype=object))
            if (is_labeled := np.array([v is not None and v == v for v in values])).any():
                known = np.array(values[is_labeled].tolist())
                if known.dtype.kind in "if" and -1 in known and -1 not in self.classes_:
                    raise ValueError("y_target has -1: mark unlabelled samples with None or NaN")
                self.classes_ = unique_labels(self.classes_, known)
                target_labels[is_labeled] = np.searchsorted(self.classes_, known)
        return np.searchsorted(self.classes_, y), target_labels

    def _sample_rows(
        self,
        X: np.ndarray,
        labels: np.ndarray,
        X_target: np.ndarray,
        target_labels: np.ndarray,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Equally many source rows per class, and distinct target rows with all labelled ones."""
        rows = _shuffle_by_content(X, labels, seed, distinct=False)
        rows = rows[select_per_class(labels[rows], self.max_samples)]
        target_rows = _shuffle_by_content(X_target, target_labels, seed, distinct=True)
        is_kept = (np.arange(len(target_rows)) < self.max_samples) | (
            target_labels[target_rows] >= 0
        )
        return rows, target_rows[is_kept]


def _shuffle_by_content(
    X: np.ndarray, labels: np.ndarray, seed: int, *, distinct: bool
) -> np.ndarray:
    """A permutation of the rows that does not depend on their order.

    With `distinct`, only one of equal rows remains: a labelled one, if there is one.
    """
    generator = np.random.default_rng(seed)
    # Unlike BLAS, einsum gives equal rows equal sums wherever they are.
    keys = np.einsum("ij,j->i", X, generator.standard_normal(X.shape[1]), dtype=np.float64)
    rows = np.lexsort((-labels, keys))
    return generator.permutation(
        rows[np.unique(keys[rows], return_index=True)[1]] if distinct else rows
    )


def _to_tensor(X: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(X, dtype=np.float32, order="C"))
