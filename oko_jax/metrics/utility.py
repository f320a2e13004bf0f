"""Utility calibration: the worst bias of the predicted payoff over any interval of its values."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, join_blocks, namespace, take_columns, widen
from oko_jax.errors import InputError
from oko_jax.metrics.forecasts import forecasts
from oko_jax.metrics.inputs import as_numbers, check_probs, labelled_matrix
from oko_jax.metrics.utilities import Utility, expected_payoffs, misaligned_family, utility_family

PayoffFunction = Callable[[Array], Array]
Family = str | Utility | PayoffFunction | Iterable[Utility]

_SUM_ROUNDING = 2e-15  # sums that differ by less are equal but for the order of their terms
_SORT_CELLS = 2**16
_PRODUCT_CELLS = 2**21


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
        return _scan(widen(confidence)[None], hit[None], weights)
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    rows = _Rows(check_probs(matrix), labels, weights)
    if callable(family):
        return _scan(*rows.under_function(family), weights)
    if not isinstance(family, str):
        return rows.worst_intervals(family if isinstance(family, Iterable) else [family])
    members = utility_family(family, matrix.shape[1], count, seed)
    if family != "misaligned":
        return rows.worst_intervals(members)
    distinct, draws = misaligned_family(matrix.shape[1], count, seed)
    return WorstInterval(*(field[draws] for field in rows.worst_intervals(distinct)))


def worst_interval(
    predicted: Array, realised: Array, weights: Array | None = None
) -> WorstInterval:
    """The worst interval of one utility, from unchecked [N] predicted and realised payoffs."""
    found = _scan(widen(predicted)[None], namespace(realised).asarray(realised)[None], weights)
    return WorstInterval(*(arrays.scalar(field[0]) for field in found))


def ecdf(errors: Any) -> tuple[Array, Array]:
    """The errors in rising order, and the share of all errors that are no larger than each."""
    xp = namespace(errors)
    ordered = xp.sort(as_numbers(errors, "errors").ravel())
    return ordered, xp.searchsorted(ordered, ordered, side="right") / len(ordered)


def _scan(
    predicted: Array, realised: Array, weights: Array | None, tie: float = 0.0
) -> WorstInterval:
    """Worst intervals of [L, N] payoffs: the widest swing of the sorted residuals' running sum."""
    xp = namespace(predicted, realised, weights)
    rows = predicted.shape[1]
    total = rows if weights is None else weights.sum()

    def scan(members: slice) -> tuple[Array, ...]:
        values = predicted[members]
        residuals = realised[members] - values
        if weights is not None:
            residuals *= weights
        order = xp.argsort(values, axis=1)
        order += rows * xp.arange(len(values))[:, None]
        values = values.ravel().take(order)
        sums = xp.cumsum(residuals.ravel().take(order), axis=1)
        # An interval cannot split a tie: sums inside one become 0, the sum before the first row.
        ends_run = values[:, 1:] - values[:, :-1] > tie
        sums *= xp.concatenate([ends_run, xp.ones((len(values), 1), bool)], axis=1)
        peak_at, trough_at = sums.argmax(axis=1), sums.argmin(axis=1)
        peak = xp.maximum(take_columns(sums, peak_at), 0)
        trough = xp.minimum(take_columns(sums, trough_at), 0)
        peak_at, trough_at = (peak_at + 1) * (peak > 0), (trough_at + 1) * (trough < 0)
        start, stop = xp.minimum(peak_at, trough_at), xp.maximum(peak_at, trough_at)
        error = (peak - trough) / total
        bias = xp.where(peak_at >= trough_at, error, -error)
        return (
            error,
            bias,
            take_columns(values, start),
            take_columns(values, xp.maximum(stop - 1, 0)),
        )

    return WorstInterval(*join_blocks(arrays.over_blocks(scan, predicted, _SORT_CELLS)))


