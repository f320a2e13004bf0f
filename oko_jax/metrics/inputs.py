"""The checks on probabilities, logits, labels and sample weights, for the whole project.

The kind of score is declared, never guessed. One column is the score of class 1 out of two.
Under `jit` only shapes can be checked, since the values are not known yet.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, is_traced, namespace, on_device
from oko_jax.errors import InputError

PROBABILITY_FLOOR = 1e-12
_BFLOAT16_ROUNDING = 2**-7
_FOUR_DECIMALS_ROUNDING = 5e-5
_LARGEST_ROUNDING = 0.1
_WEIGHT_RANGE = 1e30  # variances take weights to the fourth power


class RowError(InputError):
    """Bad input in one row. `row` counts from 0, so a reader of files can name the line instead."""

    def __init__(self, name: str, row: int, problem: str) -> None:
        super().__init__(name, int(row), problem)
        self.name, self.row, self.problem = name, int(row), problem

    def __str__(self) -> str:
        return f"{self.name}, row {self.row} (counting from 0): {self.problem}"


class Scores(NamedTuple):
    """Checked [N, C] probabilities or logits, and which of the two they are."""

    values: Array
    are_logits: bool

    def probs(self, rows: slice = slice(None)) -> Array:
        block = self.values[rows]
        return arrays.map_blocks(arrays.softmax, block) if self.are_logits else arrays.widen(block)


def check_scores(*, probs: Any = None, logits: Any = None) -> Scores:
    """Check whichever of the two was given."""
    if (probs is None) == (logits is None):
        raise InputError("give exactly one of probs= and logits=")
    if logits is None:
        return Scores(check_probs(probs), are_logits=False)
    return Scores(check_logits(logits), are_logits=True)


def check_probs(probs: Any, name: str = "probs") -> Array:
    """[N, C] probabilities whose rows sum to 1, as float32 or float64.

    Rows that are off by rounding are renormalised in a copy; clean input is returned as it is.
    """
    matrix = probs_matrix(probs, name)
    if on_device(matrix):
        return _clean_probs(matrix, 0, name)

    def is_clean(rows: slice) -> bool:
        block = matrix[rows]
        return _clean_probs(block, rows.start, name) is block

    if all(arrays.over_blocks(is_clean, matrix, _scan_cells(matrix))):
        return matrix
    return arrays.map_blocks(partial(_clean_probs, first_row=0, name=name), matrix)


def scan_probs(
    function: Callable[..., Any], matrix: Array, *per_row: Array | None, name: str = "probs"
) -> list[Any]:
    """`function(block, *per_row_blocks)` for each checked block of a `probs_matrix`.

    Checking and computing share one pass over memory, and the input is never copied whole.
    """

    def visit(rows: slice) -> Any:
        block = _clean_probs(arrays.for_row_reductions(matrix[rows]), rows.start, name)
        return function(block, *(None if array is None else array[rows] for array in per_row))

    return arrays.over_blocks(visit, matrix, _scan_cells(matrix))


def probs_matrix(probs: Any, name: str = "probs") -> Array:
    """Probabilities as an [N, C] array, with the shape checked but not yet the values."""
    matrix = _matrix(probs, name)
    if matrix.shape[1] > 1:
        return matrix
    positive = _at_least_float32(matrix[:, 0])
    if not is_traced(positive) and not 0 <= positive.min() <= positive.max() <= 1:
        _refuse_bad_probs(np.asarray(positive)[:, None], 0, name)
        positive = positive.clip(max=1)
    return namespace(matrix).stack([1 - positive, positive]).T


def labelled_matrix(
    probs: Any, labels: Any, sample_weight: Any
) -> tuple[Array, Array, Array | None]:
    """A `probs_matrix` with its checked labels and weights, on a device if any of them is."""
    matrix = probs_matrix(probs)
    labels, weights = labels_and_weights(labels, sample_weight, *matrix.shape)
    xp = namespace(matrix, labels, weights)
    return xp.asarray(matrix), xp.asarray(labels), None if weights is None else xp.asarray(weights)


def labels_and_weights(
    labels: Any, sample_weight: Any, rows: int, classes: int
) -> tuple[Array, Array | None]:
    """Under `jit`, a label that is out of range gets a weight of NaN, which reaches the result."""
    labels, weights = check_labels(labels, rows, classes), check_weights(sample_weight, rows)
    if is_traced(labels):
        weights = 1.0 if weights is None else weights
        is_valid = ((labels >= 0) & (labels < classes)) | (weights == 0)
        weights = namespace(labels).where(is_valid, weights, np.nan)
    return labels, weights


def check_logits(logits: Any, name: str = "logits") -> Array:
    """[N, C] logits as float32 or float64. -inf, the log of probability 0, is allowed."""
    matrix = _at_least_float32(_matrix(logits, name))
    if matrix.shape[1] == 1:
        xp = namespace(matrix)
        matrix = xp.concatenate([xp.zeros_like(matrix), matrix], axis=1)
    if is_traced(matrix):
        return matrix

    def check(rows: slice) -> bool:
        block = matrix[rows]
        low, high = block.min(), block.max()
        if not -np.inf < low <= high < np.inf:
            _refuse_bad_logits(np.asarray(block), rows.start, name)
        return bool(low >= 0 and high <= 1 and _sums_to_one(block).all())

    if all(arrays.over_blocks(check, matrix)):
        warnings.warn(
            f"every row of {name} lies in [0, 1] and sums to 1, like probabilities; "
            "if that is what they are, give them as probs",
            stacklevel=2,
        )
    return matrix


def check_labels(labels: Any, rows: int, classes: int, name: str = "labels") -> Array:
    """[N] class indices in 0..classes-1. Booleans, whole floats and one column are accepted."""
    labels = _one_per_row(labels, rows, name)
    if is_traced(labels):
        return labels.astype(int)
    whole = labels.dtype.kind in "biu"
    if not (_all_below(labels, classes) and (whole or (labels % 1 == 0).all())):
        values = np.asarray(labels)
        row = int(np.isin(values, np.arange(classes)).argmin())
        raise RowError(
            name, row, f"label {values[row]} is not a class index in the range 0..{classes - 1}"
        )
    return namespace(labels).asarray(labels, dtype=int)


def check_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Array | None:
    """[N] finite, non-negative weights that are not all 0, in working precision; or None."""
    if sample_weight is None:
        return None
    weights = arrays.widen(_one_per_row(sample_weight, rows, name))
    if is_traced(weights):
        return weights
    if not 0 <= weights.min() <= weights.max() < np.inf:
        values = np.asarray(weights)
        row = int(((values >= 0) & (values < np.inf)).argmin())
        raise RowError(name, row, f"weight {values[row]} is not a finite number of 0 or more")
    largest = float(weights.max())
    if not largest:
        raise InputError(f"{name}: every weight is 0")
    if not 1 / _WEIGHT_RANGE <= largest <= _WEIGHT_RANGE:
        raise InputError(f"{name}: the largest weight is {largest:.3g}; divide them all by it")
    return weights


def check_groups(groups: Any, rows: int) -> np.ndarray:
    """[N] indices from 0, for any names of groups."""
    names = np.asarray(groups)
    if names.shape != (rows,):
        raise InputError(
            f"groups must name one group for each of the {rows} rows, not {names.shape}"
        )
    return np.unique(names.astype(str) if names.dtype == object else names, return_inverse=True)[1]


def check_count(value: Any, name: str, least: int = 1) -> int:
    """A setting that must be a whole number, such as the number of bins."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}")
    return int(value)


