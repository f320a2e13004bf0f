import numpy as np

from oko_jax.data import Examples, seen_in_training
from oko_jax.data.parts import group_names


def examples(values, groups=None):
    inputs = np.array(values, np.float32)[:, None]
    return Examples(inputs, np.zeros(len(values), int), groups and group_names(groups))


def test_test_rows_are_seen_through_a_copy_or_a_named_group():
    train, test = examples([1, 2, 3], ["", "a", "b"]), examples([4, 5, 3, 6], ["", "a", "c", "d"])
    assert seen_in_training(test, train).tolist() == [False, True, True, False]


def test_equal_rows_of_a_coarse_table_are_different_cases():
    assert not seen_in_training(examples([0, 1]), examples([0, 1] * 20)).any()
