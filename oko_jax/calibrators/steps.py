"""What a fitted calibrator is made of: steps, each a map from a block of scores to new scores."""

import math
from collections.abc import Iterable
from typing import Any, Protocol

from oko_jax import arrays
from oko_jax.arrays import Array, is_traced, namespace
from oko_jax.metrics.inputs import Scores

_ZERO_DEPTH = -math.log(1e-30)
# For a class that is ruled out, people write or add -1e9, and frameworks the lowest float.
MASK_DEPTH = 0.999e9
_OVERFLOW_DEPTH = 1e15


class Step(Protocol):
    """A NamedTuple of numbers and arrays. Its field names are part of the saved format."""

    def __call__(self, scores: Scores) -> Scores: ...

    def _asdict(self) -> dict[str, Any]: ...


def run_steps(steps: Iterable[Step], scores: Scores) -> Scores:
    for step in steps:
        scores = step(scores)
    return scores


def widened(block: Array, are_logits: bool) -> Scores:
    """A block of scores in the precision and layout that steps work in."""
    return Scores(arrays.widen(arrays.for_row_reductions(block)), are_logits)


def finite_logits(scores: Scores, mask_depth: float = MASK_DEPTH) -> Array:
    """The logits, or the logs of the probabilities, in the precision given.

    An exact zero or a masked logit counts as 1e-30 of the row's largest entry, or less if the row
    holds smaller entries, so no other value is altered and the order is kept.
    """
    values, xp = scores.values, namespace(scores.values)
    zero = -mask_depth if scores.are_logits else 0
    if not is_traced(values) and values.min() > zero:
        return values if scores.are_logits else xp.log(values)
    top = arrays.row_max(values)[:, None]
    is_zero = values <= zero
    if scores.are_logits:  # beside a top logit of its own order, a huge one is no mask
        is_zero &= values / 1000 < -abs(top)
    logits = xp.where(is_zero, top, values)
    if not scores.are_logits:
        logits, top = xp.log(logits), xp.log(top)
    depth = xp.minimum(logits.min(axis=1, keepdims=True) - 1, top - _ZERO_DEPTH)
    return xp.where(is_zero, depth, logits)


def below_top(scores: Scores) -> Array:
    """Finite logits less their row's maximum: the same for logits and their probabilities."""
    logits = finite_logits(scores, _OVERFLOW_DEPTH)  # a temperature can leave a mask as it is
    return logits - arrays.row_max(logits)[:, None]