def as_numbers(values: Any, name: str) -> Array:
    """Any array-like of real numbers as an array, without a copy where it is one already."""
    if values is None:
        raise InputError(f"{name}: none were given")
    if on_device(values):
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if not np.can_cast(array.dtype, float, "same_kind"):
        found = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InputError(f"{name} must hold real numbers, not {found}")
    return array


def _matrix(values: Any, name: str) -> Array:
    array = as_numbers(values, name)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must have shape (rows, classes), not {array.shape}")
    if array.size == 0:
        missing = "columns" if len(array) else "rows"
        raise InputError(f"{name} is empty: shape {array.shape} has no {missing}")
    return array.reshape(len(array), -1)


def _one_per_row(values: Any, rows: int, name: str) -> Array:
    array = as_numbers(values, name)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must hold one number for each of the {rows} rows, but has shape {array.shape}"
        )
    return array.reshape(rows)


def _all_below(labels: Array, classes: int) -> bool:
    if type(labels) is np.ndarray and labels.dtype == np.int64:
        return labels.view(np.uint64).max() < classes  # in one pass: negatives become huge
    return labels.min() >= 0 and labels.max() < classes


def _at_least_float32(array: Array) -> Array:
    if array.dtype in (np.float32, np.float64):
        return array
    is_half = array.dtype.kind not in "biu" and array.dtype.itemsize < 4
    return array.astype(np.float32 if is_half else float)


