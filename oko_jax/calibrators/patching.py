"""Patching (Hegazy et al.): again and again, mend the interval where a utility is worst."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array
from oko_jax.calibrators.sample import Sample, check_amount
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import PROBABILITY_FLOOR, Scores, check_count
from oko_jax.metrics.utilities import Utility, expected_payoffs, utility_family
from oko_jax.metrics.utility import CheckedRows, worst_interval

_SLACK = 1e-12  # an interval ends on a row's own value, which rounding must not push outside


class Patches(NamedTuple):
    """The utilities that were used, their tables end to end, and one entry for each round."""

    kinds: np.ndarray
    tables: np.ndarray
    table_ends: np.ndarray
    members: np.ndarray  # which utility each round patched
    lows: np.ndarray
    highs: np.ndarray
    rates: np.ndarray

    def __call__(self, scores: Scores) -> Scores:
        probs = scores.probs().copy()
        tables = np.split(self.tables, self.table_ends[:-1])
        pairs = zip(self.kinds.tolist(), tables, strict=False)
        utilities = [_unflatten(kind, table, probs.shape[1]) for kind, table in pairs]
        for member, low, high, rate in zip(*self[3:], strict=True):
            probs = _patch(probs, utilities[member], low, high, rate)
        return Scores(probs.clip(min=PROBABILITY_FLOOR), are_logits=False)

    def first(self, rounds: int) -> "Patches":
        """The same fit, stopped after this many rounds."""
        return Patches(*self[:3], *(column[:rounds] for column in self[3:]))


def fit_patching(
    sample: Sample,
    *,
    utilities: Any = ("class-wise", "top-k"),
    max_rounds: int = 500,
    tolerance: float = 1e-3,
) -> Sample:
    """`utilities` is the pool: names of families, `Utility` objects, or a mix of them."""
    tolerance = check_amount(tolerance, "tolerance")
    pool = _pool(utilities, sample.classes)
    probs, labels = sample.probs(), sample.labels
    weights = sample.weights if sample.is_weighted else None
    used: dict[int, int] = {}
    rounds = []
    for _ in range(check_count(max_rounds, "max_rounds", least=0)):
        errors = CheckedRows(probs, labels, weights).worst_intervals(pool).error
        # Mirror-image utilities tie, and rounding should not choose between them.
        worst = int((errors >= errors.max() - _SLACK).argmax())
        predicted, realised, squares = _payoffs(pool[worst], probs, labels)
        interval = worst_interval(predicted, realised, weights)
        low, high = interval.low - _SLACK, interval.high + _SLACK
        inside = sample.weights * ((predicted >= low) & (predicted <= high))
        bias = (inside * (realised - predicted)).sum()
        if abs(bias) <= max(tolerance, _SLACK):
            break
        rate = bias / (inside * squares).sum()
        _patch_in_place(probs, pool[worst], low, high, rate)
        rounds.append((used.setdefault(worst, len(used)), low, high, rate))
    members, *columns = np.reshape(rounds, (-1, 4)).T
    tables = [pool[index].table.ravel() for index in used]
    kinds = np.array([pool[index].kind for index in used], str)
    ends = np.cumsum([*map(len, tables)], dtype=int)
    return sample.then(
        Patches(kinds, np.concatenate([[], *tables]), ends, members.astype(int), *columns)
    )


def _pool(utilities: Any, classes: int) -> list[Utility]:
    is_one = isinstance(utilities, str | Utility) or not isinstance(utilities, Iterable)
    pool: list[Utility] = []
    for entry in [utilities] if is_one else utilities:
        if not isinstance(entry, str | Utility):
            raise InputError(f"utilities must be family names or Utility objects, not {entry!r}")
        pool += utility_family(entry, classes, 256, 0) if isinstance(entry, str) else [entry]
    return pool


def _unflatten(kind: str, table: np.ndarray, classes: int) -> Utility:
    if kind in ("class", "top"):
        return Utility(kind, np.array(int(table.item())))
    return Utility(kind, table.reshape(classes, -1) if kind == "gain" else table)


def _payoffs(utility: Utility, probs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per row: the predicted payoff, the realised one, and the sum of all squared payoffs."""

    def evaluate(rows: slice) -> tuple[np.ndarray, ...]:
        payoffs = utility.payoffs(probs[rows])
        realised = arrays.take_columns(payoffs, labels[rows])
        return expected_payoffs(probs[rows], payoffs), realised, arrays.row_dot(payoffs, payoffs)

    return arrays.join_blocks(arrays.over_blocks(evaluate, probs))


def _patch_in_place(probs: np.ndarray, utility: Utility, *patch: float) -> None:
    def move(rows: slice) -> None:
        _patch(probs[rows], utility, *patch)

    arrays.over_blocks(move, probs)


def _patch(probs: Array, utility: Utility, low: float, high: float, rate: float) -> Array:
    """Move the rows in the interval along their payoffs. A host array is changed in place."""
    predicted = utility.predicted(probs)
    inside = (predicted >= low) & (predicted <= high)
    if arrays.on_device(probs):
        moved = _onto_simplex(probs + rate * utility.payoffs(probs))
        return arrays.namespace(probs).where(inside[:, None], moved, probs)
    if inside.any():
        rows = probs[inside]
        probs[inside] = _onto_simplex(rows + rate * utility.payoffs(rows))
    return probs


def _onto_simplex(points: Array) -> Array:
    xp = arrays.namespace(points)
    leading = xp.cumsum(xp.sort(points, axis=1)[:, ::-1], axis=1)
    shift = arrays.row_max((leading - 1) / xp.arange(1, points.shape[1] + 1))
    return (points - shift[:, None]).clip(min=0)
