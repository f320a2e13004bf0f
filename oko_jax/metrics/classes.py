"""Results for each class: recall, and how often it occurred against how often it was expected."""

from typing import Any, NamedTuple

from oko_jax import arrays
from oko_jax.arrays import Array, namespace, scalar, sum_by
from oko_jax.metrics.inputs import labelled_matrix, scan_probs
from oko_jax.metrics.scores import row_hits


class ClassCounts(NamedTuple):
    """[C] each. If calibrated, `observed - expected` has mean 0 and standard deviation `spread`."""

    observed: Array
    expected: Array
    spread: Array


def per_class_recall(probs: Any, labels: Any, *, sample_weight: Any = None) -> Array:
    """[C]: the accuracy on each class's own rows; NaN for a class that has none."""
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    xp, classes = namespace(matrix), matrix.shape[1]

    def tally(block: Array, true: Array, weight: Array | None) -> Array:
        return sum_by(2 * true + row_hits(block, true), weight, 2 * classes)

    first, *others = scan_probs(tally, matrix, labels, weights)
    wrong, right = sum(others, first).reshape(classes, 2).T
    counts = wrong + right
    recall = right / xp.where(counts > 0, counts, xp.nan)
    # A bin drops a label that is out of range, and with it the NaN that `jit` has for an error.
    return recall + 0 * xp.sum(weights) if arrays.is_traced(weights) else recall


def balanced_accuracy(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """The mean recall of the classes that occur."""
    recall = per_class_recall(probs, labels, sample_weight=sample_weight)
    xp = namespace(recall)
    occurs = ~xp.isnan(recall)  # `nanmean` would take a fifth of the time on small inputs
    return scalar(xp.where(occurs, recall, 0).sum() / occurs.sum())


def class_counts(probs: Any, labels: Any, *, sample_weight: Any = None) -> ClassCounts:
    """Each class's count among the labels, beside the sum of its probabilities."""
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    xp = namespace(matrix)

    def moments(block: Array, weight: Array | None) -> Array:
        block = arrays.widen(block)
        mass = block if weight is None else block * weight[:, None]
        against = 1 - block if weight is None else weight[:, None] - mass
        return xp.stack([mass.sum(axis=0), arrays.row_dot(mass.T, against.T)])

    expected, variance = xp.stack(scan_probs(moments, matrix, weights)).sum(axis=0)
    observed = sum_by(labels, weights, matrix.shape[1])
    return ClassCounts(observed, expected, xp.sqrt(xp.maximum(variance, 0)))
