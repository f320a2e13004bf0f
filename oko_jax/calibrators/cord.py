"""CORD (Kim, Chung and Jang): repair any calibrator's output so that no top-1 prediction changes.

The original top class gets a new probability s, and the other classes share 1 - s in the
calibrator's proportions. The code works with 1 - s, called the doubt, because float32 can hold a
doubt of 1e-12 but not a confidence of 1 - 1e-12.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, namespace
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_probs, check_weights, probs_matrix, scan_probs

_MARGIN = 1e-12  # keeps the top class from a tie, and from certainty
_UNIFORM_SHARE = 1e-10  # mixed into rows that hold a zero
_FLOAT32_MARGIN = 2 * float(np.finfo(np.float32).eps)


class Doubts(NamedTuple):
    """Per row, [N]: the probability that the original top class is wrong."""

    calibrated: Array  # according to the calibrator
    preferred: Array  # the same, or its mean with the original's if the calibrator changed class
    limit: Array  # the most that leaves the class on top


class Cord(NamedTuple):
    """A fitted repair. A negative `eta` lowers every confidence, and 0 shifts none."""

    eta: float

    def repair(self, original: Any, calibrated: Any, dtype: Any = None) -> Array:
        """[N, C] probabilities near `calibrated` whose strict top class is that of `original`.

        Host arrays give float64 and device arrays JAX's default float, unless `dtype` is set.
        Ask for the dtype here: a later cast can turn a narrow lead into a tie.
        """
        return _repair(partial(_shifted_doubt, self.eta), original, calibrated, dtype)


def fit_cord(original: Any, calibrated: Any, sample_weight: Any = None) -> Cord:
    """Fit the repair on [N, C] probabilities before and after calibration. It needs no labels.

    On these rows, repair keeps the mean probability that the calibrator gives the original top
    class, as far as that class can stay on top. Fitting runs on the host, outside `jit`.
    """
    original, calibrated = map(np.asarray, _check_shapes(original, calibrated))
    top, confidence = _scan_original(original)
    weights = check_weights(sample_weight, len(top))
    parts = scan_probs(
        lambda *block: _Rivals(*block).doubts, calibrated, top, confidence, name="calibrated"
    )
    return fit_cord_to_doubts(Doubts(*arrays.join_blocks(parts)), weights)


def minimal_repair(original: Any, calibrated: Any, dtype: Any = None) -> Array:
    """Ablation: raise the original top class just enough to lead, and touch no other row."""
    return _repair(lambda doubts: doubts.calibrated, original, calibrated, dtype)


def independent_repair(original: Any, calibrated: Any, dtype: Any = None) -> Array:
    """Ablation: CORD with eta = 0, so that no row makes up for the confidence another gains."""
    return Cord(0.0).repair(original, calibrated, dtype)


def protect_top1(probs: Array, top: Array, dtype: Any) -> Array:
    """A copy of [N, C] `probs` in `dtype`, in which class `top[i]` is row i's strict maximum.

    This mends ties that rounding made, and checks nothing. The lead is a little more than one
    float, so that it outlasts renormalising the row.
    """
    xp = namespace(probs, top)
    result = xp.array(probs, dtype=dtype)
    leader = arrays.take_columns(result, top)
    margin = _MARGIN if result.dtype == np.float64 else _FLOAT32_MARGIN
    if xp is np and np.count_nonzero(result >= (leader * (1 - 2 * margin))[:, None]) == len(result):
        return result  # as nearly always, no rival comes close
    result = arrays.with_columns(result, top, 0)
    rival = arrays.row_max(result)
    lead = xp.maximum(xp.nextafter(rival, xp.ones_like(rival)), rival * (1 + margin))
    return arrays.with_columns(result, top, xp.maximum(leader, lead.astype(result.dtype)))


def block_doubts(original: Array, calibrated: Array) -> Doubts:
    """All that fitting needs from one block of checked rows."""
    return _Rivals(calibrated, *_top_class(original)).doubts


def fit_cord_to_doubts(doubts: Doubts, weights: Array | None = None) -> Cord:
    """Solve for the eta, nearest to 0, at which the mean doubt is the calibrator's."""
    if weights is not None:
        weights = np.asarray(weights)
        doubts, weights = Doubts(*(part[weights > 0] for part in doubts)), weights[weights > 0]
    target = arrays.weighted_mean(doubts.calibrated, weights)

    def excess(eta: float) -> float:
        def doubt(preferred: Array, limit: Array) -> Array:
            return _tilt(eta, preferred[:, 0]).clip(_MARGIN, limit)

        every_row = arrays.map_blocks(doubt, doubts.preferred[:, None], doubts.limit)
        return float(arrays.weighted_mean(every_row, weights) - target)

    at_zero = excess(0.0)
    if at_zero == 0:
        return Cord(0.0)
    # From this eta on, every row sits at the bound towards which it was moving.
    bound = doubts.limit if at_zero < 0 else _MARGIN
    reaches_bound = (doubts.preferred - bound) / (bound * (1 - bound))
    last = float(reaches_bound.min(initial=0) if at_zero < 0 else reaches_bound.max(initial=0))
    if np.sign(excess(last)) != -np.sign(at_zero):
        return Cord(last)
    from scipy.optimize import brentq  # slow to import, and repair does not need it

    return Cord(brentq(excess, 0.0, last, xtol=1e-15, maxiter=500))


