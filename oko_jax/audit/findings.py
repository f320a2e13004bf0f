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
    variance = max((weights**2 * probability * (1 - probability)).sum(), 0)
    copies = design_effect(event, groups)
    noise = z * math.sqrt(copies * variance) + z**2 / 6 * copies * weights.max()
    if groups is not None:
        noise = max(noise, _noise_between_groups(observed - expected, weights, groups, tail))
    numbers = (noise / weights.sum(), worst.low, worst.high, expected.sum(), observed.sum())
    return Finding(float(worst.error), *map(float, numbers))


def design_effect(event: Forecasts, groups: np.ndarray | None) -> float:
    """How many rows are worth one unrelated row, since related rows err together."""
    if groups is None:
        return 1.0
    residuals = event.happened - event.probability.astype(float)
    deviations = event.weighted(residuals - np.average(residuals, weights=event.weights))
    apart, together = (deviations**2).sum(), (np.bincount(groups, deviations) ** 2).sum()
    return float(together / apart) if together > apart else 1.0


def _noise_between_groups(
    residuals: np.ndarray, weights: np.ndarray, groups: np.ndarray, tail: float
) -> float:
    """The groups' own totals must agree on the bias as well, which few groups seldom can."""
    from scipy.special import stdtrit  # slow to import, and most audits have no groups

    totals, sizes = np.bincount(groups, residuals), np.bincount(groups, weights)
    count = np.count_nonzero(sizes)
    deviations = totals - sizes * totals.sum() / sizes.sum()
    return -stdtrit(count - 1, tail) * math.sqrt((deviations**2).sum() * count / (count - 1))
