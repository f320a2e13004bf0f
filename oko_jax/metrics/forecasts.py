"""Forecasts of one yes-or-no event, which is what every calibration error looks at."""

from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import check_count, labelled_matrix, scan_probs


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


def forecasts(probs: Any, labels: Any, sample_weight: Any, of_class: int | None) -> Forecasts:
    """Checked forecasts that the label is `of_class`, or with None, that the top class is right."""
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    if of_class is not None and check_count(of_class, "of_class", least=0) >= matrix.shape[1]:
        raise InputError(f"of_class is {of_class}, outside the range 0..{matrix.shape[1] - 1}")

    def pick(block: Array, true: Array) -> tuple[Array, Array]:
        probability, event = (
            arrays.row_top(block) if of_class is None else (block[:, of_class], of_class)
        )
        return arrays.namespace(block).minimum(probability, 1), true == event

    probability, happened = arrays.join_blocks(scan_probs(pick, matrix, labels))
    return Forecasts(probability, happened, weights)
