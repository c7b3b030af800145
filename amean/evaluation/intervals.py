"""Confidence intervals and tests over two sources of noise: test images and seeds.

A method's results form an (S seeds, N images) matrix, modelled with crossed random effects. With
the mean squares of its two-way analysis of variance, the mean has two variance components:

    seeds: MS_seeds / (S N)            images: max(0, MS_images - MS_residual) / (S N)

An interval's half-width is sqrt(sum_j t_j^2 v_j), where t_j is Student's quantile for the degrees
of freedom of component v_j (Banerjee's form of the Behrens-Fisher interval).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

SIGNIFICANCE_LEVEL = 0.05
_MIN_P_VALUE = 1e-12
_MAX_PRIOR_DEGREES = 4


class Outcomes(NamedTuple):
    seeds: tuple[int, ...]
    values: np.ndarray
    """(seeds, images). Its mean is the accuracy in percent."""


class Component(NamedTuple):
    variance: float
    """Its contribution to the variance of the mean."""
    degrees: int
    """Of freedom."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    image_component: Component
    seed_components: tuple[Component, ...]
    """One, or one for each side of a difference between runs of different seeds."""

    @property
    def covers_seeds(self) -> bool:
        """False if a single seed leaves the variance between seeds unknown."""
        return all(component.degrees for component in self.seed_components)

    def compute_half_width(self, level: float = SIGNIFICANCE_LEVEL) -> float:
        components = (self.image_component, *self.seed_components)
        return math.sqrt(sum(v * stdtrit(df, level / 2) ** 2 for v, df in components if v))

    @property
    def interval(self) -> tuple[float, float]:
        half_width = self.compute_half_width()
        return self.mean - half_width, self.mean + half_width

    def compute_p_value(self) -> float:
        """Return the two-sided level at which the interval reaches 0, or 1 for a single seed."""

        def compute_margin(log_level: float) -> float:
            return self.compute_half_width(math.exp(log_level)) - abs(self.mean)

        if not self.covers_seeds or abs(self.mean) < 1e-9:
            return 1.0
        if compute_margin(math.log(_MIN_P_VALUE)) <= 0:
            return _MIN_P_VALUE
        return math.exp(brentq(compute_margin, math.log(_MIN_P_VALUE), 0))


def _compute_mean_variance(sample: np.ndarray) -> Component:
    count = len(sample)
    return Component(float(sample.var(ddof=1)) / count if count > 1 else 0.0, count - 1)


def _compute_residual_variance(values: np.ndarray) -> float:
    """Return MS_residual / (S N), which the variances over seeds and over images both contain."""
    residuals = values - values.mean(1, keepdims=True) - values.mean(0) + values.mean()
    degrees = (values.shape[0] - 1) * (values.shape[1] - 1)
    return float(np.square(residuals).sum()) / (degrees * values.size) if degrees else 0.0


def _build_estimate(image_means: np.ndarray, *matrices: np.ndarray) -> Estimate:
    variance, degrees = _compute_mean_variance(image_means)
    variance = max(0.0, variance - sum(map(_compute_residual_variance, matrices)))
    seed_components = tuple(_compute_mean_variance(values.mean(1)) for values in matrices)
    return Estimate(float(image_means.mean()), Component(variance, degrees), seed_components)


def estimate_mean(outcomes: Outcomes) -> Estimate:
    return _build_estimate(outcomes.values.mean(0), outcomes.values)


def estimate_difference(first: Outcomes, second: Outcomes) -> Estimate:
    """Estimate mean(first) - mean(second), paired by image and, if the seeds match, by seed."""
    if first.seeds == second.seeds:
        return estimate_mean(Outcomes(first.seeds, first.values - second.values))
    differences = first.values.mean(0) - second.values.mean(0)
    return _build_estimate(differences, first.values, second.values)


def moderate_seed_variances[K](
    estimates: Mapping[K, Estimate], independent_count: int
) -> dict[K, Estimate]:
    """Shrink each variance between seeds towards their mean, which adds degrees of freedom.

    Three seeds alone estimate a variance too poorly for a corrected test to have any power. This
    is the moderated t statistic of Smyth (2004).

    Args:
        independent_count: how many of the estimates are linearly independent.
    """
    own = {k: e.seed_components[0] for k, e in estimates.items() if len(e.seed_components) == 1}
    own = {key: component for key, component in own.items() if component.degrees}
    run_variances = [variance * (degrees + 1) for variance, degrees in own.values()]
    moderated = dict(estimates)
    for key, (variance, degrees) in own.items():
        other_count = min(independent_count, len(own)) - 1
        prior_degrees = min(_MAX_PRIOR_DEGREES, other_count * degrees)
        prior = sum(run_variances) / len(own) / (degrees + 1)
        total_degrees = degrees + prior_degrees
        shrunk = (degrees * variance + prior_degrees * prior) / total_degrees
        moderated[key] = replace(
            estimates[key], seed_components=(Component(shrunk, total_degrees),)
        )
    return moderated


def select_significant[K](differences: Mapping[K, Estimate]) -> set[K]:
    """Return the keys that Holm's procedure rejects at a family-wise error rate of 5%."""
    p_values = {key: estimate.compute_p_value() for key, estimate in differences.items()}
    significant = set()
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[key] > SIGNIFICANCE_LEVEL / (len(p_values) - rank):
            break
        significant.add(key)
    return significant
