import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import special

from oko_jax import calibrators, losses, metrics, sampling

RNG = np.random.default_rng(0)
KEY = jax.random.key(0)
in_batch = jax.jit(jax.value_and_grad(losses.oko_in_batch, argnums=1))


def exact_loss(logits, labels):
    """The paper's expected loss for k = 1, summed over every set."""
    rows = [np.flatnonzero(labels == c) for c in np.unique(labels)]
    means = []
    for own, other in itertools.permutations(rows, 2):
        pairs = list(itertools.permutations(own, 2)) or [(own[0], own[0])]
        sums = np.array([logits[[*pair, odd]].sum(axis=0) for pair in pairs for odd in other])
        means.append(-special.log_softmax(sums, axis=1)[:, labels[own[0]]].mean())
    return np.mean(means)


def test_set_losses_are_cross_entropies_of_summed_logits():
    logits, members = RNG.normal(size=(2, 4, 5)), np.array([[1, 1, 0, 4], [3, 3, 2, 1]])
    log_probs = special.log_softmax(logits.sum(axis=1), axis=1)
    assert_allclose(losses.oko_hard(logits, members[:, 0]), -log_probs[[0, 1], [1, 3]], 1e-5)
    shares = np.eye(5)[members].mean(axis=1)
    assert_allclose(losses.oko_soft(logits, members), -(shares * log_probs).sum(axis=1), 1e-5)


def test_members_are_summed_in_float32():
    logits = jnp.array([[[256, 256], [1, 0], [0, 0]]], jnp.bfloat16)
    assert_allclose(losses.oko_hard(logits, np.array([0])), np.log1p(np.exp(-1)), 1e-5)


def test_smoothing_and_focal_match_optax_and_the_formula():
    logits, labels = RNG.normal(size=(6, 4)), RNG.integers(4, size=6)
    smoothed = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(4)[labels], 0.1))
    assert_allclose(losses.cross_entropy(logits, labels, 0.1), smoothed, 1e-5)
    own = special.softmax(logits, axis=1)[np.arange(6), labels]
    assert_allclose(losses.focal(logits, labels), -((1 - own) ** 2) * np.log(own), 1e-4)
    certain = jax.grad(lambda z: losses.focal(z, np.array([0]), 0.5).sum())(np.array([[99.0, 0]]))
    assert np.isfinite(certain).all()


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_never_silently_wrapped(label):
    assert np.isnan(losses.oko_hard(np.zeros((1, 3, 3)), np.array([label])))
    assert np.isnan(in_batch(KEY, np.zeros((4, 3)), np.array([0, 0, 1, label]))[0])


def test_labels_of_the_wrong_shape_do_not_broadcast():
    with pytest.raises(AssertionError, match="shape"):
        losses.oko_hard(np.zeros((3, 3, 2)), np.zeros((3, 1), int))


def test_pooled_and_exact_losses_agree_in_expectation():
    labels = np.repeat(np.arange(4), [9, 4, 2, 1])
    logits = 2 * RNG.normal(size=(16, 4))
    index = sampling.index_classes(labels, 4)

    def pooled(keys):
        pool = sampling.balanced_pool(keys[0], index, 12)
        rows = jnp.asarray(logits)[pool.examples]
        return losses.oko_in_batch(keys[1], rows, pool.labels, mask=pool.mask)

    draws = jax.jit(jax.vmap(pooled))(jax.random.split(KEY, (20_000, 2)))
    assert abs(draws.mean() - exact_loss(logits, labels)) < 4 * draws.std() / np.sqrt(20_000)


def test_any_other_batch_is_balanced_over_the_classes_present():
    labels, logits = np.array([0, 0, 0, 0, 0, 2, 2, 5]), RNG.normal(size=(8, 7))
    found = jax.jit(lambda: losses.oko_in_batch(KEY, logits, labels, num_sets=100_000))()
    assert_allclose(found, exact_loss(logits, labels), atol=0.02)


@pytest.mark.parametrize(
    ("labels", "mask", "expected"),
    [
        ([1, 1, 1], [1, 1, 1], np.log(3)),
        ([0, 1, 2], [1, 1, 1], np.log(3)),
        ([0, -1, 9], [1, 0, 0], np.log(3)),
        ([0, 0, 1], [0, 0, 0], 0),
    ],
    ids=["one class", "no pairs", "one row", "no rows"],
)
def test_awkward_batches_stay_finite(labels, mask, expected):
    mask = np.array(mask, bool)
    logits = np.where(mask[:, None], np.zeros((3, 3)), np.nan)
    loss, gradient = in_batch(KEY, logits, np.array(labels), mask=mask)
    assert_allclose(loss, expected, 1e-6)
    assert np.isfinite(gradient).all() and not gradient[~mask].any()


def test_devices_draw_sets_across_their_shards():
    logits, labels = RNG.normal(size=(8, 4)), np.repeat(np.arange(4), 2)
    keys = jax.random.split(KEY, 4)
    sharded = jax.vmap(lambda *part: losses.oko_in_batch(*part, axis_name="d"), axis_name="d")
    found = jax.jit(sharded)(keys, logits.reshape(4, 2, 4), labels.reshape(4, 2))
    assert_allclose(found, in_batch(keys[0], logits, labels)[0], 1e-6)


@pytest.mark.parametrize("classes", [2, 10])
def test_logits_are_shrunk_on_ample_data_until_a_temperature_is_fitted(classes):
    rng = np.random.default_rng(1)
    labels = rng.integers(classes, size=40_000)
    gap = 1.5
    bayes = gap * (gap * np.eye(classes)[labels] + rng.normal(size=(40_000, classes)))
    members = np.asarray(
        sampling.sets(KEY, sampling.index_classes(labels, classes), 40_000).members
    )
    risk = jax.jit(lambda scale: losses.oko_hard(scale * bayes[members], labels[members[:, 0]]))
    best = min(np.arange(0.2, 1, 0.02), key=lambda scale: risk(scale).mean())
    barely_separated = (2 * classes - 3) / (3 * classes - 3)  # the optimum as the gap vanishes
    assert barely_separated - 0.08 < best < barely_separated + 0.02

    logits = best * bayes
    fitted = calibrators.fit("ts", labels=labels[::2], logits=logits[::2])
    assert metrics.ece(metrics.softmax(logits[1::2]), labels[1::2]) > 0.1
    assert metrics.ece(fitted.predict_proba(logits=logits[1::2]), labels[1::2]) < 0.015


def test_importing_the_losses_stays_light():
    code = "import sys, oko_jax.losses; print({'flax', 'orbax', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