class _Rows:
    """Checked predictions, which evaluate many utilities of one kind at a time."""

    def __init__(self, probs: Array, labels: Array, weights: Array | None) -> None:
        self.probs, self.labels, self.weights = probs, labels, weights
        self.xp = namespace(probs)

    def worst_intervals(self, utilities: Iterable[Utility]) -> WorstInterval:
        found = [self._scan_batch(kind, tables) for kind, tables in self._batches(utilities)]
        if not found:
            raise InputError("family holds no utilities")
        return WorstInterval(*join_blocks(found))

    def under_function(self, function: PayoffFunction) -> tuple[Array, Array]:
        def evaluate(block: Array, labels: Array) -> tuple[Array, Array]:
            payoffs = widen(as_numbers(function(block), "the utility's payoffs"))
            if payoffs.shape != block.shape:
                raise InputError(
                    f"the utility must give a payoff for each probability, shape {block.shape}, "
                    f"but gave shape {payoffs.shape}"
                )
            if not arrays.is_traced(payoffs) and not namespace(payoffs).isfinite(payoffs).all():
                raise InputError("the utility gave NaN or an infinite payoff")
            return expected_payoffs(block, payoffs)[None], take_columns(payoffs, labels)[None]

        return self._by_blocks(evaluate, self.probs, self.labels)

    def _batches(self, utilities: Iterable[Utility]) -> Iterator[tuple[str, np.ndarray]]:
        """Stacks of like tables, few enough that their payoffs take about the input's memory."""
        rows, classes = self.probs.shape
        cells = max(_PRODUCT_CELLS, self.probs.size // 4)

        def likeness(utility: Utility) -> tuple[str, int]:
            if not isinstance(utility, Utility):
                raise InputError(
                    "family must be a name, a function or Utility objects; "
                    "give a gain matrix as Utility('gain', matrix)"
                )
            utility.check_classes(classes)
            return utility.kind, utility.table.size

        for (kind, table_size), alike in groupby(utilities, likeness):
            size = max(1, cells // max(rows, table_size))
            while batch := [utility.table for utility in islice(alike, size)]:
                yield kind, np.stack(batch)

    def _scan_batch(self, kind: str, tables: np.ndarray) -> WorstInterval:
        xp = self.xp
        stack = xp.asarray(tables)
        if kind == "class":
            predicted = widen(self.probs.T[stack])
            return _scan(predicted, self.labels == stack[:, None], self.weights)
        source, outcomes = self._by_rank if kind in ("top", "rank") else (self.probs, self.labels)

        def top(block: Array, ranks: Array) -> tuple[Array, Array]:
            leading = xp.cumsum(block[:, : tables.max()], axis=1)
            return leading.T[stack - 1], ranks < stack[:, None]

        def linear(block: Array, positions: Array) -> tuple[Array, Array]:
            return arrays.matmul(stack, block.T), stack.take(positions, axis=1)

        def gain(block: Array, labels: Array) -> tuple[Array, Array]:
            members, classes, actions = stack.shape
            by_action = stack.transpose(2, 0, 1).reshape(-1, classes)
            gains = arrays.matmul(by_action, block.T).reshape(actions, -1).T
            best, action = (part.reshape(members, -1) for part in arrays.row_top(gains))
            cell = (xp.arange(members)[:, None] * classes + labels) * actions + action
            return best, stack.ravel().take(cell)

        evaluate = {"top": top, "linear": linear, "rank": linear, "gain": gain}[kind]
        width = tables.size // tables.shape[1] if kind == "gain" else 0
        largest_payoff = 1.0 if kind == "top" else float(abs(tables).max())
        payoffs = self._by_blocks(evaluate, source, outcomes, width)
        return _scan(*payoffs, self.weights, _SUM_ROUNDING * largest_payoff)

    def _by_blocks(
        self,
        evaluate: Callable[[Array, Array], tuple[Array, Array]],
        source: Array,
        outcomes: Array,
        width: int = 0,
    ) -> tuple[Array, Array]:
        """[L, N] predicted and realised payoffs. No threads here: the products have their own."""
        rows, classes = source.shape
        blocks = arrays.row_blocks(rows, max(classes, width), _PRODUCT_CELLS)
        if arrays.on_device(source) or len(blocks) == 1:
            return evaluate(widen(source), outcomes)
        parts = [evaluate(widen(source[block]), outcomes[block]) for block in blocks]
        predicted, realised = (np.concatenate(side, axis=1) for side in zip(*parts, strict=True))
        return predicted, realised

    @cached_property
    def _by_rank(self) -> tuple[Array, Array]:
        """Each row in falling order, and the rank of its label."""
        xp = self.xp

        def label_ranks(block: Array, labels: Array) -> Array:
            block = arrays.for_row_reductions(block)
            own = take_columns(block, labels)[:, None]
            earlier = xp.arange(block.shape[1]) < labels[:, None]
            return ((block > own) | ((block == own) & earlier)).sum(axis=1)

        falling = arrays.map_blocks(lambda block: xp.sort(block, axis=1)[:, ::-1], self.probs)
        return falling, arrays.map_blocks(label_ranks, self.probs, self.labels)
