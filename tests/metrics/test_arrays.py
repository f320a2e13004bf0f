import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from oko_jax import arrays


@pytest.mark.parametrize("columns", [1, 2, 48, 49, 300])
@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda m: m[::2, ::-1]]
)
def test_row_operations_match_numpy_in_any_layout(columns, layout):
    matrix = layout(np.random.default_rng(0).integers(4, size=(50, columns)).astype(float))
    assert_array_equal(arrays.row_top(matrix), (matrix.max(axis=1), matrix.argmax(axis=1)))
    assert_array_equal(arrays.row_sum(matrix), matrix.sum(axis=1))
    assert_array_equal(arrays.take_columns(matrix, matrix.argmin(axis=1)), matrix.min(axis=1))
    assert_allclose(arrays.log_softmax(matrix), special.log_softmax(matrix, axis=1), atol=1e-14)


def test_blocks_are_put_back_in_order():
    matrix, shifts = np.arange(2_000_000).reshape(-1, 10), np.arange(200_000)
    shifted = arrays.map_blocks(lambda block, shift: block - shift[:, None], matrix, shifts)
    assert_array_equal(shifted, matrix - shifts[:, None])


def test_threads_can_be_nested():
    totals = arrays.in_threads(lambda n: sum(arrays.in_threads(abs, range(n))), range(40))
    assert totals == [n * (n - 1) // 2 for n in range(40)]


def test_the_earliest_items_error_wins_even_if_it_comes_last():
    second_failed = threading.Event()

    def fail(item):
        if item == 0:
            second_failed.wait(timeout=1)
        second_failed.set()
        raise IndexError(f"item {item}")

    with pytest.raises(IndexError, match="item 0"):
        arrays.in_threads(fail, range(8))
