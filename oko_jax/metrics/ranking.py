"""How well one class's probability ranks its rows above the others, computed on the host."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from oko_jax.errors import InputError
from oko_jax.metrics.forecasts import forecasts
from oko_jax.metrics.inputs import probs_matrix


class _Side(NamedTuple):
    """The positive or the negative rows, by rising score."""

    scores: np.ndarray
    weights: np.ndarray | None

    @property
    def total(self) -> float:
        return len(self.scores) if self.weights is None else self.weights.sum()

    def weight_below(self, thresholds: np.ndarray, with_ties: bool = False) -> np.ndarray:
        count = np.searchsorted(self.scores, thresholds, side="right" if with_ties else "left")
        if self.weights is None:
            return count
        return np.cumulative_sum(self.weights, include_initial=True)[count]


def auroc(
    probs: Any, labels: Any, *, of_class: int | None = None, sample_weight: Any = None
) -> float:
    """Area under the ROC curve of class 1 of two, or of `of_class` against the rest."""
    positive, negative = _sides(probs, labels, of_class, sample_weight)
    if not (positive.total and negative.total):
        return _undefined("AUROC needs both positive and negative rows")
    beaten = negative.weight_below(positive.scores) + negative.weight_below(positive.scores, True)
    return float(np.average(beaten, weights=positive.weights) / 2 / negative.total)


def average_precision(
    probs: Any, labels: Any, *, of_class: int | None = None, sample_weight: Any = None
) -> float:
    """The mean, over positive rows, of the precision with that row's score as the threshold."""
    positive, negative = _sides(probs, labels, of_class, sample_weight)
    if not positive.total:
        return _undefined("average precision needs a positive row")
    # Negated scores count from the top, where subtracting from a total would lose small weights.
    positive, negative = (
        _Side(-scores[::-1], None if weights is None else weights[::-1])
        for scores, weights in (positive, negative)
    )
    found = positive.weight_below(positive.scores, with_ties=True)
    false_alarms = negative.weight_below(positive.scores, with_ties=True)
    return float(np.average(found / (found + false_alarms), weights=positive.weights))


def _sides(
    probs: Any, labels: Any, of_class: int | None, sample_weight: Any
) -> tuple[_Side, _Side]:
    matrix = probs_matrix(probs)
    if of_class is None and matrix.shape[1] != 2:
        raise InputError(f"probs has {matrix.shape[1]} classes; name the positive one by of_class=")
    event = forecasts(matrix, labels, sample_weight, 1 if of_class is None else of_class).on_host()

    def side(chosen: np.ndarray) -> _Side:
        if event.weights is None:
            return _Side(np.sort(event.probability.compress(chosen)), None)
        rows = np.flatnonzero(chosen & (event.weights > 0))
        rows = rows[event.probability[rows].argsort()]
        return _Side(event.probability[rows], event.weights[rows])

    return side(event.happened), side(~event.happened)


def _undefined(reason: str) -> float:
    warnings.warn(f"{reason}, so it is NaN", stacklevel=3)
    return math.nan
