"""Scores that are means over rows: accuracy, NLL, Brier, entropy and changed predictions.

`probs` is [N, C] and `labels` is [N]. Logs are natural, and ties go to the lowest class index.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from oko_jax import arrays
from oko_jax.arrays import Array, join_blocks, namespace, scalar, weighted_mean, widen
from oko_jax.errors import InputError
from oko_jax.metrics.forecasts import top_label
from oko_jax.metrics.inputs import (
    PROBABILITY_FLOOR,
    check_logits,
    check_weights,
    labelled_matrix,
    labels_and_weights,
    probs_matrix,
    scan_probs,
)

RowScore = Callable[[Array, Array], Array]


class ChangedPredictions(NamedTuple):
    """Shares of all rows whose top class changed. They add up to the TPCR."""

    corrected: float
    broken: float
    still_wrong: float


def softmax(logits: Any) -> Array:
    """Probabilities from [N, C] logits, or from one column of log-odds."""
    return arrays.map_blocks(arrays.softmax, check_logits(logits))


def accuracy(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    return _mean(row_hits, probs, labels, sample_weight)


def nll(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Mean negative log-likelihood, with probabilities floored at 1e-12."""
    return _mean(row_nll, probs, labels, sample_weight)


def nll_from_logits(logits: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Mean negative log-likelihood by log-softmax, which needs no floor."""
    matrix = check_logits(logits)
    labels, weights = labels_and_weights(labels, sample_weight, *matrix.shape)
    losses = arrays.map_blocks(row_nll_from_logits, matrix, labels)
    if weights is not None:  # a row of weight 0 may have an infinite loss
        losses = namespace(losses, weights).where(weights > 0, losses, 0)
    return scalar(weighted_mean(losses, weights))


def brier(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Mean squared error summed over classes, in [0, 2]. For two classes scikit-learn halves it."""
    return _mean(row_brier, probs, labels, sample_weight)


def entropies(probs: Any) -> Array:
    """The entropy of each row, in nats."""
    return join_blocks(scan_probs(_row_entropy, probs_matrix(probs)))


def entropy(probs: Any, *, sample_weight: Any = None) -> float:
    """Mean entropy of the predictions, in nats."""
    values = entropies(probs)
    return scalar(weighted_mean(values, check_weights(sample_weight, len(values))))


def relative_cross_entropy(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Mean NLL minus mean entropy: positive if overconfident (Muttenthaler et al., 2024)."""
    return _mean(lambda p, y: row_nll(p, y) - _row_entropy(p), probs, labels, sample_weight)


def cross_entropy_mae(probs: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """|mean NLL - mean entropy| of one run; the OKO paper's MAE is its mean over runs."""
    return abs(relative_cross_entropy(probs, labels, sample_weight=sample_weight))


def tpcr(original: Any, calibrated: Any, *, sample_weight: Any = None) -> float:
    """Top-1 prediction change rate: the share of rows whose most likely class differs."""
    before, after, _ = _top_classes(original, calibrated)
    return scalar(weighted_mean(before != after, check_weights(sample_weight, len(before))))


def tpcr_split(
    original: Any, calibrated: Any, labels: Any, *, sample_weight: Any = None
) -> ChangedPredictions:
    """The TPCR by outcome. Accuracy changes by `corrected - broken`."""
    before, after, classes = _top_classes(original, calibrated)
    labels, weights = labels_and_weights(labels, sample_weight, len(before), classes)
    outcomes = (after == labels, before == labels, (before != labels) & (after != labels))
    return ChangedPredictions(
        *(scalar(weighted_mean((before != after) & outcome, weights)) for outcome in outcomes)
    )


def row_hits(block: Array, labels: Array) -> Array:
    return top_label(block, labels)[1]


def row_nll(block: Array, labels: Array) -> Array:
    xp = namespace(block)
    return -xp.log(xp.maximum(widen(arrays.take_columns(block, labels)), PROBABILITY_FLOOR))


def row_nll_from_logits(block: Array, labels: Array) -> Array:
    shifted = arrays.below_row_max(block)
    own = arrays.take_columns(shifted, labels)
    return namespace(block).log(arrays.row_sum(arrays.overwriting("exp", shifted))) - own


def row_brier(block: Array, labels: Array) -> Array:
    # A float32 block is not widened: its sums of squares are as precise as its sums are to 1.
    own = widen(arrays.take_columns(block, labels))
    squares = arrays.row_squares(block) - 2 * own + 1
    return namespace(block).maximum(squares, 0)


def _row_entropy(block: Array) -> Array:
    def in_cache(rows: Array) -> Array:
        xp, rows = namespace(rows), widen(rows)
        floored = xp.maximum(rows, xp.finfo(rows.dtype).tiny)
        return -arrays.row_dot(rows, arrays.overwriting("log", floored))

    return arrays.map_blocks(in_cache, block)


def _mean(row_score: RowScore, probs: Any, labels: Any, sample_weight: Any) -> float:
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    return scalar(weighted_mean(join_blocks(scan_probs(row_score, matrix, labels)), weights))


def _top_classes(original: Any, calibrated: Any) -> tuple[Array, Array, int]:
    before, after = probs_matrix(original, "original"), probs_matrix(calibrated, "calibrated")
    if before.shape != after.shape:
        raise InputError(f"original has shape {before.shape}, but calibrated has {after.shape}")
    return (
        join_blocks(scan_probs(arrays.row_argmax, before, name="original")),
        join_blocks(scan_probs(arrays.row_argmax, after, name="calibrated")),
        before.shape[1],
    )
