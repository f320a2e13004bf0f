import numpy as np
import pytest

from oko_jax.data import Dataset, Examples, assign_folds, draw_subset, split_for_study
from oko_jax.errors import InputError


def examples(labels, groups=None):
    features = np.random.default_rng(0).normal(size=(len(labels), 4)).astype(np.float32)
    return Examples(features, np.asarray(labels, np.int32), groups, np.arange(len(labels)))


def test_validation_is_the_last_fifth_of_shuffled_data():
    train = examples(np.random.default_rng(0).integers(0, 3, 1000))
    pool, validation, test = split_for_study(Dataset("a", tuple("abc"), train, train))
    assert pool.ids.tolist() == [*range(800)] and validation.ids.tolist() == [*range(800, 1000)]
    assert test is train


def test_sorted_data_is_split_by_class_and_always_alike():
    dataset = Dataset("a", tuple("abc"), examples(np.repeat([0, 1, 2], [250, 50, 25])))
    parts = split_for_study(dataset)
    assert [np.bincount(part.labels).tolist() for part in parts] == [
        [160, 32, 16],
        [40, 8, 4],
        [50, 10, 5],
    ]
    assert sorted(np.concatenate([part.ids for part in parts])) == [*range(325)]
    assert (split_for_study(dataset)[2].ids == parts[2].ids).all()


def test_study_splits_share_no_group():
    rng = np.random.default_rng(0)
    train = examples(rng.integers(0, 2, 600), rng.integers(0, 60, 600))
    parts = split_for_study(Dataset("a", ("a", "b"), train))
    assert sum(len(set(part.groups)) for part in parts) == 60
    np.testing.assert_allclose([len(part) for part in parts], [384, 96, 120], atol=10)


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_and_even(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(8), rng.integers(2, 30, 8)))
    folds = assign_folds(examples(labels), 5, seed)
    counts = np.array([np.bincount(labels[folds == fold], minlength=8) for fold in range(5)])
    assert counts.sum() == len(labels)
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1
    assert (folds != assign_folds(examples(labels), 5, seed + 1)).any()


@pytest.mark.filterwarnings("ignore:class")
@pytest.mark.parametrize("seed", range(20))
def test_related_rows_stay_together_and_every_fold_trains_on_every_class(seed):
    rng = np.random.default_rng(seed)
    data = examples(rng.geometric(0.4, 120) - 1, rng.integers(0, 40, 120))
    data.inputs[:5] = data.inputs[5:10]
    folds = assign_folds(data, 4, seed)
    assert (folds[:5] == folds[5:10]).all()
    assert len(set(zip(data.groups, folds, strict=True))) == len(set(data.groups))
    assert all(set(data.labels[folds != fold]) == set(data.labels) for fold in range(4))


def test_a_doubled_data_set_keeps_each_pair_together():
    folds = assign_folds(examples(np.arange(50) % 2).take(np.tile(np.arange(50), 2)), 5, 0)
    assert (folds[:50] == folds[50:]).all()


def test_rows_that_are_equal_by_chance_are_not_duplicates():
    answers = np.random.default_rng(0).integers(0, 2, (200, 2)).astype(np.float32)
    folds = assign_folds(Examples(answers, answers.prod(axis=1).astype(np.int32)), 5, 0)
    assert np.bincount(folds).tolist() == [40] * 5


def test_a_class_with_one_example_or_group_stays_in_training():
    with pytest.warns(UserWarning, match="class 2 has only one example"):
        folds = assign_folds(examples([0, 0, 0, 0, 1, 1, 1, 1, 2]), 4, 0)
    assert folds[8] == -1 and sorted(folds[:8]) == [0, 0, 1, 1, 2, 2, 3, 3]
    with pytest.warns(UserWarning, match="class bee has only one group"):
        folds = assign_folds(examples([0, 0, 0, 1, 1], np.array([*"abcdd"])), 5, 0, ["ant", "bee"])
    assert sorted(folds[:3]) == [0, 1, 2] and folds[3:].tolist() == [-1, -1]


@pytest.mark.filterwarnings("ignore:class")
def test_one_group_cannot_be_split():
    with pytest.raises(InputError, match="too few independent examples"):
        assign_folds(examples([0, 0, 1, 1], np.zeros(4)), 2, 0)


POOL = np.repeat(np.arange(10), 200)


def test_uniform_subsets_have_exact_counts():
    subset = draw_subset(POOL, 10, 100, "uniform", 0)
    assert np.bincount(POOL[subset.indices]).tolist() == [10] * 10 and subset.head_classes == ()
    assert len(set(subset.indices)) == 100
    assert (subset.indices == draw_subset(POOL, 10, 100, "uniform", 0).indices).all()
    assert len(draw_subset(POOL, 10, 105, "uniform", 0).indices) == 105


def test_heavy_tailed_subsets_follow_the_paper():
    subsets = [draw_subset(POOL, 10, 100, "heavy-tailed", seed) for seed in range(300)]
    counts = np.array([np.bincount(POOL[subset.indices]) for subset in subsets])
    heads = np.array([subset.head_classes for subset in subsets])
    assert counts.min() == 5 and counts.sum(axis=1).mean() == pytest.approx(125, abs=0.5)
    assert np.take_along_axis(counts, heads, 1).mean() == pytest.approx(30, abs=0.3)
    assert heads.shape == (300, 3) and set(heads.ravel()) == set(range(10))


def test_head_mass_and_small_pools():
    shares = []
    for seed in range(100):
        subset = draw_subset(POOL, 10, 2000, "heavy-tailed", seed, head_mass=0.6)
        in_head = np.isin(POOL[subset.indices], subset.head_classes)
        assert len(set(subset.indices[~in_head])) == (~in_head).sum()
        shares.append(in_head.mean())
    assert np.mean(shares) == pytest.approx(0.6, abs=0.004)


def test_natural_subsets_keep_frequencies_and_every_class():
    labels = np.repeat([0, 1, 2], [799, 200, 1])
    subset = draw_subset(labels, 3, 100, "natural", 0)
    assert np.bincount(labels[subset.indices]).tolist() == [80, 20, 1]
    assert subset.head_classes == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((11, 100, "uniform"), "class 10 is empty"),
        ((10, 5, "uniform"), "out of range"),
        ((10, 5000, "uniform"), "out of range"),
        ((10, 100, "zipf"), "unknown distribution"),
    ],
)
def test_impossible_subsets(arguments, message):
    with pytest.raises(InputError, match=message):
        draw_subset(POOL, *arguments, 0)
