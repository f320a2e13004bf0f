"""`auto`: fit the candidates that the rows can support, and take one only if it earns its keep.

A candidate's score is its total NLL on the calibration rows plus what overfitting and luck could
have gained it. Unlike cross-validation this wastes no rows, has no seed, ignores row order, and
treats whole weights exactly as repeats.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oko_jax.calibrators.cord import repair_block
from oko_jax.calibrators.isotonic import one_versus_all
from oko_jax.calibrators.linear import Affine
from oko_jax.calibrators.regression import Penalty, SoftmaxRegression
from oko_jax.calibrators.repair import changed_rows, fit_eta
from oko_jax.calibrators.sample import Sample
from oko_jax.calibrators.temperature import Temperature, TemperatureSearch
from oko_jax.metrics.scores import row_nll

# A Student t prior on log T: narrow, so that a few rows barely move T from 1, and heavy-tailed,
# so that clear evidence moves it any distance.
_PRIOR_WIDTH, _PRIOR_DEGREES = 0.25, 4
_LUCK = 4.0  # nats; one useless parameter gains this much less than once in 200 fits
_ZERO_ROWS = 0.01  # an exact zero is raised as if this many rows had been uniform
_CLEAR_COST = 0.03  # the share of the NLL that keeping the top-1 may cost
_PRECISION = 0.02  # nats; a closer fit would not change a choice

_LEAST_ROWS = 20
_ROWS_PER_CLASS = {"vector": 5, "isotonic": 500}
_ROWS_PER_COEFFICIENT = 10
_MOST_MATRIX_CLASSES = 100


class Candidate(NamedTuple):
    method: str
    description: str
    sample: Sample  # with the fitted steps
    nll: float
    allowance: float  # in nats over all rows
    keeps_top1: bool = False
    eta: float | None = None

    @property
    def score(self) -> float:
        return self.nll * self.sample.size + self.allowance


def choose(sample: Sample, keep_top1: bool | None) -> tuple[Candidate, str]:
    """The best candidate, and why it was chosen in plain words."""
    candidates = sorted(_candidates(sample), key=lambda candidate: candidate.score)
    free = candidates[0]
    kept = next(candidate for candidate in candidates if candidate.keeps_top1)
    if keep_top1 is not False:
        for candidate in candidates:
            if candidate.score < kept.score:
                kept = min(kept, _repaired(candidate), key=lambda candidate: candidate.score)
    cost = kept.score - free.score
    # Overfitting shows most in the rows that a fit flips, so it is allowed for here as well.
    costs_clearly = cost > max(_LUCK, free.allowance, _CLEAR_COST * free.nll * sample.size)
    chosen = free if keep_top1 is False or (keep_top1 is None and costs_clearly) else kept
    sentences = [f"Chose {chosen.description}.", _comparison(chosen, candidates)]
    if chosen.keeps_top1:
        by_repair = "" if chosen.eta is None else ", by a CORD repair"
        sentences.append(f"Every top-1 prediction is kept{by_repair}.")
    else:
        changed = changed_rows(chosen.sample)
        reason = (
            "as was allowed"
            if keep_top1 is False
            else f"because keeping them all would raise the NLL to {kept.nll:.4f}"
        )
        sentences.append(
            f"It changes the top-1 prediction of {changed.sum():,} of these rows "
            f"({changed.mean():.1%}), {reason}."
        )
    return chosen, " ".join(sentences)


def _candidates(sample: Sample) -> Iterator[Candidate]:
    plain, shared, moderate_scale = _temperatures(sample)
    yield from (plain, shared)
    size, classes = sample.size, sample.classes
    if size < max(_LEAST_ROWS, _ROWS_PER_CLASS["vector"] * classes):
        return
    # A shifted prior can drag the temperature to a bound, so biases start from a moderate one.
    moderate = sample.then(Temperature(1 / moderate_scale, 0.0, _zero_share(sample)))
    base = shared.sample if shared.score < plain.score else moderate
    spent = min(plain, shared, key=lambda candidate: candidate.score).allowance
    biases = "a temperature and a bias for each class"
    vector = "a scale and a bias for each class"
    regression = SoftmaxRegression(moderate, matrix=False)
    yield _regress("ts-bias", biases, moderate, regression, plain.allowance, 0.01, 2.5)
    if base is not moderate:
        del regression
        regression = SoftmaxRegression(base, matrix=False)
    yield _regress("vector", vector + ", held near 1 and 0", base, regression, spent, 0.1, 0.3)
    yield _regress("vector", vector, base, regression, spent, 0.5, 2.5)
    del regression
    if 2 < classes <= _MOST_MATRIX_CLASSES and size >= _ROWS_PER_COEFFICIENT * classes**2:
        regression = SoftmaxRegression(base, matrix=True)
        matrix = "a matrix that lets each class's score inform the others"
        yield _regress("matrix", matrix, base, regression, spent, 0.2, 1.0, 0.05)
        del regression
    if size >= _ROWS_PER_CLASS["isotonic"] * classes:
        yield _isotonic(base)


def _temperatures(sample: Sample) -> tuple[Candidate, Candidate, float]:
    """A shrunk temperature, one with a uniform share, and a moderate 1 / T to build on."""
    search = TemperatureSearch(sample)
    zero_share = _zero_share(sample)

    def candidate(method: str, log_scale: float, share: float, allowance: float) -> Candidate:
        probs = (1 - share) * search.label_terms(log_scale)[0] + share / sample.classes
        nll = -(sample.weights * np.log(probs.clip(min=1e-30))).sum()
        temperature = math.exp(-log_scale)
        description = f"a temperature of {temperature:.3g}"
        if method == "ts-mix":
            description += f" with a uniform share of {share * 100:.2g}% against confident misses"
        fitted = sample.then(Temperature(temperature, 0.0, share))
        return Candidate(method, description, fitted, nll, allowance, keeps_top1=True)

    log_scale = search.by_nll(_temperature_prior)
    moderate = search.moderated(log_scale, 1.0, 100.0)
    joint, share = search.with_share([search.start, moderate], _temperature_prior)
    shared = candidate("ts-mix", joint, max(share, zero_share), _LUCK)
    return candidate("ts", log_scale, zero_share, 0.0), shared, math.exp(moderate)


def _temperature_prior(log_scale: float) -> tuple[float, float]:
    room = _PRIOR_DEGREES * _PRIOR_WIDTH**2
    weight = (_PRIOR_DEGREES + 1) / (room + log_scale**2)
    return weight * log_scale, weight * (room - log_scale**2) / (room + log_scale**2)


def _zero_share(sample: Sample) -> float:
    values, are_logits = sample.scores
    has_zeros = not are_logits and values.min() == 0
    return _ZERO_ROWS / max(sample.size, _LEAST_ROWS) if has_zeros else 0.0


def _regress(
    method: str,
    description: str,
    base: Sample,
    regression: SoftmaxRegression,
    spent: float,
    *prior_widths: float,
) -> Candidate:
    """A fit under Gaussian priors of these widths on the scales, biases and other entries."""
    ridges = [1 / (2 * base.size * width**2) for width in prior_widths]
    penalty = Penalty(*ridges)._replace(on_common_scale=(prior_widths[0] / 0.5) ** 2 / base.classes)
    step = Affine(*regression.fit(penalty, tolerance=_PRECISION / base.size))
    allowance = spent + _allowance(regression.degrees_of_freedom(penalty))
    return Candidate(method, description, base.then(step), regression.nll, allowance)


def _isotonic(base: Sample) -> Candidate:
    step = one_versus_all(base)._replace(uniform_share=base.classes / base.size)
    # Two classes give one curve and its mirror image.
    plateaus = len(step.levels) / (4 if base.classes == 2 else 2)
    fitted, description = base.then(step), "an isotonic curve for each class"
    return Candidate("irova", description, fitted, _nll(fitted), _allowance(2 * plateaus))


def _allowance(parameters: float) -> float:
    """What useless parameters gain in-sample over out-of-sample, and a margin for luck."""
    return parameters + math.sqrt(parameters / 2) + _LUCK


def _repaired(candidate: Candidate) -> Candidate:
    eta = fit_eta(candidate.sample)
    return candidate._replace(nll=_nll(candidate.sample, eta), keeps_top1=True, eta=eta)


def _nll(sample: Sample, eta: float | None = None) -> float:
    def total(rows: slice) -> float:
        probs = sample.current(rows).probs()
        if eta is not None:
            probs = repair_block(eta, sample.raw(rows).probs(), probs)
        return (sample.weights[rows] * row_nll(probs, sample.labels[rows])).sum()

    return sum(sample.over_rows(total))


def _comparison(chosen: Candidate, candidates: list[Candidate]) -> str:
    rows = f"{len(chosen.sample.labels):,} calibration rows"
    plain = next(candidate for candidate in candidates if candidate.method == "ts")
    if chosen is not plain:
        return (
            f"On the {rows} its NLL is {chosen.nll:.4f}, against {plain.nll:.4f} for a temperature "
            "alone, a larger gain than overfitting would explain."
        )
    held = ", which are few, so it is shrunk towards 1" if chosen.sample.size < 500 else ""
    return f"Nothing more flexible did clearly better on the {rows}{held}."
