import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oko_jax.calibrators.decisions import expected_costs, least_cost_decisions
from oko_jax.errors import InputError


def test_a_miss_nine_times_as_dear_moves_the_threshold_to_a_tenth():
    costs = [[0, 1], [9, 0]]
    assert_allclose(expected_costs([[0.8, 0.2]], costs), [[1.8, 0.8]])
    assert_array_equal(least_cost_decisions([0.05, 0.099, 0.101, 0.6], costs), [0, 0, 1, 1])


def test_equal_costs_choose_the_top_class_and_ties_go_to_the_first():
    probs = np.random.default_rng(0).dirichlet(np.ones(7), 50_000)
    assert_array_equal(least_cost_decisions(probs, 1 - np.eye(7)), probs.argmax(axis=1))
    assert_array_equal(least_cost_decisions([[0.5, 0.5]], 1 - np.eye(2)), [0])


def test_a_further_action_takes_the_doubtful_rows_on_host_and_under_jit():
    probs = np.array([[0.9, 0.1], [0.6, 0.4], [0.05, 0.95]])
    costs = np.array([[0, 1, 0.2], [1, 0, 0.2]])
    assert_array_equal(least_cost_decisions(probs, costs), [0, 2, 1])
    assert_array_equal(jax.jit(least_cost_decisions)(probs, costs), [0, 2, 1])


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (np.ones((3, 2)), r"each of the 2 true classes.*\(3, 2\)"),
        ([1, 2], r"shape \(2,\)"),
        (np.ones((2, 0)), r"shape \(2, 0\)"),
        ([[0, 1], [np.inf, 0]], "costs, row 1.*infinite"),
    ],
)
def test_bad_costs_are_named(costs, message):
    with pytest.raises(InputError, match=message):
        least_cost_decisions([[0.5, 0.5]], costs)
