"""Ridge softmax regression on a classifier's own logits, with a preconditioner that suits them."""

import math
from typing import NamedTuple

import numpy as np

from oko_jax.calibrators.sample import (
    Block,
    Sample,
    nll_in_place,
    one_blas_thread,
    softmax_in_place,
    sweep,
)
from oko_jax.calibrators.solvers import Preconditioner, minimise
from oko_jax.calibrators.steps import finite_logits

_JITTER = 1e-5  # above the rounding of float32 moments, so that every curvature stays positive
_TINY = 1e-30
_MAX_GROWTHS = 4
_BEYOND_DOUBT = -math.log(0.7)  # with a lower NLL, a row's label leads by a clear margin


class Penalty(NamedTuple):
    """Multiples of the squared distance from the identity map, added to the mean NLL."""

    diagonal: float = 0.0
    bias: float = 0.0
    off_diagonal: float = 0.0
    on_common_scale: float = 1.0  # the part of `diagonal` that holds back the diagonal's mean


class _Curvature(NamedTuple):
    """Moments of the logits z, with each row weighted for class k by about p_k (1 - p_k)."""

    mass: np.ndarray  # [C]
    own_sum: np.ndarray  # [C], of z_k
    own_square: np.ndarray  # [C], of z_k squared
    means: np.ndarray | None = None  # [C, C], of all of z, for each class
    variances: np.ndarray | None = None  # [C], about those means and pooled, along `axes`
    axes: np.ndarray | None = None  # [C, C]