def _scan_cells(matrix: Array) -> int:
    """A scan is so quick that, on smaller blocks, threads mostly wait for the interpreter lock."""
    return arrays.BLOCK_CELLS * (2 if arrays.is_narrow(matrix) else 4)


def _rounding_tolerance(classes: int) -> float:
    return min(max(_BFLOAT16_ROUNDING, classes * _FOUR_DECIMALS_ROUNDING), _LARGEST_ROUNDING)


def _sums_to_one(block: Array) -> Array:
    return abs(arrays.row_sum(block) - 1) <= _rounding_tolerance(block.shape[1])


def _clean_probs(block: Array, first_row: int, name: str) -> Array:
    """The block itself if its rows sum to 1, a renormalised copy if they nearly do, or an error."""
    block = _at_least_float32(block)
    xp, classes = namespace(block), block.shape[1]
    # Dividing by a sum that is only floating-point noise would split ties and cross bin edges.
    noise = float(xp.finfo(block.dtype).eps) * (4 + math.sqrt(classes))
    if not is_traced(block):
        if not block.min() >= 0:
            _refuse_bad_probs(np.asarray(block), first_row, name)
        totals = arrays.row_sum(block)
        error = max(1 - totals.min(), totals.max() - 1)
        if error <= noise:
            return block
        if error > _rounding_tolerance(classes):
            _refuse_bad_probs(np.asarray(block), first_row, name)
    totals = arrays.row_sum(arrays.widen(block))
    is_off = abs(totals - 1) > noise
    if not is_traced(block) and not is_off.any():
        return block
    return block / xp.where(is_off, totals, 1).astype(block.dtype)[:, None]


def _refuse_bad_probs(block: np.ndarray, first_row: int, name: str) -> None:
    in_range = (block >= 0) & (block <= 1 + _rounding_tolerance(block.shape[1]))
    good = in_range.all(axis=1)
    if block.shape[1] > 1:
        good &= _sums_to_one(np.where(in_range, block, 0))
    if good.all():
        return
    row = int(good.argmin())
    value = block[row, in_range[row].argmin()]
    if in_range[row].all():
        problem = f"the probabilities sum to {block[row].sum():.6g}, not 1"
    elif not np.isfinite(value):
        problem = f"a probability is {'NaN' if np.isnan(value) else 'infinite'}"
    else:
        negative = "negative, so " if value < 0 else ""
        problem = f"{value:.6g} is {negative}outside [0, 1]; these values may be logits"
    raise RowError(name, first_row + row, problem)


def _refuse_bad_logits(block: np.ndarray, first_row: int, name: str) -> None:
    largest = arrays.row_max(block)
    row = int(np.isfinite(largest).argmin())
    if np.isnan(largest[row]):
        raise RowError(name, first_row + row, "a logit is NaN")
    if np.isinf(largest[row]):
        problem = "a logit is infinite" if largest[row] > 0 else "every logit is -inf"
        raise RowError(name, first_row + row, problem)
