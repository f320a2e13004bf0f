"""Utility calibration: the worst bias of the predicted payoff over any interval of its values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, join_blocks, namespace, take_columns, widen
from oko_jax.errors import InputError
from oko_jax.metrics.forecasts import forecasts
from oko_jax.metrics.inputs import as_numbers, check_probs, labelled_matrix
from oko_jax.metrics.utilities import Utility, expected_payoffs, family_tables, misaligned_family

PayoffFunction = Callable[[Array], Array]
Family = str | Utility | PayoffFunction | Iterable[Utility]
_Payoffs = tuple[Array, Callable[[slice], Array]]  # predicted and realised, as `_scan` takes them

_SUM_ROUNDING = 2e-15  # sums that differ by less are equal but for the order of their terms
_SORT_CELLS = 2**16
_PRODUCT_CELLS = 2**20


class WorstInterval(NamedTuple):
    """Where a utility is predicted worst: rows with a predicted payoff from `low` to `high`.

    `bias` is their realised minus predicted payoff, as a share of all rows; `error` is its size.
    """

    error: Array
    bias: Array
    low: Array
    high: Array


def utility_calibration(
    probs: Any,
    labels: Any,
    family: Family = "top-class",
    count: int = 1000,
    seed: int = 0,
    *,
    sample_weight: Any = None,
) -> Array:
    """One exact error for each utility, in O(N log N) each (Hegazy et al., 2025).

    `family` is one of `FAMILIES`, a `Utility`, several of them, or a function from rows of
    probabilities [n, C] to their payoffs [n, C]. A random family gives `count` draws.
    """
    return worst_intervals(probs, labels, family, count, seed, sample_weight=sample_weight).error


def worst_intervals(
    probs: Any,
    labels: Any,
    family: Family = "top-class",
    count: int = 1000,
    seed: int = 0,
    *,
    sample_weight: Any = None,
) -> WorstInterval:
    """Like `utility_calibration`, with each utility's worst interval and signed bias."""
    if isinstance(family, str) and family == "top-class":
        confidence, hit, weights = forecasts(probs, labels, sample_weight, None)
        return _scan_one(confidence, hit, weights)
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    rows = CheckedRows(check_probs(matrix), labels, weights)
    if callable(family):
        predicted, realised = rows.under_function(family)
        return _scan_one(predicted, realised, weights)
    if not isinstance(family, str):
        return rows.worst_intervals(family if isinstance(family, Iterable) else [family])
    stacks = family_tables(family, matrix.shape[1], count, seed, rows.how_many)
    if family != "misaligned":
        return rows.scan_stacks(stacks)
    distinct, draws = misaligned_family(matrix.shape[1], count, seed)
    return WorstInterval(*(field[draws] for field in rows.worst_intervals(distinct)))


def worst_interval(
    predicted: Array, realised: Array, weights: Array | None = None
) -> WorstInterval:
    """The worst interval of one utility, from unchecked [N] predicted and realised payoffs."""
    found = _scan_one(predicted, realised, weights)
    return WorstInterval(*(arrays.scalar(field[0]) for field in found))


def ecdf(errors: Any) -> tuple[Array, Array]:
    """The errors in rising order, and the share of all errors that are no larger than each."""
    xp = namespace(errors)
    ordered = xp.sort(as_numbers(errors, "errors").ravel())
    return ordered, arrays.shares_at_most(ordered)


def _scan_one(predicted: Array, realised: Array, weights: Array | None) -> WorstInterval:
    xp = namespace(predicted, realised, weights)
    return _scan(widen(xp.asarray(predicted))[None], lambda _: xp.asarray(realised), weights)