def repair_block(eta: Array, original: Array, calibrated: Array) -> Array:
    """`Cord(eta).repair` for one block of checked rows, in working precision."""
    return _repair_rows(partial(_shifted_doubt, eta), None, calibrated, *_top_class(original))


class _Rivals:
    """One block of calibrated rows, as seen from the original top class."""

    def __init__(self, calibrated: Array, top: Array, confidence: Array) -> None:
        xp = namespace(calibrated, top)
        calibrated = arrays.for_row_reductions(calibrated)
        keeps_top = arrays.row_argmax(calibrated) == top
        share = _uniform_share(calibrated)
        probs = xp.array(calibrated, dtype=float)
        # Without a zero the sum below is positive, and every label has a finite loss.
        if xp is not np or share.any():
            probs *= (1 - share)[:, None]
            probs += (share / probs.shape[1])[:, None]
        self.probs = arrays.with_columns(probs, top, 0)
        doubt = arrays.row_sum(self.probs)
        self.doubts = Doubts(
            calibrated=doubt,
            preferred=xp.where(keeps_top, doubt, (doubt + (1 - confidence)) / 2).clip(0, 1),
            limit=doubt / (doubt + arrays.row_max(self.probs)) - _MARGIN,
        )


def _repair(choose: Callable[[Doubts], Array], original: Any, calibrated: Any, dtype: Any) -> Array:
    original, calibrated = _check_shapes(original, calibrated)
    top, confidence = _scan_original(original)
    calibrated = check_probs(calibrated, "calibrated")
    return arrays.map_blocks(partial(_repair_rows, choose, dtype), calibrated, top, confidence)


def _repair_rows(
    choose: Callable[[Doubts], Array], dtype: Any, calibrated: Array, top: Array, confidence: Array
) -> Array:
    rivals = _Rivals(calibrated, top, confidence)
    doubt = choose(rivals.doubts).clip(_MARGIN, rivals.doubts.limit)
    probs = rivals.probs
    probs *= (doubt / rivals.doubts.calibrated)[:, None]
    probs = arrays.with_columns(probs, top, 1 - doubt)
    dtype = probs.dtype if dtype is None else dtype
    return probs if probs.dtype == dtype == np.float64 else protect_top1(probs, top, dtype)


def _check_shapes(original: Any, calibrated: Any) -> tuple[Array, Array]:
    original = probs_matrix(original, "original")
    calibrated = probs_matrix(calibrated, "calibrated")
    if original.shape != calibrated.shape:
        raise InputError(
            f"original has shape {original.shape} but calibrated has shape {calibrated.shape}; "
            "they must be the same rows before and after calibration"
        )
    return original, calibrated


def _scan_original(original: Array) -> tuple[Array, Array]:
    return arrays.join_blocks(scan_probs(_top_class, original, name="original"))


def _top_class(original: Array) -> tuple[Array, Array]:
    original = arrays.for_row_reductions(original)
    confidence, top = arrays.row_top(original)
    share = _uniform_share(original)
    return top, arrays.widen(confidence) * (1 - share) + share / original.shape[1]


def _uniform_share(probs: Array) -> Array:
    xp = namespace(probs)
    # A subnormal number counts as a zero: dividing by it overflows.
    tiny = xp.finfo(xp.result_type(float)).tiny
    if xp is np and probs.min() >= tiny:
        return np.zeros(len(probs))
    return xp.where(probs.min(axis=1) < tiny, _UNIFORM_SHARE, 0.0)


def _shifted_doubt(eta: Array, doubts: Doubts) -> Array:
    return _tilt(eta, doubts.preferred)


def _tilt(eta: Array, preferred: Array) -> Array:
    """The root t in [0, 1] of preferred - t = eta t (1 - t), in the form that does not cancel."""
    xp = namespace(eta, preferred)
    slope = 1 + eta
    spread = xp.sqrt((2 * preferred - slope) ** 2 + 4 * preferred * (1 - preferred)) + abs(slope)
    root = xp.where(slope >= 0, 2 * preferred / spread, spread / (-2 * xp.minimum(eta, -1)))
    return xp.where(eta == 0, preferred, root)
