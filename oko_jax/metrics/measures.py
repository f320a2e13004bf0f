"""Metrics in the form that resampling needs: totals of per-row values in cells, then a formula.

The totals of any set of rows add up, so a resample costs one small matrix product.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oko_jax.arrays import weighted_mean
from oko_jax.errors import InputError
from oko_jax.metrics import binned, scores, smooth
from oko_jax.metrics.forecasts import Forecasts
from oko_jax.metrics.utility import worst_interval

ROW_SCORES = {"accuracy": scores.row_hits, "nll": scores.row_nll, "brier": scores.row_brier}
CALIBRATION_MEASURES = ("overconfidence", "ece", "ece_mass", "smooth_ece", "utility")
_UTILITY_CELLS = 1000


class Measure(NamedTuple):
    """`finish` maps the cells' shares [..., size] of the mean of `values` to the metric."""

    estimate: float
    values: np.ndarray
    cells: np.ndarray
    size: int
    finish: Callable[[np.ndarray], np.ndarray]


def mean_measure(values: np.ndarray, weights: np.ndarray | None) -> Measure:
    estimate = float(weighted_mean(values, weights))
    return Measure(estimate, values, np.zeros(len(values), int), 1, lambda shares: shares[..., 0])


def calibration_measure(name: str, event: Forecasts, bins: int) -> Measure:
    probability, happened, weights = event
    values = probability.astype(float) - happened
    if name == "overconfidence":
        return mean_measure(values, weights)
    if name in ("ece", "ece_mass"):
        strategy = "width" if name == "ece" else "mass"
        cells = binned.bin_index(probability, weights, bins, strategy)
        estimate = binned.ece_in_bins(event, cells, bins)
        return Measure(float(estimate), values, cells, bins, lambda shares: abs(shares).sum(-1))
    if name == "smooth_ece":
        cells = np.rint(probability * smooth.GRID).astype(int)
        estimate = smooth.smooth_ece_of(event)
        return Measure(float(estimate), values, cells, smooth.GRID + 1, smooth.smoothed_error)
    if name == "utility":
        cells = binned.bin_index(probability, None, _UTILITY_CELLS, "mass")
        return Measure(worst_interval(*event).error, values, cells, _UTILITY_CELLS, _widest_swing)
    raise InputError(
        f"no calibration measure is called {name!r}; choose from {', '.join(CALIBRATION_MEASURES)}"
        f" (a bootstrap also takes {', '.join(ROW_SCORES)})"
    )


def _widest_swing(shares: np.ndarray) -> np.ndarray:
    return np.ptp(np.cumulative_sum(shares, axis=-1, include_initial=True), axis=-1)
