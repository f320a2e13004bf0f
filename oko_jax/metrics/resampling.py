"""How far a metric could be off by chance: bootstrap intervals and the noise floor.

Both run on the host, and after one pass over the rows their cost no longer grows with the rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import sum_by
from oko_jax.errors import InputError
from oko_jax.metrics.binned import BINS, bin_index
from oko_jax.metrics.forecasts import Forecasts, forecasts
from oko_jax.metrics.inputs import (
    check_count,
    check_groups,
    labelled_matrix,
    probs_matrix,
    scan_probs,
)
from oko_jax.metrics.intervals import Interval, tail_probability
from oko_jax.metrics.measures import ROW_SCORES, Measure, calibration_measure, mean_measure

Metric = str | Callable[..., float]

DEFAULT_MEASURES = ("accuracy", "nll", "brier", "ece")
_MAX_UNITS = 2000
_LEAST_RESAMPLES = 1000
_RESAMPLES_IN_TAIL = 10
_POOLS = 1000
_NEGLIGIBLE_WEIGHT = 1e-60  # the fourth power of less would round to 0


class NoiseFloor(NamedTuple):
    """An observed error beside what a perfectly calibrated model would show on the same rows.

    Such a model's error averages `mean`, and stays below `high` with the probability asked for.
    `p_value` is its chance of reaching the observed error.
    """

    observed: float
    mean: float
    high: float
    p_value: float


def bootstrap(
    probs: Any,
    labels: Any,
    measures: Metric | Sequence[Metric] = DEFAULT_MEASURES,
    *,
    minus: Any = None,
    of_class: int | None = None,
    bins: int = BINS,
    level: float = 0.95,
    comparisons: int = 1,
    resamples: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
) -> dict[str, Interval]:
    """Percentile bootstrap intervals, by measure; less the measure of `minus`, if that is given.

    A measure is a name, or a function `(probs, labels, sample_weight=)`, which is far slower.
    With `comparisons=m`, m such intervals hold together at `level` (Bonferroni). Rows with the
    same entry in `groups` are resampled as one. By default each tail gets at least ten resamples.
    """
    tail = tail_probability(level, comparisons)
    if resamples is None:
        resamples = max(_LEAST_RESAMPLES, math.ceil(_RESAMPLES_IN_TAIL / tail))
    matrix, labels, weights = _on_host(*labelled_matrix(probs, labels, sample_weight))
    outputs = [matrix] if minus is None else [matrix, np.asarray(probs_matrix(minus))]
    if outputs[-1].shape != matrix.shape:
        raise InputError(f"cannot pair shapes {matrix.shape} and {outputs[-1].shape}")
    rng = np.random.default_rng(check_count(seed, "seed", least=0))
    units = _Units.of(groups, weights, len(labels), rng)
    measures = [measures] if isinstance(measures, str) or callable(measures) else list(measures)
    sides = [
        list(_statistics(measures, output, labels, units, of_class, bins)) for output in outputs
    ]
    signs = np.array([1, -1][: len(sides)])
    estimates = signs @ [[statistic.estimate for statistic in side] for side in sides]
    draws = [
        np.tensordot(signs, [[stat.on_resamples(counts) for stat in side] for side in sides], 1)
        for counts in units.resample(check_count(resamples, "resamples"), rng)
    ]
    low, high = np.nanquantile(np.concatenate(draws, axis=1), [tail, 1 - tail], axis=1)
    return {
        getattr(measure, "__name__", str(measure)): Interval(*map(float, interval))
        for measure, *interval in zip(measures, estimates, low, high, strict=True)
    }


def paired_bootstrap(
    before: Any,
    after: Any,
    labels: Any,
    measures: Metric | Sequence[Metric] = DEFAULT_MEASURES,
    **options: Any,
) -> dict[str, Interval]:
    """Intervals of `before` minus `after`, both on the same resamples. Options as `bootstrap`."""
    return bootstrap(before, labels, measures, minus=probs_matrix(after, "after"), **options)


def noise_floor(
    probs: Any,
    labels: Any,
    measure: str = "ece",
    *,
    of_class: int | None = None,
    bins: int = BINS,
    level: float = 0.95,
    draws: int = 1000,
    groups: Any = None,
    sample_weight: Any = None,
    seed: int = 0,
) -> NoiseFloor:
    """Simulate a calibration error on outcomes drawn from the predictions themselves.

    Related rows err together, which independent draws miss. With `groups`, the floor is raised
    to the error's variation between resamples of groups, if that is larger.
    """
    tail_probability(level)
    check_count(draws, "draws")
    event = forecasts(probs, labels, sample_weight, of_class).on_host()
    error = calibration_measure(measure, event, bins)
    rng = np.random.default_rng(check_count(seed, "seed", least=0))
    shares = sum_by(error.cells, event.weighted(error.values), error.size) / event.total_weight
    floors = [abs(error.finish(_calibrated_shares(event, error, draws, rng)))]
    if groups is not None:
        units = _Units.of(groups, event.weights, len(error.values), rng)
        shares_in = units.shares(error)
        swings = [error.finish(shares_in(counts) - shares) for counts in units.resample(draws, rng)]
        floors.append(abs(np.concatenate(swings)))
    floor = max(floors, key=lambda errors: np.quantile(errors, level))
    reached = np.count_nonzero(floor >= abs(error.finish(shares)) * (1 - 1e-6))
    high = float(np.quantile(floor, level))
    return NoiseFloor(error.estimate, float(floor.mean()), high, float((reached + 1) / (draws + 1)))


class _Units(NamedTuple):
    """What is resampled: rows or groups, and beyond 2,000 of them, random bundles of them.

    Bundles are as independent as their members, so their totals vary by the same amount.
    """

    of_row: np.ndarray
    row_weights: np.ndarray | None
    totals: np.ndarray

    @classmethod
    def of(
        cls, groups: Any, weights: np.ndarray | None, rows: int, rng: np.random.Generator
    ) -> "_Units":
        member = np.arange(rows) if groups is None else check_groups(groups, rows)
        present = sum_by(member, weights, 0) > 0
        count = np.count_nonzero(present)
        if groups is not None and count < 2:
            raise InputError("groups: all rows are in one group, and resampling needs at least two")
        unit = np.zeros(len(present), int)
        unit[present] = rng.permutation(count) % _MAX_UNITS
        of_row = unit[member]
        return cls(of_row, weights, sum_by(of_row, weights, 0).astype(float))

    def resample(self, resamples: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Blocks [resamples, units] of how often each unit was drawn."""
        units = len(self.totals)
        for block in arrays.row_blocks(resamples, units):
            size = block.stop - block.start
            drawn = rng.integers(units, size=(size, units)) + units * np.arange(size)[:, None]
            yield sum_by(drawn.ravel(), None, drawn.size).reshape(size, units).astype(float)

    def shares(self, measure: Measure) -> Callable[[np.ndarray], np.ndarray]:
        """A function from blocks of resamples to the measure's cell shares in each."""
        values = measure.values if self.row_weights is None else measure.values * self.row_weights
        cells = self.of_row * measure.size + measure.cells
        table = sum_by(cells, values, len(self.totals) * measure.size).reshape(-1, measure.size)
        return lambda counts: counts @ table / (counts @ self.totals)[:, None]

    def reweigh(self, counts: np.ndarray) -> np.ndarray:
        repeats = counts[self.of_row]
        return repeats if self.row_weights is None else repeats * self.row_weights


