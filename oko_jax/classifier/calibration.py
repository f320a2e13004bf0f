"""Calibrating out-of-fold logits for equally frequent classes."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from oko_jax import arrays

# Standard deviations of the priors. They decide little, except where a few dozen rows without
# an error would drive the temperature to zero.
_LOG_SHARPNESS_SPREAD = 0.5
_SLOPE_SPREAD = 1.0


class Calibration(NamedTuple):
    """softmax(logits / temperature + bias)."""

    temperature: float
    bias: np.ndarray  # [C]

    def probs(self, logits: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(
            arrays.softmax(arrays.widen(logits) / self.temperature + self.bias)
        )


def fit_calibration(logits: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> Calibration:
    """Fit a temperature, and a bias that is one multiple of the log training `counts`.

    Even balanced training favours the classes with more distinct examples; the bias undoes that.
    A class without held-out rows is left out, or the fit would learn that it never occurs.
    """
    offsets = np.log(counts) - np.log(counts).mean()
    present, labels = np.unique(labels, return_inverse=True)
    logits, log_counts = arrays.widen(logits.take(present, axis=1)), offsets[present]
    weights = 1 / np.bincount(labels)[labels]
    weights *= weights.sum() / (weights**2).sum()  # they now add up to the effective sample size
    spreads, rows = np.array([_LOG_SHARPNESS_SPREAD, _SLOPE_SPREAD]), np.arange(len(labels))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpened = np.exp(point[0]) * logits
        log_probs = arrays.log_softmax(sharpened + point[1] * log_counts)
        residuals = np.exp(log_probs)
        residuals[rows, labels] -= 1
        slopes = weights @ np.stack([(residuals * sharpened).sum(1), residuals @ log_counts], 1)
        loss = ((point / spreads) ** 2).sum() / 2 - weights @ log_probs[rows, labels]
        return loss / weights.sum(), (slopes + point / spreads**2) / weights.sum()

    bounds = [(-20, 20), (None, None)]
    sharpness, slope = optimize.minimize(objective, np.zeros(2), jac=True, bounds=bounds).x
    return Calibration(float(np.exp(-sharpness)), slope * offsets)
