"""MCCT-I: a scale and a bias for each rank, both rising with the rank, so the top-1 is kept."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from oko_jax import arrays
from oko_jax.arrays import Array
from oko_jax.calibrators.sample import Block, Sample, nll_in_place, softmax_in_place, sweep
from oko_jax.calibrators.steps import finite_logits
from oko_jax.calibrators.temperature import starting_scale
from oko_jax.metrics.inputs import Scores, check_count

_LEAST_SCALE = 1e-6
_MAX_ITERATIONS = 500


class Ranked(NamedTuple):
    """Ranks run from the lowest logit to the highest."""

    scales: np.ndarray
    biases: np.ndarray

    def __call__(self, scores: Scores) -> Scores:
        logits = _with_top_above_zero(scores)
        xp = arrays.namespace(logits)
        ranks = logits.shape[1] - 1 - arrays.row_ranks(logits)
        mapped = logits * xp.asarray(self.scales)[ranks] + xp.asarray(self.biases)[ranks]
        return Scores(mapped, are_logits=True)


def fit_mcct_i(sample: Sample, *, ranks: int | None = None) -> Sample:
    """Only the top `ranks` ranks get parameters of their own, if that is given."""
    from scipy.optimize import Bounds, minimize

    classes = sample.classes
    fitted = classes if ranks is None else min(check_count(ranks, "ranks"), classes)
    scale = starting_scale(sample)
    label_ranks = np.concatenate(sample.over_rows(lambda rows: _label_ranks(sample, rows)))
    blocks = sample._replace(labels=label_ranks).blocks(
        lambda scores: np.sort(scale * _with_top_above_zero(scores), axis=1)
    )
    dtype = blocks[0].values.dtype
    # The variables are the rises from rank to rank, so the constraints are plain bounds,
    # in units that give each the same curvature.
    units = 1 / np.sqrt(np.array(sweep(_rise_curvatures, blocks)) + 1e-4)
    start, low, high = np.zeros((2, classes)), np.zeros((2, classes)), np.full((2, classes), np.inf)
    start[0, 0], low[0, 0] = 1, _LEAST_SCALE
    high[1, 0] = high[:, 1 : classes - fitted + 1] = 0

    def objective(rises: np.ndarray) -> tuple[float, np.ndarray]:
        scales, biases = (rises.reshape(2, -1) * units).cumsum(axis=1).astype(dtype)

        def terms(block: Block) -> tuple[float, np.ndarray, np.ndarray]:
            slopes = block.values * scales
            slopes += biases
            loss = block.total(nll_in_place(slopes, block))
            return loss, np.einsum("ij,ij->j", slopes, block.values), np.einsum("ij->j", slopes)

        loss, *gradient = sweep(terms, blocks)
        return loss, (_from_top(np.array(gradient)) * units).ravel()

    with threadpool_limits(1, "blas"):  # SciPy's idle threads would starve the sweeps
        found = minimize(
            objective,
            (start / units).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds((low / units).ravel(), (high / units).ravel()),
            options={
                "maxiter": _MAX_ITERATIONS,
                "ftol": 10 * np.finfo(dtype).eps ** 1.25,
                "gtol": 1e-8,
            },
        )
    scales, biases = (found.x.reshape(2, -1) * units).cumsum(axis=1)
    return sample.then(Ranked(scale * scales, biases))


def _with_top_above_zero(scores: Scores) -> Array:
    """A larger scale would push a negative top logit down, past its rivals."""
    logits = finite_logits(scores)
    if not scores.are_logits:
        return logits - logits.mean(axis=1, keepdims=True)
    return logits - arrays.row_max(logits).clip(max=0)[:, None]


def _label_ranks(sample: Sample, rows: slice) -> np.ndarray:
    return sample.classes - 1 - arrays.ranks_at(sample.current(rows).values, sample.labels[rows])


def _from_top(matrix: np.ndarray) -> np.ndarray:
    """For each rank, the total over it and all higher ranks."""
    return matrix[:, ::-1].cumsum(axis=1)[:, ::-1]


def _rise_curvatures(block: Block) -> tuple[np.ndarray, np.ndarray]:
    logits = block.values.astype(float)
    probs = softmax_in_place(logits.copy(order="K"))
    mass, mean, square = (_from_top(probs * logits**power) for power in range(3))
    variances = (square - mean**2).clip(min=0), (mass - mass**2).clip(min=0)
    return tuple(np.einsum("i,ij->j", block.weights, variance) for variance in variances)
