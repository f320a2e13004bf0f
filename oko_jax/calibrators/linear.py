"""Calibrators that are softmax regressions: VS, MS, SVS, SMS and Dirichlet."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from oko_jax import arrays
from oko_jax.calibrators.regression import Penalty, SoftmaxRegression
from oko_jax.calibrators.sample import Sample, check_amount
from oko_jax.calibrators.steps import finite_logits
from oko_jax.calibrators.temperature import Temperature, TemperatureSearch, starting_scale
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import Scores

MAX_COEFFICIENTS = 10**6
_SMALLEST_NORMAL_LOG = math.log(np.finfo(float).tiny)


class Affine(NamedTuple):
    """weights z + bias, where `weights` is [C] or [C, C], and z is logits or log-probabilities."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, scores: Scores) -> Scores:
        logits = finite_logits(scores)
        is_vector = self.weights.ndim == 1
        mapped = logits * self.weights if is_vector else arrays.matmul(logits, self.weights.T)
        mapped += self.bias
        return Scores(mapped, are_logits=True)


class LogProbabilities(NamedTuple):
    """Log-probabilities, as logits, which no shift of a row of logits can alter."""

    floor: float = _SMALLEST_NORMAL_LOG

    def __call__(self, scores: Scores) -> Scores:
        values, xp = scores.values, arrays.namespace(scores.values)
        if scores.are_logits:
            logs = arrays.log_softmax(values)
        else:
            logs = xp.where(values > 0, xp.log(xp.where(values > 0, values, 1)), self.floor)
        return Scores(xp.maximum(logs, self.floor), are_logits=True)


def fit_vs(sample: Sample) -> Sample:
    return _fit_unpenalised(sample, matrix=False)


def fit_ms(sample: Sample) -> Sample:
    _refuse_large_matrix(sample.classes)
    return _fit_unpenalised(sample, matrix=True)


def fit_svs(sample: Sample, *, penalty: float = 1.0) -> Sample:
    return _fit_structured(sample, check_amount(penalty, "penalty"), matrix=False)


def fit_sms(sample: Sample, *, penalty: float = 1.0) -> Sample:
    _refuse_large_matrix(sample.classes)
    return _fit_structured(sample, check_amount(penalty, "penalty"), matrix=True)


def fit_dirichlet(sample: Sample, *, penalty: float = 1e-3, bias_penalty: float = 1e-3) -> Sample:
    _refuse_large_matrix(sample.classes)
    ridge = Penalty(
        off_diagonal=check_amount(penalty, "penalty"),
        bias=check_amount(bias_penalty, "bias_penalty"),
    )
    sample = sample.then(LogProbabilities())
    scale = starting_scale(sample)
    return sample.then(Affine(*SoftmaxRegression(sample, matrix=True).fit(ridge, scale)))


def _fit_unpenalised(sample: Sample, matrix: bool) -> Sample:
    scale = starting_scale(sample)
    regression = SoftmaxRegression(sample, matrix)
    step = Affine(*regression.fit(Penalty(), scale))
    if regression.separates:
        warnings.warn(
            "the fit classifies every calibration row rightly, so it will be overconfident on "
            f"new rows. Use more rows, or the method {'sms' if matrix else 'svs'!r} or 'auto'",
            stacklevel=5,
        )
    return sample.then(step)


def _fit_structured(sample: Sample, strength: float, matrix: bool) -> Sample:
    temperature = math.exp(-TemperatureSearch(sample).by_nll())
    sample = sample.then(Temperature(temperature, uniform_share=1 / (sample.size + 1)))
    ridge = strength * sample.classes / sample.size
    penalty = Penalty(diagonal=ridge, bias=ridge, off_diagonal=ridge * (sample.classes - 1))
    return sample.then(Affine(*SoftmaxRegression(sample, matrix).fit(penalty)))


def _refuse_large_matrix(classes: int) -> None:
    if (coefficients := classes * (classes + 1)) > MAX_COEFFICIENTS:
        raise InputError(
            f"a matrix calibrator for {classes:,} classes is too large to fit: it has "
            f"{coefficients:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
            "Use 'svs' or 'auto'"
        )
