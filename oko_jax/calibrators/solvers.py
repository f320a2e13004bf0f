"""Two minimisers that spend as few sweeps over the data as they can.

SciPy's take no preconditioner and no second derivative within a bracket, which is
where the speed comes from.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

Preconditioner = Callable[[np.ndarray], np.ndarray]

_MAX_NEWTON_STEPS = 100
_MAX_ITERATIONS = 500
_MEMORY = 20
_MAX_BACKTRACKS = 30
_REFRESH_AT = (12, 24, 48, 96, 192, 384)


def minimise_scalar(
    derivatives: Callable[[float], tuple[float, float]],
    start: float,
    low: float,
    high: float,
    tolerance: float = 1e-4,
) -> float:
    """A local minimum in [low, high], by Newton steps that bisection keeps inside a bracket.

    `derivatives` gives the slope and curvature. The last step is shorter than `tolerance`,
    so the error is about its square.
    """
    point, reach = start, 1.0
    left, right = -np.inf, np.inf
    for _ in range(_MAX_NEWTON_STEPS):
        slope, curvature = derivatives(point)
        if slope == 0:
            break
        left, right = (left, point) if slope > 0 else (point, right)
        if abs(slope) < reach * curvature:
            step = -slope / curvature
        else:
            step, reach = -np.copysign(reach, slope), min(2 * reach, 4.0)
        target = min(max(point + step, low), high)
        if abs(target - point) < tolerance:
            return float(target)
        point = target if left < target < right else (left + right) / 2
        if right - left < tolerance**2:
            break
    return float(point)


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    preconditioner_at: Callable[[np.ndarray], Preconditioner],
    tolerance: float,
    noise: float,
    is_unbounded: Callable[[], bool],
) -> np.ndarray:
    """L-BFGS on a convex loss, from an approximate inverse Hessian that is refreshed now and then.

    It stops when the loss is expected to fall by less than `tolerance`, or `is_unbounded` says that
    the optimum lies at infinity. A loss, or a rise, of up to `noise` is rounding.
    """
    point, precondition = start, preconditioner_at(start)
    loss, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for iteration in range(_MAX_ITERATIONS):
        if iteration in _REFRESH_AT:
            precondition = preconditioner_at(point)
        direction = -_inverse_hessian_times(gradient, history, precondition)
        slope = _dot(gradient, direction)
        if loss < noise or is_unbounded() or not slope < 0:
            break
        # One sharply curved step can make the history too timid, so the preconditioner must agree.
        if -slope < tolerance and _dot(gradient, precondition(gradient)) < 4 * tolerance:
            break
        length = 1.0
        for _ in range(_MAX_BACKTRACKS):
            new_loss, new_gradient = objective(point + length * direction)
            if new_loss <= loss + 1e-4 * length * slope + noise:
                break
            parabola = -slope * length / (2 * (new_loss - loss - slope * length))
            length *= min(0.5, max(0.1, parabola))
        else:
            break
        step, change = length * direction, new_gradient - gradient
        if (bend := _dot(step, change)) > 0:
            history.append((step, change, bend))
        point, loss, gradient = point + step, new_loss, new_gradient
    return point


def _inverse_hessian_times(
    gradient: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
    precondition: Preconditioner,
) -> np.ndarray:
    result, shares = gradient.copy(), []
    for step, change, bend in reversed(history):
        shares.append(_dot(step, result) / bend)
        result -= shares[-1] * change
    result = precondition(result)
    if history:
        _, change, bend = history[-1]
        result *= bend / _dot(change, precondition(change))
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        result += (share - _dot(change, result) / bend) * step
    return result


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.vdot(left, right))
