"""Calibrators built on one temperature: TS, ETS, TS-TvA, and TS with a uniform share."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import row_dot, row_sum
from oko_jax.calibrators.sample import Block, Sample, exp_in_place, sweep
from oko_jax.calibrators.solvers import minimise_scalar
from oko_jax.calibrators.steps import MASK_DEPTH, below_top
from oko_jax.metrics.inputs import Scores
from oko_jax.threads import in_threads

Derivatives = Callable[[float], tuple[float, float]]
"""The slope and curvature of a loss, as a function of log(1 / T)."""

_LOG_RANGE = 16.0
_BRIER_BOUNDS = (-math.log(5), -math.log(0.05))
_SHARE_BOUNDS = (math.log(1e-9), math.log(0.9))


class Temperature(NamedTuple):
    """softmax(z / T), mixed with shares of the original and the uniform distribution."""

    temperature: float
    original_share: float = 0.0
    uniform_share: float = 0.0

    def __call__(self, scores: Scores) -> Scores:
        scaled = below_top(scores)
        scaled *= 1 / self.temperature
        odds = arrays.overwriting("exp", scaled)
        scaled_share = max(0.0, 1 - self.original_share - self.uniform_share)
        odds *= (scaled_share / row_sum(odds))[:, None]
        if self.original_share:
            odds += self.original_share * scores.probs()
        if self.uniform_share:
            odds += self.uniform_share / odds.shape[1]
        return Scores(odds, are_logits=False)


class TemperatureSearch:
    """The losses of softmax(z / T) on one sample. Every search is over log(1 / T)."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.blocks = sample.blocks(below_top)
        self.at_labels = [block.at_labels(block.values) for block in self.blocks]
        first = self.blocks[0].values
        depths = -first[:: 1 + first.size // 4096]
        depths = np.sort(depths[depths > 0])
        if (unmasked := depths[depths < MASK_DEPTH]).size:
            depths = unmasked
        self.spread = float(depths[len(depths) // 2]) if depths.size else 1.0
        # The published range, moved only for logits of an outlandish scale.
        self.start = self.moderated(0.0, 0.01, 100.0)
        self.bounds = (self.start - _LOG_RANGE, self.start + _LOG_RANGE)

    def moderated(self, log_scale: float, least: float, most: float) -> float:
        """The nearest value at which a typical logit lies between these depths below the top."""
        return min(max(log_scale, math.log(least / self.spread)), math.log(most / self.spread))

    def has_errors(self) -> bool:
        return any(at_labels.any() for at_labels in self.at_labels)

    def by_nll(self, prior: Derivatives | None = None) -> float:
        """`prior` gives the derivatives of a penalty on the total NLL."""
        if prior is None and not self.has_errors():
            return self.bounds[1]
        depth = -sum(map(Block.total, self.blocks, self.at_labels))

        def derivatives(log_scale: float) -> tuple[float, float]:
            scale = math.exp(log_scale)

            def moments(block: Block) -> tuple[float, float]:
                _, mean, variance = _moments(block.values, scale)
                return block.total(mean), block.total(variance)

            mean, variance = sweep(moments, self.blocks)
            if prior is None and mean < 0:
                # The optimum equates two depths, whose log ratio is nearly linear in log(1 / T).
                return math.log(depth / -mean), scale * variance / -mean
            slope = scale * (mean + depth)
            return self._with_prior(slope, slope + scale**2 * variance, prior, log_scale)

        return minimise_scalar(derivatives, self.start, *self.bounds)

    def by_brier(self) -> float:
        def derivatives(log_scale: float) -> tuple[float, float]:
            scale = math.exp(log_scale)
            slope, curvature = sweep(lambda block: _brier_derivatives(block, scale), self.blocks)
            return scale * slope, scale * slope + scale**2 * curvature

        return minimise_scalar(derivatives, 0.0, *_BRIER_BOUNDS)

    def with_share(self, starts: Sequence[float], prior: Derivatives) -> tuple[float, float]:
        """The joint NLL fit of (1 - e) softmax(z / T) + e / C: log(1 / T), and e."""
        weights, uniform = self.sample.weights, 1 / self.sample.classes
        log_share = math.log(0.01)

        def total(per_row: np.ndarray) -> float:
            return np.einsum("i,i->", weights, per_row)

        def loss(log_scale: float) -> float:
            return -total(np.log(0.99 * self.label_terms(log_scale)[0] + 0.01 * uniform))

        def best_share(probs: np.ndarray) -> float:
            def derivatives(log_share: float) -> tuple[float, float]:
                lift = math.exp(log_share) * (uniform - probs)
                lift /= probs + lift
                # One imagined row that gains nothing from the share keeps it from absorbing noise.
                slope = math.exp(log_share) / self.sample.size - total(lift)
                return slope, slope + total(lift * lift)

            return minimise_scalar(derivatives, log_share, *_SHARE_BOUNDS, tolerance=0.03)

        def profile(log_scale: float) -> tuple[float, float]:
            nonlocal log_share
            probs, gain, variance = self.label_terms(log_scale)
            log_share = best_share(probs)
            share = math.exp(log_share)
            mixed = (1 - share) * probs + share * uniform
            owned = (1 - share) * probs / mixed  # how far the softmax explains each label
            slope = -total(owned * gain)
            curvature = slope + total(owned * (variance - (1 - owned) * gain**2))
            cross = total(gain * probs * uniform / mixed**2)
            share_curvature = total(((uniform - probs) / mixed) ** 2)
            if share * self.sample.size > 0.01 and share_curvature > 0:
                curvature -= cross**2 / share_curvature
            return self._with_prior(slope, curvature, prior, log_scale)

        log_scale = minimise_scalar(profile, min(starts, key=loss), *self.bounds, tolerance=1e-3)
        return log_scale, math.exp(log_share)

    def label_terms(self, log_scale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per row: the label's probability, and its scaled logit's excess and variance."""
        scale = math.exp(log_scale)

        def terms(index: int) -> tuple[np.ndarray, ...]:
            totals, mean, variance = _moments(self.blocks[index].values, scale)
            at_labels = self.at_labels[index].astype(float)
            probs = np.exp(scale * at_labels) / totals
            return probs, scale * (at_labels - mean), scale**2 * variance

        return arrays.join_blocks(in_threads(terms, range(len(self.blocks))))

    def _with_prior(
        self, slope: float, curvature: float, prior: Derivatives | None, log_scale: float
    ) -> tuple[float, float]:
        pull, stiffness = prior(log_scale) if prior else (0.0, 0.0)
        return slope + pull / self.sample.size, curvature + stiffness / self.sample.size


def fit_ts(sample: Sample) -> Sample:
    search = TemperatureSearch(sample)
    log_scale = search.by_nll()
    if not search.has_errors():
        _warn_of_bound("every prediction is right", "0")
    elif log_scale < search.bounds[0] + 1:
        _warn_of_bound("the scores are no better than chance", "infinity")
    return sample.then(Temperature(math.exp(-log_scale)))


def fit_ts_by_brier(sample: Sample) -> Sample:
    return sample.then(Temperature(math.exp(-TemperatureSearch(sample).by_brier())))


def fit_ets(sample: Sample) -> Sample:
    from scipy.optimize import nnls

    search = TemperatureSearch(sample)
    log_scale, uniform = search.by_brier(), 1 / sample.classes

    def products(block: Block) -> list[float]:
        scaled, original = (exp_in_place(block.values * s) for s in (math.exp(log_scale), 1.0))
        for errors in (scaled, original):
            errors /= row_sum(errors)[:, None]
            errors.ravel("K")[block.label_cells] -= 1
        pairs = [(scaled, scaled), (scaled, original), (original, original)]
        with_uniform = [-block.at_labels(scaled), -block.at_labels(original)]
        return [block.total(terms) for terms in [row_dot(*pair) for pair in pairs] + with_uniform]

    # The Brier score of shares w is w' G w, with G the products of the three errors.
    ss, so, oo, su, ou = sweep(products, search.blocks)
    values, vectors = np.linalg.eigh([[ss, so, su], [so, oo, ou], [su, ou, 1 - uniform]])
    root = np.sqrt(values.clip(min=0))[:, None] * vectors.T
    shares, _ = nnls(np.vstack([root, np.ones(3)]), [0, 0, 0, 1])
    return sample.then(Temperature(math.exp(-log_scale), *(shares[1:] / shares.sum()).tolist()))


def fit_ts_tva(sample: Sample) -> Sample:
    search = TemperatureSearch(sample)
    rivals = in_threads(_split_off_top, search.blocks)

    def loss_and_derivatives(log_scale: float) -> np.ndarray:
        scale = math.exp(log_scale)
        terms = in_threads(lambda block: _top_versus_all(*block, scale), rivals)
        return np.sum(terms, axis=0)

    # The loss need not be convex, so a coarse grid picks the valley.
    grid = search.start + np.arange(-6.0, 4.5, 1.5)
    start = min(grid, key=lambda log_scale: loss_and_derivatives(log_scale)[0])
    log_scale = minimise_scalar(
        lambda at: tuple(loss_and_derivatives(at)[1:]), start, *search.bounds
    )
    return sample.then(Temperature(math.exp(-log_scale)))


def starting_scale(sample: Sample) -> float:
    """Near 1 / T, as the start of a convex fit: it changes only how soon that is solved."""
    search = TemperatureSearch(sample.thinned())
    return math.exp(search.moderated(search.by_nll(), 0.5, 30.0))


def _warn_of_bound(cause: str, limit: str) -> None:
    warnings.warn(
        f"{cause} on the calibration rows, so the best temperature is {limit}; it was "
        "stopped at a bound. Use more rows, or the method 'auto'",
        stacklevel=5,
    )


def _moments(logits: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per row, for softmax(scale z): its normaliser, and the mean and variance of z."""
    return _weighted_moments(exp_in_place(logits * scale), logits)


def _weighted_moments(
    odds: np.ndarray, logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    totals = row_sum(odds)
    odds *= logits
    mean = row_sum(odds) / totals
    return totals, mean, row_dot(odds, logits) / totals - mean * mean


def _brier_derivatives(block: Block, scale: float) -> tuple[float, float]:
    logits = block.values
    odds = exp_in_place(logits * scale)
    label_odds = block.at_labels(odds)
    squares, square_mean, square_variance = _weighted_moments(odds * odds, logits)
    totals, mean, variance = _weighted_moments(odds, logits)
    squares, at_label = squares / totals**2, label_odds / totals
    gap, label_gap = square_mean - mean, block.at_labels(logits) - mean
    slope = squares * gap - at_label * label_gap
    curvature = squares * (2 * (square_variance + gap**2) - variance)
    return block.total(slope), block.total(curvature - at_label * (label_gap**2 - variance))


def _split_off_top(block: Block) -> tuple[Block, np.ndarray, np.ndarray, np.ndarray]:
    """The block shifted to peak at its runner-up, the top classes, their leads, the misses."""
    logits = block.values
    top = np.arange(len(logits)), arrays.row_argmax(logits)
    logits[top] = -np.inf
    missed = block.at_labels(logits) > -np.inf
    lead = -logits.max(axis=1)
    logits += lead[:, None]
    logits[top] = 0
    return block, top[1], lead.astype(float), missed


def _top_versus_all(
    block: Block, top: np.ndarray, lead: np.ndarray, missed: np.ndarray, scale: float
) -> tuple[float, float, float]:
    odds = exp_in_place(block.values * scale)
    odds[np.arange(len(top)), top] = 0
    totals, mean, variance = _weighted_moments(odds, block.values)
    log_odds_of_miss, rate = np.log(totals) - scale * lead, scale * (mean - lead)
    odds_of_miss = np.exp(log_odds_of_miss)
    miss = odds_of_miss / (1 + odds_of_miss)
    slope = (miss - missed) * rate
    curvature = slope + miss * (1 - miss) * rate**2 + (miss - missed) * scale**2 * variance
    loss = np.log1p(odds_of_miss) - missed * log_odds_of_miss
    return block.total(loss), block.total(slope), block.total(curvature)
