"""Score predictions and partitions against a prepared data set's class and domain labels."""

import numpy as np

from amean.data.store import PreparedDataset

Scores = dict[str, dict[str, float]]
"""By domain, the image count `n` and the `accuracy` in percent."""


def mark_correct(
    dataset: PreparedDataset, indices: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    return np.asarray(predictions == dataset.get_labels(indices))


def compute_sub_target_scores(
    dataset: PreparedDataset, indices: np.ndarray, predictions: np.ndarray
) -> Scores:
    correct, domains = (
        mark_correct(dataset, indices, predictions),
        dataset.get_domain_labels(indices),
    )
    return {
        dataset.domains[domain]: {
            "n": int((domains == domain).sum()),
            "accuracy": 100 * float(correct[domains == domain].mean()),
        }
        for domain in np.unique(domains)
    }


def compute_pooled_accuracy(scores: Scores) -> float:
    total = sum(score["n"] * score["accuracy"] for score in scores.values())
    return total / sum(score["n"] for score in scores.values())


def compute_equal_weight_accuracy(scores: Scores) -> float:
    return sum(score["accuracy"] for score in scores.values()) / len(scores)


def count_confusions(
    dataset: PreparedDataset, indices: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """Return (C, C) counts, with a row per true class and a column per predicted class."""
    counts = np.zeros((len(dataset.classes),) * 2, dtype=np.int32)
    np.add.at(counts, (dataset.get_labels(indices), predictions), 1)
    return counts


def compute_partition_agreement(
    dataset: PreparedDataset, indices: np.ndarray, partition: np.ndarray
) -> dict[str, float]:
    """Return the adjusted mutual information with the true domains, and with the classes."""
    from sklearn.metrics import adjusted_mutual_info_score

    return {
        "ami_domain": float(
            adjusted_mutual_info_score(dataset.get_domain_labels(indices), partition)
        ),
        "ami_class": float(adjusted_mutual_info_score(dataset.get_labels(indices), partition)),
    }


def get_true_labels(dataset: PreparedDataset, indices: np.ndarray) -> dict[str, np.ndarray]:
    """Return class indices and domain names, to colour a figure."""
    domains = np.array(dataset.domains)[dataset.get_domain_labels(indices)]
    return {"labels": dataset.get_labels(indices), "domains": domains}
