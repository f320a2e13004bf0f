"""CORD on a sample's calibrated rows, a block at a time."""

import numpy as np

from oko_jax import arrays
from oko_jax.calibrators.cord import Doubts, block_doubts, fit_cord_to_doubts
from oko_jax.calibrators.sample import Sample


def fit_eta(sample: Sample) -> float:
    def doubts(rows: slice) -> Doubts:
        return block_doubts(sample.raw(rows).probs(), sample.current(rows).probs())

    every_row = Doubts(*arrays.join_blocks(sample.over_rows(doubts)))
    return float(fit_cord_to_doubts(every_row, sample.weights if sample.is_weighted else None).eta)


def changed_rows(sample: Sample) -> np.ndarray:
    """[N]: whether the sample's steps change each row's top-1."""

    def changed(rows: slice) -> np.ndarray:
        before, after = sample.scores.values[rows], sample.current(rows).values
        return arrays.row_argmax(before) != arrays.row_argmax(after)

    return np.concatenate(sample.over_rows(changed))
