"""The OKO paper's theorems, as numbers computed independently in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from oko_jax import losses, metrics, theory


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("rarity", "probability", "risk"),
    [
        (0.5, 0.784920, 0.551888),
        (0.1, 0.681279, 0.674737),
        (0.01, 0.668012, 0.691435),
        (0.001, 0.666800, 0.692977),
    ],
)
def test_rare_inputs_are_given_two_thirds(rarity, probability, risk):
    found, least = theory.rare_input_optimum(rarity)
    assert_allclose([*found, least], [0.5, probability, 1 - probability, risk], atol=1e-6)


def test_the_soft_loss_gives_rare_inputs_five_ninths():
    assert_allclose(theory.rare_input_optimum(1e-6, soft=True)[0][1], 5 / 9, atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "soft", "optima"),
    [
        (2, False, (0.419618, -0.419618)),
        (2, True, (0.134011, -0.134011)),
        (3, False, (0.846188, -0.564089)),
        (3, True, (0.551429, -0.340037)),
    ],
)
def test_each_logit_has_a_finite_optimum(classes, soft, optima):
    slopes = jax.jit(jax.grad(lambda table: theory.table_risk(table, soft=soft)))

    def slope(value, column):
        table = np.zeros((classes, classes))
        table[0, column] = value
        return np.asarray(slopes(table))[0, column]

    assert_allclose([optimize.brentq(slope, -9, 9, (c,)) for c in (0, 1)], optima, atol=1e-6)


def test_descent_stops_for_oko_but_not_for_cross_entropy():
    ends = {name: land.paths[:, -1] for name, land in theory.landscapes().items()}
    assert np.ptp(ends["OKO"], axis=0).max() < 0.01
    assert (ends["cross-entropy"][:, 0] > 3).all()


@pytest.mark.parametrize(("scale", "risk"), [(0, 2.302585), (1, 0.896317), (5, 0.007076)])
def test_the_hard_risk_still_falls_to_zero(scale, risk):
    assert_allclose(theory.table_risk(scale * jnp.eye(10)), risk, atol=1e-6)


@pytest.mark.parametrize(("classes", "confidence"), [(2, 2 / 3), (10, 0.451324), (100, 0.189578)])
def test_soft_oko_is_underconfident_on_separable_data(classes, confidence):
    members = np.array([[0, 0, 1]])
    slope = jax.jit(jax.grad(lambda t: losses.oko_soft(t * np.eye(classes)[members], members)[0]))
    odds = np.exp(optimize.brentq(slope, 0.0, 9.0))
    assert_allclose(odds / (odds + classes - 1), confidence, atol=1e-6)


def test_relative_cross_entropy_has_mean_zero_when_calibrated():
    probs = np.array([[0.7, 0.2, 0.1]])
    by_label = np.array([metrics.relative_cross_entropy(probs, [y]) for y in range(3)])
    assert_allclose(by_label[[0, 2]], [-0.445144, 1.500767], atol=1e-6)
    assert_allclose(probs[0] @ by_label, 0, atol=1e-12)
    assert_allclose(metrics.relative_cross_entropy([[0.5, 0.49, 0.01]], [1]), -0.028817, atol=1e-6)
