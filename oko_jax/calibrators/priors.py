"""Prior correction: for a model used where the classes are not as frequent as in its training."""

from typing import Any

import numpy as np

from oko_jax import arrays
from oko_jax.arrays import Array, is_traced, namespace
from oko_jax.calibrators.sample import rows_worth
from oko_jax.errors import InputError
from oko_jax.metrics.inputs import RowError, as_numbers, check_probs, check_weights


def shift_prior(probs: Any, source: Any, target: Any) -> Array:
    """Bayes' rule: [N, C] probabilities under class frequencies `source`, restated for `target`.

    Frequencies may be counts. The top class may change, and is meant to.
    """
    probs = check_probs(probs)
    source = check_prior(source, probs.shape[1], "source prior", allow_zero=False)
    ratio = check_prior(target, probs.shape[1], "target prior") / source
    totals = arrays.map_blocks(lambda block: arrays.row_sum(block * ratio), probs)
    if not is_traced(totals) and not totals.all():
        problem = "all its probability is on classes that the target prior rules out"
        raise RowError("probs", totals.argmin(), problem)
    return arrays.map_blocks(lambda block, total: block * ratio / total[:, None], probs, totals)


def estimate_prior(probs: Any, source: Any, sample_weight: Any = None) -> np.ndarray:
    """The [C] class frequencies of unlabelled rows, from probabilities calibrated under `source`.

    This is the likelihood that the EM method of Saerens et al. (2002) climbs, plus C imagined rows
    spread as `source`. They keep a class that a small sample lacks from being ruled out for good.
    Whole weights count as repeats, and others are relative.
    """
    from scipy.optimize import minimize  # slow to import, and shifting does not need it

    probs = arrays.widen(np.asarray(check_probs(probs)))
    rows, classes = probs.shape
    source = np.asarray(check_prior(source, classes, "source prior", allow_zero=False))
    weights = check_weights(sample_weight, rows)
    weights = np.ones(rows) if weights is None else np.asarray(weights)
    size = rows_worth(weights)
    imagined = source * classes / (size + classes)
    weights = weights / weights.sum() * size / (size + classes)

    # Square roots give rare and common classes like curvature. The last term of the loss stands
    # in for the constraint: at the optimum the frequencies sum to 1.
    def loss_and_gradient(roots: np.ndarray) -> tuple[float, np.ndarray]:
        prior = roots**2
        # Not `@`: NumPy's and SciPy's BLAS threads, used in turn, slow each other tenfold.
        evidence = np.einsum("nc,c->n", probs, prior / source)
        support = np.einsum("n,nc->c", weights / evidence, probs) / source
        loss = prior.sum() - (weights * np.log(evidence)).sum() - (imagined * np.log(prior)).sum()
        return loss, 2 * roots * (1 - support - imagined / prior)

    start = np.sqrt(np.einsum("n,nc->c", weights, probs) + imagined)
    bounds = [(np.sqrt(least) / 2, None) for least in imagined]
    options = {"ftol": 1e-15, "gtol": 1e-9}
    prior = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x ** 2
    return prior / prior.sum()


def check_prior(prior: Any, classes: int, name: str = "prior", allow_zero: bool = True) -> Array:
    """[C] frequencies or counts, as frequencies that sum to 1."""
    prior = arrays.widen(as_numbers(prior, name))
    if prior.shape != (classes,):
        raise InputError(
            f"{name} must hold one frequency for each of the {classes} classes, "
            f"but has shape {prior.shape}"
        )
    if not is_traced(prior):
        good = namespace(prior).isfinite(prior) & (prior >= 0 if allow_zero else prior > 0)
        if not good.all():
            bad = int(good.argmin())
            least = "0 or more" if allow_zero else "above 0"
            raise InputError(f"{name}: class {bad} has frequency {prior[bad]}; it must be {least}")
        if not prior.any():
            raise InputError(f"{name}: every frequency is 0")
    return prior / prior.sum()