class _Statistic(NamedTuple):
    estimate: float
    on_resamples: Callable[[np.ndarray], Any]


def _statistics(
    metrics: Sequence[Metric],
    probs: np.ndarray,
    labels: np.ndarray,
    units: _Units,
    of_class: int | None,
    bins: int,
) -> Iterator[_Statistic]:
    weights = units.row_weights
    event = forecasts(probs, labels, weights, of_class)

    def recomputed(metric: Callable[..., float]) -> _Statistic:
        return _Statistic(
            metric(probs, labels, sample_weight=weights),
            lambda block: [metric(probs, labels, sample_weight=units.reweigh(c)) for c in block],
        )

    def from_totals(name: str) -> _Statistic:
        if name in ROW_SCORES:
            values = arrays.join_blocks(scan_probs(ROW_SCORES[name], probs, labels))
            measure = mean_measure(values, weights)
        else:
            measure = calibration_measure(name, event, bins)
        shares_in = units.shares(measure)
        return _Statistic(measure.estimate, lambda block: measure.finish(shares_in(block)))

    return (recomputed(metric) if callable(metric) else from_totals(metric) for metric in metrics)


def _calibrated_shares(
    event: Forecasts, measure: Measure, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """[draws, size] cell shares when each event happens with exactly its probability.

    Rows of nearly equal probability are pooled into one binomial draw of the same variance.
    """
    kept = slice(None) if event.weights is None else event.weights > _NEGLIGIBLE_WEIGHT
    probability, cells = event.probability[kept].astype(float), measure.cells[kept]
    squares = np.ones(len(cells)) if event.weights is None else event.weights[kept] ** 2
    # Both indices rise with the probability, so their sum tells every pair of them apart.
    pool = cells + bin_index(probability, None, _POOLS, "mass")
    cell_of_pool = np.full(pool.max() + 1, -1)
    cell_of_pool[pool] = cells
    used = cell_of_pool >= 0
    pool = np.cumsum(used)[pool] - 1
    mass = sum_by(pool, squares, 0)
    chance = np.minimum(sum_by(pool, squares * probability, 0) / mass, 1)
    effective = np.maximum(np.rint(mass**2 / sum_by(pool, squares**2, 0)), 1).astype(int)
    scale = np.sqrt(mass / effective) / event.total_weight
    misses = (effective * chance - rng.binomial(effective, chance, (draws, len(mass)))) * scale
    occupied, starts = np.unique(cell_of_pool[used], return_index=True)
    shares = np.zeros((draws, measure.size))
    shares[:, occupied] = np.add.reduceat(misses, starts, axis=1)
    return shares


def _on_host(matrix: Any, labels: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    return (
        np.asarray(matrix),
        np.asarray(labels),
        None if weights is None else np.asarray(weights, float),
    )
