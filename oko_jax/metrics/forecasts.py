"""Forecasts of one yes-or-no event, which is what every calibration error looks at."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, join_blocks
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count, labelled_matrix, scan_probs

_MAJORITY = 0.501


class Forecasts(NamedTuple):
    """For each row: the probability given to an event, whether it happened, and the weight."""

    probability: Array
    happened: Array
    weights: Array | None

    @property
    def total_weight(self) -> Array:
        return len(self.probability) if self.weights is None else self.weights.sum()

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def on_host(self) -> "Forecasts":
        weights = None if self.weights is None else np.asarray(self.weights, float)
        return Forecasts(np.asarray(self.probability), np.asarray(self.happened), weights)

    def residuals(self) -> Array:
        """Outcome minus probability, weighted."""
        return self.weighted(self.happened - arrays.widen(self.probability))


def top_label(block: Array, labels: Array) -> tuple[Array, Array]:
    """For checked rows: the largest probability, and whether its class is the label."""
    if not arrays.on_device(block) and not arrays.is_narrow(block):
        # A label with most of the probability is the top class, which spares searching its row.
        confidence = arrays.take_columns(block, labels)
        hit = confidence > _MAJORITY
        (unsure,) = (~hit).nonzero()
        if 2 * len(unsure) < len(block):
            confidence[unsure], top = arrays.row_top(block.take(unsure, axis=0))
            hit[unsure] = top == labels[unsure]
            return confidence, hit
    confidence, top = arrays.row_top(block)
    return confidence, top == labels


def forecasts(probs: Any, labels: Any, sample_weight: Any, of_class: int | None) -> Forecasts:
    """Checked forecasts that the label is `of_class`, or with None, that the top class is right."""
    blocks = scan_forecasts(tuple, probs, labels, sample_weight, of_class)
    probability, happened, weights = zip(*blocks, strict=True)
    joined_weights = None if weights[0] is None else join_blocks(weights)
    return Forecasts(join_blocks(probability), join_blocks(happened), joined_weights)


def scan_forecasts(
    function: Callable[[Forecasts], Any],
    probs: Any,
    labels: Any,
    sample_weight: Any,
    of_class: int | None,
) -> list[Any]:
    """`function` of the `forecasts` of each block of rows."""
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    if of_class is not None and check_count(of_class, "of_class", least=0) >= matrix.shape[1]:
        raise InputError(f"of_class is {of_class}, outside the range 0..{matrix.shape[1] - 1}")

    def visit(block: Array, true: Array, weight: Array | None) -> Any:
        probability, happened = (
            top_label(block, true) if of_class is None else (block[:, of_class], true == of_class)
        )
        return function(
            Forecasts(arrays.namespace(block).minimum(probability, 1), happened, weight)
        )

    return scan_probs(visit, matrix, labels, weights)
