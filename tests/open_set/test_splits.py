import numpy as np
import pytest

from oko_jax.data.open_splits import choose_seen, split_open_set
from oko_jax.errors import InputError

NAMES = [str(digit) for digit in range(10)]
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 5000))
SEEN = np.arange(2, 8)


def split(labels=LABELS, **changes):
    sizes = {"labelled": 400, "validation": 500, "mismatch": 0.6, "pool_size": 20_000}
    return split_open_set(labels, NAMES, SEEN, **sizes | changes)


def counts(rows):
    return np.bincount(LABELS[rows], minlength=10).tolist()


def test_the_papers_cifar10_split_has_its_counts_and_shares_no_row():
    parts = split()
    assert counts(parts.labelled) == [0, 0, *[400] * 6, 0, 0]
    assert counts(parts.validation) == [0, 0, *[500] * 6, 0, 0]
    assert counts(parts.pool) == [3000, 3000, *[1333] * 6, 3000, 3000]
    assert len(set(np.concatenate(parts))) == sum(map(len, parts))


def test_a_seed_fixes_each_part_whatever_the_sizes_of_the_others():
    first = split()
    assert set(split(validation=0, mismatch=0.3).labelled) == set(first.labelled)
    assert set(split(labelled=3).pool) == set(first.pool)
    assert set(split(seed=1).labelled) != set(first.labelled)


def test_no_mismatch_leaves_unseen_classes_out():
    assert set(LABELS[split(mismatch=0, pool_size=1003).pool]) == set(SEEN)


def test_the_default_pool_is_the_largest_that_small_data_supplies():
    labels = np.repeat(np.arange(10), 100)
    pool = labels[split(labels, labelled=10, validation=10, pool_size=None).pool]
    assert (pool == 0).sum() == 100
    assert np.isin(pool, SEEN, invert=True).mean() == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mismatch": 0.9, "pool_size": 30_000}, "needs 6,750 inputs of class 0, .* only 5,000"),
        ({"labelled": 4600}, "class 2 has 5,000 examples: too few to train on 4,600 and hold out"),
        ({"labelled": 4500, "pool_size": None}, "of class 2, but it has only 0 to spare"),
        ({"pool_size": 0}, "would be empty"),
        ({"mismatch": 60}, "from 0 to 1"),
        ({"labelled": 0}, "at least 1 training label"),
    ],
)
def test_a_split_that_the_data_cannot_supply_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        split(**changes)


def test_seen_classes_by_default_and_by_name():
    assert choose_seen(NAMES).tolist() == [2, 3, 4, 5, 6, 7]
    assert choose_seen([str(n) for n in range(100)]).tolist() == list(range(50))
    assert choose_seen(["ant", "bee", "cow"], ["cow", "ant"]).tolist() == [0, 2]
    for names, wanted, message in [
        (["a", "b"], [], "need 3 classes"),
        (NAMES, ["2", "dog"], "no class is called .*dog"),
        (NAMES, NAMES, "from 2 to 9 classes"),
    ]:
        with pytest.raises(InputError, match=message):
            choose_seen(names, wanted)