class SoftmaxRegression:
    """Coefficients are [C, 2] (vector) or [C, C + 1] (matrix), with the bias last.

    After a fit, `nll` and `curvature` are the last ones that it computed, and `separates`
    tells whether it classifies every row rightly.
    """

    def __init__(self, sample: Sample, matrix: bool) -> None:
        # Each block yields a C x C gradient, which must stay small beside the block.
        self.blocks = sample.blocks(finite_logits, 8 * sample.classes if matrix else 1)
        self.matrix, self.classes = matrix, sample.classes
        self.dtype = self.blocks[0].values.dtype
        classes = np.arange(self.classes)
        self.diagonal = classes, classes if matrix else np.zeros_like(classes)
        self.identity = np.zeros((self.classes, self.classes + 1 if matrix else 2))
        self.identity[self.diagonal] = 1
        self.is_shared = np.array([matrix] * (self.identity.shape[1] - 1) + [True])  # by column

    def fit(
        self, penalty: Penalty, scale: float = 1.0, tolerance: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weights and bias, searched from `scale` times the identity."""
        ridge = np.full_like(self.identity, penalty.off_diagonal)
        ridge[self.diagonal], ridge[:, -1] = penalty.diagonal, penalty.bias
        # Along a change that all classes share, the softmax is flat and only the penalty bends.
        stiffness = np.where(self.is_shared, 2 * ridge.sum(axis=0), 0)
        compliance = 1 / np.where(stiffness > 0, stiffness, np.inf)

        def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            offset = coefficients - self.identity
            pull = offset.copy()
            pull[self.diagonal] -= (1 - penalty.on_common_scale) * offset[self.diagonal].mean()
            pull *= ridge
            self.nll, gradient = self._nll(coefficients)
            return self.nll + (pull * offset).sum(), gradient + 2 * pull

        def preconditioner_at(coefficients: np.ndarray) -> Preconditioner:
            self.curvature = self._curvature(coefficients)
            precondition = _preconditioner(self.curvature, penalty, self.diagonal)
            return lambda gradient: precondition(gradient) + compliance * gradient.sum(axis=0)

        def is_unbounded() -> bool:
            return self.separates and not ridge.any()

        is_single = self.dtype == np.float32
        noise = 2e-7 if is_single else 1e-15
        tolerance = tolerance or (2e-9 if is_single else 1e-13)
        with one_blas_thread():
            start = scale * self.identity
            found = minimise(objective, start, preconditioner_at, tolerance, noise, is_unbounded)
            # Once every row is on the right side, growing all coefficients takes the loss to 0.
            for _ in range(_MAX_GROWTHS if is_unbounded() else 0):
                found *= 4
                if objective(found)[0] < max(tolerance, noise):
                    break
        return (found[:, :-1] if self.matrix else found[:, 0]).copy(), found[:, -1].copy()

    def degrees_of_freedom(self, penalty: Penalty) -> float:
        """About how many free parameters the last fit was worth, given its penalty."""
        curvature = self.curvature
        scale, bias, determinant = _own_hessian(curvature, penalty)
        held = 2 * (penalty.diagonal * bias + penalty.bias * scale) / determinant
        free = (2 - held).sum()
        if curvature.variances is not None:
            spectrum = np.outer(curvature.mass, curvature.variances)
            free += (spectrum / (spectrum + 2 * penalty.off_diagonal)).sum()
        return float(free)

    def _logits(self, block: Block, coefficients: np.ndarray) -> np.ndarray:
        logits = np.empty_like(block.values)
        if self.matrix:
            np.matmul(block.values, coefficients[:, :-1].T, out=logits)
        else:
            np.multiply(block.values, coefficients[:, 0].copy(), out=logits)
        logits += coefficients[:, -1].copy()
        return logits

    def _nll(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = coefficients.astype(self.dtype)

        def terms(block: Block) -> tuple[float, bool, np.ndarray, np.ndarray]:
            slopes, logits = self._logits(block, coefficients), block.values
            losses = nll_in_place(slopes, block)
            weights = slopes.T @ logits if self.matrix else np.einsum("ij,ij->j", slopes, logits)
            return (
                block.total(losses),
                losses.max() > _BEYOND_DOUBT,
                weights,
                np.einsum("ij->j", slopes),
            )

        loss, doubtful, *columns = sweep(terms, self.blocks)
        self.separates = not doubtful
        gradient = np.column_stack(columns)
        # Over the classes, the gradient for a shared input sums to 0, but for rounding.
        return float(loss), gradient - self.is_shared * gradient.mean(axis=0)

    def _curvature(self, coefficients: np.ndarray) -> _Curvature:
        coefficients = coefficients.astype(self.dtype)

        def moments(block: Block) -> list[np.ndarray]:
            logits = block.values
            # The mean of p (1 - p) and the squared error: the same for a calibrated model,
            # but it does not vanish for a class that is confidently missed.
            mass = softmax_in_place(self._logits(block, coefficients))
            mass.ravel("K")[block.label_cells] = 1 - block.at_labels(mass)
            mass *= (block.weights / 2).astype(self.dtype)[:, None]
            weighted = mass * logits
            own = [np.einsum("ij->j", mass), np.einsum("ij->j", weighted)]
            own.append(np.einsum("ij,ij->j", weighted, logits))
            if not self.matrix:
                return own
            return [*own, mass.T @ logits, (logits * mass.sum(axis=1, keepdims=True)).T @ logits]

        mass, own_sum, own_square, *across = sweep(moments, self.blocks)
        mass = mass + _TINY
        if not self.matrix:
            return _Curvature(mass, own_sum, own_square)
        sums, squares = across
        means = sums / mass[:, None]
        variances, axes = np.linalg.eigh((squares - sums.T @ means) / mass.sum())
        floor = _JITTER * np.median(squares.diagonal()) / mass.sum() + _TINY
        return _Curvature(mass, own_sum, own_square, means, np.abs(variances) + floor, axes)


def _own_hessian(
    curvature: _Curvature, penalty: Penalty
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The diagonal and determinant of each class's 2 x 2 Hessian in its own scale and bias."""
    scale = curvature.own_square * (1 + _JITTER) + 2 * penalty.diagonal + _TINY
    bias = curvature.mass * (1 + _JITTER) + 2 * penalty.bias
    return scale, bias, scale * bias - curvature.own_sum**2


def _preconditioner(
    curvature: _Curvature, penalty: Penalty, diagonal: tuple[np.ndarray, np.ndarray]
) -> Preconditioner:
    """A sum of Newton steps: in each class's scale and bias, the common scale, and the matrix."""
    scale, bias, determinant = _own_hessian(curvature, penalty)
    across = _matrix_preconditioner(curvature, penalty)
    common = (scale - 2 * penalty.diagonal * (1 - penalty.on_common_scale)).sum() + _TINY

    def precondition(gradient: np.ndarray) -> np.ndarray:
        step = across(gradient)
        by_scale, by_bias = gradient[diagonal], gradient[:, -1]
        step[diagonal] += (bias * by_scale - curvature.own_sum * by_bias) / determinant
        step[:, -1] += (scale * by_bias - curvature.own_sum * by_scale) / determinant
        if penalty.on_common_scale < 1:
            step[diagonal] += by_scale.sum() / common
        return step

    return precondition


def _matrix_preconditioner(curvature: _Curvature, penalty: Penalty) -> Preconditioner:
    """Each class's Newton step, if all classes shared one covariance about their own means."""
    mass, _, _, means, variances, axes = curvature
    if means is None or variances is None or axes is None:
        return np.zeros_like
    spectrum = np.outer(mass, variances) + 2 * penalty.off_diagonal
    # A bias absorbs the class's mean as far as its penalty lets it; the rest is a rank-one term.
    absorbed = mass / (mass + 2 * penalty.bias)
    rotated = means @ axes
    solved = rotated / spectrum
    rest = mass * (1 - absorbed)
    rank_one = rest / (1 + rest * (solved * rotated).sum(axis=1))

    def precondition(gradient: np.ndarray) -> np.ndarray:
        centred = (gradient[:, :-1] - (absorbed * gradient[:, -1])[:, None] * means) @ axes
        step = centred / spectrum - (rank_one * (solved * centred).sum(axis=1))[:, None] * solved
        return np.column_stack([step @ axes.T, -absorbed * (step * rotated).sum(axis=1)])

    return precondition
