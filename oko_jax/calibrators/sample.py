"""The labelled rows that a calibrator is fitted on, and the blocks that its solver sweeps."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from oko_jax import arrays
from oko_jax.calibrators.steps import Step, run_steps, widened
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import Scores
from oko_jax.threads import in_threads

# A float32 gradient misplaces an optimum by about 1e-7, which costs about 1e-14 in loss.
# Below this size the saving is not worth even that.
_FLOAT32_FROM_CELLS = 2**15
_SWEEP_CELLS = 2**17
_CLASS_MAJOR_UP_TO = 256
_ROWS_FOR_A_START = 2000
_LOWEST_EXPONENT = -60.0  # below this, products become subnormal, which is slow


class Block(NamedTuple):
    values: np.ndarray  # [B, C], contiguous in either order
    label_cells: np.ndarray  # [B], where each row's label lies in memory
    weights: np.ndarray  # [B] float64; they sum to 1 over all blocks

    def at_labels(self, matrix: np.ndarray) -> np.ndarray:
        """Each row's entry for its label, from a matrix laid out like `values`."""
        return matrix.ravel("K").take(self.label_cells)

    def total(self, per_row: np.ndarray) -> float:
        """This block's part of the weighted mean."""
        return np.einsum("i,i->", self.weights, per_row.astype(float, copy=False))


class Sample(NamedTuple):
    """Checked rows of positive weight, seen through the steps that were fitted so far."""

    scores: Scores
    labels: np.ndarray
    weights: np.ndarray  # they sum to 1
    size: float  # how many rows they are worth
    is_weighted: bool
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, scores: Scores, labels: np.ndarray, weights: np.ndarray | None) -> "Sample":
        rows = len(labels)
        if weights is None:
            return cls(scores, labels, np.full(rows, 1 / rows), rows, is_weighted=False)
        if not weights.all():
            kept = weights > 0
            return cls.of(scores._replace(values=scores.values[kept]), labels[kept], weights[kept])
        return cls(scores, labels, weights / weights.sum(), rows_worth(weights), is_weighted=True)

    @property
    def classes(self) -> int:
        return self.scores.values.shape[1]

    def then(self, *steps: Step) -> "Sample":
        return self._replace(steps=self.steps + steps)

    def thinned(self) -> "Sample":
        """Evenly spaced rows, enough for a starting point."""
        stride = slice(None, None, 1 + len(self.labels) // _ROWS_FOR_A_START)
        scores, weights = (
            self.scores._replace(values=self.scores.values[stride]),
            self.weights[stride],
        )
        return self._replace(
            scores=scores, labels=self.labels[stride], weights=weights / weights.sum()
        )

    def raw(self, rows: slice) -> Scores:
        return widened(self.scores.values[rows], self.scores.are_logits)

    def current(self, rows: slice) -> Scores:
        return run_steps(self.steps, self.raw(rows))

    def over_rows(self, function: Callable[[slice], Any], least_rows: int = 1) -> list[Any]:
        cells = max(_SWEEP_CELLS, least_rows * self.classes)
        return arrays.over_blocks(function, self.scores.values, cells)

    def probs(self, order: Any = "C") -> np.ndarray:
        """The current probabilities, whole and in float64."""
        probs = np.empty(self.scores.values.shape, order=order)
        self.over_rows(lambda rows: probs.__setitem__(rows, self.current(rows).probs()))
        return probs

    def blocks(self, features: Callable[[Scores], np.ndarray], least_rows: int = 1) -> list[Block]:
        """`features` of the current scores, stored so that a sweep stays in cache."""
        values, are_logits = self.scores
        dtype = np.float32 if values.size >= _FLOAT32_FROM_CELLS else np.float64
        order: Any = "F" if self.classes <= _CLASS_MAJOR_UP_TO else "C"

        def build(rows: slice) -> Block:
            block = np.asarray(values[rows], np.promote_types(values.dtype, dtype), order)
            scores = Scores(block, are_logits)
            if self.steps:
                scores = run_steps(self.steps, widened(*scores))
            table = np.asarray(features(scores), dtype, order)
            labels, index = self.labels[rows], np.arange(len(table))
            cells = labels * len(table) + index if order == "F" else index * self.classes + labels
            return Block(table, cells, self.weights[rows])

        return self.over_rows(build, least_rows)


def rows_worth(weights: np.ndarray) -> float:
    """Whole weights count as repeats. Others are relative, and worth Kish's effective size."""
    total = weights.sum()
    return float(total if (weights % 1 == 0).all() else 1 / np.square(weights / total).sum())


def check_amount(value: Any, name: str) -> float:
    """A setting such as a penalty or a tolerance."""
    if not isinstance(value, int | float | np.number) or not 0 <= value < np.inf:
        raise InputError(f"{name} must be a finite number of 0 or more, not {value!r}")
    return float(value)


def sweep(function: Callable[[Block], Sequence[Any]], blocks: Sequence[Block]) -> list[Any]:
    """The float64 totals, over all blocks, of the numbers or arrays that `function` gives."""
    parts = in_threads(function, blocks)
    return [np.add.reduce(column, dtype=float) for column in zip(*parts, strict=True)]


def one_blas_thread() -> AbstractContextManager[Any]:
    """For sweeps that multiply matrices: BLAS's own threads would spin and starve the sweep's."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)


def exp_in_place(shifted: np.ndarray) -> np.ndarray:
    """Overwrite logits whose rows peak at 0 with their exponentials."""
    shifted.clip(_LOWEST_EXPONENT, 0.0, out=shifted)
    return np.exp(shifted, out=shifted)


def softmax_in_place(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(axis=1, keepdims=True)
    logits /= arrays.row_sum(exp_in_place(logits))[:, None]
    return logits


def nll_in_place(logits: np.ndarray, block: Block) -> np.ndarray:
    """Each row's NLL. `logits` is overwritten by the gradient of the weighted mean."""
    logits -= logits.max(axis=1, keepdims=True)
    at_labels = block.at_labels(logits)
    totals = arrays.row_sum(exp_in_place(logits))
    weights = block.weights.astype(logits.dtype)
    logits *= (weights / totals)[:, None]
    logits.ravel("K")[block.label_cells] -= weights
    return np.log(totals) - at_labels
