"""The test of one forecast: is it biased over some range of probabilities, beyond chance?"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from oko_jax import metrics
from oko_jax.metrics.forecasts import Forecasts


class Finding(NamedTuple):
    """Among rows that give the event `low` to `high`, it was `expected` and `observed` so often.

    `error` is the difference as a share of all rows, which is the event's utility calibration
    error. Chance alone explains an error of up to `noise`.
    """

    error: float
    noise: float
    low: float
    high: float
    expected: float
    observed: float

    @property
    def beyond_noise(self) -> bool:
        return self.error > self.noise


def examine(event: Forecasts, groups: np.ndarray | None, false_alarms: float) -> Finding:
    """A calibrated forecast fails at most `false_alarms` of the time. `groups` are indices."""
    probability = np.ascontiguousarray(event.probability, float)
    weights = np.ones(len(probability)) if event.weights is None else event.weights
    worst = metrics.worst_interval(probability, event.happened, event.weights)
    inside = weights * ((probability >= worst.low) & (probability <= worst.high))
    expected, observed = inside * probability, inside * event.happened

    # The error is the range of a random walk, and that of Brownian motion exceeds z standard
    # deviations with probability 8 Q(z). The second term allows for the skew of small counts.
    tail = false_alarms / 8
    z = -NormalDist().inv_cdf(tail)
    variance = (weights**2 * probability * (1 - probability)).sum()
    noise = z * math.sqrt(max(variance, 0)) + z**2 / 6 * weights.max()
    if groups is not None:
        noise = max(noise, _noise_between_groups(observed - expected, weights, groups, tail))
    numbers = (noise / weights.sum(), worst.low, worst.high, expected.sum(), observed.sum())
    return Finding(float(worst.error), *map(float, numbers))


def _noise_between_groups(
    residuals: np.ndarray, weights: np.ndarray, groups: np.ndarray, tail: float
) -> float:
    """Related rows err together, so the groups' totals must agree on the bias as well."""
    from scipy.special import stdtrit  # slow to import, and most audits have no groups

    totals, sizes = np.bincount(groups, residuals), np.bincount(groups, weights)
    count = np.count_nonzero(sizes)
    deviations = totals - sizes * totals.sum() / sizes.sum()
    return -stdtrit(count - 1, tail) * math.sqrt((deviations**2).sum() * count / (count - 1))
