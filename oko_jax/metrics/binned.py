"""Binned calibration errors and reliability curves.

Bins are closed on the right, and equal probabilities always share a bin. The errors concern the
top label, unless `of_class=k` asks for the probability of class k (1 is the positive class).
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, namespace, scalar, sum_by
from oko_jax.errors import InputError
from oko_jax.metrics.forecasts import Forecasts, forecasts, scan_forecasts
from oko_jax.metrics.inputs import check_count, check_probs, labelled_matrix, scan_probs

BINS = 15
STRATEGIES = ("width", "mass")
_BAND_Z = NormalDist().inv_cdf(0.975)


class ReliabilityCurve(NamedTuple):
    """One entry for each bin, and one more in `edges`. An empty bin has count 0 and NaN elsewhere.

    `accuracy` is how often the event happened, and `low` to `high` is its 95% Wilson interval.
    With sample weights, `counts` holds total weights.
    """

    edges: np.ndarray
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray
    low: np.ndarray
    high: np.ndarray


def ece(
    probs: Any,
    labels: Any,
    bins: int = BINS,
    strategy: str = "width",
    *,
    of_class: int | None = None,
    sample_weight: Any = None,
) -> float:
    """Expected calibration error, in bins of equal "width" or equal "mass"."""

    def totals(event: Forecasts, index: Array) -> tuple[Array, Array]:
        return sum_by(index, event.residuals(), bins), event.total_weight

    gaps, weight = _add_up(totals, bins, strategy, probs, labels, sample_weight, of_class)
    return scalar(abs(gaps).sum() / weight)


def mce(
    probs: Any,
    labels: Any,
    bins: int = BINS,
    strategy: str = "width",
    *,
    of_class: int | None = None,
    sample_weight: Any = None,
) -> float:
    """Maximum calibration error: the largest gap in any bin that is not empty."""

    def totals(event: Forecasts, index: Array) -> tuple[Array, Array]:
        return sum_by(index, event.residuals(), bins), sum_by(index, event.weights, bins)

    gaps, counts = _add_up(totals, bins, strategy, probs, labels, sample_weight, of_class)
    return scalar((abs(gaps) / (counts + (counts == 0))).max())


def classwise_ece(
    probs: Any, labels: Any, bins: int = BINS, strategy: str = "width", *, sample_weight: Any = None
) -> float:
    """The mean over classes of each class's ECE."""
    return scalar(per_class_ece(probs, labels, bins, strategy, sample_weight=sample_weight).mean())


def per_class_ece(
    probs: Any, labels: Any, bins: int = BINS, strategy: str = "width", *, sample_weight: Any = None
) -> Array:
    """[C]: for each class, the ECE of its probability over all rows."""
    _check_binning(bins, strategy)
    matrix, labels, weights = labelled_matrix(probs, labels, sample_weight)
    xp, classes = namespace(matrix), matrix.shape[1]
    if strategy == "mass":
        return arrays.map_rows(
            lambda column, k: _ece(Forecasts(column, labels == k, weights), bins, strategy),
            check_probs(matrix).T,
            xp.arange(classes),
        )

    def gaps(block: Array, true: Array, weight: Array | None) -> Array:
        cells = bin_index(xp.minimum(block, 1), None, bins, strategy) + bins * xp.arange(classes)
        mass = block if weight is None else block * weight[:, None]
        observed = sum_by(arrays.take_columns(cells, true), weight, classes * bins)
        return observed - sum_by(cells.ravel(), mass.ravel(), classes * bins)

    total = xp.stack(scan_probs(gaps, matrix, labels, weights)).sum(axis=0)
    total_weight = len(labels) if weights is None else weights.sum()
    return abs(total).reshape(classes, bins).sum(axis=1) / total_weight


def reliability_curve(
    probs: Any,
    labels: Any,
    bins: int = BINS,
    strategy: str = "width",
    *,
    of_class: int | None = None,
    sample_weight: Any = None,
) -> ReliabilityCurve:
    """The numbers behind a reliability diagram, as host arrays."""
    event = forecasts(probs, labels, sample_weight, of_class).on_host()
    index = bin_index(event.probability, event.weights, bins, strategy)
    edges = np.linspace(0, 1, bins + 1)
    if strategy == "mass":
        edges[1:-1] = _mass_edges(event.probability, event.weights, bins)
    counts = sum_by(index, event.weights, bins)
    occupied = np.where(counts > 0, counts, np.nan)
    confidence = sum_by(index, event.weighted(event.probability), bins) / occupied
    accuracy = sum_by(index, event.weighted(event.happened), bins) / occupied
    # Kish's effective size: rescaling all weights must not narrow the band.
    size = occupied
    if event.weights is not None:
        size = occupied**2 / sum_by(index, event.weights**2, bins)
    return ReliabilityCurve(edges, counts, confidence, accuracy, *wilson(accuracy, size))


def bin_index(probability: Array, weights: Array | None, bins: int, strategy: str) -> Array:
    """The number of bin edges strictly below each probability."""
    _check_binning(bins, strategy)
    xp = namespace(probability)
    if strategy == "mass":
        return xp.searchsorted(_mass_edges(probability, weights, bins), probability)
    # Scaling a hair short keeps a value on an edge, such as 0.28 of 25 bins, in the lower bin.
    scale = bins * (1 - 2 * float(xp.finfo(probability.dtype).eps))
    return (probability * scale).astype(int)


def ece_in_bins(event: Forecasts, index: Array, bins: int) -> Array:
    return abs(sum_by(index, event.residuals(), bins)).sum() / event.total_weight


def _check_binning(bins: int, strategy: str) -> None:
    check_count(bins, "bins")
    if strategy not in STRATEGIES:
        raise InputError(f"strategy must be 'width' or 'mass', not {strategy!r}")


def _add_up(
    totals: Callable[[Forecasts, Array], tuple[Array, ...]], bins: int, strategy: str, *inputs: Any
) -> Sequence[Array]:
    """`totals` of forecasts and their bins. Edges of equal width need no other block's rows."""

    def in_bins(event: Forecasts) -> tuple[Array, ...]:
        return totals(event, bin_index(event.probability, event.weights, bins, strategy))

    if strategy == "mass":
        return in_bins(forecasts(*inputs))
    return [
        sum(parts[1:], parts[0]) for parts in zip(*scan_forecasts(in_bins, *inputs), strict=True)
    ]


def _ece(event: Forecasts, bins: int, strategy: str) -> Array:
    return ece_in_bins(event, bin_index(event.probability, event.weights, bins, strategy), bins)


def _mass_edges(probability: Array, weights: Array | None, bins: int) -> Array:
    """Edge m is the smallest probability with m / bins of the weight at or below it."""
    xp, steps = namespace(probability), np.arange(1, bins)
    if weights is None:
        return xp.sort(probability)[(steps * len(probability) - 1) // bins]
    order = xp.argsort(probability)
    reached = xp.cumsum(weights[order])
    rounding = max(1e-12, 2 * float(xp.finfo(reached.dtype).eps))
    return probability[order[xp.searchsorted(reached, reached[-1] * (1 - rounding) * steps / bins)]]


def wilson(share: Any, size: Any) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a proportion."""
    pull = _BAND_Z**2 / size
    centre = (share + pull / 2) / (1 + pull)
    radius = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - radius, 0, share), np.clip(centre + radius, share, 1)
