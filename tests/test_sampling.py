import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy import stats

from oko_jax import sampling
from oko_jax.errors import InputError

COUNTS = np.array([12, 5, 3, 2, 1])
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(5), COUNTS))
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def index():
    return sampling.index_classes(LABELS, 5)


def assert_has_the_papers_distribution(members):
    """Against the chance of every possible set with k = 1, written out."""
    chances = {}
    for first, second, odd in itertools.product(range(len(LABELS)), repeat=3):
        pair, size = LABELS[first], COUNTS[LABELS[first]]
        if LABELS[second] == pair != LABELS[odd] and (first != second or size == 1):
            pairs = max(1, size * (size - 1))
            chances[first, second, odd] = 1 / (5 * 4 * pairs * COUNTS[LABELS[odd]])
    seen = Counter(map(tuple, np.asarray(members).tolist()))
    assert seen.keys() <= chances.keys()
    expected = len(members) * np.array(list(chances.values()))
    assert stats.chisquare([seen[case] for case in chances], expected).pvalue > 1e-3


def test_sets_have_the_papers_distribution(index):
    assert_has_the_papers_distribution(sampling.sets(KEY, index, 200_000).members)


@pytest.mark.parametrize("batch_size", [20, 6], ids=["every class", "some classes"])
def test_sets_from_a_pool_have_it_too(index, batch_size):
    def one_set(key):
        pool = sampling.balanced_pool(key, index, batch_size)
        in_pool = sampling.index_classes(pool.labels, 5, pool.mask)
        return pool.examples[sampling.sets(jax.random.fold_in(key, 9), in_pool, 1).members[0]]

    assert_has_the_papers_distribution(jax.jit(jax.vmap(one_set))(jax.random.split(KEY, 50_000)))


@pytest.mark.parametrize("k", [0, 2, 4])
def test_odd_classes_are_distinct_and_uniform(index, k):
    classes = LABELS[jax.jit(sampling.sets, static_argnums=(2, 3))(KEY, index, 20_000, k).members]
    assert classes.shape == (20_000, k + 2) and (classes[:, 0] == classes[:, 1]).all()
    assert (np.diff(np.sort(classes[:, 1:]), axis=1) > 0).all()
    odd_shares = np.bincount(classes[:, 2:].ravel(), minlength=5) / 20_000
    np.testing.assert_allclose(odd_shares, k / 5, atol=0.015)


def test_k_must_leave_a_class_for_the_pair(index):
    with pytest.raises(InputError, match="5 classes allow k from 0 to 4"):
        sampling.sets(KEY, index, 8, k=5)


def test_balanced_slots_weigh_classes_equally(index):
    seen = np.bincount(sampling.balanced_slots(KEY, index, 50_000))
    assert stats.chisquare(seen, 50_000 / (5 * COUNTS[LABELS])).pvalue > 1e-3


def test_shuffled_epochs_hold_every_example_once_and_ignore_padding():
    padded = sampling.index_classes(np.append(LABELS, [-1] * 9), 5, mask=np.arange(32) < 23)
    batches = jax.vmap(lambda step: sampling.shuffled(KEY, padded, 10, step))(np.arange(23 * 200))
    epochs = np.asarray(batches).reshape(-1, 23)
    assert (np.sort(epochs) == np.arange(23)).all()
    neighbours = np.bincount((23 * epochs[:, :-1] + epochs[:, 1:]).ravel(), minlength=23**2)
    assert stats.chisquare(neighbours[~np.eye(23, dtype=bool).ravel()]).pvalue > 1e-3


def test_labels_counted_from_one_are_refused():
    with pytest.raises(InputError, match=r"label 5 is outside 0\.\.4"):
        sampling.index_classes(LABELS + 1, 5)
