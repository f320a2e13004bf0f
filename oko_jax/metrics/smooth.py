"""Smooth ECE (Błasiok and Nakkiran, 2024): a calibration error that chooses its own bandwidth."""

from typing import Any

import numpy as np

from oko_jax.arrays import Array, namespace, scalar, sum_by, widen
from oko_jax.metrics.forecasts import Forecasts, forecasts

GRID = 1000
_BISECTIONS = 10
_SMALLEST_BANDWIDTH = 0.001
_LOG_DAMPING = -((np.pi * np.arange(GRID + 1)) ** 2) / 2
_NEGLIGIBLE_LOG = -60.0  # stopping here avoids subnormal numbers, which are slow


def smooth_ece(
    probs: Any, labels: Any, *, of_class: int | None = None, sample_weight: Any = None
) -> float:
    """Smooth ECE of the top label, or of the probability of `of_class`."""
    return scalar(smooth_ece_of(forecasts(probs, labels, sample_weight, of_class)))


def smooth_ece_of(event: Forecasts) -> Array:
    position, residuals = widen(event.probability) * GRID, event.residuals()
    left = namespace(position).minimum(position.astype(int), GRID - 1)
    to_right = residuals * (position - left)
    nodes = sum_by(left, residuals - to_right, GRID + 1) + sum_by(left + 1, to_right, GRID + 1)
    return smoothed_error(nodes / event.total_weight)


def smoothed_error(nodes: Array) -> Array:
    """Smooth ECE from the shares [..., GRID + 1] of the mean residual at evenly spaced nodes."""
    xp = namespace(nodes)
    # Reflection at 0 and 1 lays each end node on itself, which doubles it.
    first, inner, last = nodes[..., :1], nodes[..., 1:-1], nodes[..., -1:]
    spectrum = xp.fft.rfft(xp.concatenate([2 * first, inner, 2 * last, inner[..., ::-1]], axis=-1))

    def error_at(bandwidth: Array) -> Array:
        damping = xp.exp(xp.maximum(bandwidth[..., None] ** 2 * _LOG_DAMPING, _NEGLIGIBLE_LOG))
        return abs(xp.fft.irfft(spectrum * damping)).sum(axis=-1) / 2

    low, high = xp.zeros(nodes.shape[:-1]), xp.ones(nodes.shape[:-1])
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_narrow = (middle < _SMALLEST_BANDWIDTH) | (middle < error_at(middle))
        low, high = xp.where(too_narrow, middle, low), xp.where(too_narrow, high, middle)
    return error_at(high)
