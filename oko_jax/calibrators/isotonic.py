"""Isotonic calibrators: IRM (one curve), IROvA (a curve for each class) and IROvA-TS."""

from typing import NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.calibrators.sample import Sample
from oko_jax.calibrators.temperature import fit_ts_by_brier
from oko_jax.metrics.inputs import Scores
from oko_jax.threads import in_threads

_TIE_BREAK = 1e-9
_ROUNDING = 4e-15  # probabilities this close, in ratio, are a tie that a softmax has split
_UNIFORM_SHARE = 2.0**-22  # the least that keeps a float32 probability off both 0 and 1


class Isotonic(NamedTuple):
    """Piecewise linear curves, stored end to end: one for all classes, or one for each."""

    knots: np.ndarray
    levels: np.ndarray
    ends: np.ndarray  # where each curve ends in `knots`
    uniform_share: float = _UNIFORM_SHARE

    def __call__(self, scores: Scores) -> Scores:
        probs = scores.probs()
        xp = arrays.namespace(probs)
        if len(self.ends) == 1:
            mapped = xp.interp(probs.T, self.knots, self.levels).T
        else:
            starts = [0, *self.ends[:-1].tolist()]
            curves = zip(probs.T, starts, self.ends.tolist(), strict=True)
            columns = [xp.interp(p, self.knots[a:b], self.levels[a:b]) for p, a, b in curves]
            mapped = xp.asarray(columns).T
        mapped += _TIE_BREAK * probs
        mapped *= ((1 - self.uniform_share) / arrays.row_sum(mapped))[:, None]
        mapped += self.uniform_share / probs.shape[1]
        return Scores(mapped, are_logits=False)


def fit_irm(sample: Sample) -> Sample:
    probs = sample.probs()
    positives = arrays.take_columns(probs, sample.labels)
    weights = sample.weights if sample.is_weighted else None
    knots, levels = _curve(probs.ravel(), weights, positives, weights)
    return sample.then(Isotonic(knots, levels, np.array([len(knots)])))


def fit_irova(sample: Sample) -> Sample:
    return sample.then(one_versus_all(sample))


def fit_irova_ts(sample: Sample) -> Sample:
    return fit_irova(fit_ts_by_brier(sample))


def one_versus_all(sample: Sample) -> Isotonic:
    probs = sample.probs(order="F")
    small_labels = sample.labels.astype(np.min_scalar_type(sample.classes))  # sorted by radix
    counts = np.bincount(sample.labels, minlength=sample.classes)
    members = np.split(np.argsort(small_labels, kind="stable"), counts.cumsum()[:-1])

    def curve(label: int) -> tuple[np.ndarray, np.ndarray]:
        column, rows = probs[:, label], members[label]
        if sample.is_weighted:
            return _curve(column, sample.weights, column[rows], sample.weights[rows])
        return _curve(column, None, column[rows], None)

    classes = range(sample.classes)
    is_long = len(probs) > 10_000  # shorter sorts spend their time waiting for the interpreter
    curves = in_threads(curve, classes) if is_long else list(map(curve, classes))
    knots, levels = zip(*curves, strict=True)
    return Isotonic(np.concatenate(knots), np.concatenate(levels), np.cumsum([*map(len, knots)]))


def _curve(
    values: np.ndarray,
    row_weights: np.ndarray | None,
    positives: np.ndarray,
    positive_weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The knots and levels of the isotonic fit to 0/1 outcomes. `values` is sorted in place.

    A level can only rise at a positive, so all that lies between two positives is pooled at once.
    Each of `row_weights` covers an equal run of `values`.
    """
    from scipy.optimize import isotonic_regression

    rises = np.sort(positives)
    lowest_equal = rises * (1 - _ROUNDING)
    firsts = np.flatnonzero(lowest_equal > np.concatenate([[-1], rises[:-1]]))
    if row_weights is None or positive_weights is None:
        hits = np.diff(firsts, append=len(rises))
    else:
        hits = np.add.reduceat(positive_weights[positives.argsort()], firsts)
        between = _weight_between(lowest_equal[firsts], values, row_weights)
    values.sort()
    starts = values.searchsorted(lowest_equal[firsts])
    if not len(starts) or starts[0] > 0:
        starts, hits = np.concatenate([[0], starts]), np.concatenate([[0], hits])
    edges = np.concatenate([starts, [len(values)]])
    totals = edges[1:] - starts if row_weights is None else between[-len(starts) :]
    fit = isotonic_regression(hits / totals, weights=totals)
    bounds = edges[fit.blocks]
    knots = np.column_stack([values[bounds[:-1]], values[bounds[1:] - 1]]).ravel()
    return knots, fit.x[fit.blocks[:-1]].repeat(2)


def _weight_between(cuts: np.ndarray, values: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """The total weight of the values below the first cut, and from each cut to the next."""
    by_row = values.reshape(len(row_weights), -1)

    def totals(rows: slice) -> np.ndarray:
        spans = cuts.searchsorted(by_row[rows].ravel(), side="right")
        return np.bincount(spans, row_weights[rows].repeat(by_row.shape[1]), len(cuts) + 1)

    return np.sum(arrays.over_blocks(totals, by_row), axis=0)