def _scan(
    predicted: Array, realised: Callable[[slice], Array], weights: Array | None, tie: float = 0.0
) -> WorstInterval:
    """Worst intervals of [L, N] payoffs: the widest swing of the sorted residuals' running sum.

    `realised` gives the payoffs of a few of the L members, so that they are never held whole.
    """

    def scan(members: slice) -> tuple[Array, ...]:
        return _scan_members(predicted[members], realised(members), weights, tie)

    return WorstInterval(*join_blocks(arrays.over_blocks(scan, predicted, _SORT_CELLS)))


@arrays.fused_on_device
def _scan_members(
    predicted: Array, realised: Array, weights: Array | None, tie: float
) -> tuple[Array, ...]:
    xp = namespace(predicted)
    residuals = realised - predicted
    if weights is not None:
        residuals *= weights
    values, residuals = arrays.sort_by(predicted, residuals)
    sums = xp.cumsum(residuals, axis=1)
    # An interval cannot split a tie: sums inside one become 0, the sum before the first row.
    ends_run = values[:, 1:] - values[:, :-1] > tie
    sums *= xp.concatenate([ends_run, xp.ones((len(values), 1), bool)], axis=1)
    peak_at, trough_at = sums.argmax(axis=1), sums.argmin(axis=1)
    peak = xp.maximum(take_columns(sums, peak_at), 0)
    trough = xp.minimum(take_columns(sums, trough_at), 0)
    peak_at, trough_at = (peak_at + 1) * (peak > 0), (trough_at + 1) * (trough < 0)
    start, stop = xp.minimum(peak_at, trough_at), xp.maximum(peak_at, trough_at)
    error = (peak - trough) / (values.shape[1] if weights is None else weights.sum())
    bias = xp.where(peak_at >= trough_at, error, -error)
    return error, bias, take_columns(values, start), take_columns(values, xp.maximum(stop - 1, 0))


