"""The pure terms and the tables, on examples worked by hand."""

import jax
import numpy as np
import pytest
from numpy import log
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

from oko_jax.open_set import losses, tables

Z = log([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]) + 5
OTHER = log([[0.25, 0.5, 0.25], [0.8, 0.1, 0.1]])
Q = logit([[0.9, 0.2, 0.4], [0.5, 0.8, 0.1]])
LABELS = np.array([0, 1])
HOT = np.eye(3)[LABELS]
HALVES = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5]])


def entropy(*probs):
    return np.mean([-p * log(p) - (1 - p) * log(1 - p) for p in probs])


WORKED = [
    (losses.soft_cross_entropy, (Z, HALVES), -log([0.14, 0.18]) / 2),
    (losses.divergence, (HALVES, Z), log([0.25 / 0.14, 0.25 / 0.18]) / 2),
    (losses.selected_mean, (np.array([1, np.inf, 4]), np.array([True, False, True])), 2.5),
    (losses.pseudo_label, (Z, OTHER), -log([0.2, 0.1])),
    (losses.confidence, (Z,), [0.7, 0.6]),
    (losses.one_vs_rest, (Q, HOT), -log([0.9 * 0.6, 0.8 * 0.5])),
    (losses.soft_consistency, (Q, 0 * Q), [2 * (0.16 + 0.09 + 0.01), 2 * (0.09 + 0.16)]),
    (losses.detector_entropy, (Q,), [entropy(0.9, 0.2, 0.4), entropy(0.5, 0.8, 0.1)]),
    (
        losses.calibration,
        (Z, LABELS, np.array([0.8, 1])),
        [-0.8 * log(0.70001) - 0.1 * log(0.20001 * 0.10001), -log(0.30001)],
    ),
    (  # in the first row the hardest negative is the example's own class
        losses.detector_calibration,
        (Q, LABELS, np.array([0.6, 0.9])),
        [
            -0.6 * log(0.9) - 0.4 * log(0.2 * 0.4) - 0.4 * log(0.1),
            -0.9 * log(0.8) - 0.1 * log(0.5 * 0.1) - 0.9 * log(0.5),
        ],
    ),
    (losses.unknown_score, (Z, Q), [1 - 0.71, 1 - 0.35]),
    (losses.doubt, (np.array([[0, -40.0], [3, 3]]),), [np.exp(-40), 0.5]),
    (losses.energy_discrepancy, (Z,), -log([0.3, 0.4])),
    (losses.logit_margin, (np.array([[20.0, 15, 4], [0, -11, -12]]),), [2, 1]),
    (losses.rank_mixup, (np.array([[3.0, 0], [0, 1]]), np.array([[2.0, 0], [1.5, 0]])), [0, 0.6]),
    (losses.mmce, (Z, LABELS), np.sqrt(0.09 + 0.36 - 2 * 0.18 * np.exp(-0.25))),
]
NAMES = [term.__name__ for term, *_ in WORKED]


@pytest.mark.parametrize(("term", "arguments", "expected"), WORKED, ids=NAMES)
def test_worked_example(term, arguments, expected):
    assert_allclose(jax.jit(term)(*arguments), expected, rtol=1e-5)


def test_saturated_logits_give_finite_values_and_gradients():
    def total(scale):
        scaled = ([scale * a if a is Z or a is Q else a for a in given] for _, given, _ in WORKED)
        return sum(term(*given).sum() for (term, *_), given in zip(WORKED, scaled, strict=True))

    assert np.isfinite(jax.jit(jax.value_and_grad(total))(1e4)).all()


def test_both_gates_must_pass_and_equality_is_enough():
    select = jax.jit(losses.select)
    assert select(Z, Q, 0.5, 0.5).tolist() == [True, False]
    assert select(Z, Q, 0.3, 0.65).tolist() == [True, False]
    assert select(Z, Q, 0.3, 0.5).all() and not select(Z, Q, 0.72, 0.5).any()
    assert select(np.zeros((1, 2)), np.zeros((1, 2)), 0.5, 0.5).all()


@pytest.mark.parametrize(
    "term",
    [
        lambda z: losses.selected_mean(losses.pseudo_label(z, OTHER), np.zeros(2, bool)),
        lambda z: losses.mmce(z, np.array([0, 2])),
        lambda z: losses.mmce(z, np.array([1, 1])),
    ],
    ids=["none selected", "none wrong", "none right"],
)
def test_an_empty_selection_is_exactly_zero(term):
    value, gradient = jax.jit(jax.value_and_grad(term))(Z)
    assert value == 0
    assert_array_equal(gradient, 0)


def test_targets_pass_no_gradient():
    def total(target):
        return (
            losses.soft_cross_entropy(Z, target)
            + losses.divergence(target, Z)
            + losses.one_vs_rest(Q, target)
            + losses.calibration(Z, LABELS, target[:, 0])
            + losses.detector_calibration(Q, LABELS, target[:, 0])
            + losses.confidence(target)
            + tables.look_up(np.full(3, np.nan), target[:, 0])
        ).sum()

    assert_array_equal(jax.jit(jax.grad(total))(np.exp(OTHER)), 0)


def test_a_table_is_accuracy_clamped_to_its_bin_then_floored():
    confidence = np.array([0.1, 0.25, 0.6, 0.7, 0.75, 0.9, 1])
    correct = np.array([0, 0, 1, 1, 0, 1, 0])
    assert_allclose(tables.fit_table(confidence, correct, 4, clamp=False), [0, np.nan, 2 / 3, 0.5])
    assert_allclose(tables.fit_table(confidence, correct, 4), [0, np.nan, 2 / 3, 0.75])
    assert_allclose(tables.fit_table(confidence, correct, 4, 0.4), [0.4, np.nan, 2 / 3, 0.75])


def test_edges_are_rounded_for_clamping_and_looking_up_but_not_for_counting():
    table = tables.fit_table(np.array([0.968]), np.array([False]), 30)
    assert_allclose(table, [np.nan] * 29 + [0.97])
    found = jax.jit(tables.look_up)(table, np.float32([0, 0.968, 0.97, 0.971, 1]))
    assert_allclose(found, [0, 0.968, 0.97, 0.97, 0.97])
    assert_allclose(jax.jit(tables.look_up)(np.arange(30.0), np.float32([0.97, 0.971])), [28, 29])
