import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from oko_jax.calibrators.priors import estimate_prior, shift_prior
from oko_jax.errors import InputError


def gaussian_posterior(rows, source, frequencies, seed=0):
    """Exact probabilities under `source`, for rows whose classes are drawn by `frequencies`."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(source), rows, p=frequencies)
    features = 2 * np.eye(len(source))[labels] + rng.normal(size=(rows, len(source)))
    return softmax(2 * features + np.log(source), axis=1)


def test_balanced_training_is_corrected_to_the_true_prior():
    expected = [[9 / 13, 4 / 13]]
    assert_allclose(shift_prior([[0.2, 0.8]], [0.5, 0.5], [0.9, 0.1]), expected)
    assert_allclose(shift_prior([0.8], [70, 70], [900, 100]), expected)


def test_a_shift_gives_the_exact_posterior_on_host_and_under_jit():
    source, target = np.array([0.7, 0.2, 0.1]), np.array([0.1, 0.3, 0.6])
    probs, expected = (gaussian_posterior(100, prior, target) for prior in (source, target))
    assert_allclose(shift_prior(probs, source, target), expected)
    assert_allclose(jax.jit(shift_prior)(probs, source, target), expected, rtol=1e-5)


@pytest.mark.parametrize("frequencies", [[0.05, 0.15, 0.8], [0.7, 0.2, 0.1], [0.5, 0.5, 0]])
def test_the_estimate_finds_the_frequencies(frequencies):
    source = [0.7, 0.2, 0.1]
    estimate = estimate_prior(gaussian_posterior(20_000, source, frequencies), source)
    assert_allclose(estimate, frequencies, atol=0.012)
    assert (estimate > 0).all()


@pytest.mark.parametrize("rows", [1, 30, 500])
def test_the_estimate_is_the_fixed_point_of_em(rows):
    source = np.array([0.9, 0.05, 0.049, 0.001])
    probs = gaussian_posterior(rows, source, [0.2, 0, 0.3, 0.5])
    prior = source
    for _ in range(1000):
        posterior = probs * prior / source
        prior = ((posterior / posterior.sum(1)[:, None]).sum(0) + 4 * source) / (rows + 4)
    assert_allclose(estimate_prior(probs, source), prior, atol=1e-6)


def test_a_model_that_knows_nothing_leaves_the_prior_alone():
    assert_allclose(estimate_prior([[0.99, 0.01]] * 50, [0.99, 0.01]), [0.99, 0.01])


def test_fractional_weights_are_relative():
    probs = gaussian_posterior(400, [0.5, 0.5], [0.2, 0.8])
    shares = np.full(400, 1 / 400)
    assert_allclose(estimate_prior(probs, [1, 1], shares), estimate_prior(probs, [1, 1]), atol=1e-6)


def test_weights_are_repeats():
    probs = gaussian_posterior(40, [0.5, 0.5], [0.2, 0.8])
    weights = np.arange(40) % 3
    repeated = estimate_prior(probs.repeat(weights, axis=0), [1, 1])
    assert_allclose(estimate_prior(probs, [1, 1], weights), repeated, atol=1e-7)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([1, 1, 1], [1, 1], "source prior must hold one frequency for each of the 2 classes"),
        ([1, 0], [1, 1], "source prior: class 1 has frequency 0"),
        ([1, 1], [-1, 2], "target prior: class 0 has frequency -1"),
        ([1, 1], [1, np.nan], "target prior: class 1 has frequency nan"),
        ([1, 1], [0, 0], "every frequency is 0"),
        ([1, 1], "uniform", "target prior must hold real numbers"),
        ([1, 1], [0, 1], "row 1.*rules out"),
    ],
)
def test_bad_priors_are_named(source, target, message):
    with pytest.raises(InputError, match=message):
        shift_prior([[0.5, 0.5], [1, 0]], source, target)