class CheckedRows:
    """Checked predictions, which evaluate many utilities of one kind at a time."""

    def __init__(self, probs: Array, labels: Array, weights: Array | None) -> None:
        self.probs, self.labels, self.weights = probs, labels, weights
        self.xp = namespace(probs)

    def relabelled(self, labels: Array) -> "CheckedRows":
        """The same predictions under other labels. They share any sorting done so far."""
        other = copy(self)
        other.labels = labels
        vars(other).pop("_label_ranks", None)
        return other

    def how_many(self, table_size: int) -> int:
        """The utilities in a stack: few enough that their payoffs take about the input's memory."""
        cells = max(2 * _PRODUCT_CELLS, self.probs.size // 2)
        return max(1, cells // max(len(self.probs), 2 * table_size))  # tables get copied

    def worst_intervals(self, utilities: Iterable[Utility]) -> WorstInterval:
        return self.scan_stacks(self._stacks(utilities))

    def scan_stacks(self, stacks: Iterable[tuple[str, np.ndarray]]) -> WorstInterval:
        found = [self._scan_stack(kind, tables) for kind, tables in stacks]
        if not found:
            raise InputError("family holds no utilities")
        return WorstInterval(*join_blocks(found))

    def under_function(self, function: PayoffFunction) -> list[Array]:
        def evaluate(rows: slice) -> tuple[Array, Array]:
            block = widen(self.probs[rows])
            payoffs = widen(as_numbers(function(block), "the utility's payoffs"))
            if payoffs.shape != block.shape:
                raise InputError(
                    f"the utility must give a payoff for each probability, shape {block.shape}, "
                    f"but gave shape {payoffs.shape}"
                )
            if not arrays.is_traced(payoffs) and not namespace(payoffs).isfinite(payoffs).all():
                raise InputError("the utility gave NaN or an infinite payoff")
            return expected_payoffs(block, payoffs), take_columns(payoffs, self.labels[rows])

        return self._by_blocks(evaluate)

    def _stacks(self, utilities: Iterable[Utility]) -> Iterator[tuple[str, np.ndarray]]:
        def likeness(utility: Utility) -> tuple[str, int]:
            if not isinstance(utility, Utility):
                raise InputError(
                    "family must be a name, a function or Utility objects; "
                    "give a gain matrix as Utility('gain', matrix)"
                )
            utility.check_classes(self.probs.shape[1])
            return utility.kind, utility.table.size

        for (kind, table_size), alike in groupby(utilities, likeness):
            while tables := [utility.table for utility in islice(alike, self.how_many(table_size))]:
                yield kind, np.stack(tables)

    def _scan_stack(self, kind: str, tables: np.ndarray) -> WorstInterval:
        predicted, realised = {
            "class": self._class_payoffs,
            "top": self._top_payoffs,
            "linear": lambda stack: self._linear_payoffs(stack, self.probs, self.labels),
            "rank": lambda stack: self._linear_payoffs(stack, self._falling, self._label_ranks),
            "gain": self._gain_payoffs,
        }[kind](tables)
        largest_payoff = {"class": 0.0, "top": 1.0}.get(kind, float(abs(tables).max()))
        return _scan(predicted, realised, self.weights, _SUM_ROUNDING * largest_payoff)

    def _class_payoffs(self, classes: np.ndarray) -> _Payoffs:
        return widen(self.probs.T[classes]), lambda members: self.labels == classes[members, None]

    def _top_payoffs(self, counts: np.ndarray) -> _Payoffs:
        # Not `_falling`: there are few stacks, and a sorted copy would double the memory.
        def leading(block: Array) -> Array:
            return self.xp.cumsum(widen(_falling(block)[:, : counts.max()]), axis=1)[:, counts - 1]

        (predicted,) = self._by_blocks(
            lambda rows: [arrays.map_blocks(leading, self.probs[rows]).T]
        )
        ranks = self._label_ranks
        return predicted, lambda members: ranks < counts[members, None]

    def _linear_payoffs(self, tables: np.ndarray, source: Array, outcomes: Array) -> _Payoffs:
        stack = self.xp.asarray(tables)
        (predicted,) = self._by_blocks(lambda rows: [arrays.matmul(stack, widen(source[rows]).T)])
        return predicted, lambda members: stack[members].take(outcomes, axis=1)

    def _gain_payoffs(self, tables: np.ndarray) -> _Payoffs:
        xp, (count, classes, actions) = self.xp, tables.shape
        stack = xp.asarray(tables)
        by_action = stack.transpose(2, 0, 1).reshape(-1, classes)
        action_type = np.min_scalar_type(actions)

        def choose(rows: slice) -> tuple[Array, Array]:
            gains = arrays.matmul(by_action, widen(self.probs[rows]).T).reshape(actions, -1).T
            best, action = (part.reshape(count, -1) for part in arrays.row_top(gains))
            return best, action.astype(action_type)

        def realised(members: slice) -> Array:
            cells = (xp.arange(count)[members, None] * classes + self.labels) * actions
            return stack.ravel().take(cells + chosen[members])

        predicted, chosen = self._by_blocks(choose, count * actions)
        return predicted, realised

    def _by_blocks(
        self, evaluate: Callable[[slice], Sequence[Array]], width: int = 0
    ) -> list[Array]:
        """Arrays [..., N], from those of blocks of rows. No threads: products have their own."""
        rows, classes = self.probs.shape
        blocks = arrays.row_blocks(rows, max(classes, width), _PRODUCT_CELLS)
        if arrays.on_device(self.probs) or len(blocks) == 1:
            return list(evaluate(slice(None)))
        results: list[Array] = []
        for block in blocks:
            parts = evaluate(block)
            results = results or [np.empty((*part.shape[:-1], rows), part.dtype) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[..., block] = part
        return results

    @cached_property
    def _falling(self) -> Array:
        return arrays.map_blocks(_falling, self.probs)

    @cached_property
    def _label_ranks(self) -> Array:
        return arrays.map_blocks(arrays.ranks_at, self.probs, self.labels)


def _falling(block: Array) -> Array:
    return namespace(block).sort(block, axis=1)[:, ::-1]
