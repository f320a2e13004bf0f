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


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("columns", [1, 2, 1024])
def test_sorting_is_exact_for_keys_that_differ_in_their_last_bits(layout, columns):
    rng = np.random.default_rng(0)
    keys = rng.choice([-3.0, -1e-300, -0.0, 0.0, 5e-324, 0.5, 1e300], (4, columns))
    keys[1:] *= 1 + 2.0**-52 * rng.integers(5000, size=(3, columns))
    positions = np.tile(np.arange(columns), (4, 1))
    rising, order = arrays.sort_by(layout(keys), layout(positions))
    assert_array_equal(rising, np.sort(keys))
    assert_array_equal(np.take_along_axis(keys, order, 1), rising)
    assert_array_equal(np.sort(order), positions)


@pytest.mark.parametrize("columns", [1, 2, 49])
@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda m: m[::2, ::-1]]
)
def test_one_entry_of_each_row_is_replaced_in_any_layout(columns, layout):
    rng = np.random.default_rng(0)
    matrix = layout(rng.random((50, columns)))
    chosen, values = rng.integers(columns, size=len(matrix)), np.arange(1.0, len(matrix) + 1)
    expected = np.where(np.arange(columns) == chosen[:, None], values[:, None], matrix)
    assert_array_equal(arrays.with_columns(matrix, chosen, values), expected)
    assert_array_equal(arrays.row_max(matrix), values)


@pytest.mark.parametrize("values", [[1], [0, 0, 1, 2, 2, 2], [0.5, 0.5, np.inf, np.nan, np.nan]])
def test_shares_count_every_tie(values):
    ordered = np.array(values)
    counts = ordered.searchsorted(ordered, side="right")
    assert_array_equal(arrays.shares_at_most(ordered), counts / len(values))
