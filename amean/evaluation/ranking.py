"""Rank methods by their mean accuracy over tasks, and test their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from amean.evaluation.intervals import (
    Estimate,
    Outcomes,
    estimate_difference,
    estimate_mean,
    moderate_seed_variances,
    select_significant,
)


class TaskResults(NamedTuple):
    """One method's results from one source."""

    image_indices: np.ndarray
    correct_by_seed: dict[int, np.ndarray]


class Difference(NamedTuple):
    estimate: Estimate
    is_significant: bool


@dataclass(frozen=True)
class RankedMethod:
    name: str
    seeds: tuple[int, ...]
    accuracy: Estimate
    versus_baseline: Difference | None
    versus_best: Difference | None
    versus_mtda: Difference | None
    """RNT."""


def average_tasks(tasks: Sequence[TaskResults]) -> Outcomes | None:
    """Combine tasks with equal weight, over the seeds that all have. None if there is none.

    Tasks may share test images, so each column is one image's influence on the mean.
    """
    seeds = tuple(sorted(set.intersection(*(set(task.correct_by_seed) for task in tasks))))
    if not seeds:
        return None
    images = np.unique(np.concatenate([task.image_indices for task in tasks]))
    values = np.zeros((len(seeds), len(images)))
    for task in tasks:
        percent = 100.0 * np.stack([task.correct_by_seed[seed] for seed in seeds])
        seed_means = percent.mean(1, keepdims=True)
        weight = len(images) / len(task.image_indices)
        values += seed_means
        values[:, images.searchsorted(task.image_indices)] += weight * (percent - seed_means)
    return Outcomes(seeds, values / len(tasks))


def rank_methods(
    results: Mapping[str, Outcomes], baseline: str, mtda_results: Mapping[str, Outcomes]
) -> list[RankedMethod]:
    """Return the methods, best first.

    The best method is chosen from the same data, so Holm's correction covers every pair of
    methods, and each method's RNT.
    """
    accuracies = {name: estimate_mean(outcomes) for name, outcomes in results.items()}
    accuracies = moderate_seed_variances(accuracies, len(results))
    names = sorted(results, key=lambda name: -accuracies[name].mean)
    pairs = {(a, b): estimate_difference(results[a], results[b]) for a, b in combinations(names, 2)}
    pairs = moderate_seed_variances(pairs, len(results) - 1)
    # A method's pair with itself stands for its BTDA runs against its MTDA runs.
    rnt = {
        (n, n): estimate_difference(results[n], mtda_results[n]) for n in names if n in mtda_results
    }
    pairs |= moderate_seed_variances(rnt, len(rnt))
    significant = select_significant(pairs)

    def get_difference(first: str, second: str) -> Difference | None:
        for key, sign in (((first, second), 1), ((second, first), -1)):
            if key in pairs:
                return Difference(
                    replace(pairs[key], mean=sign * pairs[key].mean), key in significant
                )
        return None

    return [
        RankedMethod(
            name,
            results[name].seeds,
            accuracies[name],
            get_difference(name, baseline) if name != baseline else None,
            get_difference(name, names[0]) if name != names[0] else None,
            get_difference(name, name),
        )
        for name in names
    ]
